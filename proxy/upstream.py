"""Sends a request to its upstream: pooling, TLS, forward proxies, and connections that went stale in the pool."""

import asyncio
import socket
import ssl
import time
import urllib.request
from collections.abc import Sequence
from functools import lru_cache
from http.cookies import SimpleCookie
from typing import Any

import aiohttp
from yarl import URL

from splitvane.config.http import HttpConfig
from splitvane.protocols.outbound import authorize, url_for
from splitvane.protocols.request import can_act
from splitvane.proxy.connections import Connector
from splitvane.proxy.outgoing import NOT_ADDED, Outgoing, Verbatim

SWEEPS_PER_TIMEOUT = 10


class IdleTimeout:
    """One call, made by the current task. When the sweep finds it silent, it cancels that task."""

    __slots__ = ("caller", "expired", "quiet_sweeps", "task")

    def __init__(self, caller: asyncio.Transport | None) -> None:
        self.caller = caller
        self.task = asyncio.current_task()
        self.expired = False
        self.quiet_sweeps = 0
        """The call sets this to 0 whenever bytes move."""

    def timed_out(self) -> bool:
        """On a CancelledError: whether the sweep alone caused it. If so, the task may go on."""
        return self.expired and self.task is not None and self.task.uncancel() == 0


class IdleTimeouts:
    def __init__(self, timeout_seconds: float) -> None:
        self._timeout_seconds = timeout_seconds
        self.watched: set[IdleTimeout] = set()

    async def run(self) -> None:
        while True:
            await asyncio.sleep(self._timeout_seconds / SWEEPS_PER_TIMEOUT)
            for watch in self.watched:
                # While a slow caller holds the reply up, nobody is listening to the upstream.
                held_up = watch.caller and not watch.caller.is_closing() and watch.caller.get_write_buffer_size()
                watch.quiet_sweeps = 0 if held_up else watch.quiet_sweeps + 1
                if watch.quiet_sweeps > SWEEPS_PER_TIMEOUT and watch.task and not watch.expired:
                    watch.expired = watch.task.cancel()


HEADER_LIMITS: dict[str, Any] = {"max_line_size": 2**16, "max_field_size": 2**16, "max_headers": 512}
# Below the 5 s after which uvicorn, Node and llama.cpp close an idle connection.
KEEPALIVE_SECONDS = 4
# A connection that was already dead fails within a round trip. A later failure may follow real work.
STALE_WITHIN_SECONDS = 0.4


class _NoCookies(aiohttp.DummyCookieJar):
    _none = SimpleCookie()

    def filter_cookies(self, request_url: URL) -> SimpleCookie:
        return self._none


class Upstreams:
    def __init__(self, config: HttpConfig) -> None:
        self._config = config
        self._tls = ssl.create_default_context()
        if config.ca_file:
            self._tls.load_verify_locations(config.ca_file)
        self._pooled = self.session(keepalive_timeout=KEEPALIVE_SECONDS)
        self._unpooled = self.session(force_close=True)
        # aiohttp's trust_env would read the environment in a thread for each request, and add keys from ~/.netrc.
        self._forward_proxy = lru_cache(_forward_proxy)

    def session(
        self, middlewares: Sequence[aiohttp.ClientMiddlewareType] = (), **pooling: Any
    ) -> aiohttp.ClientSession:
        """A session that adds nothing to a request, keeps nothing from a reply and limits no stream."""
        return aiohttp.ClientSession(
            connector=Connector(limit=0, ssl=self._tls, socket_factory=_new_socket, **pooling),
            timeout=aiohttp.ClientTimeout(total=None, connect=self._config.connect_timeout_seconds),
            cookie_jar=_NoCookies(),
            request_class=Verbatim,
            auto_decompress=False,
            skip_auto_headers=NOT_ADDED,
            middlewares=middlewares,
            read_bufsize=2**16,
            **HEADER_LIMITS,
        )

    def address(self, outgoing: Outgoing) -> tuple[URL, URL | None]:
        """Give the request the right key. Returns its URL, and the forward proxy that the environment names for it."""
        authorize(outgoing.headers, outgoing.upstream, outgoing.api)
        return URL(url_for(outgoing.upstream, outgoing.target), encoded=True), self._forward_proxy(
            outgoing.upstream.url
        )

    async def send(self, outgoing: Outgoing) -> aiohttp.ClientResponse:
        url, proxy = self.address(outgoing)
        headers, data = (None, outgoing) if isinstance(outgoing.body, bytes) else (outgoing.headers, outgoing.body)
        outgoing.reused_connection, started = False, time.monotonic()
        try:
            return await self._pooled.request(
                outgoing.method, url, headers=headers, data=data, proxy=proxy, allow_redirects=False
            )
        except (aiohttp.ServerDisconnectedError, aiohttp.ClientOSError, aiohttp.ClientConnectionResetError):
            stale = outgoing.reused_connection and time.monotonic() - started < STALE_WITHIN_SECONDS
            if not (stale and outgoing.api and type(outgoing.body) is bytes) or can_act(outgoing.api, outgoing.body):
                raise
        return await self._unpooled.request(outgoing.method, url, data=data, proxy=proxy, allow_redirects=False)

    async def close(self) -> None:
        await self._pooled.close()
        await self._unpooled.close()


def _new_socket(address: aiohttp.AddrInfoType) -> socket.socket:
    made = socket.socket(*address[:3])
    made.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    return made


def _forward_proxy(upstream: str) -> URL | None:
    url = URL(upstream)
    proxy = urllib.request.getproxies().get(url.scheme)
    if not proxy or urllib.request.proxy_bypass(url.raw_authority):
        return None
    return URL(proxy if "://" in proxy else f"http://{proxy}")
