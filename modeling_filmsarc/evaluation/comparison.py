"""Whether one model is better than another on the same posts, by a paired bootstrap."""

from typing import Any

import numpy as np

RESAMPLES = 2000
METRICS = ("auc", "f1", "accuracy")
LEVEL = 0.05


def compare(
    scores: np.ndarray, thresholds: tuple[float, float], labels: np.ndarray, seed: int = 0, resamples: int = RESAMPLES
) -> dict[str, dict[str, Any]]:
    """For each metric: both values, and B less A with its 95% interval and p-value. `scores` is (2, posts).

    Both models are measured on each drawing of the posts, so what is hard for both cancels out.
    """
    chance, count = np.random.default_rng(seed), len(labels)
    step = max(1, 2_000_000 // count)
    drawings = (
        chance.multinomial(count, np.full(count, 1 / count), min(step, resamples - done))
        for done in range(0, resamples, step)
    )

    def measured(times: np.ndarray) -> np.ndarray:
        return np.stack([_metrics(times, one, cut, labels) for one, cut in zip(scores, thresholds, strict=True)])

    first, second = measured(np.ones((1, count)))[:, :, 0]
    gaps = np.hstack([np.diff(measured(times), axis=0)[0] for times in drawings])
    found = {}
    for name, a, b, drawn in zip(METRICS, first.tolist(), second.tolist(), gaps, strict=True):
        p_value = min(1.0, 2 * (1 + int(min((drawn <= 0).sum(), (drawn >= 0).sum()))) / (1 + resamples))
        interval = np.quantile(drawn, [LEVEL / 2, 1 - LEVEL / 2]).tolist()
        better = None if p_value >= LEVEL else "b" if b > a else "a"
        found[name] = {"a": a, "b": b, "difference": b - a, "interval": interval, "p_value": p_value, "better": better}
    return found


def _metrics(times: np.ndarray, scores: np.ndarray, threshold: float, labels: np.ndarray) -> np.ndarray:
    """(metrics, drawings), where `times` says how often each drawing holds each post."""
    called, order = scores >= threshold, np.argsort(scores, kind="stable")
    ties = np.unique(scores[order], return_index=True)[1]
    yes, no = (np.add.reduceat((times * (labels == label))[:, order], ties, axis=1) for label in (1, 0))
    pairs = yes.sum(axis=1) * no.sum(axis=1)
    auc = np.where(pairs, (yes * (no.cumsum(axis=1) - no / 2)).sum(axis=1) / np.maximum(pairs, 1), 0.5)
    f1 = 2 * (times * called * labels).sum(axis=1) / np.maximum((times * (called + labels)).sum(axis=1), 1)
    return np.stack([auc, f1, (times * (called == labels)).sum(axis=1) / len(labels)])
