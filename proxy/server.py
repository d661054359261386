"""The HTTP server on `listen`: it admits each request, sends it the right way, and lets replies end before stopping."""

import socket
from collections.abc import Callable
from urllib.parse import unquote

import structlog
from aiohttp import HttpVersion11, hdrs, web

from splitvane.config.root import Config
from splitvane.plan import Plan, Upstream
from splitvane.protocols.apis import api_for, api_that_stored
from splitvane.proxy.access import Refusal
from splitvane.proxy.listener import CallerConnection, Handler, Listener
from splitvane.proxy.memory import RESERVATION, MemoryBudget, OverloadedError, Reservation
from splitvane.proxy.recorder import Recorder
from splitvane.proxy.relay import Relay
from splitvane.proxy.replies import own_error
from splitvane.proxy.routing import Router
from splitvane.proxy.upstream import Upstreams

log = structlog.get_logger()

OWN_PREFIX = "/splitvane/"
RETRY_SECONDS = 2

Admission = Callable[[web.BaseRequest], Refusal | None]


class ProxyServer:
    """Until it has a plan, it relays everything untouched. Make it inside the running loop."""

    def __init__(self, config: Config, recorder: Recorder, own: Handler, admit: Admission) -> None:
        self._recorder = recorder
        self._own = own
        self._admit = admit
        self._upstream = Upstream(config.upstream, config.api_key_env)
        self._router: Router | None = None
        self._upstreams = Upstreams(config.http, recorder.count)
        self.budget = MemoryBudget(config.http.memory_bytes)
        self._relay = Relay(config, self._upstreams, self.budget, recorder)
        self._listener = Listener(self._handle, config.http, self.budget)

    def use(self, plan: Plan) -> None:
        """Requests that have begun keep the plan that they began with."""
        self._router, self._upstream = Router(plan), plan.upstream
        self._relay.shadows.use(plan)
        self._recorder.messages.clear()

    async def start(self, listening: socket.socket) -> None:
        self._listener.start(listening)

    async def stop(self, idle_seconds: float = 0.05) -> None:
        """Take no new connections, let open requests end, and close each connection once it has idled this long."""
        self._relay.stopping = True
        await self._listener.stop(idle_seconds)
        await self._relay.recorded()
        await self._relay.shadows.close()
        self._upstreams.close()
        self.budget.offload.close()

    async def _handle(self, request: web.BaseRequest) -> web.StreamResponse:
        connection = request.protocol
        assert isinstance(connection, CallerConnection)
        connection.begin_request()
        try:
            response = await self._answer(request)
        finally:
            connection.end_request(request)
        if self._relay.stopping:
            response.force_close()
        return response

    async def _answer(self, request: web.BaseRequest) -> web.StreamResponse:
        api, router, target = None, self._router, request.raw_path
        if hdrs.EXPECT in request.headers:
            _invite_body(request)
        if not target.startswith("/"):
            # A whole URL, as sent to a forward proxy. Its host is ignored: only the plan names upstreams.
            target = request.rel_url.raw_path_qs
        try:
            if target.startswith(OWN_PREFIX):
                return await self._answer_own(request)
            if request.method == "POST":
                api = api_for(target, router.plan.agents if router else ())
            if refusal := self._admit(request) or _misaddressed(request.method, target):
                return own_error(api, refusal.status, "refused", refusal.message)
            if api and router:
                return await self._relay.exchange(request, target, api, router)
            if router and not request.body_exists and (stored := api_that_stored(target)):
                return await self._relay.follow_up(request, target, stored, router)
            return await self._relay.pass_through(request, target, self._upstream, api)
        except OverloadedError:
            self._recorder.count("overloaded")
            log.warning("overloaded", hint="Requests are getting 503. Add workers, or raise http.memory_mb.")
            response = own_error(api, 503, "overloaded", "This worker has no memory free. Send the request again.")
            response.headers[hdrs.RETRY_AFTER] = str(RETRY_SECONDS)
            return response

    async def _answer_own(self, request: web.BaseRequest) -> web.StreamResponse:
        self._relay.record_ended()  # A vote is then journalled with the exchanges that ended before it.
        request[RESERVATION] = memory = Reservation(self.budget)
        try:
            return await self._own(request)
        finally:
            memory.release()


def _invite_body(request: web.BaseRequest) -> None:
    if (
        request.headers[hdrs.EXPECT].lower() == "100-continue"
        and request.version >= HttpVersion11
        and request.transport
    ):
        request.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")


def _misaddressed(method: str, target: str) -> Refusal | None:
    if method == "CONNECT" or not target.startswith("/"):
        return Refusal(400, "This is not a forward proxy. Use its address as your client's base URL.")
    if (".." in target or "%" in target) and ".." in unquote(target.partition("?")[0]).split("/"):
        return Refusal(400, 'The path holds "..", which could lead out of the upstream\'s base path.')
    return None
