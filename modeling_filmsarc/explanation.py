"""Explaining one prediction. A word's effect is measured by scoring the post again without that word."""

import re
from bisect import bisect_left
from dataclasses import replace
from itertools import accumulate, pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from .encoding import Preprocessor, Span, batched
from .errors import CheckpointError, Code, Note
from .images import COLLAGE_TILE, load_image
from .post import Post

if TYPE_CHECKING:
    from .detector import Detector, Engine, Prediction

SHARE_PREFIX = "share_"  # with a view's name, the output that holds that view's part of the logit
TOKEN_BUDGET = 6_000  # for each field. In a long post, neighbouring words are left out together.
BATCH_SIZE = 16
IN_PASSAGES = Note(Code.IN_PASSAGES, "The post was read in passages. The effects are those of the highest-scoring one.")

# Chinese and Japanese are split by character, and Thai and its neighbours into a few letters.
_CJK, _THAI = "\u3040-\u30ff\u3400-\u9fff", "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff"
_VOWEL_SIGNS = "\u0e31\u0e33-\u0e3a\u0e47-\u0e4e\u0eb1\u0eb3-\u0ebc\u0ec8-\u0ecd\u102b-\u103e\u17b6-\u17d3"
_WORD = re.compile(rf"[{_CJK}]|(?:[{_THAI}][{_VOWEL_SIGNS}]*){{1,4}}|[^\s{_CJK}{_THAI}]+")


def explain_post(detector: "Detector", given: Post, prediction: "Prediction") -> dict[str, Any]:
    """Build the dict that docs/explaining.md describes."""
    engine, config, post = detector.engine, detector.config, prediction.post
    word_fields = ["text", "writing", *(["context"] if config.reads_context else [])]
    explanation: dict[str, Any] = {
        "text": post.text,
        "label": prediction.label,
        "probability": prediction.probability,
        "logit": prediction.logit,
        "shares": {},
        "attributes": post.attributes,
        "effects": {name: [] for name in (*word_fields, "attributes")},
        "characters_read": engine.preprocessor.split_text(post.text)[-1][1],
        "heat_map": None,
        "coattention": None,
        "text_alone": None,
        "model": prediction.model,
    }
    if config.reads_writing:
        explanation["writing"] = post.writing
    if config.reads_context:
        explanation["context"] = post.context
    passage = prediction.passage.select(post)
    notes = post.notes + ([IN_PASSAGES] if prediction.outputs and passage.fields != post.fields else [])
    explanation |= {"notes": [note.text for note in notes], "note_codes": [str(note.code) for note in notes]}
    if prediction.logit is None:
        return explanation

    for name, value in prediction.outputs.items():
        if name.startswith(SHARE_PREFIX):
            explanation["shares"][name.removeprefix(SHARE_PREFIX)] = float(value)
    explanation["shares"]["bias"] = prediction.logit - sum(explanation["shares"].values())

    if not config.has_film:
        passage.image = None
    for name in word_fields:
        offset = getattr(prediction.passage, name, (0, 0))[0]
        if name != "writing" or config.reads_writing:
            explanation["effects"][name] = _word_effects(engine, passage, name, offset)
    if post.attributes:
        explanation["effects"]["attributes"] = _attribute_effects(engine, passage)
        explanation["coattention"] = _coattention(engine.preprocessor, passage, prediction.outputs["affinity"])
    if passage.image is not None and engine.load_torch_engine:
        rows = (len(given.images[:4]) + 1) // 2
        size = load_image(given.image).size if len(given.images) == 1 else (2 * COLLAGE_TILE, rows * COLLAGE_TILE)
        explanation["heat_map"] = detector.torch_engine.heat_map(passage, size)

    def verdict(changed: Post) -> dict[str, Any]:
        (other,) = detector._score([replace(changed, notes=[])], {"threshold": prediction.threshold})
        return {"label": other.label, "probability": other.probability}

    has_image = passage.image is not None or post.attributes or explanation["effects"]["writing"]
    if post.text.strip() and has_image and not (config.needs_image or config.needs_attributes):
        explanation["text_alone"] = verdict(replace(post, image=None, attributes=[], writing=""))
    if explanation["effects"].get("context"):
        explanation["without_context"] = verdict(replace(post, image=passage.image, context=""))
    return explanation


def _word_effects(engine: "Engine", post: Post, name: str, offset: int) -> list[dict[str, Any]]:
    spans = _spans_read(engine.preprocessor, name, getattr(post, name))
    if not spans:
        return []
    text = getattr(post, name)[: spans[-1][1]]  # or leaving a word out would let an unread one in
    groups = [(group[0][0], group[-1][1]) for group in batched(spans, _group_size(engine, post, len(spans)))]
    variants = [text[:start] + text[end:].lstrip() for start, end in groups]
    effects = _effects(engine, post, name, text, variants)
    return [
        {"words": text[start:end], "start": offset + start, "end": offset + end, "effect": effect}
        for (start, end), effect in zip(groups, effects, strict=True)
    ]


def _attribute_effects(engine: "Engine", post: Post) -> list[dict[str, Any]]:
    words, size = post.attributes, _group_size(engine, post, len(post.attributes))
    starts = range(0, len(words), size)
    variants = [words[:start] + words[start + size :] or [""] for start in starts]
    effects = _effects(engine, post, "attributes", words, variants)
    return [
        {"words": ", ".join(words[start : start + size]), "effect": effect}
        for start, effect in zip(starts, effects, strict=True)
    ]


def _effects(engine: "Engine", post: Post, name: str, whole: Any, variants: list[Any]) -> list[float]:
    """Return how much lower the logit is with each variant of one field."""
    outputs = engine.run([replace(post, **{name: value}) for value in (whole, *variants)], BATCH_SIZE)
    whole_logit, *logits = (float(output["logits"][1]) for output in outputs)
    return [whole_logit - logit for logit in logits]


def _group_size(engine: "Engine", post: Post, count: int) -> int:
    arrays = engine.preprocessor.encode_words([post], split=False)
    tokens = sum(int(array.sum()) for name, array in arrays.items() if name.endswith("_mask"))
    return int(np.ceil(count / max(8, TOKEN_BUDGET // tokens)))


def _spans_read(preprocessor: Preprocessor, name: str, text: str) -> list[Span]:
    """Return the spans of the words, up to the one in which the model's limit falls."""
    spans = [word.span() for word in _WORD.finditer(text)]
    if name == "context" or not preprocessor.is_truncated(name, text):
        return spans
    last = bisect_left(spans, True, key=lambda span: preprocessor.is_truncated(name, text[: span[1]]))
    return spans[: last + 1]


def _coattention(preprocessor: Preprocessor, post: Post, affinity: np.ndarray) -> dict[str, Any]:
    """Return equation 3's C by word. A word of several tokens gets their maximum, as in equation 4."""
    if not preprocessor.tokenizer.is_fast:
        raise CheckpointError("Explaining needs a fast tokenizer, which gives the offsets of its tokens.")
    affinity = affinity[1:-1, 1:]  # without each [CLS], and without the text's [SEP]
    cleaned = preprocessor.clean(post.text)
    options = {"add_special_tokens": False, "split_special_tokens": True, "verbose": False}
    offsets = preprocessor.tokenizer([cleaned], return_offsets_mapping=True, **options)["offset_mapping"][0]
    token_ends = [end for _, end in offsets[: len(affinity)]]

    words = []
    for word in re.finditer(r"\S+", cleaned):
        if rows := [row for row, end in enumerate(token_ends) if word.start() < end <= word.end()]:
            words.append((word[0], rows))
    phrases = []
    lengths = map(len, preprocessor.tokenize_attributes(post.attributes))
    for phrase, (start, end) in zip(post.attributes, pairwise(accumulate(lengths, initial=0)), strict=True):
        if start < min(end, affinity.shape[1]):
            phrases.append((phrase, slice(start, end)))
    return {
        "words": [word for word, _ in words],
        "attributes": [phrase for phrase, _ in phrases],
        "values": [[float(affinity[rows, columns].max()) for _, columns in phrases] for _, rows in words],
    }
