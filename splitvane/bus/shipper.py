"""Joins a replica's folder to the hub through Redis: its journal goes up, and the plan comes down."""

import asyncio
import time
from contextlib import ExitStack, suppress
from typing import NamedTuple

import structlog

from splitvane.bus import planfile
from splitvane.bus.folder import locked
from splitvane.bus.journal import ROW_BYTES, Journal
from splitvane.bus.status import read_status
from splitvane.bus.stream import HubState, Stream, StreamError
from splitvane.bus.workers import plan_versions
from splitvane.plan import Plan

log = structlog.get_logger()

BEHIND_SECONDS = 0.05
BUSY_SECONDS = 0.25
IDLE_SECONDS = 0.5
CHECK_SECONDS = 2.0
ENTRY_BYTES = 2**20
WINDOW_BYTES = 8 * 2**20
WINDOW_ENTRIES = 64
"""With `WINDOW_BYTES`, the most that one folder has in Redis at a time. The rest of a backlog stays on its disk."""


class _Sent(NamedTuple):
    entry: bytes
    last: dict[str, int]
    """The highest sequence that it carries of each journal."""
    size: int
    at: float


class JournalShipper:
    def __init__(self, journal: Journal, stream: Stream, replica: str) -> None:
        self._journal, self._stream, self._replica = journal, stream, replica
        self._plans = planfile.PlanFile(journal.folder)
        self._plan_digest: bytes | None = None
        self._sent: list[_Sent] = []
        self._position = 0
        self._generation = journal.generation
        self._checked_at = 0.0
        self._posted: tuple[Plan | None, dict[str, str]] | None = None
        self._turn = ExitStack()
        self._has_turn = False
        self.has_tried = asyncio.Event()
        self.redis_is_up = False
        self.hub_is_up = False

    async def run(self) -> None:
        """Work until cancelled, through any failure."""
        while True:
            try:
                await self.step()
            except StreamError as error:
                self.redis_is_up = self.hub_is_up = False
                log.warning("redis_down", cause=str(error), hint="Traffic flows, and records wait in the journal.")
            except Exception:
                log.exception("shipper_failed")
            self.has_tried.set()
            waiting_seconds = BUSY_SECONDS if self._has_room else BEHIND_SECONDS
            await asyncio.sleep(waiting_seconds if self._sent and self.hub_is_up else IDLE_SECONDS)

    @property
    def _has_room(self) -> bool:
        return len(self._sent) < WINDOW_ENTRIES and sum(sent.size for sent in self._sent) < WINDOW_BYTES

    def close(self) -> None:
        self._turn.close()

    async def leave(self) -> None:
        """Once `run` and the workers have ended: tell the hub, so that controls do not wait for this replica."""
        if self._has_turn and self.redis_is_up:
            with suppress(StreamError):
                await self._stream.post_status(self._replica, None)

    async def drain(self, seconds: float) -> None:
        """While `run` goes on, wait for the hub to store what the journal holds now, but not for a hub that is away."""
        began = heard_at = time.time()
        while (backlog := await self._journal.run(self._journal.backlog)).batches:
            now = time.time()
            heard_at = now if self.hub_is_up else heard_at
            if (backlog.oldest_written_at or now) > began:
                return
            if now - began > seconds or now - heard_at > CHECK_SECONDS:
                log.warning("journal_not_drained", batches=backlog.batches, hint="Keep the data folder until they go.")
                return
            await asyncio.sleep(0.05)

    async def step(self) -> None:
        hub = await self._stream.hub_state({journal for sent in self._sent for journal in sent.last})
        if hub.hub_is_up and not self.hub_is_up:
            log.info("hub_found", redis=self._stream.url)
        elif not hub.hub_is_up:
            log.warning("hub_absent", hint="Traffic flows, and records wait in the journal.")
        self.redis_is_up, self.hub_is_up = True, hub.hub_is_up
        await self._follow_plan(hub)
        if self._take_turn():
            await self._release(hub.marks)
            serving = self._plans.read(), plan_versions(self._journal.folder)
            if serving != self._posted or time.monotonic() - self._checked_at >= CHECK_SECONDS:
                await self._rewind_if_lost()
                await self._stream.post_status(self._replica, await read_status(self._journal, serving[0]))
                self._posted, self._checked_at = serving, time.monotonic()
            await self._send()

    def _take_turn(self) -> bool:
        """Of replicas that share a folder, one at a time ships its journal."""
        if not self._has_turn:
            try:
                self._turn.enter_context(locked(self._journal.folder / "courier.lock", wait=False))
            except BlockingIOError:
                return False
            self._has_turn = True
        return True

    async def _follow_plan(self, hub: HubState) -> None:
        if hub.plan_digest == self._plan_digest or not (body := await self._stream.plan()):
            return
        held, offered = self._plans.read(), planfile.decode(body)
        if not offered:
            return
        # A hub of version 0.1.0 cannot learn from a replica's plan, so its own is final.
        is_final = hub.hub_is_up and not offered.hub_state
        if not held or offered.revision > held.revision or offered.version == held.version or is_final:
            self._plans.write(body)
            self._plan_digest = hub.plan_digest
        elif hub.hub_is_up:
            # Redis or the hub's store has lost changes, perhaps a rollback. The hub takes them from this plan.
            await self._stream.publish(planfile.encode(held))

    async def _release(self, marks: dict[str, int]) -> None:
        done = [sent for sent in self._sent if all(marks.get(name, 0) >= last for name, last in sent.last.items())]
        await self._journal.run(self._journal.release, marks if done else {})
        self._sent = [sent for sent in self._sent if sent not in done]

    async def _rewind_if_lost(self) -> None:
        """Start again from the journal's oldest batch when it has been rebuilt, or Redis has lost an unstored entry."""
        overdue = self._sent and time.monotonic() - self._sent[0].at >= CHECK_SECONDS
        is_rebuilt = self._generation != self._journal.generation
        if is_rebuilt or (overdue and not await self._stream.holds(self._sent[0].entry)):
            self._sent.clear()
            self._position, self._generation = 0, self._journal.generation

    async def _send(self) -> None:
        while self._has_room:
            deliveries, position = await self._journal.run(self._journal.pending, ENTRY_BYTES, self._position)
            if not deliveries:
                return
            size = sum(len(each.payload) + ROW_BYTES for each in deliveries)
            last = {each.journal: each.sequence for each in deliveries}
            self._sent.append(_Sent(await self._stream.send(deliveries), last, size, time.monotonic()))
            self._position = position
            if size < ENTRY_BYTES:
                return
