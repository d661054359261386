"""Relays a WebSocket byte for byte. Its handshake is an ordinary request, and the reply to that never ends."""

import asyncio
from collections.abc import AsyncIterator

from aiohttp import hdrs, web


def is_websocket(request: web.BaseRequest) -> bool:
    return request.method == "GET" and request.headers.get(hdrs.UPGRADE, "").lower() == "websocket"


class CallerFrames(asyncio.Protocol):
    """Takes over reading from a caller's connection. aiohttp still hears of all else that happens to it."""

    def __init__(self, transport: asyncio.Transport, server: asyncio.BaseProtocol) -> None:
        self._transport, self._server = transport, server
        self._received: asyncio.Queue[bytes] = asyncio.Queue()
        transport.set_protocol(self)

    async def pieces(self) -> AsyncIterator[bytes]:
        while piece := await self._received.get():
            yield piece
            if self._received.empty():
                self._transport.resume_reading()
        self._transport.close()

    def data_received(self, data: bytes) -> None:
        self._received.put_nowait(data)
        if self._received.qsize() > 1:
            self._transport.pause_reading()

    def eof_received(self) -> bool:
        # The connection stays open until what came before the end, such as a closing frame, has been passed on.
        self._received.put_nowait(b"")
        return True

    def connection_lost(self, exc: Exception | None) -> None:
        self._server.connection_lost(exc)

    def pause_writing(self) -> None:
        self._server.pause_writing()

    def resume_writing(self) -> None:
        self._server.resume_writing()
