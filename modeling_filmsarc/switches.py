"""The switches that decide which parts of a post a model reads. This module imports no torch."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any, Self

from .errors import ArgumentError, CheckpointError

FORMAT_VERSION = 6
BRANCHES = ("film", "coattention", "cls")
FILM_GENERATORS = ("gru", "transformer")
NEEDS_ATTRIBUTES = (
    "This checkpoint needs attributes with every post. It has no tagger, because it was trained without "
    "images or its training has not finished."
)


def option(default: Any, description: str, **metadata: Any) -> Any:
    """Declare a dataclass field that is also a command-line flag."""
    metadata["help"] = description
    if isinstance(default, list):
        return field(default_factory=default.copy, metadata=metadata)
    return field(default=default, metadata=metadata)


@dataclass(eq=False, repr=False)
class ModelSwitches:
    """The settings that a model's config, its processor and its training flags have in common."""

    without: list[str] = option([], "Branches to leave out, as in the paper's table 3.", choices=BRANCHES)
    film_generator: str = option("gru", "The network that reads the text for FiLM.", choices=FILM_GENERATORS)
    picture_as_words: bool = option(False, "Describe the image in words. A new model then has no FiLM.")
    reads_writing: bool = option(False, "Also read the text in the image, with OCR.")
    reads_context: bool = option(False, "Also read the post that is answered. On if a training post has a context.")

    def validate_switches(self) -> None:
        """Refuse contradictory switches, and sort `without`."""
        without = {self.without} if isinstance(self.without, str) else set(self.without)
        if unknown := without - set(BRANCHES):
            raise ArgumentError(f"`without` takes {', '.join(BRANCHES)}, not {', '.join(sorted(unknown))}.")
        self.without = [name for name in BRANCHES if name in without]
        if len(without) == len(BRANCHES):
            raise ArgumentError(f"`without` leaves no model. Keep at least one of {', '.join(BRANCHES)}.")
        if (self.picture_as_words or self.reads_writing) and not self.reads_attributes:
            raise ArgumentError("`picture_as_words` and `reads_writing` need co-attention, which reads those words.")
        if self.reads_writing and not self.reads_images:
            raise ArgumentError("Without FiLM, `reads_writing` needs `picture_as_words`.")
        if self.film_generator not in FILM_GENERATORS:
            raise ArgumentError(f"`film_generator` is gru or transformer, not {self.film_generator!r}.")

    @property
    def switches(self) -> dict[str, Any]:
        return {switch.name: getattr(self, switch.name) for switch in fields(ModelSwitches)}

    @property
    def has_film(self) -> bool:
        return "film" not in self.without

    @property
    def has_gru(self) -> bool:
        return self.has_film and self.film_generator == "gru"

    @property
    def reads_images(self) -> bool:
        return self.has_film or self.picture_as_words

    @property
    def reads_only_words(self) -> bool:
        """Whether an image reaches the classifier only as words, so that its pixels serve the tagger alone."""
        return self.picture_as_words and not self.has_film

    @property
    def reads_attributes(self) -> bool:
        return "coattention" not in self.without

    @property
    def can_tag(self) -> bool:
        return self.reads_images and self.reads_attributes


@dataclass(kw_only=True, eq=False, repr=False)
class ScoringConfig(ModelSwitches):
    """The part of `FilmSarcConfig` that scoring needs, whichever engine runs the model."""

    picture_dropout: float = 0.0
    tagger_words: list[str] = field(default_factory=list)
    threshold: float = 0.5
    cautions: list[str] = field(default_factory=list)

    @classmethod
    def from_json(cls, values: Mapping[str, Any]) -> Self:
        migrate_format(values.get("format_version", 1))
        names = {setting.name for setting in fields(cls)}
        return cls(**{name: value for name, value in values.items() if name in names})

    @property
    def needs_image(self) -> bool:
        return self.has_film and not self.picture_dropout

    @property
    def needs_attributes(self) -> bool:
        return self.reads_attributes and not self.tagger_words


def migrate_format(version: int) -> int:
    """Return the current format version, and refuse a newer one.

    Every setting that a format has added defaults to the behaviour before it, so no stored value changes.
    """
    if version > FORMAT_VERSION:
        raise CheckpointError(
            f"This checkpoint has format {version}, and this filmsarc reads up to {FORMAT_VERSION}. Upgrade filmsarc."
        )
    return FORMAT_VERSION
