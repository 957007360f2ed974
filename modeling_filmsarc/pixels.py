"""From a picture to the square of pixels that the trunk reads, with or without the paper's augmentation."""

import random

from PIL import Image, ImageEnhance

CROP_SHARE = 224 / 256  # of the short side
JITTER = 0.2


def crop(image: Image.Image, size: int, seed: int | None = None) -> Image.Image:
    """The centre of the picture or, with a seed, a random part with random brightness, contrast and saturation.

    This equals scaling the short side to 256 and cutting out 224, but scales only what is kept, so a very
    long picture costs no more than any other. There is no flip, since many pictures hold writing.
    """
    chance = None if seed is None else random.Random(seed)
    side = min(image.size) * CROP_SHARE
    left, top = ((length - side) * (chance.random() if chance else 0.5) for length in image.size)
    image = image.resize((size, size), Image.Resampling.BILINEAR, box=(left, top, left + side, top + side))
    if chance:
        for change in (ImageEnhance.Brightness, ImageEnhance.Contrast, ImageEnhance.Color):
            image = change(image).enhance(chance.uniform(1 - JITTER, 1 + JITTER))
    return image
