"""Time the full-size `paper` model beside the paper's own way of running it. docs/speed.md has the method.

Real tweets and photos come from the folder that FILMSARC_DATA names. Without it, nothing is downloaded: the weights
are random and the posts are made up. It needs about 16 GB of memory.
"""

import argparse
import json
import multiprocessing
import os
import platform
import sys
import tempfile
from collections import defaultdict
from contextlib import ExitStack, closing, redirect_stdout
from pathlib import Path
from statistics import median
from typing import Any

import sides
import torch
import transformers
from sides import BATCH, Side
from workload import Workload, prepare

from filmsarc_command import main as filmsarc
from modeling_filmsarc.commands.flags import count
from modeling_filmsarc.inference.hardware import has_accelerator, native_bfloat16

EPOCH_POSTS = 19_816
# How often each task is timed in a round: by the baseline, and by each of our sides.
REPEATS = {"train": (1, 5), "predict_batch": (1, 4), "predict_one": (4, 16)}
EXTRA_REPEATS = {"predict_tagged": (0, 2), "predict_full_size": (0, 2)}


class Race:
    def __init__(self, rounds: int) -> None:
        self.rounds = rounds
        self.seconds: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
        self.peaks: dict[str, float] = {}

    def run(self, contestants: dict[str, Side], repeats: dict[str, tuple[int, int]]) -> None:
        """The sides take turns, so that a busy minute hits them all. The first time at each task is a warm-up."""
        with ExitStack() as stack:
            for side in contestants.values():
                stack.enter_context(closing(side))
            for number in range(self.rounds):
                print(f"Round {number + 1} of {self.rounds}: {', '.join(contestants)}", file=sys.stderr)
                for task, counts in repeats.items():
                    for name, side in contestants.items():
                        if times := counts[name != "baseline"]:
                            taken = [side.time(task) for _ in range(times + (number == 0))]
                            self.seconds[name][task] += taken[-times:]
            if "train" in repeats:
                self.peaks |= {name: round(side.peak_gigabytes, 2) for name, side in contestants.items()}

    def report(self) -> dict[str, Any]:
        seconds = {name: {task: median(one) for task, one in tasks.items()} for name, tasks in self.seconds.items()}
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
            "peak_training_gigabytes": self.peaks,
        }


def measure(workload: Workload, folder: Path, rounds: int, onnx: bool) -> dict[str, Any]:
    race = Race(rounds)
    scoring = {task: counts for task, counts in REPEATS.items() if task != "train"}
    contestants = {
        "baseline": Side(sides.baseline_scoring, workload),
        "ours": Side(sides.our_scoring, workload, bf16=True),
    }
    if onnx:
        contestants["float32"] = Side(sides.our_scoring, workload)
        for name, flags in {"onnx": [], "onnx_int8": ["--int8"]}.items():
            if filmsarc(["export", workload.checkpoint, "--output_dir", str(folder / name), *flags]):
                raise SystemExit(2)
            contestants[name] = Side(sides.our_scoring, workload, checkpoint=str(folder / name))
    race.run(contestants, scoring | EXTRA_REPEATS)

    training = {"train": REPEATS["train"]}
    race.run(
        {"baseline": Side(sides.baseline_training, workload), "ours": Side(sides.our_training, workload)}, training
    )
    race.run({"frozen": Side(sides.our_training, workload, freeze_vision=True)}, training)
    return race.report()


def hardware() -> dict[str, Any]:
    info = Path("/proc/cpuinfo")
    names = [line for line in (info.read_text() if info.exists() else "").splitlines() if line.startswith("model name")]
    return {
        "cpu": names[0].partition(":")[2].strip() if names else platform.processor(),
        "threads": torch.get_num_threads(),
        "gpu": torch.cuda.get_device_name() if torch.cuda.is_available() else None,
        "native_bfloat16": bool(native_bfloat16(use_cpu=not has_accelerator())),
        "torch": torch.__version__,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", action="store_true", help="Print only JSON.")
    parser.add_argument("--rounds", type=count, default=3)
    parser.add_argument("--onnx", action="store_true", help="Also time float32 PyTorch and both ONNX exports.")
    parser.add_argument("--small", action="store_true", help="A tiny model on made-up posts, to try this script.")
    flags = parser.parse_args()
    data = Path(os.environ["FILMSARC_DATA"]).resolve() if os.environ.get("FILMSARC_DATA") and not flags.small else None
    # A side that is spawned has its own memory to measure. A trial can spare each the imports.
    multiprocessing.set_start_method("forkserver" if flags.small else "spawn")
    multiprocessing.set_forkserver_preload(["modeling_filmsarc.training.trainer"])
    transformers.logging.disable_progress_bar()
    with tempfile.TemporaryDirectory() as folder, redirect_stdout(sys.stderr):
        results = measure(prepare(Path(folder), data, flags.small), Path(folder), flags.rounds, flags.onnx)
    results |= {"inputs": "real" if data else "made up", "model": "tiny" if flags.small else "paper"}
    results["hardware"] = hardware()
    if flags.json:
        print(json.dumps(results, indent=2))
        return
    for title, value in results.items():
        print(f"{title}:", *(f"\n  {k:<26}{v}" for k, v in value.items()) if isinstance(value, dict) else [value])


if __name__ == "__main__":
    main()
