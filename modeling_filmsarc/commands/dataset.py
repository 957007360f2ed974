from pathlib import Path

from ..data.export import export_dataset
from ..data.registry import DATASET_HELP, DataOptions, dataset_title
from .flags import Parser, to_options


def make_parser() -> Parser:
    parser = Parser("dataset", DataOptions)
    parser.add_argument("--dataset", default="demo", help=DATASET_HELP)
    parser.add_argument("--output_dir", type=Path, required=True, help="A new or empty folder.")
    parser.add_argument("--no_photos", action="store_true", help="Neither download nor write images.")
    parser.add_argument("--seed", type=int, default=42, help="The seed of any splits that have to be made.")
    return parser


def main(argv: list[str]) -> int:
    flags = make_parser().parse_args(argv)
    options = to_options(flags, DataOptions)
    count = export_dataset(flags.dataset, options, flags.output_dir, not flags.no_photos, flags.seed)
    print(f"Wrote {count:,} posts of {dataset_title(flags.dataset)} to {flags.output_dir}")
    return 0
