"""Classification metrics, their 95% intervals, and the checks that a result is too uncertain to trust."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike
from scipy.stats import mannwhitneyu, norm, rankdata
from sklearn import metrics

from .calibration import calibration_error

METRICS = ("f1", "precision", "recall", "accuracy", "macro_f1", "auc")
THRESHOLD_METRICS = METRICS[:-1]
Z_95 = float(norm.ppf(0.975))
MIN_PER_LABEL = 10
SIGNIFICANCE = 0.05

Interval = tuple[float, float]


def binarize(labels: ArrayLike) -> np.ndarray:
    """Turn soft labels into 0 and 1."""
    return (np.asarray(labels) > 0.5).astype(int)


def confusion_matrix(probabilities: ArrayLike, labels: ArrayLike, threshold: float) -> list[list[int]]:
    """Return the counts, with a row for each true label and a column for each predicted one."""
    return metrics.confusion_matrix(binarize(labels), np.asarray(probabilities) >= threshold, labels=[0, 1]).tolist()


def compute_metrics(probabilities: ArrayLike, labels: ArrayLike, threshold: float | None = None) -> dict[str, float]:
    """Return the metrics at 0.5 and, under keys such as `f1_at_threshold`, at another threshold.

    F1, precision and recall are those of the sarcastic class. With only one label, the AUC is 0.5.
    """
    scores, truth = np.asarray(probabilities), binarize(labels)
    results = _threshold_metrics(scores >= 0.5, truth)
    results["auc"] = float(metrics.roc_auc_score(truth, scores)) if len(set(truth)) > 1 else 0.5
    results["ece"] = calibration_error(scores, truth)
    results["majority_accuracy"] = float(np.bincount(truth).max() / len(truth))
    if threshold is not None:
        results["threshold"] = threshold
        at_threshold = _threshold_metrics(scores >= threshold, truth)
        results |= {f"{name}_at_threshold": value for name, value in at_threshold.items()}
    return results


def format_metrics(results: Mapping[str, float], prefix: str = "") -> str:
    values = "  ".join(f"{name} {results[prefix + name]:.4f}" for name in (*METRICS, "ece"))
    text = f"  {values}  (majority class: accuracy {results[prefix + 'majority_accuracy']:.4f})"
    threshold = results.get(prefix + "threshold", 0.5)
    if threshold != 0.5:
        values = "  ".join(f"{name} {results[f'{prefix}{name}_at_threshold']:.4f}" for name in THRESHOLD_METRICS)
        text += f"\n  {values}  (at the threshold {threshold:.4g})"
    return text


def wilson_interval(rate: float, count: float, z: float = Z_95) -> Interval:
    """Return Wilson's interval for a rate among `count` posts. It also holds for rare events and small samples."""
    if not count:
        return 0.0, 1.0
    centre = rate + z**2 / (2 * count)
    half_width = z * (rate * (1 - rate) / count + z**2 / (4 * count**2)) ** 0.5
    scale = 1 + z**2 / count
    low = (centre - half_width) / scale if rate > 0 else 0.0
    high = (centre + half_width) / scale if rate < 1 else 1.0
    return low, high


def metric_intervals(probabilities: ArrayLike, labels: ArrayLike, threshold: float = 0.5) -> dict[str, Interval]:
    (tn, fp), (fn, tp) = confusion_matrix(probabilities, labels, threshold)

    def interval(hits: int, misses: int) -> Interval:
        return wilson_interval(hits / max(1, hits + misses), hits + misses)

    # F1 is 2J / (1 + J), where the Jaccard index J is a rate: that of the hits among the hits and the errors.
    low, high = interval(tp, fp + fn)
    return {
        "f1": (2 * low / (1 + low), 2 * high / (1 + high)),
        "precision": interval(tp, fp),
        "recall": interval(tp, fn),
        "accuracy": interval(tp + tn, fp + fn),
        "auc": _auc_interval(np.asarray(probabilities), binarize(labels) == 1),
        "false_alarms": interval(fp, tn),
    }


def warn_if_too_few(split: str, labels: ArrayLike) -> str | None:
    sincere, sarcastic = np.bincount(binarize(labels), minlength=2)
    if min(sincere, sarcastic) >= MIN_PER_LABEL:
        return None
    subject = "the choice of epoch and the probabilities" if split == "validation" else "its figures"
    return (
        f"The {split} split is too small to trust {subject}: it has {sarcastic} sarcastic and {sincere} other posts, "
        f"and needs {MIN_PER_LABEL} of each."
    )


def warn_if_at_chance(split: str, scores: np.ndarray, labels: np.ndarray) -> str | None:
    """Run a one-sided Mann-Whitney test, whose statistic is the AUC."""
    sarcastic, sincere = scores[labels > 0.5], scores[labels <= 0.5]
    test = mannwhitneyu(sarcastic, sincere, alternative="greater")
    if test.pvalue <= SIGNIFICANCE:
        return None
    auc = test.statistic / len(sarcastic) / len(sincere)
    return f"This model is no better than chance, as far as its {len(labels):,} {split} posts show (AUC {auc:.2f})."


def _threshold_metrics(predictions: np.ndarray, labels: np.ndarray) -> dict[str, float]:
    by_class = metrics.precision_recall_fscore_support(labels, predictions, labels=[0, 1], zero_division=0)
    precision, recall, f1, _ = by_class
    values = f1[1], precision[1], recall[1], metrics.accuracy_score(labels, predictions), f1.mean()
    return dict(zip(THRESHOLD_METRICS, map(float, values), strict=True))


def _auc_interval(scores: np.ndarray, is_positive: np.ndarray) -> Interval:
    """Return Wilson's interval, for the number of posts that gives DeLong's variance."""
    smaller_class = min(is_positive.sum(), (~is_positive).sum())
    if smaller_class < 2:
        return 0.0, 1.0
    ranks = rankdata(scores)
    # For each post, the fraction of the other class that scores lower.
    placements = [(ranks[rows] - rankdata(scores[rows])) / (~rows).sum() for rows in (is_positive, ~is_positive)]
    auc = float(placements[0].mean())
    variance = float(sum(values.var(ddof=1) / len(values) for values in placements))
    return wilson_interval(auc, auc * (1 - auc) / variance if variance else int(smaller_class))
