"""Making splits in which no text and no image stands on two sides, and seeded subsets."""

import logging
import random
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from typing import Any, TypeVar

import numpy as np
from PIL import Image
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from sklearn.model_selection import StratifiedGroupKFold
from sklearn.neighbors import NearestNeighbors

from ..download import is_url
from ..errors import ImageError, LabelError
from ..images import load_image
from ..post import Post
from ..text import clean

logger = logging.getLogger(__name__)

T = TypeVar("T")
HELD_OUT_FRACTION = 0.1  # for each missing split
VALIDATION_FOLDS = 8  # in cross-validation, one of this many parts of the other posts chooses the epoch
THUMBNAIL_SIDE = 32
# Between the thumbnails of two copies, in levels of 255: the RMS difference, and the largest in any pixel.
MAX_RMS_DIFFERENCE, MAX_DIFFERENCE = 4, 24


def hard_labels(posts: Iterable[Post]) -> np.ndarray:
    return np.array([post.hard_label for post in posts])


def text_key(post: Post) -> Hashable:
    """Return what a post has in common with its reposts."""
    return clean(post.text, "light").casefold() or tuple(post.images) or post.writing


def fill_splits(posts: list[Post], seed: int) -> None:
    """Move training posts into the validation and test splits, if the dataset lacks those."""
    for post in posts:
        post.split = post.split or "train"
    missing = [name for name in ("test", "validation") if all(post.split != name for post in posts)]
    pool = [post for post in posts if post.split == "train"]
    if not (missing and pool):
        return
    # Each attempt overwrites the one before it. If none fills the quotas, the last stands.
    if _assign_groups(pool, group_posts(pool).tolist(), missing, seed):
        return
    # A few captions or template images link most of the posts. Keep apart whichever of the two varies more.
    text_keys = [text_key(post) for post in pool]
    image_keys = [tuple(post.images) or text_key(post) for post in pool]
    pair_keys = list(zip(text_keys, image_keys, strict=True))
    if image_keys != text_keys:
        logger.warning("Most of these posts are linked by shared texts and images, so some of those are in two splits.")
    fallbacks: list[Sequence[Hashable]] = sorted([text_keys, image_keys], key=lambda keys: -len(set(keys)))
    for keys in (*fallbacks, pair_keys):
        if _assign_groups(pool, keys, missing, seed):
            return


def split_for_fold(posts: list[Post], fold: int, folds: int, seed: int) -> None:
    """Make one fold of a cross-validation the test split."""
    groups, labels = group_posts(posts), hard_labels(posts)
    rare_groups = min(len(set(groups[labels == label])) for label in (0, 1))
    largest = np.bincount(groups).max()
    if rare_groups < 2 * folds or largest > len(posts) / 2:
        raise LabelError(
            f"These posts cannot be split into {folds} folds. Those that share a text or an image must stay together, "
            f"which leaves {rare_groups} groups of the rarer label, and {largest:,} posts in the largest group."
        )

    def split(rows: np.ndarray, count: int, index: int) -> tuple[np.ndarray, np.ndarray]:
        splitter = StratifiedGroupKFold(count, shuffle=True, random_state=seed)
        kept, held_out = list(splitter.split(rows, labels[rows], groups[rows]))[index]
        return rows[kept], rows[held_out]

    rest, test = split(np.arange(len(posts)), folds, fold)
    train, validation = split(rest, min(VALIDATION_FOLDS, rare_groups // 2), 0)
    for name, rows in {"train": train, "validation": validation, "test": test}.items():
        for row in rows:
            posts[row].split = name


def subset(items: list[T], size: int | None, seed: int) -> list[T]:
    """Draw a random subset, in the original order. A file's head would not do: the benchmark's are sorted by label."""
    if size is None or size >= len(items):
        return items
    return [items[index] for index in sorted(random.Random(seed).sample(range(len(items)), size))]


def group_posts(posts: list[Post]) -> np.ndarray:
    """Number the groups of posts that share a text or an image, directly or through other posts."""
    image_groups = group_images(image for post in posts for image in post.images)
    first_row: dict[Hashable, int] = {}
    edges = []
    for row, post in enumerate(posts):
        images = [("image", image_groups[image]) for image in post.images if image in image_groups]
        edges += [(row, first_row.setdefault(key, row)) for key in [("text", text_key(post)), *images]]
    return _connected_components(len(posts), edges)


def group_images(images: Iterable[Any]) -> dict[Any, int]:
    """Number the images so that resized or re-saved copies share a number. A URL stands for itself."""
    thumbnails = {image: _thumbnail(image) for image in dict.fromkeys(images) if image}
    decoded = {image: pixels for image, pixels in thumbnails.items() if pixels is not None}
    undecoded = [image for image in thumbnails if image not in decoded and (is_url(image) or isinstance(image, bytes))]
    groups = {image: -number for number, image in enumerate(undecoded, 1)}  # apart from the numbers below
    if not decoded:
        return groups
    distinct, inverse = np.unique(np.stack(list(decoded.values())), axis=0, return_inverse=True)
    # Averaging cannot increase a difference, so candidates can be found in a sixteenth of the pixels.
    blocks = distinct.reshape(-1, THUMBNAIL_SIDE // 4, 4, THUMBNAIL_SIDE // 4, 4, 3)
    coarse = blocks.mean(axis=(2, 4), dtype=np.float32).reshape(len(distinct), -1)
    search = NearestNeighbors(radius=MAX_RMS_DIFFERENCE * coarse.shape[1] ** 0.5).fit(coarse)
    edges = []
    for row, candidates in enumerate(search.radius_neighbors(coarse, return_distance=False)):
        differences = np.abs(distinct[candidates].astype(np.int16) - distinct[row]).max(axis=1)
        edges += [(row, other) for other in candidates[differences <= MAX_DIFFERENCE]]
    numbers = _connected_components(len(distinct), edges)[inverse]
    return groups | dict(zip(decoded, numbers.tolist(), strict=True))


def _assign_groups(pool: list[Post], keys: Sequence[Hashable], splits: list[str], seed: int) -> bool:
    """Give each split whole groups while they fit its quota of each label. Return whether each got half of it."""
    groups = defaultdict(list)
    for key, post in zip(keys, pool, strict=True):
        groups[key].append(post)
    totals = Counter(post.hard_label for post in pool)
    quota = Counter({label: max(1, round(count * HELD_OUT_FRACTION)) for label, count in totals.items()})
    room = {split: quota.copy() for split in splits}
    for group in random.Random(seed).sample(list(groups.values()), len(groups)):
        labels = Counter(post.hard_label for post in group)
        split = next((split for split in splits if labels <= room[split]), "train")  # it fits for every label
        if split != "train":
            room[split] -= labels
        for post in group:
            post.split = split
    return all(room[split][label] <= quota[label] / 2 for split in splits for label in quota)


def _connected_components(count: int, edges: list[tuple[int, int]]) -> np.ndarray:
    ends = np.array(edges, int).reshape(-1, 2).T
    graph = coo_array((np.ones(len(edges)), tuple(ends)), (count, count))
    return connected_components(graph, directed=False)[1]


def _thumbnail(source: object) -> np.ndarray | None:
    try:
        image = None if is_url(source) else load_image(source, min_side=8 * THUMBNAIL_SIDE)
    except ImageError:
        return None
    size = (THUMBNAIL_SIDE, THUMBNAIL_SIDE)
    return None if image is None else np.asarray(image.resize(size, Image.Resampling.BICUBIC)).flatten()
