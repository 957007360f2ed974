"""Build the mismatch task from the benchmark: `python benchmarks/mismatch.py --output_dir mismatch`.

Each tweet stands once beside its own photo (label 0) and once beside another tweet's (label 1), and so does each photo.
Either alone therefore scores 0.5. The labels are made by construction: they test fusion, and are not sarcasm labels.
"""

import argparse
import csv
import os
import random
from collections.abc import Iterator
from pathlib import Path

from modeling_filmsarc.data.loading import read_posts
from modeling_filmsarc.data.registry import DataOptions, FieldSelection
from modeling_filmsarc.post import SPLITS, Post
from modeling_filmsarc.tables.files import atomic_folder, check_empty_folder, file_sha256


def distinct(posts: list[Post]) -> Iterator[Post]:
    """A repeated text or photo could fit its partner, or stand in two splits."""
    seen: set[str | None] = set()
    for post in posts:
        if post.image and not seen & (keys := {post.text.casefold(), file_sha256(str(post.image))}):
            seen |= keys
            yield post


def build(data_dir: str | None, folder: Path, seed: int) -> None:
    check_empty_folder(folder, "--output_dir")
    posts = list(distinct(read_posts("mmsd2", DataOptions(data_dir=data_dir), FieldSelection())))
    with atomic_folder(folder) as scratch:
        for split in SPLITS:
            rows = [post for post in posts if post.split == split]
            random.Random(seed).shuffle(rows)
            with (scratch / f"{split}.csv").open("w", encoding="utf-8", newline="") as file:
                writer = csv.writer(file)
                writer.writerow(["id", "text", "image", "attributes", "label"])
                for post, other in zip(rows, rows[1:] + rows[:1], strict=True):
                    for label, owner in enumerate((post, other)):
                        image = os.path.relpath(str(owner.image), folder)
                        writer.writerow([f"{post.id}-{label}", post.text, image, ", ".join(owner.attributes), label])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output_dir", type=Path, required=True)
    parser.add_argument("--data_dir", help="A local copy of the benchmark. It may hold only some of the photos.")
    parser.add_argument("--seed", type=int, default=0)
    flags = parser.parse_args()
    build(flags.data_dir, flags.output_dir, flags.seed)
