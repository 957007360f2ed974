"""The bounds within which a table from a stranger is read."""

from dataclasses import dataclass
from pathlib import Path

from ..errors import InputError
from ..fetching import is_url


@dataclass(frozen=True)
class Sandbox:
    folder: Path  # holds the table and all that is unpacked from it. No file outside it is opened.
    fetches: bool
    max_bytes: int = 300_000_000

    @property
    def used_bytes(self) -> int:
        return sum(path.stat().st_size for path in self.folder.rglob("*") if path.is_file())

    def check(self, pictures: list[str | bytes]) -> None:
        for name in (one for one in pictures if isinstance(one, str)):
            if is_url(name) and not self.fetches:
                raise InputError("missing image: this page opens no links")
            if not (is_url(name) or Path(name).resolve().is_relative_to(self.folder.resolve())):
                raise InputError("missing image: this page opens only pictures that come in a zip file with the table")
