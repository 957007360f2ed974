from pathlib import Path

from ..inference.checkpoint import Checkpoint
from ..tables.files import check_empty_folder
from .flags import CHECKPOINT_HELP, Parser


def make_parser() -> Parser:
    parser = Parser("export")
    parser.add_argument("checkpoint", help=CHECKPOINT_HELP)
    parser.add_argument("--output_dir", type=Path, help="A new folder. By default, the checkpoint's name and -onnx.")
    parser.add_argument("--int8", action="store_true", help="Quantize the linear layers to int8.")
    return parser


def main(argv: list[str]) -> int:
    flags = make_parser().parse_intermixed_args(argv)
    source = Path(flags.checkpoint).resolve() if Path(flags.checkpoint).is_dir() else Path(Path(flags.checkpoint).name)
    target = flags.output_dir or source.with_name(source.name + ("-onnx-int8" if flags.int8 else "-onnx"))
    check_empty_folder(target, "--output_dir")
    error = Checkpoint(flags.checkpoint).export(target, "int8" if flags.int8 else "float32")
    print(f"Wrote {target}. On a few sample posts, its probabilities are within {error:.1e} of the checkpoint's.")
    return 0
