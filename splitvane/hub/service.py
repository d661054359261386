"""Puts the hub together: its parts, their routes and their background jobs."""

import asyncio
import signal
import time
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, closing
from pathlib import Path

import structlog
from aiohttp import web
from aiohttp.typedefs import Middleware

from splitvane.bus.planfile import PlanFile
from splitvane.config.keys import missing_judge_keys
from splitvane.config.ports import claim
from splitvane.config.root import Config
from splitvane.hub.alerting import daily_probes
from splitvane.hub.alerting.daily_probes import Probing
from splitvane.hub.alerting.drift import DriftMonitor
from splitvane.hub.alerting.monitor import Monitor
from splitvane.hub.api import access, openapi
from splitvane.hub.api.experiments import ExperimentRoutes
from splitvane.hub.api.probe_cases import CaseRoutes
from splitvane.hub.api.search import Search
from splitvane.hub.api.web import declared_routes, errors, own_project
from splitvane.hub.context import Hub
from splitvane.hub.control.controller import Control
from splitvane.hub.control.publisher import PlanPublisher
from splitvane.hub.control.reload import Reloader
from splitvane.hub.dashboard.pages import Dashboard
from splitvane.hub.explaining.service import Explainer
from splitvane.hub.ingest.service import Ingest
from splitvane.hub.reporting import archive, prometheus, sizing
from splitvane.hub.reporting.reporter import Reporter
from splitvane.hub.reporting.traces import TraceExport
from splitvane.hub.retention.service import Retention
from splitvane.hub.scoring import labels
from splitvane.hub.scoring.pairs import Pairing
from splitvane.hub.scoring.service import Scoring
from splitvane.store import feedback_join
from splitvane.store.database import Store

log = structlog.get_logger()

MAX_BODY_BYTES = 64 * 2**20


class Service:
    def __init__(self, hub: Hub) -> None:
        self.hub = hub
        self.publisher = PlanPublisher(hub)
        self.ingest = Ingest(hub, self.publisher)
        self.scoring = Scoring(hub)
        self.probing = Probing(hub)
        drift = DriftMonitor()
        self.explainer = Explainer(hub, drift, lambda: self.reporter.latest(fresh=True))
        self.pairing = Pairing(hub, self.scoring)
        self.monitor = Monitor(hub, drift, self.explainer)
        self.reporter: Reporter = Reporter(hub, self.ingest, self.scoring, self.probing, self.pairing, self.monitor)
        self.search = Search(hub)
        self.retention = Retention(hub, self.reporter, self.ingest)

    async def look(self) -> None:
        """Make one pass, which replaces `hub.report`."""
        await self.reporter.look()

    def application(self, guards: Sequence[Middleware] | None = None) -> web.Application:
        """The admin port's routes, behind the usual guards unless others are given."""
        guards = access.middlewares(self.hub.config) if guards is None else guards
        app = web.Application(middlewares=[*guards, own_project(self.hub), errors], client_max_size=MAX_BODY_BYTES)
        dashboard = Dashboard(self.hub, self.reporter, self.pairing, self.explainer, self.search)
        app.add_routes(dashboard.browser_routes())
        app[openapi.ADMIN_ROUTES] = []
        for part in (
            ExperimentRoutes(self.hub, self.reporter, self.publisher),
            self.search,
            dashboard,
            archive,
            sizing,
            self.scoring,
            labels,
            self.pairing,
            self.monitor,
            self.explainer,
            daily_probes,
            CaseRoutes(),
            self.retention,
            self.publisher,
            prometheus,
            openapi,
        ):
            for declared, handler in declared_routes(part, self.hub):
                app.add_routes([web.route(declared.method, declared.path, handler)])
                app[openapi.ADMIN_ROUTES].append(declared)
        return app


@asynccontextmanager
async def open_service(
    config: Config, *, read_only: bool = False, now: Callable[[], float] = time.time
) -> AsyncIterator[Service]:
    """The hub's parts on an open store, with nothing running yet."""
    is_in_service = PlanFile(config.data).read() is not None
    store = Store(
        config.data, read_only=read_only, memory_megabytes=config.store_memory_megabytes, is_in_service=is_in_service
    )
    with closing(store):
        if not read_only:
            await store.write(feedback_join.follow, config.feedback_metrics)
        service = Service(Hub(store, await Control.open(store, config, now), now))
        try:
            yield service
        finally:
            await service.scoring.close()


async def run_hub(
    path: Path,
    config: Config,
    stop: asyncio.Event,
    now: Callable[[], float] = time.time,
    ready: Callable[[], None] = lambda: None,
    has_workers: bool = False,
) -> None:
    """Serve until `stop` is set. `path` is the config's file, which is watched, and read again on SIGHUP."""
    async with AsyncExitStack() as stack:
        service = await stack.enter_async_context(open_service(config, now=now))
        service.publisher.has_workers = has_workers
        await stack.enter_async_context(service.publisher)
        await stack.enter_async_context(service.ingest)
        reloader = Reloader(service.hub, path)
        asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, reloader.request)
        runner = web.AppRunner(service.application(), access_log=None, shutdown_timeout=2)
        await runner.setup()
        stack.push_async_callback(runner.cleanup)
        await web.SockSite(runner, claim(path, "admin", config.admin_address)).start()
        ready()
        for problem in missing_judge_keys(config):
            log.warning("key_not_set", problem=problem)
        parts = (
            service.publisher,
            service.ingest,
            service.scoring,
            service.probing,
            service.pairing,
            service.monitor,
            service.explainer,
            service.reporter,
            service.retention,
            service.search,
            TraceExport(service.hub),
            reloader,
        )
        async with asyncio.TaskGroup() as group:
            jobs = [group.create_task(part.run()) for part in parts]
            await stop.wait()
            for job in jobs:
                job.cancel()
