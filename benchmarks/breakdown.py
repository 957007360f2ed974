"""Where the `paper` model's time goes on a CPU, and how far that is from the arithmetic floor.

It profiles the work that `speed.py` times, and takes its posts from the same place. The floor is the count of
multiplications and additions, at the rate of this machine's best large product: in bfloat16 if that is
native, else in float32.
"""

import argparse
import os
import sys
import tempfile
import time
import timeit
from collections import Counter
from collections.abc import Callable
from contextlib import AbstractContextManager, redirect_stdout, suppress
from functools import partial
from pathlib import Path
from typing import Any

import sides
import torch
import transformers
from torch.utils.flop_counter import FlopCounterMode
from workload import prepare

from modeling_filmsarc.inference.hardware import native_bfloat16

WARM_UP = 2
REPEATS = {"train": 6, "predict_batch": 6, "predict_one": 32}
# A part of an operator's name, and its group.
GROUPS = {"conv": "convolutions", "mm": "matrix products", "linear": "matrix products", "adam": "optimizer"}


class Watch:
    """Stands in for `sides.Clock`: after the warm-up, it runs the task inside `watcher`, and then ends the side."""

    def __init__(self, task: str, watcher: AbstractContextManager[Any]) -> None:
        self.task, self.watcher, self.turns, self.seconds = task, watcher, 0, 0.0

    def turn(self) -> str:
        if self.turns == WARM_UP:
            self.watcher.__enter__()
            self.seconds = -time.perf_counter()
        if self.turns == WARM_UP + REPEATS[self.task]:
            self.seconds += time.perf_counter()
            self.watcher.__exit__(None, None, None)
            raise SystemExit
        self.turns += 1
        return self.task

    def run(self, side: Callable[..., None]) -> float:
        with suppress(SystemExit), redirect_stdout(sys.stderr):
            side(self)
        return self.seconds


def best_rate(dtype: torch.dtype) -> float:
    """Operations a second."""
    matrix = torch.randn(4096, 4096).to(dtype)
    return 2 * 4096**3 / min(timeit.repeat(lambda: matrix @ matrix, number=1, repeat=8))


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    transformers.logging.disable_progress_bar()
    data = Path(os.environ["FILMSARC_DATA"]).resolve() if os.environ.get("FILMSARC_DATA") else None
    dtype = torch.bfloat16 if native_bfloat16(use_cpu=True) else torch.float32
    rate = best_rate(dtype)
    print(f"{dtype}: {rate / 1e9:.0f} GFLOP/s")
    with tempfile.TemporaryDirectory() as folder:
        workload = prepare(Path(folder), data)
        for task, repeats in reversed(REPEATS.items()):
            side = partial(sides.our_training if task == "train" else sides.our_scoring, workload)
            profile, counter = torch.profiler.profile(), FlopCounterMode(display=False)
            seconds = Watch(task, profile).run(side if task == "train" else partial(side, bf16=True))
            Watch(task, counter).run(side)  # the counter cannot see into the packed products of --bf16
            parts: Counter[str] = Counter()
            for event in profile.key_averages():
                if "::" in event.key:
                    group = next((name for part, name in GROUPS.items() if part in event.key), "other operators")
                    parts[group] += event.self_cpu_time_total
            shares = {name: microseconds / 1e6 / seconds for name, microseconds in parts.most_common()}
            shares["pictures and Python"] = 1 - sum(shares.values())
            operations = counter.get_total_flops() / repeats
            print(f"{task}: {seconds / repeats:.3f} s; {operations / 1e9:.0f} GFLOP; floor {operations / rate:.3f} s")
            print("  " + ", ".join(f"{name} {share:.0%}" for name, share in shares.items()))


if __name__ == "__main__":
    main()
