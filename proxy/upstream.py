"""Sends a request to its upstream through the pool, and once more if its connection had gone stale and that is safe."""

import time
from collections.abc import AsyncIterator, Callable
from typing import Self

import msgspec
from aiohttp import hdrs
from multidict import CIMultiDict, CIMultiDictProxy

from splitvane.config.http import HttpConfig
from splitvane.errors import UserError
from splitvane.plan import Upstream
from splitvane.protocols.api import Api
from splitvane.protocols.outbound import authorize, url_for
from splitvane.protocols.request import can_act
from splitvane.protocols.signing import Signer, is_signed
from splitvane.proxy.connection import OutgoingBody, UpstreamConnection, UpstreamReply
from splitvane.proxy.headers import BODY_DESCRIPTIONS, to_upstream
from splitvane.proxy.offload import LARGE_BYTES
from splitvane.proxy.pool import ConnectionPool, Origin
from splitvane.proxy.reply_parser import UpstreamError
from splitvane.proxy.routing import RoutedRequest

STALE_WITHIN_SECONDS = 0.4
"""A connection that was already dead fails within a round trip. A later failure may follow real work."""
_AT_HAND = (bytes, type(None))


class Outgoing(msgspec.Struct):
    """A request on its way to an upstream."""

    upstream: Upstream
    method: str
    target: str
    """The path and query."""
    headers: CIMultiDict[str]
    body: OutgoingBody
    api: Api | None = None
    fallback: "Outgoing | None" = None
    """What to send instead, if this upstream does not know the stored reply that is asked for."""

    @classmethod
    def of(
        cls,
        route: RoutedRequest,
        upstream: Upstream,
        given: CIMultiDictProxy[str],
        sent: bytes,
        plain: bytes | None,
        api: Api,
    ) -> Self:
        """A model or agent request as its arms have it. `sent` is the caller's body, and `plain` that decompressed."""
        outgoing = cls(upstream, "POST", route.target, to_upstream(given), sent, api)
        if route.body is not None and plain is not None and route.body is not plain:
            outgoing.change_body(route.body)
        for change in route.changes:
            outgoing.upstream = change.upstream or outgoing.upstream
            if change.headers:
                outgoing.headers.update(change.headers)
        return outgoing

    def change_body(self, body: bytes) -> None:
        self.body = body
        for name in filter(self.headers.__contains__, BODY_DESCRIPTIONS):
            del self.headers[name]


class Upstreams:
    """`count` takes one of `records.EVENTS`. Make it inside the running loop."""

    def __init__(self, config: HttpConfig, count: Callable[[str], None]) -> None:
        self._pool = ConnectionPool(config)
        self._signer = Signer()
        self._count = count

    async def send(self, outgoing: Outgoing) -> UpstreamReply:
        """The reply, once its head has come. Raises UpstreamError, or UserError for an unusable key."""
        headers, body = outgoing.headers, outgoing.body
        whole = body if isinstance(body, bytes) else None
        if whole is not None:
            headers[hdrs.CONTENT_LENGTH] = str(len(whole))
        authorize(headers, outgoing.upstream, outgoing.api)
        url = url_for(outgoing.upstream, outgoing.target)
        if is_signed(headers) and not await self._signer.sign(outgoing.method, url, headers, whole or b""):
            self._count("unsigned")
        if not isinstance(body, _AT_HAND) and hdrs.CONTENT_LENGTH not in headers:
            headers[hdrs.TRANSFER_ENCODING], body = "chunked", _chunked(body)
        path_start = url.index("/", len("https://"))
        origin = self._pool.origin(url[:path_start])
        head = _head(outgoing, origin, url[path_start:])
        if connection := origin.reuse():
            started = time.monotonic()
            reply = _begin(connection, outgoing, head, body)
            try:
                return await reply.read_head()
            except UpstreamError as error:
                is_stale = error.kind == "broke_off" and time.monotonic() - started < STALE_WITHIN_SECONDS
                if not is_stale or reply.has_begun or not _is_repeatable(outgoing):
                    raise
            self._count("stale_retry")
        return await _begin(await self._pool.connect(origin), outgoing, head, body).read_head()

    def close(self) -> None:
        self._pool.close()


def _begin(connection: UpstreamConnection, outgoing: Outgoing, head: bytes, body: OutgoingBody) -> UpstreamReply:
    return connection.send(outgoing.method, head, body, may_upgrade=hdrs.UPGRADE in outgoing.headers)


def _head(outgoing: Outgoing, origin: Origin, path: str) -> bytes:
    lines = "\r\n".join([*map(": ".join, outgoing.headers.items()), ""])
    if lines.count("\n") != len(outgoing.headers):
        raise UserError("A header for the upstream holds a line break. Check its key, and the arm's `headers`.")
    head = f"{outgoing.method} {origin.target_prefix}{path} HTTP/1.1\r\n{origin.headers}{lines}\r\n"
    # aiohttp's server decodes the same way, so the caller's own bytes go on, in whatever encoding.
    return head.encode("utf-8", "surrogateescape")


def _is_repeatable(outgoing: Outgoing) -> bool:
    """Whether it would do no more harm than cost, should the upstream have read the first copy after all."""
    body = outgoing.body
    if body is None:
        return outgoing.method in ("GET", "HEAD", "OPTIONS")
    if not isinstance(body, bytes) or outgoing.api is None or len(body) > 4 * LARGE_BYTES:
        return False  # Finding out would mean parsing a large body on the event loop.
    return not can_act(outgoing.api, body)


async def _chunked(pieces: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    async for piece in pieces:
        if piece:
            yield b"%x\r\n%b\r\n" % (len(piece), piece)
    yield b"0\r\n\r\n"
