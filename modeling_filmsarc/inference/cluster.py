"""Joining a Ray cluster, or starting one that no other machine can reach and that reaches none."""

import logging
import os
import secrets
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ..errors import InputError, first_line

LOCAL = "local"


@contextmanager
def cluster(address: str, cores: int) -> Iterator[None]:
    """A local one gets so many `cores`. This sets variables for the whole process, so only the command calls it."""
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    if address == LOCAL:
        os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # on any system, this binds Ray to loopback
        os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))  # or Ray would keep one in the home below
    import ray

    with tempfile.TemporaryDirectory(prefix="filmsarc-") as home:
        try:
            if address == LOCAL:
                _start(Path(home), cores)
            else:
                ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
        except (ConnectionError, ValueError, RuntimeError) as error:
            raise InputError(f"Cannot use the Ray cluster {address}: {first_line(error)}") from None
        try:
            yield
        finally:
            ray.shutdown()


def _start(home: Path, cores: int) -> None:
    """Even with its statistics off, Ray asks three clouds' metadata servers, unless its home has a cluster's config."""
    import ray

    (home / "ray_bootstrap_config.yaml").write_text("{}")
    own = {"HOME": str(Path.home()), "USERPROFILE": str(Path.home())}
    os.environ.update(dict.fromkeys(own, str(home)))
    try:
        ray.init(
            LOCAL, num_cpus=cores, include_dashboard=False, object_store_memory=500_000_000,
            runtime_env={"env_vars": own}, logging_level=logging.ERROR, log_to_driver=False,
        )  # fmt: skip
    finally:
        os.environ.update(own)
