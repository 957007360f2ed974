"""Time the full-size `paper` model beside the paper's own way of running it. docs/speed.md has the method.

Real tweets and photos come from the folder that FILMSARC_DATA names. Without it, nothing is downloaded: the weights
are random and the posts are made up. It needs about 16 GB of memory.
"""

import multiprocessing
import sys
import tempfile
from contextlib import ExitStack, closing, redirect_stdout
from functools import partial
from pathlib import Path
from typing import Any

import sides
import transformers
from sides import BATCH, Side
from timing import Timing, Turn, flag_parser, real_data, report, take_turns
from workload import Workload, prepare

from modeling_filmsarc import commands
from modeling_filmsarc.commands.flags import positive_int

EPOCH_POSTS = 19_816
# How often each task is timed in a round: by the baseline, and by each of our sides.
TRAINING = {"train": (1, 5)}
SCORING = {"predict_batch": (1, 4), "predict_one": (4, 16), "predict_tagged": (0, 2), "predict_full_size": (0, 2)}


def race(contestants: dict[str, Side], tasks: dict[str, tuple[int, int]], rounds: int) -> dict[str, dict[str, Timing]]:
    with ExitStack() as stack:
        for side in contestants.values():
            stack.enter_context(closing(side))
        turns = []
        for task, counts in tasks.items():
            for name, side in contestants.items():
                if repeats := counts[name != "baseline"]:
                    side.time(task)  # as a warm-up
                    turns += [Turn(name, task, partial(side.time, task))] * repeats
        return take_turns(turns, rounds)


def measure(workload: Workload, folder: Path, rounds: int, onnx: bool) -> dict[str, Any]:
    contestants = {
        "baseline": Side(sides.baseline_scoring, workload),
        "ours": Side(sides.our_scoring, workload, bf16=True),
    }
    if onnx:
        contestants["float32"] = Side(sides.our_scoring, workload)
        for name, flags in {"onnx": [], "onnx_int8": ["--int8"]}.items():
            if commands.main(["export", workload.checkpoint, "--output_dir", str(folder / name), *flags]):
                raise SystemExit(2)
            contestants[name] = Side(sides.our_scoring, workload, checkpoint=str(folder / name))
    scoring = race(contestants, SCORING, rounds)
    contestants = {"baseline": Side(sides.baseline_training, workload), "ours": Side(sides.our_training, workload)}
    training = race(contestants, TRAINING, rounds)
    training |= race({"frozen": Side(sides.our_training, workload, freeze_vision=True)}, TRAINING, rounds)
    return summary({name: scoring.get(name, {}) | training.get(name, {}) for name in scoring | training})


def summary(found: dict[str, dict[str, Timing]]) -> dict[str, Any]:
    seconds = {name: {task: one.seconds for task, one in tasks.items()} for name, tasks in found.items()}
    speedup = {
        task + ("" if name == "ours" else f"_{name}"): round(seconds["baseline"][task] / value, 2)
        for name, tasks in seconds.items()
        for task, value in tasks.items()
        if name != "baseline" and task in seconds["baseline"]
    }
    ours = seconds["ours"]
    return {
        "speedup": speedup,
        "seconds": {name: {task: round(one, 4) for task, one in tasks.items()} for name, tasks in seconds.items()},
        "posts_per_second": {task: round(BATCH / one, 1) for task, one in ours.items() if task != "predict_one"},
        "epoch_seconds": round(ours["train"] * EPOCH_POSTS / BATCH, 1),
        "peak_training_gigabytes": {
            name: round(tasks["train"].megabytes / 1000, 2) for name, tasks in found.items() if "train" in tasks
        },
    }


def main() -> None:
    parser = flag_parser(__doc__)
    parser.add_argument("--rounds", type=positive_int, default=3, help="How often the sides take turns.")
    parser.add_argument("--onnx", action="store_true", help="Also time float32 PyTorch and both ONNX exports.")
    parser.add_argument("--small", action="store_true", help="A tiny model on made-up posts, to try this script.")
    flags = parser.parse_args()
    data = None if flags.small else real_data()
    # A side that is spawned has its own memory to measure. A trial can spare each the imports.
    multiprocessing.set_start_method("forkserver" if flags.small else "spawn")
    multiprocessing.set_forkserver_preload(["modeling_filmsarc.training.trainer"])
    transformers.logging.disable_progress_bar()
    with tempfile.TemporaryDirectory() as folder, redirect_stdout(sys.stderr):
        results = measure(prepare(Path(folder), data, flags.small), Path(folder), flags.rounds, flags.onnx)
    report(results | {"inputs": "real" if data else "made up", "model": "tiny" if flags.small else "paper"}, flags.json)


if __name__ == "__main__":
    main()
