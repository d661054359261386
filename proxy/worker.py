"""One worker: the proxy's server with its recorder, the routes under `/splitvane/`, and the plan that it follows."""

import asyncio
import socket
from collections.abc import Callable
from contextlib import closing
from importlib.resources import files

import msgspec
import structlog
from aiohttp import web

from splitvane.bus.journal import Journal
from splitvane.bus.planfile import PlanFile
from splitvane.bus.status import read_status
from splitvane.bus.workers import WorkerRecord
from splitvane.config.root import Config
from splitvane.errors import choices
from splitvane.plan import Plan
from splitvane.proxy.access import Access
from splitvane.proxy.feedback import Intake
from splitvane.proxy.flags import Flags
from splitvane.proxy.recorder import Recorder
from splitvane.proxy.server import ProxyServer
from splitvane.routes import PROXY_ROUTES

log = structlog.get_logger()

_ELEMENT = (files("splitvane.proxy") / "feedback.js").read_text(encoding="utf-8")
PLAN_POLL_SECONDS = 0.25
STOPPING_IDLE_SECONDS = 0.05
RETIRING_IDLE_SECONDS = 6
"""The OpenAI and Anthropic SDKs drop a connection that has idled for 5 s, so none is closed just as they use it."""


class Worker:
    def __init__(self, config: Config, journal: Journal, recorder: Recorder) -> None:
        self._journal, self._plans = journal, PlanFile(config.data)
        self._plan: Plan | None = None
        self._listed = WorkerRecord(config.data)
        self._listed.serves("")
        self._access = Access(config)
        intake = Intake(config.feedback, self._access, recorder)
        flags = Flags(self._access)
        handlers = {
            "feedback": intake.feedback,
            "evidence": intake.evidence,
            "element": self._element,
            "flag": flags.evaluate,
            "flags": flags.evaluate,
            "healthy": self._healthy,
            "ready": self._ready,
            "status": self._status,
        }
        self._routes = {route.path: handlers[name] for name, route in PROXY_ROUTES.items()}
        self.server = ProxyServer(config, recorder, self.handle, self._access.admit)

    def follow_plan(self) -> None:
        if (plan := self._plans.read()) is not None and plan is not self._plan:
            try:
                self.server.use(plan)
            except Exception:
                log.exception("plan_refused", revision=plan.revision)
                return
            self._access.use(plan)
            self._plan = plan
            self._listed.serves(plan.version)

    async def keep_following_plan(self) -> None:
        while True:
            await asyncio.sleep(PLAN_POLL_SECONDS)
            self.follow_plan()

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        path = request.path.rstrip("/")
        if route := self._routes.get(path) or self._routes.get(f"{path.rpartition('/')[0]}/{{experiment}}"):
            return await route(request, self._plan)
        return web.json_response({"error": f"There is no such path. {choices(request.path, self._routes)}"}, status=404)

    async def _element(self, _request: web.BaseRequest, _plan: Plan | None) -> web.Response:
        return web.Response(text=_ELEMENT, content_type="text/javascript", headers={"Cache-Control": "max-age=3600"})

    async def _healthy(self, _request: web.BaseRequest, _plan: Plan | None) -> web.Response:
        return web.json_response({"healthy": True})

    async def _ready(self, _request: web.BaseRequest, plan: Plan | None) -> web.Response:
        # A full journal or an absent hub leaves it ready: taking it out of service would only stop the traffic.
        return web.json_response({"ready": plan is not None}, status=200 if plan else 503)

    async def _status(self, request: web.BaseRequest, plan: Plan | None) -> web.Response:
        if distrust := self._access.distrust(request):
            return web.json_response({"error": distrust.message}, status=distrust.status)
        return web.json_response(msgspec.structs.asdict(await read_status(self._journal, plan)))


async def run_worker(
    config: Config,
    listener: socket.socket,
    stop: asyncio.Event,
    ready: Callable[[], None],
    is_retiring: Callable[[], bool] = lambda: False,
) -> None:
    """Serve until `stop` is set, then let open replies finish and write their records.

    `is_retiring` tells whether another worker has taken over the port.
    """
    with closing(Journal(config.data, config.journal.max_bytes)) as journal:
        async with Recorder(journal) as recorder:
            worker = Worker(config, journal, recorder)
            worker.follow_plan()
            await worker.server.start(listener)
            following = asyncio.create_task(worker.keep_following_plan())
            ready()
            await stop.wait()
            await worker.server.stop(RETIRING_IDLE_SECONDS if is_retiring() else STOPPING_IDLE_SECONDS)
            following.cancel()
