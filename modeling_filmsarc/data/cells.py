"""What a cell or a column's name means, however it was typed or saved."""

import re
import unicodedata
from typing import Any

from ..text import is_missing

_NOT_AVAILABLE = {"na", "n/a", "n.a.", "#n/a", "<na>", "nan", "none", "null", "nil", "-", "\\n"}
_ITEM = re.compile(r""" '((?:[^'\\]|\\.)*+)' | "((?:[^"\\]|\\.)*+)" """, re.VERBOSE)


def plain(name: object) -> str:
    """A name without regard to case, spaces, hyphens or underscores."""
    return re.sub(r"[\s_\-\ufeff\u200b]+", "", unicodedata.normalize("NFC", str(name))).casefold()


def is_blank(cell: object) -> bool:
    return is_missing(cell) or (isinstance(cell, str | list) and not (cell.strip() if isinstance(cell, str) else cell))


def is_not_available(cell: object) -> bool:
    """Blank, or what R, pandas, Excel and databases write for a blank. A post's text may say these in earnest."""
    return is_blank(cell) or (isinstance(cell, str) and cell.strip().lower() in _NOT_AVAILABLE)


def listed(cell: Any) -> Any:
    """The strings of a list that pandas, NumPy or JSON has written into one cell. Any other cell stays as it is."""
    if not (isinstance(cell, str) and cell[:1] == "[" and re.fullmatch(r"\[[\s,]*\]\s*", _ITEM.sub("", cell))):
        return cell
    return [re.sub(r"\\([\\'\"/])", r"\1", single or double) for single, double in _ITEM.findall(cell)]
