"""Labelled posts from a table, a folder of tables named by split, or a dataset on the Hub."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import datasets
import pyarrow as pa

from ..errors import InputError, first_line
from .arguments import DataOptions
from .cache import stored
from .columns import SPLIT_NAMES, PostReader, header_names, optional_roles
from .mmsd import CARD_TITLE
from .post import Post, Wanted
from .registry import NAMED
from .tables import SUFFIXES, Table


def user_posts(dataset: str, options: DataOptions, wanted: Wanted) -> list[Post]:
    needs = {"text": not wanted.writing, "label": True, "image": wanted.photos}
    required, optional = [role for role in needs if needs[role]], ["id", *optional_roles(wanted)]
    if (path := local_path(dataset)) is None:
        read = _hub_posts(dataset, options, required, optional)
    else:
        files = _split_files(path) if path.is_dir() else [(path, None)]
        read = (post for file, split in files for post in _table_posts(file, split, options, required, optional))
    posts = [replace(post, image=stored(post.image)) if isinstance(post.image, bytes) else post for post in read]
    if wanted.photos and path and (card := path / "README.md").is_file() and CARD_TITLE.encode() in card.read_bytes():
        for post in (post for post in posts if not post.image):
            post.problem = post.problem or "missing image: this is an export of a partial copy of the benchmark"
    return posts


def local_path(dataset: str) -> Path | None:
    """The file or folder, or None for a Hub id. Refuses a name that can be neither."""
    path = Path(dataset).expanduser()
    if dataset and path.exists():
        return path
    if path.suffix.lower() in SUFFIXES:
        raise InputError(f"There is no file {path}.")
    if re.fullmatch(r"\w[\w.-]*/[\w.-]+", dataset) and not path.parent.exists():
        return None
    raise InputError(f"--dataset {dataset} is not {', '.join(NAMED)}, a file, a folder or a Hub id such as owner/name.")


def _split_files(folder: Path) -> list[tuple[Path, str | None]]:
    """Files such as train.csv, Valid.xlsx or data/test-00000-of-00002.parquet."""
    shards: dict[str, list[Path]] = {}
    for file in sorted([*folder.iterdir(), *folder.glob("data/*")]):
        split = SPLIT_NAMES.get(re.sub(r"-\d+-of-\d+.*", "", file.stem).lower())
        if split and file.suffix.lower() in SUFFIXES:
            shards.setdefault(split, []).append(file)
    if not shards:
        raise InputError(f"{folder} has no table named train, validation or test. For one table, give its own path.")
    for split, files in shards.items():
        if len(files) > 1 and not all("-of-" in file.stem for file in files):
            raise InputError(f"{folder} has more than one {split} table: {', '.join(file.name for file in files)}.")
    return [(file, split) for split, files in shards.items() for file in files]


def _table_posts(
    path: Path, split: str | None, options: DataOptions, required: list[str], optional: list[str]
) -> Iterator[Post]:
    table = Table(path, header_names(options, "text" not in required), options.encoding)
    if not table.count:
        raise InputError(f"{path} has no rows.")
    optional = optional if split else [*optional, "split"]
    reader = PostReader(
        path.name, path.absolute().parent, table.columns, options,
        required, optional, table.repeated, _label_names(table.schema),
    )  # fmt: skip
    for number, row in table:
        post = reader.read(number, row)
        post.split = split or post.split
        yield post


def _hub_posts(name: str, options: DataOptions, required: list[str], optional: list[str]) -> Iterator[Post]:
    try:
        splits = datasets.load_dataset(name, options.dataset_config)
    except Exception as error:  # from the Hub's client, its HTTP library or `datasets`
        raise InputError(f"{name} is not a file or folder, and the Hub did not give it: {first_line(error)}") from None
    if not (known := [split for split in splits if split.lower() in SPLIT_NAMES]):
        raise InputError(f"{name} has no split named train, validation or test, only {', '.join(splits)}.")
    for split in known:
        rows = splits[split]
        names = _label_names(rows.features.arrow_schema)
        reader = PostReader(f"{name} {split}", None, rows.column_names, options, required, optional, (), names)
        for number, row in enumerate(row for batch in rows.with_format("arrow").iter(64) for row in batch.to_pylist()):
            post = reader.read(number, row)
            post.split = SPLIT_NAMES[split.lower()]
            yield post


def _label_names(schema: pa.Schema | None) -> dict[str, list[str]]:
    """`datasets` keeps them in the metadata, in Parquet files too."""
    if schema is None or b"huggingface" not in (schema.metadata or {}):
        return {}
    features = datasets.Features.from_arrow_schema(schema)
    return {name: kind.names for name, kind in features.items() if isinstance(kind, datasets.ClassLabel)}
