"""Opens and migrates the store, and runs queries off the event loop."""

import asyncio
import os
import secrets
import shutil
import threading
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from operator import attrgetter
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, TypeAlias, TypeVar

import duckdb
import msgspec
import structlog

from splitvane.errors import UserError
from splitvane.store import key_index, salvage, upgrade

Connection: TypeAlias = duckdb.DuckDBPyConnection
Step: TypeAlias = Callable[[Connection], object]
P = ParamSpec("P")
T = TypeVar("T")

FILE_NAME = "store.duckdb"
DAMAGED_NAME = "store.damaged"
"""What a damaged file is kept as. It holds users' text, so the next rewrite deletes it."""
READERS = 4
PATIENCE_SECONDS = 60
"""How long a hub waits for a command that is reading the file."""
CHECKPOINT_BYTES = 2 * 2**20
"""Each checkpoint starts new row groups, which cost memory and disk until a rewrite, so a shorter log is left alone."""
# At the default of 122,880 rows, one row group of transcripts is gigabytes, which DuckDB spills and copies whole.
# At the default of 256 KB, the blocks that a checkpoint leaves part empty outweigh the rows that it stores.
_FILE_FORMAT = "STORAGE_VERSION 'v1.4.0', ROW_GROUP_SIZE 8192, BLOCK_SIZE 65536"

log = structlog.get_logger()


class StoreBusyError(UserError):
    """Another process has the file open."""


def literal(text: object) -> str:
    """Text as a SQL string, for the statements that take no parameters."""
    return "'" + str(text).replace("'", "''") + "'"


def rows(db: Connection, sql: str, parameters: object = None) -> list[dict[str, Any]]:
    names = [column[0] for column in db.execute(sql, parameters).description]
    return [dict(zip(names, row, strict=True)) for row in db.fetchall()]


def scalar(db: Connection, sql: str, parameters: object = None) -> Any:
    row = db.execute(sql, parameters).fetchone()
    return row[0] if row else None


def as_table(columns: Mapping[str, Sequence[Any]], types: Mapping[str, str]) -> tuple[str, list[str]]:
    """A query that yields these columns, and its parameters. One JSON array a column is far faster than rows."""
    selected, parameters = list[str](), []
    for name, values in columns.items():
        kind = types[name]
        # Many columns hold one value throughout, which is parsed once. The first gives the number of rows.
        alike = bool(selected and values) and values[-1] == values[0] and values.count(values[0]) == len(values)
        if alike:
            parsed = f"""from_json(?, '"{kind}"')"""
        elif kind.startswith("MAP"):  # Parsed as one array, maps take four times as long.
            parsed = f"""from_json(unnest(from_json(?, '["JSON"]')), '"{kind}"')"""
        else:
            parsed = f"""unnest(from_json(?, '["{kind}"]'))"""
        selected.append(f"{parsed} AS {name}")
        parameters.append(msgspec.json.encode(values[0] if alike else values).decode())
    return f"SELECT {', '.join(selected)}", parameters


def column_types(db: Connection, table: str) -> dict[str, str]:
    return {column[0]: str(column[1]) for column in db.execute(f"FROM {table} LIMIT 0").description}


def columns_of(records: Collection[object], names: Iterable[str]) -> dict[str, Sequence[Any]]:
    """These attributes of the records, as a column each."""
    return {name: list(map(attrgetter(name), records)) for name in names}


def insert(db: Connection, table: str, columns: Mapping[str, Sequence[Any]]) -> None:
    if any(columns.values()):
        query, parameters = as_table(columns, column_types(db, table))
        db.execute(f"INSERT INTO {table} BY NAME {query}", parameters)


class Store:
    def __init__(
        self, folder: Path, *, read_only: bool = False, memory_megabytes: int = 400, is_in_service: bool = False
    ) -> None:
        """Where workers depend on it, a file of which nothing can be read gives way to an empty one."""
        self._is_in_service = is_in_service
        self.path = folder / FILE_NAME
        self.scratch = folder / "store.scratch"
        """For all that is written beside the file. A killed process leaves users' text there, so a hub empties it."""
        self.read_only = read_only
        if read_only and not self.path.exists():
            raise UserError(f"There is no store in {folder} yet. Run `splitvane serve` and send it some traffic.")
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._settings: dict[str, Any] = {
            # Otherwise what a pass has freed is not given back to the system.
            "allocator_background_threads": True,
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            # With up to this many keys, a join skips the row groups that can hold none of them.
            "dynamic_or_filter_threshold": 2000,
            # Merging row groups at a checkpoint can double the file at a stroke. `rewrite` compacts it instead.
            "max_vacuum_tasks": 0,
            "memory_limit": f"{memory_megabytes}MB",
            "temp_directory": str(self.scratch / f"spill-{os.getpid()}"),
        }
        self._db = duckdb.connect(config=self._settings)
        self._writer = ThreadPoolExecutor(1, "store-write")
        self._readers = ThreadPoolExecutor(READERS, "store-read")
        self._reading = threading.Semaphore(READERS)
        self._turnstile = threading.Lock()
        self._salvages = 0
        self._index = key_index.KeyIndex(self.scratch)
        try:
            try:
                self._open()
            except duckdb.Error as error:
                if read_only or not salvage.is_damage(error):
                    raise self._refusal(error) from None
                self._salvage()
                self._open()
        except BaseException:
            self._db.close()
            raise

    def _open(self) -> None:
        self._attach()
        if not self.read_only:
            shutil.rmtree(self.scratch, ignore_errors=True)
        # A copy on a read-only disk can still be read.
        with suppress(OSError):
            self.scratch.mkdir(mode=0o700, exist_ok=True)
        with self._transaction() as db:
            self._upgrade(db)
            if not self.read_only:
                salvage.read_last_rows(db)
            self.id: str
            self.secret: bytes
            self.id, self.secret = db.execute("SELECT id, secret FROM identity").fetchall()[0]

    def _refusal(self, error: Exception) -> UserError:
        if salvage.is_damage(error):
            return UserError(f"{self.path} is damaged. Restore a backup, or run `splitvane serve` to salvage it.")
        return UserError(f"{self.path} cannot be opened: {error}. It was left as it is.")

    def _salvage(self) -> None:
        """Replace the file by what can be read of it, and leave DuckDB with nothing attached."""
        self._db.close()
        kept, fresh = self.path.with_name(DAMAGED_NAME), self.path.with_name("store.salvaged")
        try:
            # Where it is the log that cannot be read, the file is tried without it.
            for _ in range(2):
                _remove(fresh)
                if is_read := salvage.copy_readable(literal(self.path), literal(fresh), self._settings, _FILE_FORMAT):
                    break
                with suppress(FileNotFoundError):
                    _log_of(self.path).replace(_log_of(kept))
            if not is_read:
                if not self._is_in_service:
                    with suppress(FileNotFoundError):
                        _log_of(kept).replace(_log_of(self.path))
                    raise UserError(f"{self.path} cannot be opened: it is damaged. Restore a backup, or move it aside.")
                _remove(fresh)
                with duckdb.connect(config=self._settings) as db:
                    db.execute(f"ATTACH {literal(fresh)} AS store ({_FILE_FORMAT}); USE store; BEGIN")
                    upgrade.upgrade(db)
                    salvage.count(db, {"store_replaced": 1})
                    db.execute("COMMIT; CHECKPOINT store")
            with suppress(FileNotFoundError):
                _log_of(self.path).replace(_log_of(kept))
            self.path.replace(kept)
            fresh.replace(self.path)
            log.error("store_damaged", is_empty=not is_read, kept_as=str(kept), hint="Restore any backup.")
        finally:
            _remove(fresh)
            self._db = duckdb.connect(config=self._settings)

    async def _despite_damage(self, threads: ThreadPoolExecutor, work: Callable[[], T]) -> T:
        """Do `work`. Where it meets damage, remove what is damaged, and do it again."""
        loop, salvages = asyncio.get_running_loop(), self._salvages
        is_first_try = True
        while True:
            try:
                return await loop.run_in_executor(threads, work)
            except salvage.DamagedTextError as error:
                await self.write(salvage.delete_damaged_text, error.rows)
            except duckdb.Error as error:
                if not (is_first_try and salvage.is_damage(error)):
                    raise
                if self.read_only:
                    raise self._refusal(error) from None
                is_first_try = False
                await loop.run_in_executor(self._writer, self._salvage_while_open, salvages)

    def _salvage_while_open(self, salvages: int) -> None:
        # Several queries may have met the same damage.
        if self._salvages == salvages:
            with self._without_readers():
                try:
                    self._salvage()
                finally:
                    self._attach()
            self._salvages += 1

    def _attach(self) -> None:
        """Commands that read soon let go of the file, so they are waited for. Another hub is not."""
        self._index.clear()
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not self._attaches("READ_ONLY" if self.read_only else _FILE_FORMAT):
            if self.read_only or time.monotonic() > deadline or not self._attaches("READ_ONLY"):
                raise StoreBusyError(
                    f"{self.path} is open in another process. Stop that one, or give this config another `data` folder."
                )
            self._db.execute("DETACH store")
            log.warning("store_busy", hint="A command is reading the store, and the hub waits for it to end.")
            time.sleep(0.2)

    def _attaches(self, options: str) -> bool:
        """False where another process's lock is in the way."""
        try:
            self._db.execute(f"ATTACH {literal(self.path)} AS store ({options})")
        except duckdb.Error as error:
            if "Could not set lock" in str(error):
                return False
            raise
        return True

    @property
    def disk_bytes(self) -> int:
        """Of the file and its write-ahead log. Ask inside a write, where neither is being replaced."""
        return _size(self.path) + _size(_log_of(self.path))

    def _upgrade(self, db: Connection) -> None:
        written = upgrade.format_of(db)
        if written > upgrade.FORMAT:
            raise UserError(
                f"{self.path} was written by a newer splitvane (format {written}; this one reads up to "
                f"{upgrade.FORMAT}). It was left as it is. Upgrade splitvane, or restore an earlier backup."
            )
        if written < upgrade.FORMAT:
            if self.read_only:
                raise UserError(f"{self.path} has an older format. Run `splitvane serve` once to upgrade it.")
            upgrade.upgrade(db)

    @contextmanager
    def _transaction(self) -> Iterator[Connection]:
        key_index.CURRENT.set(self._index)
        # Closing a cursor rolls back whatever it has not committed.
        with self._db.cursor() as db:
            db.execute("USE store; BEGIN")
            yield db
            db.commit()

    async def read(self, query: Callable[Concatenate[Connection, P], T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Run `query` on one snapshot, beside other readers and the writer."""

        def run() -> T:
            with self._turnstile:
                self._reading.acquire()
            try:
                with self._transaction() as db:
                    return query(db, *args, **kwargs)
            finally:
                self._reading.release()

        return await self._despite_damage(self._readers, run)

    async def write(self, change: Callable[Concatenate[Connection, P], T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Run `change` as one transaction, after those already waiting."""
        if self.read_only:
            raise UserError("No hub is running, and this needs one. Start `splitvane serve`.")

        def run() -> T:
            with self._transaction() as db:
                return change(db, *args, **kwargs)

        return await self._despite_damage(self._writer, run)

    async def checkpoint(self) -> None:
        """Fold the log into the file, and free memory. Until then DuckDB holds the log's rows there, uncompressed."""

        def run(db: Connection) -> None:
            if _size(_log_of(self.path)) >= CHECKPOINT_BYTES:
                db.execute("CHECKPOINT store")
                self._empty_cache()

        # A long read may be in the way. Forcing it would make ingest wait for that read.
        with suppress(duckdb.TransactionException):
            await self.write(run)

    def _empty_cache(self) -> None:
        """Short of its memory limit, DuckDB keeps every block that it has read, and a note of each use of one.

        Asking for a limit that it cannot meet has it drop both. The system's own cache still holds the file.
        """
        with self._without_readers(wait=False) as is_alone, self._db.cursor() as db:
            if is_alone:
                with suppress(duckdb.Error):
                    db.execute("SET memory_limit = '1B'")
                db.execute(f"SET memory_limit = {literal(self._settings['memory_limit'])}")

    async def reopen(self) -> None:
        """Start DuckDB afresh."""

        def run() -> None:
            with self._without_readers():
                self._db.close()
                self._open_again(())

        await asyncio.get_running_loop().run_in_executor(self._writer, run)

    async def rewrite(self, first: Step, then: Step) -> None:
        """Reopen on a new copy of the file. No other write comes between `first`, the copy and `then`.

        DuckDB leaves deleted rows in its file and in what it spills beside it, and this alone removes them.
        """

        def run() -> None:
            fresh = self.scratch / FILE_NAME
            with self._transaction() as db:
                first(db)
            with self._transaction() as db:
                copy_to(db, fresh)
            with self._without_readers():
                # With the log folded in first, a crash cannot leave the old file's log beside the new file.
                self._db.execute("FORCE CHECKPOINT store")
                self._db.close()
                fresh.replace(self.path)
                self._open_again([then])
            _remove(self.path.with_name(DAMAGED_NAME))

        await self._despite_damage(self._writer, run)

    def _open_again(self, steps: Sequence[Step]) -> None:
        self._db = duckdb.connect(config=self._settings)
        self._attach()
        for step in steps:
            with self._transaction() as db:
                step(db)

    @contextmanager
    def _without_readers(self, *, wait: bool = True) -> Iterator[bool]:
        """Gives whether there are none, which is always so after waiting."""
        with self._turnstile:
            held = sum(self._reading.acquire(blocking=wait) for _ in range(READERS))
            try:
                yield held == READERS
            finally:
                for _ in range(held):
                    self._reading.release()

    def close(self) -> None:
        self._readers.shutdown(cancel_futures=True)
        self._writer.shutdown()
        self._index.clear()
        self._db.close()


def _log_of(path: Path) -> Path:
    return path.with_name(path.name + ".wal")


def _remove(path: Path) -> None:
    path.unlink(missing_ok=True)
    _log_of(path).unlink(missing_ok=True)


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0


def copy_to(db: Connection, path: Path) -> None:
    """Write one snapshot of the store to a new file that only its owner can read."""
    name = f"copy_{secrets.token_hex(4)}"
    path.unlink(missing_ok=True)
    db.commit()
    db.execute(f"ATTACH {literal(path)} AS {name} (READ_WRITE, {_FILE_FORMAT})")
    try:
        path.chmod(0o600)
        db.execute(f"COPY FROM DATABASE store TO {name}; CHECKPOINT {name}; DETACH {name}")
    except BaseException:
        with suppress(duckdb.Error):
            db.execute(f"DETACH {name}")
        _remove(path)
        raise
    db.begin()
