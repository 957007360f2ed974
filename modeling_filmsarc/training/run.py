"""`filmsarc train`: check, load, train, keep the best epoch, test it once, save."""

import json
import logging
import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from datasets import Dataset
from transformers import set_seed

from ..checkpoints import load_checkpoint, load_config
from ..configuration_filmsarc import LABELS
from ..data.arguments import dataset_title
from ..data.leaks import text_leaks
from ..data.mmsd import TEXT_FILES
from ..data.post import SPLITS, Post
from ..data.posts import by_split, label_counts, read_posts, sample_splits, usable
from ..data.splits import fill_splits
from ..errors import InputError
from ..modeling_filmsarc import FilmSarcModel
from ..pipeline_filmsarc import FilmSarcPipeline
from . import run_folder
from .arguments import MAX_EPOCHS, ModelArguments, Settings, parse_settings
from .assemble import assemble, check_backbones
from .batches import column, undecoded
from .calibration import sigmoid
from .hardware import prepare_cpu_training
from .metrics import describe, finite_logits, measure_logits
from .trainer import FilmSarcTrainer

logger = logging.getLogger(__name__)

Builder = Callable[[ModelArguments, list[Post]], tuple[Any, Any]]


def main(argv: list[str]) -> int:
    settings = parse_settings(argv)
    if settings.training.use_cpu:
        prepare_cpu_training()
    train(settings)
    return 0


def train(settings: Settings, build: Builder = assemble, callbacks: Sequence[Any] = ()) -> dict[str, Any]:
    """Do the whole run and return what it writes into `test_results.json`. `build` may make another kind of model."""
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
            model, processor = build(settings.model, training_posts)
    if settings.data.dataset in TEXT_FILES and processor.text_cleaning == "light":
        logger.warning(
            "With light cleaning, <num> gives some labels away. Pass --text_cleaning benchmark to shut that."
        )
    _warn_of_leaks(processor, posts)
    splits = by_split(posts)
    _lengthen(settings, len(training_posts))
    trainer = FilmSarcTrainer(
        model,
        arguments,
        processing_class=processor,
        train_dataset=splits["train"],
        eval_dataset=splits["validation"],
        callbacks=list(callbacks),
        **vars(settings.recipe),
    )
    trainer.accelerator.wait_for_everyone()
    if arguments.should_save:
        run_folder.begin(settings, resuming=resume is not None)
    if resume:
        logger.info("Resuming from %s.", resume)
    trainer.train(resume_from_checkpoint=resume)
    is_checkpoint = arguments.should_save and isinstance(model, FilmSarcModel)
    if is_checkpoint:
        # Not `save_model`, which would add a pickle of the arguments.
        model.save_pretrained(arguments.output_dir)
        processor.save_pretrained(arguments.output_dir)
        trainer.save_state()
    results = _test(trainer, splits["test"])
    results |= {f"{name}_rows": len(rows) for name, rows in splits.items()}
    results |= {"epochs": trainer.state.epoch, "temperature": model.config.temperature}
    if arguments.should_save:
        run_folder.finish(settings, results)
        _report(settings, results)
    if is_checkpoint:
        _show_examples(trainer, settings, splits["test"])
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


def _warn_of_leaks(processor: Any, posts: list[Post]) -> None:
    """Check the texts as the model will see them: cleaned, and without the spaces if its tokenizer drops them."""
    first, second = processor.tokenizer([" a  b ", "a b"])["input_ids"]
    texts = (processor.clean(post.text) for post in posts)
    seen = [
        replace(post, text=" ".join(text.split()) if first == second else text)
        for post, text in zip(posts, texts, strict=True)
    ]
    for leak in text_leaks(*([post for post in seen if post.split == name] for name in ("train", "validation"))):
        logger.warning(
            "Warning: possible label leak (%s). %s That alone has an F1 of %.2f on validation. See `filmsarc audit`.",
            *(leak.kind, leak.summary, leak.score["f1"]),
        )


def _lengthen(settings: Settings, rows: int) -> None:
    """A pretrained encoder needs some number of steps to move at all, however few the posts are."""
    arguments = settings.training
    steps = math.ceil(rows / arguments.train_batch_size / arguments.gradient_accumulation_steps / arguments.world_size)
    if (epochs := min(MAX_EPOCHS, math.ceil(settings.run.min_steps / steps))) > arguments.num_train_epochs:
        logger.info("With so few posts, training takes %s epochs.", epochs)
        arguments.num_train_epochs = epochs


def _test(trainer: FilmSarcTrainer, posts: Dataset) -> dict[str, Any]:
    def scores(rows: Dataset, prefix: str) -> dict[str, float]:
        output: Any = trainer.predict(rows)
        metrics = {**measure_logits(output, trainer.model.config.threshold), "loss": output.metrics["test_loss"]}
        if prefix == "test" and trainer.args.should_save:
            answers = zip(rows["id"], rows["label"], sigmoid(finite_logits(output)).tolist(), strict=True)
            lines = (json.dumps(dict(zip(("id", "label", "probability"), one, strict=True))) + "\n" for one in answers)
            Path(str(trainer.args.output_dir), run_folder.PREDICTIONS_FILE).write_text("".join(lines))
        return {f"{prefix}_{name}": value for name, value in metrics.items()}

    results = scores(posts, "test")
    if trainer.model.tagger is not None and any(column(posts, "attributes")):
        results |= scores(posts.remove_columns("attributes"), "test_tagged")
        results["test_tagger_precision"] = trainer.tagger_precision(posts)
    return results


def _report(settings: Settings, results: dict[str, Any]) -> None:
    print(f"\nTest results on {dataset_title(settings.data.dataset)}, {results['test_rows']:,} posts:")
    print(describe(results, "test_"))
    if "test_tagged_f1" in results:
        print(f"With the tagger's attributes ({results['test_tagger_precision']:.0%} of them among the given ones):")
        print(describe(results, "test_tagged_"))


def _show_examples(trainer: FilmSarcTrainer, settings: Settings, posts: Dataset) -> None:
    print("A few of these posts:")
    examples = undecoded(posts).shuffle(seed=settings.data_seed).select(range(min(4, len(posts)))).to_list()
    detect = FilmSarcPipeline(trainer.model, processor=trainer.processing_class, device=trainer.model.device)
    for post, answer in zip(examples, detect(examples), strict=True):
        print(f"  {post['text'][:80]!r} with {answer['attributes']}")
        print(f"    {answer['label']} ({answer['score']:.2f}), labelled {LABELS[post['label']]}")
    print(f"The checkpoint is in {settings.training.output_dir}")
