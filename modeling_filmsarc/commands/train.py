import logging
import random

from safetensors import SafetensorError

from ..data.registry import dataset_title
from ..errors import OutputError
from ..evaluation.metrics import format_metrics
from ..inference.hardware import prepare_cpu_training
from ..post import LABELS
from ..training.run import Run, RunResult
from ..training.settings import Settings, TrainingParser, make_settings, parse_flags
from .flags import expand_wildcards

make_parser = TrainingParser


def main(argv: list[str]) -> int:
    given = parse_flags(argv)
    settings = make_settings(given | {"dataset": expand_wildcards(given.get("dataset", ["demo"]))})
    if settings.training.use_cpu:
        prepare_cpu_training()
    if not settings.training.should_log:
        logging.getLogger("modeling_filmsarc").setLevel(logging.ERROR)
    try:
        result = Run(settings).execute()
    except SafetensorError as error:
        raise OutputError(f"Cannot read or write the weights in {settings.output_dir}: {error}") from None
    if settings.training.should_save:
        _print_result(settings, result)
    return 0


def _print_result(settings: Settings, result: RunResult) -> None:
    metrics, split = result.metrics, result.split
    by_dataset = metrics.get("datasets") or {settings.data.dataset[0]: metrics | {"rows": len(result.posts)}}
    for name, values in by_dataset.items():
        print(f"\n{split.capitalize()} results on {dataset_title(name)}, {values['rows']:,} posts:")
        print(format_metrics(values, f"{split}_"))
        if f"start_{split}_f1" in values:
            print(f"The model that it started from, {settings.run.model_name_or_path}:")
            print(format_metrics(values, f"start_{split}_"))
    if f"{split}_tagged_f1" in metrics:
        print(
            f"With the tagger's attributes ({metrics[f'{split}_tagger_precision']:.0%} of them among the given ones):"
        )
        print(format_metrics(metrics, f"{split}_tagged_"))
    print("A few of these posts, with their probability of sarcasm:")
    scored = list(zip(result.posts, result.probabilities, strict=True))
    for post, probability in random.Random(settings.data_seed).sample(scored, min(4, len(scored))):
        attributes = f" with {post.attributes}" if post.attributes else ""
        print(f"  {probability:.2f}, labelled {LABELS[post.hard_label or 0]}: {post.text[:80]!r}{attributes}")
    print(f"The checkpoint is in {settings.output_dir}")
