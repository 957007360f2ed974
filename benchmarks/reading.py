"""The time and memory that reading an export takes, without a model: `python benchmarks/reading.py`. For Linux."""

import json
import resource
import tempfile
import time
from pathlib import Path

from modeling_filmsarc.data.columns import PostReader, TableOptions

PAGE = 100


def page(first: int) -> str:
    """Of the X API, with a picture in every other post."""
    numbers = range(first, first + PAGE)
    posts = [
        {"id": str(n), "text": f"Oh great, train {n} is late again &amp; full", "author_id": "1", "lang": "en"}
        | ({"attachments": {"media_keys": [f"3_{n}"]}} if n % 2 else {})
        for n in numbers
    ]
    media = [{"media_key": f"3_{n}", "type": "photo", "url": f"http://127.0.0.1/{n}.jpg"} for n in numbers if n % 2]
    return json.dumps({"data": posts, "includes": {"media": media}}) + "\n"


def main() -> None:
    for count in (10_000, 100_000):
        with tempfile.TemporaryDirectory() as folder:
            with (path := Path(folder, "pages.jsonl")).open("w") as file:
                file.writelines(map(page, range(0, count, PAGE)))
            start, options = time.perf_counter(), TableOptions()
            (source,) = options.opener(reads_writing=False).open(path)
            reader = PostReader(source, options, ["text", "image"], [])
            pictured = sum(bool(reader.read(*row).image) for row in source.rows())
        seconds, peak = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        print(f"{source.count:,} posts, {pictured:,} with pictures: {seconds:.1f} s, peak memory {peak:.0f} MB")


if __name__ == "__main__":
    main()
