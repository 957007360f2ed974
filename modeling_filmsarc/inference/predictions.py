"""Scoring tables of any size into another table, which keeps their rows and columns."""

import json
import logging
import shutil
from collections import Counter
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from filelock import FileLock, Timeout
from tqdm.auto import tqdm

from filmsarc_command import __version__

from ..branches import NEEDS_ATTRIBUTES, ScoringConfig
from ..data.cache import digest
from ..data.cells import gone_cause
from ..data.columns import PostReader, TableOptions, Wanted, check_one_post, optional_roles, required_roles
from ..data.source import Source, remarks
from ..data.tables import unused_name
from ..data.writers import RECORD_KEY, as_text, open_writer
from ..detector import chunks
from ..errors import InputError
from ..post import CONTEXT_NOT_READ, EMPTY, LABELS, OTHER_LANGUAGE, TRY_MULTILINGUAL, Post
from .scorer import Scorer

logger = logging.getLogger(__name__)

Row = tuple[list[Any], Post]  # its cells in the input, and the post that they hold
RESULT_COLUMNS = dict.fromkeys(("prediction", "probability", "error", "note", "model", "filmsarc_version"), pa.string())
RESULT_COLUMNS["probability"] = pa.float64()
WORD_COLUMNS = {"attributes": pa.string(), "writing": pa.string()}  # what was read of a picture, on request
_REMARKS = {
    "blank": "have a blank text, and were scored so",
    "unpictured": "have no picture, and were scored without",
    "noted": "were scored without a part of theirs. Their note cells say why",
    "deleted": "were deleted, and have no score",
    "removed": "were removed, and have no score",
    "withheld": "are withheld, and have no score",
    "foreign": "seem to be in a language that the model does not know",
    "failed": "could not be scored. Their error cells say why",
}


@dataclass
class PostRows:
    """The rows of one or more sources, under the columns of them all."""

    readers: list[PostReader]
    is_table: bool = True

    def __post_init__(self) -> None:
        sources = [reader.source for reader in self.readers]
        self.count = sum(source.count for source in sources)
        self.columns = list(dict.fromkeys(name for source in sources for name in source.columns))
        known = [source.schema or pa.schema([]) for source in sources]
        types = [{schema.field(n).type if n in schema.names else None for schema in known} for n in self.columns]
        fields = [
            (name, len(kinds) == 1 and kinds.pop() or pa.string())
            for name, kinds in zip(self.columns, types, strict=True)
        ]
        fields += [(unused_name("file", self.columns), pa.string())] if len(sources) > 1 else []
        # The metadata may hold the names of the labels.
        self.schema = pa.schema(fields, known[0].metadata if all(one == known[0] for one in known) else None)

    def __iter__(self) -> Iterator[Row]:
        return (row for number in range(len(self.readers)) for row in self.of_one(number)())

    def of_one(self, number: int) -> Callable[[], Iterator[Row]]:
        """What reads one source's rows. It holds none of the rows, so it can be sent to another process."""
        reader, columns = self.readers[number], self.columns
        file = [reader.source.name] if len(self.readers) > 1 else []
        return lambda: (([*map(row.get, columns), *file], reader.read(at, row)) for at, row in reader.source.rows())


def rows_of_posts(inputs: Sequence[str], options: TableOptions, config: ScoringConfig) -> PostRows:
    opener = options.opener(config.reads_writing)
    readers = [_reader(source, options, config) for given in inputs for source in opener.open(given)]
    unread = [] if config.reads_context else [reader.fields.pop("context", None) for reader in readers]
    if any(unread):
        logger.warning(CONTEXT_NOT_READ)  # in place of a note on every row
    return PostRows(readers)


def _reader(source: Source, options: TableOptions, config: ScoringConfig) -> PostReader:
    if not source.columns:  # an empty JSON file, with nothing to score
        return PostReader(source, options, [], [])
    required = [role for role in required_roles(config) if role != "attributes"]
    reader = PostReader(source, options, required, optional_roles(Wanted.by(config)))
    if config.needs_attributes and "attributes" not in reader.fields:
        raise InputError(
            f"{NEEDS_ATTRIBUTES} {source.name} has no such column: add one, or name it with --attributes_column."
        )
    if config.reads_pictures and options.image_column and "image" not in reader.fields:
        logger.warning("%s has no column of pictures. If it has another name, pass --image_column.", source.name)
    return reader


def one_post(post: dict[str, str], options: TableOptions, config: ScoringConfig) -> PostRows:
    check_one_post(post, config)
    options = TableOptions(image_dir=options.image_dir, allow_missing_pictures=options.allow_missing_pictures)
    reader = PostReader(Source.of_records("the post", [post]), options, [], optional_roles(Wanted.by(config)))
    return PostRows([reader], is_table=False)


def write_predictions(scorer: Scorer, rows: PostRows, output: Path | None, threshold: float) -> int:
    """Without `output`, CSV goes to standard output. Returns how many rows could not be scored."""
    counts = Counter[str]()
    with tqdm(total=rows.count, desc="Scoring", unit=" posts", disable=not rows.is_table) as progress:
        for counts in predicting(scorer, rows, output, threshold):
            progress.update(counts["rows"] - progress.n)
    summarise(counts, rows, output)
    return counts["failed"]


def predicting(
    scorer: Scorer, rows: PostRows, output: Path | None, threshold: float, reword: Callable[[str], str] = str
) -> Generator[Counter[str], None, None]:
    """Yields what has been counted so far, after each chunk. The output is whole once this has ended.

    Each error and note goes through `reword`.
    """
    counts, schema = Counter[str](), output_schema(rows.schema, scorer.gives_words)
    with ExitStack() as stack:
        folder = stack.enter_context(_work_folder(output)) if output and rows.count > scorer.chunk_size else None
        is_recorded = output and output.suffix.lower() in (".parquet", ".xlsx")
        schema = with_record(schema, scorer, threshold) if is_recorded else schema
        write = stack.enter_context(open_writer(output, schema, folder and folder / "output"))
        for number, chunk in enumerate(chunks(rows, scorer.chunk_size)):
            bare: list[Row] = [([], post) for _, post in chunk]
            if folder:
                path, part = folder / f"{number}.parquet", output_schema(pa.schema([]), scorer.gives_words)
                found = write_part(path, scorer, bare, part, threshold)
                scored = [list(row.values()) for row in pq.read_table(path).to_pylist()]
            else:
                scored, found = _scored(scorer, bare, threshold)
            for (cells, _), (label, score, error, note, *rest) in zip(chunk, scored, strict=True):
                cells += label, score, error and reword(error), note and reword(note), *rest
            write([cells for cells, _ in chunk])
            counts.update(found)
            yield counts


def write_part(path: Path, scorer: Scorer, rows: list[Row], schema: pa.Schema, threshold: float) -> dict[str, int]:
    """Score the rows into a Parquet file, unless a stopped run has done just that. Returns what it has counted.

    A part appears whole or not at all, and records a digest of all that went into it.
    """
    given = [([as_text(cell) for cell in cells], post.digest()) for cells, post in rows]
    key = digest(json.dumps([scorer.identity, threshold, str(schema), given]).encode())
    with suppress(OSError, ValueError, LookupError, TypeError):
        if (record := json.loads(pq.read_schema(path).metadata[RECORD_KEY]))["key"] == key:
            return record["counts"] | {"kept": 1}
    changed, (scored, counts) = int(path.exists()), _scored(scorer, rows, threshold)
    with open_writer(path, with_record(schema, scorer, threshold, key=key, counts=counts)) as write:
        write(scored)
    return counts | {"changed": changed}


@contextmanager
def _work_folder(output: Path) -> Iterator[Path]:
    """For the parts and the unfinished output. It lies beside `output`, and goes once all is done."""
    folder = output.resolve().with_name(f".partial-{digest(output.resolve().name.encode(errors='replace'))[:16]}")
    try:
        with FileLock(folder / "lock", timeout=0):
            shutil.rmtree(folder / "output", ignore_errors=True)
            yield folder
    except Timeout:
        raise InputError(f"Another command is writing {output}.") from None
    shutil.rmtree(folder)


def _scored(scorer: Scorer, rows: list[Row], threshold: float) -> tuple[list[list[Any]], dict[str, int]]:
    posts = [post for _, post in rows]
    answers = [answer for chunk in chunks(posts, scorer.chunk_size) for answer in scorer.answers(chunk)]
    scores = [answer and answer.probability for answer in answers]
    pairs = zip(rows, scores, strict=True)
    scored = [[*cells, *results(post, score, threshold, scorer.name)] for (cells, post), score in pairs]
    for row, answer in zip(scored, answers, strict=True) if scorer.gives_words else ():
        row += [", ".join(answer.post.attributes) or None, answer.post.writing or None] if answer else [None, None]
    return scored, dict(tally(scorer.config, posts, scores, threshold))


def tally(config: ScoringConfig, posts: list[Post], scores: list[float | None], threshold: float) -> Counter[str]:
    counts = Counter(rows=len(posts), failed=0)
    for post, probability in zip(posts, scores, strict=True):
        if probability is None:
            counts[gone_cause(post.problem) or "failed"] += 1
        else:
            counts["scored"] += 1
            counts["sarcastic"] += probability >= threshold
            counts["noted"] += bool(set(post.notes) - {EMPTY, OTHER_LANGUAGE, TRY_MULTILINGUAL})
            counts["foreign"] += OTHER_LANGUAGE in post.notes
            counts["blank"] += not (post.text.strip() or config.reads_writing and (post.pictures or post.writing))
            counts["unpictured"] += config.reads_pictures and not post.image
    return counts


def with_record(schema: pa.Schema, scorer: Scorer, threshold: float, **more: Any) -> pa.Schema:
    record = json.dumps({**scorer.identity, "threshold": threshold, **more})
    return schema.with_metadata({**(schema.metadata or {}), RECORD_KEY: record})


def results(post: Post, probability: float | None, threshold: float, model: str) -> tuple[Any, ...]:
    """The cells of `RESULT_COLUMNS`."""
    verdict = (None, None) if probability is None else (LABELS[probability >= threshold], round(probability, 6))
    return *verdict, post.problem, "; ".join(post.notes).replace(".; ", ". ") or None, model, __version__


def summarise(counts: Counter[str], rows: PostRows, output: Path | None) -> None:
    if counts["kept"] or counts["changed"]:
        message = "Of an earlier run's parts, %s were kept, and %s were scored anew as their posts or the model differ."
        logger.warning(message, counts["kept"], counts["changed"])
    for kind, remark in _REMARKS.items():
        if counts[kind] and (rows.is_table or kind != "unpictured"):
            logger.warning("%s of %s posts %s.", f"{counts[kind]:,}", f"{rows.count:,}", remark)
    for remark in remarks([reader.source for reader in rows.readers]):
        logger.warning(remark)
    if rows.is_table and (scored := counts["scored"]):
        logger.info(
            "Scored %s posts, and called %s of them sarcastic (%s). That counts the model's mistakes too: "
            "`filmsarc report %s` shows them, and with labels estimates the true share.",
            *(f"{scored:,}", f"{counts['sarcastic']:,}", f"{counts['sarcastic'] / scored:.0%}", output or "FILE"),
        )


def output_schema(schema: pa.Schema, with_words: bool) -> pa.Schema:
    for name, kind in (RESULT_COLUMNS | (WORD_COLUMNS if with_words else {})).items():
        if (free := unused_name(name, schema.names)) != name:
            logger.warning("The table has a column %r already, so the new one is %r.", name, free)
        schema = schema.append(pa.field(free, kind))
    return schema
