"""Errors, notes and their codes. Code branches on classes and codes, never on the wording of a message."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum, auto
from importlib import import_module
from string import Formatter
from typing import Any, NamedTuple


class Code(StrEnum):
    """What happened to a post. Scored tables store these values, so they never change."""

    # The post gets no verdict.
    EMPTY = auto()
    DELETED = auto()
    REMOVED = auto()
    WITHHELD = auto()
    OTHER_LANGUAGE = auto()
    INVALID_POST = auto()
    # An image could not be used.
    NO_IMAGE = auto()
    MISSING_IMAGE = auto()
    BROKEN_IMAGE = auto()
    IMAGE_TOO_LARGE = auto()
    UNIFORM_IMAGE = auto()
    TOO_MANY_IMAGES = auto()
    # The model read only a part of the post.
    TRUNCATED = auto()
    CONTEXT_TRUNCATED = auto()
    CONTEXT_NOT_READ = auto()
    ILLEGIBLE = auto()
    TRUNCATED_BY_EXPORT = auto()
    BODY_REMOVED = auto()
    IN_PASSAGES = auto()


GONE_CODES = (Code.DELETED, Code.REMOVED, Code.WITHHELD)


class Note(NamedTuple):
    """A remark on one post: a code for programs, and a sentence for people."""

    code: Code
    text: str


@dataclass(frozen=True)
class Message:
    """A statement, with advice that names options in braces, such as "Name it with {text_column}."."""

    text: str
    advice: str = ""

    @property
    def options(self) -> list[str]:
        return [option for _, option, _, _ in Formatter().parse(self.advice) if option]

    def render(self, name_option: Callable[[str], str | None]) -> str:
        """Name each option as the caller's interface does. Advice on an option that it lacks is left out."""
        names = {option: name_option(option) for option in self.options}
        if None in names.values():
            return self.text
        return f"{self.text} {self.advice.format(**names)}".strip()

    def __str__(self) -> str:
        return self.render("`{}`".format)


class InputError(ValueError):
    """A post, a file or a setting cannot be used. The message is fit to show to a user."""

    code = Code.INVALID_POST

    def __init__(self, text: str, advice: str = "") -> None:
        super().__init__(text, advice)
        self.message = Message(text, advice)

    def __str__(self) -> str:
        return str(self.message)


class ArgumentError(InputError):
    """An argument or a flag is unknown, out of range, or in conflict with another."""


class LimitError(InputError):
    """The input is past a documented limit."""


class TableError(InputError):
    """A file cannot be read as a table of posts."""


class ColumnError(TableError):
    """A column is missing or ambiguous."""


class LabelError(InputError):
    """Labels are unreadable, contradictory or too few."""


class CheckpointError(InputError):
    """A checkpoint, an export or a backbone cannot be loaded, or cannot do what is asked of it."""


class OutputError(InputError):
    """An output cannot be written, or writing it would lose something."""


class NetworkError(InputError):
    """A download or an upload failed."""


class DependencyError(InputError):
    """A package is not installed."""


class ImageError(InputError):
    """No image was given, or it is not found, is broken or is too large."""

    PREFIXES = {
        Code.NO_IMAGE: "blank image",
        Code.MISSING_IMAGE: "missing image",
        Code.BROKEN_IMAGE: "broken image",
        Code.IMAGE_TOO_LARGE: "image too large",
    }

    def __init__(self, code: Code, reason: str) -> None:
        super().__init__(f"{self.PREFIXES[code]}: {reason}")
        self.code = code
        self.args = (code, reason)  # for pickling


def first_line(error: BaseException) -> str:
    """Shorten a library's error, to quote it inside one of ours."""
    lines = str(error).strip().splitlines()
    return lines[0] if lines else type(error).__name__


def require(module: str, purpose: str) -> Any:
    """Import a package on first use. transformers would demand it of every checkpoint if it saw the import."""
    try:
        return import_module(module)
    except ImportError as error:
        package = module.partition(".")[0]
        raise DependencyError(f"{purpose} needs `pip install {package}` ({first_line(error)}).") from None
