"""Downloading a URL, within limits on time and size, and optionally from public addresses only."""

import ipaddress
import socket
import ssl
import time
from concurrent.futures import Future
from functools import cache
from threading import Thread
from typing import Any, NamedTuple
from urllib.parse import urljoin, urlsplit
from urllib.request import getproxies, proxy_bypass

from .errors import InputError, LimitError, NetworkError, first_line, require

MAX_BYTES = 50_000_000
MAX_SECONDS = 20  # for all redirects and retries together
MAX_REDIRECTS = 10
RETRIES = 3
_NAT64 = ipaddress.ip_network("64:ff9b::/96")


class PrivateAddressError(NetworkError):
    """A link that a stranger wrote leads to this machine or its network."""


class Download(NamedTuple):
    content: bytes
    is_cacheable: bool


def is_url(source: object) -> bool:
    return isinstance(source, str) and source.lower().startswith(("http://", "https://"))


def is_public_address(address: str) -> bool:
    """Whether an IP address is on the internet, and not loopback, private, link-local or otherwise reserved."""
    ip: Any = ipaddress.ip_address(address)
    if ip.version == 6:
        ip = ipaddress.IPv4Address(int(ip) % 2**32) if ip in _NAT64 else ip.ipv4_mapped or ip.sixtofour or ip
    return ip.is_global and not ip.is_multicast


def download(url: str, allow_private: bool = True, seconds: float | None = None) -> Download:
    """Download a URL. A socket's timeout restarts with every byte, so the work runs in a thread that we can abandon."""
    seconds = seconds or MAX_SECONDS
    result: Future[Download] = Future()

    def run() -> None:
        try:
            result.set_result(_follow_redirects(url, allow_private, time.monotonic() + seconds))
        except Exception as error:
            result.set_exception(error)

    Thread(target=run, daemon=True).start()
    try:
        return result.result(seconds)
    except InputError:
        raise
    except Exception as error:  # from urllib3, ssl or the socket
        raise NetworkError(first_line(getattr(error, "reason", None) or error)) from None


def _follow_redirects(url: str, allow_private: bool, deadline: float) -> Download:
    """Download a URL, following its redirects one at a time so that each hop is checked."""
    for _ in range(MAX_REDIRECTS):
        with _request(url, allow_private, deadline) as response:
            location = response.get_redirect_location()
            if not location:
                return _read(response, deadline)
        url = urljoin(url, location)
    raise NetworkError("too many redirects")


def _request(url: str, allow_private: bool, deadline: float) -> Any:
    urllib3 = require("urllib3", "Downloading an image")
    parts = urllib3.util.parse_url(url)
    if not (is_url(url) and parts.host):
        raise NetworkError("not an http or https address")
    if not allow_private:
        for *_, address in socket.getaddrinfo(parts.host.strip("[]"), None):
            _check_address(address[0])

    proxy = None if proxy_bypass(urlsplit(url).netloc) else getproxies().get(parts.scheme)
    if proxy:
        login = urllib3.make_headers(proxy_basic_auth=urllib3.util.parse_url(proxy).auth)
        manager = urllib3.ProxyManager(proxy, proxy_headers=login, ssl_context=_ssl_context())
    else:
        manager = urllib3.PoolManager(ssl_context=_ssl_context())
    pool = manager.connection_from_url(url)
    if not (allow_private or proxy):
        pool.ConnectionCls = _public_only(pool.ConnectionCls)

    busy = [429, *range(500, 600)]
    retries = urllib3.Retry(
        RETRIES, connect=0, read=0, status_forcelist=busy, backoff_factor=0.25, retry_after_max=5, raise_on_status=False
    )
    options = {"redirect": False, "preload_content": False, "timeout": deadline - time.monotonic()}
    return manager.request("GET", url, headers={"User-Agent": "filmsarc"}, retries=retries, **options)


def _read(response: Any, deadline: float) -> Download:
    if response.status != 200:
        raise NetworkError(f"HTTP {response.status} {response.reason}")
    content = bytearray()
    while len(content) + (response.length_remaining or 0) <= MAX_BYTES:
        if time.monotonic() > deadline:
            raise TimeoutError
        block = response.read1(1 << 16)
        if not block:
            return Download(bytes(content), "no-store" not in response.headers.get("Cache-Control", "").lower())
        content += block
    raise LimitError(f"more than {MAX_BYTES:,} bytes")


def _check_address(address: Any) -> None:
    if not is_public_address(address):
        raise PrivateAddressError("it leads to a private address")


@cache
def _public_only(connection_class: Any) -> type:
    """Check the address that is really connected to, since a name may resolve differently the second time."""

    class PublicConnection(connection_class):
        def _new_conn(self) -> socket.socket:
            connection = super()._new_conn()
            _check_address(connection.getpeername()[0])
            return connection

    return PublicConnection


@cache
def _ssl_context() -> ssl.SSLContext:
    """Trust the system's certificates and certifi's. On macOS, the Python from python.org has none of its own."""
    context = ssl.create_default_context()
    context.load_verify_locations(require("certifi", "Downloading an image").where())
    return context
