"""The tab "Many posts": previewing an uploaded table with a guess at each column's role, and scoring it."""

import logging
import re
import shutil
from collections.abc import Generator, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from contextvars import copy_context
from dataclasses import fields, replace
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from ..errors import ColumnError, InputError, LimitError, TableError
from ..inference.predict import PostRows, PredictJob, log_summary
from ..platforms.reader import PostOpener
from ..platforms.threads import add_contexts
from ..post import SYNONYMS
from ..report.dates import guess_date_column
from ..report.labels import parse_labels
from ..report.scored_table import ScoredTableOptions
from ..report.summary import ReportOptions, parse_sentiment
from ..tables.cells import is_null, normalize_name, parse_json
from ..tables.files import file_sha256, write_json
from ..tables.inputs import IMAGE_SUFFIXES, Sandbox
from ..tables.sources import Source
from ..tables.writers import to_text
from .messages import Reply, collect_warnings, error_reply

logger = logging.getLogger(__name__)

MAX_POSTS = 20_000
SAMPLE_ROWS, SHOWN_ROWS, SHOWN_CHARACTERS, MAX_COLUMNS = 200, 5, 120, 300
RUN_FILE, UNPACKED_FOLDER = "run.json", "unpacked"  # in an upload's folder
_HEADER_NAMES = [
    *(name for names in SYNONYMS.values() for name in names),
    "id",
    "date",
    "label",
    "selftext",
    "subreddit",
    "AuthorID",
]
_IMAGE_NAME = re.compile(rf"({'|'.join(map(re.escape, IMAGE_SUFFIXES))})\b", re.IGNORECASE)
_ABOUT_THE_AUTHOR = re.compile(r"user|author|account|profile|avatar|banner|bio(?!l)|channel", re.IGNORECASE)

Sample = dict[str, list[Any]]  # the first cells of each column


def preview_table(path: Path, settings: dict[str, str]) -> Reply:
    """Return an upload's first rows. A column that holds objects is offered whole, and key by key."""
    if path.suffix.lower() in IMAGE_SUFFIXES:
        raise TableError("That is an image. Check it in the tab “One post”, or put several images into a zip file.")
    with (
        TemporaryDirectory(dir=path.parents[1], ignore_cleanup_errors=True) as unpacked,
        collect_warnings() as warnings,
    ):
        sandbox = Sandbox(Path(unpacked), fetches_urls=False)
        opener = PostOpener(
            _HEADER_NAMES, settings.get("encoding") or None, settings.get("records_path") or None, sandbox
        )
        try:
            sources = opener.open(path)
        except ColumnError:  # no column has a usual name, so the first row is the header
            sources = replace(opener, header_names=[]).open(path)
        count = sum(source.count for source in sources)
        _check_count(count)
        if text_column := _guess_columns(_sample(sources))["text_column"]:
            sources = [add_contexts(source, text_column, sandbox.folder) for source in sources]
        sample = _sample(sources)
    columns = [{"name": name, "cells": list(map(_shorten, cells[:SHOWN_ROWS]))} for name, cells in sample.items()]
    return {"count": count, "columns": columns, "guesses": _guess_columns(sample), "warnings": warnings}


def score_table(job: PredictJob, path: Path, fetches_urls: bool, settings: dict[str, str]) -> Iterator[Reply]:
    """Yield the progress, and then the result. Closing the generator cancels the run."""
    # Gradio takes each step on any thread, while a run's lock and its warnings belong to one.
    steps = _score(job, path, fetches_urls, settings)
    with ThreadPoolExecutor(1) as thread:
        try:
            # The context tells ZeroGPU whose quota to use.
            while reply := thread.submit(copy_context().run, lambda: next(steps, None)).result():
                yield reply
        finally:
            thread.submit(steps.close)


def apply_settings(options: Any, settings: Mapping[str, str]) -> Any:
    """An empty column is not read, and any other empty field keeps its default."""
    given = {name: value for name, value in settings.items() if value or name.endswith("_column")}
    return replace(options, **{field.name: given[field.name] for field in fields(options) if field.name in given})


def _score(job: PredictJob, path: Path, fetches_urls: bool, settings: dict[str, str]) -> Generator[Reply, None, None]:
    folder = path.parents[1]
    output, unpacked = folder / f"{path.name.partition('.')[0]}-scored.csv", folder / UNPACKED_FOLDER
    (folder / RUN_FILE).unlink(missing_ok=True)
    shutil.rmtree(unpacked, ignore_errors=True)
    unpacked.mkdir()
    with collect_warnings() as warnings:
        try:
            rows = _open_rows(job, path, Sandbox(unpacked, fetches_urls), settings)
            yield {"done": 0, "total": rows.count}
            with closing(job.run(rows, output, overwrite=True)) as chunks:
                for counts in chunks:
                    folder.touch()  # keeps the upload from expiring
                    yield {"done": counts["rows"], "total": rows.count}
            log_summary(counts, rows)
            _warn_of_unused_images(rows)
            first = rows.sources[0]
            images = {"image_dir": str(first.folder or unpacked), "archive": first.archive and str(first.archive)}
            write_json(folder / RUN_FILE, {"settings": settings, "scored": output.name, **images})
            reply = {
                "scored": output.name,
                "total": rows.count,
                "verdicts": counts["scored"],
                "hash": file_sha256(path),
            }
        except InputError as error:
            reply = error_reply(error)
    yield reply | {"warnings": warnings}


def _open_rows(job: PredictJob, path: Path, sandbox: Sandbox, settings: dict[str, str]) -> PostRows:
    """Labels or sentiments that would stop the report are refused here, before any post is scored."""
    options = apply_settings(ScoredTableOptions(allow_missing_pictures=True), settings)
    config = job.checkpoint.scoring_config
    if not (options.text_column or (config.reads_writing and (options.image_column or options.writing_column))):
        raise ColumnError("No column holds the posts.", "Choose one in {text_column}.")
    rows = PostRows.from_inputs([str(path)], options, config, sandbox)
    _check_count(rows.count)
    report_options = apply_settings(ReportOptions(), settings)
    for source in rows.sources:
        if options.label_column:
            parse_labels(source, options)
        if get_sentiment := report_options.sentiment_column and source.getter(report_options.sentiment_column):
            parse_sentiment([to_text(get_sentiment(row)).strip() for _, row in source.rows()], report_options)
    return rows


def _warn_of_unused_images(rows: PostRows) -> None:
    in_archive = {path.name for paths in rows.readers[0].archive_images.values() for path in paths}
    used = {
        Path(image).name.casefold()
        for _, post in (rows if in_archive else ())
        for image in post.images
        if isinstance(image, str)
    }
    if unused := sorted(name for name in in_archive if name.casefold() not in used):
        message = "%s images in the zip file belong to no post, such as %s. Check the field “Image”."
        logger.warning(message, f"{len(unused):,}", ", ".join(unused[:3]))


def _check_count(count: int) -> None:
    if not 0 < count <= MAX_POSTS:
        raise LimitError(
            f"The file has {count:,} posts. The web app takes 1 to {MAX_POSTS:,}, and `filmsarc predict` more."
        )


def _sample(sources: list[Source]) -> Sample:
    columns = dict.fromkeys(name for source in sources for name in source.columns)
    first_rows = islice((row for source in sources for _, row in source.rows()), SAMPLE_ROWS)
    rows = [dict(_flatten({name: row.get(name) for name in columns})) for row in first_rows]
    names = columns | dict.fromkeys(name for row in rows for name in row)
    return {name: [row.get(name) for row in rows] for name in islice(names, MAX_COLUMNS)}


def _flatten(cells: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, cell in cells.items():
        yield prefix + key, cell
        nested = parse_json(cell)
        if key.isidentifier() and isinstance(nested, dict):
            yield from _flatten(
                {name: value for name, value in nested.items() if name.isidentifier()}, f"{prefix}{key}."
            )


def _shorten(cell: Any) -> str:
    text = "(a file)" if isinstance(cell, bytes) else to_text(cell)
    return text if len(text) <= SHOWN_CHARACTERS else f"{text[:SHOWN_CHARACTERS]}…"


def _guess_columns(sample: Sample) -> dict[str, str | None]:
    """Guess by a column's name, and otherwise by its cells. Sarcasm labels are never guessed."""
    by_name = {normalize_name(column): column for column in reversed(sample)}
    guesses = {
        f"{field}_column": next((by_name[key] for key in map(normalize_name, names) if key in by_name), None)
        for field, names in SYNONYMS.items()
    }
    filled = {name: [to_text(cell) for cell in cells if not is_null(cell)] for name, cells in sample.items()}
    guesses["date_column"] = guess_date_column({name: cells[:20] for name, cells in filled.items()}, None)
    for name in reversed([name for name in sample if normalize_name(name).endswith("sentiment")]):
        with suppress(InputError):
            parse_sentiment(filled[name], ReportOptions(sentiment_column=name))
            guesses["sentiment_column"] = name

    candidates = [name for name in sample if name not in guesses.values() and filled[name]]
    candidates = [name for name in candidates if not any(isinstance(parse_json(cell), dict) for cell in sample[name])]
    own = [
        name for name in candidates if not _ABOUT_THE_AUTHOR.search(name) or re.search("text|comment|post", name, re.I)
    ]
    image_columns = [name for name in own if all(map(_IMAGE_NAME.search, filled[name]))]
    word_counts = {
        name: sum(cell.strip().count(" ") for cell in filled[name]) for name in own if name not in image_columns
    }
    guesses["image_column"] = guesses["image_column"] or next(iter(image_columns), None)
    if not guesses["text_column"] and any(word_counts.values()):
        guesses["text_column"] = max(word_counts, key=word_counts.__getitem__)
    return guesses
