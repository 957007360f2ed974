"""The paper's metrics and three more, as an `evaluate` metric that needs no download."""

from typing import Any

import datasets
import evaluate
import numpy as np
from numpy.typing import ArrayLike

from ..errors import InputError
from .calibration import calibration_error, sigmoid

NAMES = ("f1", "precision", "recall", "accuracy", "macro_f1", "auc")
AT_THRESHOLD = NAMES[:-1]  # those that depend on where the probabilities are cut


def confusion(labels: ArrayLike, predictions: ArrayLike) -> list[list[int]]:
    """Counts with a row for each true label and a column for each predicted one."""
    return np.bincount(2 * np.asarray(labels) + np.asarray(predictions), minlength=4).reshape(2, 2).tolist()


class SarcasmMetrics(evaluate.Metric):
    """F1, precision and recall are the sarcastic class's. A ratio with nothing to count is 0."""

    def _info(self) -> evaluate.MetricInfo:
        features = datasets.Features(predictions=datasets.Value("float64"), references=datasets.Value("int64"))
        return evaluate.MetricInfo(description="Binary sarcasm metrics", citation="", features=features)

    def _compute(self, predictions: list[float], references: list[int], threshold: float = 0.5) -> dict[str, float]:
        scores, labels = np.asarray(predictions), np.asarray(references)
        (true_no, false_yes), (false_no, true_yes) = confusion(labels, scores >= threshold)
        f1, other_f1 = (2 * right / max(1, 2 * right + false_yes + false_no) for right in (true_yes, true_no))
        return {
            "f1": f1,
            "precision": true_yes / max(1, true_yes + false_yes),
            "recall": true_yes / max(1, true_yes + false_no),
            "accuracy": (true_yes + true_no) / len(labels),
            "macro_f1": (f1 + other_f1) / 2,
            "auc": _auc(scores[labels == 1], np.sort(scores[labels == 0])),
            "ece": calibration_error(scores, labels),
            "majority_accuracy": max(true_yes + false_no, true_no + false_yes) / len(labels),
        }


def _auc(positives: np.ndarray, sorted_negatives: np.ndarray) -> float:
    """The chance that a sarcastic post outranks another, ties counting half. With one class only, it is 0.5."""
    if not len(positives) or not len(sorted_negatives):
        return 0.5
    beaten = sorted_negatives.searchsorted(positives, "left") + sorted_negatives.searchsorted(positives, "right")
    return float(beaten.mean() / 2 / len(sorted_negatives))


def measure(probabilities: ArrayLike, labels: ArrayLike, threshold: float | None = None) -> dict[str, float]:
    """The metrics of probabilities of sarcasm at 0.5 and, under keys of their own, at another threshold."""
    metric = SarcasmMetrics(keep_in_memory=True)
    results = metric.compute(predictions=probabilities, references=labels)
    if threshold is None:
        return results
    cut = metric.compute(predictions=probabilities, references=labels, threshold=threshold)
    return {**results, "threshold": threshold, **{f"{name}_at_threshold": cut[name] for name in AT_THRESHOLD}}


def finite_logits(evaluation: Any) -> np.ndarray:
    """z, from the Trainer's predictions."""
    z = evaluation.predictions[:, 1].astype(np.float64)
    if not np.isfinite(z).all():
        raise InputError("Training has diverged: the model's scores are not numbers. Lower the learning rates.")
    return z


def measure_logits(evaluation: Any, threshold: float | None = None) -> dict[str, float]:
    """`compute_metrics` for the Trainer."""
    return measure(sigmoid(finite_logits(evaluation)), evaluation.label_ids, threshold)


def describe(metrics: dict[str, Any], prefix: str = "") -> str:
    """The results at 0.5 with the majority class's score beside them, then those at the threshold."""
    values = "  ".join(f"{name} {metrics[f'{prefix}{name}']:.4f}" for name in (*NAMES, "ece"))
    lines = f"  {values}  (majority class: accuracy {metrics[f'{prefix}majority_accuracy']:.4f})"
    if metrics.get(f"{prefix}threshold", 0.5) != 0.5:
        values = "  ".join(f"{name} {metrics[f'{prefix}{name}_at_threshold']:.4f}" for name in AT_THRESHOLD)
        lines += f"\n  {values}  (at the threshold {metrics[f'{prefix}threshold']:.4g})"
    return lines
