import logging

from ..errors import ArgumentError
from ..report.sampling import LABELS_PER_GROUP, pick
from ..report.scored_table import ScoredTable, ScoredTableOptions
from ..tables.writers import check_output
from .flags import Parser, check_not_input, positive_int, seed, to_options

logger = logging.getLogger(__name__)


def make_parser() -> Parser:
    parser = Parser("pick", ScoredTableOptions)
    parser.add_argument("scored", help="A table that `filmsarc predict` has written.")
    parser.add_argument("--count", type=positive_int, default=400, help="The number of posts.")
    parser.add_argument("--random", type=positive_int, help="How many of them to draw at random. By default, half.")
    parser.add_groups("Draw enough posts for each value of this column.")
    parser.add_argument("--seed", type=seed, default=42, help="The seed of the draw and of the rows' order.")
    parser.add_output("The sheet.", default="to_label.xlsx")
    return parser


def main(argv: list[str]) -> int:
    flags = make_parser().parse_intermixed_args(argv)
    check_not_input(flags.output, flags.scored)
    check_output(flags.output, flags.overwrite)
    if (flags.random or 0) > flags.count:
        raise ArgumentError(f"--random is a part of --count, and cannot be more than {flags.count}.")
    table = ScoredTable(flags.scored, to_options(flags, ScoredTableOptions))
    result = pick(table, flags.output, flags.count, flags.random, flags.by, flags.seed, flags.overwrite)
    if result.short_groups:
        flags_to_raise = "--random and --count" if flags.random else "--count"
        message = "The %s smallest groups may get too few posts for an estimate. Raise %s by up to %s for each."
        logger.warning(message, result.short_groups, flags_to_raise, LABELS_PER_GROUP)
    print(f"Wrote {result.random_count} random posts and {result.training_count} for training to {flags.output}.")
    print("Write yes, no or unsure into each label, from the top.")
    return 0
