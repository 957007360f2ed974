"""Reading back a table that `predict` or `pick` has written. A row is known by its position, from 0."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ..errors import GONE_CODES, Code, ColumnError, ImageError, TableError
from ..evaluation.calibration import shortest_between
from ..post import FIELDS, LABELS, Post, notice_code
from ..switches import option
from ..tables.cells import is_null, normalize_name, parse_number
from ..tables.columns import LabelOptions, PostReader
from ..tables.images import parse_image_cell
from ..tables.inputs import Sandbox, TableOpener
from ..tables.writers import to_text

# Why a post is in no figure although nothing failed.
LEFT_OUT = {
    **{code: str(code) for code in (*GONE_CODES, Code.EMPTY)},
    Code.OTHER_LANGUAGE: "in a language that the model has not learnt",
}
# Releases 0.2.0 and 0.3.0 stored only sentences. Each of their notes and errors holds one of these phrases.
_CODES_BY_PHRASE = {
    **{f"{code} post:": code for code in GONE_CODES},
    **{f"{prefix}:": code for code, prefix in ImageError.PREFIXES.items()},
    "The post is empty": Code.EMPTY,
    "in a language that this model": Code.OTHER_LANGUAGE,
    "does not read contexts": Code.CONTEXT_NOT_READ,
    "tokens of the context were read": Code.CONTEXT_TRUNCATED,
    "The post is long": Code.TRUNCATED,
    "very tall": Code.TRUNCATED,
    "The picture is blank": Code.UNIFORM_IMAGE,
    "pictures were read": Code.TOO_MANY_IMAGES,
    "writing could not be read": Code.ILLEGIBLE,
    "only the beginning of the text": Code.TRUNCATED_BY_EXPORT,
    "body was deleted or removed": Code.BODY_REMOVED,
}
_IMAGE_FILE = re.compile(r"[.=](png|jpe?g|gif|webp|heic|avif|bmp|tiff?)\b", re.IGNORECASE)


@dataclass
class ScoredTableOptions(LabelOptions):
    label_column: str = option("", "The table's own column of sarcasm labels. By default, none is used.")


class SavedTable:
    """A table of posts as filmsarc wrote it, and as someone may since have edited it."""

    def __init__(self, name: str, options: LabelOptions, header_name: str, sandbox: Sandbox | None = None) -> None:
        sources = TableOpener([header_name], options.encoding, sandbox=sandbox).open(name)
        if any(source.columns != sources[0].columns for source in sources):
            raise TableError(f"{name} holds several tables with different columns. Name one.")
        if any(Path(name).glob("part-*-*.parquet")) and not Path(name, "_SUCCESS").exists():
            raise TableError(f"The job that writes {name} has not finished. Repeat its command.")
        self.source = replace(
            sources[0],
            name=name if len(sources) > 1 else sources[0].name,  # several are the parts of a job on Ray
            rows=lambda: (row for source in sources for row in source.rows()),
            count=sum(source.count for source in sources),
        )
        self.options = replace(options, allow_missing_pictures=True)
        self.sandbox = sandbox

    def cells(self, column: str, option_name: str) -> list[Any]:
        getter = self.source.getter(column)
        if not getter:
            raise self.source.missing_column(column, option_name)
        return [getter(row) for _, row in self.source.rows()]

    def texts(self, column: str, option_name: str = "") -> list[str]:
        """Return a column's cells as text. Unless an option has named it, the column may be absent."""
        if not (option_name or self.source.getter(column)):
            return [""] * self.source.count
        return [to_text(cell).strip() for cell in self.cells(column, option_name)]

    def posts(self, rows: Collection[int]) -> Iterator[tuple[int, Post]]:
        reader = PostReader(self.source, self.options, [], ["id", *filter(self.has_field, FIELDS)], self.sandbox)
        for row, (number, cells) in enumerate(self.source.rows()):
            if row in rows:
                yield row, reader.read(number, cells, self.is_untrusted(row))

    def unresolved_posts(self) -> Iterator[Post]:
        """Yield all posts with their images as they are named, without looking for the files."""
        reader = PostReader(self.source, self.options, [], list(filter(self.has_field, FIELDS)))
        get_image = reader.getters.pop("image", None)
        for number, cells in self.source.rows():
            post = reader.read(number, cells)
            with suppress(ImageError):
                post.images = parse_image_cell(get_image(cells)) if get_image else []
            yield post

    def is_untrusted(self, row: int) -> bool:
        return False

    def has_field(self, name: str) -> bool:
        column = getattr(self.options, f"{name}_column")
        return bool(column) and (column != name or bool(self.source.getter(column)))


class ScoredTable(SavedTable):
    """The output of `predict`. `rows` holds the positions of the posts that count."""

    def __init__(self, name: str, options: LabelOptions, sandbox: Sandbox | None = None) -> None:
        try:
            super().__init__(name, options, "probability", sandbox)
            self.cells("probability", "")
        except ColumnError:
            raise ColumnError(f"{name} has no column 'probability'. Score it first with `filmsarc predict`.") from None
        cells = self.results("probability")
        self.probabilities = np.array([self._parse_probability(row, cell) for row, cell in enumerate(cells)])
        self.codes: list[list[str]] = [cell.split() for cell in self.results("note_codes")]
        if not self.source.find_column("note_codes"):
            self.codes = self._migrate_sentences()

        is_repeat = self._find_repeats()
        causes = [next((code for code in codes if code in LEFT_OUT), None) for codes in self.codes]
        is_kept = ~is_repeat & np.array([cause is None for cause in causes], bool)
        self.repeats = int(is_repeat.sum())
        self.left_out = Counter(
            Code(cause) for cause, repeat in zip(causes, is_repeat, strict=True) if cause and not repeat
        )
        self.failed = np.flatnonzero(is_kept & np.isnan(self.probabilities))
        self.rows = np.flatnonzero(is_kept & ~np.isnan(self.probabilities))
        if not len(self.rows):
            raise TableError(f"No post of {self.source.name} has a verdict. {self.describe_left_out()}".strip())

    def is_untrusted(self, row: int) -> bool:
        """Whether `predict` noted a missing image here, whose link may lead somewhere private."""
        return Code.MISSING_IMAGE in self.codes[row]

    def describe_left_out(self) -> str:
        counts = [f"{count:,} {LEFT_OUT[cause]}" for cause, count in self.left_out.most_common()]
        if self.repeats:
            counts.append(f"{self.repeats:,} that repeat a post with the same id")
        return f"Left out: {', '.join(counts)}." if counts else ""

    def results(self, name: str) -> list[str]:
        """Return a column that `predict` added. If the input had one of that name, ours is the last."""
        columns = [column for column in self.source.columns if re.fullmatch(rf"{name}(_\d+)?", column.strip().lower())]
        return self.texts(columns[-1] if columns else name)

    def verdicts(self, usual_threshold: float = 0.5) -> tuple[np.ndarray, float]:
        """Return which of the posts that count were flagged, and the threshold that `predict` must have had."""
        scores = self.probabilities[self.rows]
        predictions = pd.Series(self.results("prediction")).iloc[self.rows].map(normalize_name)
        if not predictions.isin(map(normalize_name, LABELS)).all():
            return scores >= usual_threshold, usual_threshold
        is_flagged = (predictions == LABELS[1]).to_numpy()
        highest_below = float(scores[~is_flagged].max(initial=0))
        lowest_above = float(scores[is_flagged].min(initial=1))
        if highest_below < usual_threshold <= lowest_above:
            return is_flagged, usual_threshold
        return is_flagged, shortest_between(highest_below, lowest_above)

    def groups(self, column: str) -> dict[str, np.ndarray]:
        """For each value of a column, in any letter case, return the indices of its posts in `rows`."""
        values = pd.Series(self.texts(column, "by"), dtype=object).iloc[self.rows].reset_index(drop=True)
        groups = values.groupby(values.str.normalize("NFC").str.casefold()).indices
        return {values[indices[0]]: indices for _, indices in sorted(groups.items())}

    def first_cells(self) -> dict[str, list[str]]:
        """Return each column's first few filled cells."""
        samples: dict[str, list[str]] = defaultdict(list)
        for _, row in islice(self.source.rows(), 2000):
            for name, cell in row.items():
                if len(samples[name]) < 20 and not is_null(cell):
                    samples[name].append(to_text(cell).strip())
        return samples

    def _find_repeats(self) -> np.ndarray:
        """A repeat has the id and the content of an earlier row. An id alone may be an author's, or be rounded."""
        columns = ["id", self.options.text_column, self.options.image_column]
        keys = pd.DataFrame({index: self.texts(column) for index, column in enumerate(columns) if column})
        return (keys.duplicated() & ~keys[0].map(is_null).astype(bool)).to_numpy()

    def _migrate_sentences(self) -> list[list[str]]:
        """Return the codes of a table that has none. Release 0.2.0 did not even note empty and deleted posts."""
        sentences = map(" ".join, zip(self.results("error"), self.results("note"), strict=True))
        codes = [[str(code) for phrase, code in _CODES_BY_PHRASE.items() if phrase in text] for text in sentences]
        if not self.has_field("text"):
            return codes
        for row_codes, post, (_, cells) in zip(codes, self.unresolved_posts(), self.source.rows(), strict=True):
            note = None if post.error else post.why_no_verdict()
            # The images may stand in a column that only `predict` was told of.
            if note and (notice_code(post.text) or not _IMAGE_FILE.search(to_text([*cells.values()]))):
                row_codes.append(note.code)
        return codes

    def _parse_probability(self, row: int, cell: str) -> float:
        if not (is_null(cell) or parse_number(cell) <= 1):
            raise TableError(f"{self.source.name}, post {row + 1}: the probability {cell[:40]!r} is not from 0 to 1.")
        return parse_number(cell)
