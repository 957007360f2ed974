"""What a training run wrote about itself, less anything that names the machine that it ran on."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..training.run_folder import RESULTS_FILE, read_json, read_settings

# A list of what may be shown, since any other flag could hold a path or a secret.
_SHOWN = (
    *("preset", "num_train_epochs", "max_steps", "per_device_train_batch_size", "gradient_accumulation_steps"),
    *("learning_rate", "film_learning_rate", "head_learning_rate", "vision_learning_rate", "warmup_steps"),
    *("lr_scheduler_type", "weight_decay", "film_weight_decay", "class_weight", "augment", "bf16", "fp16", "seed"),
    *("freeze_vision", "tune_vision_layers", "picture_dropout", "max_train_samples", "max_eval_samples"),
    "layer_decay",
)


@dataclass
class Record:
    """All of it is empty for a model that was saved from Python."""

    settings: dict[str, Any]
    results: dict[str, Any]
    dataset: str | None  # demo, mmsd, mmsd2 or a Hub id; None for the user's own files
    base_models: list[str]

    def notices(self, processor: Any) -> list[str]:
        """What anyone must know before they trust a score."""
        notices = []
        if self.dataset == "demo":
            notices.append("This model was trained on the synthetic demo set. It knows nothing about real sarcasm.")
        if processor.text_cleaning == "leaky":
            notices.append(
                "This model was trained with leaky text cleaning. On MMSD that lets it read the label from stray "
                "spaces: its scores are inflated, and it finds almost no sarcasm in text that people type."
            )
        return notices


def read_record(checkpoint: Path) -> Record:
    settings = read_settings(checkpoint)
    return Record(
        {name: settings[name] for name in _SHOWN if settings.get(name) is not None},
        read_json(checkpoint / RESULTS_FILE) if (checkpoint / RESULTS_FILE).is_file() else {},
        settings.get("public_dataset"),
        settings.get("base_models", []),
    )
