"""Reaching into nested rows, with JMESPath. The exports' declarations and the user's column flags both use this."""

import json
import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from operator import methodcaller
from typing import Any

import jmespath
from jmespath.exceptions import JMESPathError

from ..errors import InputError

Cells = Mapping[str, Any]
Field = Callable[[Cells], Any]


def is_path(name: str) -> bool:
    return bool(re.search(r"[.\[|]", name))


def root(path: str) -> str:
    """The column in which a path begins."""
    return re.split(r"[.\[|]", path)[0].strip()


def column(name: str) -> Field:
    return methodcaller("get", name)


def nested(path: str, rows: Iterable[Cells]) -> Field | None:
    """None unless this is an expression that finds something in these rows."""

    def search(row: Cells) -> Any:
        try:
            return expression.search({name: from_json(cell) if name in path else cell for name, cell in row.items()})
        except JMESPathError as error:
            raise InputError(f"{path} fails: {str(error)[:200]}") from None

    with suppress(JMESPathError):
        expression = jmespath.compile(path)
        if is_path(path) and any(search(row) not in (None, []) for row in rows):
            return search
    return None


def from_json(cell: Any) -> Any:
    """A flat table holds a list or an object as its JSON. Any other cell stays as it is."""
    if isinstance(cell, str) and cell[:1] in ("[", "{"):
        with suppress(ValueError, RecursionError):
            return json.loads(cell)
    return cell
