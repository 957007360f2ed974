"""`load_posts`: from any source of labelled posts to checked train, validation and test splits."""

import logging
from collections import Counter
from collections.abc import Collection
from pathlib import Path
from typing import Any

from datasets import Dataset, DatasetDict, Features, List, Value

from ..configuration_filmsarc import LABELS
from ..errors import InputError
from .columns import TableOptions
from .demo import demo_posts
from .mmsd import TEXT_FILES, benchmark_posts
from .pictures import check_pictures
from .post import FEATURES, SPLITS, Post
from .splits import fill_splits, subset
from .user_data import user_posts

logger = logging.getLogger(__name__)

BUILT_IN = ("demo", *TEXT_FILES)
ROWS_NAMED = 20


def load_posts(
    dataset: str | Path = "demo",
    *,
    data_dir: str | Path | None = None,
    photos: bool = True,
    seed: int = 42,
    max_train_samples: int | None = None,
    max_eval_samples: int | None = None,
    skip_bad_rows: bool = False,
    **table_options: Any,
) -> DatasetDict:
    """Load posts as the splits `train`, `validation` and `test`, with id, text, image, attributes and label.

    Args:
        dataset: "demo" (synthetic), "mmsd", "mmsd2", a table, a folder of tables named by split, or a Hub id.
        data_dir: A local copy of the benchmark. Without it, the benchmark is downloaded.
        photos: False neither fetches nor checks pictures, and leaves `image` empty.
        seed: For splits that have to be made, and for the subsets.
        max_train_samples: Keep a random subset of the training split.
        max_eval_samples: The same for each of the other two.
        skip_bad_rows: Leave out the rows that cannot be used, instead of raising an error that names them.
        table_options: `text_column`, `image_column`, `attributes_column`, `label_column` and `encoding`.
    """
    posts = read_posts(str(dataset), data_dir, TableOptions(**table_options), photos=photos)
    fill_splits(posts, seed)
    posts = sample_splits(posts, max_train_samples, max_eval_samples, seed)
    return by_split(usable(posts, photos=photos, skip_bad_rows=skip_bad_rows))


def read_posts(
    dataset: str, data_dir: str | Path | None, options: TableOptions, *, photos: bool | None, attributes: bool = True
) -> list[Post]:
    """The posts of any source, unchecked. Pictures and attributes that are not asked for are left out.

    `photos=None` takes pictures if the source has any.
    """
    if dataset in TEXT_FILES:
        posts = benchmark_posts(dataset, data_dir, photos is not False)
    elif data_dir:
        raise InputError(f"--data_dir is for --dataset mmsd or mmsd2, and the dataset is {dataset}.")
    else:
        posts = demo_posts() if dataset == "demo" else user_posts(dataset, options, photos, attributes)
    for post in posts:
        post.image = None if photos is False else post.image
        post.attributes = post.attributes if attributes else []
    return posts


def sample_splits(posts: list[Post], train: int | None, evaluation: int | None, seed: int) -> list[Post]:
    sizes = zip(SPLITS, (train, evaluation, evaluation), strict=True)
    return [post for name, size in sizes for post in subset([p for p in posts if p.split == name], size, seed)]


def usable(posts: list[Post], *, photos: bool, skip_bad_rows: bool, needs_attributes: bool = False) -> list[Post]:
    """The posts that have all that a run reads. Any other stops the run or, if allowed, is reported and left out."""
    if photos:
        check_pictures(posts)
    for post in posts:
        if needs_attributes and not post.attributes:
            post.problem = post.problem or "no attributes, which a model without pictures needs for co-attention"
    if bad := [post for post in posts if post.problem]:
        named = "".join(f"\n  {post.where}: {post.problem}" for post in bad[:ROWS_NAMED])
        named += f"\n  and {len(bad) - ROWS_NAMED:,} more" if len(bad) > ROWS_NAMED else ""
        summary = f"{len(bad):,} of {len(posts):,} rows ({label_counts(bad)})"
        if not skip_bad_rows:
            raise InputError(f"Cannot use {summary}:{named}\nMend them, or pass --skip_bad_rows to go on without them.")
        logger.warning("Skipping %s:%s", summary, named)
    return [post for post in posts if not post.problem]


def label_counts(posts: Collection[Post]) -> str:
    counts = Counter(post.label for post in posts)
    parts = [f"{counts[index]:,} {name}" for index, name in enumerate(LABELS)]
    return ", ".join(parts + [f"{counts[None]:,} with no label"] * bool(counts[None]))


def by_split(posts: list[Post]) -> DatasetDict:
    splits = {name: [post for post in posts if post.split == name] for name in SPLITS}
    return DatasetDict({name: to_dataset(rows) for name, rows in splits.items() if rows})


def to_dataset(posts: list[Post]) -> Dataset:
    features = Features(FEATURES)
    if any(post.box for post in posts):
        features["box"] = List(Value("int32"), length=4)
    return Dataset.from_dict({name: [getattr(post, name) for post in posts] for name in features}, features)
