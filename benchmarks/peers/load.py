"""Sends a workload to a port on loopback, and checks every reply."""

import asyncio
import itertools
import random
import re
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager
from dataclasses import dataclass

from benchmarks.peers.workloads import CHUNK_SECONDS, CHUNKS, PATHS, Workload, answer_pieces, conversation

USERS = 5000
MAX_CONNECTIONS = 512
_LENGTH = re.compile(rb"(?i)\r\ncontent-length: *(\d+)")

Connection = tuple[asyncio.StreamReader, asyncio.StreamWriter]
Request = tuple[bytes, bytes]
"""A head and a body."""


class WrongReplyError(Exception):
    pass


@dataclass(frozen=True)
class Endpoint:
    port: int
    prefix: str = ""
    model: str = "mock"
    versions: str = "0"
    """The prompt versions that may reach the mock through it."""
    key: str = "none"


class Load:
    def __init__(self, endpoint: Endpoint, workload: Workload) -> None:
        self._port, self._workload = endpoint.port, workload
        self._forms = workload.forms(endpoint.model)
        self._head = (
            f"POST {endpoint.prefix}{PATHS[workload.api][workload.stream]} HTTP/1.1\r\n"
            f"Host: 127.0.0.1:{endpoint.port}\r\n"
            f"Accept: application/json\r\nAuthorization: Bearer {endpoint.key}\r\nUser-Agent: benchmark\r\n"
            "Content-Type: application/json\r\nContent-Length: %d\r\nX-User-Id: user-%d\r\n%b\r\n"
        ).encode()
        self._answers = {"".join(answer_pieces(version, stream=workload.stream)) for version in endpoint.versions}
        self._users = itertools.cycle(range(USERS))

    async def flat_out(self, connections: int, seconds: float) -> int:
        """Keep this many conversations going, and count the replies. Each that has begun is finished."""
        end = time.monotonic() + seconds

        async def caller(number: int) -> int:
            if self._workload.stream:  # Real streams are not in step.
                await asyncio.sleep(CHUNK_SECONDS * number / connections)
            connection, replies = await self._connect(), 0
            last_start = end - CHUNKS * CHUNK_SECONDS / 2 if self._workload.stream else end
            while not replies or time.monotonic() < last_start:
                for request in self._conversation():
                    self._check(await self._call(connection, request))
                    replies += 1
            connection[1].close()
            return replies

        return sum(await asyncio.gather(*map(caller, range(connections))))

    async def paced(self, per_second: float, seconds: float) -> list[float]:
        """Send on a schedule that does not wait for replies, and give each one's latency."""
        idle, latencies = [await self._connect() for _ in range(32)], []
        room = asyncio.Semaphore(MAX_CONNECTIONS)

        async def one() -> None:
            (request,) = self._conversation()
            started = time.perf_counter()
            async with room:
                connection = idle.pop() if idle else await self._connect()
                body = await self._call(connection, request)
            latencies.append(time.perf_counter() - started)
            idle.append(connection)
            self._check(body)

        began = time.monotonic()
        async with asyncio.TaskGroup() as group:
            for number in range(int(per_second * seconds)):
                if (early := began + number / per_second - time.monotonic()) > 0:
                    await asyncio.sleep(max(early, 0.001))
                group.create_task(one())
        for _, writer in idle:
            writer.close()
        return latencies

    @asynccontextmanager
    async def holding(self, streams: int) -> AsyncIterator[None]:
        """Open streams, 32 at a time, and hold them once each has begun to answer."""
        held, opening = [], asyncio.Semaphore(32)

        async def one() -> None:
            async with opening:
                connection = await self._connect()
                held.append(connection[1])
                await self._send(connection, next(self._conversation()))
                await connection[0].readuntil(b'"content"')

        try:
            await asyncio.gather(*(one() for _ in range(streams)))
            yield
        finally:
            for writer in held:
                writer.transport.abort()

    def _conversation(self) -> Iterator[Request]:
        user = next(self._users)
        task = b"X-Splitvane-Task: %032x\r\n" % random.getrandbits(128) if self._workload.large else b""
        return ((self._head % (len(body), user, task), body) for body in conversation(self._forms))

    async def _connect(self) -> Connection:
        return await asyncio.open_connection("127.0.0.1", self._port, limit=2**20)

    async def _send(self, connection: Connection, request: Request) -> bytes:
        reader, writer = connection
        writer.writelines(request)
        head = await reader.readuntil(b"\r\n\r\n")
        if not head.startswith(b"HTTP/1.1 200"):
            raise WrongReplyError(head + await reader.read(500))
        return head

    async def _call(self, connection: Connection, request: Request) -> bytes:
        if length := _LENGTH.search(await self._send(connection, request)):
            return await connection[0].readexactly(int(length[1]))
        return _unchunked(await connection[0].readuntil(b"\r\n0\r\n\r\n"))

    def _check(self, body: bytes) -> None:
        if self._workload.answer_in(body) not in self._answers:
            raise WrongReplyError(body[:500])


def _unchunked(framed: bytes) -> bytes:
    pieces, at = [], 0
    while size := int(framed[at : (start := framed.index(b"\r\n", at) + 2)], 16):
        pieces.append(framed[start : start + size])
        at = start + size + 2
    return b"".join(pieces)
