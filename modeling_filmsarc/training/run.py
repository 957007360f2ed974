"""`filmsarc train`: check, load, train, keep the best epoch, test it once, save."""

import logging
from collections import Counter
from typing import Any

from datasets import Dataset
from transformers import set_seed

from ..checkpoints import load_checkpoint, load_config
from ..configuration_filmsarc import LABELS
from ..data.arguments import dataset_title
from ..data.mmsd import TEXT_FILES
from ..data.post import SPLITS, Post
from ..data.posts import by_split, label_counts, read_posts, sample_splits, usable
from ..data.splits import fill_splits
from ..errors import InputError
from ..pipeline_filmsarc import FilmSarcPipeline
from . import run_folder
from .arguments import Settings, parse_settings
from .assemble import assemble, check_backbones
from .batches import column, undecoded
from .hardware import keep_freed_memory
from .metrics import NAMES, describe
from .trainer import FilmSarcTrainer

logger = logging.getLogger(__name__)


def main(argv: list[str]) -> int:
    settings = parse_settings(argv)
    if settings.training.use_cpu:
        keep_freed_memory()
    train(settings)
    return 0


def train(settings: Settings) -> dict[str, Any]:
    """Do the whole run and return what it writes into `test_results.json`."""
    arguments, start = settings.training, settings.run.model_name_or_path
    if not arguments.should_log:
        logging.getLogger("modeling_filmsarc").setLevel(logging.ERROR)
    resume = run_folder.checkpoint_to_resume(settings)
    if start:
        config = load_config(start)
        without, needs_attributes = config.without, config.needs_attributes and not config.uses("film")
    else:
        check_backbones(settings.model)
        without = settings.model.without
        needs_attributes = "film" in without and "coattention" not in without

    with arguments.main_process_first(desc="loading"):
        posts = _load(settings, without, needs_attributes)
        set_seed(arguments.seed)
        training_posts = [post for post in posts if post.split == "train"]
        if start:
            model, processor = load_checkpoint(start, settings.model.text_cleaning)
        else:
            model, processor = assemble(settings.model, training_posts)
    if settings.data.dataset in TEXT_FILES and processor.text_cleaning == "light":
        logger.warning(
            "With light cleaning, <num> gives some labels away. Pass --text_cleaning benchmark to shut that."
        )
    splits = by_split(posts)
    trainer = FilmSarcTrainer(
        model,
        arguments,
        processing_class=processor,
        train_dataset=splits["train"],
        eval_dataset=splits["validation"],
        **vars(settings.recipe),
    )
    trainer.accelerator.wait_for_everyone()
    if arguments.should_save:
        run_folder.begin(settings, resuming=resume is not None)
    if resume:
        logger.info("Resuming from %s.", resume)
    trainer.train(resume_from_checkpoint=resume)
    if arguments.should_save:
        # Not `save_model`, which would add a pickle of the arguments.
        model.save_pretrained(arguments.output_dir)
        processor.save_pretrained(arguments.output_dir)
        trainer.save_state()
    results = _test(trainer, splits["test"])
    results |= {f"{name}_rows": len(rows) for name, rows in splits.items()}
    if arguments.should_save:
        run_folder.finish(settings, results)
        _report(trainer, settings, results, splits["test"])
    trainer.accelerator.end_training()
    return results


def _load(settings: Settings, without: list[str], needs_attributes: bool) -> list[Post]:
    data, photos = settings.data, "film" not in without
    posts = read_posts(data.dataset, data.data_dir, data, photos=photos, attributes="coattention" not in without)
    if needs_attributes and not any(post.attributes for post in posts):
        raise InputError(
            f"{data.dataset} has no attributes, and a model without FiLM has no tagger to make them. Add a column of "
            "them, or train --without film coattention."
        )
    if not any(post.text.strip() or post.problem for post in posts):
        raise InputError(f"Every text in {data.dataset} is blank. Is --text_column {data.text_column} the right one?")
    fill_splits(posts, settings.data_seed)
    posts = sample_splits(posts, settings.run.max_train_samples, settings.run.max_eval_samples, settings.data_seed)
    posts = usable(posts, photos=photos, skip_bad_rows=data.skip_bad_rows, needs_attributes=needs_attributes)
    for name in SPLITS:
        rows = [post for post in posts if post.split == name]
        if len(Counter(post.label for post in rows)) < len(LABELS):
            raise InputError(f"The {name} split has {label_counts(rows)}. Every split needs both labels.")
        logger.info("%s, %s: %s", dataset_title(data.dataset), name, label_counts(rows))
    return posts


def _test(trainer: FilmSarcTrainer, posts: Dataset) -> dict[str, Any]:
    def scores(rows: Dataset, prefix: str) -> dict[str, float]:
        metrics = trainer.predict(rows, metric_key_prefix=prefix).metrics or {}
        return {f"{prefix}_{name}": metrics[f"{prefix}_{name}"] for name in (*NAMES, "majority_accuracy", "loss")}

    results = scores(posts, "test")
    if trainer.model.tagger is not None and any(column(posts, "attributes")):
        results |= scores(posts.remove_columns("attributes"), "test_tagged")
        results["test_tagger_precision"] = trainer.tagger_precision(posts)
    return results


def _report(trainer: FilmSarcTrainer, settings: Settings, results: dict[str, Any], posts: Dataset) -> None:
    print(f"\nTest results on {dataset_title(settings.data.dataset)}, {len(posts):,} posts:")
    print(f"  {describe(results, 'test_')}")
    if "test_tagged_f1" in results:
        print(f"With the tagger's attributes ({results['test_tagger_precision']:.0%} of them among the given ones):")
        print(f"  {describe(results, 'test_tagged_')}")
    print("A few of these posts:")
    examples = undecoded(posts).shuffle(seed=settings.data_seed).select(range(min(4, len(posts)))).to_list()
    detect = FilmSarcPipeline(trainer.model, processor=trainer.processing_class, device=trainer.model.device)
    for post, answer in zip(examples, detect(examples), strict=True):
        print(f"  {post['text'][:80]!r} with {answer['attributes']}")
        print(f"    {answer['label']} ({answer['score']:.2f}), labelled {LABELS[post['label']]}")
    print(f"The checkpoint is in {settings.training.output_dir}")
