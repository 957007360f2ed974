from pathlib import Path

from ..publishing.push import PushOptions, publish
from .flags import Parser, to_options


def make_parser() -> Parser:
    parser = Parser("push", PushOptions)
    parser.add_argument("folder", type=Path, help="A checkpoint, a shipped model, or a folder from `filmsarc dataset`.")
    parser.add_argument("repo_id", help="Such as your-name/sarcasm.")
    group = parser.add_mutually_exclusive_group()
    private_help = "The default for a dataset, and for a model that may have trained on your own posts."
    group.add_argument("--private", action="store_true", default=None, help=private_help)
    group.add_argument("--public", action="store_false", default=None, dest="private", help="The default otherwise.")
    return parser


def main(argv: list[str]) -> int:
    flags = make_parser().parse_intermixed_args(argv)
    for line in publish(flags.folder, flags.repo_id, flags.private, to_options(flags, PushOptions)):
        print(line)
    return 0
