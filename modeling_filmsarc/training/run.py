"""A whole run: load, train, keep the best epoch, test it once, save."""

import json
import logging
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.torch import save
from scipy.special import expit
from torch import nn
from transformers import EvalPrediction, TrainerCallback, TrainerControl, TrainerState, TrainingArguments, set_seed

from ..data.files import write_json, write_whole
from ..errors import InputError
from ..evaluation.intervals import at_chance, too_few
from ..evaluation.leaks import labels_of
from ..evaluation.metrics import NAMES, measure
from ..inference.checkpoints import ADAPTERS_FILE, PREDICTIONS_FILE, RESULTS_FILE, Checkpoint
from ..inference.seen_posts import SEEN_FILE, SeenPosts
from ..language import languages_of
from ..modeling_filmsarc import FilmSarcModel
from ..post import SPLITS, Post
from ..processing_filmsarc import FilmSarcProcessor
from . import run_folder, steps
from .arguments import MAX_EPOCHS, ModelArguments, Settings
from .assemble import assemble, check_backbones
from .loading import load_run_posts, warn_of_leaks
from .progress import Trackers, show_progress
from .trainer import FilmSarcTrainer, measure_logits

logger = logging.getLogger(__name__)

Builder = Callable[[ModelArguments, list[Post]], tuple[nn.Module, FilmSarcProcessor]]


@dataclass
class Outcome:
    results: dict[str, Any]  # what `test_results.json` holds
    split: str  # that they were measured on
    scored: list[tuple[Post, float]]


def train(
    settings: Settings, build: Builder = assemble, make_trainer: Callable[..., FilmSarcTrainer] = FilmSarcTrainer
) -> Outcome:
    """`build` may make another kind of model, whose weights are then not kept."""
    arguments, split = settings.training, "test" if settings.run.test else "validation"
    resume = run_folder.checkpoint_to_resume(settings)
    trainer, splits = _prepare(settings, build, make_trainer)
    model, held_out, trackers = trainer.model, splits[split], Trackers(trainer)
    run_folder.begin(settings, [post for rows in splits.values() for post in rows], resume)
    results = _start_results(settings.start, trainer, held_out, split) if settings.start else {}
    if resume:
        logger.info("Resuming from %s.", resume)
    try:
        trainer.train(resume_from_checkpoint=resume)
    except RuntimeError as error:
        if "inline_container" not in str(error):  # where torch.save fails, with no word of the cause
            raise
        raise InputError(f"Could not save a checkpoint in {arguments.output_dir}. Is the disk full?") from None

    own, scores = _results(trainer, held_out, split)
    for name, values in own.pop("datasets", {}).items():
        results.setdefault("datasets", {}).setdefault(name, {}).update(values)
    results = own | results | _with_tagger(trainer, held_out, split)
    results |= {f"{name}_rows": len(rows) for name, rows in splits.items()}
    results |= {"epochs": trainer.state.epoch, "temperature": model.config.temperature}
    outcome = Outcome(results, split, list(zip(held_out, scores.tolist(), strict=True)))
    labels = {name: np.array(labels_of(splits[name])) for name in ("validation", split)}
    cautions = [*(too_few(name, found) for name, found in labels.items()), at_chance(split, scores, labels[split])]
    model.config.cautions = list(filter(None, cautions))
    for caution in model.config.cautions:
        logger.warning("Warning: %s", caution)
    if arguments.should_save:
        with run_folder.finishing(settings) as folder:
            _save(folder, trainer, outcome, settings.start, [*splits["train"], *splits["validation"]])
    trackers.finish(results)
    trainer.accelerator.end_training()
    return outcome


def _save(folder: Path, trainer: FilmSarcTrainer, outcome: Outcome, start: Checkpoint | None, used: list[Post]) -> None:
    if isinstance(trainer.model, FilmSarcModel):
        # Not `save_model`, which would add a pickle of the arguments.
        trainer.model.save_pretrained(folder)
        trainer.processing_class.save_pretrained(folder)
        trainer.state.save_to_json(str(folder / "trainer_state.json"))
        if trainer.adapters:
            write_whole(folder / ADAPTERS_FILE, save({name: one.data for name, one in trainer.adapters.items()}))
        seen = start.seen_posts if start else SeenPosts()
        seen.add(used, trainer.model.config)
        write_json(folder / SEEN_FILE, seen.to_record())
    save_results(folder, outcome)


def save_results(folder: Path, outcome: Outcome) -> None:
    rows = (
        {"id": post.id, "label": post.label, "probability": score, "dataset": post.dataset}
        for post, score in outcome.scored
    )
    (folder / PREDICTIONS_FILE).write_text("".join(json.dumps(row) + "\n" for row in rows))
    write_json(folder / RESULTS_FILE, outcome.results)


def _prepare(
    settings: Settings, build: Builder, make_trainer: Callable[..., FilmSarcTrainer]
) -> tuple[FilmSarcTrainer, dict[str, list[Post]]]:
    arguments = settings.training
    if not settings.start:
        check_backbones(settings.model)
    with arguments.main_process_first(desc="loading"):
        posts = load_run_posts(settings)
        splits = {name: [post for post in posts if post.split == name] for name in SPLITS}
        set_seed(arguments.seed)
        model: Any
        if settings.start:
            model, processor = settings.start.load(settings.values["text_cleaning"])
        else:
            model, processor = build(settings.model, splits["train"])
    processor.languages = sorted({*processor.languages, *languages_of([post.text for post in splits["train"]])})
    warn_of_leaks(processor, posts)
    repeats = dict(zip(settings.data.dataset, settings.data.repeats or (), strict=False))
    shown = [vars(post) for post in splits["train"] for _ in range(repeats.get(post.dataset, 1))]
    _lengthen(settings, len(shown))
    # Like lengths pad least.
    splits["validation"].sort(key=lambda post: len(post.text) + min(len(f"{post.writing}{post.context}"), 200))
    trainer = make_trainer(
        model,
        arguments,
        processing_class=processor,
        train_dataset=shown,
        eval_dataset=[vars(post) for post in splits["validation"]],
        compute_metrics=partial(_mean_over_datasets, np.array([post.dataset for post in splits["validation"]])),
        **vars(settings.recipe),
    )
    if processor.has_film and not all(post.image for post in posts):
        steps.allow_missing_pictures(model, processor)
    show_progress(trainer)
    if arguments.load_best_model_at_end and not settings.run.keep_checkpoints:
        trainer.add_callback(_StopWhenPerfect())
    trainer.accelerator.wait_for_everyone()
    return trainer, splits


class _StopWhenPerfect(TrainerCallback):
    """The first of the best epochs is kept, so nothing that comes after a perfect one can change the model."""

    def on_save(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        if args.greater_is_better and state.best_metric == 1 and state.global_step < state.max_steps:
            logger.info("No later epoch can beat this validation %s, so training ends.", args.metric_for_best_model)
            control.should_training_stop = True


def _lengthen(settings: Settings, rows: int) -> None:
    """A pretrained encoder needs some number of steps to move at all, however few the posts are."""
    arguments, run = settings.training, settings.run
    if run.min_steps and run.min_batch_size:
        each = rows * arguments.num_train_epochs / arguments.gradient_accumulation_steps / arguments.world_size
        if (size := max(run.min_batch_size, int(each / run.min_steps))) < arguments.per_device_train_batch_size:
            logger.info("With so few posts, a batch holds %s.", size)
            arguments.per_device_train_batch_size = size
    count = math.ceil(rows / arguments.train_batch_size / arguments.gradient_accumulation_steps / arguments.world_size)
    if (epochs := min(MAX_EPOCHS, math.ceil(settings.run.min_steps / count))) > arguments.num_train_epochs:
        logger.info("With so few posts, training takes %s epochs.", epochs)
        arguments.num_train_epochs = epochs


def _mean_over_datasets(datasets: np.ndarray, evaluation: Any) -> dict[str, float]:
    """Validation's metrics. In choosing the best epoch, each dataset counts alike, however large it is."""
    if len(set(datasets)) == 1 or len(evaluation.label_ids) != len(datasets):
        return measure_logits(evaluation)
    each = {
        name: measure_logits(
            EvalPrediction(evaluation.predictions[datasets == name], evaluation.label_ids[datasets == name])
        )
        for name in dict.fromkeys(sorted(datasets))
    }
    means = {metric: float(np.mean([found[metric] for found in each.values()])) for metric in (*NAMES, "ece")}
    return means | {f"{Path(name).name} auc": found["auc"] for name, found in each.items()}


def _start_results(start: Checkpoint, trainer: FilmSarcTrainer, posts: list[Post], split: str) -> dict[str, Any]:
    if met := sum(start.seen_posts.holds(post, start.config) for post in posts):
        logger.warning("%s has learnt from %s of the %s posts, which flatters the results.", start.name, met, split)
    if start.config.needs_attributes and not all(post.attributes for post in posts):
        return {}  # an unfinished checkpoint has no tagger yet
    return _results(trainer, posts, f"start_{split}")[0]


def _results(trainer: FilmSarcTrainer, posts: list[Post], prefix: str) -> tuple[dict[str, Any], np.ndarray]:
    """The metrics of all these posts and, under "datasets", those of each of several. Also the probabilities."""
    output: Any = trainer.predict([vars(post) for post in posts])  # type: ignore[arg-type]
    scores, datasets = expit(steps.finite_logits(output.predictions)), np.array([post.dataset for post in posts])

    def of(rows: np.ndarray) -> dict[str, Any]:
        found = measure(scores[rows], output.label_ids[rows], trainer.model.config.threshold)
        return {f"{prefix}_{name}": value for name, value in found.items()}

    results = of(np.arange(len(posts))) | {f"{prefix}_loss": output.metrics["test_loss"]}
    if len(names := dict.fromkeys(datasets.tolist())) > 1:
        results["datasets"] = {name: of(datasets == name) | {"rows": int(sum(datasets == name))} for name in names}
    return results, scores


def _with_tagger(trainer: FilmSarcTrainer, posts: list[Post], split: str) -> dict[str, Any]:
    """The same with the tagger's words in place of the given ones, unless some of those posts lack their picture."""
    described = [post for post in posts if post.attributes]
    if trainer.model.tagger is None or not described or not all(post.image for post in described):
        return {}
    results, _ = _results(trainer, [replace(post, attributes=[]) for post in posts], f"{split}_tagged")
    results.pop("datasets", None)
    return results | {f"{split}_tagger_precision": trainer.tagger_precision([vars(post) for post in described])}
