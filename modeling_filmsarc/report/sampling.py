"""Choosing the posts to label, and writing them as a sheet."""

import logging
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from scipy.optimize import brentq

from ..data.splits import text_key
from ..download import is_url
from ..errors import LabelError, Message
from ..post import FIELDS, Post
from ..tables.cells import normalize_name
from ..tables.files import store_in_cache
from ..tables.images import check_images
from ..tables.writers import write_records
from .labels import RANDOM, UNCERTAIN, read_own_labels
from .prevalence import MIN_LABELS
from .scored_table import ScoredTable

logger = logging.getLogger(__name__)

Grouping = Sequence[np.ndarray]  # the posts of each value of one column
SHEET_COLUMNS = ("label", *FIELDS, "sample", "split", "row", "weight", "drawn_from")
_ALWAYS_WRITTEN = ("label", "text", "image", "sample", "row")
LABELS_PER_GROUP = MIN_LABELS + 5  # leaves room for a few that stay blank
CANDIDATES_PER_POST = 3  # for the training part, since reposts are skipped


class PickResult(NamedTuple):
    random_count: int
    training_count: int
    short_groups: int  # for which there was no room


def pick(
    table: ScoredTable,
    output: Path,
    count: int,
    random_count: int | None,
    by: Sequence[str],
    seed: int,
    overwrite: bool,
) -> PickResult:
    """Write a sheet with a random part, which is its test split, and a part that is chosen for training.

    The sheet is shuffled and shows no score, so nothing sways the labels and any top part is a fair sample.
    """
    rng = np.random.default_rng(seed)
    is_open = np.isnan(read_own_labels(table).values[table.rows])
    if not is_open.any():
        raise LabelError(f"Every post of {table.source.name} has a label already.", "Check {label_column}.")
    groupings = [list(table.groups(column).values()) for column in by]
    count = min(count, int(is_open.sum()))
    fewest, most = (min(random_count, count),) * 2 if random_count else ((count + 1) // 2, count)
    probabilities, short_groups = inclusion_probabilities(is_open, groupings, fewest, most)
    drawn = systematic_sample(probabilities, groupings, rng)
    weights = (probabilities[is_open].mean() / probabilities[drawn]).round(4)
    cells: dict[int, dict[str, Any]] = {
        row: {"sample": RANDOM, "split": "test", "weight": weight if by else None}
        for row, weight in zip(table.rows[drawn].tolist(), weights, strict=True)
    }

    is_open[drawn] = False
    candidates = table.rows[
        _rank_for_training(table, is_open, CANDIDATES_PER_POST * (count - len(drawn)), rng)
    ].tolist()
    posts = dict(table.posts({*cells, *candidates}))
    seen_texts = {text_key(posts[row]) for row in cells}
    for row in candidates:
        if len(cells) < count and text_key(posts[row]) not in seen_texts:
            seen_texts.add(text_key(posts[row]))
            cells[row] = {"sample": UNCERTAIN, "split": "train"}

    _keep_loadable_images([posts[row] for row in cells])
    shuffled = {row: cells[row] for row in rng.permutation(list(cells)).tolist()}
    write_sheet(output, table, posts, shuffled, by, overwrite)
    return PickResult(len(drawn), len(cells) - len(drawn), short_groups)


def write_sheet(
    path: Path,
    table: ScoredTable,
    posts: Mapping[int, Post],
    cells: Mapping[int, dict[str, Any]],
    by: Sequence[str],
    overwrite: bool,
) -> None:
    """Write these rows of the table with their `cells`, their ids and their groups."""
    names = [name for name in ("id", *by) if normalize_name(name) not in map(normalize_name, SHEET_COLUMNS)]
    copied = {name: table.texts(name) for name in names}
    records = []
    for row, row_cells in cells.items():
        record = posts[row].fields | {name: values[row] for name, values in copied.items()}
        record |= row_cells | {"row": row + 1}
        records.append({name: value or None for name, value in record.items()})
    columns = [*SHEET_COLUMNS, *copied]
    columns = [name for name in columns if name in _ALWAYS_WRITTEN or any(record.get(name) for record in records)]
    write_records(path, records, pa.schema(dict.fromkeys(columns, pa.string())), overwrite)


def inclusion_probabilities(
    is_open: np.ndarray, groupings: Sequence[Grouping], fewest: int, most: int
) -> tuple[np.ndarray, int]:
    """Return each post's probability of being drawn, and the number of groups that get too few posts.

    The largest groups are served first. No post gets less than half of an even chance, or the total would suffer.
    """
    probabilities = is_open * fewest / is_open.sum() / 2
    groups = [rows[is_open[rows]] for grouping in groupings for rows in grouping]
    short_groups = 0
    for rows in sorted(filter(len, groups), key=len, reverse=True):
        raised = np.maximum(probabilities[rows], min(1, LABELS_PER_GROUP / len(rows)))
        if short_groups or probabilities.sum() + (raised - probabilities[rows]).sum() > most + 1e-6:
            short_groups += 1
        else:
            probabilities[rows] = raised
    total = min(most, max(fewest, np.ceil(probabilities.sum() - 1e-6)))
    if probabilities.sum() < total:
        floor = brentq(lambda level: np.maximum(probabilities, is_open * level).sum() - total, 0, 1)
        probabilities = np.maximum(probabilities, is_open * floor)
    return probabilities, short_groups


def systematic_sample(probabilities: np.ndarray, groupings: Sequence[Grouping], rng: np.random.Generator) -> np.ndarray:
    """Draw at equal steps from posts that are shuffled within their groups, so that each group gets its due number."""
    sort_keys = [rng.random(len(probabilities))]
    for grouping in reversed(groupings):
        sort_keys.append(np.zeros(len(probabilities)))
        for number, rows in enumerate(grouping):
            sort_keys[-1][rows] = number
    order = np.lexsort(sort_keys)
    steps = np.arange(round(probabilities.sum())) + rng.uniform(1e-4, 1 - 1e-4)
    return order[np.searchsorted(probabilities[order].cumsum(), steps)]


class LabellingQueue:
    """All posts in a random order, of which every beginning is a sample with known weights.

    This is priority sampling (Duffield et al., 2007), with the probabilities that `pick` would use.
    """

    def __init__(self, count: int, groupings: Sequence[Grouping], rng: np.random.Generator) -> None:
        self.probabilities, _ = inclusion_probabilities(
            np.ones(count, bool), groupings, min(count, 200), min(count, 400)
        )
        self.keys = rng.random(count) / self.probabilities
        self.order = np.argsort(self.keys)

    def weights(self, length: int) -> np.ndarray:
        """Return the weight that each post has if it is among the first `length`."""
        cutoff = self.keys[self.order[length]] if length < len(self.order) else np.inf
        inclusion = np.minimum(1, cutoff * self.probabilities)
        return inclusion.mean() / inclusion


def _rank_for_training(table: ScoredTable, is_open: np.ndarray, count: int, rng: np.random.Generator) -> list[int]:
    """Of every four posts, two are the likeliest to be sarcastic, one is the most uncertain, and one the least likely.

    Where sarcasm is rare, only the likeliest hold much of it. Where it is common, the last kind brings sincere posts.
    """
    scores, threshold = table.probabilities[table.rows], table.verdicts()[1]
    open_posts = rng.permutation(np.flatnonzero(is_open))
    sort_keys = (-scores, abs(scores - threshold), scores)
    likeliest, uncertain, unlikeliest = (iter(open_posts[key[open_posts].argsort(kind="stable")]) for key in sort_keys)
    turns = (likeliest, uncertain, likeliest, unlikeliest)
    ranked: dict[int, None] = {}
    for turn in range(min(count, len(open_posts))):
        ranked[next(int(index) for index in turns[turn % len(turns)] if index not in ranked)] = None
    return list(ranked)


def _keep_loadable_images(posts: list[Post]) -> None:
    """Keep the images that open, under names that hold wherever the sheet is moved."""
    probes = {image: replace(post, image=image, notes=[], error=None) for post in posts for image in post.images}
    check_images(list(probes.values()))
    if missing := sum(not probe.image for probe in probes.values()):
        logger.warning(Message(f"Leaving out {missing} images that cannot be loaded.", "{image_dir} may help."))
    for post in posts:
        images = [image for image in post.images if probes[image].image]
        names = [store_in_cache(image) if isinstance(image, bytes) else image for image in images]
        post.images = [name if is_url(name) else os.path.abspath(name) for name in names]
