"""The data's life: expiry, erasure, export, backup, and recovery from a full disk."""

import asyncio
import re
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path

import duckdb
import msgspec
import structlog
from aiohttp import web

from splitvane.bus.folder import replace
from splitvane.clock import DAY, HOUR, utc
from splitvane.errors import NotFoundError, UserError, choices
from splitvane.hub.api.web import Body, route
from splitvane.hub.context import Hub
from splitvane.hub.ingest.service import Ingest
from splitvane.hub.reporting.reporter import Reporter
from splitvane.hub.retention.expiry_clock import ExpiryClock
from splitvane.probes.cases import case_file
from splitvane.protocols.identity import user_named
from splitvane.protocols.values import identifier
from splitvane.store import (
    background,
    changes,
    erasure,
    expiry,
    export,
    history,
    late_records,
    message_parts,
    search_filters,
    state,
)
from splitvane.store.database import Connection, copy_to, scalar

log = structlog.get_logger()

POLL_SECONDS = 10
RETRY_SECONDS = 300
"""A rewrite that fails for want of disk would otherwise keep filling what is left of it."""
SWEEP_SECONDS = HOUR
"""For this long after an erasure, work that was under way may still write about it."""
LOCAL_RESEND_SECONDS = 0.6
RESEND_SECONDS = 2.0
"""For workers to read a new plan, and for what they recorded before it to reach the hub: here, and through Redis."""

_CASE_ID = re.compile(rb'"id"\s*:\s*"([0-9a-f]{32})"')


class ForgetBody(Body):
    user: str


class ExportBody(Body):
    subject: export.Subject = "exchanges"
    format: export.Format = "parquet"
    experiment: str | None = None
    """Only what this experiment compares, with its `run` and `arm`."""
    since: datetime | None = None


class Erased(msgspec.Struct):
    """How many rows went from each table."""

    erased: dict[str, int]
    bytes_removed_by: datetime | None
    """In a large store, when the file is due to be rewritten. Null once their bytes have left it."""


class Retention:
    def __init__(self, hub: Hub, reporter: Reporter, ingest: Ingest) -> None:
        self._hub, self._reporter, self._ingest = hub, reporter, ingest
        self._scrubbing = asyncio.Lock()
        self._clock = ExpiryClock()
        self._batches_lost = 0

    async def run(self) -> None:
        async with asyncio.TaskGroup() as jobs:
            jobs.create_task(self._hub.repeat("expiry", self.expire, RETRY_SECONDS))
            jobs.create_task(self._hub.repeat("store", self.revive, POLL_SECONDS))

    async def revive(self) -> float:
        """After a failed checkpoint, as on a full disk, DuckDB refuses all work until it is opened again."""
        try:
            await self._hub.store.read(scalar, "FROM identity")
        except duckdb.Error:
            await self._hub.store.reopen()
            log.warning("store_reopened")
        return POLL_SECONDS

    async def expire(self) -> float:
        if gone := await self._hub.store.write(self._expire, self._hub.now()):
            log.info("text_expired", texts=gone)
        if (lost := (await self._hub.store.read(state.counters)).get("batches_lost", 0)) > self._batches_lost:
            self._batches_lost = lost
            self._hub.control.ask_for_all_parts()
        await self._scrub()
        return POLL_SECONDS

    def _expire(self, db: Connection, now: float) -> int:
        limits, believed = self._hub.config.transcripts, self._clock.read(db, now)
        if now - (erasure.last_erasure(db) or 0) < SWEEP_SECONDS:
            erasure.correct_times(db, now)
            erasure.sweep(db, now)
        late_records.expire_held(db, believed)
        background.expire(db, believed)
        oldest, max_bytes = believed - limits.keep_days * DAY, limits.max_megabytes * 2**20
        return expiry.expire(db, now, oldest, max_bytes, self._hub.store.disk_bytes)

    async def _scrub(self) -> None:
        store = self._hub.store
        # One rewrite serves all who waited for it.
        async with self._scrubbing:
            if await store.read(expiry.is_rewrite_due, self._hub.now()):
                await self._wait_for_resending()
                await store.rewrite(self._before_rewrite, lambda db: expiry.rewritten(db, store.disk_bytes))
                self._hub.control.ask_for_all_parts()

    def _before_rewrite(self, db: Connection) -> None:
        if erasure.last_erasure(db) is not None:
            erasure.sweep(db, self._hub.now(), only_recent=False)
            changes.purge(db, erasure.last_revision(db))
        message_parts.delete_unused(db)
        search_filters.delete_stale(db)

    async def _wait_for_resending(self) -> None:
        """Workers leave out the messages that they have sent before. None may rely on one that is about to go."""
        if await self._hub.store.read(message_parts.any_stored):
            self._hub.control.ask_for_all_parts()
            await asyncio.sleep(RESEND_SECONDS if self._hub.config.redis else LOCAL_RESEND_SECONDS)
            await self._ingest.drain()

    @route("POST /api/forget")
    async def _forget(self, body: ForgetBody) -> Erased:
        """Erase a user and all that joins to them: from every result at once, and then from the file's bytes."""
        user = identifier(body.user)
        if user is None:
            raise UserError("user is empty. Give the id that their requests carry.")
        await self._ingest.drain()
        hub = self._hub
        erased = Counter[str]()
        # An id that also holds a session is stored as its user alone, and earlier releases stored it whole.
        for name in {user, user_named(body.user) or user}:
            erased.update(await hub.store.write(erasure.forget, name, hub.now()))
        await hub.store.write(erasure.sweep, hub.now())
        await self._reporter.latest(fresh=True)
        await self._scrub()
        due_at = await hub.store.read(expiry.rewrite_due_at)
        erased["cases"] = await hub.store.read(_erase_cases, case_file(hub.config))
        log.info("user_forgotten", exchanges=erased["exchanges"])
        return Erased(dict(erased), utc(due_at) if due_at <= hub.now() + erasure.LARGE_STORE_SECONDS else None)

    @route("POST /api/export", reply="application/octet-stream")
    async def _export(self, request: web.Request, body: ExportBody) -> web.StreamResponse:
        """Download records as Parquet, JSON Lines or CSV."""
        known = {run.planned.name for run in await self._hub.store.read(history.runs)}
        if body.experiment is not None and body.experiment not in known:
            raise NotFoundError(f'No experiment "{body.experiment}" has run. {choices(body.experiment, known)}')
        await self._ingest.drain()
        since = body.since.replace(tzinfo=body.since.tzinfo or UTC).timestamp() if body.since else 0.0
        with self._scratch_file() as path:
            rows = await self._hub.store.read(export.export, path, body.subject, body.format, body.experiment, since)
            return await _send(request, path, {"X-Splitvane-Rows": str(rows)})

    @route("POST /api/backup", reply="application/octet-stream")
    async def _backup(self, request: web.Request) -> web.StreamResponse:
        """Download a consistent copy of the store."""
        await self._ingest.drain()
        with self._scratch_file() as path:
            await self._hub.store.read(copy_to, path)
            return await _send(request, path, {})

    @contextmanager
    def _scratch_file(self) -> Iterator[Path]:
        with tempfile.TemporaryDirectory(dir=self._hub.store.scratch) as folder:
            yield Path(folder) / "download"


def _erase_cases(db: Connection, path: Path) -> int:
    """Take the cases that were made from erased exchanges out of the case set. Other lines stay as they are."""
    try:
        lines = path.read_bytes().splitlines(keepends=True) if path.exists() else []
        ids = [{found.decode() for found in _CASE_ID.findall(line)} for line in lines]
        erased = erasure.erased_among(db, set[str]().union(*ids))
        kept = [line for line, theirs in zip(lines, ids, strict=True) if not theirs & erased]
        if erased:
            mode = path.stat().st_mode
            replace(path.resolve(), b"".join(kept))
            path.chmod(mode)
    except OSError as error:
        raise UserError(
            f"The user was erased from the store, but their cases cannot be taken out of {path}: {error.strerror}. "
            "Let the hub write there, and run this again."
        ) from None
    return len(lines) - len(kept)


async def _send(request: web.Request, path: Path, headers: dict[str, str]) -> web.StreamResponse:
    """Send a file before returning, since it is deleted then."""
    response = web.StreamResponse(headers=headers)
    response.content_length = path.stat().st_size
    await response.prepare(request)
    with path.open("rb") as file:
        while chunk := await asyncio.to_thread(file.read, 2**20):
            await response.write(chunk)
    return response
