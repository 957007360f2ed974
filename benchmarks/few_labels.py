"""What fine-tuning on few labels gains: `python benchmarks/few_labels.py CHECKPOINT TABLE...`.

Name tables that the checkpoint has never trained on. Each is embedded once. The head correction of `filmsarc train`
is then fitted to random samples of it, and tested on other posts.
"""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GroupShuffleSplit

from modeling_filmsarc import FilmSarcTrainer
from modeling_filmsarc.data.loading import read_posts
from modeling_filmsarc.data.registry import DataOptions, FieldSelection
from modeling_filmsarc.data.splits import HELD_OUT_FRACTION, group_posts, hard_labels, subset
from modeling_filmsarc.inference.checkpoint import Checkpoint
from modeling_filmsarc.post import Post
from modeling_filmsarc.tables.writers import markdown_table
from modeling_filmsarc.training.head_correction import fit_correction

LABEL_COUNTS, SEEDS = (50, 200, 1000), range(5)
POSTS = 1800  # of each table


def measure_table(trainer: FilmSarcTrainer, posts: list[Post]) -> list[str]:
    """Return the parent's mean AUC and, for each number of labels, the mean change and the worst seed's."""
    posts = sorted(subset(posts, POSTS, seed=0), key=lambda post: len(post.text + post.context))
    fusion, logits = trainer.embed(list(map(vars, posts)))
    labels, groups = hard_labels(posts), group_posts(posts)

    parent_aucs, changes = [], []
    for seed in SEEDS:
        splitter = GroupShuffleSplit(1, train_size=0.6, random_state=seed)
        pool, test = next(splitter.split(logits, groups=groups))
        pool = np.random.default_rng(seed).permutation(pool)
        parent_aucs.append(roc_auc_score(labels[test], logits[test]))
        for count in LABEL_COUNTS:
            rows = pool[: round(count * (1 - HELD_OUT_FRACTION))]  # a run keeps the rest for its own test
            correction = fit_correction(
                fusion[rows], logits[rows], labels[rows], groups[rows], np.ones(len(rows)), seed
            )
            corrected = logits[test] + fusion[test] @ correction.weight
            changes.append(roc_auc_score(labels[test], corrected) - parent_aucs[-1])

    by_count = np.reshape(changes, (len(SEEDS), len(LABEL_COUNTS))).T
    return [f"{np.mean(parent_aucs):.3f}", *(f"{some.mean():+.4f} (worst {some.min():+.4f})" for some in by_count)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint")
    parser.add_argument("tables", nargs="+")
    flags = parser.parse_args()
    model, processor = Checkpoint(flags.checkpoint).load()

    rows = []
    with TemporaryDirectory() as folder:
        trainer = FilmSarcTrainer(
            model, FilmSarcTrainer.arguments(folder, eval_strategy="no"), processing_class=processor
        )
        for table in flags.tables:
            posts = read_posts(table, DataOptions(), FieldSelection.for_model(model.config))
            rows.append([Path(table).stem, *measure_table(trainer, posts)])
    print(markdown_table(["Source", "Parent's AUC", *(f"{count:,} labels" for count in LABEL_COUNTS)], rows))


if __name__ == "__main__":
    main()
