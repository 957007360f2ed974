"""What the HTTP API and the web app share: the address to listen on, a body's limits, and clients that leave."""

import asyncio
import ipaddress
import socket
from collections.abc import AsyncIterator, Coroutine
from typing import Any, TypeVar

from fastapi import HTTPException, Request
from starlette.requests import ClientDisconnect

from ..errors import NetworkError

STALL_SECONDS = 15
T = TypeVar("T")


def listen(host: str, port: int) -> socket.socket:
    try:
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        listener = socket.create_server(address, family=family)
    except OSError as error:
        text = f"Cannot listen on {host}, port {port}: {error.strerror}."
        raise NetworkError(text, "Choose another with {port} or {host}.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or each body would wait 40 ms behind its headers
    return listener


def is_loopback(host: str | None) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return False


async def stream_body(request: Request, max_bytes: int) -> AsyncIterator[bytes]:
    """Refuse a body that announces too many bytes before reading any, and give up on one that stalls."""
    too_large = HTTPException(413, f"The limit is {max_bytes // 1_000_000} MB. Send something smaller.")
    if int(request.headers.get("content-length", 0)) > max_bytes:
        raise too_large
    stream, size = request.stream(), 0
    try:
        while block := await asyncio.wait_for(anext(stream), STALL_SECONDS):  # the last block is empty
            size += len(block)
            if size > max_bytes:
                raise too_large
            yield block
    except TimeoutError:
        raise HTTPException(408, f"Nothing was sent for {STALL_SECONDS} seconds.", {"Connection": "close"}) from None


async def while_connected(request: Request, work: Coroutine[Any, Any, T]) -> T:
    """Cancel the work if the client leaves. The body must have been read, so that no other message can arrive."""
    task, disconnect = asyncio.create_task(work), asyncio.ensure_future(request.receive())
    try:
        await asyncio.wait((task, disconnect), return_when=asyncio.FIRST_COMPLETED)
        if not task.done():
            raise ClientDisconnect
        return task.result()
    finally:
        task.cancel()
        disconnect.cancel()
