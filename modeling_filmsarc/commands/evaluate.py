"""`filmsarc evaluate`"""

import json
from dataclasses import replace
from pathlib import Path

from ..configuration_filmsarc import LABELS
from ..data.arguments import DATASET_HELP, DataOptions
from ..data.post import Wanted
from ..data.posts import check_options, read_posts
from ..data.registry import dataset_title
from ..errors import InputError
from ..evaluation.curves import draw_curves
from ..evaluation.figures import check_figure_path, save_figure
from ..evaluation.leaks import labels_of
from ..evaluation.metrics import confusion, describe, measure
from ..evaluation.selection import Selection, select_posts
from ..inference.checkpoints import Checkpoint
from .flags import Parser, options_from, scorer_from


def main(argv: list[str]) -> int:
    parser = Parser("evaluate", "Print a model's metrics, calibration error and confusion matrix.", DataOptions)
    parser.add_checkpoint()
    parser.add_argument("--dataset", required=True, help=DATASET_HELP)
    parser.add_scoring()
    parser.add_threshold()
    parser.add_selection()
    parser.add_argument("--use_tagger", action="store_true", help="Ignore the given attributes.")
    parser.add_argument("--plot", type=Path, metavar="FILE", help="Draw the precision-recall and reliability curves.")
    parser.add_argument("--json", action="store_true", help="Print only JSON.")
    flags = parser.parse(argv)
    check_figure_path(flags.plot)
    check_options([flags.dataset], options := options_from(flags, DataOptions))
    checkpoint, chosen = Checkpoint(flags.checkpoint), options_from(flags, Selection)
    config, wanted = checkpoint.config, Wanted.by(checkpoint.config)
    if flags.use_tagger:
        if not config.tagger_words:
            raise InputError("--use_tagger needs a checkpoint with a tagger, and this one has none.")
        wanted = replace(wanted, photos=True, attributes=False, words_suffice=False)

    posts = select_posts(read_posts(flags.dataset, options, wanted), flags.dataset, checkpoint, chosen)
    scores, labels = scorer_from(flags, checkpoint).score_all(posts), labels_of(posts)
    metrics = measure(scores, labels, config.threshold if flags.threshold is None else flags.threshold)
    matrix = confusion(labels, [score >= 0.5 for score in scores])
    title = f"{dataset_title(flags.dataset)}, {chosen.split}, {len(posts):,} posts"
    if flags.json:
        counts = {"split": chosen.split, "rows": len(posts), "trained_on_rows": chosen.trained_on_rows}
        print(json.dumps({**counts, **metrics, "confusion_matrix": matrix}, indent=2))
    else:
        print(f"{title}:\n{describe(metrics)}\n")
        for label, cells in zip(("labelled \\ predicted", *LABELS), (LABELS, *matrix), strict=True):
            print(f"  {label:<20}" + "".join(f"{cell:>15}" for cell in cells))
    if flags.plot:
        save_figure(draw_curves(scores, labels, metrics, title), flags.plot)
    return 0
