"""Auditing a dataset for label leaks, and a model for the inputs that it relies on.

Each check fits a trivial rule on the training rows and scores it on the test rows. To stay quiet on clean data, it
reports a rule only if that is both strong and far beyond chance.
"""

import math
import os
import random
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..data.splits import group_images, hard_labels
from ..download import is_url
from ..inference.predict import PredictJob
from ..post import LABELS, Post
from ..text import clean
from .metrics import compute_metrics
from .selection import keep_verdicts, predict_all, probabilities_and_labels

MAX_P_VALUE = 1e-4
MIN_PURITY = 0.98  # for a feature to count as exclusive to one class
MIN_SUPPORT = 0.002  # of the rows. A rarer feature cannot carry a score.
MIN_DUPLICATES = 0.005  # of the held-out rows
# The balanced accuracy from which a rule is a leak. Letter case and length may really mean something.
MIN_ACCURACY = defaultdict(lambda: 0.6, case=0.85, length=0.85)
ADVICE = {
    "whitespace": "Collapse the spaces, as every --text_cleaning but leaky does.",
    "token": "Remove or unify those that come from how the posts were collected or labelled. Others may be topics "
    "that only one class happens to have: expect lower scores on new posts.",
    "case": "Lower the case of all texts, as --text_cleaning benchmark does.",
    "id": "Never give a model the id. The classes were collected at different times or places, so their topics "
    "differ too: expect lower scores on new posts.",
    "row_order": "Shuffle before taking a part of a file. filmsarc's subsets, splits and batches do.",
    "length": "Collect both classes in the same way, or compare posts of similar length.",
    "photo": "Get the missing images, or train --without film. Never put blank images in their place.",
    "attributes": "Give attributes to all posts or to none.",
    "context": "Collect the replies of both classes in the same way. Training hides the surplus of contexts.",
    "attribute_word": "Make the attributes of both classes in the same way, without knowing the label.",
    "duplicate": "Keep each text and each image in one split.",
}
_TOKEN = re.compile(r"<\w+>|[#@]?\w+|[^\w\s]")


@dataclass
class Leak:
    kind: str
    summary: str
    evidence: dict[str, Any]
    rule: str
    score: dict[str, float]  # of the rule
    advice: str


def find_leaks(posts: list[Post]) -> list[Leak]:
    """Run all checks on posts in the order of their source. Without splits, rules are fitted and scored on all."""
    train = [post for post in posts if post.split == "train"]
    train = train if len(set(hard_labels(train))) > 1 else posts
    test = [post for post in posts if post.split == "test"] or posts
    with_own_id = [post for post in posts if not post.location.endswith(f", row {post.id}")]
    leaks = [
        _order_leak("id", "id", with_own_id, _natural_sort_key),
        _order_leak("row_order", "place in the file", posts, None),
        _order_leak("length", "length", posts, lambda post: len(post.text.split())),
        feature_leak("photo", "an image", _has_image, train, test),
        feature_leak("attributes", "attributes", lambda post: bool(post.attributes), train, test),
        feature_leak("context", "a context", lambda post: bool(post.context), train, test),
        _token_leak("attribute_word", lambda post: map(str.lower, post.attributes), train, test),
        _duplicate_leak(posts),
    ]
    return find_text_leaks(train, test) + list(filter(None, leaks))


def find_text_leaks(train: list[Post], test: list[Post]) -> list[Leak]:
    leaks = [
        feature_leak("whitespace", "irregular whitespace", lambda post: post.text != _collapse(post.text), train, test),
        _token_leak("token", lambda post: _TOKEN.findall(post.text.lower()), train, test),
        feature_leak("case", "capital letters", lambda post: post.text != post.text.lower(), train, test),
    ]
    return list(filter(None, leaks))


def feature_leak(kind: str, name: str, has: Callable[[Post], bool], train: list[Post], test: list[Post]) -> Leak | None:
    """Check whether having a feature, or lacking it, predicts the label."""
    labels = hard_labels(train)
    has_feature = np.array([has(post) for post in train])
    counts = [int(has_feature[labels == label].sum()) for label in (0, 1)]
    sizes = np.bincount(labels).tolist()
    label = int(counts[1] / sizes[1] > counts[0] / sizes[0])
    is_exclusive = kind != "case" and _is_exclusive(counts, sizes, tests=1)
    if not (is_exclusive or _is_strong(kind, has_feature == label, labels)):
        return None
    evidence = {LABELS[index]: {"with": counts[index], "rows": sizes[index]} for index in (0, 1)}
    rates = " and ".join(f"{counts[index]:,} of {sizes[index]:,} {LABELS[index]}" for index in (0, 1))
    score = _score_rule([has(post) == label for post in test], test)
    return Leak(kind, f"{rates} posts have {name}.", evidence, f"{LABELS[label]} if it has {name}", score, ADVICE[kind])


def measure_reliance(job: PredictJob, posts: list[Post], seed: int) -> dict[str, dict[str, float]]:
    """Return the model's metrics with each of its inputs shuffled among the posts."""
    config = job.detector.config
    donors = random.Random(seed).sample(posts, len(posts))

    def shuffled(*names: str) -> list[Post]:
        pairs = zip(posts, donors, strict=True)
        return [replace(post, **{name: getattr(donor, name) for name in names}) for post, donor in pairs]

    uses_attributes = config.reads_attributes and any(post.attributes for post in posts)
    uses_tagger = config.reads_images and any(post.image and not post.attributes for post in posts)
    variants = {"as_given": posts, "texts_shuffled": shuffled("text")}
    if config.has_film or uses_tagger:
        variants["pictures_shuffled"] = shuffled("image")
    if uses_attributes:
        variants["attributes_shuffled"] = shuffled("attributes")
    if uses_attributes and "pictures_shuffled" in variants:  # the attributes still describe the right image
        variants["pictures_and_attributes_shuffled"] = shuffled("image", "attributes")
    if config.reads_writing and any(post.writing for post in posts):
        variants["writing_shuffled"] = shuffled("writing")
    if config.reads_context and any(post.context for post in posts):
        variants["contexts_shuffled"] = shuffled("context")
        variants["without_contexts"] = [replace(post, context="") for post in posts]
    clean_text = job.detector.engine.preprocessor.clean
    if any(clean_text(_collapse(post.text)) != clean_text(post.text) for post in posts):
        variants["spaces_collapsed"] = [replace(post, text=_collapse(post.text)) for post in posts]

    results = {}
    for name, variant in variants.items():
        predictions = keep_verdicts(predict_all(job, variant, name))
        results[name] = compute_metrics(*probabilities_and_labels(predictions))
    results.setdefault("spaces_collapsed", results["as_given"])  # the model would get the very same input
    return results


def _token_leak(kind: str, tokens: Callable[[Post], Iterable[str]], train: list[Post], test: list[Post]) -> Leak | None:
    """Find tokens that are nearly exclusive to one class. Reposts prove nothing, so they count once."""
    distinct = {(frozenset(tokens(post)), post.hard_label or 0) for post in train}
    sizes = [sum(label == index for _, label in distinct) for index in (0, 1)]
    counts: dict[str, list[int]] = defaultdict(lambda: [0, 0])
    for post_tokens, label in distinct:
        for token in post_tokens:
            counts[token][label] += 1
    is_exclusive = partial(_is_exclusive, sizes=sizes, tests=sum(sum(pair) >= 10 for pair in counts.values()))
    signs = {token: 1 if pair[1] > pair[0] else -1 for token, pair in counts.items() if is_exclusive(pair)}
    if not signs:
        return None

    def vote(post: Post) -> int:
        return sum(signs.get(token, 0) for token in set(tokens(post)))

    undecided = [post for post in train if not vote(post)]
    majority = 2 * hard_labels(undecided).sum() > len(undecided)
    votes = np.array([vote(post) for post in test])
    ranked = sorted(signs, key=lambda token: (-sum(counts[token]), token))
    listed = ", ".join(f"{token!r} ({counts[token][0]:,} : {counts[token][1]:,})" for token in ranked[:8])
    listed += f" and {len(signs) - 8:,} more" if len(signs) > 8 else ""
    evidence = {
        "count": len(signs),
        "tokens": [{"token": token, **dict(zip(LABELS, counts[token], strict=True))} for token in ranked[:20]],
        "share_of_scored_rows": float(np.mean(votes != 0)),
    }
    summary = f"Nearly exclusive to one class ({' : '.join(LABELS)}): {listed}."
    rule = "the class of these, if it has any, else the commoner one among the rest"
    return Leak(kind, summary, evidence, rule, _score_rule(np.where(votes, votes > 0, majority), test), ADVICE[kind])


def _order_leak(kind: str, name: str, posts: list[Post], sort_key: Callable[[Post], Any] | None) -> Leak | None:
    """Cut the sorted posts into ranges. Each random half of the posts predicts each range's class for the other."""
    rng = np.random.default_rng(0)
    if sort_key:  # shuffled first, or ties would keep the file's order
        posts = sorted((posts[index] for index in rng.permutation(len(posts))), key=sort_key)
    labels = hard_labels(posts)
    if len(set(labels)) < 2:
        return None
    count = int(np.clip(len(posts) // 30, 2, 200))
    ranges = np.arange(len(posts)) * count // len(posts)
    first_half = rng.random(len(posts)) < 0.5
    predictions = np.zeros(len(posts), dtype=bool)
    for half in (first_half, ~first_half):
        excess = np.bincount(ranges[half], labels[half] - labels.mean(), minlength=count)
        predictions[~half] = excess[ranges[~half]] > 0
    if not _is_strong(kind, predictions, labels):
        return None
    prevalences = np.bincount(ranges, labels) / np.bincount(ranges)
    pure = int(((prevalences <= 0.1) | (prevalences >= 0.9)).sum())
    summary = f"With the posts in order of {name}, {pure} of {count} equal ranges are nine tenths of one class."
    evidence = {"ranges": count, "ranges_of_one_class": pure, "sarcastic_shares": prevalences.round(2).tolist()}
    rule = f"the class of other posts with a similar {name}"
    return Leak(kind, summary, evidence, rule, _score_rule(predictions, posts), ADVICE[kind])


def _duplicate_leak(posts: list[Post]) -> Leak | None:
    """Find held-out posts whose text or image is in the training split, always with one label."""
    train = [post for post in posts if post.split == "train"]
    held_out = [post for post in posts if post.split in ("validation", "test")]
    if not train or not held_out:
        return None
    image_groups = group_images(post.images[0] for post in posts if post.images)
    keys: dict[str, Callable[[Post], Hashable]] = {
        "text": lambda post: clean(post.text, "light").casefold() or None,
        "picture": lambda post: image_groups.get(post.images[0]) if post.images else None,
    }
    copied_labels: dict[int, int | None] = {}
    evidence: dict[str, Any] = {}
    for name, key in keys.items():
        labels = Counter(value for value, _ in {(key(post), post.hard_label) for post in train})
        originals = {key(post): post for post in reversed(train) if key(post) is not None and labels[key(post)] == 1}
        copies = {row: originals[key(post)] for row, post in enumerate(held_out) if key(post) in originals}
        agreeing = sum(held_out[row].hard_label == original.hard_label for row, original in copies.items())
        if len(copies) >= max(2, MIN_DUPLICATES * len(held_out)) and agreeing >= 0.75 * len(copies):
            examples = [[held_out[row].location, original.location] for row, original in list(copies.items())[:5]]
            evidence[name] = {"repeated": len(copies), "with_the_same_label": agreeing, "examples": examples}
            copied_labels = {row: original.hard_label for row, original in copies.items()} | copied_labels
    if not copied_labels:
        return None
    majority = hard_labels(train).mean() > 0.5
    score = _score_rule([copied_labels.get(row, majority) or 0 for row in range(len(held_out))], held_out)
    summary = f"{len(copied_labels):,} of {len(held_out):,} held-out posts repeat a training post's text or image."
    rule = "the label of its copy in training, if it has one, else the majority class"
    return Leak("duplicate", summary, evidence, rule, score, ADVICE["duplicate"])


def _is_exclusive(counts: list[int], sizes: list[int], tests: int) -> bool:
    label, total = int(counts[1] > counts[0]), sum(counts)
    prior = sizes[label] / sum(sizes)
    # Where one class is rare, most features are nearly exclusive to the other, so the bar follows the rare class.
    max_impurity = 2 * (1 - MIN_PURITY) * min(0.5, 1 - prior)
    if total < max(10, MIN_SUPPORT * sum(sizes)) or 1 - counts[label] / total > max_impurity:
        return False
    log_p_value = math.log(math.comb(total, counts[1 - label])) + counts[label] * math.log(prior)
    return log_p_value < math.log(MAX_P_VALUE / max(1, tests))


def _is_strong(kind: str, predictions: np.ndarray, labels: np.ndarray) -> bool:
    """Whether the balanced accuracy is high enough, and lies 4.5 standard errors above chance."""
    accuracy = (predictions[labels == 1].mean() + 1 - predictions[labels == 0].mean()) / 2
    rate = predictions.mean()
    standard_error = math.sqrt(rate * (1 - rate) * (1 / np.bincount(labels)).sum()) / 2
    return bool(accuracy >= MIN_ACCURACY[kind] and accuracy - 0.5 > 4.5 * standard_error)


def _score_rule(predictions: ArrayLike, posts: list[Post]) -> dict[str, float]:
    results = compute_metrics(np.asarray(predictions, dtype=float), hard_labels(posts))
    return {name: results[name] for name in ("f1", "accuracy", "majority_accuracy")}


def _has_image(post: Post) -> bool:
    """Whether the post has image bytes, an existing file or a URL. URLs are not downloaded."""
    return any(isinstance(image, bytes) or is_url(image) or os.path.isfile(image) for image in post.images)


def _natural_sort_key(post: Post) -> list[Any]:
    """Sort 9 before 10."""
    return [(len(part), part) if index % 2 else part for index, part in enumerate(re.split(r"([0-9]+)", post.id))]


def _collapse(text: str) -> str:
    return " ".join(text.split())
