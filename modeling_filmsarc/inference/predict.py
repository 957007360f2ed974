"""Scoring tables of any size into another table, which keeps their rows and columns."""

import json
import logging
import shutil
from collections import Counter
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from filelock import FileLock, Timeout
from tqdm.auto import tqdm

from .. import __version__
from ..detector import Detector, Prediction
from ..encoding import CONTEXT_NOT_READ, batched
from ..errors import GONE_CODES, ArgumentError, Code, ColumnError, ImageError, Message, OutputError, TableError
from ..platforms.reader import PostOpener
from ..post import Post
from ..switches import NEEDS_ATTRIBUTES, ScoringConfig
from ..tables.cells import unique_name
from ..tables.columns import PostReader, TableOptions, readable_fields, required_fields
from ..tables.files import sha256
from ..tables.images import download_images
from ..tables.inputs import Sandbox
from ..tables.sources import Source, describe_omissions
from ..tables.writers import METADATA_KEY, open_writer, to_text, write_parquet
from .checkpoint import Checkpoint

logger = logging.getLogger(__name__)

PostRow = tuple[list[Any], Post]  # a row's cells in the input, and the post that they hold
# A chunk's images download in parallel, and its posts of equal length share a batch. Texts alone cost little to hold.
BATCHES_PER_CHUNK, TEXT_BATCHES_PER_CHUNK = 8, 32
RESULT_COLUMNS = {
    "prediction": pa.string(),
    "probability": pa.float64(),
    **dict.fromkeys(("error", "note", "model", "filmsarc_version", "note_codes"), pa.string()),
}
IMAGE_WORD_COLUMNS = {"attributes": pa.string(), "writing": pa.string()}
MAX_EXAMPLES = 10
_EXAMPLE_PREFIX = "example:"  # among a job's counts, the note on an image that could not be used
_SUMMARIES = {
    "without_image": "have no image, and were scored without one",
    "lost_image": "were scored without an image that they name",
    "noted": "were scored without a part of their content. The column `note` says which",
    Code.EMPTY: "have nothing to judge, and have no verdict",
    Code.DELETED: "were deleted, and have no verdict",
    Code.REMOVED: "were removed, and have no verdict",
    Code.WITHHELD: "are withheld, and have no verdict",
    Code.OTHER_LANGUAGE: "seem to be in a language that the model has not learnt",
    "failed": "could not be scored. The column `error` says why",
}


def score_posts(detector: Detector, posts: list[Post]) -> list[Prediction]:
    """Score posts from a table, whose URLs are downloaded while the first posts are scored."""
    if not detector.config.reads_images:
        return detector.predict_posts(posts)
    with TemporaryDirectory(prefix="filmsarc-") as folder, closing(download_images(posts, Path(folder))) as arriving:
        return detector.predict_posts(arriving)


def result_cells(prediction: Prediction) -> dict[str, Any]:
    """Return the cells of `RESULT_COLUMNS` and `IMAGE_WORD_COLUMNS`."""
    post = prediction.post
    has_verdict = prediction.probability is not None and not post.error
    codes = [*([post.error.code] if post.error else []), *(note.code for note in post.notes)]
    gone = next((note.text for note in post.notes if note.code in GONE_CODES), None)
    return {
        "prediction": prediction.label if has_verdict else None,
        "probability": round(prediction.probability or 0, 6) if has_verdict else None,
        "error": post.error.message.text if post.error else gone,
        "note": "; ".join(note.text for note in post.notes).replace(".; ", ". ") or None,
        "model": prediction.model,
        "filmsarc_version": __version__,
        "note_codes": " ".join(dict.fromkeys(codes)) or None,
        "attributes": ", ".join(post.attributes) or None if has_verdict else None,
        "writing": post.writing or None if has_verdict else None,
    }


class PostRows:
    """The rows of one or more sources, under all their columns."""

    def __init__(self, readers: list[PostReader], files: Sequence[Path] = ()) -> None:
        self.readers = readers
        self.sources = [reader.source for reader in readers]
        self.count = sum(source.count for source in self.sources)
        self.has_images = any("image" in reader.getters for reader in readers)
        self.columns = list(dict.fromkeys(name for source in self.sources for name in source.columns))
        self.file_states = {path: _file_state(path) for path in files}

        schemas = [source.schema or pa.schema([]) for source in self.sources]
        types_by_source = [dict(zip(schema.names, schema.types, strict=True)) for schema in schemas]
        fields = {}
        for name in self.columns:
            kind, *others = {types.get(name, pa.string()) for types in types_by_source}
            fields[name] = pa.string() if others else kind
        if len(readers) > 1:
            fields[unique_name("file", fields)] = pa.string()
        # The metadata may hold the names of the labels.
        self.schema = pa.schema(fields, schemas[0].metadata if all(s == schemas[0] for s in schemas) else None)

    @classmethod
    def from_inputs(
        cls, inputs: Sequence[str], options: TableOptions, config: ScoringConfig, sandbox: Sandbox | None = None
    ) -> "PostRows":
        opener = PostOpener.from_options(options, config.reads_writing, sandbox)
        sources = [source for name in inputs for source in opener.open(name)]
        readers = [_make_reader(source, options, config, sandbox) for source in sources]
        if not config.reads_context and any([reader.getters.pop("context", None) for reader in readers]):  # noqa: C419
            logger.warning(CONTEXT_NOT_READ.text)  # once, instead of a note on every row
        return cls(readers, [Path(name) for name in inputs if Path(name).is_file()])

    @classmethod
    def from_post(cls, fields: dict[str, str], options: TableOptions, config: ScoringConfig) -> "PostRows":
        """Return the one row of a post that is given by flags."""
        if missing := [name for name in required_fields(config) if name not in fields]:
            raise ArgumentError(f"This checkpoint needs a post's {missing[0]}.", f"Give it with {{{missing[0]}}}.")
        if replace(options, allow_missing_pictures=False, image_dir=None) != TableOptions():
            raise ArgumentError("The flags for columns and files are for a table, and not for one post.")
        source = Source.from_records("the post", [fields])
        return cls([PostReader(source, options, [], fields.keys() & readable_fields(config))])

    def __iter__(self) -> Iterator[PostRow]:
        return (row for index in range(len(self.readers)) for row in self.row_reader(index)())

    def row_reader(self, index: int) -> Callable[[], Iterator[PostRow]]:
        """Return a function that reads one source. It holds no rows, so it can be sent to another process."""
        reader, columns = self.readers[index], self.columns
        file = [reader.source.name] if len(self.readers) > 1 else []
        return lambda: (([*map(row.get, columns), *file], reader.read(n, row)) for n, row in reader.source.rows())

    def check_unchanged(self, rows_read: int) -> None:
        if rows_read != self.count or any(_file_state(path) != state for path, state in self.file_states.items()):
            raise TableError(f"The input changed while its {self.count:,} rows were scored. Repeat the command.")


@dataclass
class PredictJob:
    """A checkpoint, with the settings for scoring a table. It loads its detector on first use."""

    checkpoint: Checkpoint
    device: str | None = None
    precision: str | None = None
    batch_size: int = 32
    threshold: float | None = None
    writes_image_words: bool = False

    @cached_property
    def detector(self) -> Detector:
        options = {"batch_size": self.batch_size, "threshold": self.threshold}
        return self.checkpoint.load_detector(self.device, self.precision, **options)

    @property
    def result_columns(self) -> dict[str, pa.DataType]:
        return RESULT_COLUMNS | IMAGE_WORD_COLUMNS if self.writes_image_words else RESULT_COLUMNS

    def chunk_size(self, has_images: bool = True) -> int:
        return self.batch_size * (BATCHES_PER_CHUNK if has_images else TEXT_BATCHES_PER_CHUNK)

    def score(self, posts: list[Post]) -> list[Prediction]:
        return score_posts(self.detector, posts)

    def output_schema(self, schema: pa.Schema) -> pa.Schema:
        for name, kind in self.result_columns.items():
            free_name = unique_name(name, schema.names)
            if free_name != name:
                logger.warning("The table has a column %r already, so the new one is %r.", name, free_name)
            schema = schema.append(pa.field(free_name, kind))
        return schema

    def run(self, rows: PostRows, output: Path | None, overwrite: bool = False) -> Generator[Counter[str], None, None]:
        """Write the scored table, and yield the counts so far after each chunk. A killed job keeps its chunks."""
        schema = self.output_schema(rows.schema)
        if output and output.suffix.lower() in (".parquet", ".xlsx"):
            schema = self._with_provenance(schema)
        counts: Counter[str] = Counter()
        chunk_size = self.chunk_size(rows.has_images)
        with ExitStack() as stack:
            folder = stack.enter_context(_work_folder(output)) if output else None
            write = stack.enter_context(open_writer(output, schema, overwrite, folder and folder / "output"))
            for index, chunk in enumerate(batched(rows, chunk_size)):
                posts_only: list[PostRow] = [([], post) for _, post in chunk]
                if folder and rows.count > chunk_size:
                    part = folder / f"{index}.parquet"
                    counts.update(self.write_part(part, posts_only, pa.schema(self.result_columns)))
                    results = [list(row.values()) for row in pq.ParquetFile(part).read().to_pylist()]
                else:
                    results = self._score_rows(posts_only, counts)
                write([cells + result for (cells, _), result in zip(chunk, results, strict=True)])
                yield counts
            rows.check_unchanged(counts["rows"])

    def write_part(self, path: Path, rows: list[PostRow], schema: pa.Schema) -> dict[str, int]:
        """Score rows into a Parquet file, unless an earlier run has scored the same rows. Return the counts."""
        content = [([to_text(cell) for cell in cells], post.digest()) for cells, post in rows]
        key = sha256(json.dumps([self._provenance(), self.checkpoint.is_default, str(schema), content]).encode())
        with suppress(OSError, ValueError, LookupError, TypeError):
            record = json.loads(pq.read_schema(path).metadata[METADATA_KEY])
            if record["key"] == key:
                return record["counts"] | {"kept_parts": 1}
        counts: Counter[str] = Counter()
        scored = self._score_rows(rows, counts)
        had_part = path.exists()
        write_parquet(path, scored, self._with_provenance(schema, key=key, counts=counts))
        return dict(counts, changed_parts=int(had_part))

    def _score_rows(self, rows: list[PostRow], counts: Counter[str]) -> list[list[Any]]:
        scored = []
        has_images = any(post.images for _, post in rows)
        for chunk in batched(rows, self.chunk_size(has_images)):
            had_images = [bool(post.images or post.notes) for _, post in chunk]
            predictions = self.score([post for _, post in chunk])
            for (cells, _), prediction, had_image in zip(chunk, predictions, had_images, strict=True):
                results = result_cells(prediction)
                scored.append(cells + [results[name] for name in self.result_columns])
                counts.update(self._outcomes(prediction, had_image))
                for note in prediction.post.notes:
                    if note.code in ImageError.PREFIXES and len(_examples(counts)) < MAX_EXAMPLES:
                        counts[_EXAMPLE_PREFIX + note.text] = 1
        return scored

    def _outcomes(self, prediction: Prediction, had_image: bool) -> list[str]:
        if prediction.post.error:
            return ["rows", "failed"]
        codes = {note.code for note in prediction.post.notes}
        outcomes = ["rows", *(codes & _SUMMARIES.keys())]
        if prediction.label:
            outcomes += ["scored", prediction.label]
            outcomes += ["lost_image"] if codes & ImageError.PREFIXES.keys() else []
            outcomes += ["noted"] if codes - _SUMMARIES.keys() - ImageError.PREFIXES.keys() else []
            outcomes += ["without_image"] if self.checkpoint.scoring_config.reads_images and not had_image else []
        return outcomes

    def _provenance(self) -> dict[str, Any]:
        threshold = self.checkpoint.scoring_config.threshold if self.threshold is None else self.threshold
        model = {"model": self.checkpoint.name, "fingerprint": self.checkpoint.fingerprint}
        return model | {"precision": self.detector.precision, "filmsarc": __version__, "threshold": threshold}

    def _with_provenance(self, schema: pa.Schema, **extra: Any) -> pa.Schema:
        return schema.with_metadata({**(schema.metadata or {}), METADATA_KEY: json.dumps(self._provenance() | extra)})


def log_summary(counts: Counter[str], rows: PostRows) -> None:
    if counts["kept_parts"] or counts["changed_parts"]:
        message = "Kept %s parts of an earlier run, and scored %s again because their posts or the model differ."
        logger.warning(message, counts["kept_parts"], counts["changed_parts"])
    for outcome, summary in _SUMMARIES.items():
        # Where no post has an image, that is no news.
        if counts[outcome] and (outcome != "without_image" or counts[outcome] < counts["scored"]):
            examples = f": {'; '.join(_examples(counts)[:MAX_EXAMPLES])}" if outcome == "lost_image" else ""
            logger.warning("%s of %s posts %s%s.", f"{counts[outcome]:,}", f"{rows.count:,}", summary, examples)
    for sentence in describe_omissions(rows.sources):
        logger.warning(sentence)


def progress_bar(rows: PostRows) -> Any:
    return tqdm(total=rows.count, desc="Scoring", unit=" posts", disable=rows.count < 2)


def _examples(counts: Counter[str]) -> list[str]:
    return [key.removeprefix(_EXAMPLE_PREFIX) for key in counts if key.startswith(_EXAMPLE_PREFIX)]


def _make_reader(source: Source, options: TableOptions, config: ScoringConfig, sandbox: Sandbox | None) -> PostReader:
    if not source.columns:  # an empty JSON file
        return PostReader(source, options)
    required = [name for name in required_fields(config) if name != "attributes"]
    reader = PostReader(source, options, required, readable_fields(config), sandbox)
    if config.needs_attributes and "attributes" not in reader.getters:
        advice = "Add one, or name it with {attributes_column}."
        raise ColumnError(f"{NEEDS_ATTRIBUTES} {source.name} has no such column.", advice)
    if config.reads_images and options.image_column and "image" not in reader.getters:
        advice = "If it has another name, set {image_column}."
        logger.warning(Message(f"{source.name} has no column of images.", advice))
    return reader


def _file_state(path: Path) -> tuple[int, int] | None:
    return (path.stat().st_size, path.stat().st_mtime_ns) if path.exists() else None


@contextmanager
def _work_folder(output: Path) -> Iterator[Path]:
    """Lock the output, and yield a hidden folder beside it for the parts. Only finished parts outlive a failure."""
    target = output.resolve()
    folder = target.with_name(f".partial-{sha256(target.name.encode(errors='replace'))[:16]}")
    lock = FileLock(folder / "lock", timeout=0)
    try:
        lock.acquire()
    except Timeout:
        raise OutputError(f"Another command is writing {output}.") from None
    except OSError as error:
        raise OutputError(f"Cannot write {output}: {error.strerror}.") from None
    is_finished = False
    try:
        shutil.rmtree(folder / "output", ignore_errors=True)
        yield folder
        is_finished = True
    finally:
        lock.release()
        if is_finished or not any(folder.glob("*.parquet")):
            shutil.rmtree(folder, ignore_errors=True)
