"""The journal's SQLite file: its schema, and how it is rebuilt once it is found damaged.

Every use of the file holds a shared lock, and rebuilding holds that lock alone. Each process then finds a new file
under the old name, and connects again.
"""

import re
import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import TypeVar

import msgspec
import structlog

from splitvane.bus import salvage
from splitvane.bus.folder import locked
from splitvane.errors import UserError
from splitvane.records import Batch

log = structlog.get_logger()

T = TypeVar("T")

FILE_NAME = "journal.sqlite"
FORMAT = 1
PAGE_BYTES = 16384
BUSY_SECONDS = 5

_SCHEMA = f"""
PRAGMA page_size = {PAGE_BYTES};
PRAGMA auto_vacuum = FULL;
PRAGMA journal_mode = WAL;
BEGIN IMMEDIATE;
CREATE TABLE batches (
    position INTEGER PRIMARY KEY AUTOINCREMENT, journal TEXT, sequence INTEGER, written_at REAL, payload BLOB,
    UNIQUE (journal, sequence)
);
CREATE TABLE head (journal TEXT, sequence INTEGER);
INSERT INTO head VALUES (lower(hex(randomblob(8))), 0);
-- `unsent` is the part of `total` that no batch carries yet, because the journal was full.
CREATE TABLE counts (name TEXT PRIMARY KEY, total INTEGER, unsent INTEGER);
-- The last batch that each worker's crash buffer has had committed.
CREATE TABLE origins (stash TEXT PRIMARY KEY, number INTEGER);
PRAGMA user_version = {FORMAT};
COMMIT;
"""
_JOURNAL_ID = re.compile("[0-9a-f]{16}")
_DAMAGE = ("malformed", "not a database", "no such table", "decode to UTF-8", "unsupported file format", "UNIQUE")
"""Words of the errors that only damage causes. SQLite's codes do not set them all apart from a full disk or a lock."""


def require_number(journal: object, sequence: object) -> None:
    """SQLite has no checksums, and reads a zeroed row as one of nulls."""
    if not (isinstance(journal, str) and _JOURNAL_ID.fullmatch(journal) and isinstance(sequence, int)):
        raise sqlite3.DatabaseError("a row is malformed")


def insert(db: sqlite3.Connection, payload: bytes) -> None:
    db.execute("UPDATE head SET sequence = sequence + 1")
    heads = db.execute("SELECT journal, sequence FROM head").fetchall()
    journal, sequence = heads[0] if len(heads) == 1 else (None, None)
    require_number(journal, sequence)
    db.execute("INSERT INTO batches VALUES (NULL, ?, ?, ?, ?)", (journal, sequence, time.time(), payload))


def renew_id(db: sqlite3.Connection) -> None:
    if db.execute("SELECT 1 FROM head WHERE sequence").fetchall():
        # A last batch under the old id lets the hub count the batches that it lacks.
        insert(db, msgspec.msgpack.encode(Batch()))
    db.execute("UPDATE head SET journal = lower(hex(randomblob(8))), sequence = 0")


class JournalFile:
    """One process's connection. It is for one thread at a time."""

    def __init__(self, folder: Path, limit_bytes: int) -> None:
        self.path = folder / FILE_NAME
        self._use_lock = folder / "journal.use"
        self._log_pages = min(1000, limit_bytes // 16 // PAGE_BYTES + 1)
        self._db: sqlite3.Connection | None = None
        self.connections = 0
        self._is_ready = False
        self._inode: int | None = None

    def use(self, work: Callable[[sqlite3.Connection], T]) -> T:
        """Do `work`, which must be safe to repeat if it fails. Where it meets damage, rebuild the file and do so."""
        try:
            try:
                with self._shared() as db:
                    return work(db)
            except sqlite3.DatabaseError as error:
                if not any(words in str(error) for words in _DAMAGE):
                    raise
                self._rebuild(str(error))
            with self._shared() as db:
                return work(db)
        except OSError as error:
            raise sqlite3.OperationalError(f"{self.path} cannot be used: {error.strerror}") from None

    @contextmanager
    def _shared(self) -> Iterator[sqlite3.Connection]:
        with locked(self._use_lock, shared=True):
            is_current = self._is_ready and self._inode == _inode(self.path)
            yield self._db if self._db and is_current else self._connect()

    def _connect(self) -> sqlite3.Connection:
        self.close()
        # SQLite does not wait for a lock while it changes a new file's mode.
        with locked(self.path.with_name("journal.lock")):
            if not self.path.exists():
                _remove(self.path)
            frames = salvage.log_frames(_log_of(self.path), PAGE_BYTES)
            self._db = db = sqlite3.connect(self.path, BUSY_SECONDS, isolation_level=None, check_same_thread=False)
            self._inode = _inode(self.path)
            written = db.execute("PRAGMA user_version").fetchall()[0][0]
            if written > FORMAT:
                raise UserError(
                    f"{self.path} was written by a newer splitvane. It was left as it is. Upgrade splitvane."
                )
            if frames:
                self._require_whole_log(db, frames)
            if not written:
                if db.execute("SELECT 1 FROM sqlite_master").fetchall():
                    raise sqlite3.DatabaseError("the header is malformed")
                self.path.chmod(0o600)
                db.executescript(_SCHEMA)
        db.executescript(
            f"""PRAGMA synchronous = FULL; PRAGMA secure_delete = ON;
            PRAGMA wal_autocheckpoint = {self._log_pages}; PRAGMA journal_size_limit = {self._log_pages * PAGE_BYTES}"""
        )
        self._is_ready = True
        self.connections += 1
        return db

    def _require_whole_log(self, db: sqlite3.Connection, frames: list[salvage.Frame]) -> None:
        """After a crash, SQLite silently drops all that follows a damaged frame. Only the last commit may be torn."""
        read = db.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()[0][1]
        is_same_log = salvage.log_frames(_log_of(self.path), PAGE_BYTES)[:1] == frames[:1]
        if is_same_log and sum(frame.ends_transaction for frame in frames if frame.number > read >= 0) > 1:
            raise sqlite3.DatabaseError("the log is malformed")

    def _rebuild(self, problem: str) -> None:
        deadline = time.monotonic() + BUSY_SECONDS
        while time.monotonic() < deadline:
            with suppress(BlockingIOError), locked(self._use_lock, wait=False):
                # Another process may have got there first.
                if self._inode == _inode(self.path):
                    kept = _replace_with_readable(self.path)
                    log.error("journal_rebuilt", problem=problem, batches_kept=kept, hint="The hub counts the loss.")
                return
            time.sleep(0.001)
        raise sqlite3.OperationalError("the journal is damaged, and too busy to be rebuilt")

    def close(self) -> None:
        if self._db:
            self._db.close()
        self._db, self._is_ready = None, False


def _replace_with_readable(path: Path) -> int:
    draft = path.with_name("journal.rebuilt")
    _remove(draft)
    try:
        kept = _copy_readable(path, draft)
        # Without its log the old file is only more damaged, while beside the new file that log would harm it.
        _remove_log(path)
        draft.replace(path)
    finally:
        _remove(draft)
    return kept


def _copy_readable(damaged: Path, fresh: Path) -> int:
    """Returns the number of batches. Rows are told apart by their shape, as the schema's page may be the bad one."""
    with closing(sqlite3.connect(fresh, isolation_level=None)) as db:
        fresh.chmod(0o600)
        db.executescript(_SCHEMA + "PRAGMA journal_mode = DELETE; BEGIN")
        kept = 0
        for position, values in salvage.rows(damaged, _log_of(damaged), PAGE_BYTES):
            with suppress(UnicodeDecodeError, sqlite3.IntegrityError):
                match values:
                    case [None, bytes(name), int(number), int() | float() as at, bytes(payload)] if _is_id(name):
                        row = (position, name.decode(), number, at, payload)
                        db.execute("INSERT INTO batches VALUES (?, ?, ?, ?, ?)", row)
                        kept += 1
                    case [bytes(name), int(number)] if _is_id(name):
                        db.execute("UPDATE head SET journal = ?, sequence = ?", (name.decode(), number))
                    case [bytes(name), int(number)] if name.startswith(b"stash-"):
                        db.execute("INSERT INTO origins VALUES (?, ?)", (name.decode(), number))
                    case [bytes(name), int(total), int(unsent)]:
                        db.execute("INSERT INTO counts VALUES (?, ?, ?)", (name.decode(), total, unsent))
        db.execute(
            """UPDATE head SET sequence = max(sequence,
            (SELECT coalesce(max(sequence), 0) FROM batches WHERE journal = head.journal))"""
        )
        renew_id(db)
        insert(db, msgspec.msgpack.encode(Batch(counts={"journal_damaged": 1})))
        db.execute("COMMIT")
        db.execute("PRAGMA journal_mode = WAL")
    return kept


def _is_id(name: bytes) -> bool:
    return bool(_JOURNAL_ID.fullmatch(name.decode()))


def _inode(path: Path) -> int | None:
    with suppress(FileNotFoundError):
        return path.stat().st_ino
    return None


def _log_of(path: Path) -> Path:
    return path.with_name(f"{path.name}-wal")


def _remove_log(path: Path) -> None:
    _log_of(path).unlink(missing_ok=True)
    path.with_name(f"{path.name}-shm").unlink(missing_ok=True)


def _remove(path: Path) -> None:
    _remove_log(path)
    path.unlink(missing_ok=True)
