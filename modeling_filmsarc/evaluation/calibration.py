"""Making probabilities mean what they say, and choosing where to cut them. Both are fitted on validation."""

import numpy as np
from numpy.typing import ArrayLike
from sklearn.calibration import calibration_curve
from sklearn.metrics import precision_recall_curve

from ..errors import InputError

BINS = 10
TEMPERATURES = np.geomspace(0.05, 50, 1201)
SHIFTS = np.linspace(-5, 5, 1001)


def fit_temperature(z: np.ndarray, labels: np.ndarray) -> float:
    """The divisor of the logits with the least cross-entropy.

    The targets are Platt's: n posts of a label cannot show a certainty above (n + 1) / (n + 2). Without that, a
    small validation split with no mistake would drive every probability to 0 or 1.
    """
    positives, negatives = labels.sum(), len(labels) - labels.sum()
    targets = np.where(labels == 1, (positives + 1) / (positives + 2), 1 / (negatives + 2))
    losses = [(np.logaddexp(0, z / temperature) - targets * z / temperature).mean() for temperature in TEMPERATURES]
    return round(float(TEMPERATURES[np.argmin(losses)]), 4)


def fit_shift(z: np.ndarray, labels: np.ndarray, share: float) -> float:
    """What to add to the logits for the least cross-entropy on such posts, were `share` of them sarcastic."""
    yes, no = z[labels == 1], z[labels == 0]
    losses = [
        share * np.logaddexp(0, -yes - by).mean() + (1 - share) * np.logaddexp(0, no + by).mean() for by in SHIFTS
    ]
    return float(SHIFTS[np.argmin(losses)])


def best_threshold(probabilities: np.ndarray, labels: np.ndarray) -> float:
    """The cut with the best F1: 0.5 if that is one, else halfway between two posts."""
    precision, recall, values = precision_recall_curve(labels, probabilities)
    f1 = (2 * precision * recall / np.maximum(precision + recall, 1e-12))[:-1]
    below = np.append(0, values[:-1])
    cuts = np.where((below < 0.5) & (values >= 0.5), 0.5, (values + below) / 2)[f1 >= f1.max() - 1e-12]
    return float(cuts[np.abs(cuts - 0.5).argmin()])


def threshold_for(metric: str, wanted: float, probabilities: ArrayLike, labels: ArrayLike) -> float:
    """The cut that reaches this "precision" with the best recall, or this "recall" with the best precision."""
    if not np.any(labels):
        raise InputError(f"None of these posts is sarcastic, so no threshold has a {metric}.")
    precision, recall, values = precision_recall_curve(labels, probabilities)
    own, other = (precision[:-1], recall[:-1]) if metric == "precision" else (recall[:-1], precision[:-1])
    if own.max() < wanted:
        raise InputError(f"No threshold gives a {metric} of {wanted} on these posts. The most is {own.max():.3f}.")
    best = np.lexsort((own, np.where(own >= wanted, other, -1)))[-1]
    low, high = values[best - 1] if best else 0, values[best]
    # Halfway between two posts, in as few digits as stay between them.
    return next(
        (cut for digits in range(2, 16) if low < (cut := round(float(low + high) / 2, digits)) < high), float(high)
    )


def reliability(probabilities: ArrayLike, labels: ArrayLike) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each tenth of the scale that has posts: their mean probability, their sarcastic share and their number."""
    scores = (np.asarray(probabilities, dtype=float) + 1e-12).clip(max=1)  # an edge goes with the bin above
    true, said = calibration_curve(labels, scores, pos_label=1, n_bins=BINS)
    counts = np.histogram(scores, BINS, range=(0, 1))[0]
    return said, true, counts[counts > 0]


def calibration_error(probabilities: ArrayLike, labels: ArrayLike) -> float:
    """How far, on average, the probability of sarcasm is from the sarcastic share among posts with a like one."""
    said, true, counts = reliability(probabilities, labels)
    return float(np.average(np.abs(said - true), weights=counts))
