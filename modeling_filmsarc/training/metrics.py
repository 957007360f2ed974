"""The paper's metrics and two more, as an `evaluate` metric that needs no download."""

from typing import Any

import datasets
import evaluate
import numpy as np
from numpy.typing import ArrayLike

from ..errors import InputError

NAMES = ("f1", "precision", "recall", "accuracy", "macro_f1", "auc")


def confusion(labels: ArrayLike, predictions: ArrayLike) -> list[list[int]]:
    """Counts with a row for each true label and a column for each predicted one."""
    return np.bincount(2 * np.asarray(labels) + np.asarray(predictions), minlength=4).reshape(2, 2).tolist()


class SarcasmMetrics(evaluate.Metric):
    """F1, precision and recall are the sarcastic class's. A ratio with nothing to count is 0."""

    def _info(self) -> evaluate.MetricInfo:
        features = datasets.Features(predictions=datasets.Value("float64"), references=datasets.Value("int64"))
        return evaluate.MetricInfo(description="Binary sarcasm metrics", citation="", features=features)

    def _compute(self, predictions: list[float], references: list[int]) -> dict[str, float]:
        scores, labels = np.asarray(predictions), np.asarray(references)
        (true_no, false_yes), (false_no, true_yes) = confusion(labels, scores >= 0.5)
        f1, other_f1 = (2 * right / max(1, 2 * right + false_yes + false_no) for right in (true_yes, true_no))
        return {
            "f1": f1,
            "precision": true_yes / max(1, true_yes + false_yes),
            "recall": true_yes / max(1, true_yes + false_no),
            "accuracy": (true_yes + true_no) / len(labels),
            "macro_f1": (f1 + other_f1) / 2,
            "auc": _auc(scores[labels == 1], np.sort(scores[labels == 0])),
            "majority_accuracy": max(true_yes + false_no, true_no + false_yes) / len(labels),
        }


def _auc(positives: np.ndarray, sorted_negatives: np.ndarray) -> float:
    """The chance that a sarcastic post outranks another, ties counting half. With one class only, it is 0.5."""
    if not len(positives) or not len(sorted_negatives):
        return 0.5
    beaten = sorted_negatives.searchsorted(positives, "left") + sorted_negatives.searchsorted(positives, "right")
    return float(beaten.mean() / 2 / len(sorted_negatives))


def measure(probabilities: ArrayLike, labels: ArrayLike) -> dict[str, float]:
    """The metrics of probabilities of sarcasm, at a threshold of 0.5."""
    return SarcasmMetrics(keep_in_memory=True).compute(predictions=probabilities, references=labels)


def measure_logits(evaluation: Any) -> dict[str, float]:
    """`compute_metrics` for the Trainer."""
    z = evaluation.predictions[:, 1].astype(np.float64)
    if not np.isfinite(z).all():
        raise InputError("Training has diverged: the model's scores are not numbers. Lower the learning rates.")
    return measure(np.exp(-np.logaddexp(0, -z)), evaluation.label_ids)


def describe(metrics: dict[str, Any], prefix: str = "") -> str:
    """One line of results, with the majority class's score beside them."""
    values = "  ".join(f"{name} {metrics[f'{prefix}{name}']:.4f}" for name in NAMES)
    return f"{values}  (majority class: accuracy {metrics[f'{prefix}majority_accuracy']:.4f})"
