"""Running every row of a grid with every seed."""

import gc
import logging
import os
import sys
import time
from contextlib import redirect_stdout
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from accelerate import Accelerator
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.preprocessing import StandardScaler
from transformers import TrainerCallback, TrainerState, set_seed

from ..data.splits import hard_labels
from ..errors import ArgumentError, InputError, OutputError, first_line
from ..evaluation.metrics import compute_metrics
from ..inference.checkpoint import RESULTS_FILE
from ..inference.hardware import release_freed_memory
from ..post import SPLITS, Post
from ..tables.files import write_json
from ..text import clean
from ..training import output_dir
from ..training.build import build_model
from ..training.data import check_labels, load_run_posts
from ..training.features import FeatureCache
from ..training.run import Run, RunResult
from ..training.settings import Settings, make_settings
from .baselines import build_baseline, split_tokens
from .grid import LINEAR_BASELINES, GridRow, load_grid, slugify
from .table import TIMING_FILE, summarize_row, write_tables

logger = logging.getLogger(__name__)

Fold = tuple[int, int] | None  # which of how many


class Study:
    def __init__(self, grid: str, flags: dict[str, Any], seeds: list[int], folds: int | None, folder: Path) -> None:
        if int(os.environ.get("WORLD_SIZE", 1)) > 1:
            raise ArgumentError(
                "A study runs in one process. To use more devices, start one on each with its own --rows."
            )
        self.title, self.rows = load_grid(grid, flags)
        self.seeds, self.folder = list(dict.fromkeys(seeds)), folder
        self.folds: list[Fold] = [(index, folds) for index in range(folds)] if folds else [None]
        self._summaries: dict[tuple[str, int], dict[str, Any]] = {}

    def pending_runs(self, row_names: list[str] | None) -> list[tuple[GridRow, int, Fold]]:
        """Check all runs, and return those of the named rows that have not finished. They are ordered by seed."""
        folders = [row.folder for row in self.rows]
        chosen = set(map(slugify, row_names or folders))
        if unknown := chosen - set(folders):
            raise ArgumentError(f"The grid has no row {', '.join(sorted(unknown))}. It has {', '.join(folders)}.")
        runs = [
            (row, seed, fold)
            for seed, row, fold in product(self.seeds, self.rows, self.folds)
            if seed in self._seeds(row)
        ]
        return [run for run in runs if not self._is_finished(*run) and run[0].folder in chosen]

    def run(self, row: GridRow, seed: int, fold: Fold) -> None:
        settings = self._settings(row, seed, fold)
        with redirect_stdout(sys.stderr):
            if row.baseline in LINEAR_BASELINES:
                try:
                    fit_linear_baseline(str(row.baseline), settings)
                except InputError as error:  # nobody asked for this row, and a table may have no images or no words
                    logger.warning("%s is not run. %s", row.name, first_line(error))
            else:
                build = partial(build_baseline, row.baseline) if row.baseline else build_model
                Run(settings, build, [EpochTimer()]).execute()
        gc.collect()
        release_freed_memory()

    def tabulate(self, footnote: str, overwrite: bool) -> str:
        """Write the table of all finished runs, and return it as Markdown."""
        summaries = []
        for row in self.rows:
            by_seed = [[self._run_folder(row, seed, fold) for fold in self.folds] for seed in self._seeds(row)]
            finished = [folders for folders in by_seed if all((folder / RESULTS_FILE).exists() for folder in folders)]
            key = row.folder, len(finished)  # a row's intervals are slow, so they are computed only when it changes
            if key not in self._summaries:
                self._summaries[key] = summarize_row(row, finished)
            summaries.append(self._summaries[key])
        return write_tables(self.folder, self.title, footnote, summaries, len(self.folds), overwrite)

    def _seeds(self, row: GridRow) -> list[int]:
        if row.is_quoted:
            return []
        return self.seeds[:1] if row.baseline in LINEAR_BASELINES else self.seeds  # a linear fit has no randomness

    def _run_folder(self, row: GridRow, seed: int, fold: Fold) -> Path:
        return self.folder / row.folder / (f"seed-{seed}-fold-{fold[0] + 1}-of-{fold[1]}" if fold else f"seed-{seed}")

    def _settings(self, row: GridRow, seed: int, fold: Fold) -> Settings:
        """Every seed gets the same splits and subsets, so that all runs are tested on the same posts."""
        flags = {name: value for name, value in row.flags.items() if value != []}
        try:
            settings = make_settings(flags | {"seed": seed, "output_dir": str(self._run_folder(row, seed, fold))})
        except InputError as error:
            raise ArgumentError(f"{row.name}: {error}") from None
        settings.split_seed, settings.fold = row.flags.get("data_seed", 42), fold
        settings.values["baseline"] = row.baseline
        return settings

    def _is_finished(self, row: GridRow, seed: int, fold: Fold) -> bool:
        settings = self._settings(row, seed, fold)
        if not (settings.output_dir / RESULTS_FILE).exists():
            return False
        if changed := output_dir.changed_settings(settings):
            raise OutputError(
                f"{settings.output_dir} holds a run of {row.name} with other values of {', '.join(changed[:8])}, and a "
                "table must not mix them. Choose another --output_dir, or delete that run."
            )
        return True


class EpochTimer(TrainerCallback):
    """Records the time of an epoch's training steps, without validation and saving. It is right after a resume too."""

    def __init__(self) -> None:
        self.seconds = self.epochs = self.last_time = self.last_epoch = 0.0

    def on_epoch_begin(self, args: Any, state: TrainerState, control: object, **_: Any) -> None:
        self.last_time, self.last_epoch = time.perf_counter(), state.epoch or 0.0

    on_evaluate = on_save = on_epoch_begin

    def on_step_end(self, args: Any, state: TrainerState, control: object, **_: Any) -> None:
        self.seconds += time.perf_counter() - self.last_time
        self.epochs += (state.epoch or 0.0) - self.last_epoch
        self.on_epoch_begin(args, state, control)

    def on_epoch_end(self, args: Any, state: TrainerState, control: object, **_: Any) -> None:
        if self.epochs:
            write_json(Path(args.output_dir, TIMING_FILE), {"epoch_seconds": self.seconds / self.epochs})


def fit_linear_baseline(name: str, settings: Settings) -> None:
    """Fit a logistic regression on the posts of a training run, and leave the same result files."""
    output_dir.prepare_output_dir(settings)
    output_dir.find_checkpoint_to_resume(settings)
    posts = load_run_posts(settings)
    check_labels(posts, settings)
    output_dir.begin_run(settings, posts, None)
    train, validation, test = (np.flatnonzero([post.split == split for post in posts]) for split in SPLITS)
    features = (_ngram_features if name == "ngrams" else _image_features)(settings, posts, train)
    labels, class_weight = hard_labels(posts), "balanced" if settings.training.class_weight == "balanced" else None
    models = [
        LogisticRegression(C=strength, class_weight=class_weight, max_iter=1000).fit(features[train], labels[train])
        for strength in LINEAR_BASELINES[name].inverse_penalties
    ]
    best = min(models, key=lambda model: log_loss(labels[validation], model.predict_proba(features[validation])))
    probabilities = best.predict_proba(features[test])[:, 1]
    metrics = {f"test_{metric}": value for metric, value in compute_metrics(probabilities, labels[test]).items()}
    with output_dir.finish_run(settings) as folder:
        RunResult(metrics, "test", [posts[row] for row in test], probabilities).save(folder)


def _ngram_features(settings: Settings, posts: list[Post], train: np.ndarray) -> Any:
    texts = [clean(post.text, settings.model.text_cleaning) for post in posts]
    vectorizer = TfidfVectorizer(tokenizer=split_tokens, token_pattern=None, ngram_range=(1, 2), sublinear_tf=True)
    try:
        return vectorizer.fit([texts[row] for row in train]).transform(texts)
    except ValueError:
        raise InputError("The training posts have no words, so there are no n-grams to count.") from None


def _image_features(settings: Settings, posts: list[Post], train: np.ndarray) -> np.ndarray:
    """Return the vision model's pooled features. A post without an image gets the mean ones."""
    set_seed(settings.data_seed)  # a tiny backbone is random
    model: Any
    model, processor = build_baseline("resnet", settings.model, [posts[row] for row in train])
    accelerator = Accelerator(cpu=settings.training.use_cpu, mixed_precision=settings.training.mixed_precision)
    cache = FeatureCache(model.eval().to(accelerator.device), processor, accelerator.mixed_precision)
    cache.fill([vars(post) for post in posts if post.image], model, processor, accelerator)
    features = np.full((len(posts), model.config.pooled_size), np.nan)
    for row, post in enumerate(posts):
        if post.image:
            features[row] = cache.read([post.image])["pooled"][0].float()
    return np.nan_to_num(StandardScaler().fit(features[train]).transform(features))
