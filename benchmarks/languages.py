"""How often a post is taken for another language than English: `python benchmarks/languages.py DATASET...`."""

import argparse

import numpy as np
from scoring import format_rate

from modeling_filmsarc.data.loading import read_posts
from modeling_filmsarc.data.registry import DataOptions, FieldSelection
from modeling_filmsarc.language import is_foreign_post


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("datasets", nargs="+", help="Anything that --dataset takes.")
    parser.add_argument("--data_dir")
    parser.add_argument("--split", choices=("validation", "test"), default="test", help="Tune only on validation.")
    flags = parser.parse_args()

    verdicts = {}
    for name in flags.datasets:
        posts = read_posts(name, DataOptions(data_dir=flags.data_dir), FieldSelection(images=False, writing=True))
        verdicts[name] = np.array([is_foreign_post(post, ["en"]) for post in posts if post.split == flags.split], bool)
        print(f"{name}: {format_rate(verdicts[name])}")
    print(f"All together: {format_rate(np.concatenate(list(verdicts.values())))}")


if __name__ == "__main__":
    main()
