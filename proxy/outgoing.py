"""A request on its way to an upstream, and how aiohttp is made to send it as it is."""

import asyncio
from collections.abc import AsyncIterator, Iterable
from dataclasses import dataclass
from typing import Any

import aiohttp
from aiohttp import hdrs
from aiohttp.connector import Connection
from multidict import CIMultiDict

from splitvane.plan import Upstream
from splitvane.protocols.api import Api
from splitvane.proxy.connections import Handler
from splitvane.proxy.headers import BODY_DESCRIPTIONS

NOT_ADDED = (hdrs.ACCEPT, hdrs.ACCEPT_ENCODING, hdrs.CONTENT_TYPE, hdrs.USER_AGENT)


@dataclass(slots=True)
class Outgoing:
    upstream: Upstream
    method: str
    target: str
    """The path and query, as the caller wrote them."""
    headers: CIMultiDict[str]
    body: bytes | AsyncIterator[bytes] | None
    """Bytes only in a POST."""
    api: Api | None = None
    reused_connection: bool = False
    """Its bytes were last sent on a connection that had waited in the pool."""

    def change_body(self, body: bytes) -> None:
        self.body = body
        for name in BODY_DESCRIPTIONS:
            self.headers.popall(name, None)


class Verbatim(aiohttp.ClientRequest):
    """For a session that skips `NOT_ADDED`.

    Its `data` may be an `Outgoing` whose body is bytes. That spares copying the headers twice, one by one, and the task
    from which aiohttp would write the body.
    """

    _whole: Outgoing | None = None

    def update_auto_headers(self, skip_auto_headers: Iterable[str] | None) -> None:
        pass

    def update_body_from_data(self, body: Any, _stacklevel: int = 3) -> None:
        if type(body) is Outgoing:
            self._whole = body
            self.headers.update(body.headers)
        # Of the defaults, only `Content-Type` would still be added later.
        if hdrs.CONTENT_TYPE not in self.headers:
            super().update_auto_headers(NOT_ADDED)
        if not self._whole:
            super().update_body_from_data(body, _stacklevel)

    async def send(self, conn: Connection) -> aiohttp.ClientResponse:
        whole, handler, transport = self._whole, conn.protocol, conn.transport
        assert isinstance(handler, Handler)
        was_used, handler.was_used = handler.was_used, True
        if not whole:
            return await super().send(conn)
        assert isinstance(whole.body, bytes)
        whole.reused_connection = was_used
        self.headers[hdrs.CONTENT_LENGTH] = str(len(whole.body))
        # aiohttp writes a request that has no body at once, without yielding.
        handler.transport = transport and _Appending(transport, whole.body)
        try:
            return await super().send(conn)
        finally:
            handler.transport = transport


class _Appending(asyncio.Transport):
    """Stands in for a connection while a request's head is written to it, and sends the body along."""

    __slots__ = ("_body", "_transport")

    def __init__(self, transport: asyncio.Transport, body: bytes) -> None:
        self._transport, self._body = transport, body

    def is_closing(self) -> bool:
        return self._transport.is_closing()

    def write(self, data: bytes | bytearray | memoryview) -> None:
        self._transport.writelines((data, self._body))
