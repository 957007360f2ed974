"""The CPU time and memory that reading an export takes, without a model: `python benchmarks/reading.py`, on Linux."""

import argparse
import json
import random
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from modeling_filmsarc.platforms.reader import PostOpener
from modeling_filmsarc.tables.columns import PostReader, TableOptions

PAGE = 100


def x_pages(count: int) -> Iterator[dict[str, Any]]:
    """With an image in every other post."""
    for first in range(0, count, PAGE):
        numbers = range(first, first + PAGE)
        posts = [
            {"id": str(n), "text": f"Oh great, train {n} is late again &amp; full", "author_id": "1", "lang": "en"}
            | ({"attachments": {"media_keys": [f"3_{n}"]}} if n % 2 else {})
            for n in numbers
        ]
        media = [{"media_key": f"3_{n}", "url": f"http://127.0.0.1/{n}.jpg"} for n in numbers if n % 2]
        yield {"data": posts, "includes": {"media": media}}


def reddit_dump(count: int) -> Iterator[dict[str, Any]]:
    """Each comment answers another anywhere in the file, before or after it."""
    rng = random.Random(0)
    for n in range(count):
        body = f"Oh *great*, train {n} is late again &amp; full. " * 4
        yield {"id": f"{n:x}", "parent_id": f"t1_{rng.randrange(count):x}", "link_id": "t3_z", "body": body}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--posts", type=int, nargs="+", default=[10_000, 100_000], help="From few to many.")
    for count in parser.parse_args().posts:
        for records in (x_pages, reddit_dump):
            with tempfile.TemporaryDirectory() as folder:
                with (path := Path(folder, "posts.jsonl")).open("w") as file:
                    file.writelines(json.dumps(record) + "\n" for record in records(count))
                start, options = time.process_time(), TableOptions()
                (source,) = PostOpener.from_options(options, reads_writing=False).open(path)
                reader = PostReader(source, options, ["text", "image"], [])
                read = sum(not reader.read(*row).error for row in source.rows())
                contexts = source.count_replies()["found"]
            seconds = time.process_time() - start
            peak = int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 1024
            print(f"{records.__name__}: {read:,} posts, {contexts:,} contexts, {seconds:.1f} s, peak {peak:.0f} MB")


if __name__ == "__main__":
    main()
