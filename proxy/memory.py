"""A worker's memory budget. Each request reserves the bytes that it will hold, before it holds them."""

import asyncio

from aiohttp import web

from splitvane.proxy.offload import LARGE_BYTES, Offload

FIXED_BYTES = 250 * 2**20
"""Of a worker's memory: its code and its helper's, its queue of records, and a large body being parsed."""
REQUESTS_SHARE, HELPER_SHARE = 0.45, 0.4
"""Of the rest. What they leave is for connections, and requests that wait."""
HELPER_CODE_BYTES = 64 * 2**20
BASE_BYTES = 2**16
"""What a request costs before it holds any body: its objects, headers and connections."""
SMALL_SHARE = 0.2
"""Of the budget: kept for reservations of up to `LARGE_BYTES`, so that large requests never hold up small ones."""
WAIT_SECONDS = 5
MAX_WAITING = 128
"""Large or small, each. A request that waits holds what its socket has already delivered."""


class OverloadedError(Exception):
    """The budget had no room in time."""


class MemoryBudget:
    def __init__(self, worker_bytes: int) -> None:
        self.free_bytes = int((worker_bytes - FIXED_BYTES) * REQUESTS_SHARE)
        self.kept_for_small = int(self.free_bytes * SMALL_SHARE)
        self.waiting: dict[Reservation, tuple[int, asyncio.Future[None]]] = {}
        self.offload = Offload(HELPER_CODE_BYTES + int((worker_bytes - FIXED_BYTES) * HELPER_SHARE))

    def admit_waiting(self) -> None:
        for reservation, (size_bytes, admitted) in self.waiting.items():
            if not admitted.done() and reservation.try_resize(size_bytes):
                admitted.set_result(None)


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
