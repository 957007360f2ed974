"""How the time and peak memory of `filmsarc predict` grow with the table: `python benchmarks/scaling.py runs/demo`.

The tables repeat the synthetic demo's test posts. A table of one row gives the time to start. Linux only.
"""

import argparse
import csv
import os
import subprocess
import sys
import tempfile
import time
from itertools import cycle, islice
from pathlib import Path

from modeling_filmsarc import load_posts


def measure(checkpoint: str, table: Path) -> tuple[float, float]:
    """Seconds and peak megabytes of one whole command."""
    command = [str(Path(sys.executable).with_name("filmsarc")), "predict", checkpoint, str(table)]
    start = time.perf_counter()
    process = subprocess.Popen([*command, "--output", f"{table}.csv"], stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"filmsarc predict failed on {table}")
    return time.perf_counter() - start, usage.ru_maxrss / 1000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint")
    checkpoint = parser.parse_args().checkpoint
    with tempfile.TemporaryDirectory() as scratch:
        rows = []
        for post in load_posts("demo")["test"]:
            post["image"].save(Path(scratch, f"{post['id']}.png"))
            rows.append((post["text"], f"{post['id']}.png"))
        print("  rows  seconds  peak MB")
        for count in (1, 5_000, 50_000):
            table = Path(scratch, "posts.csv")
            with table.open("w", newline="", encoding="utf-8") as file:
                csv.writer(file).writerows([("text", "image"), *islice(cycle(rows), count)])
            seconds, megabytes = measure(checkpoint, table)
            print(f"{count:6}  {seconds:7.1f}  {megabytes:7.0f}", flush=True)


if __name__ == "__main__":
    main()
