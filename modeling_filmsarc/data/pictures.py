"""Getting posts' pictures ready: URLs are fetched in parallel, every picture is tried, and several become one."""

import io
import logging
import time
from collections.abc import Callable, Generator, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, partial
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

from PIL import Image
from tqdm.auto import tqdm

from ..errors import InputError
from ..fetching import download, is_url
from ..images import check_image, open_image
from ..post import Post
from .cache import PictureCache, copy_of, digest, scratch_folder
from .cores import cores

logger = logging.getLogger(__name__)
FETCH_THREADS, DECODE_THREADS = 16, min(8, cores())
RETRY_AFTER = 60  # seconds for which a picture that has failed is not tried again
MAX_PICTURES = 4
TILE = 512  # two of these are the most that the writing is read at


class Fetcher:
    """Gives each post one picture that is on this machine. What has lately failed is not tried again."""

    def __init__(self) -> None:
        self.failures: dict[str | bytes, str] = {}
        self._failed_at: dict[str | bytes, float] = {}

    @cached_property
    def cache(self) -> PictureCache:
        return PictureCache()

    def localize(self, posts: list[Post], folder: Path) -> Generator[Post, None, None]:
        """Each post as soon as it is ready, while later ones are fetched. The files that it makes lie in `folder`."""
        self._failed_at = {one: at for one, at in self._failed_at.items() if time.monotonic() - at < RETRY_AFTER}
        self.failures = {picture: self.failures[picture] for picture in self._failed_at}
        wanted = dict.fromkeys(picture for post in posts for picture in _to_be_tried(post))
        fetching, decoding = ThreadPoolExecutor(FETCH_THREADS), ThreadPoolExecutor(DECODE_THREADS)
        download, tries = partial(self._download, folder), {}
        try:
            for picture in (one for one in wanted if one not in self.failures):
                if is_url(picture):
                    tries[picture] = fetching.submit(_failure, download, picture)
                else:
                    tries[picture] = decoding.submit(_failure, check_image, picture)
            for post in posts:
                for picture in (pictures := _to_be_tried(post)):
                    if picture in tries and (failure := tries.pop(picture).result()):
                        self.failures[picture], self._failed_at[picture] = failure, time.monotonic()
                if pictures:
                    self._settle(post, folder)
                yield post
        finally:
            for pool in (fetching, decoding):
                pool.shutdown(cancel_futures=True)
        if any(map(is_url, wanted)):
            self.cache.trim()

    def _download(self, folder: Path, url: str) -> None:
        if (content := self.cache.get(url)) is None:
            content, may_be_stored = download(url)
            try:
                check_image(content)  # an error page must not stay in the cache
            except InputError as error:
                raise InputError(str(error).replace("the picture", url, 1)) from None
            if may_be_stored:
                self.cache.put(url, content)
        copy_of(url, folder).write_bytes(content)

    def _settle(self, post: Post, folder: Path) -> None:
        given = post.pictures
        if len(given) > MAX_PICTURES:
            post.notes.append(f"only the first {MAX_PICTURES} of its {len(given)} pictures were read")
        given = given[:MAX_PICTURES]
        found = [str(copy_of(str(one), folder)) if is_url(one) else one for one in given if one not in self.failures]
        if len(found) > 1:
            content = collage(found)
            (path := folder / digest(content)).write_bytes(content)
            found = [str(path)]
        post.image, post.more_images = found[0] if found else None, []
        for picture in given:
            if picture in self.failures:
                post.lose_picture(self.failures[picture])


def _to_be_tried(post: Post) -> list[Any]:
    """A post's only file is not opened beforehand, unless the post can do without it."""
    is_unsure = is_url(post.image) or post.more_images or (post.image and post.may_lose_picture)
    return post.pictures[:MAX_PICTURES] if is_unsure and not post.problem else []


def localized(posts: Iterable[Post]) -> Fetcher:
    """With files that last until this process ends. The fetcher knows which pictures have failed."""
    fetcher, posts = Fetcher(), [post for post in posts if _to_be_tried(post)]
    list(_shown(fetcher.localize(posts, Path(mkdtemp(dir=scratch_folder()))), "Fetching pictures", len(posts)))
    return fetcher


def thumbnail(image: str | bytes, side: int) -> Image.Image:
    """Only the pixels: a photo's metadata may say where it was taken."""
    picture = open_image(image).copy()
    picture.thumbnail((side, side))
    return Image.frombytes("RGB", picture.size, picture.tobytes())


def check_pictures(posts: list[Post], needs_picture: bool = False) -> None:
    """Decode every picture, since a file that is cut short looks fine until then, and note what fails."""
    localized(posts)
    images = dict.fromkeys(post.image for post in posts if not post.problem and (post.image or needs_picture))
    with ThreadPoolExecutor(DECODE_THREADS) as pool:
        found = _shown(pool.map(partial(_failure, check_image), images), "Checking pictures", len(images))
        failures = dict(zip(images, found, strict=True))
    for post in posts:
        post.problem = post.problem or failures.get(post.image)
    if noted := [post for post in posts if post.notes and not post.problem]:
        first = noted[0]
        logger.warning("%s posts go on without a picture of theirs. %s: %s", len(noted), first.where, first.notes[0])


def _failure(job: Callable[[Any], Any], picture: Any) -> str | None:
    try:
        job(picture)
    except InputError as error:
        return str(error)
    return None


def _shown(items: Iterable[Any], title: str, count: int) -> Iterable[Any]:
    return tqdm(items, title, count, leave=False, delay=1, disable=None)  # None shows the bar only on a terminal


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
