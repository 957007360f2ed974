"""Presets: defaults for other flags, and nothing more. The flags' own defaults are the paper's."""

from typing import Any

from ..checkpoints import load_config
from ..data.mmsd import TEXT_FILES

PRESETS: dict[str, dict[str, Any]] = {
    "paper": {},
    "siglip": {
        "vision_model": "google/siglip-base-patch16-224",
        "text_layers": None,
        "shared_encoder": True,
        "scaled_coattention": True,
        "film_generator": "transformer",
        "picture_dropout": 0.1,
        "freeze_vision": True,
        "learning_rate": 1e-4,
        "layer_decay": 0.85,
        "vision_learning_rate": 1e-5,
        "num_train_epochs": 2,
        "min_steps": 150,
    },
    "tiny": {
        "text_model": "tiny",
        "vision_model": "tiny",
        "word_vectors": "none",
        "image_size": 56,
        "word_size": 64,
        "gru_size": 64,
        "film_channels": 32,
        "film_head_channels": 32,
        "film_output_size": 32,
        "learning_rate": 1e-3,
        "vision_learning_rate": 3e-4,
        "film_learning_rate": 3e-3,
        "head_learning_rate": 1e-4,  # any faster, and the tanh of co-attention saturates before it has learnt
        "num_train_epochs": 10,
        "per_device_train_batch_size": 64,
        "bf16": False,  # at this size, casting costs more than it saves
    },
}


def default_preset(dataset: str, checkpoint: str | None) -> str:
    """A checkpoint that is fine-tuned gets the rates of its own kind."""
    if checkpoint and load_config(checkpoint).film_generator == "transformer":
        return "siglip"
    return {"demo": "tiny", "mmsd": "paper"}.get(dataset, "paper" if checkpoint else "siglip")


def yielding(preset: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
    """The preset, less the values that would undo a flag of the user's."""
    undone_by = {
        "attribute_layers": "shared_encoder",
        "tune_vision_layers": "freeze_vision",
        "learning_rate": "layer_decay",
        "num_train_epochs": "min_steps",
        "max_steps": "min_steps",
    }
    return {name: value for name, value in preset.items() if name not in map(undone_by.get, given)}


def default_cleaning(dataset: str) -> str:
    return "benchmark" if dataset in TEXT_FILES else "light"
