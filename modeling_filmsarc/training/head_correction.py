"""Fine-tuning on few labels: a regularized correction of the last layer, which leaves the encoders as they are.

The correction is a logistic regression on the fusion vector, beside the parent's logit. Cross-validation chooses its
penalty, and chooses no correction at all unless one clearly helps.
"""

from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit
from sklearn.model_selection import StratifiedGroupKFold

from ..evaluation.calibration import cross_entropy
from ..evaluation.metrics import binarize

PENALTIES = (np.inf, 3.0, 1.0, 0.3, 0.1, 0.03, 0.01, 0.003)  # the strongest first, on features of unit length
FOLDS = 5
MIN_SLOPE = 0.25  # of the parent's logit


class Correction(NamedTuple):
    """The corrected logit is the parent's, plus `fusion @ weight + bias`."""

    weight: np.ndarray
    bias: float
    held_out_logits: np.ndarray  # each post's corrected logit, from the fold that did not see it
    penalty: float


class _Fit(NamedTuple):
    weight: np.ndarray
    # These two absorb how the labelled posts were selected. They would change the calibration, so they are not kept.
    slope: float
    intercept: float


def fit_correction(
    fusion: np.ndarray, logits: np.ndarray, labels: np.ndarray, groups: np.ndarray, weights: np.ndarray, seed: int
) -> Correction:
    """Fit to posts with these fusion vectors and parent's logits. The posts of one group stay in one fold."""
    hard_labels = binarize(labels)
    folds = min(FOLDS, *(len(set(groups[hard_labels == label])) for label in (0, 1)))
    if folds < 2:
        return Correction(np.zeros(fusion.shape[1]), 0.0, logits, np.inf)
    # Centred on the sincere posts, the correction leaves their mean logit as it is.
    centre = fusion[hard_labels == 0].mean(axis=0)
    scale = max(float(np.sqrt(fusion.var(axis=0).sum())), 1e-9)
    features = (fusion - centre) / scale

    losses = np.zeros((len(PENALTIES), len(labels)))
    held_out_logits = np.zeros_like(losses)
    splitter = StratifiedGroupKFold(folds, shuffle=True, random_state=seed)
    for train, test in splitter.split(features, hard_labels, groups):
        for index, penalty in enumerate(PENALTIES):
            fit = _fit(features[train], logits[train], labels[train], weights[train], penalty)
            corrected = logits[test] + features[test] @ fit.weight / fit.slope
            held_out_logits[index, test] = corrected
            losses[index, test] = weights[test] * cross_entropy(fit.slope * corrected + fit.intercept, labels[test])

    # The one-standard-error rule: take the strongest penalty that is not clearly worse than the best.
    excess = losses - losses[losses.mean(axis=1).argmin()]
    is_good = excess.mean(axis=1) <= excess.std(axis=1) / np.sqrt(len(labels))
    chosen = int(is_good.argmax())
    fit = _fit(features, logits, labels, weights, PENALTIES[chosen])
    weight = fit.weight / fit.slope / scale
    return Correction(weight, float(-centre @ weight), held_out_logits[chosen], PENALTIES[chosen])


def _fit(features: np.ndarray, logits: np.ndarray, labels: np.ndarray, weights: np.ndarray, penalty: float) -> _Fit:
    is_corrected = np.isfinite(penalty)
    inputs = np.column_stack([logits, np.ones(len(logits)), *([features] if is_corrected else [])])
    prior = np.zeros(inputs.shape[1])
    prior[0] = 1
    penalties = np.full(inputs.shape[1], penalty)
    penalties[:2] = 1, 0.01

    def loss_and_gradient(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        z, change = inputs @ parameters, parameters - prior
        loss = weights @ cross_entropy(z, labels) + penalties @ change**2 / 2
        return loss, (weights * (expit(z) - labels)) @ inputs + penalties * change

    bounds = [(MIN_SLOPE, None), *[(None, None)] * (len(prior) - 1)]
    slope, intercept, *weight = minimize(loss_and_gradient, prior, jac=True, method="L-BFGS-B", bounds=bounds).x
    return _Fit(np.array(weight) if is_corrected else np.zeros(features.shape[1]), slope, intercept)
