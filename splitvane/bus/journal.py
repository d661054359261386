"""The journal: one SQLite file in which a folder's workers keep batches until the hub has stored them.

Batches are numbered (journal id, sequence). The id changes whenever a worker starts, so a file that was copied or
restored never gives new records a number that the hub has already passed.
"""

import asyncio
import sqlite3
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Concatenate, NamedTuple, ParamSpec, TypeVar

import msgspec
import structlog

from splitvane.bus import journal_file
from splitvane.bus.journal_file import PAGE_BYTES, JournalFile, require_number
from splitvane.records import Batch, Delivery

log = structlog.get_logger()

P = ParamSpec("P")
T = TypeVar("T")

ROW_BYTES = 100
"""About what a batch takes beside its payload."""
REWRITE_BYTES = 2**20
"""A journal that has caught up is smaller than this. The pages of a larger one are soon freed in their turn."""

# The share of the limit up to which each kind of record is taken. Feedback may use all of it.
SHADOW_SHARE = 0.25
TEXT_SHARE = 0.6
EXCHANGE_SHARE = 0.85

_FIRST = "FROM batches ORDER BY position LIMIT 1"


class Admitted(NamedTuple):
    """Which of a batch's parts had room."""

    observations: bool
    evidence: bool
    transcripts: bool = True


class BatchOrigin(NamedTuple):
    """The crash buffer that holds a copy of a batch's exchanges, and the batch's number in it."""

    crash_buffer: str
    number: int


class JournalBacklog(NamedTuple):
    used_bytes: int
    batches: int
    oldest_written_at: float | None
    counts: dict[str, int]
    """Totals of `records.EVENTS` over the file's life."""


def _on_file(method: Callable[Concatenate["Journal", P], T]) -> Callable[Concatenate["Journal", P], T]:
    """Give the method a current connection, and call it again if the file had to be rebuilt."""

    def call(journal: "Journal", /, *args: P.args, **kwargs: P.kwargs) -> T:
        def work(db: sqlite3.Connection) -> T:
            journal._db = db
            return method(journal, *args, **kwargs)

        return journal._file.use(work)

    return call


class Journal:
    """Any number of processes may have it open. Its methods block: from an event loop, call them through `run`.

    The file is first opened by a method, so a journal that cannot be used stops no process from starting.
    """

    def __init__(self, folder: Path, limit_bytes: int) -> None:
        self.folder, self.limit_bytes = folder, limit_bytes
        self._unscrubbed = True
        self._file = JournalFile(folder, limit_bytes)
        self._db: sqlite3.Connection
        self._thread = ThreadPoolExecutor(1, "journal")

    @property
    def generation(self) -> int:
        """Grows when the file has been replaced, after which earlier positions in it mean nothing."""
        return self._file.connections

    async def run(self, method: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await asyncio.wrap_future(self._thread.submit(method, *args, **kwargs))

    def close(self) -> None:
        self._thread.shutdown()
        self._file.close()

    def _value(self, sql: str, *parameters: object) -> int:
        value = self._db.execute(sql, parameters).fetchall()[0][0]
        if not isinstance(value, int):
            raise sqlite3.DatabaseError("an index is malformed")
        return value

    def _used_bytes(self) -> int:
        return (self._value("PRAGMA page_count") - self._value("PRAGMA freelist_count")) * PAGE_BYTES

    @contextmanager
    def _transaction(self, kind: str = "IMMEDIATE") -> Iterator[None]:
        self._db.execute(f"BEGIN {kind}")
        with self._db:
            yield

    @_on_file
    def renew_id(self) -> None:
        """Number what follows under a new id."""
        with self._transaction():
            journal_file.renew_id(self._db)

    @_on_file
    def append(self, batch: Batch, origin: BatchOrigin | None = None) -> Admitted:
        """Commit to disk as much of the batch as has room, and count the exchanges and transcripts that had none."""
        with self._transaction():
            kept, payload = _fit(batch, self._used_bytes() + ROW_BYTES, self.limit_bytes)
            if payload:
                journal_file.insert(self._db, payload)
            if origin and batch.exchanges:
                self._db.execute("INSERT OR REPLACE INTO origins VALUES (?, ?)", origin)
            self._db.executemany(
                """INSERT INTO counts VALUES (?, ?, ?)
                ON CONFLICT (name) DO UPDATE SET total = total + excluded.total, unsent = unsent + excluded.unsent""",
                [(name, number, 0 if payload else number) for name, number in kept.counts.items()],
            )
        if kept is not batch:
            log.warning("journal_full", hint="Records are being shed. Bring the hub back, or raise the limit.")
        return Admitted(kept.observations == batch.observations, kept.evidence == batch.evidence, kept is batch)

    @_on_file
    def last_from(self, crash_buffer: str) -> int:
        return self._value("SELECT coalesce(max(number), 0) FROM origins WHERE stash = ?", crash_buffer)

    @_on_file
    def forget_origin(self, crash_buffer: str) -> None:
        self._db.execute("DELETE FROM origins WHERE stash = ?", (crash_buffer,))

    @_on_file
    def pending(self, most_bytes: int, after: int = 0) -> tuple[list[Delivery], int]:
        """The next deliveries beyond a position in the file, and the position of the last of them."""
        deliveries: list[Delivery] = []
        oldest: dict[str, int] = {}
        with self._transaction("DEFERRED"):
            rows = self._db.execute(
                "SELECT position, journal, sequence, payload FROM batches WHERE position > ? ORDER BY position",
                (after,),
            )
            for position, journal, sequence, payload in rows:
                require_number(journal if isinstance(payload, bytes) else None, sequence)
                if journal not in oldest:
                    oldest[journal] = self._value("SELECT min(sequence) FROM batches WHERE journal = ?", journal)
                deliveries.append(Delivery(journal, sequence, oldest[journal], payload))
                after, most_bytes = position, most_bytes - len(payload) - ROW_BYTES
                if most_bytes <= 0:
                    break
            rows.close()
        return deliveries, after

    @_on_file
    def release(self, marks: Mapping[str, int]) -> None:
        """Delete what the hub has stored, and leave none of its bytes on disk."""
        if marks:
            with self._transaction():
                self._db.executemany("DELETE FROM batches WHERE journal = ? AND sequence <= ?", marks.items())
                for journal, sequence in self._db.execute(f"SELECT journal, sequence {_FIRST}").fetchall():
                    # A damaged index hides rows from the deletion.
                    require_number(journal, sequence if sequence and sequence > marks.get(journal, 0) else None)
                if self._used_bytes() <= REWRITE_BYTES:
                    self._rewrite()
                if unsent := dict(self._db.execute("SELECT name, unsent FROM counts WHERE unsent")):
                    journal_file.insert(self._db, msgspec.msgpack.encode(Batch(counts=unsent)))
                    self._db.execute("UPDATE counts SET unsent = 0")
            self._unscrubbed = True
        if self._unscrubbed:
            # The write-ahead log holds the old pages until it is emptied. Writers wait meanwhile, so this gives up
            # quickly where a reader is in the way, and the next call tries again.
            self._db.execute("PRAGMA busy_timeout = 100")
            try:
                self._unscrubbed = bool(self._value("PRAGMA wal_checkpoint(TRUNCATE)"))
            finally:
                self._db.execute("PRAGMA busy_timeout = 5000")

    def _rewrite(self) -> None:
        """SQLite leaves copies of the rows that it moves between pages, and clears those only with the whole table."""
        kept = self._db.execute("SELECT * FROM batches").fetchall()
        self._db.execute("DELETE FROM batches")
        self._db.executemany("INSERT INTO batches VALUES (?, ?, ?, ?, ?)", kept)

    @_on_file
    def backlog(self) -> JournalBacklog:
        with self._transaction("DEFERRED"):
            first = self._db.execute(f"SELECT position, written_at {_FIRST}").fetchall()
            batches = self._value("SELECT max(position) FROM batches") - first[0][0] + 1 if first else 0
            counts = dict(self._db.execute("SELECT name, total FROM counts"))
            return JournalBacklog(self._used_bytes(), batches, first[0][1] if first else None, counts)


def _fit(batch: Batch, used_bytes: int, limit_bytes: int) -> tuple[Batch, bytes | None]:
    """What is left of the batch once it fits, and its encoding, which is None where not even counts have room."""
    counts = Counter(batch.counts)
    if used_bytes > SHADOW_SHARE * limit_bytes and (shadows := sum(bool(each.shadow) for each in batch.exchanges)):
        counts["shadow_yielded"] += shadows
        live = [each for each in batch.exchanges if not each.shadow]
        batch = msgspec.structs.replace(batch, exchanges=live, counts=dict(counts))
    for share, shed in ((TEXT_SHARE, _shed_text), (EXCHANGE_SHARE, _shed_exchanges), (1.0, _shed_feedback)):
        payload = msgspec.msgpack.encode(batch)
        # Counts alone can wait in their table, so they leave the last of the room to feedback.
        if used_bytes + len(payload) <= share * limit_bytes and (share < 1 or batch.observations):
            return batch, payload
        batch = shed(batch, counts)
        batch.counts = dict(+counts)
    return batch, None


def _shed_text(batch: Batch, counts: Counter[str]) -> Batch:
    counts["transcripts_dropped"] += sum(each.transcript is not None for each in batch.exchanges)
    return Batch([msgspec.structs.replace(each, transcript=None) for each in batch.exchanges], batch.observations)


def _shed_exchanges(batch: Batch, counts: Counter[str]) -> Batch:
    counts["exchanges_dropped"] += len(batch.exchanges)
    return Batch(observations=batch.observations)


def _shed_feedback(_batch: Batch, _counts: Counter[str]) -> Batch:
    return Batch()
