"""Takes records from the folder's journal and from Redis into the store."""

import asyncio
import time
from collections.abc import Sequence
from contextlib import closing, suppress
from typing import Self

import duckdb
import structlog

from splitvane.bus.journal import ROW_BYTES, Journal
from splitvane.errors import UserError
from splitvane.hub.context import Hub, is_large
from splitvane.hub.control.publisher import PlanPublisher
from splitvane.pricing import Prices
from splitvane.records import Delivery
from splitvane.store.ingest import ingest

log = structlog.get_logger()

GATHER_SECONDS = 1.0
"""A transaction costs the same for one delivery as for many, so they are left to gather."""
LARGE_STORE_GATHER_SECONDS = 10.0
"""Verdicts are no later for it, since each pass first takes what has gathered."""
GATHER_BYTES = 8 * 2**20
GATHER_ENTRIES = 24
BACKLOG_BYTES = 2 * 2**20
BACKLOG_SECONDS = 0.05
CHECKPOINT_SECONDS = 60.0
DRAIN_SECONDS = 20.0


class Ingest:
    """Open it as an async context before `run`. It reads Redis only while the publisher holds the lease."""

    def __init__(self, hub: Hub, publisher: PlanPublisher) -> None:
        self._hub, self._publisher = hub, publisher
        self._backlog_at = 0.0
        self._prices = Prices(hub.config.prices)
        self._opened = False

    async def __aenter__(self) -> Self:
        self._journal, self._opened = Journal(self._hub.config.data, self._hub.config.journal.max_bytes), True
        return self

    async def __aexit__(self, *_: object) -> None:
        """Store what is left."""
        with closing(self._journal):
            await self.drain()

    async def run(self) -> None:
        """Work until cancelled."""
        async with asyncio.TaskGroup() as jobs:
            jobs.create_task(self._hub.repeat("ingest", self._ingest_folder))
            jobs.create_task(self._hub.repeat("checkpoint", self._checkpoint, CHECKPOINT_SECONDS))
            if self._hub.config.redis:
                jobs.create_task(self._hub.repeat("stream", self._ingest_stream))

    async def drain(self) -> None:
        """Store and scrub what the folder's journal and the stream hold now."""
        if not self._opened:
            return
        deadline = time.monotonic() + DRAIN_SECONDS
        for step in (self._ingest_folder, self._ingest_stream):
            try:
                while not await step() and time.monotonic() < deadline:
                    pass
            except UserError as error:
                log.warning("journal_not_drained", problem=str(error))

    async def catch_up(self) -> None:
        """Store what has gathered in the folder's journal now, for a reader who waits. The loop tells of failures."""
        if self._opened:
            with suppress(UserError, duckdb.Error):
                await self._ingest_folder()

    async def _store(self, deliveries: Sequence[Delivery]) -> dict[str, int]:
        """Commit deliveries, and return the marks of their journals."""
        if not deliveries:
            return {}
        if self._prices.overrides is not self._hub.config.prices:
            self._prices = Prices(self._hub.config.prices)
        marks = await self._hub.store.write(ingest, deliveries, self._prices, self._hub.now())
        return {each.journal: marks[each.journal] for each in deliveries if each.journal in marks}

    async def _checkpoint(self) -> float:
        await self._hub.store.checkpoint()
        return CHECKPOINT_SECONDS

    async def _ingest_folder(self) -> float:
        deliveries, _ = await self._journal.run(self._journal.pending, GATHER_BYTES)
        await self._journal.run(self._journal.release, await self._store(deliveries))
        if _size(deliveries) >= GATHER_BYTES:
            return 0
        return LARGE_STORE_GATHER_SECONDS if is_large(self._hub.report) else GATHER_SECONDS

    async def _ingest_stream(self) -> float:
        if not (stream := self._publisher.leased_stream):
            return GATHER_SECONDS
        entries, deliveries = await stream.receive(GATHER_ENTRIES, GATHER_BYTES)
        if entries:
            await stream.acknowledge(entries, await self._store(deliveries))
        if _size(deliveries) >= BACKLOG_BYTES:
            self._backlog_at = time.monotonic()
        if len(entries) == GATHER_ENTRIES or _size(deliveries) >= GATHER_BYTES:
            return 0
        # A replica that is behind sends more as soon as it sees the marks.
        return BACKLOG_SECONDS if time.monotonic() - self._backlog_at < GATHER_SECONDS else GATHER_SECONDS


def _size(deliveries: Sequence[Delivery]) -> int:
    return sum(len(each.payload) + ROW_BYTES for each in deliveries)
