"""The figure of one decision. It is copied into a Space, so it imports nothing of filmsarc."""

import textwrap
import warnings
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image

MAX_WORDS, MAX_ATTRIBUTES = 24, 10
TOWARDS, AGAINST = "#d9530f", "#4f46e5"
NAMES = {"film": "FiLM", "cls": "[CLS]", "coattention": "Co-attention", "agreement": "Agreement", "bias": "Bias"}


def draw_explanation(explanation: dict[str, Any], picture: Image.Image | None) -> Figure:
    """`picture` is the post's, upright and in RGB."""
    has_words = bool(explanation["coattention"] and np.size(explanation["coattention"]["values"]))
    is_shown = {(_picture, 4.6): explanation["heat_map"], (_coattention, 3.9): has_words, (_shares, 3.7): True}
    panels = [panel for panel, shown in is_shown.items() if shown]
    widths = [width for _, width in panels]
    figure = Figure(figsize=(max(6, sum(widths)), 5.2), layout="constrained")
    verdict = explanation["label"].replace("_", " ").capitalize()
    quote = textwrap.fill(
        f"“{_short(explanation['text'] or explanation.get('writing', ''), 200)}”", int(figure.get_figwidth() * 9)
    )
    figure.suptitle(
        f"{quote}\n{verdict}: the probability of sarcasm is {explanation['probability']:.1%}", parse_math=False
    )
    for axes, (draw, _) in zip(
        figure.subplots(1, len(panels), width_ratios=widths, squeeze=False)[0], panels, strict=True
    ):
        draw(axes, explanation, picture)
    return figure


def explanation_image(explanation: dict[str, Any], picture: Image.Image | None) -> Image.Image:
    canvas = FigureCanvasAgg(draw_explanation(explanation, picture))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about characters that the font lacks
        canvas.draw()
    return Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")


def _picture(axes: Axes, explanation: dict[str, Any], picture: Any) -> None:
    heat, (left, top, right, bottom) = np.array(explanation["heat_map"]["values"]), explanation["heat_map"]["box"]
    shown = picture.copy()
    shown.thumbnail((900, 900))
    axes.imshow(shown, extent=(0, picture.width, picture.height, 0))
    smooth = Image.fromarray((heat / max(heat.max(), 1e-12)).astype("float32")).resize(
        (224, 224), Image.Resampling.BICUBIC
    )
    strength = np.asarray(smooth).clip(0, 1)
    axes.imshow(strength, cmap="turbo", vmin=0, vmax=1, alpha=0.25 + 0.3 * strength, extent=(left, right, bottom, top))
    axes.set(xlim=(0, picture.width), ylim=(picture.height, 0), xticks=[], yticks=[])
    axes.set_xlabel(f"Hiding the reddest cell moves the logit by {heat.max():.2g}", fontsize=9)
    axes.set_title("Where the FiLM branch looked", fontsize=11)


def _coattention(axes: Axes, explanation: dict[str, Any], _: object) -> None:
    words, attributes, values = (explanation["coattention"][key] for key in ("words", "attributes", "values"))
    shown = np.array(values)[:MAX_WORDS, :MAX_ATTRIBUTES]
    axes.figure.colorbar(
        axes.imshow(shown, cmap="PuOr_r", vmin=-1, vmax=1, aspect="auto"), ticks=[-1, 0, 1], shrink=0.7
    )
    axes.set_yticks(range(len(shown)), [_short(word, 18) for word in words[:MAX_WORDS]], parse_math=False, fontsize=9)
    labels = [_short(word, 18) for word in attributes[:MAX_ATTRIBUTES]]
    axes.set_xticks(range(len(labels)), labels, parse_math=False, fontsize=9, rotation=35, ha="right")
    axes.set_title("Co-attention, first words" if shown.size < np.size(values) else "Co-attention", fontsize=11)


def _shares(axes: Axes, explanation: dict[str, Any], _: object) -> None:
    values = [*explanation["shares"].values(), explanation["logit"]]
    names = [*(NAMES[name] for name in explanation["shares"]), "Their sum"]
    bars = axes.barh(names, values, height=0.55, color=[TOWARDS if value > 0 else AGAINST for value in values])
    axes.bar_label(bars, fmt="%+.2f", padding=3, fontsize=9)
    axes.axvline(0, color="black", linewidth=0.8)
    axes.axhline(len(values) - 1.5, color="lightgrey", linewidth=0.8)
    reach = 1.55 * max(0.1, *map(abs, values))
    axes.set(xlim=(-reach, reach), ylim=(len(values) - 0.5, -0.5), xticks=[])
    axes.set_xlabel("← not sarcastic      sarcastic →", fontsize=9)
    axes.spines[["top", "right", "left", "bottom"]].set_visible(False)
    axes.tick_params(left=False)
    axes.set_title("Shares of the logit", fontsize=11)


def _short(text: str, length: int) -> str:
    text = "".join(char for char in " ".join(text.split()) if char.isprintable())
    return text if len(text) <= length else f"{text[: length - 1]}…"
