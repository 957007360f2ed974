"""Time the starter, with no flags, beside the same parts used plainly. docs/speed.md has the method. For Linux.

It needs the Hub, and the folder of real data that FILMSARC_DATA names.
"""

import argparse
import csv
import json
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import median
from typing import Any

import filmsarc_command

TEXTS, STARTS = 300, 3
BATCH_SIZES = {"text": (1, 8, 32), "pictures": (8,)}  # that the baseline tries
TEXT = "Oh great, the printer is jammed again"


def our_scorer() -> Callable[[Path, int], None]:
    """What `filmsarc predict TABLE --output FILE` does once it has started."""
    filmsarc_command.is_the_program = True
    from modeling_filmsarc.data.columns import TableOptions
    from modeling_filmsarc.inference.checkpoints import Checkpoint
    from modeling_filmsarc.inference.predictions import rows_of_posts, write_predictions
    from modeling_filmsarc.inference.scorer import Scorer

    scorer = Scorer(Checkpoint("starter"))

    def score(table: Path, _: int) -> None:
        rows = rows_of_posts([str(table)], TableOptions(), scorer.config)
        if write_predictions(scorer, rows, table.with_suffix(".ours.csv"), scorer.config.threshold):
            raise RuntimeError("Some posts were not scored.")

    return score


def side(backbones: list[str] | None, folder: Path, task: str) -> tuple[float, float]:
    """The seconds for a table, and the peak megabytes. It runs in a process of its own. Ours has no `backbones`."""
    if backbones:
        import stock
    score, times = stock.scorer(*backbones) if backbones else our_scorer(), []
    score(folder / f"{task}-warm-up.csv", 8)
    for size in BATCH_SIZES[task] if backbones else (0,):
        start = time.perf_counter()
        score(folder / f"{task}.csv", size)
        times.append(time.perf_counter() - start)
    return min(times), int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 1000


def write_tables(data: Path, folder: Path) -> dict[str, int]:
    """No text and no photo is repeated. Returns the number of posts for each task."""
    texts = list(dict.fromkeys((data / "tweeteval_irony/val_text.txt").read_text("utf-8").strip().split("\n")))
    photos = sorted((data / "full_size").glob("*.jpg"))
    tables: dict[str, list[tuple[str, Any]]] = {
        "text": [(text, "") for text in texts[:TEXTS]],
        "text-warm-up": [(text, "") for text in texts[-32:]],
        "pictures": list(zip(texts, photos, strict=False)),
        "pictures-warm-up": [(TEXT, Path(__file__).resolve().parents[1] / "docs/meme.png")],
    }
    for name, rows in tables.items():
        with (folder / f"{name}.csv").open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows([("text", "image"), *rows])
    return {task: len(tables[task]) for task in BATCH_SIZES}


def time_to_answer(command: list[str]) -> float:
    start = time.perf_counter()
    subprocess.run(command, check=True, capture_output=True)
    return time.perf_counter() - start


def measure(data: Path, rounds: int) -> dict[str, Any]:
    from huggingface_hub import snapshot_download
    from speed import hardware

    from modeling_filmsarc.inference import starter

    parts = json.loads((starter.FILES / starter.PARTS).read_bytes())
    pinned = (parts[name].split("@") for name in ("text_model", "vision_model"))
    wanted = ["*.json", "merges.txt", "model.safetensors"]  # from a folder, the baseline waits for no server either
    backbones = [snapshot_download(repo, revision=commit, allow_patterns=wanted) for repo, commit in pinned]
    script = "import sys, transformers; print(transformers.pipeline('text-classification', sys.argv[1])(sys.argv[2]))"
    commands = {
        "baseline": [sys.executable, "-c", script, backbones[0], TEXT],
        "ours": [str(Path(sys.executable).with_name("filmsarc")), "predict", "--text", TEXT],
    }
    for command in commands.values():
        time_to_answer(command)  # which fills the caches
    runs: dict[str, dict[str, list[Any]]] = {name: {task: [] for task in (*BATCH_SIZES, "start")} for name in commands}
    with tempfile.TemporaryDirectory() as folder:
        posts = write_tables(data, Path(folder))
        for task, name in [(task, name) for task in BATCH_SIZES for name in commands] * rounds:
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                job = process.submit(side, backbones if name == "baseline" else None, Path(folder), task)
                runs[name][task].append(job.result())
    for name in [*commands] * STARTS:
        runs[name]["start"].append((time_to_answer(commands[name]), 0))
    seconds = {name: {task: median(one[0] for one in found) for task, found in runs[name].items()} for name in runs}
    return {
        "speedup": {task: round(seconds["baseline"][task] / ours, 2) for task, ours in seconds["ours"].items()},
        "posts_per_second": {name: {t: round(posts[t] / seconds[name][t], 1) for t in posts} for name in runs},
        "start_seconds": {name: round(seconds[name]["start"], 2) for name in runs},
        "peak_megabytes": {name: {t: round(max(one[1] for one in runs[name][t])) for t in posts} for name in runs},
        "hardware": hardware(),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", action="store_true", help="Print only JSON.")
    parser.add_argument("--rounds", type=int, choices=range(1, 10), default=1, help="How often the sides take turns.")
    flags = parser.parse_args()
    if not os.environ.get("FILMSARC_DATA"):
        parser.error("FILMSARC_DATA must name a folder with tweeteval_irony/ and full_size/")
    os.environ.update(ORT_DISABLE_TELEMETRY="1", HF_HUB_DISABLE_TELEMETRY="1")
    results = measure(Path(os.environ["FILMSARC_DATA"]).resolve(), flags.rounds)
    print(json.dumps(results, indent=2) if flags.json else "\n".join(f"{key}: {one}" for key, one in results.items()))


if __name__ == "__main__":
    main()
