"""`filmsarc evaluate`: a checkpoint's metrics and confusion matrix on labelled posts."""

import json
import logging
from pathlib import Path
from typing import Any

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
from .curves import draw_curves
from .figures import check_figure_path, save_figure
from .scoring import Scorer, add_scoring_flags, add_threshold_flag

logger = logging.getLogger(__name__)


def main(argv: list[str]) -> int:
    parser = Parser("evaluate", "Print a checkpoint's metrics, calibration error and confusion matrix.", DataArguments)
    parser.add_argument("checkpoint", help="A folder, a Hub id or an ONNX export.")
    add_scoring_flags(parser)
    add_threshold_flag(parser)
    add_selection_flags(parser)
    parser.add_argument("--use_tagger", action="store_true", help="Ignore the given attributes.")
    parser.add_argument("--plot", type=Path, metavar="FILE", help="Draw the precision-recall and reliability curves.")
    parser.add_argument("--json", action="store_true", help="Print only JSON.")
    parser.set_defaults(dataset=None)
    flags = parser.parse(argv)
    if flags.dataset is None:
        raise InputError("Say what to evaluate on with --dataset.")
    check_figure_path(flags.plot)
    config = load_config(flags.checkpoint)
    if flags.use_tagger and not config.tagger_words:
        raise InputError("--use_tagger needs a checkpoint with a tagger, and this one has none.")

    photos, attributes = config.uses("film"), config.uses("coattention") and not flags.use_tagger
    posts = read_posts(flags.dataset, flags.data_dir, flags, photos=photos, attributes=attributes)
    split, _, posts = select_posts(posts, flags, config)
    scores = Scorer(flags.checkpoint, flags.device, flags.batch_size, flags.bf16).score_all(posts)
    labels: list[Any] = [post.label for post in posts]
    metrics = measure(scores, labels, config.threshold if flags.threshold is None else flags.threshold)
    matrix = confusion(labels, [score >= 0.5 for score in scores])
    title = f"{dataset_title(flags.dataset)}, {split}, {len(posts):,} posts"
    if flags.json:
        print(json.dumps({"split": split, "rows": len(posts), **metrics, "confusion_matrix": matrix}, indent=2))
    else:
        print(f"{title}:\n{describe(metrics)}\n")
        for label, cells in zip(("labelled \\ predicted", *LABELS), (LABELS, *matrix), strict=True):
            print(f"  {label:<20}" + "".join(f"{cell:>15}" for cell in cells))
    if flags.plot:
        save_figure(draw_curves(scores, labels, metrics, title), flags.plot)
    return 0


def add_selection_flags(parser: Parser) -> None:
    parser.add_argument("--split", choices=[*SPLITS, "all"], help="By default test, or all of a table without splits.")
    parser.add_argument("--max_eval_samples", type=count, help="Score a seeded random subset.")
    parser.add_argument("--seed", type=int, help="For that subset and for made splits. By default, the training run's.")


def select_posts(posts: list[Post], flags: Any, config: Any) -> tuple[str, int, list[Post]]:
    """The split, the seed and the checked posts to score.

    A table without splits is scored whole, unless the checkpoint learnt from it: then its test rows are.
    """
    trained = read_settings(Path(flags.checkpoint))
    seed = trained.get("data_seed", 42) if flags.seed is None else flags.seed
    is_new_table = not any(post.split for post in posts) and table_digest(flags.dataset) != trained.get("table_sha256")
    split = flags.split or ("all" if is_new_table else "test")
    if split != "all":
        fill_splits(posts, seed)
        posts = [post for post in posts if post.split == split]
    needs = {"photos": config.uses("film"), "needs_attributes": config.needs_attributes}
    if not (posts := usable(subset(posts, flags.max_eval_samples, seed), skip_bad_rows=flags.skip_bad_rows, **needs)):
        raise InputError(f"{flags.dataset} has no usable rows in the split {split}.")
    if len({post.label for post in posts}) < len(LABELS):
        logger.warning("These posts have only one label (%s), so the metrics say little.", label_counts(posts))
    return split, seed, posts
