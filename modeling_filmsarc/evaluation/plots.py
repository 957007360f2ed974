"""Figures: the explanation of one prediction, and a model's precision-recall and reliability curves."""

import os
import textwrap
import warnings
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from PIL import Image
from sklearn.metrics import precision_recall_curve

from ..detector import Detector
from ..download import is_url
from ..errors import InputError, OutputError
from ..images import ImageInput, load_image, read_image_file
from ..inference.checkpoint import load_detector
from ..tables.files import check_replaceable, result_file
from .calibration import reliability_curve

FIGURE_SUFFIXES = (".png", ".svg", ".pdf")
BLUE, ORANGE, GREY = "#4f46e5", "#d9530f", "#6b7280"
MAX_WORDS, MAX_ATTRIBUTES, MAX_EFFECTS = 24, 10, 14
VIEW_NAMES = {"film": "FiLM", "cls": "[CLS]", "coattention": "Co-attention", "agreement": "Agreement", "bias": "Bias"}
_FIELD_SUFFIXES = {"text": "", "attributes": " (attribute)", "writing": " (OCR)", "context": " (context)"}
_USER_TEXT: dict[str, Any] = {"parse_math": False, "fontsize": 9}


def explain(
    model: str | os.PathLike[str] | Detector,
    text: str | None = None,
    image: ImageInput | None = None,
    attributes: str | Sequence[str] | None = None,
    *,
    writing: str | None = None,
    context: str | None = None,
    output: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Explain one prediction as numbers and, on request, as a figure.

    Args:
        model: "starter", a checkpoint's folder or Hub id, or a detector.
        text: The post's text.
        image: Its image: a path, a URL, bytes or a PIL image.
        attributes: Its attribute words, instead of the tagger's.
        writing: The text in the image, instead of what OCR reads.
        context: The post that this one answers or quotes.
        output: A .png, .svg or .pdf file for the figure.
        overwrite: Replace that file even if it is not an earlier figure of ours.

    Returns:
        The dict of `Detector.explain`.

    Example:
        >>> from modeling_filmsarc import explain
        >>> list(explain("runs/demo", "what a lovely day", "docs/storm.png")["shares"])
        ['film', 'cls', 'coattention', 'bias']
    """
    path = Path(output) if output else None
    check_figure_path(path, overwrite)
    if path and isinstance(image, str | os.PathLike) and os.path.realpath(image) == os.path.realpath(path):
        raise OutputError("The figure must not replace the post's image.")
    detector = load_detector(model) if isinstance(model, str | os.PathLike) else model
    if is_url(image) and detector.config.reads_images:
        image = read_image_file(image)  # downloaded once, for the numbers and the figure
    explanation = detector.explain(text, image=image, attributes=attributes, writing=writing, context=context)
    if path and not explanation["label"]:
        raise InputError(f"There is no verdict to draw. {explanation['notes'][-1]}")
    if path:
        figure = draw_explanation(explanation, load_image(image) if explanation["heat_map"] else None)
        save_figure(figure, path, overwrite)
    return explanation


def check_figure_path(path: Path | None, overwrite: bool) -> None:
    if path and (path.suffix.lower() not in FIGURE_SUFFIXES or path.is_dir()):
        raise OutputError(f"A figure is saved as {', '.join(FIGURE_SUFFIXES)}, and {path} is none of these.")
    check_replaceable(path, overwrite)


def save_figure(figure: Figure, path: Path, overwrite: bool = False) -> None:
    with result_file(path, overwrite) as partial_path:
        write_figure(figure, partial_path)


def write_figure(figure: Figure, target: Path | BinaryIO) -> None:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")  # such as emoji
        figure.savefig(target, dpi=110)


def draw_curves(probabilities: np.ndarray, labels: np.ndarray, metrics: dict[str, float], title: str) -> Figure:
    figure = Figure(figsize=(10, 4.8), layout="constrained")
    figure.suptitle(title, parse_math=False)
    left, right = figure.subplots(1, 2)

    precision, recall, _ = precision_recall_curve(labels, probabilities)
    left.step(recall, precision, where="post", color=BLUE)
    left.axhline(labels.mean(), color=GREY, linestyle="--", label="Guessing")
    for suffix, threshold, marker in (("", 0.5, "o"), ("_at_threshold", metrics["threshold"], "D")):
        label = f"At {threshold:.3g}: F1 {metrics['f1' + suffix]:.3f}"
        left.plot(metrics["recall" + suffix], metrics["precision" + suffix], marker, color=ORANGE, label=label)
    left.set(title="Precision and recall", xlabel="Recall", ylabel="Precision")

    predicted, observed, counts = reliability_curve(probabilities, labels)
    right.plot([0, 1], [0, 1], color=GREY, linestyle="--", label="Perfect")
    right.plot(predicted, observed, "o-", color=BLUE, label="This model, with the number of posts")
    for x, y, count in zip(predicted, observed, counts, strict=True):
        right.annotate(f"{count:,}", (x, y), (4, -11), textcoords="offset points", fontsize=8, color=GREY)
    right.set(title=f"Reliability: calibration error {metrics['ece']:.3f}")
    right.set(xlabel="Probability of sarcasm", ylabel="Share of sarcastic posts")
    for axes, corner in ((left, "lower left"), (right, "upper left")):
        axes.set(xlim=(-0.03, 1.05), ylim=(-0.05, 1.03))
        axes.legend(loc=corner, frameon=False)
        axes.spines[["top", "right"]].set_visible(False)
    return figure


def draw_explanation(explanation: dict[str, Any], image: Image.Image | None) -> Figure:
    panels: list[tuple[Any, float]] = []  # each is a function that draws, with its width in inches
    if any(explanation["effects"].values()):
        panels.append((_draw_effects, 3.7))
    if explanation["heat_map"]:
        panels.append((partial(_draw_heat_map, image=image), 4.6))
    if explanation["coattention"] and np.size(explanation["coattention"]["values"]):
        panels.append((_draw_coattention, 3.9))
    panels.append((_draw_shares, 3.7))

    widths = [width for _, width in panels]
    figure = Figure(figsize=(max(6, sum(widths)), 5.2), layout="constrained")
    text = _shorten(explanation["text"] or explanation.get("writing", ""), 200)
    quote = textwrap.fill(f"“{text}”", int(figure.get_figwidth() * 9))
    verdict = explanation["label"].replace("_", " ").capitalize()
    title = f"{quote}\n{verdict}: the probability of sarcasm is {explanation['probability']:.1%}"
    figure.suptitle(title, parse_math=False)
    all_axes = figure.subplots(1, len(panels), width_ratios=widths, squeeze=False)[0]
    for axes, (draw, _) in zip(all_axes, panels, strict=True):
        draw(axes, explanation)
    return figure


def overlay_heat_map(heat_map: dict[str, Any], image: Image.Image) -> Image.Image:
    """Colour the part of the image that the model saw, and dim the rest."""
    thumbnail = image.copy()
    thumbnail.thumbnail((900, 900))
    heat = np.array(heat_map["values"])
    grid_start, grid_end = np.reshape(heat_map["box"], (2, 2))
    crop_in_image = np.reshape(heat_map["seen"], (2, 2))
    top_left, bottom_right = (
        (crop_in_image * np.divide(thumbnail.size, image.size)).round().astype(int)
    )  # in the thumbnail
    size = np.maximum(bottom_right - top_left, 1)
    # A convolution's cells are centred on their tiles' corners, so the outer ones are padded to reach the edge.
    cells = Image.fromarray(np.pad(heat / max(heat.max(), 1e-12), 1, "edge").astype(np.float32))
    crop_in_cells = (crop_in_image - grid_start) / (grid_end - grid_start) * heat.shape[::-1] + 1  # 1 for the padding
    resized = cells.resize(tuple(size.tolist()), Image.Resampling.BICUBIC, tuple(crop_in_cells.flatten().tolist()))
    strength = np.asarray(resized).clip(0, 1)
    colours = colormaps["turbo"](strength, alpha=0.25 + 0.3 * strength, bytes=True)
    overlay = Image.new("RGBA", thumbnail.size, (90, 90, 90, 150))
    overlay.paste(Image.fromarray(np.asarray(colours)), tuple(top_left.tolist()))
    return Image.alpha_composite(thumbnail.convert("RGBA"), overlay).convert("RGB")


def _draw_effects(axes: Axes, explanation: dict[str, Any]) -> None:
    bars = [
        (_shorten(effect["words"]) + _FIELD_SUFFIXES[field], effect["effect"])
        for field, effects in explanation["effects"].items()
        for effect in effects
    ]
    _draw_bars(axes, sorted(bars, key=lambda bar: -abs(bar[1]))[:MAX_EFFECTS], "Words that moved it most", margin=1.1)


def _draw_shares(axes: Axes, explanation: dict[str, Any]) -> None:
    bars = [(VIEW_NAMES.get(name, name), share) for name, share in explanation["shares"].items()]
    container = _draw_bars(axes, [*bars, ("Their sum", explanation["logit"])], "Shares of the logit", margin=1.55)
    axes.bar_label(container, fmt="%+.2f", padding=3, fontsize=9)
    axes.axhline(len(bars) - 0.5, color="lightgrey", linewidth=0.8)


def _draw_bars(axes: Axes, bars: list[tuple[str, float]], title: str, margin: float) -> Any:
    labels, values = zip(*bars, strict=True)
    limit = margin * max(0.05, *map(abs, values))
    axes.set(xlim=(-limit, limit), ylim=(len(bars) - 0.5, -0.5))
    axes.set_yticks(range(len(bars)), labels, **_USER_TEXT)
    axes.set_xlabel("← not sarcastic      sarcastic →", fontsize=9)
    axes.set_title(title, fontsize=11)
    axes.axvline(0, color="black", linewidth=0.8)
    axes.spines[["top", "right", "left"]].set_visible(False)
    return axes.barh(range(len(bars)), values, height=0.6, color=[ORANGE if value > 0 else BLUE for value in values])


def _draw_heat_map(axes: Axes, explanation: dict[str, Any], image: Any) -> None:
    axes.imshow(overlay_heat_map(explanation["heat_map"], image))
    axes.set(xticks=[], yticks=[])
    peak = np.max(explanation["heat_map"]["values"])
    axes.set_xlabel(f"Hiding the reddest cell moves the logit by {peak:.2g}", fontsize=9)
    axes.set_title("Where the FiLM branch looked", fontsize=11)


def _draw_coattention(axes: Axes, explanation: dict[str, Any]) -> None:
    coattention = explanation["coattention"]
    values = np.array(coattention["values"])[:MAX_WORDS, :MAX_ATTRIBUTES]
    words = [_shorten(word) for word in coattention["words"][:MAX_WORDS]]
    attributes = [_shorten(word) for word in coattention["attributes"][:MAX_ATTRIBUTES]]
    matrix = axes.imshow(values, cmap="PuOr_r", vmin=-1, vmax=1, aspect="auto")
    axes.figure.colorbar(matrix, ticks=[-1, 0, 1], shrink=0.7)
    axes.set_yticks(range(len(words)), words, **_USER_TEXT)
    axes.set_xticks(range(len(attributes)), attributes, rotation=35, ha="right", **_USER_TEXT)
    is_cut = values.size < np.size(coattention["values"])
    axes.set_title("Co-attention, first words" if is_cut else "Co-attention", fontsize=11)


def _shorten(text: str, length: int = 18) -> str:
    text = "".join(char for char in " ".join(text.split()) if char.isprintable())
    return text if len(text) <= length else f"{text[: length - 1]}…"
