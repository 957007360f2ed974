"""Training a grid of models over seeds, and tabulating them."""

import gc
import logging
import os
import sys
import time
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path
from typing import Any

from transformers import TrainerCallback, TrainerState, TrainingArguments

from ..data.files import write_json
from ..errors import InputError, first_line
from ..inference.checkpoints import RESULTS_FILE
from ..inference.memory import release_freed_memory
from ..training.arguments import Settings, settings_from
from ..training.assemble import assemble
from ..training.run import train
from ..training.run_record import changed_settings
from ..training.trainer import FilmSarcTrainer
from .baselines.build import build_baseline
from .grid import Row, load_grid, slug
from .linear import LINEAR, fit_linear
from .study_table import TIMING_FILE, summarize, write_tables

logger = logging.getLogger(__name__)


def run_study(
    grid: str,
    flags: dict[str, Any],
    footnote: str,
    seeds: list[int],
    names: list[str] | None,
    folder: Path,
    table_only: bool,
    folds: int | None = None,
) -> str:
    """Run what is still missing of the rows with these `names`, or of all. Returns the table as Markdown."""
    if int(os.environ.get("WORLD_SIZE", 1)) > 1:
        raise InputError("A study runs in one process. To use more devices, start one on each with its own --rows.")
    title, rows = load_grid(grid, flags)
    chosen = {slug(name) for name in names or ()} or {row.folder for row in rows}
    if unknown := chosen - {row.folder for row in rows}:
        raise InputError(
            f"The grid has no row {', '.join(sorted(unknown))}. It has {', '.join(r.folder for r in rows)}."
        )

    # Everything is checked before the first run starts. Each seed goes through all rows before the next.
    each = [(number, folds) for number in range(folds)] if folds else [None]
    runs = [
        (row, _settings(row, seed, fold, folder))
        for seed in dict.fromkeys(seeds)
        for row in rows
        for fold in each
        if not row.quoted and (row.baseline not in LINEAR or seed == seeds[0])  # a linear fit has no chance in it
    ]
    waiting = [(row, one) for row, one in runs if not _is_finished(row, one) and row.folder in chosen]

    # The table is written after each run, and a line's intervals are slow. Other processes may finish runs too.
    lines: dict[tuple[str, int], dict[str, Any]] = {}

    def tabulate() -> str:
        summaries = []
        for row in rows:
            folders = [_folder(one) for other, one in runs if other is row]
            if (key := (row.folder, sum((one / RESULTS_FILE).exists() for one in folders))) not in lines:
                lines[key] = summarize(row, [folders[at : at + len(each)] for at in range(0, len(folders), len(each))])
            summaries.append(lines[key])
        return write_tables(folder, title, footnote, summaries, folds)

    for number, (row, settings) in enumerate([] if table_only else waiting, 1):
        seed, fold = settings.training.seed, settings.fold
        logger.info(
            "Run %s of %s: %s, seed %s%s", number, len(waiting), row.name, seed, f", fold {fold[0] + 1}" if fold else ""
        )
        _run(row, _settings(row, seed, fold, folder))  # anew, since its arguments set up the devices
        tabulate()
    logger.info("The table is in %s, as results.md, results.csv and results.png.", folder)
    return tabulate()


def _settings(row: Row, seed: int, fold: tuple[int, int] | None, folder: Path) -> Settings:
    """Every seed gets the same splits and subsets, so that the runs are tested on the same posts."""
    own = {
        "seed": seed,
        "output_dir": str(
            folder / row.folder / (f"seed-{seed}-fold-{fold[0] + 1}-of-{fold[1]}" if fold else f"seed-{seed}")
        ),
    }
    try:
        settings = settings_from({**row.flags, **own})
    except InputError as error:
        raise InputError(f"{row.name}: {error}") from None
    settings.split_seed, settings.fold = row.flags.get("data_seed", 42), fold
    settings.values["baseline"] = row.baseline
    return settings


def _folder(settings: Settings) -> Path:
    return Path(str(settings.training.output_dir))


def _is_finished(row: Row, settings: Settings) -> bool:
    folder = _folder(settings)
    if not (folder / RESULTS_FILE).exists():
        return False
    if changed := changed_settings(folder, settings):
        raise InputError(
            f"{folder} holds a run of {row.name} with other values of {', '.join(changed[:8])}, and a table must not "
            "mix them. Choose another --output_dir, or delete that run."
        )
    return True


def _run(row: Row, settings: Settings) -> None:
    with redirect_stdout(sys.stderr):
        if row.baseline not in LINEAR:
            timed = partial(FilmSarcTrainer, callbacks=[_StepTimer()])
            train(settings, partial(build_baseline, row.baseline) if row.baseline else assemble, timed)
        else:
            try:
                fit_linear(str(row.baseline), settings)
            except InputError as error:  # nobody asked for this row, and a table may have no pictures or no words
                logger.warning("%s is not run. %s", row.name, first_line(error))
    gc.collect()
    release_freed_memory()


class _StepTimer(TrainerCallback):
    """Notes the time of an epoch's training steps, without validation and saving. It is right after a resume too."""

    def __init__(self) -> None:
        self.seconds, self.epochs, self.since = 0.0, 0.0, (0.0, 0.0)

    def on_epoch_begin(self, args: TrainingArguments, state: TrainerState, control: object, **_: Any) -> None:
        self.since = time.perf_counter(), state.epoch or 0.0

    on_evaluate = on_save = on_epoch_begin

    def on_step_end(self, args: TrainingArguments, state: TrainerState, control: object, **_: Any) -> None:
        self.seconds += time.perf_counter() - self.since[0]
        self.epochs += (state.epoch or 0.0) - self.since[1]
        self.on_epoch_begin(args, state, control)

    def on_epoch_end(self, args: TrainingArguments, state: TrainerState, control: object, **_: Any) -> None:
        if self.epochs:
            write_json(Path(str(args.output_dir), TIMING_FILE), {"epoch_seconds": self.seconds / self.epochs})
