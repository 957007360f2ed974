"""`filmsarc predict`"""

from pathlib import Path

from ..data.columns import TableOptions
from ..data.tables import SUFFIXES
from ..data.writers import check_output
from ..errors import InputError
from ..inference.checkpoints import Checkpoint
from ..inference.predictions import one_post, table_of_posts, write_predictions
from .flags import STARTER, Parser, options_from, post_from, scorer_from


def main(argv: list[str]) -> int:
    description = "Score posts. Writes the input's columns, then prediction, probability and error."
    parser = Parser("predict", description, TableOptions)
    parser.add_checkpoint()
    parser.add_argument("table", nargs="?", help="CSV, TSV, JSON Lines, JSON, Parquet or xlsx.")
    parser.add_argument("--output", type=Path, help="A .csv, .tsv, .jsonl, .parquet or .xlsx file. Else CSV on stdout.")
    parser.add_post()
    parser.add_scoring()
    parser.add_threshold()
    flags = parser.parse(argv)
    name, table, post = flags.checkpoint, flags.table, post_from(flags)
    if table is None and (Path(name).is_file() or (Path(name).suffix.lower() in SUFFIXES and not Path(name).exists())):
        name, table = STARTER, name
    checkpoint = Checkpoint(name)
    if bool(table) == bool(post):
        raise InputError("Give either a table, or one post with --text and --image.")
    if table and flags.output and flags.output.resolve() == Path(table).resolve():
        raise InputError("--output must not be the table that is read.")

    options = options_from(flags, TableOptions)
    posts = table_of_posts(Path(table), options, checkpoint.config) if table else one_post(post, checkpoint.config)
    check_output(flags.output, (row.values() for _, row in posts.rows))
    threshold = checkpoint.config.threshold if flags.threshold is None else flags.threshold
    return int(bool(write_predictions(scorer_from(flags, checkpoint), posts, flags.output, threshold)))
