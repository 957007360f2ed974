"""The images of a table: parsing their cells, downloading their URLs, and checking that they open."""

import io
import logging
import os
import re
import sqlite3
from collections.abc import Generator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from tempfile import mkdtemp
from typing import Any
from urllib.parse import urlparse
from urllib.request import url2pathname

import diskcache
from PIL import Image
from tqdm.auto import tqdm

from ..download import is_url
from ..encoding import map_in_threads
from ..errors import ArgumentError, Code, ImageError
from ..images import MAX_IMAGES, download_image, load_image, make_collage, read_image_size
from ..post import Post
from .cells import is_blank, is_null, parse_json, parse_list
from .excel import LinkCell
from .files import cache_folder, scratch_folder, sha256

logger = logging.getLogger(__name__)

DOWNLOAD_THREADS, DECODE_THREADS = 16, 8
CACHE_LIMIT_VARIABLE = "FILMSARC_PICTURE_CACHE_MB"
_IMAGE_KEYS = ("bytes", "path", "fullsize", "media_url_https", "preview_image_url", "url", "src")  # the first counts
_BETWEEN_URLS = re.compile(r"(?<![\s,;|])[\s,;|]+(?=https?://)", re.IGNORECASE)
_BETWEEN_FILES = re.compile(r"(?:(?<=\.(?:png|jpg|gif))|(?<=\.(?:jpeg|webp|heic)))[,;|\n]\s*", re.IGNORECASE)


def parse_image_cell(cell: Any) -> list[str | bytes]:
    """Return the paths, URLs and file contents in a cell."""
    cell = parse_json(parse_list(cell.target if isinstance(cell, LinkCell) else cell))
    if isinstance(cell, list):
        return [image for item in cell for image in parse_image_cell(item)]
    if isinstance(cell, Mapping):
        return _parse_image_object(cell)
    if isinstance(cell, Image.Image):
        return [encode_image(load_image(cell), "PNG")]
    if isinstance(cell, bytes):
        return [cell]
    if is_null(cell):
        return []
    text = str(cell).strip()
    if is_url(text):
        return list(_BETWEEN_URLS.split(text))
    names = _BETWEEN_FILES.split(text)
    names = [url2pathname(urlparse(name).path) if name.lower().startswith("file:") else name for name in names]
    return [name.replace("\\", "/").replace("\0", "") for name in names if name]  # a Windows path works anywhere


def download_images(posts: list[Post], folder: Path) -> Generator[Post, None, None]:
    """Replace each post's URLs with files in `folder`, and yield the post while later downloads go on."""
    urls = [(url, post.allow_private_urls) for post in posts if not post.error for url in _urls(post)]
    pool = ThreadPoolExecutor(DOWNLOAD_THREADS)
    try:
        cache = _open_cache(cache_folder("images"), _cache_limit()) if urls else None
        downloads = {key: pool.submit(_download, *key, folder, cache) for key in dict.fromkeys(urls)}
        for post in posts:
            if _urls(post) and not post.error:
                futures = {url: downloads[url, post.allow_private_urls] for url in _urls(post)}
                failed = {url for url, future in futures.items() if isinstance(future.exception(), ImageError)}
                kept = [image for image in post.images if image not in failed]
                post.images = [futures[image].result() if image in futures else image for image in kept]
                for url in sorted(failed):
                    post.record_image_error(futures[url].exception())  # type: ignore[arg-type]
            yield post
    finally:
        pool.shutdown(cancel_futures=True)


def check_images(posts: list[Post], needs_image: bool = False) -> None:
    """Give each post one local image that opens, or record why not. The files last until this process ends."""
    folder = Path(mkdtemp(dir=scratch_folder()))

    def check(post: Post) -> None:
        opened, errors = {}, []
        for source in post.images[:MAX_IMAGES] or [None] * needs_image:
            try:
                # A truncated file looks fine until it is decoded.
                opened[source] = load_image(source, min_side=512 if len(post.images) > 1 else 1)
            except ImageError as error:
                errors.append(error)
        post.images = list(opened)
        if len(opened) > 1:
            collage = encode_image(make_collage(list(opened.values())), "JPEG", quality=95)
            post.image = str(folder / sha256(collage))
            Path(post.image).write_bytes(collage)
        post.allow_missing_images &= bool(opened) or not needs_image
        for failure in errors:
            post.record_image_error(failure)

    usable = [post for post in posts if not post.error and (post.images or needs_image)]
    progress: dict[str, Any] = {"total": len(usable), "leave": False, "delay": 1, "disable": None}
    local = [post for post in tqdm(download_images(usable, folder), "Downloading images", **progress) if not post.error]
    list(tqdm(map_in_threads(check, local, DECODE_THREADS), "Checking images", **progress))


def make_thumbnail(source: str | bytes, side: int) -> Image.Image:
    """Keep only the pixels, since a photo's metadata may say where it was taken."""
    image = load_image(source, min_side=side)
    image.thumbnail((side, side))
    image.info = {}
    return image


def encode_image(image: Image.Image, image_format: str, **options: Any) -> bytes:
    file = io.BytesIO()
    image.save(file, image_format, **options)
    return file.getvalue()


def _parse_image_object(cell: Mapping[str, Any]) -> list[str | bytes]:
    filled = {key: value for key, value in cell.items() if not is_blank(value)}
    if key := next((key for key in _IMAGE_KEYS if key in filled), None):
        return parse_image_cell(filled[key])
    children = [item for value in filled.values() for item in (value if isinstance(value, list) else [value])]
    images = parse_image_cell([child for child in children if isinstance(child, Mapping)])
    if filled and not images:
        raise ImageError(Code.MISSING_IMAGE, f"the cell has {', '.join(filled)[:200]}, and no path, URL or bytes")
    return images


def _urls(post: Post) -> list[str]:
    return [image for image in post.images[:MAX_IMAGES] if is_url(image)]


def _download(url: str, allow_private: bool, folder: Path, cache: Any) -> str:
    """Download an image through the cache, and return its path. Failures of the cache are ignored."""
    key = sha256(f"{allow_private} {url}".encode(errors="replace"))
    content, checksum = b"", None
    with suppress(Exception):
        content, checksum = cache.get(key, b"", tag=True)
    if sha256(content) != checksum:
        content, is_cacheable = download_image(url, allow_private)
        read_image_size(content, name=url)  # an error page must not stay in the cache
        if is_cacheable:
            with suppress(Exception):
                cache.set(key, content, tag=sha256(content))
    path = folder / key / (re.sub(r"[^\w.-]", "_", urlparse(url).path.rpartition("/")[2])[-80:].lstrip(".") or "image")
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(content)
    return str(path)


def _cache_limit() -> int:
    megabytes = os.environ.get(CACHE_LIMIT_VARIABLE, "").strip() or "2000"
    if not megabytes.isdecimal():
        raise ArgumentError(f"{CACHE_LIMIT_VARIABLE} must be a whole number of megabytes, not {megabytes!r}.")
    return int(megabytes) * 1_000_000


@lru_cache(1)
def _open_cache(folder: Path, limit: int) -> Any:
    with suppress(OSError, sqlite3.Error):
        options = {"size_limit": limit, "eviction_policy": "least-recently-used", "cull_limit": 2}
        return diskcache.Cache(folder, **options) if limit else None
    return None
