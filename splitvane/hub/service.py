"""Puts the hub together: its parts, their routes and their background jobs."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, closing
from dataclasses import dataclass
from pathlib import Path

from aiohttp import web

from splitvane.config.root import Config
from splitvane.errors import UserError
from splitvane.hub import access, labels, metrics, sizing
from splitvane.hub.context import Hub
from splitvane.hub.control import Control
from splitvane.hub.dashboard import pages
from splitvane.hub.monitor import Monitor
from splitvane.hub.probing import Probing
from splitvane.hub.scoring import Scoring
from splitvane.hub.transport import Transport
from splitvane.hub.web import errors
from splitvane.store.database import Store

MAX_BODY_BYTES = 64 * 2**20


@dataclass
class Service:
    hub: Hub
    scoring: Scoring
    probing: Probing
    monitor: Monitor
    transport: Transport

    async def look(self) -> None:
        """Make one pass, which replaces `hub.report`."""

    def application(self, *, guarded: bool = True) -> web.Application:
        guards = access.middlewares(self.hub.config) if guarded else []
        app = web.Application(middlewares=[*guards, errors], client_max_size=MAX_BODY_BYTES)
        for part in (self.scoring, self.probing, self.monitor, self.transport):
            app.add_routes(part.routes())
        for module in (labels, metrics, sizing, pages):
            app.add_routes(module.routes(self.hub))
        return app


@asynccontextmanager
async def open_service(
    config: Config, *, read_only: bool = False, now: Callable[[], float] = time.time
) -> AsyncIterator[Service]:
    """The hub's parts on an open store, with nothing running yet."""
    with closing(Store(config.data, read_only=read_only)) as store:
        hub = Hub(store, await Control.open(store, config, now), now)
        yield Service(hub, Scoring(hub), Probing(hub), Monitor(hub), Transport(hub))


async def run_hub(path: Path, config: Config, stop: asyncio.Event, now: Callable[[], float] = time.time) -> None:
    """Serve until `stop` is set. `path` is the config's file, which is watched, and read again on SIGHUP."""
    async with open_service(config, now=now) as service, service.transport:
        runner = web.AppRunner(service.application(), access_log=None, shutdown_timeout=2)
        await runner.setup()
        try:
            await web.TCPSite(runner, *config.admin_address).start()
        except OSError as error:
            raise UserError(f"{path}: admin is {config.admin}: {error.strerror}") from None
        async with asyncio.TaskGroup() as group:
            parts = (service.scoring, service.probing, service.monitor, service.transport)
            jobs = [group.create_task(part.run()) for part in parts]
            await stop.wait()
            for job in jobs:
                job.cancel()
        await runner.cleanup()
