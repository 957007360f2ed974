"""Opening what a user names: a file, a folder, an archive or standard input."""

import logging
import re
import sys
import tempfile
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import IO

from ..errors import InputError, LimitError, TableError, first_line
from .cells import SPLIT_NAMES, Row, normalize_name
from .files import scratch_folder
from .readers import TABLE_SUFFIXES, Table
from .sources import Source

logger = logging.getLogger(__name__)

STANDARD_INPUT = "-"
COMPRESSED_SUFFIXES = (".gz", ".bz2", ".xz", ".zst")
INPUT_SUFFIXES = (*TABLE_SUFFIXES, *COMPRESSED_SUFFIXES, ".zip")
IMAGE_SUFFIXES = (".jpg", ".jpeg", ".jfif", ".png", ".gif", ".webp", ".avif", ".bmp", ".tif", ".tiff", ".heic", ".heif")
MAX_UNPACKED_BYTES = 10_000_000_000
_UNSUPPORTED_TABLES = (".xls", ".xlsm", ".xlsb", ".ods", ".numbers")
# For content that comes without a name, its suffix by its first bytes.
_SIGNATURES = {b"PAR1": ".parquet", b"\x1f\x8b": ".gz", b"\x28\xb5\x2f\xfd": ".zst", b"window.": ".js"}
_SIGNATURES |= {b"{": ".json", b"[": ".json"}


@dataclass(frozen=True)
class Sandbox:
    """The bounds within which the web app reads an upload."""

    folder: Path  # holds all that is unpacked. No image outside it is opened.
    fetches_urls: bool
    max_bytes: int = 300_000_000


@dataclass
class TableOpener:
    """Opens inputs as sources of rows. `Table` describes the first three settings."""

    header_names: Sequence[str] = ("text",)
    encoding: str | None = None
    records_path: str | None = None
    sandbox: Sandbox | None = None

    def open(self, given: str | Path) -> list[Source]:
        if str(given) == STANDARD_INPUT:
            if sys.stdin.isatty():
                raise TableError("`-` stands for standard input, and nothing is piped into it.")
            return self._open_file(_save_standard_input(sys.stdin.buffer), "standard input", Path())
        path = Path(given).expanduser()
        name = path.name if self.sandbox else str(path)  # a visitor must not see the server's paths
        if not path.exists():
            raise TableError(f"There is no file {name}.")
        return self._open_folder(path, name) if path.is_dir() else self._open_file(path, name, path.absolute().parent)

    def to_source(self, table: Table, folder: Path) -> Source:
        return Source.from_table(table.unwrap(), folder)

    def select_post_files(self, files: list[Path]) -> list[Path]:
        """A hook for `PostOpener`, which returns the files of posts in a platform's archive."""
        return []

    def _open_file(self, path: Path, name: str, folder: Path) -> list[Source]:
        if path.suffix.lower() in COMPRESSED_SUFFIXES:
            with _as_table_error(name), _open_compressed(path) as stream:
                path = _save_stream(stream, name, _content_suffix(path), self.sandbox)
        if path.suffix.lower() == ".zip":
            archive = self._unzip(path, name)
            return [replace(source, archive=archive) for source in self._open_folder(archive, name, is_zip=True)]
        table = Table(path, self.header_names, self.encoding, name, records_path=self.records_path)
        return [self.to_source(sheet, folder) for sheet in table.split_sheets()]

    def _unzip(self, path: Path, name: str) -> Path:
        suffixes = (*TABLE_SUFFIXES, *COMPRESSED_SUFFIXES, *_UNSUPPORTED_TABLES, *IMAGE_SUFFIXES, ".arrow")
        folder, room = _new_folder(self.sandbox)
        with _as_table_error(name), zipfile.ZipFile(path) as archive:
            members = [member for member in archive.infolist() if Path(member.filename).suffix.lower() in suffixes]
            _check_room(sum(member.file_size for member in members), room, name)
            archive.extractall(folder, [member for member in members if not member.filename.startswith("__MACOSX/")])
        entries = list(folder.iterdir())
        is_wrapper = len(entries) == 1 and entries[0].is_dir() and entries[0].name.lower() not in SPLIT_NAMES
        return entries[0] if is_wrapper else folder

    def _open_folder(self, folder: Path, name: str, is_zip: bool = False) -> list[Source]:
        """Try each layout in turn: a saved dataset, an archive, split files, an `imagefolder`, tables, and images."""

        def open_tables(paths: list[Path]) -> list[Source]:
            sources = []
            for path in paths:
                sources += self._open_file(path, str(Path(name, path.relative_to(folder))), path.absolute().parent)
            return sources

        if (folder / "dataset_dict.json").is_file() or (folder / "state.json").is_file():
            if is_zip:  # its index may name any file
                raise TableError(f"{name} is a saved dataset. Unpack it, or save it as Parquet.")
            return _open_saved_dataset(folder, name)

        top_tables = [path for path in _list_files(folder, "*") + _list_files(folder, "data/*") if _is_table(path)]
        if archive_sources := open_tables(self.select_post_files(top_tables)):
            return [source for source in archive_sources if source.count] or archive_sources[:1]
        if splits := _find_split_files(top_tables, name):
            return [replace(source, split=split) for path, split in splits for source in open_tables([path])]
        if metadata := [path for path in _list_files(folder, "**/metadata.*") if _is_table(path)]:
            return [
                _with_file_names(source, path, folder, is_zip) for path in metadata for source in open_tables([path])
            ]

        images = [path for path in _list_files(folder, "**/*") if path.suffix.lower() in IMAGE_SUFFIXES]
        tables = _choose_tables(folder, name, top_tables, bool(images), is_zip)
        return open_tables(tables) or [_image_folder(images, folder, name, is_zip)]


def dataset_sources(data: object, name: str, folder: Path | None) -> list[Source]:
    """Return the sources of a `Dataset` or a `DatasetDict`."""
    if not isinstance(data, dict):
        return [Source.from_dataset(name, data, folder)]
    return [Source.from_dataset(f"{name} {key}", data[key], folder, SPLIT_NAMES.get(key.lower())) for key in data]


def _choose_tables(folder: Path, name: str, top_tables: list[Path], has_images: bool, is_zip: bool) -> list[Path]:
    """Return the tables at the top of the folder or else those in its subfolders, and report any others."""
    tables = [path for path in top_tables if path.suffix.lower() != ".txt"]
    if tables and has_images and not is_zip:
        raise TableError(
            f"{name} is a folder with both images and tables, and no table named train, validation or test. "
            f"Name the table, such as {tables[0]}, or move it out to read only the images."
        )
    # A table in an unsupported format is opened like any other, which tells the user how to save it.
    candidates = [
        path for path in _list_files(folder, "**/*") if _is_table(path) or path.suffix.lower() in _UNSUPPORTED_TABLES
    ]
    if not tables and (is_zip or not has_images):
        nested = [path for path in candidates if path.suffix.lower() != ".txt"]
        tables = list(filter(_is_table, nested)) or nested
    if not (tables or has_images):
        raise TableError(f"{name} holds no table and no image.")

    others = [
        path for path in candidates if path not in tables and normalize_name(path.stem) not in ("readme", "license")
    ]
    if others:
        message = "%s: leaving out %s files that may be tables, such as %s. To read one, name it alone."
        logger.warning(message, name, len(others), others[0].relative_to(folder))
    return tables


def _open_saved_dataset(folder: Path, name: str) -> list[Source]:
    import datasets

    with _as_table_error(name):
        return dataset_sources(datasets.load_from_disk(str(folder)), name, folder)


def _list_files(folder: Path, pattern: str) -> list[Path]:
    """List files, but not hidden ones or the lock file that Excel keeps beside an open workbook."""
    paths = (path for path in folder.glob(pattern) if path.is_file())
    return sorted(path for path in paths if not any(part[0] in ".~" for part in path.relative_to(folder).parts))


def _content_suffix(path: Path) -> str:
    """Return the suffix of what a file holds. It is empty if the name does not say, as in RC_2024.05.zst."""
    name = path.stem if path.suffix.lower() in COMPRESSED_SUFFIXES else path.name
    suffix = re.search(r"\.[^\W\d]\w*$", name)
    return suffix[0].lower() if suffix else ""


def _is_table(path: Path) -> bool:
    suffix = _content_suffix(path)
    return suffix in TABLE_SUFFIXES or (path.suffix.lower() in COMPRESSED_SUFFIXES and not suffix)


def _find_split_files(files: list[Path], name: str) -> list[tuple[Path, str]]:
    """Find files such as train.csv, Valid.xlsx or data/test-00000-of-00002.parquet."""
    shards: dict[str, list[Path]] = {}
    for file in files:
        stem = Path(file.stem).stem if file.suffix.lower() in COMPRESSED_SUFFIXES else file.stem
        if split := SPLIT_NAMES.get(re.sub(r"-\d+-of-\d+.*", "", stem).lower()):
            shards.setdefault(split, []).append(file)
    for split, paths in shards.items():
        if len(paths) > 1 and not all("-of-" in path.stem for path in paths):
            raise TableError(f"{name} has more than one {split} table: {', '.join(path.name for path in paths)}.")
    return [(path, split) for split, paths in shards.items() for path in paths]


def _split_from_path(path: Path) -> str | None:
    return next(filter(None, (SPLIT_NAMES.get(part.lower()) for part in path.parent.parts)), None)


def _image_folder(paths: list[Path], folder: Path, name: str, is_zip: bool) -> Source:
    """Make a post of each image. As in an `imagefolder`, the subfolders name the split and the label.

    Paths start at the root of a zip file, which is unpacked only for a while, and otherwise at the working directory.
    """
    records = []
    for path in paths:
        relative = path.relative_to(folder)
        record = {"text": "", "image": str(relative if is_zip else path)}
        if labels := [part for part in relative.parent.parts if part.lower() not in SPLIT_NAMES]:
            record["label"] = labels[-1]
        if split := _split_from_path(relative):
            record["split"] = split
        records.append(record)
    return Source.from_records(name, records, folder if is_zip else Path())


def _with_file_names(source: Source, metadata: Path, folder: Path, is_zip: bool) -> Source:
    """Add the column `image` to an `imagefolder`'s metadata, from its column `file_name`."""
    source = replace(source, split=_split_from_path(metadata.relative_to(folder)))
    column = source.find_column("file_name")
    if source.find_column("image") or not column:
        return source
    parent = metadata.parent.relative_to(folder) if is_zip else metadata.parent

    def rows() -> Iterator[Row]:
        for number, row in source.rows():
            yield number, row | {"image": str(parent / str(row[column])) if row.get(column) else None}

    return replace(source, rows=rows, columns=[*source.columns, "image"], folder=folder if is_zip else Path())


def _open_compressed(path: Path) -> IO[bytes]:
    import fsspec.compression

    if path.suffix.lower() == ".zst":
        # Reddit's dumps need a window of 2 GB, which is more than the default allows.
        window = {fsspec.compression.zstd.DecompressionParameter.window_log_max: 31}
        return fsspec.compression.zstd.ZstdFile(path, options=window)
    return fsspec.open(str(path), compression="infer", expand=False).open()


def _save_stream(stream: IO[bytes], name: str, suffix: str, sandbox: Sandbox | None) -> Path:
    """Copy a stream into a temporary file, since a table is read more than once."""
    folder, room = _new_folder(sandbox)
    path = folder / "posts"
    with path.open("wb") as file:
        for block in iter(partial(stream.read, 1 << 20), b""):
            file.write(block)
            _check_room(file.tell(), room, name)
    return path.rename(path.with_suffix(suffix or _sniff_suffix(path)))


@cache  # it can be read only once
def _save_standard_input(stream: IO[bytes]) -> Path:
    return _save_stream(stream, "standard input", "", None)


def _sniff_suffix(path: Path) -> str:
    with path.open("rb") as file:
        head = file.read(200).replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xff\xfe \t\r\n")
    if head.startswith(b"PK\x03\x04"):
        return ".xlsx" if zipfile.is_zipfile(path) and zipfile.Path(path, "xl/workbook.xml").exists() else ".zip"
    return next((suffix for signature, suffix in _SIGNATURES.items() if head.startswith(signature)), ".csv")


def _new_folder(sandbox: Sandbox | None) -> tuple[Path, int]:
    """Return a folder to unpack into, and the number of bytes that may go there."""
    if not sandbox:
        return Path(tempfile.mkdtemp(dir=scratch_folder())), MAX_UNPACKED_BYTES
    used = sum(path.stat().st_size for path in sandbox.folder.rglob("*") if path.is_file())
    return Path(tempfile.mkdtemp(dir=sandbox.folder)), sandbox.max_bytes - used


def _check_room(size: int, room: int, name: str) -> None:
    if size > room:
        raise LimitError(f"{name} unpacks to more than the limit of {room:,} bytes. Unpack it yourself.")


@contextmanager
def _as_table_error(name: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # each format's library has errors of its own
        raise TableError(f"{name} cannot be unpacked or opened: {first_line(error)}") from None
