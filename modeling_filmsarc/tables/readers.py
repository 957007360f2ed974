"""Reading a table row by row: CSV, TSV, a plain list, xlsx, Parquet, JSON and JSON Lines."""

import csv
import json
import logging
import re
import sys
import threading
import zipfile
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import count, filterfalse, islice
from pathlib import Path
from typing import Any

import chardet
import jmespath
import pyarrow as pa
import pyarrow.parquet as pq

from ..errors import ColumnError, InputError, LimitError, Message, TableError, first_line
from .cells import Row, is_blank, normalize_name, unique_name
from .excel import open_sheets
from .writers import SHEET_TITLE, unescape_formula

logger = logging.getLogger(__name__)

DELIMITED_SUFFIXES = (".csv", ".tsv", ".txt")
TABLE_SUFFIXES = (*DELIMITED_SUFFIXES, ".jsonl", ".ndjson", ".json", ".js", ".parquet", ".xlsx")
SEPARATORS = ",;\t|"
# Unicode and the Windows code pages. With more candidates, short files are misread more often.
ENCODINGS = (
    *("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "gb18030"),
    *(f"cp{page}" for page in (874, 932, 949, 950, *range(1250, 1259))),
)
SAMPLE_BYTES = 100_000
MIN_SENTENCE_WORDS = 5  # a column's name has fewer
HEADER_ROWS = 100  # how far down the header is searched for
MAX_CELL_CHARACTERS = 10_000_000
MAX_POST_DEPTH = 50  # of nested lists and objects
MAX_JSON_DEPTH = 10_000  # the same in a whole file, where a thread takes up to five levels for each reply
X_ARCHIVE_PREFIX = re.compile(r"^\s*window\.YTD\.[\w.]+\s*=\s*")
_OUR_COLUMNS = ({"prediction", "probability"}, {"row", "sample"})  # of a scored table, and of a label sheet
_RECURSION_LOCK = threading.Lock()

NumberedCells = Iterator[tuple[int, list[Any]]]


@dataclass
class Table:
    """A file of rows.

    Args:
        header_names: The header is the first row with one of these names. Without any, it is the first of short cells.
        name: The name for messages. By default, the path.
        sheet: The title of an xlsx file's sheet. By default, the first that has the header.
        records_path: A JMESPath expression from each JSON value to its list of posts.
    """

    path: Path
    header_names: Sequence[str] = ("text",)
    encoding: str | None = None
    name: str = ""
    sheet: str | None = None
    records_path: str | None = None

    def __post_init__(self) -> None:
        self.suffix = self.path.suffix.lower()
        self.name = self.name or str(self.path)
        if not self.path.is_file():
            raise TableError(f"There is no file {self.name}.")
        if self.suffix not in TABLE_SUFFIXES:
            raise TableError(f"{self.name} is not a table of posts. Choose a {', '.join(TABLE_SUFFIXES)} file.")
        if not self.path.stat().st_size and self.suffix not in (".jsonl", ".ndjson", ".json"):
            raise TableError(f"{self.name} is empty. Choose a file that holds posts.")
        if self.suffix not in (".parquet", ".xlsx") and self.encoding is None:
            with self._as_table_error():
                self.encoding = self._detect_encoding()
        self.schema: pa.Schema | None = None  # of a Parquet file
        self.repeated_columns: set[str] = set()
        self._columns: dict[str, None] = {}

    @cached_property
    def count(self) -> int:
        """Count the rows. This reads the whole file, so a fault in its structure shows before any work."""
        count = 0
        for _, cells in self:
            self.check_depth(cells)
            count += 1
        return count

    @property
    def columns(self) -> list[str]:
        """The names in the file's order. Blank names are numbered, and a repeated name gets a suffix."""
        _ = self.count  # the last row of a JSON file may bring a new column
        return list(self._columns)

    def __iter__(self) -> Iterator[Row]:
        """Yield the rows that are not empty."""
        with self._as_table_error():
            for number, cells in self._read():
                self._columns.update(dict.fromkeys(cells))
                if not all(map(is_blank, cells.values())):
                    yield number, cells

    def check_depth(self, cells: dict[str, Any]) -> None:
        if _is_deeper(cells, MAX_POST_DEPTH):
            raise LimitError(f"{self.name} has a post that is nested more than {MAX_POST_DEPTH} levels deep.")

    def split_sheets(self) -> list["Table"]:
        """Return a table for each sheet that has the header."""
        if self.suffix != ".xlsx":
            return [self]
        with self._as_table_error(), open_sheets(self.path, self.name) as sheets:
            heads = {title: list(islice(rows, HEADER_ROWS)) for title, rows in sheets.items()}
        titles = [title for title, rows in heads.items() if any(map(self._is_header, rows))]
        for title, rows in heads.items():
            if titles and title not in titles and sum(map(any, rows)) > 1:
                logger.warning("%s: leaving out the sheet %r, which has no column of posts.", self.name, title)
        if len(titles) < 2:
            return [self]
        return [replace(self, sheet=title, name=f"{self.name}, sheet {title}") for title in titles]

    def unwrap(self) -> "Table":
        """If the posts lie inside a wrapper object, and only one list can be meant, return a table of that list."""
        first = next((cells for _, cells in self), {})
        is_post = self._is_header(first) if self.header_names else "text" in first
        if self.records_path or is_post:
            return self
        lists = dict(_find_record_lists(first))
        with_text = [path for path, records in lists.items() if self._is_header(records[0])]
        paths = with_text or list(lists)
        is_wrapper = paths and (with_text or self.count == 1)
        if is_wrapper and len(paths) > 1:
            raise ColumnError(
                f"{self.name} has several lists that could hold the posts: {', '.join(paths)[:200]}.",
                "Name the right one with {records_path}.",
            )
        return replace(self, records_path=paths[0]) if is_wrapper else self

    def _read(self) -> Iterator[Row]:
        if self.suffix in (".json", ".jsonl", ".ndjson", ".js"):
            return self._read_json()
        if self.records_path:
            raise TableError(f"{self.name} is not JSON.", "Leave out {records_path}.")
        if self.suffix == ".parquet":
            return self._read_parquet()
        return self._name_cells(self._read_sheet() if self.suffix == ".xlsx" else self._read_delimited())

    @contextmanager
    def _as_table_error(self) -> Iterator[None]:
        try:
            yield
        except InputError:
            raise
        except (UnicodeError, LookupError) as error:
            advice = "Name its encoding with {encoding}." if self.encoding else ""
            raise TableError(f"{self.name} cannot be read: {first_line(error)}.", advice) from None
        except RecursionError:
            raise LimitError(f"{self.name} is nested too deeply to be read.") from None
        except (pa.ArrowException, zipfile.BadZipFile, SyntaxError, ValueError, OSError) as error:
            raise TableError(f"{self.name} is not a readable {self.suffix} file: {first_line(error)}") from None

    def _detect_encoding(self) -> str:
        """Judge by the first lines and the first that are not ASCII, so that a long file need not fit into memory."""
        with self.path.open("rb") as file:
            sample = b"".join(file.readlines(SAMPLE_BYTES))
            max_size = len(sample) + SAMPLE_BYTES
            for line in filterfalse(bytes.isascii, file):
                sample += line
                if len(sample) > max_size:
                    break
        guess = chardet.detect(sample, max_bytes=len(sample) + 1, include_encodings=ENCODINGS, prefer_superset=True)
        encoding = guess["encoding"] or "utf-8"
        if sample.isascii() or encoding.lower().startswith("utf"):
            return encoding
        as_utf8 = sample.decode(errors="replace")
        damaged, non_ascii = as_utf8.count("\ufffd"), sum(not char.isascii() for char in as_utf8)
        if damaged <= non_ascii / 3:
            return "utf-8"  # with a damaged character. Reading then fails, where a code page would garble every row.
        advice = "If its letters come out wrong, name another with {encoding}."
        logger.warning(Message(f"Reading {self.name} as {encoding}.", advice))
        return encoding

    def _lines(self) -> Iterator[str]:
        with self.path.open(encoding=self.encoding, newline="") as file:
            yield next(file, "").removeprefix("\ufeff")
            yield from file

    def _is_header(self, cells: Iterable[Any]) -> bool:
        if not self.header_names:  # a row of sentences is a post or a title
            return any(cells) and all(len(str(cell).split()) < MIN_SENTENCE_WORDS for cell in cells)
        return not set(map(normalize_name, cells)).isdisjoint(map(normalize_name, self.header_names))

    def _no_header_error(self, first_row: str) -> TableError:
        if not first_row.strip():
            return TableError(f"{self.name} is empty. Choose a file that holds posts.")
        return ColumnError(
            f"{self.name} has no column {(*self.header_names, 'text')[0]!r} (it begins: {first_row.strip()[:200]!r}).",
            "Name the column of texts with {text_column}.",
        )

    def _read_delimited(self) -> NumberedCells:
        head = list(islice(self._lines(), HEADER_ROWS))
        filled = [line for line in head if line.strip()]
        start = next((n for n, line in enumerate(head) if self._is_header(re.split(f'[{SEPARATORS}"]', line))), None)
        if _is_plain_list(filled, None if start is None else head[start]):
            yield 0, ["text"]  # a list of posts, one on each line
            yield from ((number, [_unquote(line.rstrip("\r\n"))]) for number, line in enumerate(self._lines(), 1))
            return
        if start is None:
            raise self._no_header_error("".join(filled[:1]))
        number = start + 1
        try:
            for cells in self._split_lines(start, head[start]):
                yield number, cells
                number += 1
        except csv.Error as error:
            raise TableError(
                f"{self.name}, row {number}: {error}. A cell that begins with a quotation mark must end with one, "
                "and those inside it are doubled."
            ) from None

    def _split_lines(self, start: int, header: str) -> Iterator[list[str]]:
        def lines() -> Iterator[str]:
            return islice(self._lines(), start, None)

        # Only the header decides, because the punctuation in posts would mislead.
        signs = Counter(re.sub(f'"[^"]*"|[^{SEPARATORS}]', "", header))
        separator = signs.most_common(1)[0][0] if signs else "\x1f"  # in a single column, a comma is text
        if separator == "\t" and all(line.count("\t") == header.count("\t") for line in lines() if line.strip()):
            # Each line is a whole row. Most programs write TSV without quoting, so a lone quotation mark is text.
            yield from ([_unquote(cell) for cell in line.rstrip("\r\n").split("\t")] for line in lines())
            return
        csv.field_size_limit(max(csv.field_size_limit(), MAX_CELL_CHARACTERS))
        yield from csv.reader(lines(), delimiter=separator, strict=True, skipinitialspace=f"{separator} " in header)

    def _read_sheet(self) -> NumberedCells:
        with open_sheets(self.path, self.name) as sheets:
            first_row = ""
            for title in [self.sheet] if self.sheet else sheets:
                rows = enumerate(sheets[title], 1)
                for number, cells in islice(rows, HEADER_ROWS):
                    first_row = first_row or ", ".join(filter(None, cells))
                    if self._is_header(cells):
                        self.sheet = title
                        yield number, cells
                        yield from rows
                        return
        raise self._no_header_error(first_row)

    def _name_cells(self, rows: NumberedCells) -> Iterator[Row]:
        _, header = next(rows)
        is_from_filmsarc = any(names <= set(map(normalize_name, header)) for names in _OUR_COLUMNS)
        if (
            is_from_filmsarc and self.sheet != SHEET_TITLE
        ):  # our xlsx files have no escapes, but a converted CSV file has
            header = list(map(unescape_formula, header))
            rows = ((number, list(map(unescape_formula, cells))) for number, cells in rows)
        while is_blank(header[-1]):
            header.pop()
        names: dict[str, None] = {}
        occurrences: Counter[str] = Counter()
        for index, cell in enumerate(header, 1):
            name = f"column_{index}" if is_blank(cell) else str(cell)
            occurrences[name] += 1
            if name in names:
                self.repeated_columns.add(name)
                name = unique_name(f"{name}_{max(2, occurrences[name])}", names)
            names[name] = None
        self._columns.update(names)
        for number, cells in rows:
            if not all(map(is_blank, cells[len(names) :])):
                raise TableError(
                    f"{self.name}, row {number} has more cells than the header has names. Name every column, "
                    "and put quotation marks around a text that holds the separator."
                )
            yield number, dict(zip(names, cells + [""] * (len(names) - len(cells)), strict=False))

    def _read_parquet(self) -> Iterator[Row]:
        with pq.ParquetFile(self.path) as file:
            self.schema = file.schema_arrow
            self._columns.update(dict.fromkeys(self.schema.names))
            yield from enumerate((row for batch in file.iter_batches(64) for row in batch.to_pylist()), 1)

    def _read_json(self) -> Iterator[Row]:
        numbers = count(1)
        for line, value in self._json_values():
            if self.records_path and not isinstance(value, list):
                value = jmespath.search(self.records_path, value)
                if value is None:
                    raise ColumnError(f"{self.name} has nothing at {self.records_path!r}.", "Check {records_path}.")
            elif self.records_path:
                value = jmespath.search(f"[].{self.records_path}", value)
            records: Iterable[tuple[int, Any]] = [(line, value)]
            if isinstance(value, list):
                pages = [item if isinstance(item, list) else [item] for item in value]
                records = ((next(numbers), item) for page in pages for item in page)
            for number, record in records:
                if not isinstance(record, dict):
                    raise TableError(f'{self.name}, row {number} is not an object such as {{"text": "..."}}.')
                yield number, record

    def _json_values(self) -> Iterator[tuple[int, Any]]:
        """Yield the value on each line or, if the first line is no whole value, that of the whole file."""
        lines = ((number, line) for number, line in enumerate(self._lines(), 1) if line.strip())
        for index, (number, line) in enumerate(lines):
            try:
                value = _parse_deep_json(line)
            except json.JSONDecodeError as error:
                if index:
                    raise TableError(f"{self.name}, line {number} is not valid JSON: {error.msg}.") from None
                yield 1, _parse_deep_json(X_ARCHIVE_PREFIX.sub("", "".join(self._lines())))
                return
            yield number, value


def _is_plain_list(lines: list[str], header: str | None) -> bool:
    """Whether a file's first lines are posts without a header. `header` is the first line with a column's name."""
    has_columns = any(sum(separator in line for line in lines) > max(1, 0.8 * len(lines)) for separator in SEPARATORS)
    if has_columns or not lines or (header and len(header.split()) < MIN_SENTENCE_WORDS):
        return False
    may_be_column_name = len(lines[0].split()) <= 2 and lines[0].isascii() and lines[0].strip()[-1] not in ".!?"
    return not may_be_column_name


def _unquote(cell: str) -> str:
    quoted = re.fullmatch(r'"((?:[^"]|"")*+)"', cell)
    return quoted[1].replace('""', '"') if quoted else cell


def _find_record_lists(wrapper: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, list[Any]]]:
    """Yield the JMESPath and the content of each list of objects."""
    for key, value in wrapper.items():
        path = prefix + (key if key.isidentifier() and key.isascii() else json.dumps(key))
        if isinstance(value, list) and value and isinstance(value[0], dict):
            yield path, value
        elif isinstance(value, dict) and prefix.count(".") < 5:
            yield from _find_record_lists(value, f"{path}.")


def _parse_deep_json(text: str) -> Any:
    """Parse JSON with the process's recursion limit temporarily raised to `MAX_JSON_DEPTH`."""
    with _RECURSION_LOCK:
        limit = sys.getrecursionlimit()
        sys.setrecursionlimit(max(limit, MAX_JSON_DEPTH))
        try:
            return json.loads(text)
        finally:
            sys.setrecursionlimit(limit)


def _is_deeper(value: dict[str, Any] | list[Any], limit: int) -> bool:
    children = value.values() if isinstance(value, dict) else value
    return not limit or any(_is_deeper(child, limit - 1) for child in children if isinstance(child, dict | list))
