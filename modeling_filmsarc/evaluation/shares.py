"""Estimating the share of sarcastic posts from a model's imperfect scores."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np

from .intervals import Interval, wilson

DRAWS = 4000
MIN_LABELS = 30
MIN_GAP = 0.05  # between the recall and the false alarms, below which the verdicts say nothing of the share


@dataclass
class Estimate:
    posts: int
    share: float
    interval: Interval
    method: Literal["labels", "error_rates", "count"]


@dataclass
class ErrorRates:
    """A model flags `false_alarms + gap * share` of some posts. Each array holds draws of what that rate may be."""

    false_alarms: np.ndarray
    gap: np.ndarray

    @classmethod
    def measured(cls, samples: Sequence[tuple[np.ndarray, np.ndarray]]) -> Self | None:
        """From verdicts and labels. Several samples count alike, so their differences widen the intervals."""
        chance = np.random.default_rng(0)
        false_alarms, recall = (
            np.concatenate([_share_draws(called[labels == label], chance) for called, labels in samples])
            for label in (0, 1)
        )
        return cls(false_alarms, recall - false_alarms) if (recall - false_alarms).mean() >= MIN_GAP else None

    def anchored(self, known: Estimate, flagged: float) -> Self:
        """Moved so that they give a share that is known better, from which a group's then differs by its verdicts."""
        deviations = np.random.default_rng(1).standard_normal(len(self.gap))
        shares = known.share + deviations * (known.interval[1] - known.interval[0]) / 4
        return type(self)(flagged - self.gap * shares, self.gap)

    def correct(self, called: np.ndarray) -> Estimate:
        flagged = _share_draws(called, np.random.default_rng(2), len(self.gap))
        low, high = np.quantile((flagged - self.false_alarms) / self.gap.clip(min=1e-6), (0.025, 0.975)).clip(0, 1)
        share = float(np.clip((called.mean() - self.false_alarms.mean()) / self.gap.mean(), low, high))
        # Where the verdicts lie beyond the rates, the draws pile up at 0 or 1, and would claim a certainty.
        least = wilson(share, len(called))
        return Estimate(len(called), share, (min(float(low), least[0]), max(float(high), least[1])), "error_rates")


def by_count(called: np.ndarray) -> Estimate:
    return Estimate(len(called), float(called.mean()), wilson(float(called.mean()), len(called)), "count")


def by_labels(probabilities: np.ndarray, labels: np.ndarray) -> Estimate:
    """Prediction-powered inference with a tuned weight (Angelopoulos et al., 2023). NaN stands for no label.

    The labelled posts' share is moved by as much as their scores differ from those of all posts. It needs them to be
    a random sample, and nothing of the model. The interval is Wilson's, for as many labels as would be as precise.
    """
    is_labelled = ~np.isnan(labels)
    truth, scores = labels[is_labelled], probabilities[is_labelled]
    explained = weight = 0.0
    if truth.var() and scores.var():
        correlation = max(0.0, np.corrcoef(truth, scores)[0, 1])
        explained, weight = correlation**2, correlation * truth.std() / scores.std()
    share = float(np.clip(truth.mean() + weight * (probabilities.mean() - scores.mean()), 0, 1))
    worth = 1 / ((1 - explained) / len(truth) + explained / len(labels))
    return Estimate(len(labels), share, wilson(share, float(worth)), "labels")


def _share_draws(hits: np.ndarray, chance: np.random.Generator, count: int = DRAWS) -> np.ndarray:
    return chance.beta(hits.sum() + 0.5, len(hits) - hits.sum() + 0.5, count)
