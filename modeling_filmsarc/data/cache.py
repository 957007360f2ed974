"""The folder for downloads, inside that of `datasets`, so that HF_HOME and HF_DATASETS_CACHE move it too."""

import atexit
import hashlib
import os
import shutil
import tempfile
from functools import cache
from pathlib import Path

from huggingface_hub.constants import HF_HOME

from .files import write_whole


def cache_folder(name: str) -> Path:
    """Found as `datasets` finds its own. Importing that to ask would take a second."""
    return Path(os.environ.get("HF_DATASETS_CACHE") or Path(HF_HOME, "datasets"), "filmsarc", name).expanduser()


@cache
def scratch_folder() -> Path:
    """For files that are needed until this process ends."""
    folder = tempfile.mkdtemp(prefix="filmsarc-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return Path(folder)


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def file_digest(name: str) -> str | None:
    """Identifies a dataset that is one file, so that `evaluate` can keep to the rows that training held out."""
    path = Path(name).expanduser()
    return digest(path.read_bytes()) if path.is_file() else None


def stored(content: bytes) -> str:
    """The path of a file with this content. Embedded pictures wait there and not in memory."""
    path = cache_folder("embedded") / digest(content)
    if not path.exists():
        write_whole(path, content)
    return str(path)
