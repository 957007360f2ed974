"""`filmsarc study`"""

import shlex
from pathlib import Path

from ..inference.hardware import has_accelerator
from ..inference.memory import prepare_cpu_training
from ..studies.grid import NAMED
from ..studies.study import run_study
from ..training.flags import given_flags
from .flags import Parser


def main(argv: list[str]) -> int:
    description = "Train a grid of models over seeds, and tabulate them. Any other flag goes to `filmsarc train`."
    parser = Parser("study", description, usage="%(prog)s GRID [flags]")
    parser.add_argument("grid", help=f"{', '.join(NAMED)}, or a YAML file.")
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3], help="By default 1 2 3.")
    parser.add_argument("--rows", nargs="+", metavar="NAME", help="Run only these. The table shows all.")
    parser.add_argument("--output_dir", type=Path, help="By default, runs/ and the grid's name.")
    parser.add_argument("--table_only", action="store_true", help="Train nothing, and tabulate what has finished.")
    if argv and argv[0].startswith("--") and argv[0] != "--help":
        parser.error("the grid comes first")
    flags, others = parser.parse_known_args(argv)
    given, folder = given_flags(others), flags.output_dir or Path("runs", Path(flags.grid).stem)
    if given.get("use_cpu", not has_accelerator()):
        prepare_cpu_training()
    print(run_study(flags.grid, given, shlex.join(others), flags.seeds, flags.rows, folder, flags.table_only))
    return 0
