"""Labelled posts from the user's files, a DataFrame or a Dataset, or a dataset on the Hub."""

import logging
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import datasets

from ..errors import InputError, first_line
from .arguments import DataOptions
from .cache import stored
from .columns import PostReader, optional_roles
from .inputs import INPUT_SUFFIXES, STANDARD_INPUT, dataset_sources
from .mmsd import CARD_TITLE
from .post import Post, Wanted
from .registry import NAMED
from .source import Source

logger = logging.getLogger(__name__)


def user_posts(dataset: Any, options: DataOptions, wanted: Wanted) -> list[Post]:
    """Rows without a label are left out."""
    needs = {"text": not wanted.writing, "label": True, "image": wanted.photos}
    required, posts = [role for role in needs if needs[role]], []
    for source in _sources(dataset, options, bool(wanted.writing)):
        if not source.count:
            raise InputError(f"{source.name} has no rows.")
        optional = ["id", *optional_roles(wanted), *([] if source.split else ["split"])]
        reader = PostReader(source, options, required, optional)
        read = (reader.read(number, row) for number, row in source.rows())
        labelled = [_on_disk(post) for post in read if post.label is not None or post.problem]
        if len(labelled) < source.count:
            logger.warning("%s: leaving out %s rows that have no label.", source.name, source.count - len(labelled))
        posts += labelled
    if not posts:
        raise InputError("No row has a label. Fill in some, or name their column with --label_column.")
    card = Path(dataset).expanduser() / "README.md" if isinstance(dataset, str) else None
    if wanted.photos and card and card.is_file() and CARD_TITLE.encode() in card.read_bytes():
        for post in (post for post in posts if not post.image):
            post.problem = post.problem or "missing image: this is an export of a partial copy of the benchmark"
    return posts


def local_path(dataset: str) -> Path | None:
    """The file or folder, or None for a Hub id. Refuses a name that can be neither."""
    path = Path(dataset).expanduser()
    if dataset == STANDARD_INPUT or (dataset and path.exists()):
        return path
    if path.suffix.lower() in INPUT_SUFFIXES:
        raise InputError(f"There is no file {path}.")
    if re.fullmatch(r"\w[\w.-]*/[\w.-]+", dataset) and not path.parent.exists():
        return None
    raise InputError(f"--dataset {dataset} is not {', '.join(NAMED)}, a file, a folder or a Hub id such as owner/name.")


def _on_disk(post: Post) -> Post:
    return replace(post, image=stored(post.image)) if isinstance(post.image, bytes) else post


def _sources(dataset: Any, options: DataOptions, reads_writing: bool) -> list[Source]:
    if isinstance(dataset, datasets.Dataset | datasets.DatasetDict):
        return _with_known_splits(dataset_sources(dataset, "the dataset", Path()))
    if hasattr(dataset, "iterrows"):
        records = [
            {str(name): cell.tolist() if hasattr(cell, "tolist") else cell for name, cell in record.items()}
            for record in dataset.to_dict("records")
        ]
        repeated = dataset.columns[dataset.columns.duplicated()]
        return [replace(Source.of_records("the DataFrame", records), repeated=set(repeated))]
    if not isinstance(dataset, str):
        raise InputError(f"A dataset is a name, a path, a DataFrame or a Dataset, not {type(dataset).__name__}.")
    if local_path(dataset):
        return _with_known_splits(options.opener(reads_writing).open(dataset))
    try:
        splits = datasets.load_dataset(dataset, options.dataset_config)
    except Exception as error:  # from the Hub's client, its HTTP library or `datasets`
        raise InputError(
            f"{dataset} is not a file or folder, and the Hub did not give it: {first_line(error)}"
        ) from None
    sources = dataset_sources(splits, dataset, None)
    if not any(source.split for source in sources):
        raise InputError(f"{dataset} has no split named train, validation or test, only {', '.join(splits)}.")
    return _with_known_splits(sources)


def _with_known_splits(sources: list[Source]) -> list[Source]:
    """Beside known splits, another one may repeat their rows."""
    known = [source for source in sources if source.split]
    for source in (source for source in sources if known and not source.split):
        logger.warning("Leaving out %s, which is not train, validation or test.", source.name)
    return known or sources
