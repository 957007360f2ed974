"""Scoring on Ray: on a user's cluster, or on a local one that no other machine can reach."""

import json
import logging
import os
import re
import secrets
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa

from ..encoding import batched
from ..errors import ArgumentError, InputError, NetworkError, OutputError, first_line
from ..tables.files import write_json
from .hardware import count_threads
from .predict import PostRows, PredictJob, progress_bar

LOCAL = "local"
CHUNKS_PER_PART = 8
SUCCESS_FILE = "_SUCCESS"  # as Spark names it. Readers of Parquet folders skip such a name.
_OUR_FILES = re.compile(rf"part-\d{{5,}}-\d{{6,}}\.parquet|{SUCCESS_FILE}|\.partial-\w+(\.parquet)?")
_QUIET: dict[str, Any] = {"logging_level": logging.ERROR, "log_to_driver": False, "include_dashboard": False}


def predict_on_ray(job: PredictJob, rows: PostRows, folder: Path, address: str, workers: int | None) -> Counter[str]:
    """Write a folder of Parquet parts, and return the counts. The workers must see the same paths."""
    if folder.is_file() or any(not _OUR_FILES.fullmatch(path.name) for path in folder.glob("*")):
        raise OutputError(f"With --ray, --output is a folder for the parts alone, and {folder} holds other files.")
    if job.device not in (None, "cpu", "cuda"):
        raise ArgumentError("With --ray, --device is cpu or cuda. Ray gives each worker its own GPU.")
    if address == LOCAL and (job.precision or job.checkpoint.default_precision(job.device)) == "int8":
        job.checkpoint.load_onnx_engine()  # so that the workers find it in the cache
    folder.mkdir(parents=True, exist_ok=True)
    (folder / SUCCESS_FILE).unlink(missing_ok=True)
    counts: Counter[str] = Counter()
    names = set()
    with connect(address, cores=(workers or count_threads()) + 1), progress_bar(rows) as progress:
        for part in _score_parts(job, rows, folder, workers):
            if part["error"]:
                raise InputError(part["error"])
            if part["name"] not in names:  # Ray may repeat the work of a lost worker
                names.add(part["name"])
                counts.update(json.loads(part["counts"]))
                progress.update(counts["rows"] - progress.n)
    rows.check_unchanged(counts["rows"])
    for path in folder.iterdir():
        if path.name not in names and _OUR_FILES.fullmatch(path.name):
            path.unlink()
    write_json(folder / SUCCESS_FILE, {"rows": rows.count, "parts": len(names)})
    return counts


def choose_device(job: PredictJob, cluster_has_gpus: bool) -> str:
    needs_cpu = job.device == "cpu" or job.precision == "int8" or job.checkpoint.is_export
    if job.device == "cuda" and (needs_cpu or not cluster_has_gpus):
        raise ArgumentError("--device cuda needs a cluster with a GPU, and neither int8 nor an ONNX export.")
    return "cuda" if cluster_has_gpus and not needs_cpu else "cpu"


def _score_parts(job: PredictJob, rows: PostRows, folder: Path, workers: int | None) -> Iterator[dict[str, Any]]:
    import ray

    context = ray.data.DataContext.get_current()
    context.enable_progress_bars = context.print_on_execution_start = False
    context.target_max_block_size = 1  # each part is a block of its own, and so a unit of work
    logging.getLogger("ray.data").setLevel(logging.ERROR)
    resources = ray.cluster_resources()
    job = replace(job, device=choose_device(job, bool(resources.get("GPU"))))
    max_workers = max(1, int(resources["GPU"] if job.device == "cuda" else resources.get("CPU", 2) - 1))

    # Only our own objects are pickled here, and they go only to our own workers.
    readers = [ray.cloudpickle.dumps(rows.row_reader(index)) for index in range(len(rows.readers))]
    files = [{"index": index, "reader": reader} for index, reader in enumerate(readers)]
    split = partial(_split_into_parts, Path.cwd(), job.chunk_size() * CHUNKS_PER_PART)
    parts = ray.data.from_items(files, override_num_blocks=len(files)).flat_map(split, num_cpus=0.5)
    try:
        yield from parts.map(
            _Worker,
            fn_constructor_args=(job, Path.cwd(), folder, job.output_schema(rows.schema)),
            compute=ray.data.ActorPoolStrategy(
                min_size=min(workers or 1, max_workers), max_size=workers or max_workers
            ),
            num_cpus=1,
            num_gpus=int(job.device == "cuda"),
        ).iter_rows()
    except ray.exceptions.RayError as error:
        cause = first_line(getattr(error, "cause", error))
        raise InputError(f"The job has stopped ({cause}). Repeat the command to go on.") from None


def _split_into_parts(cwd: Path, size: int, file: dict[str, Any]) -> Iterator[dict[str, Any]]:
    from ray import cloudpickle

    os.chdir(cwd)
    read_rows = cloudpickle.loads(file["reader"])
    for number, rows in enumerate(batched(read_rows(), size)):
        yield {"name": f"part-{file['index']:05}-{number:06}.parquet", "rows": cloudpickle.dumps(rows)}


class _Worker:
    def __init__(self, job: PredictJob, cwd: Path, folder: Path, schema: pa.Schema) -> None:
        os.chdir(cwd)
        os.environ["OMP_NUM_THREADS"] = "1"
        self.job, self.folder, self.schema = job, folder, schema

    def __call__(self, part: dict[str, Any]) -> dict[str, str]:
        from ray import cloudpickle

        try:
            counts = self.job.write_part(self.folder / part["name"], cloudpickle.loads(part["rows"]), self.schema)
        except (InputError, OSError) as error:
            return {"name": part["name"], "counts": "{}", "error": str(error)}
        return {"name": part["name"], "counts": json.dumps(counts), "error": ""}


@contextmanager
def connect(address: str, cores: int) -> Iterator[None]:
    """Join a cluster, or start a local one. This sets environment variables of the process."""
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    if address == LOCAL:
        os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # on any system, this binds Ray to loopback
        os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))  # or Ray would keep one in the home below
    import ray

    with tempfile.TemporaryDirectory(prefix="filmsarc-") as home:
        try:
            if address == LOCAL:
                _start_local_cluster(Path(home), cores)
            else:
                ray.init(address, **_QUIET)
        except (ConnectionError, ValueError, RuntimeError) as error:
            raise NetworkError(f"Cannot use the Ray cluster {address}: {first_line(error)}") from None
        try:
            yield
        finally:
            ray.shutdown()


def _start_local_cluster(home: Path, cores: int) -> None:
    """Start a local cluster. A cluster config in its home keeps Ray from querying cloud metadata servers."""
    import ray

    (home / "ray_bootstrap_config.yaml").write_text("{}")
    real_home = {"HOME": str(Path.home()), "USERPROFILE": str(Path.home())}
    os.environ.update(dict.fromkeys(real_home, str(home)))
    try:
        ray.init(LOCAL, num_cpus=cores, object_store_memory=500_000_000, runtime_env={"env_vars": real_home}, **_QUIET)
    finally:
        os.environ.update(real_home)
