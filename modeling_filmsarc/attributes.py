"""Reading a post's attribute words, however they are given."""

from collections.abc import Iterable
from typing import Any

from .errors import InputError
from .tweets import MAX_TEXT_CHARACTERS


def attribute_words(given: Any) -> list[str]:
    """A list of words or phrases. One string is split on its commas if it has any, else on spaces."""
    if given is None:
        return []
    if isinstance(given, str):
        given = given.split("," if "," in given else None)
    words = list(given) if isinstance(given, Iterable) else [given]
    if not all(isinstance(word, str) for word in words):
        raise InputError("attributes must be a string or a list of strings")
    if sum(map(len, words)) > MAX_TEXT_CHARACTERS:
        raise InputError(f"the attributes have more than the limit of {MAX_TEXT_CHARACTERS:,} characters")
    return [" ".join(word.encode(errors="replace").decode().split()) for word in words if word.strip()]
