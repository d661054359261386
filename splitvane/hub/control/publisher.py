"""Hands the plan down to workers, and hears from each replica how it is doing."""

import asyncio
import socket
import time
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, closing, suppress
from typing import TYPE_CHECKING, Self

import structlog
from aiohttp import web

from splitvane.bus import planfile, readiness
from splitvane.bus.journal import Journal
from splitvane.bus.status import Status, read_status
from splitvane.errors import UserError
from splitvane.hub.api.web import route
from splitvane.hub.context import Hub
from splitvane.routes import NOT_READY, Ready
from splitvane.waiting import at_most

if TYPE_CHECKING:
    from splitvane.bus.stream import Stream

log = structlog.get_logger()

PUBLISH_SECONDS = 1.0
REPLICA_SECONDS = 10.0
"""How long a replica stays listed after its last status."""
LOCAL = "local"


class PlanPublisher:
    """Open it as an async context before `run`. It always serves the hub's own folder, and Redis where that is set."""

    def __init__(self, hub: Hub) -> None:
        self._hub = hub
        self.has_workers = False
        """Whether this same `serve` also serves `listen`."""
        self._plans = planfile.PlanFile(hub.config.data)
        self._stream: Stream | None = None
        self._leased = False
        self._heard: dict[str, tuple[float, Status]] = {}

    @property
    def leased_stream(self) -> "Stream | None":
        """Redis, while this hub is the one that may use it."""
        return self._stream if self._leased else None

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
            await self._publish(stream)
        except StreamError as error:
            log.warning("redis_down", cause=str(error), hint="The hub keeps trying, and is not ready meanwhile.")

    async def __aexit__(self, *_: object) -> None:
        async with self._opened:
            if stream := self.leased_stream:
                with suppress(UserError):
                    await stream.give_up_lease(self._name)

    async def run(self) -> None:
        """Work until cancelled."""
        async with asyncio.TaskGroup() as jobs:
            jobs.create_task(self._keep_current("plan", self._sync_folder))
            if stream := self._stream:
                jobs.create_task(self._keep_current("lease", lambda: self._sync_stream(stream)))

    async def _keep_current(self, job: str, sync: Callable[[], Awaitable[None]]) -> None:
        """Call `sync` on a timer, and at once when the plan changes."""
        changed = asyncio.Event()
        self._hub.control.listeners.append(changed.set)

        async def step() -> float:
            changed.clear()
            await sync()
            await at_most(PUBLISH_SECONDS, changed.wait())
            return 0

        await self._hub.repeat(job, step)

    async def _sync_folder(self) -> None:
        self._plans.write(planfile.encode(self._hub.control.plan))
        now = time.monotonic()
        if self.has_workers or not self._stream:
            self._heard[LOCAL] = now, await read_status(self._journal, self._hub.control.plan)
        self._heard = {name: heard for name, heard in self._heard.items() if now - heard[0] < REPLICA_SECONDS}
        self._hub.replicas = {name: status for name, (_, status) in self._heard.items()}

    async def _sync_stream(self, stream: "Stream") -> None:
        await self._publish(stream)
        for name, status in (await stream.take_statuses()).items():
            self._heard[name] = time.monotonic(), status

    async def _publish(self, stream: "Stream") -> None:
        try:
            if (holder := await stream.lease(self._name)) != self._name:
                raise UserError(f"Another hub, {holder}, has the stream. This one stands by. Stop one of them.")
            await stream.publish(planfile.encode(self._hub.control.plan))
        except UserError:
            self._leased = False
            raise
        self._leased = True

    @route("GET /-/ready", reply=Ready, refusals=NOT_READY)
    async def _ready(self) -> web.Response:
        """200 once `listen` serves under a plan or, on a hub by itself, once replicas can get the plan."""
        problem = None
        if self.has_workers:
            problem = await readiness.listen_problem(self._hub.config.listen_address)
        elif self._stream and not self._leased:
            problem = "Redis is down, or another hub has the stream."
        return readiness.answer(problem)

    @route("GET /api/replicas")
    async def _replicas(self) -> dict[str, Status]:
        """The plan and journal of each replica that has been heard from in the last ten seconds."""
        return self._hub.replicas
