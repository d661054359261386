"""Keeps a child process running, and talks to it over a socket.

Down go one pickled config, which tells it to begin, and later `STOP` or `RETIRE`. Up comes `READY`. The socket closes
when the supervisor dies, however it dies, and the child then ends at once.
"""

import asyncio
import os
import pickle
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress

import structlog

from splitvane.waiting import at_most

log = structlog.get_logger()

# After a restart, a later version sends these to an earlier one's workers, so they may not change.
READY = b"r"
STOP = b"s"
RETIRE = b"t"
"""Stop, because another worker has taken over the port."""
MAX_PAUSE_SECONDS = 5.0
STABLE_SECONDS = 10.0
"""A child that has lived this long is replaced without a pause."""


class StartError(Exception):
    """A child that is `required` ended before it was ever ready. It has said why."""


class Child:
    """`defaults` are variables for its environment."""

    def __init__(
        self,
        name: str,
        arguments: Sequence[str],
        orders: object,
        descriptors: Sequence[int] = (),
        *,
        required: bool,
        defaults: Mapping[str, str] = {},
    ) -> None:
        self.name, self._arguments, self._orders, self._descriptors = name, arguments, orders, descriptors
        self._required, self._environment = required, {**defaults, **os.environ}
        self.may_begin = asyncio.Event()
        """Until this is set, the process only loads its code."""
        self.has_been_ready = asyncio.Event()
        self.has_tried = asyncio.Event()
        """It has been ready, or has ended without that."""
        self.is_ready = False
        self.restarts = 0
        self.running: tuple[int, int] | None = None
        """Its process id, and the descriptor of its channel."""
        self._stopping = asyncio.Event()
        self._process: subprocess.Popen[bytes] | None = None
        self._gone = asyncio.Event()

    async def keep(self) -> None:
        """Run the process, and another whenever it ends, until `stop`."""
        pause_seconds = 0.0
        try:
            while not self._stopping.is_set():
                began = time.monotonic()
                code = await self._run_once()
                if self._stopping.is_set():
                    return
                if self._required and not self.has_been_ready.is_set():
                    raise StartError(f"The {self.name} could not start (exit status {code}).")
                self.has_tried.set()
                self.restarts += 1
                log.error("process_replaced", job=self.name, exit_status=code)
                pause_seconds = 0.0 if time.monotonic() - began > STABLE_SECONDS else pause_seconds
                await at_most(pause_seconds, self._stopping.wait())
                pause_seconds = min(MAX_PAUSE_SECONDS, 2 * pause_seconds + 0.1)
        finally:
            self._gone.set()

    async def _run_once(self) -> int:
        ours, theirs = socket.socketpair()
        with theirs:
            command = [sys.executable, "-P", "-m", "splitvane.app.child", *self._arguments, str(theirs.fileno())]
            inherited = [*self._descriptors, theirs.fileno()]
            try:
                self._process = process = subprocess.Popen(
                    command, stdin=subprocess.DEVNULL, pass_fds=inherited, env=self._environment
                )
            except OSError as error:
                # Short of memory or processes, the children that still run must go on serving.
                log.error("process_not_started", job=self.name, problem=error.strerror)
                ours.close()
                return 1
        reader, writer = await asyncio.open_connection(sock=ours)
        self.running = process.pid, ours.fileno()
        directing = asyncio.create_task(self._direct(writer))
        try:
            with suppress(ConnectionError):
                while await reader.read(1) == READY:
                    self.is_ready = True
                    self.has_been_ready.set()
                    self.has_tried.set()
        finally:
            self.is_ready, self.running = False, None
            directing.cancel()
            writer.close()
        return await asyncio.to_thread(process.wait)

    async def _direct(self, writer: asyncio.StreamWriter) -> None:
        await self.may_begin.wait()
        writer.write(pickle.dumps(self._orders))
        await self._stopping.wait()
        writer.write(STOP)

    def send(self, number: signal.Signals) -> None:
        if self._process and self.is_ready:
            self._process.send_signal(number)

    async def stop(self, seconds: float) -> None:
        """Ask it to finish, and kill it if it takes longer than this."""
        self._stopping.set()
        self.may_begin.set()
        try:
            async with asyncio.timeout(seconds):
                await self._gone.wait()
        except TimeoutError:
            log.error("process_killed", job=self.name, after_seconds=seconds)
            if self._process:
                self._process.kill()


class Predecessor:
    """A worker from before a restart, which is still this process's child. It is never replaced."""

    def __init__(self, pid: int, channel: int) -> None:
        self.running: tuple[int, int] | None = (pid, channel)
        self._pid, self._channel = pid, socket.socket(fileno=channel)
        self._channel.set_inheritable(False)
        self._channel.setblocking(False)
        self._ended = asyncio.create_task(self._wait())

    async def _wait(self) -> None:
        with suppress(OSError):
            while await asyncio.get_running_loop().sock_recv(self._channel, 1):
                pass
        self.running = None
        self._channel.close()
        with suppress(ChildProcessError):
            await asyncio.to_thread(os.waitpid, self._pid, 0)

    async def stop(self, seconds: float, order: bytes = STOP) -> None:
        with suppress(OSError):
            self._channel.send(order)
        await asyncio.wait([self._ended], timeout=seconds)
        if self.running:
            log.error("process_killed", job="worker", after_seconds=seconds)
            os.kill(self._pid, signal.SIGKILL)
