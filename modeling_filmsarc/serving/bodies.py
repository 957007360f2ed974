"""Reading a request's body within a limit."""

from collections.abc import AsyncIterator

from fastapi import HTTPException, Request


async def blocks(request: Request, limit: int) -> AsyncIterator[bytes]:
    """A body that announces too many bytes is refused before any is read."""
    size, refusal = 0, HTTPException(413, f"The limit is {limit // 1_000_000} MB. Send something smaller.")
    if int(request.headers.get("content-length", 0)) > limit:
        raise refusal
    async for block in request.stream():
        if (size := size + len(block)) > limit:
            raise refusal
        yield block
