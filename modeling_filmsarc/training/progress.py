"""What a run shows while it trains: one bar, and one line for each validation."""

import sys
from typing import Any

from tqdm.auto import tqdm
from transformers import (
    PrinterCallback,
    ProgressCallback,
    Trainer,
    TrainerCallback,
    TrainerControl,
    TrainerState,
    TrainingArguments,
)


def show_progress(trainer: Trainer) -> None:
    for callback in (PrinterCallback, ProgressCallback):
        trainer.remove_callback(callback)
    if trainer.args.should_log:
        trainer.add_callback(_Progress())


class _Progress(TrainerCallback):
    def on_train_begin(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        precision = "bfloat16" if args.bf16 else "float16" if args.fp16 else "float32"
        processes = f" in each of {args.world_size} processes" if args.world_size > 1 else ""
        tqdm.write(f"Training on {args.device}{processes}, in {precision}.", sys.stderr)
        self.bar = tqdm(
            desc="Training", total=state.max_steps, initial=state.global_step, unit=" steps", disable=args.disable_tqdm,
            mininterval=0.1 if sys.stderr.isatty() else 60, maxinterval=60,  # a log file keeps every redrawing
        )  # fmt: skip

    def on_step_end(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        self.bar.update(state.global_step - self.bar.n)

    def on_evaluate(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **given: Any) -> None:
        found = {name.removeprefix("eval_"): value for name, value in given["metrics"].items()}
        names = ["loss", "f1", "accuracy", "auc", *(name for name in found if name.endswith(" auc"))]
        values = "  ".join(f"{name} {found[name]:.4f}" for name in names)
        tqdm.write(f"Epoch {state.epoch or 0:.3g}, validation: {values}", sys.stderr)

    def on_train_end(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        self.bar.close()
