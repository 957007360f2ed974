"""The parts of a model that are fitted without gradient steps: the tagger, the warm start and the calibration."""

import logging
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from scipy.special import expit
from sklearn.linear_model import Ridge, RidgeCV
from sklearn.preprocessing import MultiLabelBinarizer
from torch import Tensor

from ..configuration_filmsarc import FilmSarcConfig
from ..evaluation.calibration import best_f1_threshold, fit_shift, fit_temperature
from ..evaluation.metrics import binarize, warn_if_at_chance, warn_if_too_few
from ..modeling_filmsarc import FilmSarcModel
from ..tagger import TaggerHead

logger = logging.getLogger(__name__)

MAX_TAGGER_WORDS = 1000
# In units of the features' mean variance times the number of images.
RIDGE_PENALTIES = np.array([0.001, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0])
TIE_BREAK = 1e-3
NOUN_WEIGHT = 4  # brings a text tower's cosines to the scale of the fitted scores
MIN_TO_RECALIBRATE = 50  # posts of each label


def fit_tagger_head(features: Tensor, attributes: Sequence[Sequence[str]]) -> TaggerHead:
    """Fit a ridge regression from pooled features to attribute words. Leave-one-out chooses its penalty."""
    word_lists = [list(dict.fromkeys(word.lower() for word in words)) for words in attributes]
    counts = Counter(word for words in word_lists for word in words)
    vocabulary = [word for word, _ in counts.most_common(MAX_TAGGER_WORDS)]
    known = set(vocabulary)
    targets = MultiLabelBinarizer(classes=vocabulary).fit_transform(map(known.intersection, word_lists))
    inputs = features.double().numpy()
    unit = max(inputs.var(axis=0).mean() * len(inputs), 1e-12)
    ridge = (RidgeCV(RIDGE_PENALTIES * unit) if len(inputs) > 1 else Ridge()).fit(inputs, targets)
    weight = torch.tensor(ridge.coef_).float().reshape(len(vocabulary), -1)
    bias = torch.tensor(np.asarray(ridge.intercept_)).float()
    # Words that always come together would tie, and rounding errors would choose their order.
    patterns = torch.tensor(targets).unique(dim=1, return_inverse=True)[1]
    earlier_twins = (patterns[:, None] == patterns).tril(-1).sum(dim=1)
    return TaggerHead(vocabulary, weight, bias - TIE_BREAK * earlier_twins)


def merge_tagger_heads(fitted: TaggerHead, nouns: TaggerHead, features: Tensor) -> TaggerHead:
    """Return one head for the words of both. A noun gains as far as it suits an image better than the mean image."""
    words = list(dict.fromkeys([*fitted.words, *nouns.words]))
    weight, bias = torch.zeros(len(words), features.shape[1]), torch.zeros(len(words))
    weight[: len(fitted.words)] = fitted.weight
    bias[: len(fitted.words)] = fitted.bias
    noun_rows = [words.index(word) for word in nouns.words]
    weight[noun_rows] += NOUN_WEIGHT * nouns.weight
    bias[noun_rows] -= NOUN_WEIGHT * nouns.weight @ features.mean(dim=0)
    return TaggerHead(words, weight, bias)


@torch.no_grad()
def warm_start(model: FilmSarcModel, image_embeds: Tensor, text_embeds: Tensor, labels: Tensor) -> None:
    """Centre the agreement view, and start a new model as the best classifier of its cosine alone.

    On a few hundred posts, the other views would memorize the labels before gradient steps had found the cosine's
    weight. This is the order of Kumar et al. (2022): first a linear probe, then fine-tuning.
    """
    cosines = model.agreement.train()(image_embeds, text_embeds)[:, -1]
    has_trained_classifier = not model.classifier.weight[0, : model.view_sizes["film"]].any()  # as after `add_film`
    if has_trained_classifier or len(labels.unique()) < 2:
        return
    # This is linear discriminant analysis, which stays finite when the labels separate.
    means = torch.stack([cosines[labels == label].mean() for label in (0, 1)])
    # One more post at the overall variance keeps a handful of posts from making it certain.
    variance = ((cosines - means[labels]).square().sum() + cosines.var()) / (len(labels) + 1)
    weight = (means[1] - means[0]) / variance.clamp(min=1e-6)
    model.classifier.weight.zero_()
    model.classifier.weight[0, -1] = weight
    model.classifier.bias[0] = labels.float().mean().logit() - weight * means.mean()


def calibrate(config: FilmSarcConfig, logits: np.ndarray, labels: np.ndarray, prevalence: float | None) -> None:
    """Fit the temperature, and then the threshold or, for a given prevalence, the shift. `logits` are held-out ones.

    A model that is calibrated already keeps its calibration, unless there are enough labels for a new one.
    """
    hard_labels = binarize(labels)
    rarer_count = np.bincount(hard_labels, minlength=2).min()
    is_calibrated = (config.temperature, config.logit_shift, config.threshold) != (1, 0, 0.5)
    if not rarer_count:
        return
    if is_calibrated and rarer_count < MIN_TO_RECALIBRATE:
        logger.info(
            "Keeping the model's calibration, since a new one takes %s posts of each label.", MIN_TO_RECALIBRATE
        )
    else:
        shift = fit_shift(logits, labels, labels.mean()) if is_calibrated else 0
        temperature = fit_temperature(logits + shift, labels)
        logits = (logits + shift) / temperature
        config.temperature *= temperature
        config.logit_shift = (config.logit_shift + shift) / temperature
        config.threshold, config.prevalence = 0.5, None
        # Otherwise the best F1 would come from luck, or from calling every post sarcastic.
        is_informative = not (warn_if_too_few("", labels) or warn_if_at_chance("", logits, labels))
        if is_informative and np.array_equal(labels, hard_labels):
            config.threshold = best_f1_threshold(expit(logits), hard_labels)
    if prevalence:
        config.logit_shift += fit_shift(logits, labels, prevalence)
        config.threshold, config.prevalence = 0.5, prevalence


def calibrate_peft_classifier(model: Any, logits: np.ndarray, labels: np.ndarray, prevalence: float | None) -> None:
    """Fold the temperature and the shift into the adapter's classifier, since peft saves no config."""
    trainable = [weight for weight in model.classifier.parameters() if weight.requires_grad]
    if [weight.dim() for weight in trainable] != [2, 1]:
        logger.warning('The adapter has no classifier, so it is not calibrated. Give peft task_type="SEQ_CLS".')
        return
    if len(set(binarize(labels))) < 2:
        return
    temperature = fit_temperature(logits, labels)
    shift = fit_shift(logits / temperature, labels, prevalence) if prevalence else 0
    shift += model.config.logit_shift * (1 / temperature - 1)
    weight, bias = trainable
    weight.data /= temperature
    bias.data = bias.data / temperature + shift * model.config.temperature
