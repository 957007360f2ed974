"""The harness of every script that times something: timing a command, taking turns, and the report."""

import argparse
import json
import os
import platform
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

ROOT = Path(__file__).resolve().parents[1]
FILMSARC = Path(sys.executable).with_name("filmsarc")


class Timing(NamedTuple):
    seconds: float
    megabytes: float  # at the peak


class Turn(NamedTuple):
    side: str
    task: str
    run: Callable[[], Timing]


def time_command(command: Sequence[str]) -> Timing:
    """Linux counts this process's peak into the command's, so a caller must not have loaded torch."""
    with tempfile.TemporaryFile("w+", errors="replace") as output:
        start = time.perf_counter()
        with subprocess.Popen(command, stdout=output, stderr=output) as process:
            _, status, usage = os.wait4(process.pid, 0)
        if status:
            output.seek(0)
            raise SystemExit(f"{' '.join(command)} failed:\n{output.read()}")
        return Timing(time.perf_counter() - start, usage.ru_maxrss / 1000)


def take_turns(turns: Sequence[Turn], rounds: int) -> dict[str, dict[str, Timing]]:
    """Each side's median time and highest peak for each task. Taking turns lets a busy minute hit every side."""
    found: dict[str, dict[str, list[Timing]]] = {}
    for number in range(1, rounds + 1):
        print(f"Round {number} of {rounds}", file=sys.stderr)
        for side, task, run in turns:
            found.setdefault(side, {}).setdefault(task, []).append(run())
    return {side: {task: _summary(runs) for task, runs in tasks.items()} for side, tasks in found.items()}


def _summary(runs: list[Timing]) -> Timing:
    return Timing(median(run.seconds for run in runs), max(run.megabytes for run in runs))


def flag_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--json", action="store_true", help="Print only JSON.")
    return parser


def real_data() -> Path | None:
    return Path(os.environ["FILMSARC_DATA"]).resolve() if os.environ.get("FILMSARC_DATA") else None


def report(results: dict[str, Any], as_json: bool) -> None:
    """Print the results with the hardware that they were measured on."""
    results = results | {"hardware": _hardware()}
    print(json.dumps(results, indent=2) if as_json else "\n".join(f"{key}: {one}" for key, one in results.items()))


def _hardware() -> dict[str, Any]:
    import torch

    from modeling_filmsarc.inference.hardware import has_accelerator, has_native_bfloat16

    info = Path("/proc/cpuinfo")
    names = [line for line in (info.read_text() if info.exists() else "").splitlines() if line.startswith("model name")]
    return {
        "cpu": names[0].partition(":")[2].strip() if names else platform.processor(),
        "threads": torch.get_num_threads(),
        "gpu": torch.cuda.get_device_name() if torch.cuda.is_available() else None,
        "has_native_bfloat16": bool(has_native_bfloat16(use_cpu=not has_accelerator())),
        "torch": torch.__version__,
    }
