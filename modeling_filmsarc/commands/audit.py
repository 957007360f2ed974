import json
import logging
import textwrap
from dataclasses import asdict, replace
from typing import Any

from ..data.loading import check_options, drop_errors, format_labels, read_posts
from ..data.registry import DATASETS, DataOptions, FieldSelection, dataset_title
from ..data.splits import hard_labels
from ..errors import LabelError
from ..evaluation.audit import Leak, find_leaks, measure_reliance
from ..evaluation.selection import SelectionOptions, select_posts
from ..inference.checkpoint import Checkpoint
from .flags import Parser, expand_wildcards, make_job, to_options

logger = logging.getLogger(__name__)


def make_parser() -> Parser:
    parser = Parser("audit", SelectionOptions, DataOptions)
    parser.add_datasets()
    parser.add_argument("--model", help="A checkpoint to score with each of its inputs shuffled.")
    parser.add_hardware()
    parser.add_json()
    return parser


def main(argv: list[str]) -> int:
    flags = make_parser().parse_intermixed_args(argv)
    datasets, options = expand_wildcards(flags.dataset), to_options(flags, DataOptions)
    check_options(datasets, options)
    checkpoint = Checkpoint(flags.model) if flags.model else None
    fields = FieldSelection.for_model(checkpoint.scoring_config) if checkpoint else FieldSelection()
    skips_download = not (fields.images or flags.data_dir)
    if skips_download and any(DATASETS[name].hub_id for name in datasets if name in DATASETS):
        logger.info("An audit downloads no images, so their checks are left out. --data_dir adds them.")
    fields = FieldSelection(fields.images or None, True, fields.writing, words_suffice=skips_download)
    posts = drop_errors(
        [post for name in datasets for post in read_posts(name, options, fields)], options.skip_bad_rows
    )
    title = f"{' and '.join(map(dataset_title, datasets))}, {len(posts):,} posts ({format_labels(posts)})"
    if len(set(hard_labels(posts))) < 2:
        raise LabelError(f"An audit needs both labels, and this is {title}.")

    leaks = find_leaks(posts)
    results: dict[str, Any] = {"rows": len(posts), "leaks": list(map(asdict, leaks))}
    if not flags.json:
        _print_leaks(title, leaks)
    if checkpoint:
        copies = [replace(post, image=post.image if checkpoint.scoring_config.reads_images else None) for post in posts]
        selection = select_posts(copies, checkpoint, to_options(flags, SelectionOptions), options.skip_bad_rows)
        reliance = measure_reliance(make_job(flags, checkpoint), selection.posts, selection.seed)
        results |= {"split": selection.split, "scored_rows": len(selection.posts), "reliance": reliance}
    if flags.json:
        print(json.dumps(results, indent=2))
    elif checkpoint:
        _print_reliance(results)
    return 0


def _print_leaks(title: str, leaks: list[Leak]) -> None:
    print(f"{title}: {len(leaks) or 'no'} {'leaks' if len(leaks) > 1 else 'leak'} found.")
    for leak in leaks:
        score = "F1 {f1:.4f}, accuracy {accuracy:.4f} (majority class: {majority_accuracy:.4f})".format(**leak.score)
        print(f"\n{leak.kind}")
        for line in (leak.summary, f'The rule "{leak.rule}" scores {score}.', f"What to do: {leak.advice}"):
            print(textwrap.fill(line, 110, initial_indent="  ", subsequent_indent="    "))


def _print_reliance(results: dict[str, Any]) -> None:
    print(f"\nWhat the model relies on ({results['split']}, {results['scored_rows']:,} posts):")
    print(f"  {'':<34}{'f1':>8}{'accuracy':>10}{'auc':>8}")
    for name, metrics in results["reliance"].items():
        print(f"  {name.replace('_', ' '):<34}{metrics['f1']:8.4f}{metrics['accuracy']:10.4f}{metrics['auc']:8.4f}")
    print(f"  {'the majority class':<42}{results['reliance']['as_given']['majority_accuracy']:10.4f}")
