"""Finding the text of the post that another answers or quotes, in bounded memory."""

import json
import re
import sqlite3
import uuid
import weakref
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

from ..errors import OutputError
from ..post import MAX_CHARACTERS, notice_code
from ..tables.cells import Row, is_blank, is_null, normalize_name
from ..tables.files import scratch_folder
from ..tables.sources import Source

PARENT_COLUMNS = ("parentid", "inreplytoid", "parent")  # as `normalize_name` gives them
_SETUP = """
    pragma journal_mode = off;
    pragma synchronous = off;
    create table texts (key primary key, text);
    create table replies (file, number, parents, primary key (file, number)) without rowid;
"""
_INSERT_EMBEDDED = "insert or ignore into texts values (?, ?)"
_INSERT_OWN = """
    insert into texts values (?, ?) on conflict (key)
    do update set text = case when ? or text = excluded.text then excluded.text end
"""


class ThreadNode(NamedTuple):
    """A post's place in a thread."""

    key: str | None
    text: object
    parents: dict[str, str | None]  # their keys, the best first, each with its text if the post embeds that


class ThreadIndex:
    """The texts of one or more files by their keys, in a temporary database.

    If two posts have one key, the later is an edit if `has_edits`. Otherwise neither is taken for the parent.
    """

    def __init__(self, has_edits: bool, folder: Path | None = None) -> None:
        self.has_edits = has_edits
        self.folder = folder
        self.files: list[Callable[[], Iterable[ThreadNode]]] = []
        self.path: Path | None = None

    def add_file(self, read_nodes: Callable[[], Iterable[ThreadNode]]) -> Callable[[], Counter[str]]:
        """Index a file. Return a function that counts its replies whose parent is "found" and "missing"."""
        self._insert(self._database, len(self.files), read_nodes())
        self.files.append(read_nodes)
        return partial(self._count_replies, len(self.files) - 1)

    def find_context(self, parents: Iterable[str]) -> str | None:
        for key in parents:
            row = self._database.execute("select text from texts where key = ?", [_encode(key)]).fetchone()
            if row and row[0]:
                return str(row[0].decode(errors="surrogatepass"))
        return None

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_database"}

    def _count_replies(self, file: int) -> Counter[str]:
        rows = self._database.execute("select parents from replies where file = ?", [file])
        return Counter("found" if self.find_context(json.loads(parents)) else "missing" for (parents,) in rows)

    @cached_property
    def _database(self) -> sqlite3.Connection:
        """A copy in another process shares the file. A copy on another machine builds its own."""
        if self.path and self.path.exists():
            return sqlite3.connect(self.path, check_same_thread=False)
        self.path = (self.folder or scratch_folder()) / f"{uuid.uuid4().hex}.sqlite"
        database = sqlite3.connect(self.path, check_same_thread=False)
        weakref.finalize(self, _delete, database, self.path)
        database.executescript(_SETUP)
        for number, read_nodes in enumerate(self.files):
            self._insert(database, number, read_nodes())
        return database

    def _insert(self, database: sqlite3.Connection, file: int, nodes: Iterable[ThreadNode]) -> None:
        try:
            for number, (key, text, parents) in enumerate(nodes):
                if key and (context := _as_context(text)):
                    database.execute(_INSERT_OWN, [_encode(key), context, self.has_edits])
                for parent, embedded_text in parents.items():
                    if context := _as_context(embedded_text):
                        database.execute(_INSERT_EMBEDDED, [_encode(parent), context])
                if parents and not notice_code(text):
                    database.execute("insert into replies values (?, ?, ?)", [file, number, json.dumps([*parents])])
            database.commit()
        except sqlite3.OperationalError as error:
            raise OutputError(f"Cannot keep the posts' texts in the temporary folder: {error}.") from None


def add_contexts(source: Source, text_column: str, scratch: Path | None = None) -> Source:
    """Give a plain table that has ids and parent ids a column `context`, unless it has one."""
    names = [normalize_name(name) for name in source.columns]
    parent_name = next((name for name in PARENT_COLUMNS if names.count(name) == 1), None)
    if source.is_export or "context" in names or names.count("id") != 1 or not parent_name:
        return source
    get_text = source.getter(text_column)
    if not get_text:
        return source
    id_column, parent_column = source.columns[names.index("id")], source.columns[names.index(parent_name)]

    def to_node(row: dict[str, Any]) -> ThreadNode:
        key, parent = _parse_id(row.get(id_column)), _parse_id(row.get(parent_column))
        # In a table that was made from Reddit, only the parent's id has a prefix, as in t1_abc.
        parents = [parent, re.sub(r"^t[13]_", "", parent)] if parent and parent not in (key, "root") else []
        return ThreadNode(key, get_text(row), dict.fromkeys(parents))

    def rows() -> Iterator[Row]:
        for number, row in source.rows():
            yield number, row | {"context": index.find_context(to_node(row).parents)}

    index = ThreadIndex(has_edits=False, folder=scratch)
    count_replies = index.add_file(lambda: (to_node(row) for _, row in source.rows()))
    return replace(source, rows=rows, columns=[*source.columns, "context"], count_replies=count_replies)


def _parse_id(cell: object) -> str | None:
    """Return an id as a string, or None if it is blank. pandas' 7.0 becomes "7"."""
    return None if is_null(cell) else re.sub(r"^(\d+)[.,]0+$", r"\1", str(cell).strip())


def _as_context(text: object) -> bytes | None:
    is_text = isinstance(text, str | int | float) and not (is_blank(text) or notice_code(text))
    return _encode(str(text).strip()[:MAX_CHARACTERS]) if is_text else None


def _encode(text: str) -> bytes:
    """JSON can hold half of an emoji, and SQLite's text cannot."""
    return text.encode(errors="surrogatepass")


def _delete(database: sqlite3.Connection, path: Path) -> None:
    database.close()
    path.unlink(missing_ok=True)
