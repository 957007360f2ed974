"""A post on its way from any source to a model, and which parts of it a job wants."""

from dataclasses import dataclass, field
from typing import Self

from ..reader import Reader

SPLITS = ("train", "validation", "test")
SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("validation", "valid", "val", "dev"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
}


@dataclass
class Post:
    id: str
    where: str  # for messages, such as "train.csv, row 7"
    text: str = ""
    image: str | bytes | None = None  # a path, a URL or a file's content
    attributes: list[str] = field(default_factory=list)
    label: int | None = None
    box: list[int] | None = None
    split: str | None = None
    problem: str | None = None  # why the post cannot be used
    writing: str | None = None  # None leaves it to be read from the picture
    dataset: str = ""
    more_images: list[str | bytes] = field(default_factory=list)  # until they and `image` are made into one
    may_lose_picture: bool = False
    notes: list[str] = field(default_factory=list)  # what of it the model does not get

    @property
    def pictures(self) -> list[str | bytes]:
        return [self.image, *self.more_images] if self.image else []

    def lose_picture(self, reason: str) -> None:
        """A post that may, and that has something else to read, goes on without it."""
        if self.may_lose_picture and (self.text.strip() or self.image or self.writing):
            self.notes.append(reason)
        else:
            self.problem = self.problem or reason


@dataclass(frozen=True)
class Wanted:
    """False leaves a part unread, and None takes it if the source has it at hand."""

    photos: bool | None = None
    attributes: bool = True
    writing: bool | None = None
    words_suffice: bool = False  # a source that describes every photo need not fetch them

    @classmethod
    def by(cls, model: Reader) -> Self:
        photos = None if model.picture_as_words else model.has_film
        return cls(photos, model.reads_attributes, model.reads_writing, model.picture_as_words)
