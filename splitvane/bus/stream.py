"""Everything that splitvane keeps in Redis. None of it is the only copy, so Redis may lose it all at any time."""

import asyncio
import hashlib
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any, NamedTuple, TypeVar

import msgspec
import structlog
from redis import OutOfMemoryError, RedisError, ResponseError

from splitvane.bus.redis_client import redis_client
from splitvane.bus.status import FolderStatus
from splitvane.config.root import Config
from splitvane.errors import UserError
from splitvane.records import Delivery

log = structlog.get_logger()

T = TypeVar("T")

RECORDS = "splitvane:records"
"""A stream. Each entry holds some deliveries of one folder, and is deleted once the hub has stored them."""
MARKS = "splitvane:marks"
"""A hash of each journal's high-water mark."""
PLAN = "splitvane:plan"
"""A hash of the plan's `body` and its `digest`."""
LEASE = "splitvane:hub"
"""The name of the hub that owns the stream, for as long as it keeps renewing it."""
REPLICAS = "splitvane:replicas"
"""A hash of the statuses that replicas have posted since the hub last looked. One that has stopped posts `null`."""

GROUP = "hub"
LEASE_SECONDS = 6


class StreamError(UserError):
    """Redis is down, slow or refusing."""


class HubState(NamedTuple):
    hub_is_up: bool
    plan_digest: bytes | None
    marks: dict[str, int]


class Stream:
    def __init__(self, config: Config) -> None:
        self.url = config.redis or ""
        self._redis: Any = redis_client(config)

    async def aclose(self) -> None:
        with suppress(RedisError, OSError):
            await self._redis.aclose(close_connection_pool=True)
            if sentinels := getattr(self._redis.connection_pool, "sentinel_manager", None):
                await sentinels.aclose()

    @asynccontextmanager
    async def _calling(self) -> AsyncIterator[Any]:
        task = asyncio.current_task()
        assert task
        cancellations = task.cancelling()
        try:
            yield self._redis
        except (RedisError, OSError) as error:
            # After a failover, open connections lead to a server that is no longer the primary. New ones look it up.
            with suppress(RedisError, OSError):
                await self._redis.connection_pool.disconnect(inuse_connections=False)
            cause = str(error).partition(" of pipeline caused error: ")[2] or str(error)
            cause = cause.partition(" : <redis")[0]  # What follows is each Sentinel's whole `repr`.
            raise StreamError(f"Redis at {self.url} failed: {cause[:200].rstrip('.')}.") from None
        finally:
            # redis sends through `asyncio.wait_for`, which on Python 3.11 swallows a cancellation that comes as the
            # send ends. The process would then never stop.
            if task.cancelling() > cancellations:
                raise asyncio.CancelledError

    # A replica's side.

    async def hub_state(self, journals: Collection[str]) -> HubState:
        async with self._calling() as redis:
            asked = redis.pipeline(transaction=False).exists(LEASE).hget(PLAN, "digest")
            hub_is_up, digest, *marks = await (asked.hmget(MARKS, journals) if journals else asked).execute()
        found = zip(journals, marks[0] if marks else (), strict=True)
        return HubState(bool(hub_is_up), digest, {journal: int(mark) for journal, mark in found if mark})

    async def plan(self) -> bytes | None:
        async with self._calling() as redis:
            body: bytes | None = await redis.hget(PLAN, "body")
            return body

    async def send(self, deliveries: Sequence[Delivery]) -> bytes:
        """Add one entry, and return its id."""
        async with self._calling() as redis:
            return bytes(await redis.xadd(RECORDS, {"deliveries": msgspec.msgpack.encode(deliveries)}))

    async def holds(self, entry: bytes) -> bool:
        async with self._calling() as redis:
            return bool(await redis.xrange(RECORDS, entry, entry))

    async def post_status(self, replica: str, status: FolderStatus | None) -> None:
        async with self._calling() as redis:
            await redis.hset(REPLICAS, replica, msgspec.json.encode(status))

    # The hub's side.

    async def lease(self, hub: str) -> str:
        """Take or renew the lease where it is free or this hub's, and return who holds it."""
        async with self._calling() as redis:
            # A full Redis refuses SET and allows EXPIRE.
            holder = await redis.get(LEASE) or await self._with_room(
                lambda: redis.set(LEASE, hub, nx=True, ex=LEASE_SECONDS, get=True)
            )
            if holder == hub.encode():
                await redis.expire(LEASE, LEASE_SECONDS)
            return str(holder.decode()) if holder else hub

    async def wait_for_lease(self, hub: str) -> None:
        """Outwait the lease of a hub that has died. Refuse to go on where its holder renews it."""
        last_left = None
        while (holder := await self.lease(hub)) != hub:
            async with self._calling() as redis:
                left = await redis.pttl(LEASE)
            if left == -1 or (last_left is not None and left > last_left):
                raise UserError(
                    f"Another hub, {holder}, is already reading the stream at {self.url}. "
                    "Stop it first, or give this one its own Redis database."
                )
            last_left = left
            await asyncio.sleep(0.2)

    async def give_up_lease(self, hub: str) -> None:
        async with self._calling() as redis:
            if await redis.get(LEASE) == hub.encode():
                await redis.delete(LEASE)

    async def _with_room(self, write: Callable[[], Awaitable[T]]) -> T:
        """In a full Redis, the waiting records make way. Their journals send them again."""
        try:
            return await write()
        except OutOfMemoryError:
            await self._redis.delete(RECORDS)
            return await write()

    async def other_plan(self, plan: bytes) -> bytes | None:
        """The plan that Redis holds in place of this one: empty where it holds none, and None where it holds this."""
        async with self._calling() as redis:
            same = await redis.hget(PLAN, "digest") == hashlib.sha256(plan).digest()
        return None if same else await self.plan() or b""

    async def publish(self, plan: bytes) -> None:
        async with self._calling() as redis:
            await self._with_room(
                lambda: redis.hset(PLAN, mapping={"body": plan, "digest": hashlib.sha256(plan).digest()})
            )

    async def take_statuses(self) -> dict[str, FolderStatus | None]:
        """What replicas have posted since the last call. None is from one that has stopped."""
        async with self._calling() as redis:
            posted, _ = await redis.pipeline().hgetall(REPLICAS).delete(REPLICAS).execute()
        statuses = {}
        for replica, status in posted.items():
            with suppress(msgspec.DecodeError):
                statuses[replica.decode()] = msgspec.json.decode(status, type=FolderStatus | None)
        return statuses

    async def receive(self, most: int, most_bytes: int) -> tuple[list[bytes], list[Delivery]]:
        """The next entries' ids and their deliveries, beginning with any that were read but never acknowledged."""
        async with self._calling() as redis:
            try:
                entries = await self._read("0", most, most_bytes) or await self._read(">", most, most_bytes)
            except ResponseError as error:
                if "NOGROUP" not in str(error):
                    raise
                await redis.xgroup_create(RECORDS, GROUP, id="0", mkstream=True)
                entries = await self._read(">", most, most_bytes)
        deliveries: list[Delivery] = []
        for _, fields in entries:
            try:
                deliveries += msgspec.msgpack.decode(fields[b"deliveries"], type=list[Delivery])
            except (KeyError, TypeError, msgspec.DecodeError):
                log.warning("entry_unreadable", hint="If a journal sent it, it will send it again.")
        return [entry for entry, _ in entries], deliveries

    async def _read(self, start: str | bytes, most: int, most_bytes: int) -> list[Any]:
        """One entry at a time, as Redis cannot limit a read by its size."""
        entries: list[Any] = []
        while len(entries) < most and most_bytes > 0:
            streams = await self._redis.xreadgroup(GROUP, GROUP, {RECORDS: start}, count=1)
            if not (streams and streams[0][1]):
                break
            entries.append(entry := streams[0][1][0])
            start = start if start == ">" else entry[0]
            most_bytes -= sum(map(len, (entry[1] or {}).values()))
        return entries

    async def acknowledge(self, entries: Sequence[bytes], marks: Mapping[str, int]) -> None:
        """Deleting comes first, and outside a transaction, so that a full Redis then has room for the marks."""
        async with self._calling() as redis:
            step = redis.pipeline(transaction=False).xack(RECORDS, GROUP, *entries).xdel(RECORDS, *entries)
            await (step.hset(MARKS, mapping=marks) if marks else step).execute()
