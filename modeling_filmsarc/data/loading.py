"""Loading labelled posts from any source, as checked train, validation and test splits."""

import logging
import re
from collections import Counter
from collections.abc import Collection
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import datasets
from datasets import ClassLabel, Dataset, DatasetDict, Features, Image, List, Value

from ..errors import GONE_CODES, ArgumentError, Code, ImageError, InputError, LabelError, TableError, first_line
from ..platforms.reader import PostOpener
from ..platforms.threads import add_contexts
from ..post import LABELS, SPLITS, Post, notice_code
from ..sarcasm_tags import strip_all_tags
from ..tables.columns import PostReader
from ..tables.files import store_in_cache
from ..tables.images import check_images
from ..tables.inputs import INPUT_SUFFIXES, STANDARD_INPUT, dataset_sources
from ..tables.sources import Source, describe_omissions, format_counts
from .mmsd import CARD_TITLE
from .registry import DATASETS, DataOptions, FieldSelection
from .splits import fill_splits, subset

if TYPE_CHECKING:
    from pandas import DataFrame

logger = logging.getLogger(__name__)

MAX_ROWS_NAMED = 20
_FEATURES = {"id": Value("string"), "text": Value("string"), "image": Image(), "attributes": List(Value("string"))}
_OPTIONAL_FEATURES = {"box": List(Value("int32"), length=4), "writing": Value("string"), "context": Value("string")}


def load_posts(
    dataset: "str | Path | DataFrame | Dataset | DatasetDict" = "demo",
    *,
    data_dir: str | Path | None = None,
    photos: bool = True,
    writing: bool | None = None,
    seed: int = 42,
    max_train_samples: int | None = None,
    max_eval_samples: int | None = None,
    skip_bad_rows: bool = False,
    **table_options: Any,
) -> DatasetDict:
    """Load labelled posts.

    Args:
        dataset: "demo" (synthetic), "mmsd", "mmsd2", "tweeteval", "isarcasm", the path of a table, an export or a
            folder, a Hub id, a DataFrame, a Dataset or a DatasetDict.
        data_dir: A local copy of a named dataset. Without it, the dataset is downloaded.
        photos: False neither downloads nor checks images, and leaves `image` empty.
        writing: True adds the benchmark's OCR text. A table's own `writing` is kept unless this is False.
        seed: The seed of the splits that have to be made, and of the subsets.
        max_train_samples: Keep a random subset of the training split.
        max_eval_samples: The same for each of the other two splits.
        skip_bad_rows: Leave out unusable rows, instead of raising an error that names them.
        table_options: The commands' flags for tables, such as `text_column`, `sarcastic_label` or `image_dir`.

    Returns:
        The splits `train`, `validation` and `test`, with `id`, `text`, `image`, `attributes` and `label`, and with
        `writing` and `context` if the source has them. `label` is a float if the source has soft labels.

    Example:
        >>> from modeling_filmsarc import load_posts
        >>> load_posts("demo", max_train_samples=8, max_eval_samples=4).num_rows
        {'train': 8, 'validation': 4, 'test': 4}
    """
    options = DataOptions(data_dir=str(data_dir) if data_dir else None, **table_options)
    selection = FieldSelection(photos, writing=writing)
    if isinstance(dataset, str | PathLike):
        check_options([str(dataset)], options)
        posts = read_posts(str(dataset), options, selection)
    elif data_dir or options.dataset_config:
        raise ArgumentError("`data_dir` and `dataset_config` are for a dataset that is given by its name.")
    else:
        posts = _read_user_posts(dataset, options, selection)
    fill_splits(posts, seed)
    posts = sample_splits(posts, max_train_samples, max_eval_samples, seed)
    return to_dataset_dict(keep_usable(posts, skip_bad_rows))


def check_options(names: Collection[str], options: DataOptions) -> None:
    """Refuse a dataset that cannot exist, and an option that none of the datasets would use."""
    listed = ", ".join(names)
    on_hub = [name for name in names if name not in DATASETS and local_path(name) is None]
    if options.data_dir and not (DATASETS.keys() - {"demo"}) & set(names):
        raise ArgumentError(f"Only {', '.join(list(DATASETS)[1:])} have a local copy.", "Leave out {data_dir}.")
    if options.dataset_config and not on_hub:
        raise ArgumentError(f"{listed} is not on the Hub.", "Leave out {dataset_config}.")
    for name in ("image_dir", "allow_missing_pictures", "records_path", "sarcastic_label", "sincere_label"):
        if getattr(options, name) and DATASETS.keys() >= set(names):
            raise ArgumentError(f"{listed} is a named dataset, not a table of your own.", f"Leave out {{{name}}}.")


def read_posts(dataset: str, options: DataOptions, selection: FieldSelection) -> list[Post]:
    """Read the posts of any source, without checking them."""
    if dataset in DATASETS:
        posts = DATASETS[dataset].read(Path(options.data_dir).expanduser() if options.data_dir else None, selection)
    else:
        posts = _read_user_posts(dataset, options, selection)
    for post in posts:
        post.dataset = dataset
        post.image = None if selection.images is False else post.image
        post.attributes = post.attributes if selection.attributes else []
    return posts


def remove_sarcasm_tags(posts: list[Post]) -> None:
    """Remove the tags, which would otherwise earn a model that believes them its figures."""
    changed = 0
    for post in posts:
        untagged = strip_all_tags(post.text)
        changed += untagged != post.text
        post.text = untagged
    if changed:
        logger.info("Removed tags such as #sarcasm from %s posts, so that no figure rests on them.", changed)


def sample_splits(posts: list[Post], train_size: int | None, eval_size: int | None, seed: int) -> list[Post]:
    sampled = []
    for split, rows in by_split(posts).items():
        sampled += subset(rows, train_size if split == "train" else eval_size, seed)
    return sampled


def by_split(posts: list[Post]) -> dict[str, list[Post]]:
    return {split: [post for post in posts if post.split == split] for split in SPLITS}


def keep_usable(
    posts: list[Post], skip_bad_rows: bool, needs_image: bool = False, needs_attributes: bool = False
) -> list[Post]:
    """Return the posts whose images open, and that have all that a model needs."""
    check_images(posts, needs_image)
    for post in posts:
        if needs_attributes and not (post.attributes or post.error):
            post.error = InputError("no attributes, which a model without a tagger needs for co-attention")
    if noted := [post for post in posts if post.notes and not post.error]:
        first = noted[0]
        logger.warning("%s posts lack a part, such as %s: %s", len(noted), first.location, first.notes[0].text)
    return drop_errors(posts, skip_bad_rows)


def drop_errors(posts: list[Post], skip_bad_rows: bool) -> list[Post]:
    """Raise an error that names the bad posts or, with `skip_bad_rows`, report them and leave them out."""
    bad = [post for post in posts if post.error]
    if not bad:
        return posts
    lines = [f"{len(bad):,} of {len(posts):,} rows ({format_labels(bad)}):"]
    lines += [f"  {post.location}: {post.error.message.text}" for post in bad[:MAX_ROWS_NAMED] if post.error]
    lines += [f"  and {len(bad) - MAX_ROWS_NAMED:,} more"] if len(bad) > MAX_ROWS_NAMED else []
    if not skip_bad_rows:
        advice = [*dict.fromkeys(post.error.message.advice for post in bad if post.error)]
        advice.append("To go on without these rows, pass {skip_bad_rows}.")
        raise TableError("Cannot use " + "\n".join(lines) + "\n", " ".join(filter(None, advice)))
    logger.warning("Skipping %s", "\n".join(lines))
    return [post for post in posts if not post.error]


def format_labels(posts: Collection[Post]) -> str:
    counts = Counter(post.hard_label for post in posts)
    text = ", ".join(f"{counts[index]:,} {name}" for index, name in enumerate(LABELS))
    return f"{text}, {counts[None]:,} with no label" if counts[None] else text


def to_dataset_dict(posts: list[Post]) -> DatasetDict:
    is_soft = any(post.label not in (0, 1) for post in posts)
    features = Features(_FEATURES | {"label": Value("float32") if is_soft else ClassLabel(names=list(LABELS))})
    features |= {name: kind for name, kind in _OPTIONAL_FEATURES.items() if any(getattr(post, name) for post in posts)}
    splits = DatasetDict()
    for split, rows in by_split(posts).items():
        columns = {name: [getattr(post, name) for post in rows] for name in features}
        columns["label"] = [post.label if is_soft else post.hard_label for post in rows]
        if rows:
            splits[split] = Dataset.from_dict(columns, features)
    return splits


def local_path(dataset: str) -> Path | None:
    """Return the file or folder, or None for a Hub id. Refuse a name that can be neither."""
    path = Path(dataset).expanduser()
    if dataset == STANDARD_INPUT or (dataset and path.exists()):
        return path
    if path.suffix.lower() in INPUT_SUFFIXES:
        raise TableError(f"There is no file {path}.")
    if re.fullmatch(r"\w[\w.-]*/[\w.-]+", dataset) and not path.parent.exists():
        return None
    raise ArgumentError(f"The dataset {dataset} is not {', '.join(DATASETS)}, a file, a folder or a Hub id.")


def _read_user_posts(dataset: Any, options: DataOptions, selection: FieldSelection) -> list[Post]:
    """Leave out the rows without a label, and the posts that were deleted, removed or withheld."""
    needs = {"text": not selection.writing, "label": True, "image": selection.images}
    reads = {"image": selection.images, "attributes": selection.attributes, "writing": selection.writing}
    optional = ["id", "text", "context", *(name for name, is_read in reads.items() if is_read is not False)]
    sources = [add_contexts(source, options.text_column) for source in _open_sources(dataset, options, selection)]
    posts = []
    for source in sources:
        if not source.count:
            raise TableError(f"{source.name} has no rows.")
        required = [name for name, is_needed in needs.items() if is_needed]
        reader = PostReader(source, options, required, optional if source.split else [*optional, "split"])
        labelled = []
        for post in (reader.read(number, row) for number, row in source.rows()):
            post.images = [store_in_cache(image) if isinstance(image, bytes) else image for image in post.images]
            labelled += [post] if post.label is not None or post.error else []
        if len(labelled) < source.count:
            logger.warning("%s: leaving out %s rows that have no label.", source.name, source.count - len(labelled))
        if gone := Counter(code for post in labelled if (code := notice_code(post.text)) in GONE_CODES):
            logger.warning("%s: leaving out posts that are gone (%s).", source.name, format_counts(gone))
        posts += [post for post in labelled if notice_code(post.text) not in GONE_CODES]
    for sentence in describe_omissions(sources):
        logger.warning(sentence)
    if not posts:
        raise LabelError("No row has a label.", "Fill in some, or name their column with {label_column}.")

    card = Path(dataset).expanduser() / "README.md" if isinstance(dataset, str) else None
    if selection.images and card and card.is_file() and CARD_TITLE.encode() in card.read_bytes():
        for post in posts:
            if not (post.image or post.error):  # having an image would give the label away
                post.error = ImageError(Code.MISSING_IMAGE, "this is an export of a partial copy of the benchmark")
    return posts


def _open_sources(dataset: Any, options: DataOptions, selection: FieldSelection) -> list[Source]:
    if hasattr(dataset, "iterrows"):
        records = [
            {str(name): cell.tolist() if hasattr(cell, "tolist") else cell for name, cell in record.items()}
            for record in dataset.to_dict("records")
        ]
        repeated = set(dataset.columns[dataset.columns.duplicated()])
        return [replace(Source.from_records("the DataFrame", records), repeated_columns=repeated)]
    if isinstance(dataset, Dataset | DatasetDict):
        sources = dataset_sources(dataset, "the dataset", Path())
    elif not isinstance(dataset, str):
        raise ArgumentError(f"A dataset is a name, a path, a DataFrame or a Dataset, not {type(dataset).__name__}.")
    elif local_path(dataset):
        sources = PostOpener.from_options(options, bool(selection.writing)).open(dataset)
    else:
        sources = _open_hub_dataset(dataset, options.dataset_config)
    # Beside the known splits, another one may repeat their rows.
    known = [source for source in sources if source.split]
    for source in sources:
        if known and not source.split:
            logger.warning("Leaving out %s, which is not train, validation or test.", source.name)
    return known or sources


def _open_hub_dataset(name: str, config: str | None) -> list[Source]:
    try:
        splits = datasets.load_dataset(name, config)
    except Exception as error:  # from the Hub's client, its HTTP library or `datasets`
        raise TableError(
            f"{name} is not a file or a folder, and the Hub did not give it: {first_line(error)}"
        ) from None
    sources = dataset_sources(splits, name, None)
    if not any(source.split for source in sources):
        raise TableError(f"{name} has no split named train, validation or test, only {', '.join(splits)}.")
    return sources
