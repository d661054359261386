"""Hands the plan down to workers, and hears from each replica how it is doing."""

import asyncio
import math
import socket
import sqlite3
import time
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, closing, suppress
from typing import TYPE_CHECKING, Self

import structlog
from aiohttp import web

from splitvane.bus import planfile, readiness
from splitvane.bus.journal import Journal
from splitvane.bus.status import FolderStatus, read_status
from splitvane.bus.workers import plan_versions
from splitvane.errors import UserError
from splitvane.hub.api.web import route
from splitvane.hub.context import Hub
from splitvane.hub.control.replicas import LOCAL, Replicas, Rollout
from splitvane.routes import NOT_READY, Ready
from splitvane.waiting import at_most

if TYPE_CHECKING:
    from splitvane.bus.stream import Stream

log = structlog.get_logger()

PUBLISH_SECONDS = 1.0
CONFIRM_SECONDS = 8.0
"""How long a control waits for every worker to serve its plan."""
CONFIRM_POLL_SECONDS = 0.1
LISTEN_SECONDS = 3.0
"""Within this long of Redis's return, every replica that can reach it has posted its status."""
OUTDATED_SECONDS = 30.0
"""A worker that lacks the plan for this long is an alert."""


class PlanPublisher:
    """Open it as an async context before `run`. It always serves the hub's own folder, and Redis where that is set."""

    def __init__(self, hub: Hub) -> None:
        self._hub = hub
        self.has_workers = False
        """Whether this same `serve` also serves `listen`."""
        self._plans = planfile.PlanFile(hub.config.data)
        self._stream: Stream | None = None
        self._leased = False
        self._replicas = Replicas(hub.config.data)
        self._opened: AsyncExitStack | None = None
        self._redis_problem: str | None = None
        self._listening_since: float | None = None
        self._behind_since: dict[str, float] = {}
        self._syncing = asyncio.Lock()

    @property
    def leased_stream(self) -> "Stream | None":
        """Redis, while this hub is the one that may use it."""
        return self._stream if self._leased else None

    async def __aenter__(self) -> Self:
        config = self._hub.config
        async with AsyncExitStack() as opening:
            self._journal = opening.enter_context(closing(Journal(config.data, config.journal.max_bytes)))
            if config.redis:
                self._replicas.load()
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
        assert self._opened
        async with self._opened:
            if stream := self.leased_stream:
                with suppress(UserError):
                    await stream.give_up_lease(self._name)

    async def run(self) -> None:
        """Work until cancelled."""
        async with asyncio.TaskGroup() as jobs:
            jobs.create_task(self._keep_current("plan", self._sync_folder))
            jobs.create_task(self._hub.repeat("rollout", self._watch_rollout))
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

    async def confirm(self) -> Rollout:
        """Wait for every worker to serve the present plan, and say which do and which do not."""
        deadline = time.monotonic() + CONFIRM_SECONDS
        while self._opened:
            with suppress(OSError, UserError, sqlite3.Error):
                await self._sync_folder()
            if stream := self._stream:
                with suppress(UserError, OSError):
                    await self._sync_stream(stream)
            rollout = await self._rollout()
            if not rollout.behind or time.monotonic() > deadline:
                return rollout
            await asyncio.sleep(CONFIRM_POLL_SECONDS)
        return Rollout()

    async def _rollout(self) -> Rollout:
        config, plan = self._hub.config, self._hub.control.plan
        rollout = self._replicas.rollout(plan)
        if self._stream and time.monotonic() - (self._listening_since or math.inf) < LISTEN_SECONDS:
            rollout.behind["Redis"] = self._redis_problem or "has only just answered, so replicas may be unheard"
        if self._serves_folder and not plan_versions(config.data):
            if self._plans.read() != plan:
                rollout.behind[LOCAL] = f"has an earlier plan, as {config.data} cannot be written"
            elif await readiness.is_listening(config.listen_address):
                rollout.behind[config.listen] = f"has workers that do not use {config.data}. Restart them"
        return rollout

    @property
    def _serves_folder(self) -> bool:
        return self.has_workers or not self._stream

    async def _sync_folder(self) -> None:
        try:
            self._plans.write(planfile.encode(self._hub.control.plan))
        finally:
            if self._serves_folder:
                self._replicas.hear({LOCAL: await read_status(self._journal, self._plans.read())})
            self._hub.replicas = self._replicas.live()

    async def _watch_rollout(self) -> float:
        now, behind = time.monotonic(), (await self._rollout()).behind
        behind.pop("Redis", None)
        self._behind_since = {name: self._behind_since.get(name, now) for name in behind}
        self._hub.outdated = {
            name: behind[name] for name in behind if now - self._behind_since[name] >= OUTDATED_SECONDS
        }
        return PUBLISH_SECONDS

    async def _sync_stream(self, stream: "Stream") -> None:
        async with self._syncing:
            try:
                await self._publish(stream)
                self._replicas.hear(await stream.take_statuses())
            except UserError as error:
                self._listening_since, self._redis_problem = None, f"cannot carry the plan. {str(error).rstrip('.')}"
                raise
            self._listening_since, self._redis_problem = self._listening_since or time.monotonic(), None
            if time.monotonic() - self._listening_since >= LISTEN_SECONDS:
                self._replicas.forget_silent()
            self._replicas.save()

    async def _publish(self, stream: "Stream") -> None:
        control, holder = self._hub.control, None
        try:
            holder = await stream.lease(self._name)
        finally:
            self._leased = holder == self._name
        if not self._leased:
            raise UserError(f"Another hub, {holder}, has the stream. This one stands by. Stop one of them.")
        if (other := await stream.other_plan(planfile.encode(control.plan))) is not None:
            if other and (cached := planfile.decode(other)):
                await control.recover(cached)
            await stream.publish(planfile.encode(control.plan))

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
    async def _list_replicas(self) -> dict[str, FolderStatus]:
        """The plan and journal of each replica that has been heard from in the last ten seconds."""
        return self._hub.replicas
