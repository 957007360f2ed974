"""From a picture to the square of pixels that the vision model reads, with or without the paper's augmentation."""

import random

from PIL import Image, ImageEnhance

CROP_SHARE = 224 / 256  # of the short side
JITTER = 0.2

Box = tuple[float, float, float, float]


def visible_box(size: tuple[int, int], whole: bool, share: float, chance: random.Random | None = None) -> Box:
    """The part of a picture that is read: all of it or a central square, and by chance a little less or elsewhere."""
    if whole:
        width, height = (length * (chance.uniform(CROP_SHARE, 1) if chance else 1) for length in size)
    else:
        width = height = min(size) * share
    left, top = (room * (chance.random() if chance else 0.5) for room in (size[0] - width, size[1] - height))
    return left, top, min(left + width, size[0]), min(top + height, size[1])


def crop(
    image: Image.Image,
    size: int,
    seed: int | None = None,
    whole: bool = False,
    share: float = CROP_SHARE,
    resample: int = Image.Resampling.BILINEAR,
) -> Image.Image:
    """The centre of the picture or, with a seed, a random part with random brightness, contrast and saturation.

    This equals scaling the short side to 256 and cutting out 224, but scales only what is kept, so a very
    long picture costs no more than any other. There is no flip, since many pictures hold writing.
    `whole` squeezes all of the picture into the square instead, as SigLIP was trained.
    """
    chance = None if seed is None else random.Random(seed)
    image = image.resize((size, size), resample, box=visible_box(image.size, whole, share, chance))
    if chance:
        for change in (ImageEnhance.Brightness, ImageEnhance.Contrast, ImageEnhance.Color):
            image = change(image).enhance(chance.uniform(1 - JITTER, 1 + JITTER))
    return image
