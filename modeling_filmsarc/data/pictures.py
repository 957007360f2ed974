"""Getting posts' pictures ready: URLs are fetched once, in parallel, and every picture is tried."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from os import cpu_count
from pathlib import Path
from typing import Any

from tqdm.auto import tqdm

from ..errors import InputError
from ..fetching import fetch, is_url
from ..images import open_image
from .cache import cache_folder, digest
from .files import write_whole
from .post import Post

FETCH_THREADS = 16


class Fetcher:
    """Replaces URLs by files in the cache. A URL that has failed is not tried again by the same fetcher."""

    def __init__(self) -> None:
        self.failures: dict[str, str] = {}

    def localize(self, posts: Iterable[Post], progress: bool = False) -> None:
        remote = [(post, str(post.image)) for post in posts if not post.problem and is_url(post.image)]
        new = {url for _, url in remote if url not in self.failures and not self._path(url).exists()}
        self.failures |= _failures(self._download, new, FETCH_THREADS, "Fetching pictures" if progress else None)
        for post, url in remote:
            post.problem = self.failures.get(url)
            post.image = None if post.problem else str(self._path(url))

    def _path(self, url: str) -> Path:
        return cache_folder("fetched") / digest(url.encode(errors="replace"))

    def _download(self, url: str) -> None:
        content = fetch(url)
        try:
            open_image(content)  # an error page must not stay in the cache
        except InputError as error:
            raise InputError(str(error).replace("the picture", url, 1)) from None
        write_whole(self._path(url), content)


def check_pictures(posts: list[Post]) -> None:
    """Decode every picture, since a file that is cut short looks fine until then, and note what fails."""
    Fetcher().localize(posts, progress=True)
    images = dict.fromkeys(post.image for post in posts if not post.problem)
    failures = _failures(open_image, images, min(8, cpu_count() or 1), "Checking pictures")
    for post in posts:
        post.problem = post.problem or failures.get(post.image)


def _failures(job: Callable[[Any], Any], items: Iterable[Any], threads: int, title: str | None) -> dict[Any, str]:
    def attempt(item: Any) -> str | None:
        try:
            job(item)
        except InputError as error:
            return str(error)
        return None

    items = list(items)
    with ThreadPoolExecutor(threads) as pool:
        hidden = None if title else True  # None shows the bar only on a terminal
        results = tqdm(pool.map(attempt, items), title, len(items), leave=False, delay=1, disable=hidden)
        return {item: problem for item, problem in zip(items, results, strict=True) if problem}
