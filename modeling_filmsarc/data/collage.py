"""A post's several pictures as one, laid out as a feed shows them."""

import io
from collections.abc import Sequence

from PIL import Image

from ..images import open_image

MAX_PICTURES = 4
TILE = 512  # two of these are the most that the writing is read at


def collage(pictures: Sequence[str | bytes]) -> bytes:
    """Two in a row, each whole and in its own shape, on white."""
    sheet = Image.new("RGB", (2 * TILE, (len(pictures) + 1) // 2 * TILE), "white")
    for index, picture in enumerate(map(open_image, pictures)):
        scale = TILE / max(picture.size)
        small = picture.resize((max(1, round(picture.width * scale)), max(1, round(picture.height * scale))))
        sheet.paste(
            small, (index % 2 * TILE + (TILE - small.width) // 2, index // 2 * TILE + (TILE - small.height) // 2)
        )
    sheet.save(file := io.BytesIO(), "JPEG", quality=95)
    return file.getvalue()
