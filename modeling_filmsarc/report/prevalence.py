"""Estimating the share of sarcastic posts from a random sample of labels. The model only narrows the interval."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from scipy.optimize import brentq
from scipy.special import betaln, expit, logit, softmax

from ..evaluation.metrics import Interval, wilson_interval

UNSURE_LABEL = 0.5
MIN_LABELS = 30  # for an estimate
MIN_STRATUM_LABELS = 3
SLOPE_SHRINKAGE = 5  # with n labels of the rarer kind, the slope on the scores is multiplied by n / (n + this)
PRIOR_STRENGTHS = np.geomspace(1, 100, 15)  # how many labels the overall prevalence may be worth to a group


class Estimate(NamedTuple):
    share: float
    interval: Interval

    @property
    def width(self) -> float:
        return self.interval[1] - self.interval[0]


@dataclass
class Sample:
    """Posts, of which a random part has labels. Each array has a value for every post."""

    scores: np.ndarray
    is_flagged: np.ndarray
    labels: np.ndarray  # NaN stands for no label
    weights: np.ndarray  # sampling weights; 0 for a post that was not drawn from all posts
    is_flag_sample: np.ndarray  # drawn at random from the flagged posts

    def __getitem__(self, rows: np.ndarray) -> Self:
        return type(self)(*(values[rows] for values in vars(self).values()))

    def __len__(self) -> int:
        return len(self.scores)

    @property
    def is_random(self) -> np.ndarray:
        """Which posts have a label that was drawn from all posts. Where every post has one, all count."""
        has_label = ~np.isnan(self.labels)
        return has_label & ((self.weights > 0) | has_label.all())

    @property
    def labels_needed(self) -> int:
        """How many more random labels it takes for an estimate."""
        return max(0, min(MIN_LABELS, len(self)) - int(self.is_random.sum()))

    def estimate(self, label_multiplier: float = 1) -> Estimate:
        """Estimate the prevalence. The interval covers the unsure labels being all sincere or all sarcastic.

        With `label_multiplier`, it is the interval that this many times as many labels would give.
        """
        is_unsure = self.labels == UNSURE_LABEL
        if not is_unsure.any():
            return self._combine_strata(label_multiplier)
        low, high = (replace(self, labels=np.where(is_unsure, label, self.labels)) for label in (0, 1))
        interval = low._combine_strata(label_multiplier).interval[0], high._combine_strata(label_multiplier).interval[1]
        return Estimate(self._combine_strata(label_multiplier).share, interval)

    def labels_to_halve(self) -> int | None:
        """Return about how many more labels would halve the interval, or None if labelling all posts would not."""
        count, target = int(self.is_random.sum()), self.estimate().width / 2
        more = range(10, int(np.isnan(self.labels).sum()) + 1, 10)
        index = bisect_left(more, True, key=lambda added: self.estimate(1 + added / count).width <= target)
        return more[index] if index < len(more) else None

    def estimate_groups(self, groups: Sequence[np.ndarray]) -> list[Estimate | None]:
        """Estimate each group's prevalence. The groups must partition the posts. One with too few labels gets None.

        A group's interval rests on its own labels, so it holds however the model errs there. Its prevalence is shrunk
        towards the overall one as far as the groups seem alike, and the groups' sarcastic posts add up to the total.
        """
        parts, overall = [self[rows] for rows in groups], self.estimate().share
        estimates = [part.estimate() for part in parts]
        raw_prevalences = np.array([estimate.share for estimate in estimates])
        label_counts = np.array([part.is_random.sum() for part in parts])
        labelled_positives = np.array([np.nansum(part.labels) for part in parts])
        unlabelled = np.array([np.isnan(part.labels).sum() for part in parts])
        remaining_positives = overall * len(self) - labelled_positives.sum()
        shrunk_prevalences = _shrink(raw_prevalences, label_counts, overall)
        unlabelled_rates = _rescale_odds(shrunk_prevalences, unlabelled, remaining_positives)
        positives = labelled_positives + unlabelled_rates * unlabelled
        prevalences = (positives / [len(part) for part in parts]).tolist()
        return [
            None if part.labels_needed else Estimate(share, (min(low, share), max(high, share)))
            for part, share, (_, (low, high)) in zip(parts, prevalences, estimates, strict=True)
        ]

    def _strata(self) -> list[Self]:
        """Split into flagged and other posts, if the flags have a sample of their own and both have some labels."""
        if not self.is_flag_sample.any():
            return [self]  # with few labels, two strata give an interval that is too narrow
        flagged, others = self[self.is_flagged], self[~self.is_flagged]
        # Within the flagged stratum, the sample of the flags is random too, so it gets the mean weight.
        usual_weight = flagged.weights[flagged.is_random].mean() if flagged.weights.any() else 1
        flagged.weights = np.where(flagged.is_flag_sample & (flagged.weights == 0), usual_weight, flagged.weights)
        strata = [stratum for stratum in (flagged, others) if len(stratum)]
        has_labels = all(part.is_random.sum() >= min(MIN_STRATUM_LABELS, len(part)) for part in strata)
        return strata if has_labels and not self.is_random.all() else [self]

    def _combine_strata(self, label_multiplier: float) -> Estimate:
        """Combine the strata's Wilson intervals by the method of variance estimates recovery (Zou and Donner, 2008)."""
        share, below, above = 0.0, 0.0, 0.0
        for stratum in self._strata():
            rate, effective_count = stratum._prediction_powered_rate()
            low, high = wilson_interval(rate, effective_count * label_multiplier)
            fraction = len(stratum) / len(self)
            share += fraction * rate
            below += (fraction * (rate - low)) ** 2
            above += (fraction * (high - rate)) ** 2
        return Estimate(share, (max(0.0, share - below**0.5), min(1.0, share + above**0.5)))

    def _prediction_powered_rate(self) -> tuple[float, float]:
        """Return the prevalence, and the number of plain random labels that would be as precise.

        This is prediction-powered inference with a tuned weight (Angelopoulos et al., 2023): the labelled posts' rate
        is moved by as much as their scores differ from those of all posts.
        """
        known = self[self.is_random]
        if len(known) in (0, len(self)):
            return float(np.nansum(self.labels) / len(self)), len(known)
        labels, weights = known.labels, known.weights / known.weights.sum()
        rate = weights @ labels
        count = 1 / (weights**2).sum()  # Kish's effective sample size
        explained = 0.0  # the part of the labels' variance that the scores remove
        if np.ptp(labels):
            # Unequal weights cost more where the rarer label falls on the heavy ones.
            count = min(count, rate * (1 - rate) / (weights**2 @ (labels - rate) ** 2))
            (variance, covariance), (_, score_variance) = np.cov(labels, known.scores, aweights=weights, ddof=0)
            if covariance > 0 and np.ptp(known.scores):
                rarer = min(labels.sum(), len(labels) - labels.sum())
                slope = covariance / score_variance * rarer / (rarer + SLOPE_SHRINKAGE)
                explained = slope * covariance / variance
                rate += slope * (self.scores.mean() - weights @ known.scores)
        # The labelled posts are in the table, so the estimate can leave none of them out.
        rate = np.clip(rate, labels.sum() / len(self), 1 - (1 - labels).sum() / len(self))
        return float(rate), float(1 / ((1 - explained) / count + explained / len(self)))


def _shrink(shares: np.ndarray, counts: np.ndarray, overall: float) -> np.ndarray:
    """Return the groups' posterior means under a beta prior around `overall`, whose strength the groups tell."""
    alpha = PRIOR_STRENGTHS[:, None] * max(overall, 1e-6)
    beta = PRIOR_STRENGTHS[:, None] * max(1 - overall, 1e-6)
    evidence = (betaln(alpha + shares * counts, beta + (1 - shares) * counts) - betaln(alpha, beta)).sum(axis=1)
    return softmax(evidence) @ ((alpha + shares * counts) / (alpha + beta + counts))


def _rescale_odds(rates: np.ndarray, sizes: np.ndarray, total: float) -> np.ndarray:
    """Multiply all odds by one factor, so that groups of these sizes hold this total."""
    if not 1e-6 < total < sizes.sum() - 1e-6:
        return np.full(len(rates), float(total > 1e-6))
    log_odds = logit(rates)
    return expit(log_odds + brentq(lambda shift: expit(log_odds + shift) @ sizes - total, -100, 100))
