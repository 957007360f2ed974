"""The `filmsarc` command. Each subcommand is a module with `make_parser()` and `main(argv)`, imported on demand."""

import argparse
import importlib
import io
import logging
import os
import signal
import sys
import threading
import warnings

from .. import __version__
from ..errors import InputError, Message

COMMANDS = {
    "predict": "Score tables, exports or folders of posts, or one post",
    "report": "Estimate the prevalence of sarcasm in a scored table, and write a report",
    "pick": "Write a sheet of the scored posts that are most worth labelling",
    "explain": "Show why a model judges one post as it does",
    "app": "Serve the web app",
    "serve": "Serve the HTTP API",
    "train": "Train or fine-tune a model, and test it once",
    "evaluate": "Print a model's metrics on a dataset",
    "compare": "Test whether one checkpoint is better than another",
    "audit": "Find what leaks a dataset's labels, and what a model relies on",
    "study": "Train a grid of models over seeds, and tabulate the results",
    "dataset": "Write a dataset as Parquet, with its card",
    "push": "Publish a checkpoint or a dataset on the Hub",
    "export": "Export a checkpoint to ONNX",
}


def main(argv: list[str] | None = None) -> int:
    """Return 0 on success, 1 when some rows could not be scored, and 2 when the command could not run."""
    argv = sys.argv[1:] if argv is None else argv
    parser = argparse.ArgumentParser(prog="filmsarc", description="Tell whether a text with an image is sarcastic.")
    parser.add_argument("--version", action="version", version=f"filmsarc {__version__}")
    subparsers = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        subparsers.add_parser(name, help=summary)
    command = parser.parse_args(argv[:1]).command
    try:
        return run(command, argv[1:])
    except KeyboardInterrupt:
        message, status = "interrupted", 130
    except BrokenPipeError:  # as in `filmsarc predict ... | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except ModuleNotFoundError as error:
        advice = "A light environment only scores and serves an export. For all else, run `pip install .`"
        message, status = f"this needs {error.name}, which is not installed. {advice}", 2
    except InputError as error:
        message, status = error.message.render(name_flag), 2
    except OSError as error:
        message, status = str(error), 2
    print(f"filmsarc {command}: {message}", file=sys.stderr)
    return status


def run(command: str, argv: list[str]) -> int:
    """Set the process up, and run a command. Errors are raised."""
    from ..inference.hardware import limit_torch_threads

    limit_torch_threads()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", newline="")  # posts come out verbatim, whatever the locale
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # so that temporary files are removed
    handler = logging.StreamHandler()
    handler.setFormatter(FlagFormatter())
    logging.basicConfig(handlers=[handler])
    logging.getLogger("modeling_filmsarc").setLevel(logging.INFO)
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: print(f"Warning: {message}", file=sys.stderr)
        module = importlib.import_module(f".{command}", __package__)
        if "transformers" in sys.modules:
            from transformers.utils.logging import set_tqdm_hook

            from ..backbones import hide_progress_bar

            set_tqdm_hook(hide_progress_bar)
        return module.main(argv)


def name_flag(option: str) -> str:
    return "`filmsarc pick`" if option == "pick" else f"--{option}"


class FlagFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return record.msg.render(name_flag) if isinstance(record.msg, Message) else super().format(record)
