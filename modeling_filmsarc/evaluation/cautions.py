"""When a result says too little to be trusted. Each function returns the sentence that says so, or None."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.stats import mannwhitneyu

MIN_POSTS = 10  # of each label
MAX_CHANCE = 0.05


def too_few(split: str, labels: ArrayLike) -> str | None:
    sincere, sarcastic = np.bincount(np.asarray(labels), minlength=2)
    if min(sincere, sarcastic) >= MIN_POSTS:
        return None
    what = "the choice of epoch and the probabilities" if split == "validation" else "its figures"
    return (
        f"The {split} split is too small to trust {what}: it has {sarcastic} sarcastic and {sincere} other posts, and "
        f"needs {MIN_POSTS} of each."
    )


def at_chance(split: str, scores: np.ndarray, labels: np.ndarray) -> str | None:
    """By a one-sided Mann-Whitney test, whose statistic is the AUC."""
    sarcastic, sincere = scores[labels == 1], scores[labels == 0]
    found = mannwhitneyu(sarcastic, sincere, alternative="greater")
    if found.pvalue <= MAX_CHANCE:
        return None
    auc = found.statistic / len(sarcastic) / len(sincere)
    return f"This model is no better than chance, as far as its {len(labels):,} {split} posts show (AUC {auc:.2f})."
