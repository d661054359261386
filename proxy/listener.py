"""Callers' connections: accepting them within the limit on descriptors, and closing those that say nothing."""

import asyncio
import errno
import resource
import socket
import time
from collections.abc import Awaitable, Callable

import structlog
from aiohttp import web

from splitvane.clock import DAY
from splitvane.config.http import MAX_HEADER_BYTES, MAX_HEADERS, HttpConfig
from splitvane.proxy.memory import MemoryBudget, Reservation

log = structlog.get_logger()

SPARE_DESCRIPTORS = 48
"""For the journal, the event loop and look-ups. The rest go in pairs: a caller's connection, and its upstream's."""
CONNECTION_BYTES = 100_000
"""A worker takes one connection for this much of its memory. An idle one uses a tenth of that."""
MAX_HEAD_BYTES = 4 * MAX_HEADER_BYTES
FREE_HEAD_BYTES = 2**12
"""A longer head is charged to the memory budget."""
ACCEPTS_PER_TURN = 8
"""Few, so that workers share a burst."""
POLL_SECONDS = 0.05

Handler = Callable[[web.BaseRequest], Awaitable[web.StreamResponse]]


class CallerConnection(web.RequestHandler):
    """aiohttp's own, which also knows how long it has been waiting for a request."""

    def __init__(self, server: web.Server, listener: "Listener", config: HttpConfig, budget: MemoryBudget) -> None:
        super().__init__(
            server,
            loop=asyncio.get_running_loop(),
            keepalive_timeout=config.idle_timeout_seconds,
            access_log=None,  # type: ignore[arg-type]
            auto_decompress=False,
            max_line_size=MAX_HEADER_BYTES,
            max_field_size=MAX_HEADER_BYTES,
            max_headers=MAX_HEADERS,
            read_bufsize=2**17,
        )
        self.idle_since: float | None = time.monotonic()
        """None while a request is being answered. The first bytes of a head set it anew."""
        self.owes_request = True
        """It is new, or has sent a part of a head."""
        self.last_request: web.BaseRequest | None = None
        self._listener = listener
        self._head_bytes = 0
        self._awaits_head = True
        self._memory = Reservation(budget)

    def data_received(self, data: bytes) -> None:
        if self._awaits_head and data and (not self.last_request or self.last_request.content.is_eof()):
            if not self._head_bytes:
                self.idle_since, self.owes_request = time.monotonic(), True
            end = data.find(b"\r\n\r\n")
            self._awaits_head = end < 0
            self._head_bytes += len(data) if end < 0 else end
            if self._head_bytes > FREE_HEAD_BYTES and not self._take_long_head():
                return
        super().data_received(data)

    def _take_long_head(self) -> bool:
        # It is held as bytes, as text, and as the head for the upstream.
        if self._head_bytes <= MAX_HEAD_BYTES and self._memory.try_resize(3 * self._head_bytes):
            return True
        if self.transport:
            status = b"400 Headers Too Large" if self._head_bytes > MAX_HEAD_BYTES else b"503 Busy\r\nRetry-After: 2"
            self.transport.write(b"HTTP/1.1 %b\r\nContent-Length: 0\r\nConnection: close\r\n\r\n" % status)
        self.force_close()
        return False

    def begin_request(self) -> None:
        self.idle_since, self.owes_request, self._awaits_head = None, False, False

    def end_request(self, request: web.BaseRequest) -> None:
        self.idle_since, self._awaits_head, self._head_bytes = time.monotonic(), True, 0
        # The rest of a body that was not read is still to come, and is no head.
        self.last_request = None if request.content.is_eof() else request
        if self._memory.size_bytes:
            self._memory.release()

    def is_idle_for(self, seconds: float, now: float) -> bool:
        is_sending = self.transport is not None and self.transport.get_write_buffer_size() > 0
        return self.idle_since is not None and now - self.idle_since >= seconds and not is_sending

    def connection_lost(self, exc: BaseException | None) -> None:
        self._listener.connections.discard(self)
        self._memory.release()
        super().connection_lost(exc)


class Listener:
    """At its limit it accepts nothing, so callers wait in the port's queue, where another worker may take them."""

    def __init__(self, handler: Handler, config: HttpConfig, budget: MemoryBudget) -> None:
        self._config, self._budget = config, budget
        self._loop = asyncio.get_running_loop()
        self._server = web.Server(handler, handler_cancellation=True)
        self.connections: set[CallerConnection] = set()
        self._opening: set[asyncio.Task[None]] = set()
        descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        self._most = config.memory_bytes // CONNECTION_BYTES
        if descriptors != resource.RLIM_INFINITY:
            self._most = min(self._most, max(1, (descriptors - SPARE_DESCRIPTORS) // 2))
        self._is_full = asyncio.Event()

    def start(self, listening: socket.socket) -> None:
        if hasattr(socket, "TCP_USER_TIMEOUT"):
            # The kernel then drops a caller that has stopped reading for good.
            milliseconds = int(min(max(self._config.idle_timeout_seconds, 60), DAY) * 1000)
            listening.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, milliseconds)
        listening.setblocking(False)
        self._socket = listening
        self._loop.add_reader(listening.fileno(), self._accept)
        self._jobs = [asyncio.create_task(self._close_silent()), asyncio.create_task(self._make_room())]

    async def stop(self, idle_seconds: float) -> None:
        """Accept no more, and give open requests `shutdown_seconds` to end.

        An idle connection is left open for `idle_seconds`, as its caller may be about to use it.
        """
        for job in self._jobs:
            job.cancel()
        if self._socket.fileno() >= 0:
            self._loop.remove_reader(self._socket.fileno())
            self._socket.close()
        deadline = time.monotonic() + self._config.shutdown_seconds
        while self.connections and (now := time.monotonic()) < deadline:
            for connection in [each for each in self.connections if each.is_idle_for(idle_seconds, now)]:
                connection.force_close()
            await asyncio.sleep(POLL_SECONDS / 5)
        for connection in list(self.connections):
            if connection.transport:
                connection.transport.abort()
        await self._server.shutdown(timeout=2)

    def _accept(self) -> None:
        for turn in range(ACCEPTS_PER_TURN):
            if len(self.connections) >= self._most:
                if not turn:  # Only then is a caller known to be waiting.
                    self._pause()
                return
            try:
                accepted, _ = self._socket.accept()
            except OSError as error:
                if error.errno in (errno.EMFILE, errno.ENFILE, errno.ENOBUFS, errno.ENOMEM):
                    self._pause()
                return
            self.connections.add(connection := CallerConnection(self._server, self, self._config, self._budget))
            self._opening.add(task := self._loop.create_task(self._open(connection, accepted)))
            task.add_done_callback(self._opening.discard)

    async def _open(self, connection: CallerConnection, accepted: socket.socket) -> None:
        try:
            await self._loop.connect_accepted_socket(lambda: connection, accepted)
        except OSError:
            self.connections.discard(connection)
            accepted.close()

    def _pause(self) -> None:
        self._loop.remove_reader(self._socket.fileno())
        self._is_full.set()

    async def _make_room(self) -> None:
        """While callers wait to be accepted, the connections that have idled longest give way to them."""
        while await self._is_full.wait():
            log.warning(
                "connection_limit",
                connections=len(self.connections),
                hint="New connections wait. Add workers, or raise the limit on open files (`ulimit -n`).",
            )
            now = time.monotonic()
            idle = sorted((c for c in self.connections if c.is_idle_for(1, now)), key=lambda c: c.idle_since or 0)
            for connection in idle[: self._most // 10 + 1]:
                connection.force_close()
            await asyncio.sleep(POLL_SECONDS)
            self._is_full.clear()
            self._loop.add_reader(self._socket.fileno(), self._accept)

    async def _close_silent(self) -> None:
        """aiohttp closes one that idles between requests, later, so that a load balancer closes its end first."""
        timeout_seconds = self._config.caller_timeout_seconds
        while True:
            await asyncio.sleep(timeout_seconds / 10)
            now = time.monotonic()
            for connection in [c for c in self.connections if c.owes_request and c.is_idle_for(timeout_seconds, now)]:
                connection.force_close()
