import struct
import time
import zlib

import pytest
from helpers import plain_picture, saved
from PIL import Image, ImageChops

from modeling_filmsarc import images
from modeling_filmsarc.errors import InputError
from modeling_filmsarc.images import open_image
from modeling_filmsarc.pixels import crop

GREY = Image.new("RGB", (8, 8), (128, 128, 128))


@pytest.mark.parametrize(
    "source",
    [
        *(GREY.convert(mode) for mode in ("L", "LA", "RGBA", "CMYK", "YCbCr", "HSV", "LAB", "I", "F")),
        GREY.convert("RGBA").convert("RGBa"),
        GREY.convert("LA").convert("La"),
        GREY.quantize(),
        Image.new("F", (8, 8), 0.5),
        Image.new("I", (8, 8), 32896),
        saved(Image.new("I;16", (8, 8), 32896)),
        saved(Image.new("I;16B", (8, 8), 32896), "TIFF"),
        saved(GREY.convert("CMYK"), "JPEG"),
        saved(GREY, "WEBP"),
        saved(GREY, "GIF", save_all=True, append_images=[Image.new("RGB", (8, 8), "red")]),
        {"bytes": saved(GREY), "path": None},
    ],
    ids=lambda source: getattr(source, "mode", "file"),
)
def test_mid_grey_stays_mid_grey_in_any_mode_depth_or_animation(source):
    image = open_image(source)
    assert image.mode == "RGB"
    assert image.getpixel((4, 4)) == pytest.approx((128, 128, 128), abs=2)


@pytest.mark.parametrize(
    "content",
    [
        saved(Image.new("RGBA", (4, 4), (0, 0, 0, 0))),
        saved(Image.new("LA", (4, 4), (0, 0))),
        saved(Image.new("P", (4, 4), 0), transparency=0),
        saved(Image.new("RGB", (4, 4)), transparency=(0, 0, 0)),
        saved(Image.new("I;16", (4, 4), 300), transparency=300),
    ],
    ids=["RGBA", "LA", "palette", "colour key", "deep key"],
)
def test_transparency_shows_white(content):
    assert open_image(content).getpixel((0, 0)) == (255, 255, 255)


def test_the_exif_tag_turns_a_picture_once():
    upright = Image.new("RGB", (20, 40), "blue")
    upright.paste("red", (0, 0, 20, 20))
    exif = Image.Exif()
    exif[0x0112] = 6
    image = open_image(open_image(saved(upright.rotate(90, expand=True), "JPEG", exif=exif)))
    assert image.size == (20, 40)
    assert image.getpixel((10, 5)) == pytest.approx((255, 0, 0), abs=8)


def png_header(width, height):
    def chunk(content):
        return struct.pack(">I", len(content) - 4) + content + struct.pack(">I", zlib.crc32(content))

    return (
        b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR" + struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0)) + chunk(b"IDAT")
    )


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (None, "blank image"),
        ("  ", "blank image"),
        ("no/such/file.png", "missing image"),
        (b"", "broken image"),
        (b"<html>", "broken image"),
        (saved(Image.effect_noise((99, 99), 50), "JPEG")[:900], "broken image"),
        (png_header(9000, 9000), "too large"),
        (png_header(90_000, 90_000), "too large"),
        (42, "must be a path"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_image_says_what_is_wrong(source, message):
    with pytest.raises(InputError, match=message):
        open_image(source)


def test_a_file_past_the_limit_is_refused_unread(tmp_path):
    with open(tmp_path / "big.png", "wb") as file:
        file.truncate(images.MAX_IMAGE_BYTES + 1)
    with pytest.raises(InputError, match="too large"):
        open_image(tmp_path / "big.png")


def test_urls_have_limits_too(web, monkeypatch):
    monkeypatch.setattr(images, "FETCH_SECONDS", 0.5)
    web.files = {
        "mon été.png": plain_picture(),
        "huge": lambda: (200, b"x", {"Content-Length": 10**9}),
        "cut": lambda: (200, b"x", {"Content-Length": 100}),
        "slow": lambda: time.sleep(2) or (200, plain_picture()),
    }
    assert open_image(f"{web.url}/mon été.png").size == (40, 30)
    for name, message in {"huge": "too large", "cut": "cut short", "slow": "timed out", "gone": "404"}.items():
        with pytest.raises(InputError, match=message):
            open_image(f"{web.url}/{name}")


def test_the_crop_is_a_resize_to_256_and_its_central_224():
    image = Image.effect_mandelbrot((768, 512), (-2, -1, 1, 1), 50).convert("RGB")
    expected = image.resize((384, 256), Image.Resampling.BILINEAR).crop((80, 16, 304, 240))
    assert ImageChops.difference(crop(image, 224), expected).getbbox() is None
    assert crop(Image.new("RGB", (1, 50_000)), 224).size == (224, 224)


def test_augmentation_follows_its_seed_and_never_flips():
    image = Image.new("RGB", (64, 64), (40, 40, 40))
    image.paste((200, 120, 120), (32, 0, 64, 64))
    crops = [crop(image, 56, seed) for seed in range(20)]
    assert crops[0] == crop(image, 56, 0) and len({one.tobytes() for one in crops}) == 20
    assert all(one.getpixel((0, 9))[0] < one.getpixel((55, 9))[0] for one in crops)
