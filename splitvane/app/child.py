"""What a supervised process executes: `python -m splitvane.app.child (hub CONFIG | worker LISTENER) CHANNEL`."""

import asyncio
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

import uvloop

from splitvane import logs
from splitvane.app import memory
from splitvane.app.supervisor import READY, RETIRE
from splitvane.config.root import Config
from splitvane.errors import UserError


class SupervisorChannel:
    """Hears the supervisor in a thread, so that its death is noticed even while the event loop is busy."""

    def __init__(self, descriptor: int) -> None:
        self._socket = socket.socket(fileno=descriptor)
        # A scorer's process that inherited it would hide this one's death from the supervisor.
        self._socket.set_inheritable(False)
        self.config, self.ending = Future[Config](), Future[bytes]()
        threading.Thread(target=self._listen, daemon=True).start()

    def _listen(self) -> None:
        try:
            with suppress(OSError, EOFError, pickle.UnpicklingError), self._socket.makefile("rb") as told:
                self.config.set_result(pickle.load(told))
                while order := told.read(1):
                    if not self.ending.done():
                        self.ending.set_result(order)
        finally:
            os._exit(1)

    def say_ready(self) -> None:
        self._socket.sendall(READY)

    def is_retiring(self) -> bool:
        return self.ending.done() and self.ending.result() == RETIRE


ChildMain = Callable[[Config, asyncio.Event, SupervisorChannel], Awaitable[None]]
"""Takes the config that `serve` began with, and the event that ends it."""


def _hub(path: str) -> ChildMain:
    memory.use_one_arena()
    from splitvane.config.loading import load
    from splitvane.hub.control.reload import NEEDS_RESTART
    from splitvane.hub.service import run_hub

    # Where they share a core, traffic goes before scoring and reports.
    os.nice(5)

    async def job(began_with: Config, stop: asyncio.Event, channel: SupervisorChannel) -> None:
        # It reads the file afresh, or it would undo every edit since, but stays in the workers' folder and ports.
        config = load(Path(path)).model_copy(update={key: getattr(began_with, key) for key in NEEDS_RESTART})
        await run_hub(Path(path), config, stop, ready=channel.say_ready, has_workers=True)

    return job


def _worker(descriptor: str) -> ChildMain:
    from splitvane.proxy.worker import run_worker

    # While a thread parses a large body, the loop waits this long for the interpreter's lock at each of its events.
    sys.setswitchinterval(0.0002)

    async def job(config: Config, stop: asyncio.Event, channel: SupervisorChannel) -> None:
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stop.set)
        await run_worker(config, socket.socket(fileno=int(descriptor)), stop, channel.say_ready, channel.is_retiring)

    return job


async def _run(job: ChildMain, channel: SupervisorChannel) -> None:
    stop = asyncio.Event()
    asyncio.wrap_future(channel.ending).add_done_callback(lambda _: stop.set())
    await job(await asyncio.wrap_future(channel.config), stop, channel)


def main(kind: str, argument: str, channel_descriptor: str) -> None:
    # Terminals and service managers signal every process at once, but the hub must outlast the workers to store
    # their last records. So the supervisor says when to stop.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR2):
        signal.signal(number, signal.SIG_IGN)
    channel = SupervisorChannel(int(channel_descriptor))
    logs.configure()
    job = {"hub": _hub, "worker": _worker}[kind](argument)
    memory.collect_less_often()
    try:
        uvloop.run(_run(job, channel))
    except UserError as error:
        print(error, file=sys.stderr)
        sys.exit(2)


if __name__ == "__main__":
    main(*sys.argv[1:])
