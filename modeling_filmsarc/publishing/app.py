"""`filmsarc app`: serve the page for a checkpoint."""

import importlib.util
import tempfile
from pathlib import Path

from ..analysis.explanation_figure import explanation_image
from ..analysis.scoring import usable_device
from ..checkpoints import load_checkpoint
from ..errors import InputError
from ..flags import Parser, count
from ..pipeline_filmsarc import FilmSarcPipeline
from .examples import add_examples_flag, write_examples
from .record import read_record


def main(argv: list[str]) -> int:
    parser = Parser("app", "Serve a page on which to try a checkpoint.")
    parser.add_argument("checkpoint", help="A folder or Hub id.")
    parser.add_argument("--host", default="127.0.0.1", help="By default, only this machine can open the page.")
    parser.add_argument("--port", type=count, help="By default, the first that is free from 7860.")
    parser.add_argument("--device", help="Such as cpu or cuda. By default, an accelerator if there is one.")
    add_examples_flag(parser)
    flags = parser.parse(argv)
    if flags.port and flags.port > 65_535:
        raise InputError(f"--port {flags.port} is above 65535.")
    if importlib.util.find_spec("gradio") is None:
        raise InputError('The page needs Gradio. In the checkout, run: pip install ".[app]"')
    from .page import build_page, launch

    device = usable_device(flags.device)
    model, processor = load_checkpoint(flags.checkpoint)
    notices = read_record(Path(flags.checkpoint)).notices(processor)
    with tempfile.TemporaryDirectory() as folder:
        posts = write_examples(Path(folder), model.config, flags.examples)
        posts = [{**post, "image": str(Path(folder, post["image"]))} if "image" in post else post for post in posts]
        page = build_page(
            FilmSarcPipeline(model, processor=processor, device=device), notices, posts, explanation_image
        )
        launch(page, server_name=flags.host, server_port=flags.port, share=False)
    return 0
