import json
import logging
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..data.loading import check_options, read_posts
from ..data.registry import DataOptions, FieldSelection, dataset_title
from ..errors import ArgumentError
from ..evaluation import selection as selecting
from ..evaluation.calibration import threshold_for
from ..evaluation.metrics import compute_metrics, confusion_matrix, format_metrics, metric_intervals
from ..evaluation.plots import check_figure_path, draw_curves, save_figure
from ..inference.checkpoint import Checkpoint
from ..post import LABELS
from ..tables.writers import check_output
from .flags import Parser, check_not_input, expand_wildcards, is_input, make_job, probability, to_options

logger = logging.getLogger(__name__)


def make_parser() -> Parser:
    parser = Parser("evaluate", selecting.SelectionOptions, DataOptions)
    parser.add_checkpoint()
    parser.add_datasets()
    parser.add_hardware()
    parser.add_threshold()
    parser.add_argument("--precision", type=probability, help="Find the threshold that gives this precision.")
    parser.add_argument("--recall", type=probability, help="Find the threshold that gives this recall.")
    parser.add_argument("--use_tagger", action="store_true", help="Ignore the given attributes.")
    parser.add_argument("--plot", type=Path, metavar="FILE", help="Draw the precision-recall and reliability curves.")
    parser.add_output("Write each post's result into this table.")
    parser.add_json()
    return parser


def main(argv: list[str]) -> int:
    flags = make_parser().parse_intermixed_args(argv)
    datasets, options = expand_wildcards(flags.dataset), to_options(flags, DataOptions)
    if not flags.checkpoint and len(datasets) > 1 and not is_input(datasets[-1]):
        flags.checkpoint = datasets.pop()
    targets = {name: getattr(flags, name) for name in ("precision", "recall") if getattr(flags, name) is not None}
    if len(targets) + (flags.threshold is not None) > 1:
        raise ArgumentError("Give only one of --threshold, --precision and --recall.")
    check_figure_path(flags.plot, flags.overwrite)
    check_not_input(flags.output, *datasets)
    check_options(datasets, options)
    checkpoint = Checkpoint(flags.checkpoint)
    config = checkpoint.scoring_config
    fields = FieldSelection.for_model(config)
    if flags.use_tagger:
        if not config.tagger_words:
            raise ArgumentError("--use_tagger needs a checkpoint with a tagger, and this one has none.")
        fields = replace(fields, images=True, attributes=False, words_suffice=False)

    posts = [post for name in datasets for post in read_posts(name, options, fields)]
    selection = selecting.select_posts(
        posts, checkpoint, to_options(flags, selecting.SelectionOptions), options.skip_bad_rows
    )
    check_output(flags.output, flags.overwrite, ([post.text] for post in selection.posts))
    predictions = selecting.keep_verdicts(selecting.predict_all(make_job(flags, checkpoint), selection.posts))
    scores, labels = selecting.probabilities_and_labels(predictions)
    threshold = config.threshold if flags.threshold is None else flags.threshold
    for name, target in targets.items():
        threshold = threshold_for(name, target, scores, labels)
        logger.info("--threshold %s gives that %s on these posts. On others, expect a little less.", threshold, name)

    results: dict[str, Any] = {
        "split": selection.split,
        "rows": len(labels),
        "trained_on_rows": selection.trained_on_rows,
    }
    results |= compute_metrics(scores, labels, threshold)
    results["confusion_matrix"] = confusion_matrix(scores, labels, threshold)
    results["intervals"] = metric_intervals(scores, labels)
    results["intervals_at_threshold"] = metric_intervals(scores, labels, threshold)
    title = f"{' and '.join(map(dataset_title, datasets))}, {selection.split}, {len(labels):,} posts"
    print(json.dumps(results, indent=2) if flags.json else _format_results(title, results))
    if flags.output:
        selecting.write_outcomes(flags.output, predictions, threshold, flags.overwrite)
    if flags.plot:
        save_figure(draw_curves(scores, labels, results, title), flags.plot, flags.overwrite)
    return 0


def _format_results(title: str, results: dict[str, Any]) -> str:
    lines = [f"{title}:", format_metrics(results)]
    for threshold, key in {results["threshold"]: "intervals_at_threshold", 0.5: "intervals"}.items():
        intervals = "  ".join(f"{name} {low:.3f}-{high:.3f}" for name, (low, high) in results[key].items())
        lines.append(f"  95% intervals at {threshold:.4g}: {intervals}")
    lines.append(f"\n  At the threshold {results['threshold']:.4g}:")
    for name, cells in zip(("labelled \\ predicted", *LABELS), (LABELS, *results["confusion_matrix"]), strict=True):
        lines.append(f"  {name:<20}" + "".join(f"{cell:>15}" for cell in cells))
    return "\n".join(lines)
