"""The tab "One post": a post, its verdict, and the reasons."""

import io
from collections.abc import Callable
from itertools import chain
from pathlib import Path
from typing import Any

from PIL import Image

from ..errors import Code, ImageError
from ..evaluation.plots import draw_explanation, overlay_heat_map, write_figure
from ..images import MAX_PIXELS, load_image
from ..inference.checkpoint import MULTILINGUAL_MODEL
from ..post import MAX_CHARACTERS, Post
from ..publishing.handler import FORMATS
from ..report.render import to_data_url
from ..switches import ScoringConfig
from .messages import FieldError, Reply, render_template

POST_FIELDS = ("text", "context", "attributes", "writing")
FULL_SHADE = 1.0  # the effect on the logit that gets the deepest shade, unless a word has more
MIN_EFFECT = 0.05
MAX_UNREAD_CHARACTERS = 2000  # that are shown

Effects = list[dict[str, Any]]


def open_image_upload(path: Path) -> Image.Image:
    try:
        return load_image(path, FORMATS)
    except ImageError as error:
        if error.code == Code.IMAGE_TOO_LARGE:
            raise FieldError(
                "image", f"Choose a smaller image. The limit is {MAX_PIXELS // 10**6} million pixels."
            ) from None
        formats = "JPEG, PNG, WebP, GIF, BMP, TIFF, AVIF or HEIC"
        raise FieldError("image", f"That file is no image, or is damaged. Choose a {formats} file.") from None


def check_post(
    explain: Callable[[Post], Reply], config: ScoringConfig, path: Path | None, typed: dict[str, str]
) -> Reply:
    """Return the verdict and the reasons as HTML, and the words that the model got of the image.

    `typed` has some of `POST_FIELDS`. Without `writing`, OCR reads the image. An empty `writing` means no text.
    """
    _check_fields(config, path, typed)
    image = open_image_upload(path) if path and config.reads_images else None
    explanation = explain(Post.from_fields(typed | {"image": str(path) if image else None}))
    words = explanation["attributes"]
    return {
        "verdict": render_template(
            "verdict.html",
            explanation=explanation,
            threshold=config.threshold,
            has_image=bool(image),
            is_multilingual=explanation["model"] == MULTILINGUAL_MODEL,
        ),
        "why": _render_reasons(explanation, image) if explanation["label"] else "",
        # Without a comma, a single phrase would be read back as several words.
        "attributes": f"{words[0]}," if len(words) == 1 and " " in words[0] else ", ".join(words),
        "writing": explanation.get("writing", ""),
    }


def _check_fields(config: ScoringConfig, path: Path | None, typed: dict[str, str]) -> None:
    for field, value in typed.items():
        if len(value) > MAX_CHARACTERS:
            raise FieldError(field, f"Shorten this to {MAX_CHARACTERS:,} characters at most.")
    if not (typed.get("text", "").strip() or (config.reads_writing and (path or typed.get("writing")))):
        raise FieldError(
            "text", "Type the post's text, or add an image." if config.reads_writing else "Type the post's text."
        )
    if config.needs_image and not path:
        raise FieldError("image", "Add the post's image. This model needs one.")
    if config.needs_attributes and not typed.get("attributes", "").replace(",", "").strip():
        raise FieldError("attributes", "Type a few words for what the image shows. This model needs them.")


def _render_reasons(explanation: Reply, image: Image.Image | None) -> str:
    effects = explanation["effects"]
    all_effects = sorted(chain.from_iterable(effects.values()), key=lambda effect: -abs(effect["effect"]))
    scale = max([FULL_SHADE, *(abs(effect["effect"]) for effect in all_effects)])
    pieces = {}
    for name in ("text", "context", "writing"):
        text, field_effects = explanation.get(name) or "", effects.get(name, [])
        read_until = field_effects[-1]["end"] if field_effects else 0
        if Code.IN_PASSAGES in explanation["note_codes"]:  # the other passages were read too
            read_until = explanation["characters_read"] if name == "text" else len(text)
        pieces[name] = _split_into_pieces(text, field_effects, read_until, scale)
    figure = io.BytesIO()
    write_figure(draw_explanation(explanation, image), figure)
    heat_map = None
    if image and explanation["heat_map"]:
        heat_map = to_data_url(overlay_heat_map(explanation["heat_map"], image))
    return render_template(
        "why.html",
        **pieces,
        attributes=[_shade(effect, scale) for effect in effects["attributes"]],
        towards=[effect["words"][:40] for effect in all_effects if effect["effect"] >= MIN_EFFECT][:3],
        against=[effect["words"][:40] for effect in all_effects if effect["effect"] <= -MIN_EFFECT][:3],
        heat_map=heat_map,
        figure=to_data_url(load_image(figure.getvalue()), 1600),
        shares=explanation["shares"],
    )


def _split_into_pieces(text: str, effects: Effects, read_until: int, scale: float) -> list[dict[str, Any]]:
    """Return all of a text: its shaded words, the plain parts around them, and the end that was not read."""
    pieces, end = [], 0
    for effect in effects:
        pieces += [{"words": text[end : effect["start"]], "kind": "plain"}, _shade(effect, scale)]
        end = effect["end"]
    pieces.append({"words": text[end:read_until], "kind": "plain"})
    pieces.append({"words": text[max(end, read_until) :].rstrip()[:MAX_UNREAD_CHARACTERS], "kind": "unread"})
    return [piece for piece in pieces if piece["words"]]


def _shade(effect: dict[str, Any], scale: float) -> dict[str, Any]:
    value = effect["effect"]
    kind = "neutral" if abs(value) < MIN_EFFECT else "towards" if value > 0 else "against"
    return {"words": effect["words"], "kind": kind, "shade": round(abs(value) / scale, 2), "effect": f"{value:+.2f}"}
