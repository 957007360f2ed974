"""`filmsarc app`"""

import importlib.util

from ..errors import InputError
from ..inference.checkpoints import Checkpoint
from .flags import Parser, count


def main(argv: list[str]) -> int:
    parser = Parser("app", "Serve a page on which to try a model.")
    parser.add_checkpoint()
    parser.add_argument("--host", default="127.0.0.1", help="By default, only this machine can open the page.")
    parser.add_argument("--port", type=count, help="By default, the first that is free from 7860.")
    parser.add_device()
    parser.add_examples()
    flags = parser.parse(argv)
    if flags.port and flags.port > 65_535:
        raise InputError(f"--port {flags.port} is above 65535.")
    if importlib.util.find_spec("gradio") is None:
        raise InputError('The page needs Gradio. In the checkout, run: pip install ".[app]"')
    from ..serving.app import serve_page

    serve_page(Checkpoint(flags.checkpoint), flags.device, flags.examples, flags.host, flags.port)
    return 0
