"""The paper's training settings: our defaults for `TrainingArguments`, and those that it has no field for."""

import os
from dataclasses import dataclass, field
from typing import Any, Literal

from .hardware import has_accelerator, native_bfloat16


@dataclass
class Recipe:
    film_learning_rate: float = field(default=3e-4, metadata={"help": "The rate of the FiLM generator and network."})
    head_learning_rate: float = field(default=1e-4, metadata={"help": "The rate of co-attention and the classifier."})
    vision_learning_rate: float = field(default=1e-6, metadata={"help": "The rate of the vision model."})
    layer_decay: float = field(
        default=1.0, metadata={"help": "Each layer of a text encoder learns at this share of the rate above it."}
    )
    film_weight_decay: float = field(default=1e-5, metadata={"help": "Replaces --weight_decay for FiLM."})
    class_weight: Literal["none", "balanced"] = field(
        default="none", metadata={"help": "balanced gives each label the same total weight in the loss."}
    )
    augment: bool = field(default=True, metadata={"help": "Random crop, brightness, contrast and saturation."})
    freeze_vision: bool = field(
        default=False, metadata={"help": "Train on the vision model's cached features. This gives up augmentation."}
    )
    tune_vision_layers: int | None = field(default=None, metadata={"help": "Only so many of its last layers learn."})
    calibrate: bool = field(default=True, metadata={"help": "Fit the temperature and the threshold on validation."})


def training_defaults(given: dict[str, Any]) -> dict[str, Any]:
    """Our values for `TrainingArguments`. Some depend on those that the user has `given`."""
    use_cpu = given.get("use_cpu", not has_accelerator() or os.environ.get("ACCELERATE_USE_CPU", "").lower() == "true")
    precision_is_chosen = given.get("fp16") or os.environ.get("ACCELERATE_MIXED_PRECISION", "no") != "no"
    strategy = given.get("eval_strategy", "epoch")
    saving = given.get("save_strategy", "epoch" if strategy == "no" else strategy)
    defaults = {
        "learning_rate": 1e-6,
        "weight_decay": 1e-2,
        "warmup_steps": 0.1,
        "num_train_epochs": 15,
        "per_device_train_batch_size": 32,
        "per_device_eval_batch_size": 32,
        "train_sampling_strategy": "group_by_length",
        "eval_strategy": "steps" if saving == "steps" else "epoch",
        "save_strategy": saving,
        "save_total_limit": 1,  # the best is kept too
        "load_best_model_at_end": strategy != "no" and saving != "no",
        "metric_for_best_model": "f1",
        "logging_steps": 50,
        "use_cpu": use_cpu,
        "bf16": not precision_is_chosen and native_bfloat16(use_cpu),
        # On a CPU, workers would take the cores from the model.
        "dataloader_num_workers": 0 if use_cpu else min(8, (os.cpu_count() or 1) // 2),
        "ddp_find_unused_parameters": False,
    }
    if saving == "steps":
        defaults["eval_steps"] = defaults["save_steps"] = given.get("save_steps", given.get("eval_steps", 500))
    return defaults
