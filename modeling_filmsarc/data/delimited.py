"""From the lines of a CSV or TSV file, its header first, to the cells of its rows."""

import csv
import re
from collections.abc import Callable, Iterator

SEPARATORS = ",;\t|"
MAX_CELL_CHARACTERS = 10_000_000
_QUOTED = re.compile(r'"((?:[^"]|"")*+)"')


def split_lines(lines: Callable[[], Iterator[str]]) -> Iterator[list[str]]:
    """Raises `csv.Error` at a row whose quotation marks do not close."""
    header = next(lines())
    # Only the header is sniffed, with its names blanked out: punctuation in posts misleads the sniffer.
    outline = re.sub(f'(?:"[^"]*"|[^{SEPARATORS}])+', "x", header)
    # With one column there is nothing to separate, and a comma belongs to the text.
    separator = "\x1f" if outline == "x" else csv.Sniffer().sniff(outline, SEPARATORS).delimiter
    if separator == "\t" and all(line.count("\t") == header.count("\t") for line in lines() if line.strip()):
        # Each line is a whole row. Most programs write TSV without quoting, so a lone quotation mark is text.
        return ([_unquoted(cell) for cell in line.rstrip("\r\n").split("\t")] for line in lines())
    reader = csv.reader(lines(), delimiter=separator, strict=True, skipinitialspace=separator + " " in header)
    return iter(lambda: _next_row(reader), None)


def _unquoted(cell: str) -> str:
    return found[1].replace('""', '"') if (found := _QUOTED.fullmatch(cell)) else cell


def _next_row(reader: Iterator[list[str]]) -> list[str] | None:
    """The csv module's limit on a cell holds for the whole process, so it is raised only while a row is read."""
    usual = csv.field_size_limit(MAX_CELL_CHARACTERS)
    try:
        return next(reader, None)
    finally:
        csv.field_size_limit(usual)
