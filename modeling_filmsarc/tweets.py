"""The three kinds of text cleaning, and the words that the GRU reads.

A checkpoint's scores depend on these functions. A change of their output needs a new kind, not an edit.
"""

import html
import re
import unicodedata
from collections.abc import Callable
from html.entities import html5
from itertools import groupby

from .errors import InputError

MAX_TEXT_CHARACTERS = 100_000
_MAX_PASSES = 10

_SURROGATE = re.compile("[\ud800-\udfff]")
_ENTITY = re.compile(r"&(?:amp;)*(#[0-9]{1,7};|#[xX][0-9a-fA-F]{1,6};|[A-Za-z][A-Za-z0-9]{1,31};)")
_LINK = re.compile(r"(?:https?://|\bwww\.|\bpic\.twitter\.com/)\S+", re.IGNORECASE)
_MENTION = re.compile(r"(?<!\w)(?:@[A-Za-z0-9_]+)+")
_EMOJI_NAME = re.compile(r"\bemoji_[0-9]+\b")
# Pictographs, also those newer than Python's Unicode tables, and any character asked to show as an emoji.
_EMOJI = re.compile("[\U0001f000-\U0001faff\u203c\u2049\u20e3\ufe0e]|[^A-Za-z]?\ufe0f")
_QUOTES = str.maketrans("‘’`´′“”„", "'''''\"\"\"")
_PLACEHOLDER = re.compile("(<user>|<num>)")
_NUMBER = re.compile(r"<num>(?: [.,:/-] <num>)+")
_DOTS = re.compile(r"\.(?: \.)+")
_CLITIC = re.compile(r"(?<=[\w>] )' (s|t|m|d|re|ve|ll|all|em)(?= |$)")
_LABEL_HASHTAG = re.compile(r"# sarcasm(?= |$)")


def clean(text: str, kind: str) -> str:
    """Clean a post's text. Cleaning the result again changes nothing."""
    check_text(text)
    text = _SURROGATE.sub("\ufffd", text)  # half of an emoji, left by a cut, which no tokenizer takes
    return _until_stable(CLEANINGS[kind], text)


def check_text(text: object) -> None:
    if not isinstance(text, str):
        raise InputError(f"a text must be a string, not {type(text).__name__}")
    if len(text) > MAX_TEXT_CHARACTERS:
        raise InputError(f"the text has {len(text):,} characters and the limit is {MAX_TEXT_CHARACTERS:,}")


def words(cleaned: str) -> list[str]:
    """Lower-case words without punctuation or symbols, in any script."""
    return "".join(" " if unicodedata.category(char)[0] in "PS" else char for char in cleaned.lower()).split()


def _until_stable(step: Callable[[str], str], text: str) -> str:
    """One pass can uncover more to clean, as in `&#38;#64;name`. Only a text built to waste time needs many."""
    for _ in range(_MAX_PASSES):
        if (cleaned := step(text)) == text:
            break
        text = cleaned
    return text


def _leaky(text: str) -> str:
    """The paper's input. An emoji takes one space with it, so the spaces that leak the label stay as they are."""
    return " ".join(token for token in text.split(" ") if not _EMOJI_NAME.fullmatch(token))


def _light(text: str) -> str:
    text = _ENTITY.sub(_unescaped, text)
    return " ".join(_MENTION.sub("<user>", _LINK.sub(" ", text)).split())


def _unescaped(entity: re.Match[str]) -> str:
    """Only whole, known names: `html.unescape` alone would turn `&notme;` into `¬me;`."""
    name = entity[1]
    return html.unescape(f"&{name}") if name in html5 or name.startswith("#") else f"&{name}"


def _benchmark(text: str) -> str:
    """Cut the text into its smallest pieces, then join a few of them again.

    The benchmark's tokenizer only ever put spaces between such pieces. So the result cannot depend on
    whether it has run, nor on any stray space.
    """
    text = _EMOJI.sub(" ", _until_stable(_light, text).translate(_QUOTES))
    text = "".join(" " if _kind_of(char) == "space" else char for char in text)  # before NFKC spells ™ as TM
    text = unicodedata.normalize("NFKC", text).lower()
    text = _EMOJI_NAME.sub(" ", text).replace("<url>", " ")
    pieces: list[str] = []
    for index, part in enumerate(_PLACEHOLDER.split(text)):
        pieces += [part] if index % 2 else _pieces(part)
    text = _DOTS.sub("...", _NUMBER.sub("<num>", " ".join(pieces)))
    return " ".join(_LABEL_HASHTAG.sub(" ", _CLITIC.sub(r"'\1", text)).split())


def _pieces(text: str) -> list[str]:
    pieces = []
    for kind, run in groupby(text, _kind_of):
        if kind == "letter":
            pieces.append("".join(run))
        elif kind == "digit":
            pieces.append("<num>")
        elif kind == "sign":
            pieces.extend(run)
    return pieces


def _kind_of(char: str) -> str:
    category = unicodedata.category(char)
    if category == "So" or category[0] in "CZ":
        return "space"
    return {"L": "letter", "M": "letter", "N": "digit"}.get(category[0], "sign")


CLEANINGS: dict[str, Callable[[str], str]] = {"benchmark": _benchmark, "light": _light, "leaky": _leaky}
