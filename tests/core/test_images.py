import io
import random
import socket
import struct
import threading
import time
import zlib
from contextlib import contextmanager, suppress
from types import SimpleNamespace

import pytest
from helpers import ROOT, plain_picture, saved
from PIL import Image, ImageChops, ImageOps, PngImagePlugin

from modeling_filmsarc import fetching
from modeling_filmsarc.errors import InputError
from modeling_filmsarc.images import check_image, crop, open_image, opened

GREY = Image.new("RGB", (8, 8), (128, 128, 128))
NOISE = Image.frombytes("RGB", (96, 128), random.Random(0).randbytes(96 * 128 * 3))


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


@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_orientation_is_turned_as_pillow_would(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    content = saved(NOISE, exif=exif)
    assert open_image(content).tobytes() == ImageOps.exif_transpose(Image.open(io.BytesIO(content))).tobytes()


@pytest.mark.parametrize("mode", ["RGB", "L", "CMYK"])
@pytest.mark.parametrize(("least_side", "size"), [(49, (128, 96)), (48, (64, 48)), (20, (32, 24))])
def test_a_jpeg_is_decoded_smaller_only_if_both_sides_stay_long_enough(mode, least_side, size):
    exif = Image.Exif()
    exif[0x0112] = 6
    content = saved(NOISE.resize((3, 4)).resize(NOISE.size).convert(mode), "JPEG", exif=exif)
    with opened(content, least_side=least_side) as small:
        assert small.size == size
        gaps = ImageChops.difference(small, open_image(content).resize(size, Image.Resampling.BOX))
    assert max(most for _, most in gaps.getextrema()) <= 4


def odd_pngs():
    notes = PngImagePlugin.PngInfo()
    notes.add_text("note", "x" * 5_000_000, zip=True)
    yield saved(NOISE, icc_profile=bytes(5_000_000))
    yield saved(NOISE, pnginfo=notes)
    yield saved(NOISE, icc_profile=b"profile").replace(b"ICC Profile", b"ICC Profilx")  # its checksum no longer fits
    yield saved(NOISE, exif=b"Exif\0\0nonsense")


def test_large_or_broken_metadata_costs_no_pixel():
    assert [open_image(content).tobytes() == NOISE.tobytes() for content in odd_pngs()] == [True] * 4
    whole = saved(NOISE, "JPEG")
    for segment in (b"\xe1\x00\x0eExif\0\0II*\0\xff\xff", b"\xe2\x00\x0eICC_PROFILE\0", b"\xe0\x00\x06JFIF"):
        assert open_image(whole[:2] + b"\xff" + segment + whole[2:]).tobytes() == open_image(whole).tobytes()


@pytest.mark.parametrize("missing", [2, 150])
def test_a_jpeg_that_lacks_its_last_bytes_is_read(missing):
    whole, top = saved(NOISE, "JPEG"), (0, 0, 96, 48)
    assert open_image(whole[:-missing]).crop(top).tobytes() == open_image(whole).crop(top).tobytes()


def test_a_phones_heic_is_read_upright():
    image = open_image(ROOT / "tests/fixtures/turned.heic")  # red above blue, stored on its side
    assert image.size == (64, 128)
    assert image.getpixel((32, 10)) == pytest.approx((255, 0, 0), abs=12)


def test_a_name_finds_its_file_whatever_its_case_or_accents(tmp_path):
    (tmp_path / "Photos").mkdir()
    (tmp_path / "Photos/Cafe\u0301.PNG").write_bytes(plain_picture())
    assert open_image(tmp_path / "photos/caf\u00e9.png").size == (40, 30)
    with pytest.raises(InputError, match="no file"):
        open_image(tmp_path / "photos/cafe.png")


def test_a_busy_server_is_asked_again_when_it_says(web, monkeypatch):
    waits, answers = [], iter([(429, b"", {"Retry-After": 7}), (503, b""), (200, plain_picture())])
    monkeypatch.setattr(fetching, "time", SimpleNamespace(monotonic=time.monotonic, sleep=waits.append))
    web.files = {"busy": answers.__next__, "down": lambda: (500, b""), "later": lambda: (429, b"", {"Retry-After": 99})}
    assert open_image(f"{web.url}/busy").size == (40, 30) and waits[0] == 7
    for name, tries in {"down": 4, "later": 1, "gone": 1}.items():
        with pytest.raises(InputError, match="HTTP Error"):
            open_image(f"{web.url}/{name}")
        assert web.requests.count(("GET", f"/{name}")) == tries


@contextmanager
def endless(start, piece, pause):
    """The URL of a server whose answer begins so and never ends."""

    def serve():
        with suppress(OSError), server.accept()[0] as connection:
            connection.sendall(start)
            while not over.wait(pause):
                connection.sendall(piece)

    over = threading.Event()
    with socket.create_server(("127.0.0.1", 0)) as server:
        threading.Thread(target=serve, daemon=True).start()
        yield f"http://127.0.0.1:{server.getsockname()[1]}/a.png"
        over.set()


def test_neither_slow_headers_nor_a_redirects_body_stretch_the_limits(web, monkeypatch):
    web.files["a.png"] = plain_picture()
    with endless(f"HTTP/1.1 302 Found\r\nLocation: {web.url}/a.png\r\n\r\n".encode(), b"x" * 999, 0.01) as url:
        assert open_image(url).size == (40, 30)
    monkeypatch.setattr(fetching, "FETCH_SECONDS", 0.3)
    with endless(b"HTTP/1.1 200 OK\r\nSlow: ", b"x", 0.05) as url, pytest.raises(InputError, match="timed out"):
        open_image(url)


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
@pytest.mark.parametrize("read", [open_image, check_image])
def test_a_bad_image_says_what_is_wrong(source, message, read):
    with pytest.raises(InputError, match=message):
        read(source)


def test_a_file_past_the_limit_is_refused_unread(tmp_path):
    with open(tmp_path / "big.png", "wb") as file:
        file.truncate(fetching.MAX_IMAGE_BYTES + 1)
    with pytest.raises(InputError, match="too large"):
        open_image(tmp_path / "big.png")


def test_urls_have_limits_too(web, monkeypatch):
    monkeypatch.setattr(fetching, "FETCH_SECONDS", 0.5)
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
