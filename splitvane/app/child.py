"""What a supervised process executes: `python -m splitvane.app.child (hub CONFIG | worker LISTENER) CHANNEL`."""

import asyncio
import gc
import os
import pickle
import signal
import socket
import sys
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path
from typing import Any

import uvloop

from splitvane import logs
from splitvane.app.supervisor import READY, STOP
from splitvane.errors import UserError

Job = Callable[[Any, asyncio.Event, Callable[[], None]], Awaitable[None]]
"""Takes the supervisor's orders, the event that ends it, and a function to call once it is ready."""


def _hub(path: str) -> Job:
    from splitvane.config.loading import load
    from splitvane.hub.service import run_hub

    # Where they share a core, traffic goes before scoring and reports.
    os.nice(5)
    # It reads the file afresh, since the config that `serve` began with would undo every edit since.
    return lambda _, stop, ready: run_hub(Path(path), load(Path(path)), stop, ready=ready, has_workers=True)


def _worker(descriptor: str) -> Job:
    from splitvane.proxy.worker import run_worker

    # At the default of 700 allocations, collecting takes a few per cent of the relay's time.
    gc.set_threshold(20_000)

    async def job(config: Any, stop: asyncio.Event, ready: Callable[[], None]) -> None:
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stop.set)
        await run_worker(config, socket.socket(fileno=int(descriptor)), stop, ready)

    return job


def _listen(channel: socket.socket, orders: Future[object], stopping: Future[None]) -> None:
    """In a thread, so that the supervisor's death is noticed even while the event loop is busy."""
    try:
        with suppress(OSError, EOFError, pickle.UnpicklingError), channel.makefile("rb") as told:
            orders.set_result(pickle.load(told))
            while told.read(1) == STOP:
                stopping.set_result(None)
    finally:
        os._exit(1)


async def _run(job: Job, channel: socket.socket, orders: Future[object], stopping: Future[None]) -> None:
    stop = asyncio.Event()
    asyncio.wrap_future(stopping).add_done_callback(lambda _: stop.set())
    await job(await asyncio.wrap_future(orders), stop, lambda: channel.sendall(READY))


def main(kind: str, argument: str, channel_descriptor: str) -> None:
    # Terminals and service managers signal every process at once, but the hub must outlast the workers to store
    # their last records. So the supervisor says when to stop.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    channel = socket.socket(fileno=int(channel_descriptor))
    # A scorer's process that inherited it would hide this one's death from the supervisor.
    channel.set_inheritable(False)
    orders, stopping = Future[object](), Future[None]()
    threading.Thread(target=_listen, args=(channel, orders, stopping), daemon=True).start()
    logs.configure()
    job = {"hub": _hub, "worker": _worker}[kind](argument)
    # What is loaded by now lasts as long as the process, so collections need not walk it.
    gc.freeze()
    try:
        uvloop.run(_run(job, channel, orders, stopping))
    except UserError as error:
        print(error, file=sys.stderr)
        sys.exit(2)


if __name__ == "__main__":
    main(*sys.argv[1:])
