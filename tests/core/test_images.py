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
from helpers import ROOT, plain_image, saved, tiny_model
from PIL import Image, ImageChops, ImageOps, PngImagePlugin

from modeling_filmsarc import download
from modeling_filmsarc.errors import Code, ImageError
from modeling_filmsarc.images import load_image

GREY = Image.new("RGB", (8, 8), (128, 128, 128))
NOISE = Image.frombytes("RGB", (96, 128), random.Random(0).randbytes(96 * 128 * 3))


def error_code(source):
    with pytest.raises(ImageError) as raised:
        load_image(source)
    return raised.value.code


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
    image = load_image(source)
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
    assert load_image(content).getpixel((0, 0)) == (255, 255, 255)


def test_the_exif_tag_turns_an_image_once():
    upright = Image.new("RGB", (20, 40), "blue")
    upright.paste("red", (0, 0, 20, 20))
    exif = Image.Exif()
    exif[0x0112] = 6
    image = load_image(load_image(saved(upright.rotate(90, expand=True), "JPEG", exif=exif)))
    assert image.size == (20, 40)
    assert image.getpixel((10, 5)) == pytest.approx((255, 0, 0), abs=8)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_orientation_is_turned_as_pillow_would(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    content = saved(NOISE, exif=exif)
    assert load_image(content).tobytes() == ImageOps.exif_transpose(Image.open(io.BytesIO(content))).tobytes()


@pytest.mark.parametrize("mode", ["RGB", "L", "CMYK"])
@pytest.mark.parametrize(("min_side", "size"), [(49, (128, 96)), (48, (64, 48)), (20, (32, 24))])
def test_a_jpeg_is_decoded_smaller_only_if_both_sides_stay_long_enough(mode, min_side, size):
    exif = Image.Exif()
    exif[0x0112] = 6
    content = saved(NOISE.resize((3, 4)).resize(NOISE.size).convert(mode), "JPEG", exif=exif)
    small = load_image(content, min_side=min_side)
    assert small.size == size
    gaps = ImageChops.difference(small, load_image(content).resize(size, Image.Resampling.BOX))
    assert max(most for _, most in gaps.getextrema()) <= 4


def odd_pngs():
    notes = PngImagePlugin.PngInfo()
    notes.add_text("note", "x" * 5_000_000, zip=True)
    yield saved(NOISE, icc_profile=bytes(5_000_000))
    yield saved(NOISE, pnginfo=notes)
    yield saved(NOISE, icc_profile=b"profile").replace(b"ICC Profile", b"ICC Profilx")  # its checksum no longer fits
    yield saved(NOISE, exif=b"Exif\0\0nonsense")


def test_large_or_broken_metadata_costs_no_pixel():
    assert [load_image(content).tobytes() == NOISE.tobytes() for content in odd_pngs()] == [True] * 4
    whole = saved(NOISE, "JPEG")
    for segment in (b"\xe1\x00\x0eExif\0\0II*\0\xff\xff", b"\xe2\x00\x0eICC_PROFILE\0", b"\xe0\x00\x06JFIF"):
        assert load_image(whole[:2] + b"\xff" + segment + whole[2:]).tobytes() == load_image(whole).tobytes()


@pytest.mark.parametrize("missing", [2, 150])
def test_a_jpeg_that_lacks_its_last_bytes_is_read(missing):
    whole, top = saved(NOISE, "JPEG"), (0, 0, 96, 48)
    assert load_image(whole[:-missing]).crop(top).tobytes() == load_image(whole).crop(top).tobytes()


def test_a_phones_heic_is_read_upright():
    image = load_image(ROOT / "tests/fixtures/turned.heic")  # red above blue, stored on its side
    assert image.size == (64, 128)
    assert image.getpixel((32, 10)) == pytest.approx((255, 0, 0), abs=12)


def test_a_name_finds_its_file_whatever_its_case_or_accents(tmp_path):
    (tmp_path / "Photos").mkdir()
    (tmp_path / "Photos/Cafe\u0301.PNG").write_bytes(plain_image())
    assert load_image(tmp_path / "photos/caf\u00e9.png").size == (40, 30)
    assert error_code(tmp_path / "photos/cafe.png") == Code.MISSING_IMAGE


def test_a_busy_server_is_asked_again_when_it_says(web, monkeypatch):
    waits, answers = [], iter([(429, b"", {"Retry-After": 4}), (503, b""), (200, plain_image())])
    monkeypatch.setattr("urllib3.util.retry.time", SimpleNamespace(time=time.time, sleep=waits.append))
    web.files = {"busy": answers.__next__, "down": lambda: (500, b"")}
    assert load_image(f"{web.url}/busy").size == (40, 30) and waits[0] == 4
    for name, tries in {"down": 4, "gone": 1}.items():
        assert error_code(f"{web.url}/{name}") == Code.MISSING_IMAGE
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
    web.files["a.png"] = plain_image()
    with endless(f"HTTP/1.1 302 Found\r\nLocation: {web.url}/a.png\r\n\r\n".encode(), b"x" * 999, 0.01) as url:
        assert load_image(url).size == (40, 30)
    monkeypatch.setattr(download, "MAX_SECONDS", 0.3)
    with endless(b"HTTP/1.1 200 OK\r\nSlow: ", b"x", 0.05) as url:
        assert error_code(url) == Code.MISSING_IMAGE


def png_header(width, height):
    def chunk(content):
        return struct.pack(">I", len(content) - 4) + content + struct.pack(">I", zlib.crc32(content))

    return (
        b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR" + struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0)) + chunk(b"IDAT")
    )


@pytest.mark.parametrize(
    ("source", "code"),
    [
        (None, Code.NO_IMAGE),
        ("no/such/file.png", Code.MISSING_IMAGE),
        (b"", Code.BROKEN_IMAGE),
        (b"<html>", Code.BROKEN_IMAGE),
        (saved(Image.effect_noise((99, 99), 50), "JPEG")[:900], Code.BROKEN_IMAGE),
        (png_header(9000, 9000), Code.IMAGE_TOO_LARGE),
        (png_header(90_000, 90_000), Code.IMAGE_TOO_LARGE),
        (42, Code.BROKEN_IMAGE),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_image_says_what_is_wrong(source, code):
    assert error_code(source) == code


def test_a_file_past_the_limit_is_refused_unread(tmp_path):
    with open(tmp_path / "big.png", "wb") as file:
        file.truncate(download.MAX_BYTES + 1)
    assert error_code(tmp_path / "big.png") == Code.IMAGE_TOO_LARGE


def test_urls_have_limits_too(web, monkeypatch):
    monkeypatch.setattr(download, "MAX_SECONDS", 0.5)
    web.files = {
        "mon été.png": plain_image(),
        "huge": lambda: (200, b"x", {"Content-Length": 10**9}),
        "cut": lambda: (200, b"x", {"Content-Length": 100}),
        "slow": lambda: time.sleep(2) or (200, plain_image()),
    }
    assert load_image(f"{web.url}/mon été.png").size == (40, 30)
    assert error_code(f"{web.url}/huge") == Code.IMAGE_TOO_LARGE
    assert {error_code(f"{web.url}/{name}") for name in ("cut", "slow", "gone")} == {Code.MISSING_IMAGE}


def test_the_crop_is_a_resize_to_256_and_its_central_224():
    image = Image.effect_mandelbrot((768, 512), (-2, -1, 1, 1), 50).convert("RGB")
    crop = tiny_model(image_size=224)[1].crop
    expected = image.resize((384, 256), Image.Resampling.BILINEAR).crop((80, 16, 304, 240))
    assert ImageChops.difference(crop(image), expected).getbbox() is None
    assert crop(Image.new("RGB", (1, 50_000))).size == (224, 224)


def test_augmentation_follows_its_seed_and_never_flips():
    image = Image.new("RGB", (64, 64), (40, 40, 40))
    image.paste((200, 120, 120), (32, 0, 64, 64))
    crop = tiny_model()[1].crop
    crops = [crop(image, seed) for seed in range(20)]
    assert crops[0] == crop(image, 0) and len({one.tobytes() for one in crops}) == 20
    assert all(one.getpixel((0, 9))[0] < one.getpixel((55, 9))[0] for one in crops)


def test_only_an_address_on_the_internet_is_public():
    private = "127.0.0.1 10.1.2.3 172.16.0.1 192.168.1.1 169.254.0.7 100.64.0.1 0.0.0.0 224.0.0.1 ::1 fe80::1 fd00::1"
    disguised = "::ffff:127.0.0.1 64:ff9b::a00:1 2002:7f00:1::"
    assert not any(map(download.is_public_address, f"{private} {disguised}".split()))
    assert all(map(download.is_public_address, ["93.184.216.34", "2606:2800:220:1::", "::ffff:93.184.216.34"]))


def test_a_redirect_may_not_lead_to_a_private_address(web, monkeypatch):
    web.files = {"a": lambda: (302, b"", {"Location": f"{web.url}/b"}), "b": b"secret"}
    with pytest.raises(download.PrivateAddressError):
        download.download(f"{web.url}/a", allow_private=False)
    assert not web.requests
    monkeypatch.setattr(download, "is_public_address", lambda _: not web.requests)  # only the first hop is public
    with pytest.raises(download.PrivateAddressError):
        download.download(f"{web.url}/a", allow_private=False)
    assert web.requests == [("GET", "/a")]
