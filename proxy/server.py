"""The HTTP server on `listen`: it admits each request, sends it the right way, and lets replies end before stopping."""

import asyncio
import socket
import time
from collections.abc import Awaitable, Callable
from urllib.parse import unquote

from aiohttp import HttpVersion11, hdrs, web

from splitvane.clock import DAY
from splitvane.config.http import LISTEN_BACKLOG
from splitvane.config.root import Config
from splitvane.plan import Plan, Upstream
from splitvane.protocols.apis import api_for
from splitvane.proxy.access import Refusal
from splitvane.proxy.recorder import Recorder
from splitvane.proxy.relay import Relay
from splitvane.proxy.replies import own_error
from splitvane.proxy.routing import Router
from splitvane.proxy.upstream import HEADER_LIMITS, IdleTimeouts, Upstreams
from splitvane.proxy.websockets import is_websocket, relay_websocket

OWN_PREFIX = "/splitvane/"
POLL_SECONDS = 0.02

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
        self._upstreams = Upstreams(config.http)
        self._silence = IdleTimeouts(config.http.idle_timeout_seconds)
        self._relay = Relay(config.http, self._upstreams, self._silence, recorder)
        self._open_requests = 0
        self._server = web.Server(
            self._handle, handler_cancellation=True, access_log=None, auto_decompress=False, **HEADER_LIMITS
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
        self._sweep = asyncio.create_task(self._silence.run())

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
        self._sweep.cancel()
        await self._upstreams.close()

    def _unsent(self) -> bool:
        return any(each.transport and each.transport.get_write_buffer_size() for each in self._server.connections)

    async def _handle(self, request: web.BaseRequest) -> web.StreamResponse:
        self._open_requests += 1
        try:
            if hdrs.EXPECT in request.headers:
                _invite_body(request)
            return await self._dispatch(request)
        finally:
            self._open_requests -= 1

    def _dispatch(self, request: web.BaseRequest) -> Awaitable[web.StreamResponse]:
        target = request.raw_path
        if not target.startswith("/"):
            # A whole URL, as sent to a forward proxy. Its host is ignored: only the plan names upstreams.
            target = request.rel_url.raw_path_qs
        if target.startswith(OWN_PREFIX):
            return self._own(request)
        router = self._router
        api = api_for(target, router.plan.agents if router else ()) if request.method == "POST" else None
        if refusal := self._admit(request) or _misaddressed(request.method, target):
            return _at_once(own_error(api, refusal.status, "refused", refusal.message))
        if api and router:
            return self._relay.exchange(request, target, api, router)
        if is_websocket(request):
            self._recorder.count("websocket")
            return relay_websocket(request, target, self._upstream, self._upstreams, self._http)
        return self._relay.pass_through(request, target, self._upstream, api)


async def _at_once(response: web.StreamResponse) -> web.StreamResponse:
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
