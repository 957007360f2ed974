"""`filmsarc study`"""

import os
import re
import shlex
from pathlib import Path

from ..inference.hardware import has_accelerator
from ..inference.memory import prepare_cpu_training
from ..studies.grid import NAMED
from ..studies.study import run_study
from ..training.flags import given_flags
from .flags import Parser, count


def main(argv: list[str]) -> int:
    description = "Train a grid of models over seeds, and tabulate them. Any other flag goes to `filmsarc train`."
    parser = Parser("study", description, usage="%(prog)s GRID [flags]")
    parser.add_argument("grid", help=f"{', '.join(NAMED)}, or a YAML file.")
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3], help="By default 1 2 3.")
    parser.add_argument("--rows", nargs="+", metavar="NAME", help="Run only these. The table shows all.")
    parser.add_argument("--output_dir", type=Path, help="By default, runs/ and the grid's name.")
    parser.add_argument("--table_only", action="store_true", help="Train nothing, and tabulate what has finished.")
    parser.add_argument("--folds", type=count, help="Cross-validate in so many folds, in place of the data's splits.")
    if argv and argv[0].startswith("--") and argv[0] != "--help":
        parser.error("the grid comes first")
    flags, others = parser.parse_known_args(argv)
    if flags.folds == 1:
        parser.error("--folds must be 2 or more")
    given, folder = given_flags(others), flags.output_dir or Path("runs", Path(flags.grid).stem)
    if given.get("use_cpu", not has_accelerator()):
        prepare_cpu_training()
    footnote = shlex.join(map(_without_path, others))
    print(run_study(flags.grid, given, footnote, flags.seeds, flags.rows, folder, flags.table_only, flags.folds))
    return 0


def _without_path(word: str) -> str:
    """A table is for sharing, so a path gives only its last name. A Hub id stays whole."""
    flag, value = word.split("=", 1) if word.startswith("--") and "=" in word else ("", word)
    if os.path.exists(value) or not re.fullmatch(r"[\w-][^/\\]*(/[^/\\]+)?", value):
        value = re.split(r"[/\\]", value.rstrip("/\\"))[-1]
    return f"{flag}={value}" if flag else value
