import logging
import os
import re
import shlex
from pathlib import Path

from ..inference.hardware import has_accelerator, prepare_cpu_training
from ..studies.grid import GRIDS
from ..studies.study import Study
from ..training.settings import parse_flags
from .flags import Parser, positive_int

logger = logging.getLogger(__name__)


def make_parser() -> Parser:
    parser = Parser("study", usage="%(prog)s GRID [flags]", epilog="Any other flag goes to `filmsarc train`.")
    parser.add_argument("grid", help=f"{', '.join(GRIDS)}, or a YAML file.")
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3], help="Each row is trained with each seed.")
    parser.add_argument("--rows", nargs="+", metavar="NAME", help="Run only these rows. The table shows all.")
    parser.add_argument("--output_dir", type=Path, help="By default, runs/ and the grid's name.")
    parser.add_argument("--table_only", action="store_true", help="Train nothing, and tabulate what has finished.")
    parser.add_argument("--folds", type=positive_int, help="Cross-validate in this many folds, instead of the splits.")
    parser.add_overwrite()
    return parser


def main(argv: list[str]) -> int:
    parser = make_parser()
    if argv and argv[0].startswith("--") and argv[0] != "--help":
        parser.error("the grid comes first")
    flags, training_argv = parser.parse_known_args(argv)
    if flags.folds == 1:
        parser.error("--folds must be 2 or more")
    given, folder = parse_flags(training_argv), flags.output_dir or Path("runs", Path(flags.grid).stem)
    if given.get("use_cpu", not has_accelerator()):
        prepare_cpu_training()
    study = Study(flags.grid, given, flags.seeds, flags.folds, folder)
    pending = study.pending_runs(flags.rows)
    footnote = shlex.join(map(_without_path, training_argv))
    table = study.tabulate(footnote, flags.overwrite)
    for number, (row, seed, fold) in enumerate([] if flags.table_only else pending, 1):
        logger.info(
            "Run %s of %s: %s, seed %s%s", number, len(pending), row.name, seed, f", fold {fold[0] + 1}" if fold else ""
        )
        study.run(row, seed, fold)
        table = study.tabulate(footnote, flags.overwrite)
    logger.info("The table is in %s, as results.md, results.csv and results.png.", folder)
    print(table)
    return 0


def _without_path(argument: str) -> str:
    """A table is for sharing, so a path gives only its last name. A Hub id stays whole."""
    flag, value = argument.split("=", 1) if argument.startswith("--") and "=" in argument else ("", argument)
    if os.path.exists(value) or not re.fullmatch(r"[\w-][^/\\]*(/[^/\\]+)?", value):
        value = re.split(r"[/\\]", value.rstrip("/\\"))[-1]
    return f"{flag}={value}" if flag else value
