"""The folder for downloads, inside that of `datasets`, so that HF_HOME and HF_DATASETS_CACHE move it too."""

import hashlib
import uuid
from pathlib import Path

import datasets


def cache_folder(name: str) -> Path:
    return Path(datasets.config.HF_DATASETS_CACHE) / "filmsarc" / name


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def write_whole(path: Path, content: bytes) -> None:
    """Write a file so that no other process, and no later run, can find half of it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f"{uuid.uuid4().hex}.partial")
    partial.write_bytes(content)
    partial.replace(path)


def stored(content: bytes) -> str:
    """The path of a file with this content. Embedded pictures wait there and not in memory."""
    path = cache_folder("embedded") / digest(content)
    if not path.exists():
        write_whole(path, content)
    return str(path)
