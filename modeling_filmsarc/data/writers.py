"""Writing a table as its rows come, so that no text turns into a spreadsheet formula."""

import base64
import csv
import json
import math
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
from openpyxl.cell import WriteOnlyCell
from openpyxl.utils import get_column_letter

from ..errors import InputError
from .files import whole_file

Write = Callable[[list[list[Any]]], None]  # takes rows, each with a cell for every column

RECORD_KEY = b"filmsarc"  # in a schema's metadata: what made the table, which Parquet and xlsx have room for
XLSX_CELL_CHARACTERS = 32_767
XLSX_ROWS = 1_048_575
_FORMULA = re.compile(r"[\t\r]|\s*[=+\-@＝＋－＠]")
_NUMBER = re.compile(r"[+-]?[0-9]+([.,][0-9]+)?([eE][+-]?[0-9]+)?")
# What XML cannot hold, and text that would be taken for the escape of such a character.
_NOT_XML = re.compile(r"[\x00-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")


def check_output(path: Path | None, rows: Iterable[Iterable[Any]]) -> None:
    """Refuse, before any work, a format that is unknown or that could not hold these rows whole."""
    if path is None:
        return
    if path.is_dir():
        raise InputError(f"--output {path} is a folder. Name a file.")
    if path.suffix.lower() not in _WRITERS:
        raise InputError(f"--output must end in {', '.join(_WRITERS)}, and it is {path}.")
    if path.suffix.lower() == ".xlsx":
        for number, row in enumerate(rows, 1):
            if number > XLSX_ROWS or any(len(_sheet_text(cell)) > XLSX_CELL_CHARACTERS for cell in row):
                raise InputError(
                    f"Post {number:,} does not fit into xlsx, which holds {XLSX_ROWS:,} rows and "
                    f"{XLSX_CELL_CHARACTERS:,} characters in a cell. Choose another format for --output."
                )


@contextmanager
def open_writer(path: Path | None, schema: pa.Schema, scratch: Path | None = None) -> Iterator[Write]:
    """Write in the format of the path's suffix or, without a path, verbatim CSV to standard output."""
    if path is None:
        yield _csv(sys.stdout, schema, as_text)
        return
    with whole_file(path, scratch) as partial, _WRITERS[path.suffix.lower()](partial, schema) as write:
        yield write


def as_text(cell: object) -> str:
    if cell is None:
        return ""
    if isinstance(cell, list) and all(isinstance(item, str) for item in cell):
        cell = ", ".join(cell)
    elif isinstance(cell, list | dict):
        cell = _json_text(cell)
    elif isinstance(cell, bytes):
        cell = _plain(cell)
    return str(cell).encode(errors="replace").decode()


def _json_text(value: Any) -> str:
    return json.dumps(_plain(value), ensure_ascii=False, default=str)


def _plain(value: Any) -> Any:
    """Bytes and NaN have no place in JSON."""
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_plain(item) for item in value]
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _escaped(cell: object) -> str:
    text = as_text(cell)
    return f"'{text}" if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text


def unescaped(cell: Any) -> Any:
    """A cell of a CSV file of ours, without the mark that kept it from being a formula."""
    return cell[1:] if isinstance(cell, str) and cell[:1] == "'" and _FORMULA.match(cell, 1) else cell


def _csv(file: TextIO, schema: pa.Schema, convert: Callable[[Any], str], **dialect: Any) -> Write:
    writer = csv.writer(file, **dialect)

    def write(rows: list[list[Any]]) -> None:
        writer.writerows(map(convert, row) for row in rows)
        file.flush()

    write([schema.names])
    return write


@contextmanager
def _delimited(path: Path, schema: pa.Schema) -> Iterator[Write]:
    # All is quoted, or a spreadsheet set to semicolons would start a new cell, and a formula, inside a text.
    # Without a byte-order mark, Excel reads UTF-8 as its own code page.
    with path.open("w", encoding="utf-8-sig", newline="") as file:
        yield _csv(
            file, schema, _escaped, delimiter="\t" if path.suffix.lower() == ".tsv" else ",", quoting=csv.QUOTE_ALL
        )


@contextmanager
def _json_lines(path: Path, schema: pa.Schema) -> Iterator[Write]:
    # `backslashreplace` writes half of an emoji as the JSON escape that it came from.
    with path.open("w", encoding="utf-8", errors="backslashreplace", buffering=1) as file:
        yield lambda rows: file.writelines(_json_text(dict(zip(schema.names, row, strict=True))) + "\n" for row in rows)


@contextmanager
def _parquet(path: Path, schema: pa.Schema) -> Iterator[Write]:
    def write(rows: list[list[Any]]) -> None:
        columns = [
            [as_text(cell) if cell is not None and kind == pa.string() else cell for cell in cells]
            for kind, cells in zip(schema.types, zip(*rows, strict=True), strict=True)
        ]
        writer.write_table(pa.table(columns, schema=schema))

    with pq.ParquetWriter(path, schema) as writer:
        yield write


def _sheet_text(value: Any) -> str:
    return _NOT_XML.sub(lambda found: f"_x{ord(found[0]):04X}_", as_text(value))


@contextmanager
def _xlsx(path: Path, schema: pa.Schema) -> Iterator[Write]:
    def cell(value: Any) -> Any:
        if value is None or (isinstance(value, float) and math.isfinite(value)):
            return value
        result = WriteOnlyCell(sheet, _sheet_text(value))
        result.data_type = "s"
        return result

    def write(rows: list[list[Any]]) -> None:
        for row in rows:
            sheet.append([cell(value) for value in row])

    with path.open("wb") as file:
        book = openpyxl.Workbook(write_only=True)  # keeps its rows on disk
        book.properties.description = (schema.metadata or {}).get(RECORD_KEY, b"").decode() or None
        sheet = book.create_sheet("predictions")
        sheet.freeze_panes = "A2"
        for number, name in enumerate(schema.names, 1):
            sheet.column_dimensions[get_column_letter(number)].width = 90 if name == "text" else 14
        write([schema.names])
        try:
            yield write
        except BaseException:
            sheet.close()  # or it would complain when Python collects it
            raise
        book.save(file)


_WRITERS = {".csv": _delimited, ".tsv": _delimited, ".jsonl": _json_lines, ".parquet": _parquet, ".xlsx": _xlsx}
