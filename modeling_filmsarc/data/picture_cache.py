"""Fetched pictures, kept from one command to the next within a limit on their size."""

import os
import time
from contextlib import suppress
from pathlib import Path

from ..errors import InputError
from .cache import cache_folder, digest
from .files import write_whole

LIMIT_VARIABLE, USUAL_MB = "FILMSARC_PICTURE_CACHE_MB", "2000"


def copy_of(url: str, folder: Path) -> Path:
    return folder / digest(url.encode(errors="replace"))


class PictureCache:
    """Jobs work on copies, so that any process may drop any of these files at any time."""

    def __init__(self) -> None:
        if not (limit := os.environ.get(LIMIT_VARIABLE, "").strip() or USUAL_MB).isdecimal():
            raise InputError(f"{LIMIT_VARIABLE} must be a whole number of megabytes, or 0 for no cache, not {limit!r}.")
        self.limit, self.folder = int(limit) * 1_000_000, cache_folder("fetched")

    def get(self, url: str) -> bytes | None:
        if self.limit:
            with suppress(OSError):
                content = (path := copy_of(url, self.folder)).read_bytes()
                os.utime(path, ns=(time.time_ns(),) * 2)
                return content
        return None

    def put(self, url: str, content: bytes) -> None:
        if len(content) <= self.limit:
            write_whole(copy_of(url, self.folder), content)

    def trim(self) -> None:
        """Drop the files that were used longest ago."""
        files = []
        for path in self.folder.glob("[!.]*") if self.limit else ():
            with suppress(OSError):
                files.append(((status := path.stat()).st_mtime_ns, status.st_size, path))
        room = self.limit
        for _, size, path in sorted(files, reverse=True):
            if (room := room - size) < 0:
                path.unlink(missing_ok=True)
