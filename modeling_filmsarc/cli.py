"""The `filmsarc` command."""

import argparse
import importlib
import io
import logging
import os
import sys
import warnings

import transformers
from huggingface_hub.utils import are_progress_bars_disabled, enable_progress_bars

from . import __version__
from .errors import InputError

# Each command's module has a `main(argv)` that returns the exit status.
COMMANDS = {
    "train": ("training.run", "Train, keep the best epoch by validation F1, and test it once"),
    "predict": ("analysis.predict", "Score a table of posts, or one post"),
    "evaluate": ("analysis.evaluation", "Print a checkpoint's metrics on a dataset"),
    "audit": ("analysis.audit", "Find what gives a dataset's labels away, and what a model relies on"),
    "explain": ("analysis.explain", "Draw why a checkpoint judges one post as it does"),
    "study": ("analysis.study", "Train a grid of models over seeds, and tabulate them"),
    "dataset": ("data.export", "Write a dataset as Parquet, with its card"),
    "push": ("publishing.push", "Publish a checkpoint or a dataset to the Hub"),
    "export": ("publishing.export", "Write a checkpoint as ONNX"),
    "app": ("publishing.app", "Serve a page on which to try a checkpoint"),
}


def main(argv: list[str] | None = None) -> int:
    """Return 0 when all is well, 1 when some rows could not be scored, and 2 when the command could not run."""
    argv = sys.argv[1:] if argv is None else argv
    parser = argparse.ArgumentParser(prog="filmsarc", description="Tell whether a text with a picture is sarcastic.")
    parser.add_argument("--version", action="version", version=f"filmsarc {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, (_, summary) in COMMANDS.items():
        commands.add_parser(name, help=summary)
    command = parser.parse_args(argv[:1]).command

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", newline="")  # posts come out verbatim, whatever the locale
    logging.basicConfig(format="%(message)s")
    logging.getLogger(__package__).setLevel(logging.INFO)
    shows_transfers = not are_progress_bars_disabled()
    transformers.logging.disable_progress_bar()  # for loading and writing weights; it silences the Hub's bars too
    if shows_transfers:
        enable_progress_bars()
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: print(f"Warning: {message}", file=sys.stderr)
            return importlib.import_module(f".{COMMANDS[command][0]}", __package__).main(argv[1:])
    except BrokenPipeError:  # as in `filmsarc predict ... | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (InputError, OSError) as error:
        print(f"filmsarc {command}: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print(f"filmsarc {command}: interrupted", file=sys.stderr)
        return 130
