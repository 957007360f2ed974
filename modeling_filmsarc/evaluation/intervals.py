"""95% intervals for what is measured on a sample of posts."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.stats import norm, rankdata

from .metrics import confusion

Z = float(norm.ppf(0.975))
Interval = tuple[float, float]


def wilson(share: float, count: float) -> Interval:
    """For a share of so many posts. Unlike the usual interval, it holds for rare events and small samples too."""
    if not count:
        return 0.0, 1.0
    middle, half = share + Z**2 / (2 * count), Z * (share * (1 - share) / count + Z**2 / (4 * count**2)) ** 0.5
    return max(0.0, (middle - half) / (1 + Z**2 / count)), min(1.0, (middle + half) / (1 + Z**2 / count))


def metric_intervals(probabilities: ArrayLike, labels: ArrayLike, threshold: float = 0.5) -> dict[str, Interval]:
    scores, truth = np.asarray(probabilities), np.asarray(labels)
    (cleared, alarms), (missed, found) = confusion(truth, scores >= threshold)

    def of(hits: int, misses: int) -> Interval:
        return wilson(hits / max(1, hits + misses), hits + misses)

    # F1 is 2J / (1 + J), where J is a share: that of the hits among the hits and the errors.
    low, high = of(found, alarms + missed)
    return {
        "f1": (2 * low / (1 + low), 2 * high / (1 + high)),
        "precision": of(found, alarms),
        "recall": of(found, missed),
        "accuracy": of(found + cleared, alarms + missed),
        "auc": _auc(scores, truth == 1),
        "false_alarms": of(alarms, cleared),
    }


def _auc(scores: np.ndarray, is_sarcastic: np.ndarray) -> Interval:
    """Wilson's, for the number of posts that gives DeLong's variance."""
    if (fewer := min(is_sarcastic.sum(), (~is_sarcastic).sum())) < 2:
        return 0.0, 1.0
    ranks = rankdata(scores)
    yes, no = ((ranks[rows] - rankdata(scores[rows])) / (~rows).sum() for rows in (is_sarcastic, ~is_sarcastic))
    auc, variance = float(yes.mean()), float(yes.var(ddof=1) / len(yes) + no.var(ddof=1) / len(no))
    return wilson(auc, auc * (1 - auc) / variance if variance else int(fewer))
