"""What runs under each role of `serve`, and in what order it starts and stops."""

import asyncio
import os
import signal
import socket
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Literal

import structlog

from splitvane.app import preflight
from splitvane.app.supervisor import Child, StartError
from splitvane.bus.folder import make_private
from splitvane.config import secrets
from splitvane.config.ports import claim
from splitvane.config.root import Config
from splitvane.errors import UserError
from splitvane.waiting import at_most

log = structlog.get_logger()

Role = Literal["all", "proxy", "hub"]

HUB_WAIT_SECONDS = 15.0
"""How long new workers wait for their hub's plan, before they serve on the cached one."""
DRAIN_SECONDS = 25.0
FLUSH_SECONDS = 15.0


def serve(path: Path, config: Config, role: Role, workers: int, ready: Callable[[], None]) -> None:
    """Run until SIGTERM or SIGINT. `ready` is called once everything is serving."""
    os.umask(0o077)
    preflight.allow_more_open_files()
    secrets.redis_password(config)
    if role != "hub":
        preflight.check_proxy(path, config)
    if role != "proxy":
        secrets.admin_token(config)
    make_private(config.data)
    if role == "hub":
        preflight.free_admin_port(path, config)
        asyncio.run(_run_hub_alone(path, config, ready))
        return
    # The supervisor holds the port, so connections wait in its queue while a worker is being replaced.
    with claim(path, "listen", config.listen_address) as listener:
        if role == "all":
            preflight.free_admin_port(path, config)
        try:
            asyncio.run(_Supervision(path, config, listener, workers, ready).run(role))
        except* (StartError, UserError) as failures:
            raise UserError(str(failures.exceptions[0])) from None


def _stop_on_signal() -> asyncio.Event:
    """The first signal sets the event. A second Ctrl-C ends it all at once."""
    stop, loop = asyncio.Event(), asyncio.get_running_loop()

    def interrupted() -> None:
        if stop.is_set():
            os._exit(128 + signal.SIGINT)
        stop.set()

    loop.add_signal_handler(signal.SIGTERM, stop.set)
    loop.add_signal_handler(signal.SIGINT, interrupted)
    loop.add_signal_handler(signal.SIGHUP, lambda: None)
    return stop


async def _run_hub_alone(path: Path, config: Config, ready: Callable[[], None]) -> None:
    stop = _stop_on_signal()
    from splitvane.hub.service import run_hub

    await run_hub(path, config, stop, ready=ready)


class _Supervision:
    def __init__(
        self, path: Path, config: Config, listener: socket.socket, workers: int, ready: Callable[[], None]
    ) -> None:
        self._path, self._config, self._listener, self._ready = path, config, listener, ready
        arguments = ("worker", str(listener.fileno()))
        self._workers = [Child("worker", arguments, config, [listener.fileno()]) for _ in range(workers)]

    async def run(self, role: Role) -> None:
        stop = _stop_on_signal()
        async with asyncio.TaskGroup() as tasks:
            for worker in self._workers:
                tasks.create_task(worker.keep())
            await (self._with_hub(tasks, stop) if role == "all" else self._as_replica(stop))

    async def _with_hub(self, tasks: asyncio.TaskGroup, stop: asyncio.Event) -> None:
        hub = Child("hub", ("hub", str(self._path)), None)
        hub.may_begin.set()
        tasks.create_task(hub.keep())
        asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, hub.send, signal.SIGHUP)
        await self._serve_until(stop, after=[hub])
        await hub.stop(DRAIN_SECONDS)

    async def _as_replica(self, stop: asyncio.Event) -> None:
        # A supervisor with its own hub has no use for aiohttp or redis, and stays smaller without them.
        from splitvane.app.replica import open_replica

        async with open_replica(self._path, self._config, self._workers) as replica:
            await self._serve_until(stop)
            if replica.shipper:
                await replica.shipper.drain(DRAIN_SECONDS)

    async def _serve_until(self, stop: asyncio.Event, after: Sequence[Child] = ()) -> None:
        starting = asyncio.create_task(self._start_workers(after))
        await stop.wait()
        starting.cancel()
        log.info("stopping", hint="Open replies are finishing. Press Ctrl-C again to cut them short.")
        seconds = self._config.http.shutdown_seconds + FLUSH_SECONDS
        stopping = asyncio.gather(*(worker.stop(seconds) for worker in self._workers))
        # A turn of the loop tells them to stop, after which none is replaced and the port can go.
        await asyncio.sleep(0)
        self._listener.close()
        await stopping

    async def _start_workers(self, after: Sequence[Child]) -> None:
        await at_most(HUB_WAIT_SECONDS, _all_ready(after))
        for worker in self._workers:
            worker.may_begin.set()
        await _all_ready([*after, *self._workers])
        self._ready()


async def _all_ready(children: Sequence[Child]) -> None:
    for child in children:
        await child.has_been_ready.wait()
