"""The post: its fields and their validation. Every entry point builds this one class."""

import hashlib
import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Self

from .errors import Code, ImageError, InputError, LimitError, Note
from .images import image_digest, unwrap
from .text import has_content

LABELS = ("not_sarcastic", "sarcastic")
SPLITS = ("train", "validation", "test")
MAX_CHARACTERS = 100_000
# What a model may read of a post. Each is a key in Python and in a request, a column of a table, and a flag.
FIELDS = {
    "text": "The post's text",
    "image": "Its image",
    "attributes": "Words for what the image shows, instead of the tagger's",
    "writing": "The text in the image, instead of what OCR reads",
    "context": "The post that this one answers or quotes",
}
# Other common names of the fields. Ignoring such a key would score another post than the one that is meant.
SYNONYMS = {
    "text": ("text", "full_text", "texts", "caption", "tweet", "content", "body", "message", "sentence"),
    "image": ("image", "images", "img", "picture", "photo", "image_url", "image_path"),
    "attributes": ("attributes", "attribute"),
    "writing": ("writing",),
    "context": ("context",),
}
# What platforms show in the place of a post.
_NOTICES = {
    Code.DELETED: r"\\?\[ ?deleted( by user)? ?\\?\]|(this (message|post|tweet) (was|has been) deleted"
    r"( by (the \w+ author|admin.*))?|you deleted this message)\.?( learn more)?",
    Code.REMOVED: r"\\?\[ ?removed( by (reddit|moderator).*?)? ?\\?\]",
    Code.WITHHELD: r"\[unavailable\]|this (post|tweet) is unavailable\.?( learn more)?"
    r"|(@\w+['’]s account|this (tweet|post) from @\w+) (has been withheld|is temporarily unavailable because) "
    r".* learn more\.?",
    Code.EMPTY: r"<?(media|image|video|audio|sticker|gif|document|contact card) omitted>?|<attached: [^>]+>",
}
_NOTICE = re.compile("|".join(f"(?P<{code}>{pattern})" for code, pattern in _NOTICES.items()), re.IGNORECASE)
_SURROGATE = re.compile("[\ud800-\udfff]")


@dataclass
class Post:
    text: str = ""
    image: Any = None  # anything that `load_image` takes, or a list of several
    attributes: list[str] = field(default_factory=list)
    writing: str | None = None  # None leaves it to OCR
    context: str = ""
    _: KW_ONLY
    notes: list[Note] = field(default_factory=list)
    error: InputError | None = None  # why the post cannot be used
    columns: Mapping[str, Any] = field(default_factory=dict)  # everything that was given, for a user's own view
    allow_missing_images: bool = False
    allow_private_urls: bool = True
    # The post's place in a dataset.
    id: str = ""
    location: str = ""  # for messages, such as "train.csv, row 7"
    dataset: str = ""
    split: str | None = None
    label: float | None = None  # from 0 to 1
    box: list[int] | None = None

    @classmethod
    def from_input(cls, given: Any) -> Self:
        """Validate a text or a mapping from a program, and record any error instead of raising it."""
        if isinstance(given, str) or is_missing(given):
            given = {"text": given}
        values = dict(given) if hasattr(given, "keys") else {}
        if "text_pair" in values and "context" not in values:
            values["context"] = values.pop("text_pair")
        try:
            _check_keys(values)
            return cls.from_fields(values)
        except InputError as error:
            return cls(error=error)

    @classmethod
    def from_fields(cls, values: Mapping[str, Any]) -> Self:
        """Validate the values under the names of `FIELDS`. None and NaN mean that there is none."""
        given = {name: values[name] for name in FIELDS if not is_missing(values.get(name))}
        return cls(
            text=validate_text(given.get("text", "")),
            image=given["image"] if has_image(given) else None,
            attributes=parse_attributes(given.get("attributes")),
            writing=validate_text(given["writing"], "writing") if "writing" in given else None,
            context=validate_text(given.get("context", ""), "context").strip(),
            columns=values,
        )

    @property
    def fields(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in FIELDS}

    @property
    def images(self) -> list[Any]:
        if isinstance(self.image, list):
            return self.image
        return [] if self.image is None else [self.image]

    @images.setter
    def images(self, images: list[Any]) -> None:
        self.image = images if len(images) > 1 else next(iter(images), None)

    @property
    def hard_label(self) -> int | None:
        return None if self.label is None else int(self.label > 0.5)

    def why_no_verdict(self) -> Note | None:
        """Return a note if there is nothing to judge. A context does not count, because it is another author's."""
        code = notice_code(self.text)
        if code and code != Code.EMPTY:
            return Note(code, f"{code} post: only a notice stands in its place")
        has_text = not code and has_content(self.text)
        if has_text or self.images or self.attributes or has_content(self.writing or ""):
            return None
        return Note(Code.EMPTY, "The post has nothing to judge, so it has no verdict.")

    def record_image_error(self, error: ImageError) -> None:
        """Go on without the image if that is allowed and something else is left to read."""
        if self.allow_missing_images and (has_content(self.text) or self.images or self.writing):
            self.notes.append(Note(error.code, str(error)))
        else:
            self.error = self.error or error

    def digest(self) -> str:
        """Hash everything that could change the post's prediction."""
        content = self.fields | {"image": image_digest(self.images)}
        state = [bool(self.error), self.notes, self.allow_missing_images, self.allow_private_urls]
        return hashlib.sha256(json.dumps([content, state]).encode()).hexdigest()


def is_missing(value: object) -> bool:
    """Whether the value is None, or the NaN or NA that pandas gives for an empty cell."""
    return value is None or (isinstance(value, float) and value != value) or type(value).__name__ == "NAType"


def has_image(row: Mapping[str, Any]) -> bool:
    source = unwrap(row.get("image"))
    if isinstance(source, str | list):
        return bool(source.strip() if isinstance(source, str) else source)
    return not is_missing(source)


def notice_code(text: object) -> Code | None:
    """Return the code of a text that is only a platform's notice, such as `[deleted]`."""
    notice = isinstance(text, str) and _NOTICE.fullmatch(text.strip().strip("\u200e\u200f"))
    return Code(str(notice.lastgroup)) if notice else None


def validate_text(text: object, name: str = "text") -> str:
    """Check the type and the length. Half of an emoji is replaced, because tokenizers and Arrow refuse it."""
    if not isinstance(text, str):
        raise InputError(f"the {name} must be a string, not {type(text).__name__}")
    if len(text) > MAX_CHARACTERS:
        raise LimitError(f"the {name} has {len(text):,} characters and the limit is {MAX_CHARACTERS:,}")
    return _SURROGATE.sub("\ufffd", text)


def parse_attributes(given: object) -> list[str]:
    """Return a list of words or phrases. A string is split on its commas if it has any, and otherwise on spaces."""
    if is_missing(given):
        return []
    if isinstance(given, str):
        given = given.split("," if "," in given else None)
    phrases: list[Any] = list(given) if isinstance(given, Iterable) and not isinstance(given, dict) else [given]
    if not all(isinstance(phrase, str) for phrase in phrases):
        raise InputError("attributes must be a string or a list of strings")
    validate_text("".join(phrases), "attributes")
    return [" ".join(phrase.encode(errors="replace").decode().split()) for phrase in phrases if phrase.strip()]


def _check_keys(values: Mapping[str, Any]) -> None:
    for name, synonyms in SYNONYMS.items():
        for key in values:
            if name not in values and str(key).strip().lower() in synonyms:
                raise InputError(f"The post has the key {key!r}, which must be called `{name}`.")
    if not values.keys() & {"text", "image", "writing"}:
        raise InputError('A post is a text, or has keys as in {"text": "...", "image": ...}. This one has no `text`.')
