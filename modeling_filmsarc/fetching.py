"""Getting a picture's file from a URL, within limits on time and size that no server can stretch."""

import ssl
import time
from concurrent.futures import Future
from functools import cache
from http.client import HTTPException
from threading import Lock, Thread
from typing import Any, NamedTuple
from urllib.error import HTTPError
from urllib.parse import quote
from urllib.request import HTTPRedirectHandler, HTTPSHandler, Request, build_opener

from .errors import InputError

MAX_IMAGE_BYTES = 50_000_000
FETCH_SECONDS = 20  # for all redirects and tries together
RETRIES = 3
_LOADING = Lock()


class Download(NamedTuple):
    content: bytes
    may_be_stored: bool


def is_url(source: object) -> bool:
    return isinstance(source, str) and source.lower().startswith(("http://", "https://"))


def check_size(size: int, name: str) -> None:
    if size > MAX_IMAGE_BYTES:
        raise InputError(f"image too large: {name} has more than {MAX_IMAGE_BYTES:,} bytes")


@cache
def trusted_roots() -> ssl.SSLContext:
    """The system's root certificates and certifi's. On macOS, the Python from python.org finds none of its own."""
    context = ssl.create_default_context()
    try:
        import certifi
    except ImportError:  # a checkpoint's code may run without this package's requirements
        return context
    context.load_verify_locations(certifi.where())
    return context


def fetch(url: str) -> bytes:
    return download(url).content


def download(url: str) -> Download:
    """A socket's timeout starts anew with every byte, so the download has a thread that can be left behind."""
    deadline, content = time.monotonic() + FETCH_SECONDS, Future[Download]()

    def run() -> None:
        try:
            content.set_result(_with_retries(url, deadline))
        except Exception as error:
            content.set_exception(error)

    Thread(target=run, daemon=True).start()
    try:
        return content.result(FETCH_SECONDS)
    except InputError:
        raise
    except (OSError, ValueError, HTTPException) as error:
        raise InputError(f"missing image: {url}: {str(error) or 'timed out'}") from None


def _with_retries(url: str, deadline: float) -> Download:
    """urllib3 decides when to try again. Its own client would read a redirect's or an error's body, however large."""
    try:
        from urllib3 import HTTPResponse, Retry
        from urllib3.exceptions import HTTPError as GivenUp
    except ImportError:  # a checkpoint's code may run without this package's requirements
        return _get(url, deadline)
    retry = Retry(RETRIES, status_forcelist=[429, *range(500, 600)], backoff_factor=0.25)
    while True:
        try:
            return _get(url, deadline)
        except HTTPError as error:
            error.close()
            answer = HTTPResponse(status=error.code, headers=dict(error.headers))
            try:
                retry = retry.increment("GET", url, answer)
                wait = retry.get_retry_after(answer) or retry.get_backoff_time()
            except GivenUp:
                raise error from None
            if error.code not in retry.status_forcelist or time.monotonic() + wait > deadline:
                raise
            time.sleep(wait)


class _Redirects(HTTPRedirectHandler):
    def redirect_request(self, req: Request, fp: Any, *rest: Any) -> Request | None:
        fp.close()  # or its body would be read
        return super().redirect_request(req, fp, *rest) if is_url(rest[-1]) else None


def _get(url: str, deadline: float) -> Download:
    request = Request(quote(url, safe="%/:=&?~#+!$,;'@()*[]"), headers={"User-Agent": "filmsarc"})
    data = bytearray()
    with _LOADING:  # or each of the first downloads would read the certificates for itself
        opener = build_opener(_Redirects, HTTPSHandler(context=trusted_roots()))
    with opener.open(request, timeout=FETCH_SECONDS) as response:
        check_size(response.length or 0, url)
        while chunk := response.read1(1 << 16):
            data += chunk
            check_size(len(data), url)
            if time.monotonic() > deadline:
                raise TimeoutError
        if response.length:
            raise ConnectionError("the download was cut short")
    return Download(bytes(data), "no-store" not in ",".join(response.headers.get_all("Cache-Control", [])).lower())
