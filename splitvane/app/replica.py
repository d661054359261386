"""What a proxy's supervisor does where the hub is elsewhere: it ships the journal, and serves health and metrics."""

import asyncio
import socket
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, closing
from itertools import count
from pathlib import Path

import structlog
from aiohttp import web
from prometheus_client.aiohttp import make_aiohttp_handler
from prometheus_client.core import CollectorRegistry, CounterMetricFamily, GaugeMetricFamily, Metric

from splitvane.app.preflight import is_left_to_hub
from splitvane.app.supervisor import Child
from splitvane.bus import readiness, series
from splitvane.bus.journal import Journal
from splitvane.bus.planfile import PlanFile
from splitvane.bus.shipper import JournalShipper
from splitvane.bus.status import FolderStatus, read_status
from splitvane.bus.stream import Stream
from splitvane.config.ports import claim
from splitvane.config.root import Config
from splitvane.errors import UserError
from splitvane.waiting import at_most

log = structlog.get_logger()

PLAN_WAIT_SECONDS = 1.5


class Replica:
    def __init__(self, config: Config, journal: Journal, workers: Sequence[Child]) -> None:
        self._config, self._journal, self._workers = config, journal, workers
        self._plans = PlanFile(config.data)
        self.name = f"{socket.gethostname()}:{config.listen_address.port}"
        self.shipper: JournalShipper | None = None
        self._statuses: dict[str, FolderStatus] = {}

    def collect(self) -> Iterator[Metric]:
        yield from series.families(self._statuses)
        ready = sum(worker.is_ready for worker in self._workers)
        yield GaugeMetricFamily("splitvane_replica_workers", "Workers that are serving.", ready)
        restarts = sum(worker.restarts for worker in self._workers)
        yield CounterMetricFamily("splitvane_worker_restarts", "Workers that ended and were replaced.", restarts)
        if shipper := self.shipper:
            yield GaugeMetricFamily("splitvane_replica_redis_up", "1 while Redis answers.", shipper.redis_is_up)
            yield GaugeMetricFamily("splitvane_replica_hub_up", "1 while a hub holds the stream.", shipper.hub_is_up)

    def application(self) -> web.Application:
        registry = CollectorRegistry()
        registry.register(self)
        render = make_aiohttp_handler(registry)

        async def metrics(request: web.Request) -> web.StreamResponse:
            self._statuses = {self.name: await read_status(self._journal, self._plans.read())}
            return await render(request)

        async def healthy(_request: web.Request) -> web.Response:
            return web.json_response({"healthy": True})

        async def ready(_request: web.Request) -> web.Response:
            return readiness.answer(await readiness.listen_problem(self._config.listen_address))

        async def elsewhere(_request: web.Request) -> web.Response:
            message = "This is a proxy replica, with only /metrics, /-/healthy and /-/ready. Ask the hub's admin port."
            return web.json_response({"error": message}, status=404)

        app = web.Application()
        app.add_routes([web.get("/metrics", metrics), web.get("/-/healthy", healthy), web.get("/-/ready", ready)])
        app.router.add_route("*", "/{path:.*}", elsewhere)
        return app

    async def drain(self, seconds: float) -> None:
        if self.shipper:
            await self.shipper.drain(seconds)

    async def serve_admin(self, path: Path) -> None:
        """Serve the admin port, unless or until a hub needs it: one machine's hub and replica may share a config."""
        for attempt in count():
            if is_left_to_hub(self._config):
                return
            try:
                listener = claim(path, "admin", self._config.admin_address, patience_seconds=0)
                break
            except UserError as error:
                if not attempt:
                    log.warning(
                        "admin_not_served", cause=str(error), hint="Use /splitvane/ready and /splitvane/status."
                    )
            await asyncio.sleep(0.5)  # A replica that is stopping holds it until its replies have ended.
        runner = web.AppRunner(self.application(), access_log=None, shutdown_timeout=0.2)
        await runner.setup()
        try:
            await web.SockSite(runner, listener).start()
            while not is_left_to_hub(self._config):
                await asyncio.sleep(0.5)
        finally:
            await runner.cleanup()


@asynccontextmanager
async def open_replica(path: Path, config: Config, workers: Sequence[Child]) -> AsyncIterator[Replica]:
    async with AsyncExitStack() as stack:
        journal = stack.enter_context(closing(Journal(config.data, config.journal.max_bytes)))
        replica = Replica(config, journal, workers)
        stack.push_async_callback(_cancel, asyncio.create_task(replica.serve_admin(path)))
        if config.redis:
            stream = Stream(config)
            stack.push_async_callback(stream.aclose)
            replica.shipper = stack.enter_context(closing(JournalShipper(journal, stream, replica.name)))
            stack.push_async_callback(replica.shipper.leave)
            stack.push_async_callback(_cancel, asyncio.create_task(replica.shipper.run()))
            # The cached plan may predate a rollback, so Redis gets a moment to give the present one.
            await at_most(PLAN_WAIT_SECONDS, replica.shipper.has_tried.wait())
        yield replica


async def _cancel(task: asyncio.Task[None]) -> None:
    task.cancel()
    await asyncio.wait([task])
