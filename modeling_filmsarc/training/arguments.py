"""The training arguments: transformers' own, with the paper's values as defaults, and those of our recipe."""

import logging
import math
import multiprocessing
import os
from copy import copy
from dataclasses import dataclass, fields
from typing import Any, Self

from transformers import TrainingArguments

from ..errors import ArgumentError
from ..inference.hardware import count_threads, has_accelerator, has_native_bfloat16, has_native_float16
from ..switches import option

logger = logging.getLogger(__name__)

CLASS_WEIGHTS = ("none", "balanced")


@dataclass
class FilmSarcTrainingArguments(TrainingArguments):
    """`TrainingArguments` with the settings of filmsarc's recipe. The defaults are the paper's.

    Args:
        output_dir: The folder for checkpoints.
        learning_rate: The rate of the text encoders. FiLM, the head and the vision model have rates of their own.
        kwargs: Any other field of this class or of `TrainingArguments`. docs/flags.md lists them.

    Example:
        >>> from modeling_filmsarc import FilmSarcTrainingArguments
        >>> FilmSarcTrainingArguments("runs/mine", lora_rank=8, use_cpu=True).film_learning_rate
        0.0003
    """

    learning_rate: float = option(1e-6, "The learning rate of the text encoders' top layer. 0 freezes them.")
    weight_decay: float = option(1e-2, "The weight decay of all but FiLM.")
    warmup_steps: float = option(0.1, "The number of warm-up steps or, below 1, their fraction.")
    num_train_epochs: float = option(15, "The number of epochs.")
    per_device_train_batch_size: int = option(32, "The batch size on each device in training.")
    per_device_eval_batch_size: int = option(32, "The batch size on each device in evaluation.")
    train_sampling_strategy: str = option("group_by_length", "group_by_length, random or sequential.")

    film_learning_rate: float = option(3e-4, "The learning rate of the FiLM generator and network.")
    head_learning_rate: float = option(1e-4, "The learning rate of co-attention and the classifier.")
    vision_learning_rate: float = option(1e-6, "The learning rate of the vision model.")
    layer_decay: float = option(1.0, "Each layer of a text encoder learns at this fraction of the rate above it.")
    film_weight_decay: float = option(1e-5, "The weight decay of FiLM.")
    class_weight: str = option("none", "balanced gives each label the same total weight.", choices=CLASS_WEIGHTS)
    augment: bool = option(True, "Crop each image at random, and jitter its colours.")
    freeze_vision: bool = option(False, "Train on the vision model's cached features, without augmentation.")
    tune_vision_layers: int | None = option(None, "Train only this many of the vision model's last layers.")
    calibrate: bool = option(True, "Fit the temperature and the threshold on validation.")
    expected_share: float | None = option(None, "Calibrate for this prevalence of sarcasm. The threshold is then 0.5.")
    lora_rank: int = option(0, "Train LoRA adapters of this rank, instead of the text encoders' weights.")
    lora_layers: int | None = option(None, "Only this many of the top layers get adapters.")
    fit_tagger: bool = option(True, "Fit the tagger to the training posts' attributes.")
    tagger_pictures: int | None = option(None, "Fit the tagger on a random subset of this many images.")
    as_writing: float = option(0.0, "The fraction of text-only posts that are shown as the OCR text of an image.")
    add_marks: float = option(0.0, "The fraction of posts that get a sarcasm tag and the label sarcastic.")
    context_dropout: float = option(0.2, "The fraction of contexts that training hides.")
    dataset_bias: bool = option(False, "Give each dataset its own bias in training.")

    def __post_init__(self) -> None:
        self.validate_recipe()
        super().__post_init__()

    @classmethod
    def from_arguments(cls, args: TrainingArguments, **recipe: Any) -> Self:
        """Return a copy of any `TrainingArguments` with these settings of the recipe."""
        converted: Any = copy(args)
        if not isinstance(args, cls):
            converted.__class__ = cls
        vars(converted).update(recipe)
        converted.validate_recipe()
        return converted

    def validate_recipe(self) -> None:
        share, layers = self.expected_share, self.lora_layers
        rules = {
            "class_weight": (self.class_weight in CLASS_WEIGHTS, " or ".join(CLASS_WEIGHTS)),
            "layer_decay": (0 < self.layer_decay <= 1, "above 0 and at most 1"),
            "expected_share": (
                share is None or (self.calibrate and 0 < share < 1),
                "between 0 and 1, with `calibrate`",
            ),
            "lora_layers": (layers is None or (self.lora_rank and layers > 0), "above 0, with a `lora_rank`"),
            "tagger_pictures": (self.tagger_pictures is None or self.tagger_pictures > 0, "above 0"),
            "as_writing": (0 <= self.as_writing <= 0.5, "from 0 to 0.5"),
            "add_marks": (0 <= self.add_marks <= 0.5, "from 0 to 0.5"),
            "context_dropout": (0 <= self.context_dropout <= 1, "from 0 to 1"),
        }
        for name in (field.name for field in fields(self)):
            if name.endswith(("learning_rate", "weight_decay", "lora_rank", "tune_vision_layers")):
                rules[name] = (0 <= (getattr(self, name) or 0) < math.inf, "0 or more")
        for name, (is_valid, expected) in rules.items():
            if not is_valid:
                raise ArgumentError(f"`{name}` must be {expected}, not {getattr(self, name)}.")

    def use_one_gpu(self) -> None:
        """Limit the Trainer to one GPU, since this model cannot use `nn.DataParallel`."""
        if self.n_gpu > 1:
            logger.warning("Using one of the %s GPUs. To use all, start with `accelerate launch`.", self.n_gpu)
            self._n_gpu = 1  # there is no public way, and the Trainer does the same for a model that spans GPUs


RECIPE_FIELDS = FilmSarcTrainingArguments.__dataclass_fields__.keys() - TrainingArguments.__dataclass_fields__.keys()


def dependent_defaults(given: dict[str, Any]) -> dict[str, Any]:
    """Return the defaults that depend on this machine, or on the arguments that are given."""
    use_cpu = given.get("use_cpu", not has_accelerator() or os.environ.get("ACCELERATE_USE_CPU", "").lower() == "true")
    has_precision = given.get("fp16") or os.environ.get("ACCELERATE_MIXED_PRECISION", "no") != "no"
    evaluation = given.get("eval_strategy", "epoch")
    saving = given.get("save_strategy", "epoch" if evaluation == "no" else evaluation)
    # On a CPU, workers would take the cores from the model. Spawned ones would import torch anew for each pass.
    has_workers = not use_cpu and multiprocessing.get_all_start_methods()[0] == "fork"
    defaults = {
        "eval_strategy": "steps" if saving == "steps" else "epoch",
        "save_strategy": saving,
        "save_total_limit": 1,  # the best checkpoint is kept too
        "load_best_model_at_end": evaluation != "no" and saving != "no",
        "metric_for_best_model": "f1",
        "logging_steps": 50,
        "use_cpu": use_cpu,
        "bf16": not has_precision and has_native_bfloat16(use_cpu),
        "dataloader_num_workers": min(8, count_threads() // 2) if has_workers else 0,
        "ddp_find_unused_parameters": False,
        "ddp_timeout": 24 * 3600,  # the other processes wait while the first downloads the images
    }
    if not (use_cpu or has_precision or "bf16" in given or defaults["bf16"]) and has_native_float16():
        defaults["fp16"] = True
    if saving == "steps":
        defaults["eval_steps"] = defaults["save_steps"] = given.get("save_steps", given.get("eval_steps", 500))
    return defaults
