"""The data's life: expiry, erasure, export and backup."""

import asyncio
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import UTC, datetime
from pathlib import Path

import structlog
from aiohttp import web

from splitvane.errors import UserError
from splitvane.hub.context import Hub
from splitvane.hub.reporting import Reporter
from splitvane.hub.transport import Transport
from splitvane.hub.web import Body, read_body, reply
from splitvane.protocols.values import identifier
from splitvane.store import erasure, expiry, export
from splitvane.store.database import copy_to

log = structlog.get_logger()

TEND_SECONDS = 10
SWEEP_SECONDS = 3600
"""For this long after an erasure, work that was under way may still write about it."""


class ForgetBody(Body):
    user: str


class ExportBody(Body):
    subject: export.Subject = "exchanges"
    format: export.Format = "parquet"
    experiment: str | None = None
    """Only what this experiment compares, with its `run` and `arm`."""
    since: datetime | None = None


class Data:
    def __init__(self, hub: Hub, reporter: Reporter, transport: Transport) -> None:
        self._hub, self._reporter, self._transport = hub, reporter, transport

    def routes(self) -> list[web.AbstractRouteDef]:
        return [
            web.post("/api/forget", self._forget),
            web.post("/api/export", self._export),
            web.post("/api/backup", self._backup),
        ]

    async def run(self) -> None:
        await self._hub.repeat("expiry", self.tend, TEND_SECONDS)

    async def tend(self) -> float:
        store, limits, now = self._hub.store, self._hub.config.transcripts, self._hub.now()
        if gone := await store.write(expiry.expire, now, limits.keep_days, limits.max_megabytes * 2**20):
            log.info("text_expired", bytes=gone)
        if now - (await store.read(erasure.last_erasure) or 0) < SWEEP_SECONDS:
            await store.write(erasure.sweep, now)
        await self._scrub()
        return TEND_SECONDS

    async def _scrub(self) -> None:
        if await self._hub.store.read(expiry.rewrite_due_at) <= self._hub.now():
            await self._hub.store.rewrite(expiry.rewritten)

    async def _forget(self, request: web.Request) -> web.Response:
        """Erase a user and all that joins to them, down to the file's bytes."""
        user = identifier((await read_body(request, ForgetBody)).user)
        if user is None:
            raise UserError("user is empty. Give the id that their requests carry.")
        await self._transport.drain()
        erased = await self._hub.store.write(erasure.forget, user, self._hub.now())
        await self._scrub()
        await self._reporter.look()
        log.info("user_forgotten", exchanges=erased["exchanges"])
        return reply({"erased": erased})

    async def _export(self, request: web.Request) -> web.StreamResponse:
        """Download records as Parquet, JSON Lines or CSV."""
        body = await read_body(request, ExportBody)
        if body.experiment is not None:
            self._hub.control.standing(body.experiment)
        await self._transport.drain()
        if body.subject == "feedback":
            await self._reporter.look()
        since = body.since.replace(tzinfo=body.since.tzinfo or UTC).timestamp() if body.since else 0.0
        async with self._scratch_file() as path:
            rows = await self._hub.store.read(export.export, path, body.subject, body.format, body.experiment, since)
            return await _send(request, path, {"X-Splitvane-Rows": str(rows)})

    async def _backup(self, request: web.Request) -> web.StreamResponse:
        """Download a consistent copy of the store."""
        await self._transport.drain()
        async with self._scratch_file() as path:
            await self._hub.store.read(copy_to, path)
            return await _send(request, path, {})

    @asynccontextmanager
    async def _scratch_file(self) -> AsyncIterator[Path]:
        with tempfile.TemporaryDirectory(prefix="scratch-", dir=self._hub.store.path.parent) as folder:
            yield Path(folder) / "download"


async def _send(request: web.Request, path: Path, headers: dict[str, str]) -> web.StreamResponse:
    """Send a file before returning, since it is deleted then."""
    response = web.StreamResponse(headers=headers)
    response.content_length = path.stat().st_size
    await response.prepare(request)
    with path.open("rb") as file:
        while chunk := await asyncio.to_thread(file.read, 2**20):
            await response.write(chunk)
    return response
