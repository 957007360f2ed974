"""A post: its fields, their checks, its digest and its notes. Every entry point builds this one class."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Self

from .errors import InputError
from .images import is_absent, picture_digest
from .text import attribute_words, checked_text, is_missing

LABELS = ("not_sarcastic", "sarcastic")
SPLITS = ("train", "validation", "test")
# What a model may read of a post. Each is a key in Python and in a request, a column of a table, and a flag.
FIELDS = {
    "text": "The post's text",
    "image": "Its picture",
    "attributes": "What the picture shows, if not in the tagger's words",
    "writing": "What is written in the picture, if that is not to be read from it",
    "context": "The post that this one answers or quotes",
}
# What people call these instead. Passing over such a key would score another post than the one meant.
LOOKALIKES = {
    "text": {"text", "texts", "caption", "tweet", "content", "body", "message", "sentence"},
    "image": {"image", "images", "img", "picture", "photo", "image_url", "image_path"},
    "attributes": {"attributes", "attribute"},
    "writing": {"writing"},
    "context": {"context"},
}

# The notes that other code looks for, such as in the `note` column of a scored table.
EMPTY = "The post is empty, so its verdict means nothing."
OTHER_LANGUAGE = "The post seems to be in a language that this model is not known to read, so its verdict means little."
TRY_MULTILINGUAL = "The model `multilingual` reads more languages."
CONTEXT_NOT_READ = "This model does not read contexts, so the score is that of the post alone."


@dataclass
class Post:
    text: str = ""
    image: Any = None  # a path, a URL or a file's content; from Python also a PIL image or an array
    attributes: list[str] = field(default_factory=list)
    writing: str | None = None  # None leaves it to be read from the picture
    context: str = ""
    _: KW_ONLY
    notes: list[str] = field(default_factory=list)  # what of it the model does not get
    problem: str | None = None  # why it cannot be used
    columns: Mapping[str, Any] = field(default_factory=dict)  # all that was given, for a view of the user's own
    more_images: list[str | bytes] = field(default_factory=list)  # until they and `image` are made into one
    may_lose_picture: bool = False
    # Its place in a dataset.
    id: str = ""
    where: str = ""  # for messages, such as "train.csv, row 7"
    dataset: str = ""
    split: str | None = None
    label: int | None = None
    box: list[int] | None = None

    @classmethod
    def of(cls, given: Any) -> Self:
        """From what a program has passed: a text, or anything with keys. A missing text is an empty post."""
        if isinstance(given, str) or is_missing(given):
            return cls.of_fields({"text": given})
        cells = dict(given) if hasattr(given, "keys") else {}
        misnamed = {
            name: f"The post has the key {key!r}, which must be called `{name}`."
            for name in FIELDS
            for key in cells
            if name not in cells and str(key).strip().lower() in LOOKALIKES[name]
        }
        # Programs passed such a key before there were contexts, and must go on working.
        note = misnamed.pop("context", None)
        if misnamed:
            raise InputError(" ".join(misnamed.values()))
        if not cells.keys() & {"text", "image", "writing"}:
            raise InputError('A post is a text, or has keys as in {"text": "...", "image": ...}. This has no `text`.')
        post = cls.of_fields(cells)
        post.notes += [note] if note else []
        return post

    @classmethod
    def of_fields(cls, cells: Mapping[str, Any]) -> Self:
        """Checks the values that stand under the names of `FIELDS`. None and NaN stand for none."""
        given = {name: cells[name] for name in FIELDS if not is_missing(cells.get(name))}
        post = cls(checked_text(given.get("text", "")), columns=cells)
        post.image = None if is_absent(given.get("image")) else given["image"]
        post.attributes = attribute_words(given.get("attributes"))
        post.writing = checked_text(given["writing"], "writing") if "writing" in given else None
        try:
            post.context = checked_text(given.get("context", ""), "context").strip()
        except InputError as error:  # an older program's `context` may be anything
            post.notes.append(f"The context was not read: {error}.")
        return post

    @property
    def fields(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in FIELDS}

    @property
    def pictures(self) -> list[Any]:
        return [] if self.image is None else [self.image, *self.more_images]

    @property
    def is_empty(self) -> bool:
        """A context is another post, so it does not count."""
        return not (self.text.strip() or self.pictures or self.attributes or (self.writing or "").strip())

    def lose_picture(self, reason: str) -> None:
        """A post that may, and that has something else to read, goes on without it."""
        if self.may_lose_picture and (self.text.strip() or self.image or self.writing):
            self.notes.append(reason)
        else:
            self.problem = self.problem or reason

    def digest(self) -> str:
        """It changes with anything that could change the post's answer. A URL stands for its picture."""
        parts = self.fields | {"image": [picture_digest(picture) for picture in self.pictures]}
        state = bool(self.problem), self.notes, self.may_lose_picture
        return hashlib.sha256(json.dumps([parts, state]).encode()).hexdigest()
