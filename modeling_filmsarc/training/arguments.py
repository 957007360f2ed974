"""The flags of `filmsarc train`. The command line wins over a YAML file, and that over the preset."""

import argparse
import json
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, Literal

import yaml
from transformers import TrainingArguments

from ..configuration_filmsarc import BRANCHES, GENERATORS, FilmSarcConfig, checked_branches
from ..data.arguments import DataArguments
from ..errors import InputError
from ..flags import Parser, count
from .checks import check_installed, check_values
from .presets import PRESETS, default_cleaning, default_preset, yielding
from .recipe import Recipe, training_defaults

MAX_EPOCHS = 12


def _flag(default: Any, text: str, **more: Any) -> Any:
    return field(default=default, metadata={"help": text, **more})


@dataclass
class ModelArguments:
    """The shape of a new model. A checkpoint that is fine-tuned keeps its own, but for a cleaning that is asked for."""

    without: list[str] = field(default_factory=list, metadata={"help": "Branches to leave out.", "choices": BRANCHES})
    text_model: str = _flag("FacebookAI/roberta-base", "A Hub id, a folder, tiny, tiny-bert or tiny-electra.")
    text_layers: int | None = _flag(1, "How many of its layers read the text, or all.")
    attribute_layers: int | None = _flag(None, "How many read the attributes. By default, all.")
    shared_encoder: bool = _flag(False, "The text's encoder reads the attributes too, as a second sentence.")
    scaled_coattention: bool = _flag(False, "Keep co-attention's tanh from saturating, and average its output.")
    vision_model: str = _flag("microsoft/resnet-50", "A ResNet or a SigLIP: a Hub id, a folder, or tiny.")
    agreement: bool = _flag(True, "With a SigLIP, add how well its text and picture embeddings agree to the fusion.")
    film_generator: str = _flag("gru", "What reads the text for FiLM.", choices=GENERATORS)
    picture_dropout: float = _flag(0.0, "The share of pictures hidden in training. Above 0, a post may lack one.")
    word_vectors: str = _flag("glove", "For the GRU: glove (from the Hub), a text or zip file, or none.")
    text_cleaning: Literal["benchmark", "light", "leaky"] = _flag("light", "benchmark for mmsd and mmsd2, else light.")
    image_size: int = _flag(224, "The side of the square that a ResNet reads.")
    word_size: int = _flag(FilmSarcConfig.word_size, "The length of word vectors that start at random.")
    gru_size: int = _flag(FilmSarcConfig.gru_size, "The width of the GRU.")
    film_blocks: int = _flag(FilmSarcConfig.film_blocks, "The number of FiLMed blocks.")
    film_channels: int = _flag(FilmSarcConfig.film_channels, "The channels in each.")
    film_head_channels: int = _flag(FilmSarcConfig.film_head_channels, "The channels that are pooled after them.")
    film_output_size: int = _flag(FilmSarcConfig.film_output_size, "The length of the FiLM branch's output.")


@dataclass
class RunArguments:
    preset: str = _flag(
        "paper", "Defaults for other flags: tiny for demo, paper for mmsd, else siglip.", choices=list(PRESETS)
    )
    model_name_or_path: str | None = _flag(None, "A checkpoint to fine-tune.")
    min_steps: int = _flag(0, f"Add epochs, up to {MAX_EPOCHS}, until a small dataset gives this many steps.")
    max_train_samples: int | None = _flag(None, "Train on a seeded random subset.")
    max_eval_samples: int | None = _flag(None, "The same for validation and for test.")
    overwrite_output_dir: bool = _flag(False, "Replace the run that is in --output_dir.")
    keep_checkpoints: bool = _flag(False, "Keep the checkpoint-N folders after the run has finished.")


@dataclass
class Settings:
    data: DataArguments
    model: ModelArguments
    run: RunArguments
    recipe: Recipe
    training: TrainingArguments
    values: dict[str, Any]  # every flag that has a value of ours or of the user's
    split_seed: int | None = None  # a study fixes the splits and subsets, while the order of batches follows its seeds

    @property
    def data_seed(self) -> int:
        if self.split_seed is not None:
            return self.split_seed
        return self.training.seed if self.training.data_seed is None else self.training.data_seed


_OURS = (DataArguments, ModelArguments, RunArguments, Recipe)


def plain_defaults() -> dict[str, Any]:
    """Our own flags' values before any preset. A new flag's must be what earlier releases did without it."""
    return {name: value for kind in _OURS for name, value in vars(kind()).items()}


def parse_settings(argv: list[str]) -> Settings:
    return settings_from(given_flags(argv))


def settings_from(given: dict[str, Any]) -> Settings:
    dataset = given.get("dataset", "demo")
    fixed = [f"--{one.name}" for one in fields(ModelArguments) if one.name in given.keys() - {"text_cleaning"}]
    if fixed and "model_name_or_path" in given:
        raise InputError(f"{', '.join(fixed)} cannot be set with --model_name_or_path: a checkpoint keeps its own.")
    preset = given.get("preset") or default_preset(dataset, given.get("model_name_or_path"))
    values = {
        **plain_defaults(),
        **training_defaults(given),
        **yielding(PRESETS[preset], given),
        "preset": preset,
        "text_cleaning": None if "model_name_or_path" in given else default_cleaning(dataset),
        "output_dir": str(Path("runs") / (Path(dataset).stem or "filmsarc")),
        **given,
    }
    values["without"] = checked_branches(values["without"])
    check_values(values)
    parts: list[Any] = []
    for kind in (*_OURS, TrainingArguments):
        try:
            parts.append(kind(**{one.name: values[one.name] for one in fields(kind) if one.name in values}))
        except (ValueError, TypeError) as error:
            raise InputError(" ".join(str(error).split())) from None
    check_installed(parts[-1])
    return Settings(*parts, values)  # type: ignore[call-arg]


def given_flags(argv: list[str]) -> dict[str, Any]:
    """Only what the user has set, with the right types."""
    description = (
        "Train, keep the best epoch by validation F1, and test it once. A YAML file may hold any flag. "
        "The defaults are in docs/commands.md; those that transformers' own help names below may not apply."
    )
    parser = Parser("train", description, *_OURS, TrainingArguments, usage="%(prog)s [FILE.yaml] [flags]")
    parser.add_argument("file", nargs="?", help="A YAML file of flags.")
    for action in parser._actions:
        action.default = argparse.SUPPRESS
        if action.dest == "text_layers":
            action.type = _layers
    given = vars(parser.parse_args(argv))
    if "file" not in given:
        return given
    return {**vars(parser.parse_args(as_flags(read_yaml(given.pop("file"))))), **given}


def _layers(text: str) -> int | None:
    return None if text.lower() == "all" else count(text)


def read_yaml(path: str) -> dict[Any, Any]:
    if not path.lower().endswith((".yaml", ".yml", ".json")):
        raise InputError(f"{path} is not a YAML file of flags. To train on a table, write --dataset {path}.")
    try:
        values = yaml.safe_load(Path(path).read_bytes()) or {}
    except (OSError, yaml.YAMLError) as error:
        raise InputError(f"Cannot read {path}: {' '.join(str(error).split())}") from None
    if not isinstance(values, dict):
        raise InputError(f"{path} must hold lines such as `learning_rate: 1e-4`.")
    return values


def as_flags(values: dict[Any, Any]) -> list[str]:
    """A YAML mapping as a command line, so that both are checked by the same rules."""
    flags = []
    for key, value in values.items():
        name = str(key).lstrip("-").lower()
        if value is False and name.endswith(("_strategy", "report_to")):  # YAML reads `no` as false
            value = "no"
        if name == "without" and isinstance(value, str):
            value = value.replace(",", " ").split()
        if isinstance(value, list):
            flags += [f"--{name}", *map(str, value)] if value else []
        elif value is not None:
            flags.append(f"--{name}={json.dumps(value) if isinstance(value, dict) else value}")
    return flags
