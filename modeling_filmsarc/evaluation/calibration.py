"""Calibrating probabilities and choosing a threshold. Both are fitted on the validation split."""

import numpy as np
from numpy.typing import ArrayLike
from sklearn.calibration import calibration_curve
from sklearn.metrics import precision_recall_curve

from ..errors import LabelError

BINS = 10
TEMPERATURES = np.geomspace(0.05, 50, 1201)
SHIFTS = np.linspace(-8, 8, 1601)


def cross_entropy(logits: np.ndarray, targets: np.ndarray | float) -> np.ndarray:
    return np.logaddexp(0, logits) - targets * logits


def fit_temperature(logits: np.ndarray, labels: np.ndarray) -> float:
    """Return the divisor of the logits that minimizes the cross-entropy.

    The targets are clipped as Platt's are. Otherwise a small split without a mistake would make a model certain.
    """
    positives = labels.sum()
    targets = labels.clip(1 / (len(labels) - positives + 2), (positives + 1) / (positives + 2))
    losses = [cross_entropy(logits / temperature, targets).mean() for temperature in TEMPERATURES]
    return round(float(TEMPERATURES[np.argmin(losses)]), 4)


def fit_shift(logits: np.ndarray, labels: np.ndarray, prevalence: float) -> float:
    """Return what to add to the logits to minimize the cross-entropy, if this share of the posts were sarcastic."""
    losses = [
        prevalence * np.average(cross_entropy(logits + shift, 1), weights=labels)
        + (1 - prevalence) * np.average(cross_entropy(logits + shift, 0), weights=1 - labels)
        for shift in SHIFTS
    ]
    return round(float(SHIFTS[np.argmin(losses)]), 4)


def best_f1_threshold(probabilities: np.ndarray, labels: np.ndarray) -> float:
    """Return 0.5 if that gives the best F1, and otherwise a threshold halfway between two posts."""
    precision, recall, scores = precision_recall_curve(labels, probabilities)
    f1 = (2 * precision * recall / np.maximum(precision + recall, 1e-12))[:-1]
    next_lower = np.append(0, scores[:-1])
    thresholds = np.where((next_lower < 0.5) & (scores >= 0.5), 0.5, (scores + next_lower) / 2)
    best = thresholds[f1 >= f1.max() - 1e-12]
    return float(best[np.abs(best - 0.5).argmin()])


def threshold_for(metric: str, target: float, probabilities: ArrayLike, labels: ArrayLike) -> float:
    """Return the threshold that reaches a target "precision" or "recall", with the best value of the other."""
    if not np.any(labels):
        raise LabelError(f"None of these posts is sarcastic, so no threshold has a {metric}.")
    precision, recall, scores = precision_recall_curve(labels, probabilities)
    reached, other = (precision[:-1], recall[:-1]) if metric == "precision" else (recall[:-1], precision[:-1])
    if reached.max() < target:
        raise LabelError(f"No threshold gives a {metric} of {target} on these posts. The most is {reached.max():.3f}.")
    best = np.lexsort((reached, np.where(reached >= target, other, -1)))[-1]
    return shortest_between(float(scores[best - 1]) if best else 0, float(scores[best]))


def shortest_between(low: float, high: float) -> float:
    """Return the midpoint in as few digits as stay between the two, or else `high`."""
    midpoints = (round((low + high) / 2, digits) for digits in range(1, 16))
    return next((midpoint for midpoint in midpoints if low < midpoint < high), high)


def reliability_curve(probabilities: ArrayLike, labels: ArrayLike) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the mean probability, the prevalence and the number of posts in each bin that has any."""
    scores = (np.asarray(probabilities, dtype=float) + 1e-12).clip(max=1)  # an edge belongs to the bin above it
    observed, predicted = calibration_curve(labels, scores, pos_label=1, n_bins=BINS)
    counts = np.histogram(scores, BINS, range=(0, 1))[0]
    return predicted, observed, counts[counts > 0]


def calibration_error(probabilities: ArrayLike, labels: ArrayLike) -> float:
    """Return the expected calibration error (ECE)."""
    predicted, observed, counts = reliability_curve(probabilities, labels)
    return float(np.average(np.abs(predicted - observed), weights=counts))
