"""What the commands' argument parsers have in common."""

import argparse
from typing import Any

from transformers import HfArgumentParser

from .errors import InputError


class Parser(HfArgumentParser):
    """Takes flags from dataclasses, and reports a wrong one in a line, without a usage that may run to pages."""

    def __init__(self, command: str, description: str, *dataclasses: Any, **kwargs: Any) -> None:
        super().__init__(
            list(dataclasses),
            prog=f"filmsarc {command}",
            description=description,
            allow_abbrev=False,
            formatter_class=argparse.HelpFormatter,
            **kwargs,
        )

    def error(self, message: str) -> Any:
        raise InputError(f"{message}. See --help.")

    def parse(self, argv: list[str]) -> Any:
        """Flags and positional arguments in any order."""
        return self.parse_intermixed_args(argv)


def probability(text: str) -> float:
    try:
        value = float(text)
    except ValueError:
        value = -1
    if not 0 <= value <= 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number from 0 to 1, such as 0.4")
    return value


def count(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 1")
    return int(text)
