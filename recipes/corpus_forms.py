"""Changing the surface form of posts, such as mentions, hashtags and case, so that it says nothing of the label."""

import html
import re
from collections import Counter
from collections.abc import Callable, Sequence
from random import Random
from typing import NamedTuple

_NAMES = (
    "Aaliyah Abdul Aisha Alejandro Amara Ananya Andre Anna Arjun Carlos Chen Chloe Daniel Darnell David DeShawn Dmitri "
    "Elena Emily Emma Fatima Giulia Hannah Hassan Hiroshi Imani Jamal James Jennifer John Jose Juan Karen Kevin Kwame "
    "Lakisha Laura Leila Mei Michael Miriam Mohammed Moshe Ngozi Olga Omar Priya Rahul Sarah Siobhan Sofia Steve Tyrone"
)
_GROUPS = (
    "Africans, Americans, Arabs, Asians, atheists, Black people, Catholics, Christians, conservatives, Democrats, "
    "disabled people, Europeans, feminists, gay people, Hindus, immigrants, Indians, Jews, lesbians, liberals, men, "
    "Mexicans, Muslims, old people, refugees, Republicans, Sikhs, trans people, white people, women"
)
_TAGS = "family feedback friday home life local monday morning news today tonight update weekend work"
NAMES, GROUPS, TAGS = _NAMES.split(), _GROUPS.split(", "), _TAGS.split()
REDRAW_RATE = 0.2  # the share of posts in which a trait is drawn anew, whatever their label
ADDRESS_RATE = 0.06  # the share of posts that get a name to address

LINK = re.compile(r"(?:https?://|\bwww\.|\bpic\.twitter\.com/)\S+", re.IGNORECASE)
MENTION = re.compile(r"(?<!\w)@\w+")
HASHTAG = re.compile(r"(?<!\w)#([^\W\d]\w*|\d+[^\W\d]\w*)")
_NAME = re.compile(rf"(?<![#@])\b(?:{'|'.join(NAMES)})\b")
_GROUP = re.compile(rf"(?<![#@])\b(?:{'|'.join(GROUPS)})\b(?!['’])", re.IGNORECASE)
_LEADING_MENTIONS = re.compile(r"^(?:(?:RT )?[.\"]?@\w+[:,]?\s+)+")
_CLOSING_MENTIONS = re.compile(r"(?:,?\s+@\w+)+(?=[.!?]*$)")
_ENDING = re.compile(r"(?P<words>.*?[^\W_]) ?(?P<mark>[.!…]*)(?P<tags>(?:\s+[#@]\w+)*)")
_NUMBER = re.compile(r"<num>|(?<!\S)[-+]?\d+(?:[-.,:/]\d+)*(?!\S)")
_STRAY_SPACE = re.compile(r" (?=[.,!?;%)\]]|:(?: |$)|'(?:s|t|m|d|re|ve|ll|all)\b)|(?<=[#$£(\[]) ")


def detokenize(tokenized: str) -> str:
    """Join lower-case tokens as a person would have typed them. The result depends on the text alone.

    MMSD hides numbers almost only in its sarcastic tweets. So every number is replaced, whether it was hidden or not.
    """
    rng = Random(_NUMBER.sub("0", tokenized))
    text = _NUMBER.sub(lambda _: str(round(2 * 50 ** rng.random())), " ".join(tokenized.split()))
    text = text.translate(str.maketrans({"‘": "'", "’": "'", "“": '"', "”": '"', "…": "..."}))
    text = re.sub(r" ?' ?(?=(?:s|t|m|d|re|ve|ll|all)\b)", "'", text.replace("<user>", "@user").replace("<url>", ""))
    text = re.sub(r'" ?([^"]*?) ?"', r'"\1"', _STRAY_SPACE.sub("", text))
    text = " ".join(re.sub(r"\.{2,}", "...", text).split())
    return _sentence_case(text) if rng.random() < 0.7 else text


def normalize(text: str) -> str:
    """Remove what shows how a source was stored: entities, links, handles and line breaks."""
    return " ".join(MENTION.sub("@user", LINK.sub(" ", html.unescape(text))).split())


def swap_names(texts: Sequence[str], rng: Random) -> list[str]:
    """Swap names and groups for others, in the same way throughout a post and its context."""
    names = dict(zip(NAMES, rng.sample(NAMES, len(NAMES)), strict=True))
    groups = dict(zip(map(str.casefold, GROUPS), rng.sample(GROUPS, len(GROUPS)), strict=True))
    texts = [_NAME.sub(lambda match: names[match[0]], text) for text in texts]
    return [_GROUP.sub(lambda match: groups.get(match[0].casefold(), match[0]), text) for text in texts]


class Trait(NamedTuple):
    read: Callable[[str], str | None]  # None for a text in which it cannot be changed
    write: Callable[[str, str, Random], str]
    usual: dict[str, float]  # the values that are drawn, with their weights


def balance_forms(texts: Sequence[str], labels: Sequence[int], seeds: Sequence[str]) -> list[str]:
    """Make each value of each trait as common under one label as under the other.

    Texts with the same seed are varied alike. If they have both labels, they are a pair that only its contexts may tell
    apart, and stay as alike as they were.
    """
    rngs = [Random(seed) for seed in seeds]
    texts = [_add_addressee(text, rng) for text, rng in zip(texts, rngs, strict=True)]
    labels_of = Counter(seed for seed, _ in set(zip(seeds, labels, strict=True)))
    for trait in TRAITS.values():
        texts = [_redraw(text, trait, rng) for text, rng in zip(texts, rngs, strict=True)]
        free = [row for row, text in enumerate(texts) if labels_of[seeds[row]] == 1 and trait.read(text) is not None]
        for row, value in _balance_values({row: str(trait.read(texts[row])) for row in free}, labels).items():
            texts[row] = trait.write(texts[row], value, rngs[row])
    return texts


def _redraw(text: str, trait: Trait, rng: Random) -> str:
    [value] = rng.choices(list(trait.usual), list(trait.usual.values()))
    if rng.random() < REDRAW_RATE and trait.read(text) not in (None, value):
        return trait.write(text, value, rng)
    return text


def _balance_values(values: dict[int, str], labels: Sequence[int]) -> dict[int, str]:
    """Return the fewest new values, by row, that give each label the shares of the whole."""
    totals, rng = Counter(values.values()), Random(0)
    changes: dict[int, str] = {}
    for label in (0, 1):
        rows = [row for row in values if labels[row] == label]
        room = Counter({value: round(count * len(rows) / len(values)) for value, count in totals.items()})
        surplus = []
        for row in rng.sample(rows, len(rows)):
            room[values[row]] -= 1
            if room[values[row]] < 0:
                surplus.append(row)
        changes |= dict(zip(rng.sample(surplus, len(surplus)), room.elements(), strict=False))
    return changes


def _add_addressee(text: str, rng: Random) -> str:
    name, parts = rng.choice(NAMES), _ENDING.fullmatch(text)
    if rng.random() < ADDRESS_RATE and parts and not MENTION.search(text):
        return f"{parts['words']}, {name}{parts['mark']}{parts['tags']}"
    return text


def _mention_of(text: str) -> str:
    return "first" if _LEADING_MENTIONS.match(text) else "later" if MENTION.search(text) else "none"


def _with_mention(text: str, place: str, rng: Random) -> str:
    """A mention that is part of a sentence gives way to a name."""
    if place == "first":
        return f"@user {text}"
    text = _LEADING_MENTIONS.sub("", text)
    if place == "later":
        return text if MENTION.search(text) else f"{text} @user"
    return MENTION.sub(lambda _: rng.choice(NAMES), _CLOSING_MENTIONS.sub("", text))


def _hashtag_of(text: str) -> str:
    return "some" if HASHTAG.search(text) else "none"


def _with_hashtag(text: str, value: str, rng: Random) -> str:
    """A hashtag that goes leaves its words, since the sarcasm may be in them."""
    if value == "none":
        if (parts := _ENDING.fullmatch(text)) and "#" in parts["tags"]:
            text = f"{parts['words']},{parts['tags']}{parts['mark']}"
        return HASHTAG.sub(lambda tag: re.sub(r"(?<=[a-z])(?=[A-Z])", " ", tag[1]), text)
    words, draw = list(re.finditer(r"(?<!\S)[^\W\d_]{4,}(?=[\s.,!?]|$)", text)), rng.random()
    if not words or draw < 0.3:
        return f"{text} #{rng.choice(TAGS)}"
    word = rng.choice(words)
    return f"{text} #{word[0]}" if draw < 0.7 else f"{text[: word.start()]}#{text[word.start() :]}"


def _ending_of(text: str) -> str | None:
    """A question mark or an emoji is part of the meaning, and stays."""
    if not (parts := _ENDING.fullmatch(text)):
        return None
    mark = parts["mark"].replace("…", "...")
    return "!" * min(2, mark.count("!")) or ("..." if len(mark) > 1 else mark)


def _with_ending(text: str, mark: str, _: Random) -> str:
    parts = _ENDING.fullmatch(text)
    return f"{parts['words']}{mark}{parts['tags']}" if parts else text


def _case_of(text: str) -> str | None:
    words = MENTION.sub("", text)
    if words.lower() == words.upper():
        return None
    return "lower" if words.islower() else "upper" if words.isupper() else "mixed"


def _with_case(text: str, case: str, _: Random) -> str:
    if case == "upper":
        return text.upper().replace("@USER", "@user")
    return text.lower() if case == "lower" else _sentence_case(text.lower())


def _sentence_case(text: str) -> str:
    return re.sub(r"^(?:@user|\W)*+\w|(?<=[.!?] )(?<!\.\.\. )\w|\bi\b", _last_letter_raised, text)


def _last_letter_raised(match: re.Match[str]) -> str:
    return match[0][:-1] + match[0][-1].upper()


def _link_of(text: str) -> str:
    return "some" if LINK.search(text) else "none"


def _with_link(text: str, value: str, rng: Random) -> str:
    return f"{text} https://t.co/{rng.getrandbits(40):x}" if value == "some" else LINK.sub("", text).strip()


# They are applied in this order, in which none undoes an earlier one.
TRAITS = {
    "mention": Trait(_mention_of, _with_mention, {"none": 3, "first": 6, "later": 1}),
    "hashtag": Trait(_hashtag_of, _with_hashtag, {"none": 1, "some": 1}),
    "ending": Trait(_ending_of, _with_ending, {"": 2, ".": 3, "!": 2, "!!": 1, "...": 2}),
    "case": Trait(_case_of, _with_case, {"mixed": 10, "lower": 9, "upper": 1}),
    "link": Trait(_link_of, _with_link, {"none": 3, "some": 1}),
}
