"""Presets: defaults for other flags, and nothing more. The flags' own defaults are the paper's."""

from collections.abc import Sequence
from typing import Any

from ..data.registry import DATASETS
from ..inference.checkpoint import SETTINGS_FILE, Checkpoint

_WHOLE_ENCODER = {
    "vision_model": "google/siglip-base-patch16-224",
    "text_layers": None,
    "shared_encoder": True,
    "scaled_coattention": True,
}
PRESETS: dict[str, dict[str, Any]] = {
    "paper": {},
    "siglip": {
        **_WHOLE_ENCODER,
        "film_generator": "transformer",
        "picture_dropout": 0.1,
        "freeze_vision": True,
        "learning_rate": 1e-4,
        "layer_decay": 0.85,
        "film_learning_rate": 1e-3,
        "vision_learning_rate": 1e-5,
        "num_train_epochs": 2,
        "min_steps": 150,
    },
    "starter": {
        **_WHOLE_ENCODER,
        "picture_as_words": True,
        "reads_writing": True,
        "pooling": "mean",
        "text_cleaning": "natural",
        "picture_dropout": 0.2,
        "as_writing": 0.15,
        "add_marks": 0.02,
        "fit_tagger": False,
        "lora_rank": 16,
        "learning_rate": 3e-4,
        "head_learning_rate": 3e-4,
        "num_train_epochs": 3,
        "per_device_train_batch_size": 16,
        "min_steps": 50,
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
LORA_VALUES = {"learning_rate": 3e-4, "layer_decay": 1.0}  # adapters start at zero, and need larger steps
# With --with_film, only the new branch and the head learn, on the vision model's cached features.
WITH_FILM_VALUES = {"film_generator": "transformer", "freeze_vision": True, "head_learning_rate": 1e-4}
FROZEN_TEXT_VALUES = {"learning_rate": 0.0, "lora_rank": 0}
# A flag of the user's, and the preset's value that would undo it.
_CONFLICTS = {
    "attribute_layers": "shared_encoder",
    "tune_vision_layers": "freeze_vision",
    "learning_rate": "layer_decay",
    "num_train_epochs": "min_steps",
    "max_steps": "min_steps",
}


def default_preset(datasets: Sequence[str], parent: Checkpoint | None = None) -> str:
    """A checkpoint that is fine-tuned gets the preset of its own kind. Otherwise the first dataset decides."""
    if parent is None:
        return DATASETS[datasets[0]].preset if datasets[0] in DATASETS else "siglip"
    trained_with = parent.read_record(SETTINGS_FILE).get("preset")
    if trained_with in PRESETS:
        return trained_with
    if parent.config.picture_as_words:
        return "starter"
    if parent.config.film_generator == "transformer":
        return "siglip"
    return "tiny" if parent.config.gru_size == PRESETS["tiny"]["gru_size"] else "paper"


def preset_values(name: str, given: dict[str, Any], parent: Checkpoint | None) -> dict[str, Any]:
    """Return the preset, without the values that would undo a given flag or do not fit the model."""
    values = dict(PRESETS[name])
    if given.get("with_film"):
        values |= WITH_FILM_VALUES
    if given.get("with_film") and parent and not given.keys() & {"learning_rate", "lora_rank", "lora_layers"}:
        values |= FROZEN_TEXT_VALUES
    if parent and parent.config.picture_as_words and parent.config.has_film:
        values["freeze_vision"] = True
    for flag in given.keys() & _CONFLICTS.keys():
        values.pop(_CONFLICTS[flag], None)
    switches = parent.config.switches if parent else values | given
    if not (switches.get("reads_writing") and switches.get("picture_as_words")):
        values.pop("as_writing", None)
    if given.get("lora_rank") and name != "tiny":
        values |= LORA_VALUES
    return values


def default_cleaning(datasets: Sequence[str]) -> str:
    return next(filter(None, (DATASETS[name].cleaning for name in datasets if name in DATASETS)), "light")
