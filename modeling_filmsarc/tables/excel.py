"""Reading the cells of an xlsx file as the person who saved it meant them."""

import re
import zipfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from openpyxl.cell.text import Text
from openpyxl.reader.excel import ExcelReader
from openpyxl.utils.escape import unescape
from openpyxl.xml.constants import SHARED_STRINGS, SHEET_MAIN_NS
from openpyxl.xml.functions import iterparse

from ..errors import LimitError

MAX_UNPACKED_BYTES = 200_000_000
_HYPERLINK = re.compile(r'=HYPERLINK\("([^"]+)"\s*[,)]', re.IGNORECASE)
_QUOTED = re.compile("\"[^\"]*\"|'[^']*'!")  # in a formula, a string or the name of a sheet


class LinkCell(str):
    """A cell's text, with the address of its hyperlink."""

    target: str


class _Reader(ExcelReader):
    def read_strings(self) -> None:
        """openpyxl's own method undoes half of an escape, after which a typed `_x0041_` looks like an A."""
        if part := self.package.find(SHARED_STRINGS):
            with self.archive.open(part.PartName[1:]) as source:
                for _, node in iterparse(source):
                    if node.tag == f"{{{SHEET_MAIN_NS}}}si":
                        self.shared_strings.append(Text.from_tree(node).content)
                        node.clear()


@contextmanager
def open_sheets(path: Path, name: str) -> Iterator[dict[str, Iterator[list[str]]]]:
    """Yield the rows of each sheet, by its title."""
    with zipfile.ZipFile(path) as archive:
        parts = [part for part in archive.infolist() if not part.filename.startswith("xl/media/")]
        if sum(part.file_size for part in parts) > MAX_UNPACKED_BYTES:
            raise LimitError(f"{name} unpacks to more than {MAX_UNPACKED_BYTES:,} bytes. Save it as CSV.")
        has_links = any(b"/hyperlink" in archive.read(part) for part in parts if part.filename.endswith(".rels"))
    # openpyxl gives either results or formulas, and gives links only if it holds the whole workbook in memory.
    results = _Reader(path, read_only=True, data_only=True)
    formulas = _Reader(path, read_only=not has_links)
    with closing(results.archive), closing(formulas.archive):
        results.read()
        formulas.read()
        yield {sheet.title: _read_rows(sheet, formulas.wb[sheet.title]) for sheet in results.wb.worksheets}


def _read_rows(results: Any, formulas: Any) -> Iterator[list[str]]:
    for sheet in (results, formulas):
        if sheet.parent.read_only:
            sheet.reset_dimensions()  # some programs write wrong dimensions, which would hide rows
    for result_row, formula_row in zip(results.iter_rows(), formulas.iter_rows(), strict=False):
        yield list(map(_cell_text, result_row, formula_row))


def _cell_text(result: Any, typed: Any) -> str:
    value = result.value
    formula = typed.value if typed.data_type == "f" and isinstance(typed.value, str) else ""
    # A text that begins with "=" is saved as a formula, whose result is then missing, an error or 0.
    is_prose = re.search(r"\w \w|^=[)=>]", _QUOTED.sub("x", formula))
    if formula and ((value is None and result.data_type == "n") or (is_prose and value in (0, "#NAME?"))):
        value = formula
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    text = unescape("" if value is None else str(value))
    text = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")  # an emoji may be escaped as two halves
    link = _HYPERLINK.match(formula)
    if target := link[1] if link else getattr(getattr(typed, "hyperlink", None), "target", None):
        text = LinkCell(text)
        text.target = target
    return text
