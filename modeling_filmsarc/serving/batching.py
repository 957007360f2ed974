"""Joining the posts of concurrent requests into batches."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Generic, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


class Batcher(Generic[Item, Result]):
    """A batch is whatever has come while the last one ran, so a lone request never waits for company."""

    def __init__(self, run: Callable[[list[Item]], list[Result]], size: int) -> None:
        self.run, self.size = run, size
        self.waiting: list[tuple[Item, asyncio.Future[Result]]] = []
        self.worker: asyncio.Task[None] | None = None
        self.thread = ThreadPoolExecutor(1)

    async def results(self, items: list[Item]) -> list[Result]:
        futures = [asyncio.Future[Result]() for _ in items]
        self.waiting += zip(items, futures, strict=True)
        if self.worker is None or self.worker.done():
            self.worker = asyncio.create_task(self._work())
        return await asyncio.gather(*futures)

    async def _work(self) -> None:
        while self.waiting:
            batch, self.waiting = self.waiting[: self.size], self.waiting[self.size :]
            await self._settle(batch)

    async def _settle(self, batch: list[tuple[Item, asyncio.Future[Result]]]) -> None:
        """A failure reaches only the request that causes it."""
        try:
            results = await asyncio.wrap_future(self.thread.submit(self.run, [item for item, _ in batch]))
        except Exception as error:
            if len(batch) > 1:
                for one in batch:
                    await self._settle([one])
            elif not batch[0][1].done():
                batch[0][1].set_exception(error)
            return
        for (_, future), result in zip(batch, results, strict=True):
            if not future.done():
                future.set_result(result)
