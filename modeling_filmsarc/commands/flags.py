"""What the commands' argument parsers have in common."""

import argparse
import glob
import os
from dataclasses import fields
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NoReturn, TypeVar

from ..data.registry import DATASET_HELP, DATASETS
from ..errors import ArgumentError, DependencyError, OutputError
from ..inference.checkpoint import Checkpoint, shipped_folder
from ..inference.hardware import keep_freed_memory
from ..inference.predict import PredictJob
from ..post import FIELDS
from ..tables.inputs import INPUT_SUFFIXES, STANDARD_INPUT
from . import COMMANDS

T = TypeVar("T")
CHECKPOINT_HELP = "starter, fast, multilingual, a folder or a Hub id."
_PRECISIONS = {
    "int8": "Score in int8 on the CPU, without torch. On a CPU, this is the default for the shipped models' kind.",
    "float32": "Score in float32, which is the default otherwise.",
    "bf16": "Score in bfloat16, which is faster than float32 where the hardware has it.",
}
_CHECKPOINT_FILES = ("config.json", "*.safetensors", "*_settings.json")


class Parser(argparse.ArgumentParser):
    """Takes flags from dataclasses as `HfArgumentParser` does. Importing that would delay the first answer."""

    def __init__(self, command: str, *option_classes: Any, **kwargs: Any) -> None:
        super().__init__(prog=f"filmsarc {command}", description=f"{COMMANDS[command]}.", allow_abbrev=False, **kwargs)
        for field in (field for option_class in option_classes for field in fields(option_class)):
            options = dict(field.metadata)
            if field.type is bool:
                options |= {"type": boolean, "nargs": "?", "const": True}
            elif field.type == int | None:
                options["type"] = seed if field.name == "seed" else positive_int
            names = dict.fromkeys((f"--{field.name}", f"--{field.name.replace('_', '-')}"))
            self.add_argument(*names, default=field.default, **options)

    def error(self, message: str) -> NoReturn:
        raise ArgumentError(f"{message}. See --help.")

    def add_checkpoint(self) -> None:
        default = "By default the starter, and multilingual for posts that are not in English."
        self.add_argument("checkpoint", nargs="?", help=f"{CHECKPOINT_HELP} {default}")

    def add_datasets(self) -> None:
        self.add_argument("--dataset", nargs="+", required=True, help=f"One or more of: {DATASET_HELP}")

    def add_post(self) -> None:
        for name, description in FIELDS.items():
            self.add_argument(f"--{name}", help=f"{description}.")

    def add_device(self) -> None:
        self.add_argument("--device", help="Such as cpu, cuda or cuda:1. By default, an accelerator if there is one.")

    def add_hardware(self, batches: bool = True) -> None:
        if batches:
            self.add_argument("--batch_size", type=positive_int, default=32, help="This changes only the speed.")
        group = self.add_mutually_exclusive_group()
        for name, description in _PRECISIONS.items():
            group.add_argument(f"--{name}", action="store_const", const=name, dest="dtype", help=description)
        self.add_device()

    def add_threshold(self) -> None:
        description = "The probability from which a post is sarcastic. By default, the checkpoint's."
        self.add_argument("--threshold", type=probability, help=description)

    def add_output(self, description: str, default: str | None = None) -> None:
        self.add_argument("--output", type=Path, default=default, metavar="FILE", help=description)
        self.add_overwrite()

    def add_overwrite(self) -> None:
        self.add_argument("--overwrite", action="store_true", help="Replace a file even if it may hold your own work.")

    def add_json(self) -> None:
        self.add_argument("--json", action="store_true", help="Print the figures as JSON.")

    def add_groups(self, description: str) -> None:
        self.add_argument("--by", action="append", default=[], metavar="COLUMN", help=f"{description} Repeatable.")


def to_options(flags: argparse.Namespace, option_class: type[T]) -> T:
    names = [field.name for field in fields(option_class)]  # type: ignore[arg-type]
    return option_class(**{name: getattr(flags, name) for name in names})


def given_post(flags: argparse.Namespace) -> dict[str, str]:
    return {name: getattr(flags, name) for name in FIELDS if getattr(flags, name) is not None}


def make_job(flags: argparse.Namespace, checkpoint: Checkpoint) -> PredictJob:
    if not checkpoint.is_export and (flags.dtype or checkpoint.default_precision(flags.device)) != "int8":
        keep_freed_memory()  # ONNX Runtime has an allocator of its own
    return PredictJob(checkpoint, flags.device, flags.dtype, flags.batch_size, getattr(flags, "threshold", None))


def expand_wildcards(names: list[str]) -> list[str]:
    """Expand glob patterns in file names, since Windows' shells do not."""
    return [path for name in names for path in ([] if os.path.exists(name) else sorted(glob.glob(name))) or [name]]


def is_input(name: str) -> bool:
    """Tell the name of some posts from that of a checkpoint, which may be damaged or unfinished."""
    path = Path(name).expanduser()
    if path.is_dir():
        return not shipped_folder(name) and not any(any(path.glob(pattern)) for pattern in _CHECKPOINT_FILES)
    return name in (STANDARD_INPUT, *DATASETS) or path.is_file() or path.suffix.lower() in INPUT_SUFFIXES


def check_not_input(output: Path | None, *inputs: str) -> None:
    if output and output.exists() and any(output.resolve().is_relative_to(Path(name).resolve()) for name in inputs):
        raise OutputError("--output must not be the table that is read, nor a file in the folder that is read.")


def require_extra(extra: str, *packages: str) -> None:
    if missing := [name for name in packages if find_spec(name) is None]:
        raise DependencyError(f'This needs {", ".join(missing)}. In the checkout, run: pip install ".[{extra}]"')


def boolean(text: str) -> bool:
    if text.lower() not in ("yes", "true", "t", "y", "1", "no", "false", "f", "n", "0"):
        raise argparse.ArgumentTypeError(f"{text!r} is neither true nor false")
    return text.lower()[0] in "yt1"


def positive_int(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 1")
    return int(text)


def seed(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 0")
    return int(text)


def port(text: str) -> int:
    if not text.isdecimal() or int(text) > 65_535:
        raise argparse.ArgumentTypeError(f"{text!r} is not a port from 0 to 65535")
    return int(text)


def probability(text: str) -> float:
    if not 0 <= float(text) <= 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number from 0 to 1, such as 0.4")
    return float(text)
