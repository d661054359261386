"""Gathers a worker's records into batches for the journal. Traffic never waits for it; feedback waits for the disk."""

import asyncio
import sqlite3
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from typing import Self

import structlog

from splitvane.bus.crash_buffer import CrashBuffer, open_crash_buffer
from splitvane.bus.journal import Admitted, Journal
from splitvane.errors import UserError
from splitvane.proxy.messages import MessageCache
from splitvane.records import Batch, Evidence, Exchange, Observation
from splitvane.waiting import at_most

log = structlog.get_logger()

OPEN_SECONDS = 1.0
GATHER_SECONDS = 0.2
MAX_QUEUED_EXCHANGES = 50_000
MAX_QUEUED_BYTES = 32 * 2**20
MAX_WAITING_ITEMS = 100_000

_JOURNAL_FAILURES = (sqlite3.Error, OSError, UserError)


class NotRecordedError(Exception):
    """The journal is full or cannot be written, so the sender should try again later."""


class Recorder:
    """Writes while it is open as an async context, and writes what is left on leaving it."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self.messages = MessageCache()
        self._batch = Batch()
        self._counts = Counter[str]()
        self._queued_bytes = 0
        self._waiters: list[asyncio.Future[Admitted]] = []
        self._timer: asyncio.TimerHandle | None = None
        self._due = asyncio.Event()
        self._closing = self._failing = False
        self._opened = ExitStack()
        self._crash_buffer: CrashBuffer | None = None
        """None for as long as the journal cannot be opened, which never keeps a worker from serving."""
        self._has_tried = asyncio.Event()

    async def __aenter__(self) -> Self:
        self._writer = asyncio.create_task(self._write_when_due())
        await at_most(OPEN_SECONDS, self._has_tried.wait())
        return self

    async def __aexit__(self, *_: object) -> None:
        self._closing = True
        self._due.set()
        await self._writer
        with suppress(*_JOURNAL_FAILURES):  # The crash buffer then stays, for the next worker.
            await self._journal.run(self._opened.close)

    def save(self, record: Exchange) -> None:
        """Keep an open exchange as it stands, in case this process dies before `exchange` is given it."""
        if self._crash_buffer:
            try:
                self._crash_buffer.save_open(record)
            except Exception:
                log.exception("exchange_not_saved")

    def exchange(self, record: Exchange) -> None:
        """Queue an exchange. Where the disk has fallen far behind, it or its transcript is dropped and counted."""
        crash_buffer = self._crash_buffer
        if crash_buffer:
            crash_buffer.forget_open(record)
        if record.transcript:
            has_room = self._queued_bytes < MAX_QUEUED_BYTES and len(self._batch.exchanges) < MAX_QUEUED_EXCHANGES
            if has_room and self.messages.admit(record.transcript):
                self._queued_bytes += len(record.transcript)
            else:
                record.transcript = None
                self.count("transcripts_dropped")
        if len(self._batch.exchanges) < MAX_QUEUED_EXCHANGES:
            if crash_buffer:
                # This also encodes it, so a record that cannot be encoded fails here and not in the batch of others.
                crash_buffer.add(record)
            self._batch.exchanges.append(record)
            self._write_soon()
            if crash_buffer and crash_buffer.is_filling_up and not self._failing:
                self._due.set()
        else:
            self.count("exchanges_dropped")

    def count(self, event: str, number: int = 1) -> None:
        """Add to one of `records.EVENTS`."""
        self._counts[event] += number
        self._write_soon()

    async def commit(self, observations: Sequence[Observation] = (), evidence: Sequence[Evidence] = ()) -> None:
        """Return once these are on disk, or raise `NotRecordedError`. Callers who wait together share one write."""
        if self._closing or len(self._batch.observations) + len(self._batch.evidence) > MAX_WAITING_ITEMS:
            raise NotRecordedError
        self._batch.observations += observations
        self._batch.evidence += evidence
        waiter: asyncio.Future[Admitted] = asyncio.get_running_loop().create_future()
        self._waiters.append(waiter)
        self._due.set()
        taken = await waiter
        if (observations and not taken.observations) or (evidence and not taken.evidence):
            raise NotRecordedError

    def _write_soon(self) -> None:
        if not self._timer:
            self._timer = asyncio.get_running_loop().call_later(GATHER_SECONDS, self._due.set)

    async def _write_when_due(self) -> None:
        try:
            await self._open()
        except _JOURNAL_FAILURES as error:
            self._note_failure(error)
        self._has_tried.set()
        while not self._closing:
            await self._due.wait()
            self._due.clear()
            await self._write()
        await self._write()

    async def _open(self) -> CrashBuffer:
        if not self._crash_buffer:
            await self._journal.run(self._journal.renew_id)
            self._crash_buffer = await self._journal.run(self._opened.enter_context, open_crash_buffer(self._journal))
        return self._crash_buffer

    def _note_failure(self, error: Exception) -> None:
        self._failing = True
        log.error("journal_failed", problem=str(error), hint="Records wait in memory, and feedback is refused.")

    async def _write(self) -> None:
        batch, waiters = self._batch, self._waiters
        batch.counts = dict(self._counts)
        if self._timer:
            self._timer.cancel()
        self._batch, self._waiters, self._counts, self._queued_bytes, self._timer = Batch(), [], Counter(), 0, None
        if not (waiters or batch.exchanges or batch.counts):
            return
        taken = Admitted(observations=False, evidence=False)
        try:
            with (await self._open()).committing() as origin:
                taken = await self._journal.run(self._journal.append, batch, origin)
            self._failing = False
            if not taken.transcripts:
                self._note_lost_parts()
        except _JOURNAL_FAILURES as error:
            self._note_failure(error)
            self._queue_again(batch)
        except Exception:
            # Whatever it was might fail every later attempt too.
            log.exception("batch_dropped", exchanges=len(batch.exchanges))
            self.count("exchanges_dropped", len(batch.exchanges))
            self._note_lost_parts()
        for waiter in waiters:
            with suppress(asyncio.InvalidStateError):
                waiter.set_result(taken)

    def _note_lost_parts(self) -> None:
        """A transcript is stored whole or not at all, so those that rely on one that was lost are dropped too."""
        self.messages.note_loss()
        for record in self._batch.exchanges:
            if record.transcript and not self.messages.admit(record.transcript):
                record.transcript = None
                self.count("transcripts_dropped")

    def _queue_again(self, batch: Batch) -> None:
        """Before what has been queued since, which may rely on its parts."""
        since, self._batch.exchanges = self._batch.exchanges, []
        with_text = [record for record in batch.exchanges if record.transcript]
        for record in batch.exchanges:
            self.exchange(record)
        self._batch.exchanges += since
        if not all(record.transcript for record in with_text):
            self._note_lost_parts()
        for event, number in batch.counts.items():
            self.count(event, number)
