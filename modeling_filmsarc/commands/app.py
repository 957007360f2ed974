from ..inference.checkpoint import Checkpoint
from .flags import Parser, port, require_extra


def make_parser() -> Parser:
    parser = Parser("app")
    parser.add_checkpoint()
    parser.add_argument("--host", default="127.0.0.1", help="By default, only this machine can open the web app.")
    parser.add_argument("--port", type=port, help="By default, the first free one from 7860.")
    parser.add_argument("--public", action="store_true", help="Open no link of a table, as on any other --host.")
    parser.add_argument("--examples", metavar="TABLE", help="Up to 8 posts to show, with the columns text and image.")
    parser.add_device()
    return parser


def main(argv: list[str]) -> int:
    flags = make_parser().parse_intermixed_args(argv)
    require_extra("app", "gradio")
    from ..app.server import serve_app

    serve_app(Checkpoint(flags.checkpoint), flags.device, flags.examples, flags.host, flags.port, flags.public)
    return 0
