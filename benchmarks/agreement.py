"""How closely int8 and bfloat16 follow float32: `python benchmarks/agreement.py CHECKPOINT DATASET...`.

It scores random rows of each dataset's validation split, or of the whole of a table that has no splits.
"""

import argparse
from dataclasses import replace

import numpy as np
from scoring import score
from sklearn.metrics import roc_auc_score

from modeling_filmsarc.data.loading import read_posts
from modeling_filmsarc.data.registry import DataOptions, FieldSelection
from modeling_filmsarc.data.splits import hard_labels, subset
from modeling_filmsarc.inference.checkpoint import Checkpoint
from modeling_filmsarc.inference.predict import PredictJob


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint")
    parser.add_argument("datasets", nargs="+", help="Labelled tables, or anything else that --dataset takes.")
    parser.add_argument("--data_dir")
    parser.add_argument("--precision", choices=("int8", "bf16"), default="int8")
    parser.add_argument("--posts", type=int, default=500, help="Of each dataset.")
    parser.add_argument("--use_tagger", action="store_true", help="Ignore the given attributes.")
    flags = parser.parse_args()
    checkpoint = Checkpoint(flags.checkpoint)
    config = checkpoint.scoring_config
    jobs = [PredictJob(checkpoint, "cpu", precision) for precision in ("float32", flags.precision)]

    for name in flags.datasets:
        posts = read_posts(name, DataOptions(data_dir=flags.data_dir), FieldSelection.for_model(config))
        posts = subset([post for post in posts if post.split in ("validation", None)], flags.posts, seed=0)
        if flags.use_tagger:
            posts = [replace(post, attributes=[]) for post in posts]
        exact, approximate = (score(job, posts) for job in jobs)
        same_verdict = np.mean((exact >= config.threshold) == (approximate >= config.threshold))
        before, after = (roc_auc_score(hard_labels(posts), scores) for scores in (exact, approximate))
        print(
            f"{flags.precision} on {len(posts)} posts of {name}: same verdict {same_verdict:.1%}, "
            f"AUC {before:.4f} to {after:.4f}, largest gap {np.abs(approximate - exact).max():.3f}",
            flush=True,
        )


if __name__ == "__main__":
    main()
