"""Keep-alive connections to upstreams: opening them, through TLS and forward proxies, reusing and timing them out."""

import asyncio
import errno
import math
import socket
import ssl
import time
from base64 import b64encode
from collections import deque
from weakref import WeakSet

import aiohappyeyeballs
import structlog
from yarl import URL

from splitvane.config.http import HttpConfig
from splitvane.http_client import forward_proxy, tls_context
from splitvane.proxy.connection import UpstreamConnection
from splitvane.proxy.reply_parser import UpstreamError

log = structlog.get_logger()

KEEPALIVE_SECONDS = 4
"""Below the 5 s after which uvicorn, Node and llama.cpp close an idle connection."""
DNS_SECONDS = 10
NEXT_ADDRESS_SECONDS = 0.25
"""How long one of a host's addresses is tried alone (RFC 8305)."""


class Origin:
    """A scheme, host and port, with the way there and the connections that wait for a request."""

    def __init__(self, address: str) -> None:
        self.url = url = URL(address)
        self.proxy = proxy = forward_proxy(url)
        self.proxy_headers = ""
        if proxy and proxy.user is not None:
            credentials = b64encode(f"{proxy.user}:{proxy.password or ''}".encode()).decode()
            self.proxy_headers = f"Proxy-Authorization: Basic {credentials}\r\n"
        # A forward proxy is sent a plain request with its whole URL. One for TLS goes through a tunnel, unseen.
        is_forwarded = proxy is not None and url.scheme == "http"
        self.target_prefix = str(url) if is_forwarded else ""
        self.headers = f"Host: {url.host_port_subcomponent}\r\n{self.proxy_headers if is_forwarded else ''}"
        self.idle: deque[tuple[UpstreamConnection, float]] = deque()
        """Each with the time at which it expires, the oldest first."""
        self._lookup: asyncio.Task[list[aiohappyeyeballs.AddrInfoType]] | None = None
        self._lookup_expires = 0.0

    def release(self, connection: UpstreamConnection) -> None:
        self.idle.append((connection, time.monotonic() + KEEPALIVE_SECONDS))

    def reuse(self) -> UpstreamConnection | None:
        """The connection that has waited least, if any is still open."""
        while self.idle and self.idle[-1][1] > time.monotonic():
            connection, _ = self.idle.pop()
            if not connection.transport.is_closing():
                return connection
        return None

    async def addresses(self) -> list[aiohappyeyeballs.AddrInfoType]:
        """Those of the first hop. A burst of connections shares one look-up."""
        lookup, now = self._lookup, time.monotonic()
        if not lookup or now > self._lookup_expires or (lookup.done() and lookup.exception()):
            hop, loop = self.proxy or self.url, asyncio.get_running_loop()
            found = loop.getaddrinfo(hop.raw_host, hop.port, type=socket.SOCK_STREAM)
            self._lookup = lookup = asyncio.ensure_future(found)  # type: ignore[arg-type]
            self._lookup_expires = now + DNS_SECONDS
        return await asyncio.shield(lookup)


class ConnectionPool:
    """It has no limit of its own: a request that finds no idle connection opens one. Make it inside the loop."""

    def __init__(self, config: HttpConfig) -> None:
        self._config = config
        self._tls = tls_context(config.ca_file)
        self._origins: dict[str, Origin] = {}
        self._connections = WeakSet[UpstreamConnection]()
        self._sweeper = asyncio.create_task(self._sweep())

    def origin(self, address: str) -> Origin:
        if address not in self._origins:
            self._origins[address] = Origin(address)
        return self._origins[address]

    async def connect(self, origin: Origin) -> UpstreamConnection:
        """A new connection. Raises UpstreamError."""
        try:
            async with asyncio.timeout(self._config.connect_timeout_seconds):
                connection = await self._open(origin)
        except TimeoutError:
            raise UpstreamError("connect_timeout") from None
        except ssl.SSLError:
            raise UpstreamError("tls") from None
        except OSError as error:
            if error.errno in (errno.EMFILE, errno.ENFILE):
                log.error("descriptor_limit", hint="No upstream connection can be opened. Raise `ulimit -n`.")
            raise UpstreamError("unreachable") from None
        self._connections.add(connection)
        return connection

    async def _open(self, origin: Origin) -> UpstreamConnection:
        loop, url, hop = asyncio.get_running_loop(), origin.url, origin.proxy or origin.url
        if hop.scheme not in ("http", "https"):
            log.error("forward_proxy_unsupported", scheme=hop.scheme, hint="Name an http:// or https:// proxy.")
            raise UpstreamError("unreachable")
        opened = await aiohappyeyeballs.start_connection(
            await origin.addresses(), happy_eyeballs_delay=NEXT_ADDRESS_SECONDS, socket_factory=_new_socket
        )
        is_tls = hop.scheme == "https"
        _, connection = await loop.create_connection(
            lambda: UpstreamConnection(origin.release),
            sock=opened,
            ssl=self._tls if is_tls else None,
            server_hostname=_certified_name(hop) if is_tls else None,
        )
        if origin.proxy and url.scheme == "https":
            try:
                await self._tunnel(connection, origin)
            except BaseException:
                connection.transport.abort()
                raise
        return connection

    async def _tunnel(self, connection: UpstreamConnection, origin: Origin) -> None:
        authority = f"{origin.url.host_subcomponent}:{origin.url.port}"
        head = f"CONNECT {authority} HTTP/1.1\r\nHost: {authority}\r\n{origin.proxy_headers}\r\n"
        reply = await connection.send("CONNECT", head.encode(), None).read_head()
        if not reply.is_tunnel:
            log.warning("forward_proxy_refused", status=reply.status)
            raise UpstreamError("unreachable")
        name = _certified_name(origin.url)
        secured = await connection.loop.start_tls(connection.transport, connection, self._tls, server_hostname=name)
        assert secured is not None
        connection.transport = secured

    async def _sweep(self) -> None:
        """One timer for every timeout, since setting a timer for each piece of a stream would cost more than it."""
        period_seconds = min(1.0, self._config.idle_timeout_seconds / 10)
        most_sweeps = math.ceil(self._config.idle_timeout_seconds / period_seconds)
        while True:
            await asyncio.sleep(period_seconds)
            for connection in self._connections:
                if connection.reply and not connection.is_held_back and not connection.reply.is_tunnel:
                    connection.quiet_sweeps += 1
                    if connection.quiet_sweeps > most_sweeps:
                        connection.fail(UpstreamError("silent"))
            for origin in self._origins.values():
                while origin.idle and origin.idle[0][1] <= time.monotonic():
                    origin.idle.popleft()[0].transport.abort()

    def close(self) -> None:
        self._sweeper.cancel()
        for connection in self._connections:
            connection.fail(UpstreamError("broke_off"))


def _certified_name(url: URL) -> str:
    return (url.raw_host or "").rstrip(".")


def _new_socket(address: aiohappyeyeballs.AddrInfoType) -> socket.socket:
    made = socket.socket(*address[:3])
    made.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    return made
