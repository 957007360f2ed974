"""Scoring a table of any size into another table, which keeps its rows and columns."""

import logging
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
from tqdm.auto import tqdm

from ..configuration_filmsarc import LABELS, FilmSarcConfig
from ..data.columns import PostReader, TableOptions, check_one_post, header_names, optional_roles, required_roles
from ..data.post import Wanted
from ..data.tables import Row, Table, unused_name
from ..data.writers import open_writer
from ..errors import InputError
from ..modeling_filmsarc import NEEDS_ATTRIBUTES
from .scorer import Scorer

logger = logging.getLogger(__name__)

RESULT_COLUMNS = {"prediction": pa.string(), "probability": pa.float64(), "error": pa.string()}
_REMARKS = {
    "blank": "have a blank text, and were scored so",
    "unpictured": "have no picture, and were scored without",
    "failed": "could not be scored. Their error cells say why",
}


@dataclass
class PostRows:
    rows: Iterable[Row]  # which can be gone through more than once
    count: int
    schema: pa.Schema
    reader: PostReader
    is_table: bool = True


def table_of_posts(path: Path, options: TableOptions, config: FilmSarcConfig) -> PostRows:
    table = Table(path, header_names(options, config.reads_writing), options.encoding)
    schema = table.schema or pa.schema(dict.fromkeys(table.columns, pa.string()))
    # A table without columns is an empty JSON file, with nothing to score.
    required = [role for role in required_roles(config) if role != "attributes" and table.columns]
    optional = optional_roles(Wanted.by(config))
    reader = PostReader(str(path), path.parent, table.columns, options, required, optional, table.repeated)
    if table.columns and config.needs_attributes and "attributes" not in reader.columns:
        raise InputError(f"{NEEDS_ATTRIBUTES} {path} has no such column: add one, or name it with --attributes_column.")
    if table.columns and config.reads_pictures and "image" not in reader.columns:
        logger.warning("%s has no column of pictures. If it has another name, pass --image_column.", path)
    return PostRows(table, table.count, schema, reader)


def one_post(post: dict[str, str], config: FilmSarcConfig) -> PostRows:
    check_one_post(post, config)
    reader = PostReader("the post", Path(), post, TableOptions(), [], optional_roles(Wanted.by(config)))
    return PostRows([(1, post)], 1, pa.schema(dict.fromkeys(post, pa.string())), reader, is_table=False)


def write_predictions(scorer: Scorer, source: PostRows, output: Path | None, threshold: float) -> int:
    """Without `output`, CSV goes to standard output. Returns how many rows could not be scored."""
    config, columns, counts = scorer.config, source.schema.names, Counter[str]()
    with (
        open_writer(output, _output_schema(source.schema)) as write,
        tqdm(total=source.count, desc="Scoring", unit=" posts", disable=not source.is_table) as progress,
    ):
        for chunk in scorer.chunks(source.rows):
            posts = [source.reader.read(number, row) for number, row in chunk]
            scored = zip(chunk, scorer.score(posts), posts, strict=True)
            write([[*map(row.get, columns), *_verdict(p, threshold), post.problem] for (_, row), p, post in scored])
            for post in posts:
                is_meme = config.reads_writing and (post.image or post.writing)
                counts["failed"] += bool(post.problem)
                counts["blank"] += not (post.problem or post.text.strip() or is_meme)
                counts["unpictured"] += source.is_table and config.reads_pictures and not (post.problem or post.image)
            progress.update(len(chunk))
    for kind, remark in _REMARKS.items():
        if counts[kind]:
            logger.warning("%s of %s posts %s.", f"{counts[kind]:,}", f"{source.count:,}", remark)
    return counts["failed"]


def _output_schema(schema: pa.Schema) -> pa.Schema:
    for name, kind in RESULT_COLUMNS.items():
        if (free := unused_name(name, schema.names)) != name:
            logger.warning("The table has a column %r already, so the new one is %r.", name, free)
        schema = schema.append(pa.field(free, kind))
    return schema  # with its metadata, which may hold the names of the labels


def _verdict(probability: float | None, threshold: float) -> tuple[str | None, float | None]:
    if probability is None:
        return None, None
    return LABELS[probability >= threshold], round(probability, 6)
