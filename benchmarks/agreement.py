"""How well each fast path keeps float32's results: `python benchmarks/agreement.py CHECKPOINT DATASET...`.

It scores random rows of each dataset's validation split, or of the whole of a table that has no splits.
"""

import argparse
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
from sklearn.metrics import roc_auc_score


PATHS = ("int8", "bf16", "onnx")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint")
    parser.add_argument("datasets", nargs="+", help="Labelled tables, or anything else that --dataset takes.")
    parser.add_argument("--data_dir")
    parser.add_argument("--paths", nargs="+", choices=PATHS, default=["int8"])
    parser.add_argument("--posts", type=int, default=500, help="Of each dataset.")
    parser.add_argument("--use_tagger", action="store_true", help="Ignore the given attributes.")
    flags = parser.parse_args()
    checkpoint = Checkpoint(flags.checkpoint)
    sets = {}
    for name in flags.datasets:
        posts = read_posts(name, DataOptions(data_dir=flags.data_dir), FieldSelection.for_model(checkpoint.scoring_config))
        posts = subset([post for post in posts if post.split in ("validation", None)], flags.posts, 0)
        sets[name] = [replace(post, attributes=[]) for post in posts] if flags.use_tagger else posts

    def scores(scorer: PredictJob) -> dict[str, np.ndarray]:
        return {name: np.array(scorer.score_all(posts)) for name, posts in sets.items()}

    plain = scores(PredictJob(checkpoint, "cpu", precision="float32"))
    for path in flags.paths:
        with tempfile.TemporaryDirectory() as folder:
            if path == "onnx":
                checkpoint.export(Path(folder), "float32")
            fast = scores(PredictJob(Checkpoint(folder)) if path == "onnx" else PredictJob(checkpoint, "cpu", precision=path))
        for name, posts in sets.items():
            both, gaps = (plain[name], fast[name]), np.abs(fast[name] - plain[name])
            same = [np.mean((both[0] >= cut) == (both[1] >= cut)) for cut in (0.5, checkpoint.scoring_config.threshold)]
            before, after = (roc_auc_score([post.label for post in posts], one) for one in both)
            print(
                f"{path} on {len(posts)} posts of {name}: same verdict {same[0]:.1%} at 0.5 and {same[1]:.1%} at the "
                f"threshold; AUC {before:.4f} to {after:.4f}; gaps of {gaps.mean():.1e}, and {gaps.max():.1e} at most",
                flush=True,
            )


if __name__ == "__main__":
    main()
