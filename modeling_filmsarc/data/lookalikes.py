"""Finding pictures that are copies of each other, though resized or saved again."""

from collections.abc import Hashable, Iterable
from typing import TypeVar

import numpy as np
from PIL import Image
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from sklearn.neighbors import NearestNeighbors

from ..errors import InputError
from ..fetching import is_url
from ..images import open_image

T = TypeVar("T", bound=Hashable)
SIDE = 32
# In levels of 255, between two thumbnails: their mean gap, which finds candidates, and the largest in any cell.
MEAN_GAP, LARGEST_GAP = 4, 24


def picture_groups(pictures: Iterable[T]) -> dict[T, int]:
    """A number for each picture, which its copies share. A URL or a broken file stands for itself."""
    thumbnails = {picture: _thumbnail(picture) for picture in dict.fromkeys(pictures) if picture}
    known = {picture: cells for picture, cells in thumbnails.items() if cells is not None}
    others = (one for one in thumbnails if one not in known and (is_url(one) or isinstance(one, bytes)))
    groups = {picture: -number for number, picture in enumerate(others, 1)}
    if not known:
        return groups
    cells, places = np.unique(np.stack(list(known.values())), axis=0, return_inverse=True)
    # Averaging cannot widen a gap, so the search can run on a sixteenth of the numbers.
    coarse = (
        cells.reshape(-1, SIDE // 4, 4, SIDE // 4, 4, 3).mean(axis=(2, 4), dtype=np.float32).reshape(len(cells), -1)
    )
    near = (
        NearestNeighbors(radius=MEAN_GAP * coarse.shape[1] ** 0.5)
        .fit(coarse)
        .radius_neighbors(coarse, return_distance=False)
    )
    pairs = [
        (row, other)
        for row, others in enumerate(near)
        for other in others[np.abs(cells[others].astype(np.int16) - cells[row]).max(axis=1) <= LARGEST_GAP]
    ]
    return groups | dict(zip(known, linked(len(cells), pairs)[places].tolist(), strict=True))


def linked(count: int, pairs: list[tuple[int, int]]) -> np.ndarray:
    """For each of so many things, a number that it shares with all that the pairs join it to."""
    ends = np.array(pairs, int).reshape(-1, 2).T
    return connected_components(coo_array((np.ones(len(pairs)), tuple(ends)), (count, count)), directed=False)[1]


def _thumbnail(picture: object) -> np.ndarray | None:
    try:
        image = None if is_url(picture) else open_image(picture)
    except InputError:
        return None
    return None if image is None else np.asarray(image.resize((SIDE, SIDE), Image.Resampling.BICUBIC)).flatten()
