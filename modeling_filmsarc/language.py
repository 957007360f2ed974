"""Language identification, so that no model judges a post in a language that it has not learnt."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from functools import cache
from threading import Lock, Thread
from typing import Any

from .errors import require
from .post import Post
from .text import normalize_mentions, normalize_styles

MARGIN = 8  # the lead in log-likelihood that another language needs, since a few words can look like any language
ASCII_MARGIN = 20  # the same for ASCII text, since English names, slang and OCR noise often look foreign
MAX_CHARACTERS = 1000  # inspected in a post
MAX_POSTS = 5000  # inspected in a training set
MIN_FRACTION, MIN_POSTS = 0.02, 5  # of those, for a language to count as learnt

# Hashtags, mentions, placeholders, numbers and symbols. The range holds the accents and vowel signs that \w lacks.
_NOT_WORDS = re.compile(r"[@#<&] ?\w+[>;]?|emoji_\d+|[^\w\s'\u0300-\u0eff]|\d")
# Common words that other languages lack. They spare most English posts the identifier, which is slow to load.
_ENGLISH = """
    about after again all always and another any are because best but can can't could day did didn't does don't ever
    everyone from get going good got great happy have here how i'm if it it's its just know like love more much my
    never new nice not nothing now oh only our out people really right said see she should some still sure than thank
    thanks that that's the their them then there they things think this time today too totally up very way well were
    what when where which who why with without wonderful work would wow yeah yes you you're your
"""
_ENGLISH_WORDS = frozenset(_ENGLISH.split())
_LOADING = Lock()


def is_foreign_post(post: Post, languages: Collection[str]) -> bool:
    """Whether the post is in none of `languages`. OCR text counts only if it is the longer part."""
    writing = post.writing or ""
    text = f"{post.text} {writing}" if len(writing) > len(post.text) else post.text
    return is_foreign(text, languages)


def is_foreign(text: str, languages: Collection[str]) -> bool:
    """Whether the text is clearly in none of these languages. If none are given, no text is foreign."""
    words = _extract_words(text) if languages else []
    if not words:
        return False
    may_be_english = "en" in languages and "".join(words).isascii()
    if may_be_english and sum(word in _ENGLISH_WORDS for word in words) >= len(words) / 10:
        return False
    ranking = _rank_languages(words)
    best_score = ranking[0][1]
    margin = ASCII_MARGIN if may_be_english else MARGIN
    return all(score < best_score - margin for code, score in ranking if code in languages)


def find_languages(texts: Sequence[str]) -> list[str]:
    """Return the ISO 639 codes of the languages that are common among the texts."""
    counts: Counter[str] = Counter()
    for text in texts[:: len(texts) // MAX_POSTS + 1]:
        (best, best_score), (_, second_score), *_ = _rank_languages(_extract_words(text))
        if second_score < best_score - MARGIN:
            counts[best] += 1
    minimum = max(MIN_POSTS, MIN_FRACTION * counts.total())
    return sorted(code for code, count in counts.items() if count >= minimum)


def preload_identifier() -> None:
    """Start to unpack the identifier, which takes most of a second, while the caller does something else."""
    Thread(target=_get_identifier, daemon=True).start()


def _extract_words(text: str) -> list[str]:
    text = normalize_mentions(normalize_styles(text[:MAX_CHARACTERS])).replace("’", "'")
    return _NOT_WORDS.sub(" ", text).lower().split()


def _rank_languages(words: list[str]) -> list[tuple[str, float]]:
    """Return each language with its log-likelihood, the likeliest first."""
    ranking = _get_identifier().rank(" ".join(words))
    return [(code, score) for code, score in ranking if code != "zxx"]  # zxx means "no language"


def _get_identifier() -> Any:
    with _LOADING:
        return _load_identifier()


@cache
def _load_identifier() -> Any:
    langid = require("py3langid.langid", "Checking a post's language")
    return langid.LanguageIdentifier.from_model_file(langid.MODEL_FILE)
