"""`filmsarc evaluate`: a checkpoint's metrics and confusion matrix on labelled posts."""

import json
import logging
from pathlib import Path
from typing import Any

from tqdm.auto import tqdm

from ..checkpoints import load_config
from ..configuration_filmsarc import LABELS
from ..data.arguments import DataArguments, dataset_title
from ..data.post import SPLITS, Post
from ..data.posts import label_counts, read_posts, usable
from ..data.splits import fill_splits, subset
from ..errors import InputError
from ..flags import Parser, count
from ..training.metrics import confusion, describe, measure
from ..training.run_folder import read_settings, table_digest
from .scoring import Scorer, add_scoring_flags

logger = logging.getLogger(__name__)


def main(argv: list[str]) -> int:
    parser = Parser(
        "evaluate", "Print a checkpoint's metrics and confusion matrix, at a threshold of 0.5.", DataArguments
    )
    add_scoring_flags(parser)
    parser.add_argument("--split", choices=[*SPLITS, "all"], help="By default test, or all of a table without splits.")
    parser.add_argument("--max_eval_samples", type=count, help="Score a seeded random subset.")
    parser.add_argument("--seed", type=int, help="For that subset and for made splits. By default, the training run's.")
    parser.add_argument("--use_tagger", action="store_true", help="Ignore the given attributes.")
    parser.add_argument("--json", action="store_true", help="Print only JSON.")
    parser.set_defaults(dataset=None)
    flags = parser.parse(argv)
    if flags.dataset is None:
        raise InputError("Say what to evaluate on with --dataset.")
    config = load_config(flags.checkpoint)
    if flags.use_tagger and not config.tagger_words:
        raise InputError("--use_tagger needs a checkpoint with a tagger, and this one has none.")

    photos, attributes = config.uses("film"), config.uses("coattention") and not flags.use_tagger
    split, posts = _select(
        read_posts(flags.dataset, flags.data_dir, flags, photos=photos, attributes=attributes), flags
    )
    posts = usable(posts, photos=photos, skip_bad_rows=flags.skip_bad_rows, needs_attributes=config.needs_attributes)
    if not posts:
        raise InputError(f"{flags.dataset} has no usable rows in the split {split}.")
    if len({post.label for post in posts}) < len(LABELS):
        logger.warning("These posts have only one label (%s), so the metrics say little.", label_counts(posts))

    scorer = Scorer(flags.checkpoint, flags.device, flags.batch_size)
    scores: list[Any] = []
    for chunk in scorer.chunks(tqdm(posts, "Scoring", unit=" posts", leave=False)):
        scores += scorer.score(chunk)
    usable(posts, photos=False, skip_bad_rows=False)  # a picture may have gone since it was checked
    labels: list[Any] = [post.label for post in posts]
    metrics, matrix = measure(scores, labels), confusion(labels, [score >= 0.5 for score in scores])
    if flags.json:
        print(json.dumps({"split": split, "rows": len(posts), **metrics, "confusion_matrix": matrix}, indent=2))
    else:
        print(f"{dataset_title(flags.dataset)}, {split}, {len(posts):,} posts:\n  {describe(metrics)}\n")
        for title, cells in zip(("labelled \\ predicted", *LABELS), (LABELS, *matrix), strict=True):
            print(f"  {title:<20}" + "".join(f"{cell:>15}" for cell in cells))
    return 0


def _select(posts: list[Post], flags: Any) -> tuple[str, list[Post]]:
    """A table without splits is scored whole, unless the checkpoint learnt from it: then its test rows are."""
    trained = read_settings(Path(flags.checkpoint))
    seed = trained.get("data_seed", 42) if flags.seed is None else flags.seed
    is_new_table = not any(post.split for post in posts) and table_digest(flags.dataset) != trained.get("table_sha256")
    split = flags.split or ("all" if is_new_table else "test")
    if split != "all":
        fill_splits(posts, seed)
        posts = [post for post in posts if post.split == split]
    return split, subset(posts, flags.max_eval_samples, seed)
