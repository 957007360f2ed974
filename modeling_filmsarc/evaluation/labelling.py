"""The sheet of posts to label: choosing them, and reading their labels back."""

import logging
import os
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from ..data.cache import stored
from ..data.cells import plain
from ..data.columns import LabelOptions
from ..data.pictures import localized
from ..data.splits import gist
from ..data.writers import check_output, open_writer
from ..errors import InputError
from .scored import Scored, Sheet

logger = logging.getLogger(__name__)

COLUMNS = ("label", "text", "image", "attributes", "writing", "sample", "split", "row")
CANDIDATES = 3  # for each place among the uncertain posts, since repeated ones are passed over


def write_sheet(scored: Scored, output: Path, count: int, at_random: int, seed: int) -> tuple[int, int]:
    """Returns how many posts it drew at random, and how many it chose because the model is unsure of them.

    The first kind is the test split, so that no model learns from it. The sheet is shuffled and shows no score, so
    that nothing sways whoever labels it, and so that any part of it that gets labelled is still a fair sample.
    """
    chance, is_open = np.random.default_rng(seed), np.isnan(scored.labels()[scored.places])
    places = chance.permutation(scored.places[is_open])
    drawn, rest = places[:at_random].tolist(), places[at_random:]
    room = count - at_random
    unsure = rest[np.argsort(abs(scored.probabilities[rest] - 0.5), kind="stable")][: CANDIDATES * room].tolist()
    posts = scored.posts({*drawn, *unsure})
    seen, chosen = {gist(posts[place]) for place in drawn}, list[int]()
    for place in unsure:
        if len(chosen) < room and gist(posts[place]) not in seen:
            seen.add(gist(posts[place]))
            chosen.append(place)
    if not drawn + chosen:
        raise InputError(f"Every post of {scored.source.name} has a label already.")

    failures = localized([replace(posts[place], notes=[]) for place in drawn + chosen]).failures
    if failures:
        first = next(iter(failures.values()))
        logger.warning("Leaving out %s pictures that cannot be had (%s). --image_dir may help.", len(failures), first)
    rows = []
    for place in chance.permutation(drawn + chosen).tolist():
        post, kind = posts[place], ("random", "test") if place in drawn else ("uncertain", "train")
        pictures = [_lasting(one) for one in post.pictures if one not in failures]
        rows.append([None, post.text, pictures or None, post.attributes or None, post.writing, *kind, str(place + 1)])
    check_output(output, rows)
    with open_writer(output, pa.schema(dict.fromkeys(COLUMNS, pa.string()))) as write:
        write(rows)
    return len(drawn), len(chosen)


def sheet_labels(name: str, scored: Scored, options: LabelOptions) -> np.ndarray:
    """The labels of the sheet's random part, at their places in the scored table."""
    own = LabelOptions(sarcastic_label=options.sarcastic_label, sincere_label=options.sincere_label)
    sheet, labels = Sheet(name, own, "label"), np.full(scored.source.count, np.nan)
    if not (sheet.source.column_name("row") and sheet.source.column_name("sample")):
        raise InputError(f"{name} lacks the columns row and sample, which `filmsarc pick` writes.")
    numbers = (cell.removesuffix(".0") for cell in sheet.texts("row"))
    rows = zip(numbers, sheet.texts("text"), sheet.labels(), strict=True)
    given = [(int(row) - 1 if row.isdecimal() else -1, text, label) for row, text, label in rows if not np.isnan(label)]
    if not given:
        raise InputError(f"No post of the random part of {name} has a label yet.")
    posts = scored.posts({place for place, _, _ in given})
    for place, text, label in given:
        if place not in posts or plain(posts[place].text) != plain(text):
            raise InputError(
                f"{name} does not fit {scored.source.name}, where post {place + 1} is not {text[:60]!r}. "
                "Use a table with the rows that it was picked from, in the same order."
            )
        labels[place] = label
    return labels


def _lasting(picture: str | bytes) -> str:
    """A name that holds wherever the sheet is moved."""
    if isinstance(picture, bytes):
        return stored(picture)
    return os.path.abspath(picture) if "://" not in picture else picture
