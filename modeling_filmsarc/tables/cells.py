"""Parsing cells and column names, however they were typed or saved."""

import json
import logging
import math
import re
import unicodedata
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import chain, count
from typing import Any

import jmespath
from jmespath.exceptions import JMESPathError

from ..errors import ArgumentError, ColumnError, LabelError
from ..post import is_missing

logger = logging.getLogger(__name__)

Cells = Mapping[str, Any]
Getter = Callable[[Cells], Any]  # reads one column or nested field from a row
Row = tuple[int, dict[str, Any]]  # the row's number as an editor shows it, and its cells by column

NOTES_KEY = "\0notes"  # in a row, but not a column: the reader's notes on the post
SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("validation", "valid", "val", "dev"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
}
UNSURE = "unsure"  # the label of a post that was read and could not be decided
_LABEL_NAMES = {
    **dict.fromkeys(("0", "false", "no", "notsarcastic", "nonsarcastic"), 0),
    **dict.fromkeys(("1", "true", "yes", "sarcastic"), 1),
}
_NULLS = {"na", "n/a", "n.a.", "#n/a", "<na>", "nan", "none", "null", "nil", "-", "\\n"}
_LIST_ITEM = re.compile(r""" '((?:[^'\\]|\\.)*+)' | "((?:[^"\\]|\\.)*+)" """, re.VERBOSE)


def normalize_name(name: object) -> str:
    """Drop letter case, spaces, hyphens and underscores."""
    return re.sub(r"[\s_\-\ufeff\u200b]+", "", unicodedata.normalize("NFC", str(name))).casefold()


def unique_name(name: str, taken: Container[str]) -> str:
    """Return `name`, or else the first of `name_2`, `name_3` and so on that is not taken."""
    candidates = chain([name], (f"{name}_{number}" for number in count(2)))
    return next(candidate for candidate in candidates if candidate not in taken)


def is_blank(cell: object) -> bool:
    if isinstance(cell, str):
        return not cell.strip()
    return is_missing(cell) or (isinstance(cell, list) and not cell)


def is_null(cell: object) -> bool:
    """Whether the cell is blank, or what R, pandas, Excel or a database writes for a blank."""
    return is_blank(cell) or (isinstance(cell, str) and cell.strip().lower() in _NULLS)


def parse_number(cell: object) -> float:
    """Parse a non-negative number, with a decimal comma or a percent sign too. Anything else gives NaN."""
    text = str(cell).strip().lower()
    if not re.fullmatch(r"\d*[.,]?\d+(e[+-]?\d+)?%?", text):
        return math.nan
    return float(text.replace(",", ".").rstrip("%")) / (100 if text.endswith("%") else 1)


def parse_list(cell: Any) -> Any:
    """Parse a list of strings that JSON, pandas or NumPy has written into one cell. Any other cell stays as it is."""
    if not (isinstance(cell, str) and cell.startswith("[")):
        return cell
    without_items = _LIST_ITEM.sub("", cell)
    if not re.fullmatch(r"\[[\s,]*\]\s*", without_items):
        return cell
    if isinstance(from_json := parse_json(cell), list):
        return from_json
    items = [single_quoted or double_quoted for single_quoted, double_quoted in _LIST_ITEM.findall(cell)]
    return [re.sub(r"\\([\\'\"/])", r"\1", item) for item in items]


def parse_json(cell: Any) -> Any:
    """Parse a list or an object that a flat table holds as JSON. Any other cell stays as it is."""
    if isinstance(cell, str) and cell[:1] in ("[", "{"):
        with suppress(ValueError, RecursionError):
            return json.loads(cell)
    return cell


def nested_getter(path: str, rows: Iterable[Cells]) -> Getter | None:
    """Return a getter for a JMESPath expression, or None if it is invalid or finds nothing in these rows."""

    def search(row: Cells) -> Any:
        try:
            return expression.search({name: parse_json(cell) if name in path else cell for name, cell in row.items()})
        except JMESPathError as error:
            raise ColumnError(f"{path} fails: {str(error)[:200]}") from None

    with suppress(JMESPathError):
        expression = jmespath.compile(path)
        if re.search(r"[.\[|]", path) and any(search(row) not in (None, []) for row in rows):
            return search
    return None


class LabelParser:
    """Turns a cell into a label from 0 to 1. An unclear label is never guessed.

    Args:
        sincere: The user's own names for the label 0, separated by commas.
        sarcastic: The same for the label 1.
        class_names: The names of a `ClassLabel`, which decide what its numbers mean.
    """

    def __init__(self, sincere: str | None = None, sarcastic: str | None = None, class_names: Sequence[str] = ()):
        sincere_keys, sarcastic_keys = _parse_label_names(sincere), _parse_label_names(sarcastic)
        if conflicts := sincere_keys & sarcastic_keys:
            raise ArgumentError(f"The label {min(conflicts)!r} is named as both sarcastic and sincere.")
        self.labels = _LABEL_NAMES | dict.fromkeys(sincere_keys, 0) | dict.fromkeys(sarcastic_keys, 1)
        if class_names:
            self.labels |= self._class_numbers(class_names)

    def __call__(self, cell: Any) -> float | None:
        """Return None for a row without a label. A list holds the answers of several people."""
        cell = parse_list(cell)
        if isinstance(cell, list):
            labels = {self(item) for item in cell} - {None}
            if len(labels) > 1:
                raise LabelError(f"the labels disagree: {', '.join(map(str, cell))[:200]}")
            return next(iter(labels), None)
        if not is_blank(cell) and _label_key(cell) in self.labels:
            return self.labels[_label_key(cell)]
        if is_null(cell) or normalize_name(cell) == UNSURE:
            return None
        if parse_number(cell) <= 1:  # false for NaN
            return parse_number(cell)
        raise LabelError(
            f"the label {str(cell)[:40]!r} is not a number from 0 to 1, true/false, yes/no or a label's name.",
            "Say what it means with {sarcastic_label} or {sincere_label}.",
        )

    def _class_numbers(self, names: Sequence[str]) -> dict[str, int]:
        """Map the indices of a `ClassLabel` to labels. Of two classes, one known name settles both."""
        keys = [_label_key(name) for name in names]
        known = {str(number): self.labels[key] for number, key in enumerate(keys) if key in self.labels}
        if len(known) == len(names) and len(set(known.values())) == 2:
            return known
        if len(names) != 2 or len(known) == 2:
            raise LabelError(
                f"The labels are {', '.join(names)}, and there must be two: sarcastic and not.",
                "Say what each means with {sarcastic_label} and {sincere_label}.",
            )
        if not known:
            logger.warning("Taking the label %r for sarcastic, and %r for not sarcastic.", names[1], names[0])
        is_reversed = any(int(number) != label for number, label in known.items())
        return {"0": 1, "1": 0} if is_reversed else {"0": 0, "1": 1}


def _parse_label_names(names: str | None) -> set[str]:
    return {_label_key(name) for name in (names or "").split(",")} - {""}


def _label_key(cell: object) -> str:
    sign = "-" if str(cell).strip().startswith("-") else ""
    return sign + normalize_name(cell).removesuffix(".0").removesuffix(",0")
