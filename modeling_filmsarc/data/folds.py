"""Cross-validation's splits."""

import numpy as np
from sklearn.model_selection import StratifiedGroupKFold

from ..errors import InputError
from .lookalikes import linked, picture_groups
from .post import Post
from .splits import gist

VALIDATION_FOLDS = 8  # one of so many parts of the other posts chooses the epoch


def split_for_fold(posts: list[Post], fold: int, folds: int, seed: int) -> None:
    """Make this fold the test split. Posts that share a text or a picture, also through others, stay together."""
    pictures, first, pairs = picture_groups(post.image for post in posts), dict[object, int](), []
    for row, post in enumerate(posts):
        keys = {"text": gist(post), "picture": pictures.get(post.image)}
        pairs += [(row, first.setdefault(key, row)) for key in keys.items() if key[1] is not None]
    groups, labels = linked(len(posts), pairs), np.array([post.label for post in posts])
    spread = min(len(set(groups[labels == label])) for label in (0, 1))
    if spread < 2 * folds or np.bincount(groups).max() > len(posts) / 2:
        raise InputError(
            f"These posts cannot be dealt into {folds} folds. Those that share a text or a picture must stay together, "
            f"which leaves {spread} groups of the rarer label, and {np.bincount(groups).max():,} posts in the largest."
        )

    def deal(rows: np.ndarray, count: int, number: int) -> tuple[np.ndarray, np.ndarray]:
        dealer = StratifiedGroupKFold(count, shuffle=True, random_state=seed)
        kept, held_out = list(dealer.split(rows, labels[rows], groups[rows]))[number]
        return rows[kept], rows[held_out]

    rest, test = deal(np.arange(len(posts)), folds, fold)
    train, validation = deal(rest, min(VALIDATION_FOLDS, spread // 2), 0)
    for name, rows in {"train": train, "validation": validation, "test": test}.items():
        for row in rows:
            posts[row].split = name
