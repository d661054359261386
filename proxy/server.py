"""The HTTP server on `listen`: it admits each request, sends it the right way, and lets replies end before stopping."""

import asyncio
import socket
import time
from collections.abc import Awaitable, Callable
from urllib.parse import unquote

import structlog
from aiohttp import HttpVersion11, hdrs, web

from splitvane.clock import DAY
from splitvane.config.http import LISTEN_BACKLOG, MAX_HEADER_BYTES, MAX_HEADERS
from splitvane.config.root import Config
from splitvane.plan import Plan, Upstream
from splitvane.protocols.apis import api_for
from splitvane.proxy.access import Refusal
from splitvane.proxy.memory import RESERVATION, MemoryBudget, OverloadedError, Reservation
from splitvane.proxy.recorder import Recorder
from splitvane.proxy.relay import Relay
from splitvane.proxy.replies import own_error
from splitvane.proxy.routing import Router
from splitvane.proxy.upstream import Upstreams

log = structlog.get_logger()

OWN_PREFIX = "/splitvane/"
POLL_SECONDS = 0.02
RETRY_SECONDS = 2

Handler = Callable[[web.BaseRequest], Awaitable[web.StreamResponse]]
Admission = Callable[[web.BaseRequest], Refusal | None]


class ProxyServer:
    """Until it has a plan, it relays everything untouched. Make it inside the running loop."""

    def __init__(self, config: Config, recorder: Recorder, own: Handler, admit: Admission) -> None:
        self._http = config.http
        self._recorder = recorder
        self._own = own
        self._admit = admit
        self._upstream = Upstream(config.upstream, config.api_key_env)
        self._router: Router | None = None
        self._upstreams = Upstreams(config.http, recorder.count)
        self.budget = MemoryBudget(config.http.memory_bytes)
        self._relay = Relay(config.http, self._upstreams, self.budget, recorder)
        self._open_requests = 0
        self._server = web.Server(
            self._handle,
            handler_cancellation=True,
            access_log=None,
            auto_decompress=False,
            max_line_size=MAX_HEADER_BYTES,
            max_field_size=MAX_HEADER_BYTES,
            max_headers=MAX_HEADERS,
            read_bufsize=2**17,
        )

    def use(self, plan: Plan) -> None:
        """Requests that have begun keep the plan that they began with."""
        self._router, self._upstream = Router(plan), plan.upstream

    async def start(self, listening: socket.socket) -> None:
        if hasattr(socket, "TCP_USER_TIMEOUT"):
            # The kernel then drops a caller that has stopped reading for good.
            milliseconds = int(min(max(self._http.idle_timeout_seconds, 60), DAY) * 1000)
            listening.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, milliseconds)
        self._listener = await asyncio.get_running_loop().create_server(
            self._server, sock=listening, backlog=LISTEN_BACKLOG
        )

    async def stop(self) -> None:
        """Take no new connections, and give open requests `shutdown_seconds` to end."""
        self._listener.close()
        self._relay.stopping = True
        deadline = time.monotonic() + self._http.shutdown_seconds
        await asyncio.sleep(POLL_SECONDS)  # A connection that was just accepted has yet to show its request.
        while (self._open_requests or self._unsent()) and time.monotonic() < deadline:
            await asyncio.sleep(POLL_SECONDS)
        for connection in self._server.connections:
            if connection.transport:
                connection.transport.abort()
        await self._server.shutdown(timeout=2)
        await self._relay.recorded()
        self._upstreams.close()
        self.budget.close()

    def _unsent(self) -> bool:
        return any(each.transport and each.transport.get_write_buffer_size() for each in self._server.connections)

    async def _handle(self, request: web.BaseRequest) -> web.StreamResponse:
        self._open_requests += 1
        api, router, target = None, self._router, request.raw_path
        try:
            if hdrs.EXPECT in request.headers:
                _invite_body(request)
            if not target.startswith("/"):
                # A whole URL, as sent to a forward proxy. Its host is ignored: only the plan names upstreams.
                target = request.rel_url.raw_path_qs
            if target.startswith(OWN_PREFIX):
                return await self._handle_own(request)
            if request.method == "POST":
                api = api_for(target, router.plan.agents if router else ())
            if refusal := self._admit(request) or _misaddressed(request.method, target):
                return own_error(api, refusal.status, "refused", refusal.message)
            if api and router:
                return await self._relay.exchange(request, target, api, router)
            return await self._relay.pass_through(request, target, self._upstream, api)
        except OverloadedError:
            self._recorder.count("overloaded")
            log.warning("overloaded", hint="Requests are getting 503. Add workers, or raise http.memory_mb.")
            response = own_error(api, 503, "overloaded", "This worker has no memory free. Send the request again.")
            response.headers[hdrs.RETRY_AFTER] = str(RETRY_SECONDS)
            return response
        finally:
            self._open_requests -= 1

    async def _handle_own(self, request: web.BaseRequest) -> web.StreamResponse:
        request[RESERVATION] = memory = Reservation(self.budget)
        try:
            response = await self._own(request)
        finally:
            memory.release()
        if self._relay.stopping:
            response.force_close()
        return response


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
