"""Time `filmsarc predict` with the shipped models, beside a plain pipeline. docs/speed.md has the method. For Linux.

It needs the Hub, and the folder of real data that FILMSARC_DATA names.
"""

import csv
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
from timing import FILMSARC, ROOT, Timing, Turn, flag_parser, real_data, report, take_turns, time_command

from modeling_filmsarc.commands.flags import positive_int

WARM_UP_TEXTS = 32
BASELINE_MODEL, BASELINE_BATCH_SIZES = "FacebookAI/roberta-base", (8, 32)
LINK_DELAY = 0.3  # seconds before the loopback server answers

Command = Callable[[Path], list[str]]  # returns the command that scores a table


class SlowImageServer(SimpleHTTPRequestHandler):
    def end_headers(self) -> None:
        time.sleep(LINK_DELAY)
        self.send_header("Cache-Control", "no-store")
        super().end_headers()

    def log_message(self, *_: Any) -> None:
        pass


def predict_command(program: Path, model: str, table: Path) -> list[str]:
    return [str(program), "predict", model, str(table)]


def baseline_command(model: str, batch_size: int, table: Path) -> list[str]:
    return [sys.executable, str(ROOT / "benchmarks/pipeline_baseline.py"), model, str(table), str(batch_size)]


def write_tables(data: Path, folder: Path, text_count: int, server_url: str) -> dict[str, int]:
    """Write each task's warm-up posts, and those together with its own posts. Return the numbers of its own."""
    lines = (data / "tweeteval_irony/train_text.txt").read_text("utf-8").strip().split("\n")
    texts = list(dict.fromkeys(lines))  # a repeated text would be scored only once
    warm_up_texts, texts = texts[:WARM_UP_TEXTS], texts[WARM_UP_TEXTS:][:text_count]
    photos = sorted((data / "full_size").glob("*.jpg"))
    posts = {
        "texts": [(text, "") for text in texts],
        "images": [(text, str(photo)) for text, photo in zip(texts, photos, strict=False)],
        "links": [(text, f"{server_url}/{photo.name}") for text, photo in zip(texts, photos, strict=False)],
    }
    for task, rows in posts.items():
        warm_up = [(text, "") for text in warm_up_texts]
        if task != "texts":
            warm_up = [(warm_up_texts[0], str(ROOT / "docs/meme.png"))]
        for name, own_rows in {f"{task}-warm-up": [], task: rows}.items():
            with (folder / f"{name}.csv").open("w", encoding="utf-8", newline="") as file:
                csv.writer(file).writerows([("text", "image"), *warm_up, *own_rows])
    return {task: len(rows) for task, rows in posts.items()}


def time_task(command: Command, folder: Path, task: str) -> Timing:
    """Return the time of the whole command, less that of the same command on the warm-up posts alone."""
    start = time_command(command(folder / f"{task}-warm-up.csv"))
    whole = time_command(command(folder / f"{task}.csv"))
    if whole.seconds <= start.seconds:
        raise SystemExit("The posts took less time than the start varies by. Raise --posts, or use an idle machine.")
    return Timing(whole.seconds - start.seconds, whole.megabytes)


def measure(sides: dict[str, Command], folder: Path, counts: dict[str, int], rounds: int) -> dict[str, Any]:
    turns = []
    for name, command in sides.items():
        tasks = ["texts"] if name.startswith("pipeline") else list(counts)
        time_command(command(folder / f"{tasks[-1]}-warm-up.csv"))  # fills the caches
        turns += [Turn(name, task, partial(time_task, command, folder, task)) for task in tasks]
        turns.append(Turn(name, "start", partial(time_command, command(folder / "texts-warm-up.csv"))))
    turns.sort(key=lambda turn: turn.task)

    results = {}
    for name, timings in take_turns(turns, rounds).items():
        results[name] = {f"seconds_for_{WARM_UP_TEXTS}_texts": round(timings.pop("start").seconds, 1)}
        for task, timing in timings.items():
            results[name][f"{task}_per_second"] = round(counts[task] / timing.seconds, 1)
            results[name][f"{task}_megabytes"] = round(timing.megabytes)
    return results


def main() -> None:
    parser = flag_parser(__doc__)
    parser.add_argument("--rounds", type=positive_int, default=1, help="How often the sides take turns.")
    parser.add_argument("--posts", type=positive_int, default=1000, help="The number of texts.")
    parser.add_argument("--beside", type=Path, metavar="PROGRAM", help="Also time another `filmsarc`'s starter.")
    flags = parser.parse_args()
    data = real_data()
    if not (data and (data / "tweeteval_irony").is_dir() and any(data.glob("full_size/*.jpg"))):
        parser.error("FILMSARC_DATA must name a folder with tweeteval_irony/ and full_size/")

    sides: dict[str, Command] = {model: partial(predict_command, FILMSARC, model) for model in ("starter", "fast")}
    if flags.beside:
        sides["beside"] = partial(predict_command, flags.beside, "starter")
    baseline = snapshot_download(BASELINE_MODEL, allow_patterns=["*.json", "merges.txt", "model.safetensors"])
    for batch_size in BASELINE_BATCH_SIZES:
        sides[f"pipeline, batches of {batch_size}"] = partial(baseline_command, baseline, batch_size)

    ThreadingHTTPServer.request_queue_size = 64  # or a connection in excess waits for a second
    server = ThreadingHTTPServer(("127.0.0.1", 0), partial(SlowImageServer, directory=str(data / "full_size")))
    Thread(target=server.serve_forever, daemon=True).start()
    with tempfile.TemporaryDirectory() as folder:
        counts = write_tables(data, Path(folder), flags.posts, f"http://127.0.0.1:{server.server_port}")
        report(measure(sides, Path(folder), counts, flags.rounds), flags.json)


if __name__ == "__main__":
    main()
