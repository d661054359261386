"""Takes records from the bus into the store, and hands the plan down."""

import asyncio
import socket
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AsyncExitStack, closing, suppress
from typing import TYPE_CHECKING, Self

import duckdb
import structlog
from aiohttp import web

from splitvane.bus import planfile, readiness
from splitvane.bus.journal import ROW_BYTES, Journal
from splitvane.bus.status import Status, read_status
from splitvane.errors import UserError
from splitvane.hub.api.web import reply
from splitvane.hub.context import Hub
from splitvane.pricing import Prices
from splitvane.records import Delivery
from splitvane.store.ingest import ingest
from splitvane.waiting import at_most

if TYPE_CHECKING:
    from splitvane.bus.stream import Stream

log = structlog.get_logger()

GATHER_SECONDS = 1.0
"""A transaction costs the same for one delivery as for many, so they are left to gather."""
GATHER_BYTES = 8 * 2**20
GATHER_ENTRIES = 24
BACKLOG_BYTES = 2 * 2**20
BACKLOG_SECONDS = 0.05
ANNOUNCE_SECONDS = 1.0
CHECKPOINT_SECONDS = 60.0
DRAIN_SECONDS = 20.0
REPLICA_SECONDS = 10.0
"""How long a replica stays listed after its last status."""
LOCAL = "local"


class Ingest:
    """Open it as an async context before `run`. It always serves the hub's own folder, and Redis where that is set."""

    def __init__(self, hub: Hub) -> None:
        self._hub = hub
        self.has_workers = False
        """Whether this same `serve` also serves `listen`."""
        self._plans = planfile.PlanFile(hub.config.data)
        self._stream: Stream | None = None
        self._leased = False
        self._backlog_at = 0.0
        self._heard: dict[str, tuple[float, Status]] = {}
        self._prices = Prices(hub.config.prices)
        self._opened: AsyncExitStack | None = None

    async def __aenter__(self) -> Self:
        config = self._hub.config
        async with AsyncExitStack() as opening:
            self._journal = opening.enter_context(closing(Journal(config.data, config.journal.max_bytes)))
            if config.redis:
                await self._join(opening)
            self._plans.write(planfile.encode(self._hub.control.plan))
            self._opened = opening.pop_all()
        return self

    async def _join(self, opening: AsyncExitStack) -> None:
        # Importing redis takes a tenth of a second, which one machine need not spend.
        from splitvane.bus.stream import Stream, StreamError

        self._stream = stream = Stream(self._hub.config)
        opening.push_async_callback(stream.aclose)
        # Only one process can have this file open, so a lease in this name was left by a hub that has died.
        self._name = f"{socket.gethostname()}:{self._hub.store.path.resolve()}#{self._hub.store.id}"
        try:
            await stream.wait_for_lease(self._name)
            await self._announce(stream)
        except StreamError as error:
            log.warning("redis_down", cause=str(error), hint="The hub keeps trying, and is not ready meanwhile.")

    async def __aexit__(self, *_: object) -> None:
        """Store what is left, and leave the bus."""
        assert self._opened
        async with self._opened:
            await self.drain()
            if self._stream and self._leased:
                with suppress(UserError):
                    await self._stream.give_up_lease(self._name)

    def routes(self) -> list[web.AbstractRouteDef]:
        return [web.get("/-/ready", self._ready), web.get("/api/replicas", self._replicas)]

    async def run(self) -> None:
        """Work until cancelled."""
        async with asyncio.TaskGroup() as jobs:
            jobs.create_task(self._hub.repeat("ingest", self._ingest_folder))
            jobs.create_task(self._hub.repeat("checkpoint", self._checkpoint, CHECKPOINT_SECONDS))
            jobs.create_task(self._keep_current("plan", self._tend_folder))
            if stream := self._stream:
                jobs.create_task(self._keep_current("lease", lambda: self._tend_stream(stream)))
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
        marks = await self._hub.store.write(ingest, deliveries, self._prices)
        return {each.journal: marks[each.journal] for each in deliveries if each.journal in marks}

    async def _checkpoint(self) -> float:
        await self._hub.store.checkpoint()
        return CHECKPOINT_SECONDS

    async def _ingest_folder(self) -> float:
        deliveries, _ = await self._journal.run(self._journal.pending, GATHER_BYTES)
        await self._journal.run(self._journal.release, await self._store(deliveries))
        return 0 if _size(deliveries) >= GATHER_BYTES else GATHER_SECONDS

    async def _ingest_stream(self) -> float:
        if not (self._stream and self._leased):
            return GATHER_SECONDS
        entries, deliveries = await self._stream.receive(GATHER_ENTRIES)
        if entries:
            await self._stream.acknowledge(entries, await self._store(deliveries))
        if _size(deliveries) >= BACKLOG_BYTES:
            self._backlog_at = time.monotonic()
        if len(entries) == GATHER_ENTRIES or _size(deliveries) >= GATHER_BYTES:
            return 0
        # A replica that is behind sends more as soon as it sees the marks.
        return BACKLOG_SECONDS if time.monotonic() - self._backlog_at < GATHER_SECONDS else GATHER_SECONDS

    async def _tend_folder(self) -> None:
        self._plans.write(planfile.encode(self._hub.control.plan))
        now = time.monotonic()
        if self.has_workers or not self._stream:
            self._heard[LOCAL] = now, await read_status(self._journal, self._hub.control.plan)
        self._heard = {name: heard for name, heard in self._heard.items() if now - heard[0] < REPLICA_SECONDS}
        self._hub.replicas = {name: status for name, (_, status) in self._heard.items()}

    async def _tend_stream(self, stream: "Stream") -> None:
        await self._announce(stream)
        for name, status in (await stream.take_statuses()).items():
            self._heard[name] = time.monotonic(), status

    async def _keep_current(self, job: str, tend: Callable[[], Awaitable[None]]) -> None:
        """Call `tend` on a timer, and at once when the plan changes."""
        changed = asyncio.Event()
        self._hub.control.listeners.append(changed.set)

        async def step() -> float:
            changed.clear()
            await tend()
            await at_most(ANNOUNCE_SECONDS, changed.wait())
            return 0

        await self._hub.repeat(job, step)

    async def _announce(self, stream: "Stream") -> None:
        try:
            if (holder := await stream.lease(self._name)) != self._name:
                raise UserError(f"Another hub, {holder}, has the stream. This one stands by. Stop one of them.")
            await stream.publish(planfile.encode(self._hub.control.plan))
        except UserError:
            self._leased = False
            raise
        self._leased = True

    async def _ready(self, _request: web.Request) -> web.Response:
        """200 once `listen` serves under a plan or, on a hub by itself, once replicas can get the plan."""
        problem = None
        if self.has_workers:
            problem = await readiness.listen_problem(self._hub.config.listen_address)
        elif self._stream and not self._leased:
            problem = "Redis is down, or another hub has the stream."
        return readiness.answer(problem)

    async def _replicas(self, _request: web.Request) -> web.Response:
        """The plan and journal of each replica that has been heard from in the last ten seconds."""
        return reply(self._hub.replicas)


def _size(deliveries: Sequence[Delivery]) -> int:
    return sum(len(each.payload) + ROW_BYTES for each in deliveries)
