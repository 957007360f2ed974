"""Whether a large job survives three kills: `python benchmarks/kills.py CHECKPOINT [flags of predict]`. For Linux.

It scores 200,000 made-up texts unbroken, then killed in one process, and then killed on Ray with two workers, of which
one is killed too. The checkpoint should be a small one that needs no images.
"""

import csv
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

import pandas as pd
import psutil
from timing import FILMSARC

from modeling_filmsarc.data.demo import demo_posts

POSTS, KILLS = 200_000, 3


def run(command: list[str], until: Callable[[], bool] | None = None, victim: str = "") -> None:
    """Once `until` holds, kills the process with `victim` in its name, or else all."""
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        while until and not until():
            if process.poll() is not None:
                raise SystemExit("The job ended before it could be killed.")
            time.sleep(0.05)
        if until:
            family = [psutil.Process(process.pid), *psutil.Process(process.pid).children(recursive=True)]
            for one in [next(one for one in family if victim in " ".join(one.cmdline()))] if victim else family:
                with suppress(psutil.NoSuchProcess):
                    one.kill()
    if process.returncode and (victim or not until):
        raise SystemExit(f"{command} failed.")


def main() -> None:
    texts = [post.text for post in demo_posts()]
    with tempfile.TemporaryDirectory() as scratch:
        table, unbroken, killed, parts = (Path(scratch, one) for one in ("in.csv", "a.csv", "b.csv", "parts"))
        with table.open("w", newline="") as file:
            csv.writer(file).writerows([("id", "text"), *((n, texts[n % len(texts)]) for n in range(POSTS))])
        predict = [str(FILMSARC), "predict", *sys.argv[1:], str(table), "--output"]
        run([*predict, str(unbroken)])

        def written() -> float:
            with suppress(FileNotFoundError):
                return (
                    sum(one.stat().st_size for one in Path(scratch).glob(".partial-*/output/*"))
                    / unbroken.stat().st_size
                )
            return 0

        shares = [number / (KILLS + 2) for number in range(1, KILLS + 2)]
        for share in shares[:KILLS]:
            run([*predict, str(killed)], partial(reaches, written, share))
        run([*predict, str(killed)])
        print(f"One process: the same file: {killed.read_bytes() == unbroken.read_bytes()}", flush=True)

        on_ray = [*predict, str(parts), "--ray", "local", "--workers", "2"]
        stops = [partial(reaches, lambda: len(list(parts.glob("part-*"))) * 2048 / POSTS, share) for share in shares]
        for stop in stops[:KILLS]:
            run(on_ray, stop)
        run(on_ray, stops[-1], "(_Worker)")
        found, expected = pd.read_parquet(parts), pd.read_csv(unbroken)
        is_whole = found.id.astype(int).tolist() == list(range(POSTS))
        gap = (found.probability - expected.probability).abs().max()
        print(f"Ray: each row once, in order: {is_whole}; largest gap: {gap:.0e}")


def reaches(progress: Callable[[], float], share: float) -> bool:
    return progress() >= share


if __name__ == "__main__":
    main()
