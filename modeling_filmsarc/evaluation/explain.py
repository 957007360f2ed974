"""`explain`: one decision as numbers and as a figure."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..errors import InputError
from ..fetching import is_url
from ..images import Picture, open_image, read_file
from ..inference.checkpoints import load_detector
from ..pipeline_filmsarc import FilmSarcPipeline
from .explanation_figure import draw_explanation
from .figures import check_figure_path, save_figure


def explain(
    model: str | os.PathLike[str] | FilmSarcPipeline,
    text: str | None = None,
    image: Picture | None = None,
    attributes: str | Sequence[str] | None = None,
    *,
    writing: str | None = None,
    output: str | os.PathLike[str] | None = None,
) -> dict[str, Any]:
    """Return why a model judges a post as it does, and draw that if `output` names a file.

    Args:
        model: "starter", a checkpoint's folder or Hub id, or a `sarcasm-detection` pipeline.
        text: The post's text.
        image: Its picture: a path, a URL, bytes or a PIL image.
        attributes: Its attribute words, if not the tagger's.
        writing: What is written in the picture, if that is not to be read from it.
        output: A .png, .svg or .pdf file.
    """
    check_figure_path(path := Path(output) if output else None)
    if path and isinstance(image, str | os.PathLike) and os.path.realpath(image) == os.path.realpath(path):
        raise InputError("The figure must not replace the post's picture.")
    detect = load_detector(model) if isinstance(model, str | os.PathLike) else model
    if is_url(image) and "pixel_values" in detect.processor.model_input_names:
        image = read_file(image)  # once, for the numbers and the figure
    explanation = detect.explain({"text": text, "image": image, "attributes": attributes, "writing": writing})
    if path:
        save_figure(draw_explanation(explanation, open_image(image) if explanation["heat_map"] else None), path)
    return explanation
