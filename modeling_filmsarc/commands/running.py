"""What every command runs inside: its streams, its logging, and one line in place of a traceback."""

import importlib
import io
import logging
import os
import sys
import warnings

import transformers
from huggingface_hub.utils import are_progress_bars_disabled, enable_progress_bars
from safetensors import SafetensorError

from ..errors import InputError


def run(command: str, argv: list[str]) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", newline="")  # posts come out verbatim, whatever the locale
    logging.basicConfig(format="%(message)s")
    logging.getLogger("modeling_filmsarc").setLevel(logging.INFO)
    shows_transfers = not are_progress_bars_disabled()
    transformers.logging.disable_progress_bar()  # for loading and writing weights; it silences the Hub's bars too
    if shows_transfers:
        enable_progress_bars()
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: print(f"Warning: {message}", file=sys.stderr)
            return importlib.import_module(f".{command}", __package__).main(argv)
    except BrokenPipeError:  # as in `filmsarc predict ... | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (InputError, OSError, SafetensorError) as error:
        print(f"filmsarc {command}: {error}", file=sys.stderr)
        return 2
