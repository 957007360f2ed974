"""A run's callbacks: its progress bar, early stopping, and the experiment trackers."""

import logging
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from tqdm.auto import tqdm
from transformers import PrinterCallback, ProgressCallback, Trainer, TrainerCallback, TrainerControl, TrainerState
from transformers.integrations import get_reporting_integration_callbacks

from ..tables.cells import unique_name

logger = logging.getLogger(__name__)

_PRECISIONS = {"no": "float32", "bf16": "bfloat16", "fp16": "float16"}


class RunProgress(TrainerCallback):
    """Shows one bar, and a line for each validation."""

    def __init__(self, mixed_precision: str) -> None:
        self.precision = _PRECISIONS.get(mixed_precision, mixed_precision)

    @classmethod
    def install(cls, trainer: Trainer) -> None:
        trainer.remove_callback(PrinterCallback)
        trainer.remove_callback(ProgressCallback)
        if trainer.args.should_log:
            trainer.add_callback(cls(trainer.accelerator.mixed_precision))

    def on_train_begin(self, args: Any, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        processes = f" in each of {args.world_size} processes" if args.world_size > 1 else ""
        tqdm.write(f"Training on {args.device}{processes}, in {self.precision}.", sys.stderr)
        self.bar = tqdm(
            desc="Training",
            total=state.max_steps,
            initial=state.global_step,
            unit=" steps",
            disable=args.disable_tqdm,
            mininterval=0.1 if sys.stderr.isatty() else 60,  # a log file keeps every redrawing
            maxinterval=60,
        )

    def on_step_end(self, args: Any, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        self.bar.update(state.global_step - self.bar.n)

    def on_evaluate(self, args: Any, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        metrics = {name.removeprefix("eval_"): value for name, value in kwargs["metrics"].items()}
        per_dataset = [name for name in metrics if name.endswith(" auc")]  # such as "tweets.csv auc"
        names = ["loss", "f1", "accuracy", "auc", *per_dataset]
        values = "  ".join(f"{name} {metrics[name]:.4f}" for name in names)
        tqdm.write(f"Epoch {state.epoch or 0:.3g}, validation: {values}", sys.stderr)

    def on_train_end(self, args: Any, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        self.bar.close()


class StopWhenPerfect(TrainerCallback):
    """Stops when the validation metric reaches 1, since no later epoch could replace that one as the best."""

    def on_save(self, args: Any, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        if args.greater_is_better and state.best_metric == 1 and state.global_step < state.max_steps:
            logger.info("No later epoch can beat this validation %s, so training ends.", args.metric_for_best_model)
            control.should_training_stop = True


class DeferredTrackers:
    """Keeps the experiment trackers open after training, until they have the test results too."""

    def __init__(self, trainer: Trainer) -> None:
        self.trainer = trainer
        self.deferred: list[Callable[[], Any]] = []
        tracker_classes = tuple(get_reporting_integration_callbacks(trainer.args.report_to))
        for callback in trainer.callback_handler.callbacks:
            if isinstance(callback, tracker_classes):
                # Patch the instance, so that the Trainer's own call only queues the real one.
                vars(callback)["on_train_end"] = partial(self._defer, callback.on_train_end)

    def finish(self, results: dict[str, Any]) -> None:
        numbers = {name: value for name, value in results.items() if isinstance(value, int | float)}
        suffixes: list[str] = []
        for dataset, metrics in results.get("datasets", {}).items():
            suffixes.append(unique_name(Path(dataset).stem, suffixes))
            numbers |= {f"{name}_{suffixes[-1]}": value for name, value in metrics.items()}
        self.trainer.log(numbers)
        for on_train_end in self.deferred:
            on_train_end()

    def _defer(self, on_train_end: Callable[..., Any], *args: Any, **kwargs: Any) -> None:
        self.deferred.append(partial(on_train_end, *args, **kwargs))
