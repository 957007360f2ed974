"""`filmsarc audit`: what gives a dataset's labels away, and what a model relies on."""

import json
import logging
import textwrap
from dataclasses import asdict, replace
from typing import Any

from ..checkpoints import load_config
from ..data.arguments import DataArguments, dataset_title
from ..data.leaks import Leak
from ..data.mmsd import TEXT_FILES
from ..data.post import Post
from ..data.posts import label_counts, read_posts, usable
from ..errors import InputError
from ..flags import Parser
from .dataset_leaks import find_leaks
from .evaluation import add_selection_flags, select_posts
from .reliance import reliance
from .scoring import Scorer, add_scoring_flags

logger = logging.getLogger(__name__)


def main(argv: list[str]) -> int:
    parser = Parser("audit", "Find what gives a dataset's labels away, and what a model relies on.", DataArguments)
    parser.add_argument("--model", dest="checkpoint", help="A checkpoint to score with each of its inputs spoilt.")
    add_selection_flags(parser)
    add_scoring_flags(parser)
    parser.add_argument("--json", action="store_true", help="Print only JSON.")
    parser.set_defaults(dataset=None)
    flags = parser.parse(argv)
    if flags.dataset is None:
        raise InputError("Say what to audit with --dataset.")
    config = load_config(flags.checkpoint) if flags.checkpoint else None

    reads_pictures = bool(config and config.uses("film"))
    spares_download = flags.dataset in TEXT_FILES and not flags.data_dir and not reads_pictures
    if spares_download:
        logger.info("The photos are not downloaded for an audit, so their checks are left out. --data_dir adds them.")
    photos = reads_pictures or (False if spares_download else None)
    posts = read_posts(flags.dataset, flags.data_dir, flags, photos=photos)
    posts = usable(posts, photos=False, skip_bad_rows=flags.skip_bad_rows)
    if len({post.label for post in posts}) < 2:
        raise InputError(f"An audit needs both labels, and {flags.dataset} has {label_counts(posts)}.")

    leaks = find_leaks(posts)
    report: dict[str, Any] = {"rows": len(posts), "leaks": [asdict(leak) for leak in leaks]}
    if not flags.json:
        _print_leaks(dataset_title(flags.dataset), posts, leaks)
    if config:
        split, seed, scored = select_posts([replace(post) for post in posts], flags, config)
        scorer = Scorer(flags.checkpoint, flags.device, flags.batch_size, flags.bf16)
        report |= {"split": split, "scored_rows": len(scored), "reliance": reliance(scorer, scored, seed)}
        if not flags.json:
            _print_reliance(report)
    if flags.json:
        print(json.dumps(report, indent=2))
    return 0


def _print_leaks(title: str, posts: list[Post], leaks: list[Leak]) -> None:
    found = f"{len(leaks)} kind{'s' * (len(leaks) > 1)} of leak" if leaks else "no leak found"
    print(f"{title}, {len(posts):,} posts ({label_counts(posts)}): {found}.")
    for leak in leaks:
        score = "F1 {f1:.4f}, accuracy {accuracy:.4f} (majority class: {majority_accuracy:.4f})".format(**leak.score)
        print(f"\n{leak.kind}")
        for line in (leak.summary, f'The rule "{leak.rule}" scores {score}.', f"What to do: {leak.advice}"):
            print(textwrap.fill(line, 110, initial_indent="  ", subsequent_indent="    "))


def _print_reliance(report: dict[str, Any]) -> None:
    print(f"\nWhat the model relies on ({report['split']}, {report['scored_rows']:,} posts):")
    print(f"  {'':<34}{'f1':>8}{'accuracy':>10}{'auc':>8}")
    for name, metrics in report["reliance"].items():
        print(f"  {name.replace('_', ' '):<34}{metrics['f1']:8.4f}{metrics['accuracy']:10.4f}{metrics['auc']:8.4f}")
    print(f"  {'the majority class':<42}{report['reliance']['as_given']['majority_accuracy']:10.4f}")
