"""Making probabilities mean what they say, and choosing where to cut them. Both are fitted on validation."""

import numpy as np
from numpy.typing import ArrayLike

BINS = 10
TEMPERATURES = np.geomspace(0.05, 50, 1201)


def sigmoid(z: np.ndarray) -> np.ndarray:
    return np.exp(-np.logaddexp(0, -z))


def fit_temperature(z: np.ndarray, labels: np.ndarray) -> float:
    """The divisor of the logits with the least cross-entropy.

    The targets are Platt's: n posts of a label cannot show a certainty above (n + 1) / (n + 2). Without that, a
    small validation split with no mistake would drive every probability to 0 or 1.
    """
    positives, negatives = labels.sum(), len(labels) - labels.sum()
    targets = np.where(labels == 1, (positives + 1) / (positives + 2), 1 / (negatives + 2))
    losses = [(np.logaddexp(0, z / temperature) - targets * z / temperature).mean() for temperature in TEMPERATURES]
    return round(float(TEMPERATURES[np.argmin(losses)]), 4)


def precision_recall(probabilities: ArrayLike, labels: ArrayLike) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each distinct probability, from the highest, with the precision and recall of a cut just below it."""
    values, groups = np.unique(-np.asarray(probabilities), return_inverse=True)
    found, called = np.bincount(groups, np.asarray(labels)).cumsum(), np.bincount(groups).cumsum()
    return -values, found / called, found / max(1, found[-1])


def best_threshold(probabilities: np.ndarray, labels: np.ndarray) -> float:
    """The cut with the best F1: 0.5 if that is one, else halfway between two posts."""
    values, precision, recall = precision_recall(probabilities, labels)
    f1 = 2 * precision * recall / np.maximum(precision + recall, 1e-12)
    below = np.append(values[1:], 0)
    cuts = np.where((below < 0.5) & (values >= 0.5), 0.5, (values + below) / 2)[f1 >= f1.max() - 1e-12]
    return float(cuts[np.abs(cuts - 0.5).argmin()])


def reliability(probabilities: ArrayLike, labels: ArrayLike) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each tenth of the scale that has posts: their mean probability, their sarcastic share and their number."""
    scores = np.asarray(probabilities)
    bins = np.minimum((scores * BINS).astype(int), BINS - 1)
    counts = np.bincount(bins)
    said, true = (np.bincount(bins, values)[counts > 0] / counts[counts > 0] for values in (scores, np.asarray(labels)))
    return said, true, counts[counts > 0]


def calibration_error(probabilities: ArrayLike, labels: ArrayLike) -> float:
    """How far, on average, the probability of sarcasm is from the sarcastic share among posts with a like one."""
    said, true, counts = reliability(probabilities, labels)
    return float(np.average(np.abs(said - true), weights=counts))
