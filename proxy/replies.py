"""Sends the caller an upstream's reply as it comes, or an error of the proxy's own."""

import asyncio
import socket
import struct
from collections.abc import Callable, Mapping
from contextlib import suppress

import aiohttp
import msgspec
from aiohttp import hdrs, web
from aiohttp.abc import AbstractStreamWriter
from aiohttp.http import HttpProcessingError

from splitvane.errors import UserError
from splitvane.protocols.api import Api
from splitvane.protocols.chat import CHAT
from splitvane.proxy import headers
from splitvane.proxy.connections import Handler
from splitvane.proxy.upstream import IdleTimeout


async def forward_chunks(
    reply: aiohttp.ClientResponse,
    caller: asyncio.Transport | None,
    watch: IdleTimeout,
    passed: Callable[[bytes], None] | None,
) -> None:
    """Write each piece to the caller as a chunk, and return as soon as anything else is to be done.

    That is when the reply ends or fails, and when the caller falls behind or leaves. What is unread then stays unread.
    """
    content, handler = reply.content, reply.connection and reply.connection.protocol
    if caller is None or not isinstance(handler, Handler) or not handler.is_connected():
        return
    stopped = asyncio.get_running_loop().create_future()

    def stop() -> None:
        # A reply that has ended has given its connection back, and another may have it by now.
        if handler.on_event is forward:
            handler.on_event = None
        if not stopped.done():
            stopped.set_result(None)

    def forward() -> None:
        is_behind = handler.is_held_back or caller.is_closing() or caller.get_write_buffer_size()
        if is_behind or content.is_eof() or content.exception():
            stop()
            return
        if piece := content.read_nowait():
            watch.quiet_sweeps = 0
            caller.write(b"%x\r\n%b\r\n" % (len(piece), piece))
            if passed:
                passed(piece)
        if not handler.is_connected():
            stop()

    handler.on_event = forward
    try:
        forward()
        await stopped
    finally:
        stop()


UPSTREAM_FAILURES = (aiohttp.ClientError, HttpProcessingError, OSError, UserError)
"""TimeoutError is among them, as an OSError."""


class CallerLeftError(Exception):
    """aiohttp raises the same errors for both connections, so those of the caller's are told apart as this."""


def own_error(api: Api | None, status: int, code: str, message: str) -> web.Response:
    body = (api or CHAT).error(status, code, f"splitvane: {message}")
    return web.Response(status=status, body=msgspec.json.encode(body), content_type="application/json")


def upstream_error(api: Api | None, error: BaseException) -> web.Response:
    """Says why no reply came. The error's own text may hold an address or a key, and so stays out."""
    if isinstance(error, UserError):
        return own_error(api, 502, "upstream_key_missing", str(error))
    if isinstance(error, aiohttp.ConnectionTimeoutError):
        return own_error(api, 504, "upstream_timeout", "The upstream did not accept a connection in time.")
    if isinstance(error, TimeoutError):
        return own_error(api, 504, "upstream_timeout", "The upstream was silent for longer than idle_timeout_seconds.")
    if isinstance(error, aiohttp.ClientSSLError):
        return own_error(api, 502, "upstream_tls", "TLS with the upstream failed. For a private CA, set http.ca_file.")
    if isinstance(error, aiohttp.ClientConnectorError | aiohttp.ClientHttpProxyError):
        return own_error(api, 502, "upstream_unreachable", "The upstream could not be reached.")
    return own_error(api, 502, "upstream_broke_off", "The upstream broke off without a valid reply.")


class ResponseWriter:
    """The way back to one caller."""

    __slots__ = ("_added", "_request", "is_last", "response")

    def __init__(self, request: web.BaseRequest, added: Mapping[str, str]) -> None:
        self._request = request
        self._added = added
        self.is_last = False
        self.response: web.StreamResponse | None = None
        """Set once the reply has begun."""

    async def relay(
        self, reply: aiohttp.ClientResponse, first: bytes, watch: IdleTimeout, passed: Callable[[bytes], None] | None
    ) -> web.StreamResponse:
        """Send the reply, of which `first` is already read. `passed` sees each piece once it is on its way."""
        content, onward = reply.content, headers.to_caller(reply.headers)
        onward.update(self._added)
        if content.is_eof() and self._request.method != "HEAD":
            # It has all come, so the head and the body can go in one write.
            piece = first + content.read_nowait()
            response: web.StreamResponse = web.Response(
                status=reply.status, reason=reply.reason, headers=onward, body=piece
            )
            await self._begin(response)
        else:
            response = web.StreamResponse(status=reply.status, reason=reply.reason, headers=onward)
            writer = await self._begin(response)
            piece = first or await content.readany()
            while piece:
                watch.quiet_sweeps = 0
                try:
                    await writer.write(piece)  # Waits for a slow caller, which in turn holds the upstream back.
                except ConnectionError:
                    raise CallerLeftError from None
                if passed:
                    passed(piece)
                if response.headers.get(hdrs.TRANSFER_ENCODING) == "chunked":
                    await forward_chunks(reply, self._request.transport, watch, passed)
                piece = await content.readany()
        try:
            await response.write_eof()
        except ConnectionError:
            raise CallerLeftError from None
        if passed and piece:
            passed(piece)
        return response

    def fail(self, error: web.Response) -> web.StreamResponse:
        """Answer with the error or, once the reply has begun, break it off: a clean end would hide the failure."""
        if self.response is None:
            error.headers.update(self._added)
            return error
        if transport := self._request.transport:
            if self._request.version < aiohttp.HttpVersion11:
                # There a close is how a whole reply ends, so only a reset tells.
                with suppress(OSError):
                    linger = struct.pack("ii", 1, 0)
                    transport.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, linger)
            transport.close()
        return self.response

    async def _begin(self, response: web.StreamResponse) -> AbstractStreamWriter:
        self.response = response
        if self.is_last:
            response.force_close()
        try:
            writer = await response.prepare(self._request)
        except ConnectionError:
            raise CallerLeftError from None
        assert writer is not None
        return writer
