"""The files that visitors upload, and what is made of them. Each upload is known only by a random token."""

import re
import secrets
import shutil
import time
from contextlib import suppress
from pathlib import Path

LIFETIME_SECONDS = 3600  # since its last use
MAX_TOTAL_BYTES = 2_000_000_000


class ExpiredError(Exception):
    """The server no longer has the upload. The browser does, and sends it again."""


class Uploads:
    def __init__(self, root: Path) -> None:
        self.root = root
        root.mkdir()

    def create(self, name: str) -> tuple[str, Path]:
        """Return a new token, and a path with a harmless form of the file's name."""
        self._remove_old()
        token = secrets.token_hex(16)
        folder = self.root / token / "sent"
        folder.mkdir(parents=True)
        return token, folder / (re.sub(r"[^\w.-]", "_", name)[-60:].lstrip(".") or "file")

    def folder(self, token: str) -> Path:
        folder = self.root / token
        if not (re.fullmatch("[0-9a-f]{32}", token) and folder.is_dir()):
            raise ExpiredError
        folder.touch()
        return folder

    def file(self, token: str) -> Path:
        for path in self.folder(token).glob("sent/*"):
            return path
        raise ExpiredError

    def _remove_old(self) -> None:
        room = MAX_TOTAL_BYTES
        with suppress(FileNotFoundError):  # a job is removing its own files
            for used_at, folder in sorted(((path.stat().st_mtime, path) for path in self.root.iterdir()), reverse=True):
                room -= sum(path.stat().st_size for path in folder.rglob("*"))
                if room < 0 or used_at < time.time() - LIFETIME_SECONDS:
                    shutil.rmtree(folder, ignore_errors=True)
