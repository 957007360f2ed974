"""Atomic writes, the guard against replacing a user's work, and the cache folder."""

import atexit
import hashlib
import json
import os
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

from huggingface_hub.constants import HF_HOME

from ..errors import InputError, OutputError, first_line


def cache_folder(name: str) -> Path:
    """Return a folder inside the cache of `datasets`. Importing that library to ask would take a second."""
    root = os.environ.get("HF_DATASETS_CACHE") or Path(HF_HOME, "datasets")
    return Path(root, "filmsarc", name).expanduser()


@cache
def scratch_folder() -> Path:
    """Return a folder that lasts until this process ends."""
    folder = tempfile.mkdtemp(prefix="filmsarc-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return Path(folder)


def sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def file_sha256(name: str | Path) -> str | None:
    path = Path(name).expanduser()
    if not path.is_file():
        return None
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def store_in_cache(content: bytes) -> str:
    """Return the path of a file with this content, so that embedded images need not stay in memory."""
    path = cache_folder("embedded") / sha256(content)
    try:
        if file_sha256(path) != path.name:
            write_bytes(path, content)
    except (OSError, OutputError):  # the cache is read-only or full
        path = scratch_folder() / path.name
        write_bytes(path, content)
    return str(path)


@contextmanager
def atomic_file(path: Path, scratch: Path | None = None) -> Iterator[Path]:
    """Yield a hidden file, beside `path` or in `scratch`, that replaces `path` if the block succeeds."""
    target = path.resolve()  # follow a link, as a plain write would
    partial = (scratch or target.parent) / f".partial-{uuid.uuid4().hex}{target.suffix}"
    try:
        partial.parent.mkdir(parents=True, exist_ok=True)
        yield partial
        if target.exists():
            shutil.copymode(target, partial)
        partial.replace(target)
    except OSError as error:
        raise OutputError(f"Cannot write {path}: {error.strerror or first_line(error)}.") from None
    finally:
        with suppress(OSError):
            partial.unlink()


@contextmanager
def atomic_folder(path: Path) -> Iterator[Path]:
    """Yield a hidden folder that becomes `path` on success. `path` must be absent or empty."""
    target = path.resolve()
    partial = target.with_name(f".partial-{uuid.uuid4().hex}")
    try:
        partial.mkdir(parents=True)
        yield partial
        if target.exists():
            target.rmdir()  # Windows cannot rename onto an empty folder
        partial.rename(target)
    except OSError as error:
        raise OutputError(f"Cannot write {path}: {error.strerror or first_line(error)}.") from None
    finally:
        shutil.rmtree(partial, ignore_errors=True)


@contextmanager
def result_file(path: Path, overwrite: bool, scratch: Path | None = None) -> Iterator[Path]:
    """Write a result atomically, and record its hash, by which a later command knows that nobody has edited it."""
    with atomic_file(path, scratch) as partial:
        yield partial
        check_replaceable(path, overwrite)  # again, since the user may have saved it during a long job
        with suppress(OSError):
            cache_folder("results").mkdir(parents=True, exist_ok=True)
            _result_marker(partial).touch()


def check_replaceable(path: Path | None, overwrite: bool) -> None:
    """Refuse to replace a file, unless it is empty or an unedited result of ours."""
    if overwrite or not (path and path.is_file() and path.stat().st_size):
        return
    if not _result_marker(path).exists():
        raise OutputError(
            f"{path} exists, and may hold your own work: filmsarc did not write it here, or it was edited since.",
            "Name another file, or pass {overwrite}.",
        )


def check_empty_folder(folder: Path, flag: str) -> None:
    if folder.exists() and (folder.is_file() or any(folder.iterdir())):
        raise OutputError(f"{folder} is not an empty folder. Name another with {flag}.")
    if folder.resolve() == Path.cwd():
        raise OutputError(f"{flag} must not be the current folder, because a new folder replaces it.")


def write_bytes(path: Path, content: bytes) -> None:
    with atomic_file(path) as partial:
        partial.write_bytes(content)


def write_json(path: Path, values: dict[str, Any]) -> None:
    write_bytes(path, (json.dumps(values, indent=2) + "\n").encode())


def read_json(path: Path) -> dict[str, Any]:
    try:
        values = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON: {first_line(error)}") from None
    if not isinstance(values, dict):
        raise InputError(f"{path} must hold a JSON object.")
    return values


def _result_marker(path: Path) -> Path:
    """Return the path of an empty file, whose existence says that filmsarc has written this content."""
    return cache_folder("results") / str(file_sha256(path))
