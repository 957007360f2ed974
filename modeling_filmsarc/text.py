"""Text cleaning: from what people type to what a model reads.

A checkpoint's scores depend on these functions. To change their output, add a cleaning version.
"""

import html
import re
import unicodedata
from collections.abc import Callable
from functools import cache, lru_cache, partial
from html.entities import html5
from itertools import groupby

from .errors import require
from .sarcasm_tags import SARCASM_TAG, extract_tags, strip_lenient_tags

CLEANING_VERSION = 2  # version 2 normalizes styled text, and has stricter rules for sarcasm tags
MAX_EMOJI = 4
MAX_COMBINING_MARKS = 30  # in a row, as in Unicode's stream-safe format
MAX_PASSES = 10

_ENTITY = re.compile(r"&(?:amp;)*(#[0-9]{1,7};|#[xX][0-9a-fA-F]{1,6};|[A-Za-z][A-Za-z0-9]{1,31};)")
_LINK = re.compile(r"(?:https?://|\bwww\.|\bpic\.twitter\.com/)\S+", re.IGNORECASE)
_MENTION = re.compile(r"(?<!\w)(?:@[A-Za-z0-9_]+)+")
_ANY_MENTION = re.compile(r"(?<!\w)@\w[\w-]*(?:@[\w-]+)?(?:\.[a-z][\w-]+)*", re.ASCII)  # Bluesky and Mastodon too
_REPEATED_MENTIONS = re.compile(r"@user(?: @user)+")
_QUOTATION = re.compile(r"^ {0,3}(?:>|&gt;)+(?: +|(?=[^\W\d_]|[\"'“])|$)")
_LINE_BREAK_TAG = re.compile(r"<br ?/?>", re.IGNORECASE)
_STRUCK_OUT = re.compile("(?:.[\u0335\u0336])+")
_STYLED_LETTER = re.compile(r"(?:LETTER SMALL CAPITAL|(?:SQUARED|CIRCLED) LATIN (CAPITAL|SMALL) LETTER) ([A-Z])$")
_BLANK_LETTERS = "\u115f\u1160\u2800\u3164\uffa0"  # Hangul fillers and the empty Braille cell
_QUOTES = str.maketrans("‘’`´′“”„", "'''''\"\"\"")

_PICTOGRAPH = re.compile("[\u2600-\u27bf\u2b50\U0001f300-\U0001f3fa\U0001f400-\U0001faff]")
_EMOJI_MODIFIERS = re.compile("[\ufe0e\ufe0f\U0001f3fb-\U0001f3ff]")
_ANY_EMOJI = re.compile("[\U0001f000-\U0001faff\u203c\u2049\u20e3\ufe0e]|[^A-Za-z]?\ufe0f")

# The benchmark's tweets come tokenized, with placeholders.
_EMOJI_PLACEHOLDER = re.compile(r"\bemoji_[0-9]+\b")
_PLACEHOLDER = re.compile("(<user>|<num>)")
_SPLIT_NUMBER = re.compile(r"<num>(?: [.,:/-] <num>)+")
_SPLIT_ELLIPSIS = re.compile(r"\.(?: \.)+")
_SPLIT_CLITIC = re.compile(r"(?<=[\w>] )' (s|t|m|d|re|ve|ll|all|em)(?= |$)")
_SPLIT_LABEL_HASHTAG = re.compile(r"# sarcasm(?= |$)")
_SPACE_AT_SIGN = re.compile(r" (?=[.,!?;:%)\]}]|'(?:s|t|m|d|re|ve|ll|all|em)\b)|(?<=[#$(\[{]) | (?=[-/])|(?<=[-/]) ")
_STRAY_SPACE = re.compile(
    r" (?=[.,!?;:%)](?: |$|[.!?])|(?:'(?:s|t|m|d|re|ve|ll|all|em)|n't)\b)|(?:(?<=^#)|(?<= [#(])) (?=\w)"
)
_REPETITION = re.compile(r"(@user)(?: @user)+|([!?.]{3})[!?.]+")


@lru_cache(2048)  # a chunk of posts, each with a context
def clean(text: str, kind: str, version: int = CLEANING_VERSION) -> str:
    """Clean a text with one of `CLEANINGS`."""
    step = CLEANINGS[kind]
    if kind == "leaky":
        return _until_stable(step, text)
    text = normalize_styles(text) if version > 1 else _limit_combining_marks(text)
    if kind not in ("natural", "social"):
        return _until_stable(step, text)
    if version == 1:
        return _until_stable(partial(_clean_with_lenient_tags, kind), text)
    untagged, has_tag = extract_tags(_decode(text))
    cleaned = _until_stable(step, untagged)
    return f"{cleaned} {SARCASM_TAG}".strip() if has_tag else cleaned


def normalize_styles(text: str) -> str:
    """Repair mojibake, replace bold and full-width letters with plain ones, and drop invisible characters."""
    text = _LINE_BREAK_TAG.sub("\n", text)
    if text.isascii():
        return text
    ftfy = require("ftfy", "Reading text that is not ASCII")
    text = ftfy.fix_text(_limit_combining_marks(text), unescape_html=False, uncurl_quotes=False)
    text = _STRUCK_OUT.sub(lambda run: f"~~{run[0][::2]}~~", text)
    return _compose("".join(map(_plain_character, text)))


def normalize_mentions(text: str) -> str:
    """Compose accents, drop links, and shorten every mention to `@user`."""
    return _ANY_MENTION.sub("@user", _LINK.sub(" ", _compose(text)))


def has_content(text: str) -> bool:
    """Whether the text has more than mentions, links and invisible characters."""
    rest = _ANY_MENTION.sub("", _LINK.sub("", _decode_entities(text))).replace("<user>", "")
    visible = "".join(map(_plain_character, rest))
    return any(not (char.isspace() or char in ",:" or unicodedata.category(char)[0] in "CM") for char in visible)


def split_quotation(text: str) -> tuple[str, str]:
    """Return the author's own words, and the lines that are quoted with `>`. A bare quotation stays the author's."""
    lines = text.split("\n")
    own = "\n".join(line for line in lines if not _QUOTATION.match(line)).strip()
    quoted = "\n".join(_QUOTATION.sub("", line) for line in lines if _QUOTATION.match(line)).strip()
    return (own, quoted) if own and quoted else (text, "")


def split_words(cleaned: str) -> list[str]:
    """Return the lower-case words without punctuation or symbols, in any script."""
    return "".join(" " if unicodedata.category(char)[0] in "PS" else char for char in cleaned.lower()).split()


@lru_cache(4096)
def _plain_character(char: str) -> str:
    category = unicodedata.category(char)
    if category == "Cf" or char in "\u034f\u0332":  # zero-width characters, soft hyphens and underlining
        return ""
    if char in _BLANK_LETTERS or category == "Zs":
        return " "
    if styled := _STYLED_LETTER.search(unicodedata.name(char, "")):
        return styled[2] if styled[1] == "CAPITAL" else styled[2].lower()
    is_font_variant = unicodedata.decomposition(char).startswith(("<font>", "<wide>"))
    return unicodedata.normalize("NFKC", char) if is_font_variant else char


def _compose(text: str) -> str:
    return unicodedata.normalize("NFC", _limit_combining_marks(text))


def _limit_combining_marks(text: str) -> str:
    """Shorten long runs of combining marks, which take quadratic time to normalize."""
    return text if text.isascii() else _long_run_of_marks().sub(r"\1", text)


@cache
def _long_run_of_marks() -> re.Pattern[str]:
    marks = "".join(filter(unicodedata.combining, map(chr, range(0x300, 0x1F000)))) + "\u0f73\u0f75\u0f81\uff9e\uff9f"
    return re.compile(f"([{marks}]{{{MAX_COMBINING_MARKS}}})[{marks}]+")


def _until_stable(step: Callable[[str], str], text: str) -> str:
    """Repeat a step, because one pass can uncover more to clean, as in `&#38;#64;name`."""
    for _ in range(MAX_PASSES):
        cleaned = step(text)
        if cleaned == text:
            break
        text = cleaned
    return text


def _decode(text: str) -> str:
    return _until_stable(_decode_entities, _compose(text))


def _decode_entities(text: str) -> str:
    """Decode only whole, known names. `html.unescape` alone would turn `&notme;` into `¬me;`."""

    def decode(entity: re.Match[str]) -> str:
        name = entity[1]
        return html.unescape(f"&{name}") if name in html5 or name.startswith("#") else f"&{name}"

    return _ENTITY.sub(decode, text)


def _clean_with_lenient_tags(kind: str, text: str) -> str:
    text = _decode(text)
    untagged = strip_lenient_tags(text, any_language=kind == "natural")
    tag = SARCASM_TAG if untagged != text else ""
    return f"{CLEANINGS[kind](untagged)} {tag}".strip()


def _leaky(text: str) -> str:
    """The paper's input. An emoji takes one space with it, so the spaces that leak the label stay."""
    return " ".join(token for token in text.split(" ") if not _EMOJI_PLACEHOLDER.fullmatch(token))


def _light(text: str) -> str:
    text = _LINK.sub(" ", _decode_entities(text))
    return " ".join(_MENTION.sub("<user>", text).split())


def _benchmark(text: str) -> str:
    """Split the text into its smallest pieces, and join a few of them again.

    The benchmark's tokenizer only puts spaces between such pieces, so the result does not depend on any stray space.
    """
    text = _until_stable(_light, text).translate(_QUOTES)
    text = _ANY_EMOJI.sub(" ", text)
    text = "".join(" " if _character_class(char) == "space" else char for char in text)  # before NFKC spells out ™
    text = unicodedata.normalize("NFKC", _limit_combining_marks(text)).lower()
    text = _EMOJI_PLACEHOLDER.sub(" ", text).replace("<url>", " ")
    pieces: list[str] = []
    for part in _PLACEHOLDER.split(text):
        pieces += [part] if _PLACEHOLDER.fullmatch(part) else _split_pieces(part)
    text = _SPLIT_NUMBER.sub("<num>", " ".join(pieces))
    text = _SPLIT_ELLIPSIS.sub("...", text)
    text = _SPLIT_CLITIC.sub(r"'\1", text)
    return " ".join(_SPLIT_LABEL_HASHTAG.sub(" ", text).split())


def _social(text: str) -> str:
    """The benchmark's form, spaced as people write, and then the names of the emoji."""
    emoji_names = dict.fromkeys(unicodedata.name(emoji, "") for emoji in _PICTOGRAPH.findall(text))
    text = _ANY_MENTION.sub("<user>", _LINK.sub(" ", text).lower())
    text = _SPACE_AT_SIGN.sub("", _benchmark(text))
    text = text.replace("<num>", "0").replace("<user>", "@user")
    text = _REPETITION.sub(r"\1\2", text)
    return " ".join([text, *(f"({name.lower()})" for name in list(emoji_names)[:MAX_EMOJI] if name)]).strip()


def _natural(text: str) -> str:
    """The text as typed, with its emoji named. The benchmark's placeholders are filled and its punctuation joined."""
    seen_emoji: set[str] = set()

    def name_emoji(emoji: re.Match[str]) -> str:
        name = unicodedata.name(emoji[0], "").lower()
        is_new = name and emoji[0] not in seen_emoji and len(seen_emoji) < MAX_EMOJI
        seen_emoji.add(emoji[0])
        return f" ({name}) " if is_new else " "

    text = _LINK.sub(" ", text).replace("<user>", "@user")
    text = _ANY_MENTION.sub("@user", text)
    text = _EMOJI_PLACEHOLDER.sub(" ", text)
    text = text.replace("<url>", " ").replace("<num>", "2").translate(_QUOTES)
    text = _PICTOGRAPH.sub(name_emoji, _EMOJI_MODIFIERS.sub("", text))
    text = _REPEATED_MENTIONS.sub("@user", " ".join(text.split()))
    return _STRAY_SPACE.sub("", _SPLIT_CLITIC.sub(r"'\1", text))


def _split_pieces(text: str) -> list[str]:
    pieces = []
    for character_class, run in groupby(text, _character_class):
        if character_class == "letter":
            pieces.append("".join(run))
        elif character_class == "digit":
            pieces.append("<num>")
        elif character_class == "sign":
            pieces.extend(run)
    return pieces


def _character_class(char: str) -> str:
    category = unicodedata.category(char)
    if category == "So" or category[0] in "CZ":
        return "space"
    return {"L": "letter", "M": "letter", "N": "digit"}.get(category[0], "sign")


CLEANINGS = {"benchmark": _benchmark, "light": _light, "natural": _natural, "social": _social, "leaky": _leaky}
