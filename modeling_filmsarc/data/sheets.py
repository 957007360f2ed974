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

from ..errors import InputError

MAX_UNPACKED_BYTES = 200_000_000
_HYPERLINK = re.compile(r'=HYPERLINK\("([^"]+)"\s*[,)]', re.IGNORECASE)
_QUOTED = re.compile("\"[^\"]*\"|'[^']*'!")  # in a formula, a string or the name of a sheet


class Link(str):
    """A cell's text, with the address behind it."""

    target: str


class _Reader(ExcelReader):
    def read_strings(self) -> None:
        """openpyxl's own undoes half of an escape, after which a typed `_x0041_` cannot be told from an A."""
        if part := self.package.find(SHARED_STRINGS):
            with self.archive.open(part.PartName[1:]) as source:
                for _, node in iterparse(source):
                    if node.tag == f"{{{SHEET_MAIN_NS}}}si":
                        self.shared_strings.append(Text.from_tree(node).content)
                        node.clear()


@contextmanager
def open_sheets(path: Path) -> Iterator[list[Iterator[list[str]]]]:
    """The rows of each sheet."""
    with zipfile.ZipFile(path) as archive:
        parts = [part for part in archive.infolist() if not part.filename.startswith("xl/media/")]
        if sum(part.file_size for part in parts) > MAX_UNPACKED_BYTES:
            raise InputError(f"{path} unpacks to more than the limit of {MAX_UNPACKED_BYTES:,} bytes. Save it as CSV.")
        has_links = any(b"/hyperlink" in archive.read(part) for part in parts if part.filename.endswith(".rels"))
    # openpyxl gives either results or formulas, and links only where it holds the whole book in memory.
    results, formulas = _Reader(path, read_only=True, data_only=True), _Reader(path, read_only=not has_links)
    with closing(results.archive), closing(formulas.archive):
        results.read()
        formulas.read()
        yield [_rows(*sheets) for sheets in zip(results.wb.worksheets, formulas.wb.worksheets, strict=True)]


def _rows(*sheets: Any) -> Iterator[list[str]]:
    for sheet in sheets:
        if sheet.parent.read_only:
            sheet.reset_dimensions()  # some programs write wrong ones, which would hide rows
    for rows in zip(*(sheet.iter_rows() for sheet in sheets), strict=False):
        yield [_text(*cells) for cells in zip(*rows, strict=False)]


def _text(result: Any, typed: Any) -> str:
    value, formula = result.value, typed.value if typed.data_type == "f" and isinstance(typed.value, str) else ""
    # A text that begins with "=" is saved as a formula, whose result is then missing, an error, or a stand-in 0.
    is_prose = re.search(r"\w \w|^=[)=>]", _QUOTED.sub("x", formula))
    if formula and ((value is None and result.data_type == "n") or (is_prose and value in (0, "#NAME?"))):
        value = formula
    value = int(value) if isinstance(value, float) and value.is_integer() else value
    # An emoji may be escaped as its two halves.
    text = unescape("" if value is None else str(value)).encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    found = _HYPERLINK.match(formula)
    if target := found[1] if found else getattr(getattr(typed, "hyperlink", None), "target", None):
        text = Link(text)
        text.target = target
    return text
