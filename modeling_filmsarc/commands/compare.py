import json
from typing import Any

import numpy as np

from ..data.loading import check_options
from ..data.registry import DataOptions
from ..evaluation.compare import COMPARED_METRICS, DISAGREEMENT_SCHEMA, compare, list_disagreements, predict_pairs
from ..evaluation.selection import SelectionOptions, probabilities_and_labels
from ..inference.checkpoint import Checkpoint
from ..tables.writers import check_output, write_records
from .flags import CHECKPOINT_HELP, Parser, check_not_input, expand_wildcards, make_job, to_options

SHOWN_DISAGREEMENTS = 10


def make_parser() -> Parser:
    parser = Parser("compare", SelectionOptions, DataOptions)
    for name in "ab":
        parser.add_argument(name, metavar=name.upper(), help=CHECKPOINT_HELP)
    parser.add_datasets()
    parser.add_hardware()
    parser.add_threshold()
    parser.add_argument("--metric", choices=COMPARED_METRICS, default="auc", help="The metric that decides.")
    parser.add_output("Write the posts on which the two disagree into this table.")
    parser.add_json()
    return parser


def main(argv: list[str]) -> int:
    flags = make_parser().parse_intermixed_args(argv)
    datasets, options = expand_wildcards(flags.dataset), to_options(flags, DataOptions)
    check_not_input(flags.output, *datasets)
    check_output(flags.output, flags.overwrite)
    check_options(datasets, options)
    jobs = [make_job(flags, Checkpoint(name)) for name in (flags.a, flags.b)]
    pairs, split = predict_pairs(jobs, datasets, options, to_options(flags, SelectionOptions))
    (scores_a, labels), (scores_b, _) = map(probabilities_and_labels, zip(*pairs, strict=True))
    metrics = compare(np.stack([scores_a, scores_b]), [prediction.threshold for prediction in pairs[0]], labels)

    results = {"a": flags.a, "b": flags.b, "split": split, "rows": len(pairs), "metric": flags.metric}
    results |= {
        "better": metrics[flags.metric]["better"],
        "metrics": metrics,
        "disagreements": list_disagreements(pairs),
    }
    if flags.output:
        write_records(flags.output, results["disagreements"], DISAGREEMENT_SCHEMA, flags.overwrite)
    print(json.dumps(results, indent=2) if flags.json else _format_results(results))
    return 0


def _format_results(results: dict[str, Any]) -> str:
    verdict = f"{results[results['better']]} is better" if results["better"] else "No difference beyond chance"
    lines = ["{}, by {metric} on {rows:,} posts. A is {a}, and B is {b}.".format(verdict, **results)]
    row = "  {:<10}A {a:.4f}  B {b:.4f}  B - A {difference:+.4f}"
    row += " ({interval[0]:+.4f} to {interval[1]:+.4f})  p {p_value:.3f}"
    lines += [row.format(name, **values) for name, values in results["metrics"].items()]
    posts = results["disagreements"]
    a_is_right = sum(post["right"] == "a" for post in posts)
    lines.append(
        f"They disagree on {len(posts):,} posts. A is right on {a_is_right:,}, and B on {len(posts) - a_is_right:,}."
    )
    row = "  A {probability_a:.2f}  B {probability_b:.2f}  {source}, labelled {label}: {text!r:.90}"
    return "\n".join(lines + [row.format(**post) for post in posts[:SHOWN_DISAGREEMENTS]])
