"""A read that is too slow, in a large store, for a pass to wait for it or to repeat it each time."""

import asyncio
import time
from collections.abc import Callable
from typing import Generic, TypeVar

from splitvane.store.database import Connection, Store

T = TypeVar("T")

CORE_SHARE = 0.01
LONGEST_REST_SECONDS = 600
PATIENCE_SECONDS = 0.1


class PacedRead(Generic[T]):
    """One runs at a time, in the background, with a rest after it that bounds its share of a core."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._running: asyncio.Task[T] | None = None
        self._finished: asyncio.Task[T] | None = None
        self._settings: object = None
        self._last_took = self._rests_until = 0.0

    async def latest(self, query: Callable[[Connection], T], settings: object, *, fresh: bool) -> T | None:
        """The last result under these settings, or None while there is none. If that read failed, so does this."""
        if fresh and self._running:
            await asyncio.wait([self._running])
        if settings != self._settings:
            self._finished, self._settings = None, settings
        if not self._running and (fresh or not self._finished or time.monotonic() >= self._rests_until):
            self._running = running = asyncio.create_task(self._store.read(query))
            began = time.monotonic()
            running.add_done_callback(lambda _: self._finish(settings, began))
            await asyncio.wait([running], timeout=None if fresh else PATIENCE_SECONDS)
        return self._finished.result() if self._finished else None

    def _finish(self, settings: object, began: float) -> None:
        self._finished, self._running = self._running if settings == self._settings else None, None
        # One slow read, such as the first, says nothing of the next.
        took, self._last_took = min(spent := time.monotonic() - began, self._last_took), spent
        self._rests_until = time.monotonic() + min(took / CORE_SHARE, LONGEST_REST_SECONDS)
