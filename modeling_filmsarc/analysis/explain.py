"""`filmsarc explain`, and the same from Python."""

import json
import os
from pathlib import Path
from typing import Any

from ..checkpoints import load_checkpoint, load_config
from ..data.columns import required_roles
from ..errors import InputError
from ..flags import Parser
from ..images import is_url, open_image, read_file
from ..pipeline_filmsarc import FilmSarcPipeline
from .scoring import usable_device


def explain(
    model: Any, text: str, image: Any = None, attributes: Any = None, *, output: str | os.PathLike[str] | None = None
) -> dict[str, Any]:
    """Return why a model judges a post as it does, and draw that if `output` names a file.

    Args:
        model: A checkpoint's folder or Hub id, or a `sarcasm-detection` pipeline.
        text: The post's text.
        image: Its picture: a path, a URL, bytes or a PIL image.
        attributes: Its attribute words, if not the tagger's.
        output: A .png, .svg or .pdf file.
    """
    # Importing the package should not wait for matplotlib.
    from .explanation_figure import draw_explanation
    from .figures import check_figure_path, save_figure

    check_figure_path(path := Path(output) if output else None)
    if (
        path
        and isinstance(image, str | os.PathLike)
        and path.exists()
        and os.path.exists(image)
        and path.samefile(image)
    ):
        raise InputError("The figure must not replace the post's picture.")
    detect = _pipeline(os.fspath(model), None) if isinstance(model, str | os.PathLike) else model
    if is_url(image) and detect.model.config.uses("film"):
        image = read_file(image)  # once, for the numbers and the figure
    explanation = FilmSarcPipeline.explain(detect, {"text": text, "image": image, "attributes": attributes})
    if path:
        save_figure(draw_explanation(explanation, open_image(image) if explanation["heat_map"] else None), path)
    return explanation


def _pipeline(checkpoint: str, device: str | None) -> FilmSarcPipeline:
    where = usable_device(device)
    model, processor = load_checkpoint(checkpoint)
    return FilmSarcPipeline(model, processor=processor, device=where)


def main(argv: list[str]) -> int:
    parser = Parser("explain", "Draw why a checkpoint judges one post as it does.")
    parser.add_argument("checkpoint", help="A folder or Hub id.")
    parser.add_argument("--text", required=True, help="The post's text.")
    parser.add_argument("--image", help="Its picture: a path or a URL.")
    parser.add_argument("--attributes", help="Its attribute words, if not the tagger's.")
    parser.add_argument("--output", help="A .png, .svg or .pdf file. Without --json, explanation.png by default.")
    parser.add_argument("--json", action="store_true", help="Print the numbers as JSON.")
    parser.add_argument("--device", help="Such as cpu or cuda. By default, an accelerator if there is one.")
    flags = parser.parse(argv)
    if missing := [
        f"--{name}" for name in required_roles(load_config(flags.checkpoint)) if getattr(flags, name) is None
    ]:
        raise InputError(f"This checkpoint needs {' and '.join(missing)}.")
    output = flags.output or (None if flags.json else "explanation.png")
    found = explain(_pipeline(flags.checkpoint, flags.device), flags.text, flags.image, flags.attributes, output=output)
    if flags.json:
        print(json.dumps(found, indent=2))
    else:
        shares = "  ".join(f"{name} {share:+.2f}" for name, share in found["shares"].items())
        print(f"{found['label']}, with a probability of sarcasm of {found['probability']:.4f}")
        print(f"The logit, {found['logit']:+.2f}, is the sum of: {shares}\nThe figure is in {output}")
    return 0
