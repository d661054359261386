"""The supervisor of a proxy: the order in which it starts, restarts and stops its workers and their hub."""

import asyncio
import signal
import socket
from collections.abc import Callable
from pathlib import Path

import structlog

from splitvane.app import preflight, restart
from splitvane.app.memory import WORKER_ALLOCATOR
from splitvane.app.restart import Handover, RestartFiles
from splitvane.app.supervisor import RETIRE, Child, Predecessor
from splitvane.config.root import Config
from splitvane.waiting import at_most

log = structlog.get_logger()

HUB_WAIT_SECONDS = 15.0
"""How long new workers wait for their hub's plan, where none is cached or their predecessors are still serving."""
CACHED_WAIT_SECONDS = 2.5
"""How long they wait while callers are waiting too, before they serve on the cached plan."""
DRAIN_SECONDS = 25.0
FLUSH_SECONDS = 15.0


class Supervision:
    """Make it inside the running loop. `stop` ends it."""

    def __init__(
        self,
        path: Path,
        config: Config,
        listener: socket.socket,
        workers: int,
        handover: Handover | None,
        stop: asyncio.Event,
        ready: Callable[[], None],
    ) -> None:
        self._path, self._config, self._listener, self._stop, self._ready = path, config, listener, stop, ready
        self._is_restart = handover is not None
        self._has_plan = preflight.has_cached_plan(config)
        self._files = RestartFiles(config)
        self._stop_seconds = config.http.shutdown_seconds + FLUSH_SECONDS
        self._predecessors = [Predecessor(*each) for each in (handover.workers if handover else ())]
        arguments, inherited = ("worker", str(listener.fileno())), [listener.fileno()]
        self._workers = [
            Child("worker", arguments, config, inherited, required=not handover, defaults=WORKER_ALLOCATOR)
            for _ in range(workers)
        ]
        self._hub: Child | None = None

    async def run(self, *, with_hub: bool) -> None:
        async with asyncio.TaskGroup() as tasks:
            for worker in self._workers:
                tasks.create_task(worker.keep())
            await (self._with_hub(tasks) if with_hub else self._as_replica(tasks))

    async def _with_hub(self, tasks: asyncio.TaskGroup) -> None:
        # With a plan to serve, a hub that cannot start is tried again, and traffic flows meanwhile.
        required = not (self._has_plan or self._is_restart)
        self._hub = hub = Child("hub", ("hub", str(self._path)), self._config, required=required)
        hub.may_begin.set()
        tasks.create_task(hub.keep())
        asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, hub.send, signal.SIGHUP)
        own_claim = preflight.hub_claim(self._config)
        if await self._serve(tasks):
            await hub.stop(DRAIN_SECONDS)
            self._become_successor()
        # The hub stays to store the last records, unless a newer one is waiting for its port and its store.
        stopping = tasks.create_task(self._stop_workers())
        while not stopping.done() and preflight.hub_claim(self._config) == own_claim:
            await asyncio.wait([stopping], timeout=restart.POLL_SECONDS)
        await hub.stop(DRAIN_SECONDS)

    async def _as_replica(self, tasks: asyncio.TaskGroup) -> None:
        # A supervisor with its own hub has no use for aiohttp or redis, and stays smaller without them.
        from splitvane.app.replica import open_replica

        async with open_replica(self._path, self._config, self._workers) as replica:
            if await self._serve(tasks):
                self._become_successor()
            await self._stop_workers()
            await replica.drain(DRAIN_SECONDS)

    async def _serve(self, tasks: asyncio.TaskGroup) -> bool:
        """Until it is time to stop, or to restart, for which it returns True."""
        with self._files.serving():
            serving = tasks.create_task(self._serve_until_restart(tasks))
            stopped = tasks.create_task(self._stop.wait())
            await asyncio.wait([serving, stopped], return_when=asyncio.FIRST_COMPLETED)
            serving.cancel()
            stopped.cancel()
        return not self._stop.is_set()

    async def _serve_until_restart(self, tasks: asyncio.TaskGroup) -> None:
        signalled = asyncio.Event()
        asyncio.get_running_loop().add_signal_handler(signal.SIGUSR2, signalled.set)
        tasks.create_task(self._retire_predecessors())
        starting = tasks.create_task(self._start())
        try:
            while True:
                await at_most(restart.POLL_SECONDS, signalled.wait())
                if self._files.take_request() or signalled.is_set():
                    signalled.clear()
                    if not (problem := await restart.trial_problem(self._config)):
                        return
                    log.error("restart_refused", problem=problem)
                    self._files.answer(f"{problem}\nNothing was restarted, and traffic is still being served.")
        finally:
            starting.cancel()

    async def _start(self) -> None:
        hub = self._hub
        if hub:
            callers_wait = self._has_plan and not self._is_restart
            await at_most(CACHED_WAIT_SECONDS if callers_wait else HUB_WAIT_SECONDS, hub.has_tried.wait())
        for worker in self._workers:
            worker.may_begin.set()
        children = [*self._workers, *([hub] if hub else [])]
        for child in children:
            await child.has_tried.wait()
        failed = sorted({child.name for child in children if not child.has_been_ready.is_set()})
        for name in failed:
            log.error("not_started", job=name, hint="It is being tried again. Traffic flows on the last good plan.")
        if self._is_restart:
            problem = f"The new {' and '.join(failed)} could not start. Traffic still flows. Read the log of `serve`."
            self._files.answer(problem if failed else None)
        for child in children:
            await child.has_been_ready.wait()
        self._ready()

    async def _retire_predecessors(self) -> None:
        while not all(worker.has_been_ready.is_set() for worker in self._workers):
            if self._stop.is_set() or not self._predecessors:
                return
            await asyncio.sleep(restart.POLL_SECONDS / 4)
        await asyncio.gather(*(each.stop(self._stop_seconds, RETIRE) for each in self._predecessors))

    def _become_successor(self) -> None:
        """It returns only if a stop was asked for meanwhile."""
        if not self._stop.is_set():
            log.info("restarting", hint="The old workers serve until the new ones are ready.")
            running = [each.running for each in self._all_workers() if each.running]
            config = self._config
            restart.become_successor(Handover(config.listen, str(config.data), self._listener.fileno(), running))

    def _all_workers(self) -> list[Child | Predecessor]:
        return [*self._workers, *self._predecessors]

    async def _stop_workers(self) -> None:
        log.info("stopping", hint="Open replies are finishing. Press Ctrl-C again to cut them short.")
        stopping = asyncio.gather(*(worker.stop(self._stop_seconds) for worker in self._all_workers()))
        # A turn of the loop tells them to stop, after which none is replaced and the port can go.
        await asyncio.sleep(0)
        self._listener.close()
        await stopping
