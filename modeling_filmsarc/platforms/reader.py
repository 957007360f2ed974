"""Recognizing a platform's export, and turning its records into rows of posts."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any, Self

import jmespath
from tqdm.auto import tqdm

from ..errors import InputError, TableError
from ..tables.cells import NOTES_KEY, Row, normalize_name, parse_json
from ..tables.columns import TableOptions
from ..tables.inputs import Sandbox, TableOpener
from ..tables.readers import HEADER_ROWS, Table
from ..tables.sources import Source
from ..text import split_quotation
from .functions import ExportFunctions, Record
from .specs import ARCHIVES, PLATFORMS, Platform
from .threads import ThreadIndex, ThreadNode, add_contexts

_WRONG_TYPE_ERRORS = (TypeError, AttributeError, KeyError, ValueError)  # a field has the right name but another type
_TEXT_FIELDS = ("title", "body", "content", "summary")  # these, and fields with "text" in their name, are never JSON
_normalize_name = lru_cache(4096)(normalize_name)


@dataclass
class PostOpener(TableOpener):
    """Also opens exports. A reply finds its parent in any export of its platform that this opener has opened."""

    text_column: str | None = None  # if it is given, the replies in a plain table get their contexts too
    _indexes: dict[str, ThreadIndex] = field(default_factory=dict, init=False)

    @classmethod
    def from_options(cls, options: TableOptions, reads_writing: bool, sandbox: Sandbox | None = None) -> Self:
        # The names that mark a header. Exports have their own, and a table of memes needs no column of texts.
        names = [options.text_column, re.split(r"[.\[|]", options.text_column)[0].strip()]
        names += ["selftext", "subreddit", "link_id", "AuthorID"]
        names += [options.image_column, options.writing_column, "file_name"] if reads_writing else []
        return cls(list(filter(None, names)), options.encoding, options.records_path, sandbox, options.text_column)

    def to_source(self, table: Table, folder: Path) -> Source:
        scratch = self.sandbox.folder if self.sandbox else None
        platform = recognize(record for _, record in table)
        if not platform and (unwrapped := table.unwrap()) is not table:
            return self.to_source(unwrapped, folder)
        if platform:
            index = self._indexes.setdefault(platform.name, ThreadIndex(has_edits=True, folder=scratch))
            return ExportReader(table, platform, folder, index).to_source()
        source = Source.from_table(table, folder)
        return add_contexts(source, self.text_column, scratch) if self.text_column else source

    def select_post_files(self, files: list[Path]) -> list[Path]:
        """The other files of an account's archive hold likes, messages and settings."""
        for post_pattern, signature in ARCHIVES.items():
            if any(re.fullmatch(signature, path.name) for path in files):
                return [path for path in files if re.fullmatch(post_pattern, path.name)]
        return []


class ExportReader:
    """Reads one file of an export."""

    def __init__(self, table: Table, platform: Platform, folder: Path, index: ThreadIndex) -> None:
        self.table, self.platform, self.folder, self.index = table, platform, folder, index
        self.options = jmespath.Options(custom_functions=ExportFunctions(folder, table))

    def to_source(self) -> Source:
        """Read the file once, to count its posts, to find its columns and to index its texts."""
        source = Source(self.table.name, self._rows, [], 0, self.folder, is_export=True)

        def survey() -> Iterator[ThreadNode]:
            source.count, source.skipped = 0, Counter()
            columns: dict[str, None] = {}
            has_contexts = False
            posts = self._posts(source.skipped)
            for row, node in tqdm(posts, "Reading", unit=" posts", leave=False, disable=None, delay=3):
                self.table.check_depth(row)
                source.count += 1
                columns.update(dict.fromkeys(row))
                has_contexts |= bool(node.parents or row.get("context"))
                yield node._replace(parents={}) if _is_own_context(row.get("context")) else node
            source.columns = [name for name in columns if name != NOTES_KEY and (name != "context" or has_contexts)]

        source.count_replies = self.index.add_file(survey)
        source.schema, source.repeated_columns = self.table.schema, self.table.repeated_columns
        return source

    def _rows(self) -> Iterator[Row]:
        for number, (row, node) in enumerate(self._posts(Counter()), 1):
            if self.platform.parents and not _is_own_context(row["context"]):
                row["context"] = self.index.find_context(node.parents)
            yield number, row

    def _posts(self, skipped: Counter[str]) -> Iterator[tuple[Record, ThreadNode]]:
        thread_head = None
        for number, record in self.table:
            try:
                yield from self._posts_in_record(record, thread_head, skipped)
                thread_head = self.platform.thread_head and self._search(self.platform.thread_head, record)
            except InputError:
                raise
            except _WRONG_TYPE_ERRORS:
                raise TableError(f"{self.table.name}, row {number} is not as {self.platform.name} writes it.") from None

    def _posts_in_record(
        self, record: Record, thread_head: str | None, skipped: Counter[str]
    ) -> Iterator[tuple[Record, ThreadNode]]:
        keys_above = [thread_head]  # for each depth, the key of the nearest post above
        for node, depth, has_children in _walk(record, self.platform, self.options):
            key = keys_above[depth]
            fields = self._search(self.platform.post, node)
            post = _parse_cells(fields) | {"_node": node, "_above": key} if isinstance(fields, dict) else None
            if post and self._search(self.platform.is_post, post):
                row = self._to_row(fields, post)
                thread_node = self._to_thread_node(post, row["text"] if self.platform.parents else None)
                key = thread_node.key
                yield row, thread_node
            elif not has_children:
                skipped[str(self._search(self.platform.kind, node) or "other")[:60]] += 1
            keys_above[depth + 1 :] = [key]

    def _to_row(self, fields: Record, post: Record) -> Record:
        """Keep the post's own fields, except `text`, which becomes the author's own words without markup."""
        new = {name: self._search(path, post) or None for name, path in self.platform.columns.items()}
        if new:
            new["context"] = None
        own = {_normalize_name(name) if _normalize_name(name) in new else name: cell for name, cell in fields.items()}
        row = own | new if "text" in own else new | own
        row |= {name: own[name] for name in new.keys() & own.keys() - {"text"}}
        if isinstance(new.get("text"), str):
            row["text"], quotation = split_quotation(str(row["text"]))
            if quotation and not _is_own_context(row["context"]):
                row["context"] = quotation
        row[NOTES_KEY] = [note for note, path in self.platform.notes.items() if self._search(path, post)]
        return row

    def _to_thread_node(self, post: Record, text: str | None) -> ThreadNode:
        if not self.platform.parents:
            return ThreadNode(None, None, {})
        parents = filter(None, self._search(self.platform.parents, post) or ())
        key = self._search(self.platform.key, post)
        parent_texts = {str(parent["key"]): parent.get("text") for parent in parents if parent["key"]}
        return ThreadNode(str(key) if key else None, text, parent_texts)

    def _search(self, path: str, value: Record) -> Any:
        return jmespath.search(path, value, self.options)


def recognize(records: Iterable[Record]) -> Platform | None:
    """Return the platform that wrote these records. A table with a column `image` is always a plain one."""
    options = jmespath.Options(custom_functions=ExportFunctions())
    for record in islice(records, HEADER_ROWS):
        if "image" in _parse_cells(record):
            return None
        for platform in PLATFORMS:
            with suppress(*_WRONG_TYPE_ERRORS):
                nodes = islice(_walk(record, platform, options), HEADER_ROWS)
                if any(jmespath.search(platform.signature, _parse_cells(node), options) for node, _, _ in nodes):
                    return platform
    return None


def _walk(record: Record, platform: Platform, options: jmespath.Options) -> Iterator[tuple[Record, int, bool]]:
    """Yield the nodes depth first, each with its depth and with whether it has a list of children."""
    stack = [(record, 0)]
    while stack:
        node, depth = stack.pop()
        children = jmespath.search(platform.children, node, options)
        yield node, depth, isinstance(children, list)
        if isinstance(children, list):
            stack += [(child if isinstance(child, dict) else {}, depth + 1) for child in reversed(children)]


def _parse_cells(record: Record) -> Record:
    """An export that has been through a spreadsheet may have headers in another case, and JSON in its cells."""
    cells = record | {name.strip().lower(): cell for name, cell in record.items()}
    return {name: cell if "text" in name or name in _TEXT_FIELDS else parse_json(cell) for name, cell in cells.items()}


def _is_own_context(context: object) -> bool:
    """Whether `context` is text that a user added, and not Reddit's or Mastodon's link of that name."""
    return isinstance(context, str) and not re.fullmatch(r"((/r/|https?://|tag:)\S*)?", context.strip())
