"""Fitting the tagger: ridge regression from the vision model's pooled features to the attribute words."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import torch
from sklearn.linear_model import Ridge, RidgeCV
from sklearn.preprocessing import MultiLabelBinarizer
from torch import Tensor

from ..tagger import Head

MAX_WORDS = 1000
# Tried in turn, in units of the features' mean variance times the number of pictures.
PENALTIES = np.array([0.001, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0])
TIE_BREAK = 1e-3
NOUN_WEIGHT = 4  # brings a text tower's cosines to the scale of the fitted scores


def fit_head(features: Tensor, attributes: Sequence[Sequence[str]]) -> Head:
    """The penalty is chosen by leaving out each of these rows in turn."""
    lists = [list(dict.fromkeys(word.lower() for word in words)) for words in attributes]
    words = [word for word, _ in Counter(word for one in lists for word in one).most_common(MAX_WORDS)]
    known = set(words)
    targets = MultiLabelBinarizer(classes=words).fit_transform([known.intersection(one) for one in lists])
    rows = features.double().numpy()
    unit = max(rows.var(axis=0).mean() * len(rows), 1e-12)
    ridge = (RidgeCV(PENALTIES * unit) if len(rows) > 1 else Ridge()).fit(rows, targets)
    weight, bias = (torch.tensor(np.asarray(part)).float() for part in (ridge.coef_, ridge.intercept_))
    # Words that always come together would tie, and rounding would choose their order.
    twins = torch.tensor(targets).unique(dim=1, return_inverse=True)[1]
    return Head(words, weight.reshape(len(words), -1), bias - TIE_BREAK * (twins[:, None] == twins).tril(-1).sum(dim=1))


def blend(fitted: Head, nouns: Head, features: Tensor) -> Head:
    """One head for the words of both. A noun gains as far as it suits a picture better than it suits the mean one."""
    words = list(dict.fromkeys([*fitted.words, *nouns.words]))
    weight, bias = torch.zeros(len(words), features.shape[1]), torch.zeros(len(words))
    weight[: len(fitted.words)], bias[: len(fitted.words)] = fitted.weight, fitted.bias
    places = [words.index(word) for word in nouns.words]
    weight[places] += NOUN_WEIGHT * nouns.weight
    bias[places] -= NOUN_WEIGHT * nouns.weight @ features.mean(dim=0)
    return Head(words, weight, bias)


def precision(tagged: Sequence[Sequence[str]], given: Sequence[Sequence[str]]) -> float:
    """The share of the tagger's words that are among the given ones."""
    pairs = list(zip(tagged, given, strict=True))
    hits = sum(len(set(ours) & {word.lower() for word in theirs}) for ours, theirs in pairs)
    return hits / sum(len(ours) for ours, _ in pairs)
