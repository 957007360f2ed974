"""Fitting the tagger: ridge regression from the trunk's pooled features to the attribute words."""

from collections import Counter
from collections.abc import Sequence

import torch
from torch import Tensor

MAX_WORDS = 1000
# Tried in turn, in units of the features' mean variance times the number of pictures.
PENALTIES = (0.001, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0)
FOLDS = 5
TIE_BREAK = 1e-3


def fit_head(features: Tensor, attributes: Sequence[Sequence[str]], top_k: int) -> tuple[list[str], Tensor, Tensor]:
    """The words, weight and bias of a linear head. Its penalty is chosen by cross-validation on these rows."""
    lists = [list(dict.fromkeys(word.lower() for word in words)) for words in attributes]
    words = [word for word, _ in Counter(word for one in lists for word in one).most_common(MAX_WORDS)]
    index = {word: position for position, word in enumerate(words)}
    targets = torch.zeros(len(lists), len(words))
    for row, one in enumerate(lists):
        targets[row, [index[word] for word in one if word in index]] = 1

    features = features.float().cpu()
    hits = torch.zeros(len(PENALTIES))
    for fold in range(FOLDS if len(features) >= FOLDS else 0):
        held = torch.arange(len(features)) % FOLDS == fold
        for position, (weight, bias) in enumerate(_ridge(features[~held], targets[~held], PENALTIES)):
            best = (features[held] @ weight.T + bias).topk(min(top_k, len(words))).indices
            hits[position] += targets[held].gather(1, best).sum()
    weight, bias = _ridge(features, targets, [PENALTIES[int(hits.argmax())]])[0]
    # Words that always come together would tie, and rounding would choose their order.
    twins = targets.unique(dim=1, return_inverse=True)[1]
    return words, weight, bias - TIE_BREAK * (twins[:, None] == twins).tril(-1).sum(dim=1)


def _ridge(features: Tensor, targets: Tensor, penalties: Sequence[float]) -> list[tuple[Tensor, Tensor]]:
    mean, share = features.mean(dim=0), targets.mean(dim=0)
    centred = features - mean
    variances, axes = torch.linalg.eigh(centred.T @ centred)
    moments = axes.T @ (centred.T @ (targets - share))
    unit = variances.mean().clamp(min=1e-12)
    weights = [(axes @ (moments / (variances.clamp(min=0) + penalty * unit)[:, None])).T for penalty in penalties]
    return [(weight.contiguous(), share - weight @ mean) for weight in weights]


def precision(tagged: Sequence[Sequence[str]], given: Sequence[Sequence[str]]) -> float:
    """The share of the tagger's words that are among the given ones."""
    pairs = list(zip(tagged, given, strict=True))
    hits = sum(len(set(ours) & {word.lower() for word in theirs}) for ours, theirs in pairs)
    return hits / sum(len(ours) for ours, _ in pairs)
