"""The page's first tab: one post, its verdict and the reasons."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from PIL import Image

from ..branches import ScoringConfig
from ..decoding import MAX_IMAGE_PIXELS
from ..errors import InputError
from ..evaluation.explain import explanation_image, with_heat
from ..images import open_image
from ..publishing.handler import FORMATS
from ..text import MAX_TEXT_CHARACTERS
from .advice import Advice
from .rendering import data_url, render

POST_FIELDS = ("text", "context", "attributes", "writing")
STRONG = 1.0  # the effect on the logit that gets the full shade, unless a word has more
SLIGHT = 0.05


def open_upload(path: Path) -> Image.Image:
    try:
        return open_image(path, FORMATS)
    except InputError as error:
        if str(error).startswith("image too large"):
            message = f"Choose a smaller picture. This one has over {MAX_IMAGE_PIXELS // 1_000_000} million pixels."
        else:
            message = (
                "That file cannot be read as a picture, or is damaged. Save it again, or choose another: "
                f"{', '.join(FORMATS)} or HEIC."
            )
        raise Advice("picture", message) from None


def check(
    explain: Callable[[dict[str, Any]], dict[str, Any]], config: ScoringConfig, path: Path | None, typed: dict[str, str]
) -> dict[str, str]:
    """`typed` has some of `POST_FIELDS`. Returns HTML, and the words that the model got.

    A writing that is left out is read from the picture, and an empty one says that there is none.
    """
    for field, value in typed.items():
        if len(value) > MAX_TEXT_CHARACTERS:
            raise Advice(field, f"Shorten this to {MAX_TEXT_CHARACTERS:,} characters at most.")
    if not (typed.get("text", "").strip() or (config.reads_writing and (path or typed.get("writing")))):
        raise Advice(
            "text", "Type the post's text, or add a picture." if config.reads_writing else "Type the post's text."
        )
    if config.needs_picture and not path:
        raise Advice("picture", "Add the post's picture. This model needs one.")
    if config.needs_attributes and not typed.get("attributes", "").replace(",", "").strip():
        raise Advice("attributes", "Type a few words for what the picture shows. This model needs them.")
    picture = open_upload(path) if path and config.reads_pictures else None
    found = explain({**typed, "image": path if picture else None})  # the engine decodes it as it does for a command
    effects, writing, words = found["effects"], found.get("writing", ""), found["attributes"]
    scale = max([STRONG, *(abs(one["effect"]) for some in effects.values() for one in some)])
    heat = found["heat_map"] and picture and data_url(with_heat(found["heat_map"], picture))
    why = render(
        "why.html",
        text=_pieces(found["text"], effects["text"], scale),
        context=_pieces(found.get("context", ""), effects.get("context", []), scale),
        attributes=[_shaded(one["words"], one["effect"], scale) for one in effects["attributes"]],
        writing=_pieces(writing, effects["writing"], scale),
        strongest=_strongest(effects),
        heat=heat,
        figure=data_url(explanation_image(found, picture), 1600),
        found=found,
    )
    return {
        "verdict": render("verdict.html", found=found, threshold=config.threshold, has_picture=bool(picture)),
        "why": why,
        # Without a comma, a single phrase would be read back as several words.
        "attributes": f"{words[0]}," if len(words) == 1 and " " in words[0] else ", ".join(words),
        "writing": writing,
    }


def _pieces(text: str, effects: list[dict[str, Any]], scale: float) -> list[dict[str, Any]]:
    """All of the text: its words with their shades, what lies between them, and the end that was not read."""
    pieces, end = [], 0
    for one in effects:
        pieces += [{"words": text[end : one["start"]], "kind": "space"}, _shaded(one["words"], one["effect"], scale)]
        end = one["end"]
    return [*pieces, {"words": text[end:][:2000], "kind": "unread"}] if text[end:].strip() else pieces


def _shaded(words: str, effect: float, scale: float) -> dict[str, Any]:
    kind = "neutral" if abs(effect) < SLIGHT else "towards" if effect > 0 else "against"
    return {"words": words, "kind": kind, "shade": round(abs(effect) / scale, 2), "effect": f"{effect:+.2f}"}


def _strongest(effects: dict[str, list[dict[str, Any]]]) -> dict[str, list[str]]:
    """The same in words, for those who cannot see the colours."""
    every = sorted((one for some in effects.values() for one in some), key=lambda one: -abs(one["effect"]))
    return {
        name: [one["words"][:40] for one in every if sign * one["effect"] >= SLIGHT][:3]
        for name, sign in (("towards", 1), ("against", -1))
    }
