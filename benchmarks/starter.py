"""Time the starter, with no flags, beside the same parts used plainly. docs/speed.md has the method. For Linux.

It needs the Hub, and the folder of real data that FILMSARC_DATA names.
"""

import csv
import json
import os
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread
from typing import Any

from huggingface_hub import snapshot_download
from timing import ROOT, Timing, Turn, count, filmsarc, flag_parser, real_data, report, take_turns, time_command

TEXTS, WARM_UP_TEXTS, STARTS = 300, 32, 3
BATCH_SIZES = {"text": (1, 8, 32), "images": (8,)}  # that the baseline tries
WAIT = 0.3  # seconds before the loopback server answers for an image
# The side and the task that are timed, and those that they are set beside.
RATIOS = {
    "photos of starter-1 over beside": ("starter-1", "images", "beside", "images"),
    "photos over beside": ("ours", "images", "beside", "images"),
    "texts over stock parts": ("ours", "text", "baseline", "text"),
    "texts of beside over its stock parts": ("beside", "text", "baseline-1", "text"),
    "links over photos on disk": ("ours", "links", "ours", "images"),
    "start over stock parts": ("ours", "start", "baseline", "start"),
}
TEXT = "Oh great, the printer is jammed again"
_STOCK_START = "import sys, transformers; print(transformers.pipeline('text-classification', sys.argv[1])(sys.argv[2]))"
Command = Callable[[Path], list[str]]  # that scores a table
Side = tuple[list[str], dict[str, list[Command]]]  # its command for one text, and its ways of doing each task


class SlowPictures(SimpleHTTPRequestHandler):
    def end_headers(self) -> None:
        time.sleep(WAIT)
        self.send_header("Cache-Control", "no-store")
        super().end_headers()

    def log_message(self, *_: Any) -> None:
        pass


def checkout_side(checkout: Path, model: str, *tasks: str) -> Side:
    def predict(table: Path) -> list[str]:
        return filmsarc("predict", model, table, "--output", table.with_suffix(".scored.csv"), checkout=checkout)

    return filmsarc("predict", model, "--text", TEXT, checkout=checkout), {task: [predict] for task in tasks}


def stock_side(model: str, *tasks: str) -> Side:
    parts = json.loads((ROOT / f"modeling_filmsarc/shipped/{model}/parts.json").read_bytes())
    pinned = (parts[name].split("@") for name in ("text_model", "vision_model"))
    wanted = ["*.json", "merges.txt", "model.safetensors"]  # From a folder, the baseline waits for no server either.
    backbones = [snapshot_download(repo, revision=commit, allow_patterns=wanted) for repo, commit in pinned]

    def score(batch_size: int, table: Path) -> list[str]:
        return [sys.executable, str(ROOT / "benchmarks/stock.py"), *backbones, str(table), str(batch_size)]

    start = [sys.executable, "-c", _STOCK_START, backbones[0], TEXT]
    return start, {task: [partial(score, size) for size in BATCH_SIZES[task]] for task in tasks}


def write_tables(data: Path, folder: Path, most: int, server: str) -> dict[str, int]:
    """A task's table is its warm-up and then its posts, of which none is repeated. Returns the numbers of posts."""
    texts = list(dict.fromkeys((data / "tweeteval_irony/val_text.txt").read_text("utf-8").strip().split("\n")))
    warm_ups = {"text": [(text, "") for text in texts[-WARM_UP_TEXTS:]], "images": [(TEXT, ROOT / "docs/meme.png")]}
    texts, photos = texts[:-WARM_UP_TEXTS][:most], sorted((data / "full_size").glob("*.jpg"))
    posts: dict[str, Any] = {"text": [(text, "") for text in texts], "images": list(zip(texts, photos, strict=False))}
    posts["links"] = [(text, f"{server}/{photo.name}") for text, photo in posts["pictures"]]
    warm_ups["links"] = warm_ups["pictures"]
    for task, warm_up in warm_ups.items():
        for name, rows in {f"{task}-warm-up": [], task: posts[task]}.items():
            with (folder / f"{name}.csv").open("w", encoding="utf-8", newline="") as file:
                csv.writer(file).writerows([("text", "image"), *warm_up, *rows])  # type: ignore[misc]
    return {task: len(rows) for task, rows in posts.items()}


def time_task(ways: list[Command], folder: Path, task: str) -> Timing:
    """The best way's time for the task's posts, which is that of the whole command less that of its warm-up alone."""
    timings = []
    for way in ways:
        start, whole = (time_command(way(folder / f"{name}.csv")) for name in (f"{task}-warm-up", task))
        timings.append(Timing(whole.seconds - start.seconds, whole.megabytes))
    if min(timings).seconds <= 0:
        raise SystemExit("The posts took less time than the start varies by. Raise --posts, or use an idle machine.")
    return min(timings)


def compute_metrics(sides: dict[str, Side], folder: Path, posts: dict[str, int], rounds: int) -> dict[str, Any]:
    for start, tasks in sides.values():  # The first use fills the caches, and does not count.
        time_command(start)
        for task, ways in tasks.items():
            time_command(ways[0](folder / f"{task}-warm-up.csv"))
    turns = [
        Turn(name, task, partial(time_task, tasks[task], folder, task))
        for task in posts
        for name, (_, tasks) in sides.items()
        if task in tasks
    ]
    starting = [name for name in ("baseline", "ours", "beside") if name in sides]
    turns += [Turn(name, "start", partial(time_command, sides[name][0])) for name in starting] * STARTS
    found = take_turns(turns, rounds)

    def gain(side: str, task: str, other: str, other_task: str) -> float:
        return round(found[other][other_task].seconds / found[side][task].seconds, 2)

    gains = {
        key: {task: gain("ours", task, other, task) for task in found[other]}
        for key, other in {"speedup": "baseline", "speedup_over_beside": "beside"}.items()
        if other in found
    }
    scored = {name: {task: one[task] for task in posts if task in one} for name, one in found.items()}
    return gains | {
        "ratios": {name: gain(*ends) for name, ends in RATIOS.items() if ends[0] in found and ends[2] in found},
        "posts_per_second": {
            name: {task: round(posts[task] / one.seconds, 1) for task, one in tasks.items()}
            for name, tasks in scored.items()
        },
        "start_seconds": {name: round(one["start"].seconds, 2) for name, one in found.items() if "start" in one},
        "peak_megabytes": {
            name: {task: round(one.megabytes) for task, one in tasks.items()} for name, tasks in scored.items()
        },
    }


def main() -> None:
    parser = flag_parser(__doc__)
    parser.add_argument("--rounds", type=count, default=1, help="How often the sides take turns.")
    parser.add_argument("--beside", type=Path, metavar="CHECKOUT", help="Also time that checkout's `filmsarc predict`.")
    parser.add_argument("--no_baseline", action="store_true", help="Leave out the stock parts, which take longest.")
    parser.add_argument("--posts", type=count, default=TEXTS, help="The most posts in a table.")
    flags = parser.parse_args()
    if not ((data := real_data()) and (data / "tweeteval_irony").is_dir() and any(data.glob("full_size/*.jpg"))):
        parser.error("FILMSARC_DATA must name a folder with tweeteval_irony/ and full_size/")
    if flags.beside and not (flags.beside / "filmsarc_command.py").is_file():
        parser.error(f"--beside {flags.beside} is not a checkout of 0.2.0 or later")
    os.environ.update(ORT_DISABLE_TELEMETRY="1", HF_HUB_DISABLE_TELEMETRY="1")
    sides = {} if flags.no_baseline else {"baseline": stock_side("starter", *BATCH_SIZES)}
    sides["ours"] = checkout_side(ROOT, "starter", *BATCH_SIZES, "links")
    if flags.beside:
        sides["beside"] = checkout_side(flags.beside.resolve(), "starter", *BATCH_SIZES)
        sides["starter-1"] = checkout_side(ROOT, "starter-1", *BATCH_SIZES)
        sides |= {} if flags.no_baseline else {"baseline-1": stock_side("starter-1", "text")}
    ThreadingHTTPServer.request_queue_size = 64  # or a connection in excess waits for a second
    server = ThreadingHTTPServer(("127.0.0.1", 0), partial(SlowPictures, directory=str(data / "full_size")))
    Thread(target=server.serve_forever, daemon=True).start()
    with tempfile.TemporaryDirectory() as folder:
        posts = write_tables(data, Path(folder), flags.posts, f"http://127.0.0.1:{server.server_port}")
        report(compute_metrics(sides, Path(folder), posts, flags.rounds), flags.json)


if __name__ == "__main__":
    main()
