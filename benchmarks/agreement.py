"""How often each fast path gives float32's verdict: `python benchmarks/agreement.py CHECKPOINT TABLE`.

It scores 500 random rows of the table that are not in its training split.
"""

import argparse
import random
import tempfile

import numpy as np

from filmsarc_command import main as filmsarc
from modeling_filmsarc.data.arguments import DataOptions
from modeling_filmsarc.data.post import Wanted
from modeling_filmsarc.data.posts import read_posts
from modeling_filmsarc.inference.checkpoints import Checkpoint
from modeling_filmsarc.inference.scorer import Scorer

POSTS = 500


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint")
    parser.add_argument("dataset", help="A labelled table, or anything else that --dataset takes.")
    parser.add_argument("--data_dir")
    flags = parser.parse_args()
    config = Checkpoint(flags.checkpoint).config
    posts = read_posts(flags.dataset, DataOptions(data_dir=flags.data_dir), Wanted.by(config))
    posts = [post for post in posts if post.split != "train"]
    random.Random(0).shuffle(posts)

    def scores(checkpoint: str, bf16: bool = False) -> np.ndarray:
        return np.array(Scorer(Checkpoint(checkpoint), "cpu", 32, bf16).score_all(posts[:POSTS]))

    def compare(name: str, fast: np.ndarray) -> None:
        same = [np.mean((fast >= cut) == (plain >= cut)) for cut in (0.5, config.threshold)]
        gaps = np.abs(fast - plain)
        print(f"{name}: same verdict {same[0]:.1%} at 0.5 and {same[1]:.1%} at the threshold; ", end="")
        print(f"probabilities differ by {gaps.mean():.1e} on average and {gaps.max():.1e} at most", flush=True)

    plain = scores(flags.checkpoint)
    print(f"float32: {len(plain)} posts, with probabilities of {plain.mean():.3f} ± {plain.std():.3f}")
    compare("--bf16", scores(flags.checkpoint, bf16=True))
    with tempfile.TemporaryDirectory() as scratch:
        for number, (name, options) in enumerate({"ONNX": [], "ONNX --int8": ["--int8"]}.items()):
            if filmsarc(["export", flags.checkpoint, "--output_dir", f"{scratch}/{number}", *options]):
                raise SystemExit(2)
            compare(name, scores(f"{scratch}/{number}"))


if __name__ == "__main__":
    main()
