"""Reading labels from a table's own column or from label sheets, and finding the sheets' posts in the table."""

import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np

from ..errors import GONE_CODES, ColumnError, InputError, LabelError, Message
from ..post import Post, notice_code
from ..tables.cells import UNSURE, is_null, normalize_name, parse_number
from ..tables.columns import LabelOptions, PostReader
from ..tables.files import sha256
from ..tables.sources import Source
from .prevalence import UNSURE_LABEL
from .scored_table import SavedTable, ScoredTable

# The values of a sheet's column `sample`: drawn from all posts, drawn from the flagged ones, or chosen for training.
RANDOM, FLAGGED, UNCERTAIN = "random", "flagged", "uncertain"


@dataclass
class Labels:
    """Each array has a value for every row of a scored table."""

    values: np.ndarray  # NaN stands for no label
    weights: np.ndarray  # proportional to the posts that a label stands for; 0 if it was not drawn from all posts
    is_flag_sample: np.ndarray  # drawn at random from the flagged posts
    origin: str = ""
    cautions: list[Message] = field(default_factory=list)

    @classmethod
    def empty(cls, table: ScoredTable, origin: str = "") -> Self:
        count = table.source.count
        return cls(np.full(count, np.nan), np.zeros(count), np.zeros(count, bool), origin)


class Content(NamedTuple):
    """What stays of a post when a spreadsheet saves it, or when its folder is moved."""

    text: str
    images: tuple[tuple[str, ...], ...]  # the parts of each path, from the file's name upwards
    context: str
    writing: str
    attributes: str

    @classmethod
    def from_post(cls, post: Post) -> Self:
        paths = [sha256(image) if isinstance(image, bytes) else image.replace("\\", "/") for image in post.images]
        images = tuple(tuple(reversed(path.split("/"))) for path in paths)
        # A spreadsheet may add or drop a leading apostrophe.
        texts = (post.text, post.context, post.writing or "", "".join(post.attributes))
        text, context, writing, attributes = (normalize_name(text).lstrip("'") for text in texts)
        return cls(text, images, context, writing, attributes)

    @property
    def keys(self) -> list[tuple[str, str]]:
        """A sheet's row looks its post up by the first key. It may lack images that could not be loaded."""
        names = [path[0] for path in self.images]
        return [(self.text, name) for name in (*names, "" if self.text else self.writing)]

    def similarity(self, other: "Content") -> tuple[int, ...]:
        shared_parts = [len(os.path.commonprefix([ours, theirs])) for ours in self.images for theirs in other.images]
        return (
            max(shared_parts, default=0),
            self.context == other.context,
            self.keys == other.keys,
            self.writing == other.writing,
            self.attributes == other.attributes,
        )


@dataclass
class SheetLabel:
    """A labelled row of a sheet."""

    content: Content
    picked_row: str  # the post's row in the scored table when it was picked, from 1
    value: float
    sample: str
    weight: float  # for a label from the flagged posts, the number of those posts
    location: str
    row: int | None = None  # the post's position now


def read_labels(table: ScoredTable, sheets: Sequence[str]) -> Labels:
    """Return the labels of the sheets, together with those of the table's own column."""
    own = read_own_labels(table)
    if not sheets:
        return own
    labels = Labels.empty(table, " and ".join(map(os.path.basename, sheets)))
    add_sheet_labels(labels, read_sheets(sheets, table, labels.cautions), table)

    # `pick` draws only from the posts without a label of their own. Those with one stand for themselves.
    counts = np.isin(np.arange(table.source.count), table.rows)
    is_known, is_drawn = counts & ~np.isnan(own.values), counts & (labels.weights > 0)
    if is_known.any() and is_drawn.any() and not (is_known & is_drawn).any():
        labels.weights *= (counts & ~is_known).sum() / labels.weights[is_drawn].sum()
        labels.values[is_known] = own.values[is_known]
        labels.weights[is_known] = 1
        labels.origin += f" and {own.origin}"
    return labels


def read_own_labels(table: ScoredTable) -> Labels:
    """Read the table's own label column. Its labels get weights only if every post has one."""
    column = table.options.label_column
    labels = Labels.empty(table, f"the column {column!r}")
    if column.lower() not in ("", "none"):
        labels.values = parse_labels(table.source, table.options)
        labels.weights += not np.isnan(labels.values[table.rows]).any()
    return labels


def parse_labels(source: Source, options: LabelOptions) -> np.ndarray:
    reader = PostReader(source, options, ["label"])
    values = np.full(source.count, np.nan)
    for row, (number, cells) in enumerate(source.rows()):
        cell = reader.getters["label"](cells)
        try:
            values[row] = UNSURE_LABEL if normalize_name(cell) == UNSURE else reader.parse_label(cell)
        except InputError as error:
            raise LabelError(f"{source.name}, row {number}: {error.message.text}", error.message.advice) from None
    return values


def read_sheets(names: Sequence[str], table: ScoredTable, cautions: list[Message]) -> list[SheetLabel]:
    """Return the sheets' labels whose posts are in the table."""
    sheet_labels = [label for name in names for label in _read_sheet(name, table, cautions)]
    _check_agreement(sheet_labels, cautions)
    _find_rows(sheet_labels, table)
    lost = [label for label in sheet_labels if label.row is None]
    if len(lost) == len(sheet_labels):
        text = f"None of the labelled posts is in {table.source.name}."
        raise LabelError(text, "If its columns have other names, name them as for `pick`, as with {text_column}.")
    if lost:
        text = f"{len(lost):,} labelled posts, such as {lost[0].location}, are not in the table and are not used."
        cautions.append(Message(text))
    return [label for label in sheet_labels if label.row is not None]


def add_sheet_labels(labels: Labels, sheet_labels: list[SheetLabel], table: ScoredTable) -> None:
    flagged_rows = set(table.rows[table.verdicts()[0]].tolist())
    from_flags = [label for label in sheet_labels if label.sample == FLAGGED]
    has_same_flags = all(label.row in flagged_rows and label.weight == len(flagged_rows) for label in from_flags)
    if not has_same_flags:
        text = "The labels of flagged posts were drawn from other flags than this table has, and are not used."
        labels.cautions.append(Message(text))
    for label in sheet_labels:
        if label.sample == RANDOM:
            labels.values[label.row] = label.value
            labels.weights[label.row] += label.weight
        elif label.sample == FLAGGED and has_same_flags:
            labels.values[label.row] = label.value
            labels.is_flag_sample[label.row] = True


def _read_sheet(name: str, table: ScoredTable, cautions: list[Message]) -> list[SheetLabel]:
    options = LabelOptions(sarcastic_label=table.options.sarcastic_label, sincere_label=table.options.sincere_label)
    sheet = SavedTable(name, options, "label", table.sandbox)
    name = sheet.source.name
    if not (sheet.source.find_column("row") and sheet.source.find_column("sample")):
        raise ColumnError(f"{name} lacks the columns row and sample, which every label sheet has.")
    values = parse_labels(sheet.source, options)
    samples = np.array([normalize_name(cell) or RANDOM for cell in sheet.texts("sample")])
    if unknown := set(samples) - {RANDOM, FLAGGED, UNCERTAIN}:
        raise LabelError(f"{name}: the sample {min(unknown)[:40]!r} is not random, flagged or uncertain.")
    if np.isnan(values).any() and set(values[~np.isnan(values)]) == {1}:
        raise LabelError(
            f"Every label in {name} says sarcastic, and its other rows are blank. A blank means that a post was not "
            "read, so write no beside each one that is not sarcastic."
        )
    labelled = np.flatnonzero((samples != UNCERTAIN) & ~np.isnan(values))
    if not len(labelled):
        raise LabelError(f"No post of the random part of {name} has a label yet.")
    skipped = int((samples[: labelled[-1] + 1] != UNCERTAIN).sum()) - len(labelled)
    if skipped > len(labelled) / 10:
        text = f"{name} has {skipped:,} blank labels between its filled ones. If those posts were skipped for being"
        cautions.append(Message(f"{text} sincere or hard, the estimate is off. Label them no or unsure."))

    rows, weights, flagged_counts = (sheet.texts(column) for column in ("row", "weight", "drawn_from"))
    labels = {}
    for index, post in enumerate(sheet.unresolved_posts()):
        if np.isnan(values[index]):
            continue
        cell = flagged_counts[index] if samples[index] == FLAGGED else weights[index]
        weight = 1 if is_null(cell) else parse_number(cell)
        if not weight > 0:
            raise LabelError(f"{post.location}: the weight {cell[:40]!r} is not a number above 0.")
        content, picked_row = Content.from_post(post), rows[index].removesuffix(".0")
        if notice_code(post.text) not in GONE_CODES:
            label = SheetLabel(content, picked_row, values[index], samples[index], weight, post.location)
            labels[content, picked_row, label.value] = label  # a row that was copied counts once
    return list(labels.values())


def _check_agreement(labels: list[SheetLabel], cautions: list[Message]) -> None:
    """Raise `LabelError` if one post has two labels. Reposts that were drawn separately may differ."""
    by_post: dict[tuple[Content, str], SheetLabel] = {}
    by_content: dict[Content, SheetLabel] = {}
    doubts = []
    for label in labels:
        same_post = by_post.setdefault((label.content, label.picked_row), label)
        if same_post.value != label.value:
            raise LabelError(f"One post has two labels, in {same_post.location} and in {label.location}. Keep one.")
        repost = by_content.setdefault(label.content, label)
        if repost.value != label.value:
            doubts.append(Message(f"Two equal posts have different labels, in {repost.location} and {label.location}."))
    cautions += doubts[:3]


def _find_rows(labels: list[SheetLabel], table: ScoredTable) -> None:
    wanted = {label.content.keys[0] for label in labels}
    candidates = defaultdict(list)
    for row, post in enumerate(table.unresolved_posts()):
        content = Content.from_post(post)
        for lookup_key in wanted.intersection(content.keys):
            candidates[lookup_key].append((row, content))

    rng, counted = np.random.default_rng(0), set(table.rows.tolist())
    found: dict[tuple[Content, str], int] = {}
    taken = set()
    for label in labels:
        content, key = label.content, (label.content, label.picked_row)
        # Among reposts, the one in the old row is taken. If none is there, each is as likely to have been drawn.
        ranks = {
            row: (content.similarity(other), row in counted, str(row + 1) == label.picked_row, rng.random())
            for row, other in candidates[content.keys[0]]
            if row not in taken and (content.context == other.context or not (content.context and other.context))
        }
        if ranks and key not in found:
            found[key] = max(ranks, key=ranks.__getitem__)
            taken.add(found[key])
        label.row = found.get(key)
