"""Reading a table row by row, in any of the formats that users have."""

import csv
import json
import logging
import re
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import chardet
import pyarrow as pa
import pyarrow.parquet as pq

from ..errors import InputError, first_line
from .cells import is_blank, plain
from .delimited import SEPARATORS, split_lines
from .export_functions import ARCHIVE_PREFIX
from .exports import Export, recognise
from .sheets import open_sheets

logger = logging.getLogger(__name__)

DELIMITED = (".csv", ".tsv", ".txt")
SUFFIXES = (*DELIMITED, ".jsonl", ".ndjson", ".json", ".js", ".parquet", ".xlsx")
# Unicode and the Windows code pages. With more to choose from, short files are misread more often.
ENCODINGS = (
    *("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "gb18030"),
    *(f"cp{page}" for page in (874, 932, 949, 950, *range(1250, 1259))),
)
HEADER_ROWS = 100  # how far down the header, or a platform's post, is looked for
MAX_DEPTH = 50  # of lists and objects inside each other

Row = tuple[int, dict[str, Any]]  # its number as the user's editor shows it, and its cells by column


def unused_name(name: str, taken: Iterable[str]) -> str:
    """`name`, or else the first of `name_2`, `name_3`, ... that is free."""
    taken = set(taken)
    return next(one for one in (name, *(f"{name}_{n}" for n in range(2, len(taken) + 2))) if one not in taken)


@dataclass
class Table:
    """A file of rows. Opening it reads it through once, so that a fault in its structure shows before any work.

    Attributes:
        header_names: The header is the first row that has one of these. The first is the column of texts.
        name: What messages call it. By default, its path.
        export: With `finds_exports`, the platform that it comes from. Its rows are then the posts in its records.
        columns: The names in the file's order. Blank ones are numbered, and a repeated one gets a suffix.
        repeated: The names that stand more than once.
        schema: The column types of a Parquet file.
    """

    path: Path
    header_names: Sequence[str] = ("text",)
    encoding: str | None = None
    name: str = ""
    finds_exports: bool = False

    def __post_init__(self) -> None:
        self.suffix, self.name = self.path.suffix.lower(), self.name or str(self.path)
        if self.path.is_dir():
            raise InputError(f"{self.name} is a folder. Name a table.")
        if not self.path.is_file():
            raise InputError(f"There is no file {self.name}.")
        if self.suffix not in SUFFIXES:
            raise InputError(f"{self.name} is not a table that filmsarc reads. Save it as {', '.join(SUFFIXES)}.")
        if self.suffix not in (".parquet", ".xlsx") and self.encoding is None:
            self.encoding = self._detect_encoding()
        self.schema: pa.Schema | None = None
        self.repeated: set[str] = set()
        self._names: dict[str, None] = {}
        self.export: Export | None = None
        if self.finds_exports:
            with self._reading():
                self.export = recognise((cells for _, cells in islice(self._records(), HEADER_ROWS)), self.path.parent)
            self._names.clear()
        self.count = sum(1 for _ in self)
        self.columns = list(self._names)

    def __iter__(self) -> Iterator[Row]:
        with self._reading():
            for number, cells in enumerate(self._posts(self.export), 1) if self.export else self._records():
                self._names.update(dict.fromkeys(cells))
                if not all(map(is_blank, cells.values())):
                    yield number, cells

    def _posts(self, export: Export) -> Iterator[dict[str, Any]]:
        for number, record in self._records():
            try:
                yield from () if all(map(is_blank, record.values())) else export.rows(record)
            except (TypeError, AttributeError, KeyError):
                raise InputError(f"{self.name}, row {number} is not as {export.platform.name} writes it.") from None

    def _records(self) -> Iterator[Row]:
        if self.suffix in (*DELIMITED, ".xlsx"):
            return self._under_header(self._sheet() if self.suffix == ".xlsx" else self._delimited())
        return self._parquet() if self.suffix == ".parquet" else self._json()

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except InputError:
            raise
        except (UnicodeError, LookupError) as error:
            hint = " Name its encoding with --encoding." if self.encoding else ""
            raise InputError(f"{self.name} cannot be read: {first_line(error)}.{hint}") from None
        except RecursionError:
            raise InputError(f"{self.name} is nested more than {MAX_DEPTH} deep.") from None
        except (pa.ArrowException, zipfile.BadZipFile, SyntaxError, ValueError, OSError) as error:
            raise InputError(f"{self.name} is not a readable {self.suffix} file: {first_line(error)}") from None

    def _detect_encoding(self) -> str:
        # chardet needs the whole file in memory, and a long one is nearly always UTF-8.
        with suppress(UnicodeError), self.path.open(encoding="utf-8") as file:
            if not any("\0" in block for block in iter(lambda: file.read(1 << 16), "")):
                return "utf-8"
        content = self.path.read_bytes()
        found = chardet.detect(content, max_bytes=len(content) + 1, include_encodings=ENCODINGS, prefer_superset=True)
        encoding = found["encoding"] or "utf-8"
        if not content.isascii() and not encoding.lower().startswith("utf"):
            self._refuse_damaged_utf8(content.decode(errors="replace"))
            logger.warning("Reading %s as %s. If its letters come out wrong, pass --encoding.", self.name, encoding)
        return encoding

    def _refuse_damaged_utf8(self, text: str) -> None:
        """One character that is cut would have a code page guessed, which garbles every other row."""
        if 0 < 2 * text.count("\ufffd") <= len(re.findall(r"[^\x00-\x7f\ufffd]", text)):
            line = text.count("\n", 0, text.index("\ufffd")) + 1
            raise InputError(
                f"{self.name} is UTF-8, but line {line} has a damaged character. Mend it, or pass another --encoding."
            )

    def _lines(self) -> Iterator[str]:
        with self.path.open(encoding=self.encoding, newline="") as file:
            yield next(file, "").removeprefix("\ufeff")
            yield from file

    def _is_header(self, cells: Iterable[Any]) -> bool:
        return not set(map(plain, self.header_names)).isdisjoint(map(plain, cells))

    def _no_header(self, top: Iterable[Any]) -> InputError:
        beginning = ", ".join(map(str, top))[:200].strip()
        return InputError(
            f"{self.name} has no column {self.header_names[0]!r} (it begins: {beginning!r}). "
            "Name the column of texts with --text_column."
        )

    def _delimited(self) -> Iterator[tuple[int, list[Any]]]:
        top = [re.split(f'[{SEPARATORS}"]', line) for line in islice(self._lines(), HEADER_ROWS)]
        if (above := next((index for index, cells in enumerate(top) if self._is_header(cells)), None)) is None:
            raise self._no_header(islice(self._lines(), 1))
        number = above + 1
        try:
            for cells in split_lines(lambda: islice(self._lines(), above, None)):
                yield number, cells
                number += 1
        except csv.Error as error:
            raise InputError(
                f"{self.name}, row {number}: {error}. A cell that begins with a quotation mark must end with one, "
                "and those inside it are doubled."
            ) from None

    def _sheet(self) -> Iterator[tuple[int, list[Any]]]:
        """The first sheet that has the text column, from its header on."""
        with open_sheets(self.path) as sheets:
            top: list[str] = []
            for rows in (enumerate(sheet, 1) for sheet in sheets):
                for number, cells in islice(rows, HEADER_ROWS):
                    top = top or cells
                    if self._is_header(cells):
                        yield number, cells
                        yield from rows
                        return
        raise self._no_header(top)

    def _under_header(self, rows: Iterator[tuple[int, list[Any]]]) -> Iterator[Row]:
        _, header = next(rows)
        while is_blank(header[-1]):
            header.pop()
        names: list[str] = []
        for index, cell in enumerate(header, 1):
            name = f"column_{index}" if is_blank(cell) else str(cell)
            if name in names:
                self.repeated.add(name)
            names.append(unused_name(name, names))
        self._names.update(dict.fromkeys(() if self.export else names))
        for number, cells in rows:
            if not all(map(is_blank, cells[len(names) :])):
                raise InputError(
                    f"{self.name}, row {number} has more cells than the header has names. Name every column, "
                    "and put quotation marks around a text that holds the separator."
                )
            yield number, dict(zip(names, cells + [""] * (len(names) - len(cells)), strict=False))

    def _parquet(self) -> Iterator[Row]:
        with pq.ParquetFile(self.path) as file:
            self.schema = file.schema_arrow
            self._names.update(dict.fromkeys(() if self.export else self.schema.names))
            yield from enumerate((row for batch in file.iter_batches(64) for row in batch.to_pylist()), 1)

    def _json(self) -> Iterator[Row]:
        """A list, or one object on each line. People save either under either suffix."""
        first = next(filter(None, map(str.strip, self._lines())), "")
        if ARCHIVE_PREFIX.sub("", first).startswith("[") or first == "{":
            rows = json.loads(ARCHIVE_PREFIX.sub("", "".join(self._lines())))
            if isinstance(rows, dict):
                if not (self.finds_exports and recognise([rows])):
                    raise InputError(
                        f"{self.name} is one JSON object, with the keys {', '.join(rows)[:200]}. Expected a list of "
                        "posts, or one post on each line."
                    )
                rows = [rows]
            yield from (self._record(number, row) for number, row in enumerate(rows, 1))
            return
        for number, line in enumerate(self._lines(), 1):
            try:
                if line.strip():
                    yield self._record(number, json.loads(line))
            except json.JSONDecodeError as error:
                raise InputError(
                    f"{self.name}, line {number}: {error.msg}. Expected a list of objects, or one object on each line."
                ) from None

    def _record(self, number: int, row: Any) -> Row:
        if not isinstance(row, dict):
            raise InputError(f'{self.name}, row {number} is not an object such as {{"text": "..."}}.')
        if _depth(row) > MAX_DEPTH:
            raise RecursionError
        return number, row


def _depth(value: object) -> int:
    inside = value.values() if isinstance(value, dict) else value if isinstance(value, list) else None
    return 0 if inside is None else 1 + max(map(_depth, inside), default=0)
