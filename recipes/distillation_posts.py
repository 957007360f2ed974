"""Sample the posts that the starter scores for `fast`: `python recipes/distillation_posts.py CORPUS OUTPUT.jsonl`."""

import argparse
from pathlib import Path

import pandas as pd

UNGRADED_FRACTION = 0.15  # nearly all of those posts are plainly sincere, and teach little


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path, help="What recipes/corpus.py writes.")
    parser.add_argument("output", type=Path)
    parser.add_argument("--posts", type=int, default=32_000)
    flags = parser.parse_args()

    tables = {path.stem: pd.read_json(path, lines=True, dtype=False) for path in sorted(flags.corpus.glob("*.jsonl"))}
    ungraded = tables.pop("ungraded").sample(round(UNGRADED_FRACTION * flags.posts), random_state=0)
    labelled = pd.concat(tables.values()).query("split == 'train'").drop_duplicates(["text", "context", "writing"])
    posts = pd.concat([labelled.sample(flags.posts - len(ungraded), random_state=0), ungraded])
    posts.drop(columns=["label", "split"]).to_json(flags.output, orient="records", lines=True)


if __name__ == "__main__":
    main()
