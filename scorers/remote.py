"""Scoring in other processes, through Redis: `RemoteScorers` is the hub's side, and `ScorerNode` a scorer's.

Each version of a scorer has a stream of jobs, which the nodes read as one consumer group. They report on one list:
each result, and every second which streams they read and which jobs they hold. A job that no node has mentioned for
`LEASE_SECONDS` is lost, and the hub does it itself. The queue and the judges' budgets stay in the hub's store, so
neither a killed node nor an emptied Redis can lose a score, store one twice, or reset a budget.
"""

import asyncio
import time
import uuid
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import msgspec
import structlog
from redis import RedisError, ResponseError

from splitvane.scorers import registry
from splitvane.scorers.contract import Attempt
from splitvane.transcript import Transcript, pack, unpack

log = structlog.get_logger()

GROUP = "scorers"
REPORTS = "splitvane:scoring:reports"
LEASE_SECONDS = 6.0
HEARTBEAT_SECONDS = 1.0
JOBS_PER_NODE = 32
"""For each scorer. The hub sends no more, so no job waits in Redis while its lease runs."""
MAX_REPORTS = 2000
KEEP_SECONDS = 60
"""Jobs and results hold text, so Redis drops them if nobody is there to take them."""

_FAILURES = (RedisError, OSError)


def _stream(name: str, version: str) -> str:
    return f"splitvane:scoring:{name}:{version}"


class _Heartbeat(msgspec.Struct, tag=True):
    node: str
    streams: list[str]
    jobs: list[str]


class _Done(msgspec.Struct, tag=True):
    job: str
    attempt: Attempt


@dataclass
class _Sent:
    stream: str
    seen_at: float
    done: asyncio.Future[Attempt | None]


async def _keep_doing(step: Callable[[], Awaitable[object]]) -> None:
    """Repeat a step until cancelled, through any failure of Redis."""
    task, failing = asyncio.current_task(), False
    # On Python 3.11, redis can swallow a cancellation.
    while task and not task.cancelling():
        try:
            await step()
            failing = False
        except _FAILURES as error:
            if not failing:
                log.warning("redis_failed", job="scoring", problem=str(error)[:200])
            failing = True
            await asyncio.sleep(HEARTBEAT_SECONDS)


class RemoteScorers:
    def __init__(self, redis: Any) -> None:
        self._redis = redis
        self._nodes: dict[str, tuple[float, list[str]]] = {}
        self._sent: dict[str, _Sent] = {}
        self._changed = asyncio.Condition()

    def nodes(self, scorer: tuple[str, str]) -> int:
        """How many live nodes have this name and version of a scorer."""
        return sum(_stream(*scorer) in streams for _, streams in self._nodes.values())

    async def attempt(self, scorer: tuple[str, str], transcript: Transcript) -> Attempt | None:
        """None if no node gave a result."""
        stream = _stream(*scorer)

        def has_room() -> bool:
            return sum(sent.stream == stream for sent in self._sent.values()) < JOBS_PER_NODE * self.nodes(scorer)

        async with self._changed:
            await self._changed.wait_for(lambda: has_room() or not self.nodes(scorer))
        if not self.nodes(scorer):
            return None
        job = uuid.uuid4().hex
        sent = self._sent[job] = _Sent(stream, time.monotonic(), asyncio.get_running_loop().create_future())
        try:
            step = self._redis.pipeline(transaction=False).xadd(stream, {"job": job, "transcript": pack(transcript)})
            entry, _ = await step.expire(stream, KEEP_SECONDS).execute()
            if (attempt := await sent.done) is None:
                await self._redis.xdel(stream, entry)  # No node that comes later should do it again.
            return attempt
        except _FAILURES:
            return None
        finally:
            del self._sent[job]

    async def run(self) -> None:
        """Read the nodes' reports until cancelled."""
        with suppress(*_FAILURES):
            await self._redis.delete(REPORTS)  # They are an earlier hub's.
        await _keep_doing(self._listen)

    async def _listen(self) -> None:
        try:
            if first := await self._redis.blpop([REPORTS], HEARTBEAT_SECONDS):
                for report in (first[1], *(await self._redis.lpop(REPORTS, MAX_REPORTS) or ())):
                    with suppress(msgspec.DecodeError):
                        self._note(msgspec.msgpack.decode(report, type=_Heartbeat | _Done))
        finally:
            await self._expire()

    def _note(self, report: _Heartbeat | _Done) -> None:
        if isinstance(report, _Heartbeat):
            if report.node not in self._nodes:
                log.info("scorer_joined", node=report.node)
            self._nodes[report.node] = time.monotonic(), report.streams
            for job in self._sent.keys() & report.jobs:
                self._sent[job].seen_at = time.monotonic()
        elif (sent := self._sent.get(report.job)) and not sent.done.done():
            sent.done.set_result(report.attempt)

    async def _expire(self) -> None:
        oldest = time.monotonic() - LEASE_SECONDS
        for node in [node for node, (seen_at, _) in self._nodes.items() if seen_at < oldest]:
            log.info("scorer_left", node=node)
            del self._nodes[node]
        for sent in self._sent.values():
            if sent.seen_at < oldest and not sent.done.done():
                sent.done.set_result(None)
        await asyncio.sleep(0)  # Finished jobs give up their room.
        async with self._changed:
            self._changed.notify_all()


class ScorerNode:
    def __init__(self, redis: Any, attempt: Callable[[str, Transcript], Awaitable[Attempt]]) -> None:
        self._redis, self._attempt, self._name = redis, attempt, uuid.uuid4().hex[:12]
        self._readers: dict[str, asyncio.Task[None]] = {}
        self._jobs: dict[str, asyncio.Task[None]] = {}

    def follow(self, tables: registry.Tables) -> None:
        """Take work for these scorers, at these versions, and for no others."""
        names = {_stream(name, version): name for name, version in registry.versions(tables).items()}
        for stream in self._readers.keys() - names.keys():
            self._readers.pop(stream).cancel()
        for stream in names.keys() - self._readers.keys():
            self._readers[stream] = asyncio.create_task(self._read(stream, names[stream]))

    async def run(self) -> None:
        """Send heartbeats until cancelled."""

        async def beat() -> None:
            await self._report(_Heartbeat(self._name, list(self._readers), list(self._jobs)))
            await asyncio.sleep(HEARTBEAT_SECONDS)

        await _keep_doing(beat)

    async def drain(self) -> None:
        """Take no more work, and finish what was taken."""
        self.follow({})
        with suppress(*_FAILURES):
            await self._report(_Heartbeat(self._name, [], list(self._jobs)))
        await asyncio.gather(*self._jobs.values())

    async def _report(self, report: _Heartbeat | _Done) -> None:
        step = self._redis.pipeline(transaction=False).rpush(REPORTS, msgspec.msgpack.encode(report))
        await step.ltrim(REPORTS, -MAX_REPORTS, -1).expire(REPORTS, KEEP_SECONDS, nx=True).execute()

    async def _read(self, stream: str, name: str) -> None:
        running: set[asyncio.Task[None]] = set()

        async def take() -> None:
            if len(running) >= JOBS_PER_NODE:
                await asyncio.wait(running, return_when=asyncio.FIRST_COMPLETED)
                return
            try:
                # One at a time, so that a burst is spread over the nodes.
                found = await self._redis.xreadgroup(GROUP, self._name, {stream: ">"}, 1, block=1000, noack=True)
            except ResponseError as error:
                if "NOGROUP" not in str(error) and "UNBLOCKED" not in str(error):
                    raise
                with suppress(ResponseError):  # Another node has made it.
                    await self._redis.xgroup_create(stream, GROUP, id="0", mkstream=True)
                return
            for entry, fields in found[0][1] if found else ():
                job = fields[b"job"].decode()
                task = self._jobs[job] = asyncio.create_task(self._work(job, name, fields[b"transcript"]))
                running.add(task)
                task.add_done_callback(running.discard)
                await self._redis.xdel(stream, entry)

        await _keep_doing(take)

    async def _work(self, job: str, name: str, packed: bytes) -> None:
        try:
            attempt = await self._attempt(name, msgspec.json.decode(unpack(packed), type=Transcript))
            await self._report(_Done(job, attempt))
        except Exception:
            log.exception("job_failed", job="scoring", scorer=name)
        finally:
            del self._jobs[job]
