"""Writing a table as its rows come, so that no text becomes a spreadsheet formula."""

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

from ..errors import LimitError, OutputError
from .files import atomic_file, check_replaceable, result_file

WriteRows = Callable[[list[list[Any]]], None]  # each row has a cell for every column

METADATA_KEY = b"filmsarc"  # in a schema's metadata: what made the table. Parquet and xlsx files keep it.
SHEET_TITLE = "predictions"
MAX_XLSX_CHARACTERS = 32_767
MAX_XLSX_ROWS = 1_048_575
# Apostrophes before a formula are escaped too, so that reading removes only the one that writing has added.
_FORMULA = re.compile(r"'*(?:[\t\r]|\s*[=+\-@＝＋－＠])")
_NUMBER = re.compile(r"[+-]?[0-9]+([.,][0-9]+)?([eE][+-]?[0-9]+)?")
# What XML cannot hold, and text that would be taken for the escape of such a character.
_NOT_XML = re.compile(r"[\x00-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")


def check_output(path: Path | None, overwrite: bool, rows: Iterable[Iterable[Any]] = ()) -> None:
    """Before any work, refuse a file that must not be replaced, or a format that cannot hold these rows."""
    if path is None:
        return
    if path.is_dir() or path.suffix.lower() not in _WRITERS:
        raise OutputError(f"--output must be a file that ends in {', '.join(_WRITERS)}, and it is {path}.")
    check_replaceable(path, overwrite)
    if path.suffix.lower() == ".xlsx":
        for number, row in enumerate(rows, 1):
            if number > MAX_XLSX_ROWS or any(len(_to_xml_text(cell)) > MAX_XLSX_CHARACTERS for cell in row):
                raise LimitError(
                    f"Post {number:,} does not fit into xlsx, which holds {MAX_XLSX_ROWS:,} rows and "
                    f"{MAX_XLSX_CHARACTERS:,} characters in a cell. Choose another format for --output."
                )


@contextmanager
def open_writer(
    path: Path | None, schema: pa.Schema, overwrite: bool = False, scratch: Path | None = None
) -> Iterator[WriteRows]:
    """Write a result in the format of the path's suffix or, without a path, as CSV to standard output."""
    if path is None:
        yield _write_csv(sys.stdout, schema)
        return
    with result_file(path, overwrite, scratch) as partial, _WRITERS[path.suffix.lower()](partial, schema) as write:
        yield write


def write_records(path: Path, records: list[dict[str, Any]], schema: pa.Schema, overwrite: bool = False) -> None:
    rows = [[record.get(name) for name in schema.names] for record in records]
    check_output(path, overwrite, rows)
    with open_writer(path, schema, overwrite) as write:
        write(rows)


def write_parquet(path: Path, rows: list[list[Any]], schema: pa.Schema) -> None:
    """Write a file of our own, such as one part of a large job."""
    with atomic_file(path) as partial, _open_parquet(partial, schema) as write:
        write(rows)


def to_text(cell: object) -> str:
    if cell is None:
        return ""
    if isinstance(cell, list) and all(isinstance(item, str) for item in cell):
        cell = ", ".join(cell)
    elif isinstance(cell, list | dict):
        cell = _to_json(cell)
    elif isinstance(cell, bytes):
        cell = _json_safe(cell)
    return str(cell).encode(errors="replace").decode()


def escape_formula(cell: object) -> str:
    text = to_text(cell)
    return f"'{text}" if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text


def unescape_formula(cell: Any) -> Any:
    return cell[1:] if isinstance(cell, str) and cell[:1] == "'" and _FORMULA.match(cell, 1) else cell


def _to_json(value: Any) -> str:
    return json.dumps(_json_safe(value), ensure_ascii=False, default=str)


def _json_safe(value: Any) -> Any:
    """Recursively convert bytes to base64, and NaN and infinity to None."""
    if isinstance(value, dict):
        return {key: _json_safe(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_json_safe(item) for item in value]
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _to_xml_text(value: Any) -> str:
    return _NOT_XML.sub(lambda char: f"_x{ord(char[0]):04X}_", to_text(value))


def _write_csv(file: TextIO, schema: pa.Schema, **dialect: Any) -> WriteRows:
    writer = csv.writer(file, **dialect)

    def write(rows: list[list[Any]]) -> None:
        writer.writerows(map(escape_formula, row) for row in rows)
        file.flush()

    write([schema.names])
    return write


@contextmanager
def _open_delimited(path: Path, schema: pa.Schema) -> Iterator[WriteRows]:
    # Every cell is quoted, or a spreadsheet that splits on semicolons would start a formula inside a text.
    # Without a byte-order mark, Excel reads UTF-8 as its own code page.
    with path.open("w", encoding="utf-8-sig", newline="") as file:
        yield _write_csv(file, schema, delimiter="\t" if path.suffix.lower() == ".tsv" else ",", quoting=csv.QUOTE_ALL)


@contextmanager
def _open_json_lines(path: Path, schema: pa.Schema) -> Iterator[WriteRows]:
    # `backslashreplace` writes half of an emoji as the JSON escape that it came from.
    with path.open("w", encoding="utf-8", errors="backslashreplace", buffering=1) as file:
        yield lambda rows: file.writelines(_to_json(dict(zip(schema.names, row, strict=True))) + "\n" for row in rows)


@contextmanager
def _open_parquet(path: Path, schema: pa.Schema) -> Iterator[WriteRows]:
    def write(rows: list[list[Any]]) -> None:
        columns = []
        for index, kind in enumerate(schema.types):
            cells = [row[index] for row in rows]
            columns.append([to_text(cell) if cell is not None and kind == pa.string() else cell for cell in cells])
        writer.write_table(pa.table(columns, schema=schema))

    with pq.ParquetWriter(path, schema) as writer:
        yield write


@contextmanager
def _open_xlsx(path: Path, schema: pa.Schema) -> Iterator[WriteRows]:
    def to_cell(value: Any) -> Any:
        if value is None or (isinstance(value, float) and math.isfinite(value)):
            return value
        cell = WriteOnlyCell(sheet, _to_xml_text(value))
        cell.data_type = "s"
        return cell

    def write(rows: list[list[Any]]) -> None:
        for row in rows:
            sheet.append([to_cell(value) for value in row])

    with path.open("wb") as file:
        workbook = openpyxl.Workbook(write_only=True)  # keeps its rows on disk
        workbook.properties.description = (schema.metadata or {}).get(METADATA_KEY, b"").decode() or None
        sheet = workbook.create_sheet(SHEET_TITLE)
        sheet.freeze_panes = "A2"
        for number, name in enumerate(schema.names, 1):
            sheet.column_dimensions[get_column_letter(number)].width = 90 if name == "text" else 14
        write([schema.names])
        try:
            yield write
        except BaseException:
            sheet.close()  # or it would complain when Python collects it
            raise
        workbook.save(file)


_WRITERS = {
    ".csv": _open_delimited,
    ".tsv": _open_delimited,
    ".jsonl": _open_json_lines,
    ".parquet": _open_parquet,
    ".xlsx": _open_xlsx,
}


def markdown_table(header: list[str], rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))


def escape_markdown(text: str) -> str:
    """Make Markdown and HTML show a user's text as text."""
    special = r"""[&<>\\`*_\[\]()!|#~$@:{}]|(?<=www)\."""
    return re.sub(special, lambda char: f"&#{ord(char[0])};", " ".join(text.split()))
