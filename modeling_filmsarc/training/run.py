"""A whole run: load, train, keep the best epoch, test it once, and save."""

import json
import logging
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import save_file
from scipy.special import expit
from transformers import EvalPrediction, TrainerCallback, set_seed

from ..data.loading import by_split
from ..data.splits import group_posts, hard_labels
from ..errors import LabelError, OutputError
from ..evaluation.metrics import METRICS, compute_metrics, warn_if_at_chance, warn_if_too_few
from ..inference.checkpoint import ADAPTERS_FILE, PREDICTIONS_FILE, RESULTS_FILE
from ..inference.seen_posts import SEEN_FILE, SeenPosts
from ..language import find_languages
from ..modeling_filmsarc import FilmSarcModel
from ..post import Post
from ..processing_filmsarc import FilmSarcProcessor
from ..tables.files import write_json
from . import output_dir
from .build import build_model, check_backbones, load_parent
from .callbacks import DeferredTrackers, RunProgress, StopWhenPerfect
from .data import check_labels, load_run_posts, warn_of_leaks
from .fitting import calibrate
from .head_correction import fit_correction
from .settings import MAX_EPOCHS, ModelArguments, Settings
from .trainer import FilmSarcTrainer, balanced_weights, compute_eval_metrics, get_logits

logger = logging.getLogger(__name__)

MAX_HEAD_LABELS = 2000  # with more training labels, fine-tuning takes gradient steps by default
Builder = Callable[[ModelArguments, list[Post]], tuple[Any, FilmSarcProcessor]]


@dataclass
class RunResult:
    metrics: dict[str, Any]  # the content of test_results.json
    split: str  # on which they were measured
    posts: list[Post]
    probabilities: np.ndarray

    def save(self, folder: Path) -> None:
        rows = [
            {"id": post.id, "label": post.hard_label, "probability": probability, "dataset": post.dataset}
            for post, probability in zip(self.posts, self.probabilities.tolist(), strict=True)
        ]
        (folder / PREDICTIONS_FILE).write_text("".join(json.dumps(row) + "\n" for row in rows))
        write_json(folder / RESULTS_FILE, self.metrics)


class Run:
    """One run of `filmsarc train`. `build` may make another kind of model, whose weights are then not kept."""

    def __init__(self, settings: Settings, build: Builder = build_model, callbacks: Sequence[TrainerCallback] = ()):
        self.settings, self.build, self.callbacks = settings, build, callbacks
        output_dir.prepare_output_dir(settings)
        self.resume_from = output_dir.find_checkpoint_to_resume(settings)
        if not settings.parent:
            check_backbones(settings.model)
        with settings.training.main_process_first(desc="loading"):
            self.posts = load_run_posts(settings)
        self.splits = by_split(self.posts)
        self.test_split = "test" if settings.run.test else "validation"
        self.corrects_head = self._chooses_head_correction()
        if not self.corrects_head:
            check_labels(self.posts, settings)
        elif not self.splits[self.test_split]:
            raise LabelError(f"These posts are too few for a {self.test_split} split. Label more.")
        self.splits["validation"].sort(key=_length)  # for less padding
        self.trainer = self._make_trainer()
        warn_of_leaks(self.trainer.processing_class, self.posts)

    def execute(self) -> RunResult:
        settings, split, held_out = self.settings, self.test_split, self.splits[self.test_split]
        trackers = DeferredTrackers(self.trainer)
        self.trainer.accelerator.wait_for_everyone()
        output_dir.begin_run(settings, self.posts, self.resume_from)
        parent_metrics = self._measure_parent()
        if self.corrects_head:
            self._correct_head()
        else:
            self._train()

        metrics, probabilities = self._measure(held_out, split)
        for name, values in parent_metrics.pop("datasets", {}).items():
            metrics["datasets"][name] |= values
        metrics |= parent_metrics | self._measure_with_tagger()
        metrics |= {f"{name}_rows": len(posts) for name, posts in self.splits.items()}
        config = self.trainer.model.config
        metrics |= {"epochs": self.trainer.state.epoch or 0, "temperature": config.temperature}
        result = RunResult(metrics, split, held_out, probabilities)
        config.cautions = self._cautions(probabilities)
        for caution in config.cautions:
            logger.warning("Warning: %s", caution)
        if settings.training.should_save:
            with output_dir.finish_run(settings) as folder:
                self._save_model(folder)
                result.save(folder)
        trackers.finish(metrics)
        self.trainer.accelerator.end_training()
        return result

    def _chooses_head_correction(self) -> bool:
        settings, parent = self.settings, self.settings.parent
        if not parent or settings.run.fine_tuning != "auto":
            return settings.run.fine_tuning == "head"
        config = parent.scoring_config
        lacks_images = config.needs_image and not all(post.image for post in self.posts)
        lacks_tagger = config.needs_attributes and not all(post.attributes for post in self.posts)
        needs_steps = settings.gradient_flags or self.resume_from or lacks_images or lacks_tagger
        return not needs_steps and len(self.splits["train"]) <= MAX_HEAD_LABELS

    def _make_trainer(self) -> FilmSarcTrainer:
        settings, args, train = self.settings, self.settings.training, self.splits["train"]
        with args.main_process_first(desc="building"):
            set_seed(args.seed)
            parent = settings.parent
            model, processor = load_parent(settings, parent) if parent else self.build(settings.model, train)
        processor.languages = sorted({*processor.languages, *find_languages([post.text for post in train])})
        repeats = dict(zip(settings.data.dataset, settings.data.repeats or (), strict=False))
        train_rows = [vars(post) for post in train for _ in range(repeats.get(post.dataset, 1))]
        if not self.corrects_head:
            _ensure_min_steps(settings, len(train_rows))
        validation = self.splits["validation"]
        trainer = FilmSarcTrainer(
            model,
            args,
            processing_class=processor,
            train_dataset=train_rows,
            eval_dataset=list(map(vars, validation)),
            compute_metrics=partial(_mean_over_datasets, np.array([post.dataset for post in validation])),
            callbacks=list(self.callbacks),
        )
        if processor.has_film and not all(post.image for post in self.posts):
            trainer.allow_missing_images()
        RunProgress.install(trainer)
        if args.load_best_model_at_end and not settings.run.keep_checkpoints:
            trainer.add_callback(StopWhenPerfect())
        return trainer

    def _train(self) -> None:
        """Take gradient steps. If they lower the AUC, and no flag asked for them, correct the head instead."""
        settings, validation = self.settings, self.splits["validation"]
        is_guarded = settings.parent and settings.run.fine_tuning == "auto" and self._can_score(validation)
        is_guarded = is_guarded and set(settings.gradient_flags) <= {"with_film"}
        parent_auc = self._measure(validation, "")[0]["_auc"] if is_guarded else 0
        if self.resume_from:
            logger.info("Resuming from %s.", self.resume_from)
        try:
            self.trainer.train(resume_from_checkpoint=self.resume_from)
        except RuntimeError as error:
            if "inline_container" not in str(error):  # torch.save has no error class of its own
                raise
            raise OutputError(f"Could not save a checkpoint in {settings.output_dir}. Is the disk full?") from None
        if is_guarded and self._measure(validation, "")[0]["_auc"] < parent_auc:
            logger.warning("Training has lowered the validation AUC, so the model gets only a corrected head instead.")
            self.corrects_head = True
            self.trainer = self._make_trainer()
            self._correct_head()

    @torch.no_grad()
    def _correct_head(self) -> None:
        """Fit the head correction. It cross-validates, so it also uses the validation split, unless --no_test."""
        args, model = self.settings.training, self.trainer.model
        posts = self.splits["train"] + (self.splits["validation"] if self.settings.run.test else [])
        posts = sorted(posts, key=_length)
        fusion, logits = self.trainer.embed(list(map(vars, posts)))
        labels = np.array([post.label for post in posts], float)
        class_weights = balanced_weights(labels) if args.class_weight == "balanced" else np.ones(2)
        weights = class_weights[hard_labels(posts)]
        correction = fit_correction(fusion, logits, labels, group_posts(posts), weights, self.settings.data_seed)
        if correction.weight.any():
            logger.info(
                "Corrected the model's head with %s labels, at a penalty of %s.", len(posts), correction.penalty
            )
        else:
            logger.info("No correction clearly helps on these %s labels, so the model's head stays.", len(posts))
        change = torch.tensor(correction.weight * model.config.temperature)
        model.classifier.weight.add_(change.to(model.classifier.weight))
        model.classifier.bias.add_(correction.bias * model.config.temperature)
        if args.calibrate:
            calibrate(model.config, correction.held_out_logits, labels, args.expected_share)

    def _can_score(self, posts: list[Post]) -> bool:
        """Whether the model can score these posts. An unfinished checkpoint has no tagger, and needs attributes."""
        return not self.trainer.model.config.needs_attributes or all(post.attributes for post in posts)

    def _measure(self, posts: list[Post], prefix: str) -> tuple[dict[str, Any], np.ndarray]:
        """Return the metrics of these posts, with those of each dataset under "datasets", and the probabilities."""
        output: Any = self.trainer.predict(list(map(vars, posts)))  # type: ignore[arg-type]
        probabilities, threshold = expit(get_logits(output.predictions)), self.trainer.model.config.threshold

        def measure(is_included: np.ndarray) -> dict[str, Any]:
            metrics = compute_metrics(probabilities[is_included], output.label_ids[is_included], threshold)
            return {f"{prefix}_{name}": value for name, value in metrics.items()}

        datasets = np.array([post.dataset for post in posts])
        metrics = measure(np.ones(len(posts), bool)) | {f"{prefix}_loss": output.metrics["test_loss"]}
        if len(set(datasets)) > 1:
            masks = {name: datasets == name for name in datasets.tolist()}
            metrics["datasets"] = {name: measure(mask) | {"rows": int(mask.sum())} for name, mask in masks.items()}
        return metrics, probabilities

    def _measure_parent(self) -> dict[str, Any]:
        parent, posts = self.settings.parent, self.splits[self.test_split]
        if not (parent and self._can_score(posts)):
            return {}
        if seen := sum(parent.seen_posts.contains(post, parent.scoring_config) for post in posts):
            message = "%s has trained on %s of the %s posts, which inflates the results."
            logger.warning(message, parent.name, seen, self.test_split)
        return self._measure(posts, f"start_{self.test_split}")[0]

    def _measure_with_tagger(self) -> dict[str, Any]:
        """Measure with the tagger's words in place of the given ones, if all those posts have their images."""
        split, posts = self.test_split, self.splits[self.test_split]
        described = [post for post in posts if post.attributes]
        if self.trainer.model.tagger is None or not described or not all(post.image for post in described):
            return {}
        metrics, _ = self._measure([replace(post, attributes=[]) for post in posts], f"{split}_tagged")
        metrics.pop("datasets", None)
        return metrics | {f"{split}_tagger_precision": self.trainer.tagger_precision(list(map(vars, described)))}

    def _cautions(self, probabilities: np.ndarray) -> list[str]:
        split, labels = self.test_split, hard_labels(self.splits[self.test_split])
        too_few = warn_if_too_few(split, labels)
        if self.corrects_head:  # a small split leaves the figures uncertain, and the model as good as its parent
            if too_few:
                logger.warning("Warning: %s", too_few)
            cautions = [None if too_few else warn_if_at_chance(split, probabilities, labels)]
            cautions += self.trainer.model.config.cautions
        else:
            validation_labels = hard_labels(self.splits["validation"])
            cautions = [warn_if_too_few("validation", validation_labels), too_few]
            cautions.append(warn_if_at_chance(split, probabilities, labels))
        return list(dict.fromkeys(filter(None, cautions)))

    def _save_model(self, folder: Path) -> None:
        trainer, parent = self.trainer, self.settings.parent
        if not isinstance(trainer.model, FilmSarcModel):
            return
        # `save_model` would add a pickle of the arguments.
        trainer.model.save_pretrained(folder)
        trainer.processing_class.save_pretrained(folder)
        trainer.state.save_to_json(str(folder / output_dir.STATE_FILE))
        if trainer.adapters:
            save_file({name: factor.data for name, factor in trainer.adapters.items()}, folder / ADAPTERS_FILE)
        seen = parent.seen_posts if parent else SeenPosts()
        seen.add([*self.splits["train"], *self.splits["validation"]], trainer.model.config)
        write_json(folder / SEEN_FILE, seen.to_json())


def _length(post: Post) -> int:
    return len(post.text) + min(len(f"{post.writing}{post.context}"), 200)


def _ensure_min_steps(settings: Settings, row_count: int) -> None:
    """Shrink the batches and add epochs until there are `min_steps`, which a pretrained encoder needs to adapt."""
    args, run = settings.training, settings.run
    rows_per_batch_slot = row_count / args.gradient_accumulation_steps / args.world_size
    if run.min_steps and run.min_batch_size:
        batch_size = max(run.min_batch_size, int(rows_per_batch_slot * args.num_train_epochs / run.min_steps))
        if batch_size < args.per_device_train_batch_size:
            logger.info("With so few posts, a batch holds %s.", batch_size)
            args.per_device_train_batch_size = batch_size
    steps_per_epoch = math.ceil(rows_per_batch_slot / args.train_batch_size)
    epochs = min(MAX_EPOCHS, math.ceil(run.min_steps / steps_per_epoch))
    if epochs > args.num_train_epochs:
        logger.info("With so few posts, training takes %s epochs.", epochs)
        args.num_train_epochs = epochs


def _mean_over_datasets(datasets: np.ndarray, evaluation: Any) -> dict[str, float]:
    """Average the metrics over datasets, so that each has the same weight in choosing the best epoch."""
    if len(set(datasets)) == 1 or len(evaluation.label_ids) != len(datasets):
        return compute_eval_metrics(evaluation)
    by_dataset = {}
    for name in sorted(set(datasets)):
        rows = datasets == name
        by_dataset[name] = compute_eval_metrics(
            EvalPrediction(evaluation.predictions[rows], evaluation.label_ids[rows])
        )
    means = {name: float(np.mean([metrics[name] for metrics in by_dataset.values()])) for name in (*METRICS, "ece")}
    return means | {f"{Path(name).name} auc": metrics["auc"] for name, metrics in by_dataset.items()}
