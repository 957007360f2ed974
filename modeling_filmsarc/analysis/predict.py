"""`filmsarc predict`: score a table of any size, or one post."""

import logging
from collections.abc import Collection
from pathlib import Path
from typing import Any

import pyarrow as pa
from tqdm.auto import tqdm

from ..checkpoints import load_config
from ..configuration_filmsarc import LABELS, FilmSarcConfig
from ..data.columns import PostReader, TableOptions, required_roles
from ..data.tables import Table, unused_name
from ..data.writers import check_output, open_writer
from ..errors import InputError
from ..flags import Parser
from ..modeling_filmsarc import NEEDS_ATTRIBUTES
from .scoring import Scorer, add_scoring_flags, add_threshold_flag

logger = logging.getLogger(__name__)

_ONE_POST = "the post"
RESULT_COLUMNS = {"prediction": pa.string(), "probability": pa.float64(), "error": pa.string()}


def main(argv: list[str]) -> int:
    parser = Parser(
        "predict", "Score posts. Writes the input's columns, then prediction, probability, error.", TableOptions
    )
    parser.add_argument("checkpoint", help="A folder, a Hub id or an ONNX export.")
    add_scoring_flags(parser)
    add_threshold_flag(parser)
    parser.add_argument("table", nargs="?", type=Path, help="CSV, TSV, JSON Lines, JSON, Parquet or xlsx.")
    parser.add_argument("--output", type=Path, help="A .csv, .tsv, .jsonl, .parquet or .xlsx file. Else CSV on stdout.")
    parser.add_argument("--text", help="One post's text, in place of a table.")
    parser.add_argument("--image", help="Its picture: a path or a URL.")
    parser.add_argument("--attributes", help="Its attribute words, if not the tagger's.")
    flags = parser.parse(argv)
    config = load_config(flags.checkpoint)
    post = {name: value for name in ("text", "image", "attributes") if (value := getattr(flags, name)) is not None}
    if bool(flags.table) == bool(post):
        raise InputError("Give either a table, or one post with --text and --image.")

    rows: Any
    if flags.table:
        rows = table = Table(flags.table, flags.text_column, flags.encoding)
        if flags.output and flags.output.exists() and flags.output.samefile(table.path):
            raise InputError("--output must not be the table that is read.")
        columns, total, types = table.columns, table.count, table.schema
        reader = _reader(config, str(table.path), table.path.parent, columns, flags, table.repeated)
    else:
        if missing := [f"--{name}" for name in required_roles(config) if name not in post]:
            raise InputError(f"This checkpoint needs {' and '.join(missing)}.")
        rows, columns, total, types = [(1, post)], list(post), 1, None
        reader = _reader(config, _ONE_POST, Path(), columns, TableOptions())
    check_output(flags.output, (row.values() for _, row in rows))

    scorer = Scorer(flags.checkpoint, flags.device, flags.batch_size, flags.bf16)
    threshold = config.threshold if flags.threshold is None else flags.threshold
    failed = blank = unpictured = 0
    with (
        open_writer(flags.output, _output_schema(columns, types)) as write,
        tqdm(total=total, desc="Scoring", unit=" posts", disable=not flags.table) as progress,
    ):
        for chunk in scorer.chunks(rows):
            posts = [reader.read(number, row) for number, row in chunk]
            scored = zip(chunk, scorer.score(posts), posts, strict=True)
            write([[*map(row.get, columns), *_verdict(p, threshold), post.problem] for (_, row), p, post in scored])
            failed += sum(bool(post.problem) for post in posts)
            blank += sum(not (post.problem or post.text.strip()) for post in posts)
            unpictured += sum(config.uses("film") and not (post.problem or post.image) for post in posts)
            progress.update(len(chunk))
    if blank:
        logger.warning("%s of %s posts have a blank text, and were scored so.", f"{blank:,}", f"{total:,}")
    if unpictured and flags.table:
        logger.warning("%s of %s posts have no picture, and were scored without.", f"{unpictured:,}", f"{total:,}")
    if failed:
        logger.error("%s of %s posts could not be scored. Their error cells say why.", f"{failed:,}", f"{total:,}")
    return int(bool(failed))


def _reader(
    config: FilmSarcConfig, source: str, folder: Path, columns: list[str], options: Any, repeated: Collection[str] = ()
) -> PostReader:
    required = [role for role in required_roles(config) if role != "attributes"]
    optional = ["attributes"] * config.uses("coattention") + ["image"] * (
        config.uses("film") and "image" not in required
    )
    # A table without columns is an empty JSON file, with nothing to score.
    reader = PostReader(
        source, folder, columns, options, required=required if columns else [], optional=optional, repeated=repeated
    )
    if columns and config.needs_attributes and "attributes" not in reader.columns:
        raise InputError(
            f"{NEEDS_ATTRIBUTES} {source} has no such column: add one, or name it with --attributes_column."
        )
    if "image" in optional and "image" not in reader.columns and columns and source != _ONE_POST:
        logger.warning("%s has no column of pictures. If it has another name, pass --image_column.", source)
    return reader


def _output_schema(columns: list[str], types: pa.Schema | None) -> pa.Schema:
    schema = types or pa.schema(dict.fromkeys(columns, pa.string()))
    for name, kind in RESULT_COLUMNS.items():
        if (free := unused_name(name, schema.names)) != name:
            logger.warning("The table has a column %r already, so the new one is %r.", name, free)
        schema = schema.append(pa.field(free, kind))
    return schema.remove_metadata()


def _verdict(probability: float | None, threshold: float) -> tuple[str | None, float | None]:
    if probability is None:
        return None, None
    return LABELS[probability >= threshold], round(probability, 6)
