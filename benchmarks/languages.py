"""How often a model of English notes another language: `python benchmarks/languages.py DATA...`.

Each argument is a file of MultiPICo as LeWiDi 2025 packages it, or NAME=FOLDER for a named dataset's local copy.
"""

import argparse
import json
from collections.abc import Iterator
from pathlib import Path



def texts_in(given: str, split: str) -> Iterator[tuple[str, list[str]]]:
    name, _, folder = given.partition("=")
    if name in GRIDS:
        posts = GRIDS[name].read(Path(folder) if folder else None, FieldSelection(False, False, False))
        yield name, [post.text for post in posts if post.split == split]
        return
    replies = json.loads(Path(given).read_bytes()).values()
    yield "MultiPICo, English", [one["text"]["reply"] for one in replies if one["lang"] == "en"]
    yield "MultiPICo, others", [one["text"]["reply"] for one in replies if one["lang"] != "en"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="+")
    parser.add_argument("--split", default="test")
    flags = parser.parse_args()
    rows = [
        [name, f"{len(texts):,}", f"{sum(is_foreign(text, ['en']) for text in texts) / len(texts):.1%}"]
        for given in flags.data
        for name, texts in texts_in(given, flags.split)
    ]
    print(table(["Posts", "Count", "With the note"], rows))


if __name__ == "__main__":
    main()
