"""The flags of `filmsarc train`. The command line wins over a YAML file, and that wins over the preset."""

import argparse
import json
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, NoReturn

import yaml
from transformers import HfArgumentParser, Trainer
from transformers.integrations import get_available_reporting_integrations

from ..configuration_filmsarc import POOLINGS, FilmSarcConfig
from ..data.loading import check_options
from ..data.registry import DATASET_HELP, DataOptions
from ..data.word_vectors import check_word_vectors
from ..errors import ArgumentError, first_line
from ..evaluation.metrics import METRICS
from ..inference.checkpoint import Checkpoint
from ..platforms.reader import recognize
from ..switches import ModelSwitches, option
from ..text import CLEANINGS
from .arguments import FilmSarcTrainingArguments, dependent_defaults
from .presets import PRESETS, default_cleaning, default_preset, preset_values

MAX_EPOCHS = 12  # to which --min_steps may lengthen a run
FILM_SIZES = ("film_blocks", "film_channels", "film_head_channels", "film_output_size")


@dataclass
class DataArguments(DataOptions):
    dataset: list[str] = option(["demo"], f"One or more of: {DATASET_HELP}")
    repeats: list[int] | None = option(None, "For each dataset, how often an epoch shows its training posts.")
    max_train_samples: int | None = option(None, "Train on a seeded random subset of each dataset.")
    max_eval_samples: int | None = option(None, "The same for validation and for test.")


@dataclass
class ModelArguments(ModelSwitches):
    """The architecture of a new model. A checkpoint that is fine-tuned keeps its own."""

    text_model: str = option("FacebookAI/roberta-base", "A BERT-like encoder: a Hub id, a folder, or tiny.")
    text_layers: int | None = option(1, "The number of its layers that read the text, or all.")
    attribute_layers: int | None = option(None, "The layers of the attributes' own encoder. By default, all.")
    shared_encoder: bool = option(False, "The text encoder also reads the attributes, as a second sentence.")
    scaled_coattention: bool = option(False, "Keep co-attention's tanh from saturating, and average its output.")
    vision_model: str = option("microsoft/resnet-50", "A ResNet, SigLIP, CLIP or ViT: a Hub id, a folder, or tiny.")
    agreement: bool = option(True, "With SigLIP or CLIP, add the view of how well text and image agree.")
    picture_dropout: float = option(0.0, "The fraction of images that training hides. Above 0, a post may lack one.")
    word_vectors: str = option("glove", "For the GRU: glove (from the Hub), a text or zip file, or none.")
    text_cleaning: str = option("light", "How texts are cleaned. For MMSD, benchmark.", choices=list(CLEANINGS))
    pooling: str = option("cls", "The text's vector in the fusion.", choices=POOLINGS)
    passage_tokens: int = option(0, "Above 0, score a longer text in passages of this many tokens.")
    image_size: int = option(224, "The side of the square that a ResNet reads.")
    word_size: int = option(FilmSarcConfig.word_size, "The size of word vectors that start at random.")
    gru_size: int = option(FilmSarcConfig.gru_size, "The hidden size of the GRU.")
    film_blocks: int = option(FilmSarcConfig.film_blocks, "The number of FiLMed blocks.")
    film_channels: int = option(FilmSarcConfig.film_channels, "The channels in each block.")
    film_head_channels: int = option(FilmSarcConfig.film_head_channels, "The channels that are pooled after them.")
    film_output_size: int = option(FilmSarcConfig.film_output_size, "The size of the FiLM branch's output.")


@dataclass
class RunArguments:
    preset: str = option("paper", "Defaults for the other flags. The dataset chooses one.", choices=list(PRESETS))
    model_name_or_path: str | None = option(None, "A checkpoint to fine-tune, such as starter.")
    fine_tuning: str = option(
        "auto",
        "head fits only a correction of the last layer. auto does so for few labels.",
        choices=("auto", "head", "full"),
    )
    with_film: bool = option(False, "Add the FiLM branch to a model that has none.")
    min_steps: int = option(0, f"Add epochs, up to {MAX_EPOCHS}, until a small dataset gives this many steps.")
    min_batch_size: int | None = option(None, "To reach --min_steps, first shrink the batches down to this size.")
    test: bool = option(True, "Test the model. --no_test reports on validation instead, for tuning.")
    overwrite_output_dir: bool = option(False, "Replace the run that is in --output_dir.", aliases=["--overwrite"])
    keep_checkpoints: bool = option(False, "Keep the checkpoint-N folders after the run has finished.")


ARGUMENT_CLASSES: tuple[Any, ...] = (DataArguments, ModelArguments, RunArguments, FilmSarcTrainingArguments)
MODEL_FLAGS = {field.name for field in fields(ModelArguments)} - {"text_cleaning"}
# Any other flag concerns gradient steps, which a head correction does not take.
_HEAD_FLAGS = {
    *(field.name for field in fields(DataArguments) if field.name != "repeats"),
    *("model_name_or_path", "fine_tuning", "text_cleaning", "test", "output_dir", "overwrite_output_dir"),
    *("seed", "data_seed", "calibrate", "expected_share", "class_weight", "use_cpu", "bf16", "fp16"),
    *("per_device_eval_batch_size", "disable_tqdm", "log_level", "report_to", "run_name"),
}
_POSITIVE_FLAGS = (
    *("text_layers", "attribute_layers", "word_size", "gru_size", *FILM_SIZES, "min_batch_size", "num_train_epochs"),
    *("max_train_samples", "max_eval_samples", "per_device_train_batch_size", "per_device_eval_batch_size"),
    "gradient_accumulation_steps",
)
_NEEDS_ALL_SCORES = "the metrics need all of a split's scores at once"
_REFUSED_VALUES = {
    ("push_to_hub", True): "that would upload unfinished checkpoints. Publish with `filmsarc push` afterwards",
    ("prediction_loss_only", True): _NEEDS_ALL_SCORES,
    ("batch_eval_metrics", True): _NEEDS_ALL_SCORES,
    ("eval_do_concat_batches", False): _NEEDS_ALL_SCORES,
}


@dataclass
class Settings:
    data: DataArguments
    model: ModelArguments
    run: RunArguments
    training: FilmSarcTrainingArguments
    given: dict[str, Any]  # the user's flags
    values: dict[str, Any]  # those, and all of our own defaults
    parent: Checkpoint | None  # the checkpoint that is fine-tuned
    split_seed: int | None = None  # a study fixes the splits, while the order of batches follows its seeds
    fold: tuple[int, int] | None = None  # which of how many folds is the test split

    @property
    def data_seed(self) -> int:
        seeds = (self.split_seed, self.training.data_seed, self.training.seed)
        return next(seed for seed in seeds if seed is not None)

    @property
    def output_dir(self) -> Path:
        return Path(str(self.training.output_dir))

    @property
    def gradient_flags(self) -> list[str]:
        return sorted(self.given.keys() - _HEAD_FLAGS)


class TrainingParser(HfArgumentParser):
    """Has no defaults, so that a preset can supply what the user has left out."""

    def __init__(self) -> None:
        super().__init__(
            list(ARGUMENT_CLASSES),
            prog="filmsarc train",
            usage="%(prog)s [FILE.yaml] [flags]",
            description="Train, keep the best epoch by validation F1, and test it once. See docs/flags.md.",
            allow_abbrev=False,
            formatter_class=argparse.HelpFormatter,
        )
        self.add_argument("file", nargs="?", help="A YAML file of flags.")

    def add_argument(self, *names: str, **options: Any) -> argparse.Action:
        options["default"] = argparse.SUPPRESS
        if "--text_layers" in names:
            options["type"] = _layer_count
        return super().add_argument(*names, **options)

    def error(self, message: str) -> NoReturn:
        raise ArgumentError(f"{message}. See --help.")


def parse_flags(argv: list[str]) -> dict[str, Any]:
    """Return only the flags that the user has set."""
    parser = TrainingParser()
    given = vars(parser.parse_args(argv))
    if "file" not in given and len(given.get("dataset", ())) > 1 and _holds_flags(Path(given["dataset"][-1])):
        given["file"] = given["dataset"].pop()
    if "file" not in given:
        return given
    from_file = parser.parse_args(to_argv(read_yaml(given.pop("file"))))
    return vars(from_file) | given


def own_defaults() -> dict[str, Any]:
    """Return the defaults of all flags that this package declares, before any preset."""
    defaults = {name: value for kind in ARGUMENT_CLASSES[:-1] for name, value in vars(kind()).items()}
    return defaults | {
        name: getattr(FilmSarcTrainingArguments, name) for name in FilmSarcTrainingArguments.__annotations__
    }


def make_settings(given: dict[str, Any]) -> Settings:
    datasets = given.get("dataset", ["demo"])
    parent = Checkpoint(given["model_name_or_path"]) if "model_name_or_path" in given else None
    preset = given.get("preset") or default_preset(datasets, parent)
    values = own_defaults() | dependent_defaults(given) | {"text_cleaning": default_cleaning(datasets)}
    values |= preset_values(preset, given, parent)
    values |= {"preset": preset, "output_dir": str(Path("runs", Path(datasets[0]).stem or "filmsarc"))}
    if parent:
        values["text_cleaning"] = None
    values |= given
    if values["picture_as_words"] and not values["with_film"]:
        values["without"] = [*values["without"], "film"]
    _check_values(values)

    try:
        data, model, run, training = (
            kind(**{field.name: values[field.name] for field in fields(kind) if field.name in values})
            for kind in ARGUMENT_CLASSES
        )
    except (ValueError, TypeError) as error:
        raise ArgumentError(" ".join(str(error).split())) from None
    model.validate_switches()
    values["without"] = model.without
    settings = Settings(data, model, run, training, given, values, parent)
    _check_fine_tuning(settings)
    _check_installed(training)
    check_options(datasets, data)
    training.use_one_gpu()
    return settings


def read_yaml(path: str) -> dict[Any, Any]:
    if not path.lower().endswith((".yaml", ".yml", ".json")):
        raise ArgumentError(f"{path} is not a YAML file of flags. To train on a table, write --dataset {path}.")
    try:
        values = yaml.safe_load(Path(path).read_bytes()) or {}
    except (OSError, yaml.YAMLError) as error:
        raise ArgumentError(f"Cannot read {path}: {' '.join(str(error).split())}") from None
    if not isinstance(values, dict):
        raise ArgumentError(f"{path} must hold lines such as `learning_rate: 1e-4`.")
    return values


def to_argv(values: dict[Any, Any]) -> list[str]:
    """Turn a YAML mapping into a command line, so that both are checked by the same rules."""
    argv = []
    for key, value in values.items():
        name = str(key).lstrip("-").lower()
        if value is False and name.endswith(("_strategy", "report_to")):  # YAML reads `no` as false
            value = "no"
        if name == "without" and isinstance(value, str):
            value = value.replace(",", " ").split()
        if isinstance(value, dict):
            value = json.dumps(value)
        if isinstance(value, list) and value:
            argv += [f"--{name}", *map(str, value)]
        elif value not in (None, []):
            argv.append(f"--{name}={value}")
    return argv


def _holds_flags(path: Path) -> bool:
    """A JSON file of flags is one object that names flags. Any other is a table."""
    if path.suffix.lower() != ".json" or not path.is_file():
        return path.suffix.lower() in (".yaml", ".yml")
    try:
        values = json.loads(path.read_bytes())
    except ValueError:
        return False
    flags = {field.name for kind in ARGUMENT_CLASSES for field in fields(kind)}
    return isinstance(values, dict) and bool(values.keys() & flags) and not recognize([values])


def _layer_count(text: str) -> int | None:
    if text.lower() != "all" and not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 1, or all")
    return int(text) if text.isdecimal() else None


def _check_values(values: dict[str, Any]) -> None:
    repeats, metric = values["repeats"], values["metric_for_best_model"]
    rules = {name: (values.get(name) is None or values[name] > 0, "above 0") for name in _POSITIVE_FLAGS}
    rules |= {name: (values[name] >= 0, "0 or more") for name in ("min_steps", "passage_tokens")}
    rules |= {name: (0 <= values.get(name, 0) < 2**32, "from 0 to 2**32 - 1") for name in ("seed", "data_seed")}
    rules |= {
        "picture_dropout": (0 <= values["picture_dropout"] < 1, "from 0 to below 1"),
        "image_size": (values["image_size"] >= 32, "32 or more"),
        "metric_for_best_model": (metric.removeprefix("eval_") in (*METRICS, "loss"), f"loss, {', '.join(METRICS)}"),
        "dataset": (len(set(values["dataset"])) == len(values["dataset"]), "a list without repeats (see --repeats)"),
        "repeats": (
            not repeats or (len(repeats) == len(values["dataset"]) and min(repeats) > 0),
            "a count for each dataset",
        ),
    }
    for name, (is_valid, expected) in rules.items():
        if not is_valid:
            raise ArgumentError(f"--{name} must be {expected}, not {values[name]}.")
    if values["min_batch_size"] and not values["min_steps"]:
        raise ArgumentError("--min_batch_size serves to reach --min_steps, which is 0 for this run.")
    for first, second in (("shared_encoder", "attribute_layers"), ("freeze_vision", "tune_vision_layers")):
        if values[first] and values[second]:
            raise ArgumentError(f"--{first} and --{second} rule each other out.")
    if "film" in values["without"] and (values["with_film"] or values["tune_vision_layers"]):
        raise ArgumentError("--with_film and --tune_vision_layers are for a model with FiLM.")
    for (name, value), reason in _REFUSED_VALUES.items():
        if values.get(name) is value:
            raise ArgumentError(f"--{name} cannot be {str(value).lower()}: {reason}.")
    check_word_vectors(values["word_vectors"])


def _check_fine_tuning(settings: Settings) -> None:
    parent, run = settings.parent, settings.run
    if not parent:
        if run.fine_tuning != "auto":
            raise ArgumentError("--fine_tuning needs --model_name_or_path.")
        return
    allowed = {"vision_model", "agreement", *FILM_SIZES} if run.with_film else set()
    if fixed := sorted(settings.given.keys() & MODEL_FLAGS - allowed):
        raise ArgumentError(f"--{fixed[0]} cannot be set with --model_name_or_path: a checkpoint keeps its own.")
    if run.with_film and parent.scoring_config.has_film:
        raise ArgumentError(f"{parent.name} has FiLM already. Leave out --with_film.")
    if run.fine_tuning == "head" and settings.gradient_flags:
        raise ArgumentError(
            f"--fine_tuning head takes no gradient steps, so --{settings.gradient_flags[0]} has no use."
        )


def _check_installed(args: FilmSarcTrainingArguments) -> None:
    """Raise `ArgumentError` if the optimizer or a tracker is unknown or not installed."""
    if missing := set(args.report_to or ()) - set(get_available_reporting_integrations()):
        raise ArgumentError(f"--report_to {', '.join(sorted(missing))} is unknown, or its package is not installed.")
    try:
        Trainer.get_optimizer_cls_and_kwargs(args)
    except (ImportError, ValueError) as error:
        raise ArgumentError(f"Cannot use this --optim: {first_line(error)}") from None
