"""Presets: defaults for other flags, and nothing more. The flags' own defaults are the paper's."""

from typing import Any

from ..data.mmsd import TEXT_FILES

PRESETS: dict[str, dict[str, Any]] = {
    "paper": {},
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


def default_preset(dataset: str) -> str:
    return "tiny" if dataset == "demo" else "paper"


def default_cleaning(dataset: str) -> str:
    return "benchmark" if dataset in TEXT_FILES else "light"
