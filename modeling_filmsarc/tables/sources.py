"""A source of rows, whatever holds them: a table, an export, a folder of images or a dataset."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from operator import methodcaller
from pathlib import Path
from typing import Any, Self

import pyarrow as pa

from ..errors import ColumnError
from .cells import Getter, Row, nested_getter, normalize_name
from .readers import Table


@dataclass
class Source:
    name: str  # for messages
    rows: Callable[[], Iterator[Row]]
    columns: list[str]
    count: int
    folder: Path | None  # where the paths of images start; None if the source may not name local files
    schema: pa.Schema | None = None
    repeated_columns: Collection[str] = ()
    split: str | None = None
    is_export: bool = False
    archive: Path | None = None  # the folder that its zip file was unpacked into
    skipped: Counter[str] = field(default_factory=Counter)  # the records that are no posts, by kind
    count_replies: Callable[[], Counter[str]] = Counter  # counts those whose parent is "found" and "missing"

    @classmethod
    def from_table(cls, table: Table, folder: Path) -> Self:
        return cls(table.name, table.__iter__, table.columns, table.count, folder, table.schema, table.repeated_columns)

    @classmethod
    def from_records(cls, name: str, records: list[dict[str, Any]], folder: Path = Path()) -> Self:
        columns = list(dict.fromkeys(column for record in records for column in record))
        return cls(name, lambda: enumerate(records, 1), columns, len(records), folder)

    @classmethod
    def from_dataset(cls, name: str, dataset: Any, folder: Path | None, split: str | None = None) -> Self:
        def rows() -> Iterator[Row]:
            return enumerate(row for batch in dataset.with_format("arrow").iter(64) for row in batch.to_pylist())

        return cls(name, rows, dataset.column_names, len(dataset), folder, dataset.features.arrow_schema, split=split)

    @property
    def is_untrusted(self) -> bool:
        """Whether strangers may have written its image links, as in an export, an archive or a dataset on the Hub."""
        return self.is_export or bool(self.archive) or self.folder is None

    def find_column(self, wanted: str, prefer_exact: bool = True) -> str | None:
        """Find a column in any letter case and spacing. With `prefer_exact`, an exact name settles a tie."""
        key = normalize_name(wanted)
        matches = [name for name in self.columns if normalize_name(name) == key]
        if wanted in matches and prefer_exact:
            matches = [wanted]
        if len(matches) > 1 or not set(matches).isdisjoint(self.repeated_columns):
            raise ColumnError(f"{self.name} has more than one column called {wanted!r}. Rename all but one.")
        return matches[0] if matches else None

    def getter(self, wanted: str, prefer_exact: bool = True) -> Getter | None:
        """Return a getter for a column, or for a JMESPath into the columns."""
        name = self.find_column(wanted, prefer_exact)
        return methodcaller("get", name) if name else nested_getter(wanted, (row for _, row in self.rows()))

    def class_names(self, wanted: str) -> list[str]:
        """Return the names of a `ClassLabel`. `datasets` keeps them in the metadata, in Parquet files too."""
        if self.schema is None or b"huggingface" not in (self.schema.metadata or {}):
            return []
        import datasets

        feature = datasets.Features.from_arrow_schema(self.schema).get(self.find_column(wanted))
        return getattr(feature, "names", [])

    def missing_column(self, wanted: str, option: str) -> ColumnError:
        columns = ", ".join(map(repr, self.columns[:50])) or "none"
        advice = f"Name the right one with {{{option}}}."
        return ColumnError(f"{self.name} has no column {wanted!r}. Its columns are {columns}.", advice)


def format_counts(items: Iterable[Any], limit: int = 5) -> str:
    counts = Counter(items)
    text = ", ".join(f"{kind}: {count:,}" for kind, count in counts.most_common(limit))
    return f"{text}, and other kinds" if len(counts) > limit else text


def describe_omissions(sources: Sequence[Source]) -> list[str]:
    """Say which records have not become rows, and how many replies have no context."""
    skipped = sum((source.skipped for source in sources), Counter[str]())
    replies = sum((source.count_replies() for source in sources), Counter[str]())
    sentences = []
    if skipped:
        sentences.append(f"Left out {skipped.total():,} records that are not posts ({format_counts(skipped)}).")
    if replies["missing"]:
        sentences.append(
            f"{replies['missing']:,} of {replies.total():,} replies and quotes have no context, because the input "
            "lacks the post that they refer to."
        )
    return sentences
