"""A worker's memory budget. Each request reserves the bytes that it will hold, before it holds them."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from aiohttp import web

T = TypeVar("T")

REQUESTS_SHARE = 0.4
"""Of a worker's memory. The rest is for its code, its queue of records, and the one large body being parsed."""
BASE_BYTES = 2**16
"""What a request costs before it holds any body: its objects, headers and connections."""
LARGE_BYTES = 2**19
"""Parsing more than this on the event loop would be felt in other callers' streams."""
SMALL_SHARE = 0.2
"""Of the budget: kept for reservations of up to `LARGE_BYTES`, so that large requests never hold up small ones."""
WAIT_SECONDS = 5
MAX_WAITING = 128
"""Large or small, each. A request that waits holds what its socket has already delivered."""


class OverloadedError(Exception):
    """The budget had no room in time."""


class MemoryBudget:
    def __init__(self, worker_bytes: int) -> None:
        self.free_bytes = int(worker_bytes * REQUESTS_SHARE)
        self.kept_for_small = int(self.free_bytes * SMALL_SHARE)
        self.waiting: dict[Reservation, tuple[int, asyncio.Future[None]]] = {}
        self._thread = ThreadPoolExecutor(1, "large")

    def run_large(self, work: Callable[..., T], *arguments: object) -> asyncio.Future[T]:
        """Work on a large body off the event loop. Parsing takes several times its size, so one goes at a time."""
        return asyncio.get_running_loop().run_in_executor(self._thread, work, *arguments)

    def admit_waiting(self) -> None:
        for reservation, (size_bytes, admitted) in self.waiting.items():
            if not admitted.done() and reservation.try_resize(size_bytes):
                admitted.set_result(None)

    def close(self) -> None:
        self._thread.shutdown(wait=False)


class Reservation:
    """One request's part of the budget. It starts empty."""

    __slots__ = ("budget", "size_bytes")

    def __init__(self, budget: MemoryBudget) -> None:
        self.budget = budget
        self.size_bytes = 0

    def try_resize(self, size_bytes: int) -> bool:
        """Shrinking always succeeds."""
        budget, growth = self.budget, size_bytes - self.size_bytes
        if growth > 0 and budget.free_bytes - growth < (budget.kept_for_small if size_bytes > LARGE_BYTES else 0):
            return False
        budget.free_bytes -= growth
        self.size_bytes = size_bytes
        if growth < 0 and budget.waiting:
            budget.admit_waiting()
        return True

    async def resize(self, size_bytes: int) -> None:
        """Wait briefly for the room if need be. Raises OverloadedError."""
        if self.try_resize(size_bytes):
            return
        waiting, is_large = self.budget.waiting, size_bytes > LARGE_BYTES
        if sum((size > LARGE_BYTES) == is_large for size, _ in waiting.values()) >= MAX_WAITING:
            raise OverloadedError
        admitted = asyncio.get_running_loop().create_future()
        waiting[self] = size_bytes, admitted
        try:
            async with asyncio.timeout(WAIT_SECONDS):
                await admitted
        except TimeoutError:
            raise OverloadedError from None
        finally:
            del waiting[self]

    def release(self) -> None:
        self.try_resize(0)


RESERVATION = web.RequestKey("reservation", Reservation)
"""Where a request to one of the proxy's own routes has its reservation, which the server releases."""
