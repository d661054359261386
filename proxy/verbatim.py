"""Has aiohttp send a request as it is given, with no header of its own, and a body that is at hand in one write."""

import asyncio
from collections.abc import Iterable
from typing import Any, NamedTuple

import aiohttp
from aiohttp import hdrs
from aiohttp.connector import Connection
from multidict import CIMultiDict

NOT_ADDED = (hdrs.ACCEPT, hdrs.ACCEPT_ENCODING, hdrs.CONTENT_TYPE, hdrs.USER_AGENT)


class Whole(NamedTuple):
    """The `data` of a POST. It holds the headers too, which aiohttp would otherwise copy twice, one by one."""

    headers: CIMultiDict[str]
    body: bytes


class Verbatim(aiohttp.ClientRequest):
    """For a session that skips `NOT_ADDED`."""

    _whole_body = b""

    def update_auto_headers(self, skip_auto_headers: Iterable[str] | None) -> None:
        pass

    def update_body_from_data(self, body: Any, _stacklevel: int = 3) -> None:
        if is_whole := type(body) is Whole:
            self.headers.update(body.headers)
            self.headers[hdrs.CONTENT_LENGTH] = str(len(body.body))
            self._whole_body = body.body
        # Of the defaults, only `Content-Type` would still be added later.
        if hdrs.CONTENT_TYPE not in self.headers:
            super().update_auto_headers(NOT_ADDED)
        if not is_whole:
            super().update_body_from_data(body, _stacklevel)

    async def send(self, conn: Connection) -> aiohttp.ClientResponse:
        handler, transport = conn.protocol, conn.transport
        if handler is None or transport is None or not self._whole_body:
            return await super().send(conn)
        # aiohttp writes a body from a task of its own, but a request that has none at once, without yielding.
        handler.transport = _Appending(transport, self._whole_body)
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
