"""The paper's metrics and a few more."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike
from sklearn import metrics

from .calibration import calibration_error

NAMES = ("f1", "precision", "recall", "accuracy", "macro_f1", "auc")
AT_THRESHOLD = NAMES[:-1]  # those that depend on where the probabilities are cut


def confusion(labels: ArrayLike, predictions: ArrayLike) -> list[list[int]]:
    """Counts with a row for each true label and a column for each predicted one."""
    return metrics.confusion_matrix(labels, predictions, labels=[0, 1]).tolist()


def measure(probabilities: ArrayLike, labels: ArrayLike, threshold: float | None = None) -> dict[str, float]:
    """The metrics of probabilities of sarcasm at 0.5 and, under keys of their own, at another threshold.

    F1, precision and recall are the sarcastic class's. A ratio with nothing to count is 0, and so an AUC is 0.5.
    """
    scores, truth = np.asarray(probabilities), np.asarray(labels)
    results = _at(scores >= 0.5, truth) | {
        "auc": float(metrics.roc_auc_score(truth, scores)) if len(np.unique(truth)) > 1 else 0.5,
        "ece": calibration_error(scores, truth),
        "majority_accuracy": float(np.bincount(truth).max() / len(truth)),
    }
    if threshold is None:
        return results
    cut = _at(scores >= threshold, truth)
    return {**results, "threshold": threshold, **{f"{name}_at_threshold": cut[name] for name in AT_THRESHOLD}}


def _at(called: np.ndarray, labels: np.ndarray) -> dict[str, float]:
    precision, recall, f1, _ = metrics.precision_recall_fscore_support(labels, called, labels=[0, 1], zero_division=0)
    values = f1[1], precision[1], recall[1], metrics.accuracy_score(labels, called), f1.mean()
    return dict(zip(AT_THRESHOLD, map(float, values), strict=True))


def describe(results: Mapping[str, float], prefix: str = "") -> str:
    """The results at 0.5 with the majority class's score beside them, then those at the threshold."""
    values = "  ".join(f"{name} {results[f'{prefix}{name}']:.4f}" for name in (*NAMES, "ece"))
    lines = f"  {values}  (majority class: accuracy {results[f'{prefix}majority_accuracy']:.4f})"
    if results.get(f"{prefix}threshold", 0.5) != 0.5:
        values = "  ".join(f"{name} {results[f'{prefix}{name}_at_threshold']:.4f}" for name in AT_THRESHOLD)
        lines += f"\n  {values}  (at the threshold {results[f'{prefix}threshold']:.4g})"
    return lines
