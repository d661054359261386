"""Sends the caller an upstream's reply as it comes, or an error of the proxy's own."""

import asyncio
import socket
import struct
from collections.abc import Callable, Mapping
from contextlib import suppress

import msgspec
from aiohttp import HttpVersion11, web

from splitvane.errors import UserError
from splitvane.protocols.api import Api
from splitvane.protocols.chat import CHAT
from splitvane.proxy import headers
from splitvane.proxy.connection import MAX_UNREAD_BYTES, UpstreamReply
from splitvane.proxy.offload import Offload
from splitvane.proxy.reply_parser import UpstreamError, UpstreamFailureKind

_CHUNK = b"%x\r\n%b\r\n"
_FAILURES: dict[UpstreamFailureKind, tuple[int, str, str]] = {
    "unreachable": (502, "upstream_unreachable", "The upstream could not be reached."),
    "connect_timeout": (504, "upstream_timeout", "The upstream did not accept a connection in time."),
    "tls": (502, "upstream_tls", "TLS with the upstream failed. For a private CA, set http.ca_file."),
    "silent": (504, "upstream_timeout", "The upstream was silent for longer than idle_timeout_seconds."),
    "broke_off": (502, "upstream_broke_off", "The upstream broke off without a valid reply."),
}


def own_error(api: Api | None, status: int, code: str, message: str) -> web.Response:
    """An error in the format that the caller's SDK expects."""
    body = (api or CHAT).error(status, code, f"splitvane: {message}")
    return web.Response(status=status, body=msgspec.json.encode(body), content_type="application/json")


def upstream_error(api: Api | None, error: UpstreamError | UserError) -> web.Response:
    """Says why no reply came."""
    if isinstance(error, UserError):
        return own_error(api, 502, "upstream_key_missing", str(error))
    return own_error(api, *_FAILURES[error.kind])


class _Written(web.StreamResponse):
    """Tells aiohttp that the reply has been written for it, and whether the connection stays open."""

    def __init__(self, *, keep_alive: bool) -> None:
        super().__init__()
        self._stays_open = keep_alive

    @property
    def keep_alive(self) -> bool:
        return self._stays_open

    def force_close(self) -> None:
        """The head has already told the caller what becomes of the connection."""

    async def prepare(self, request: web.BaseRequest) -> None:
        pass

    async def write_eof(self, data: bytes = b"") -> None:
        pass


_KEEP_OPEN, _CLOSE = _Written(keep_alive=True), _Written(keep_alive=False)


class ResponseWriter:
    """Writes one reply straight to its caller's connection. `added` are headers of our own."""

    _transport: asyncio.Transport

    def __init__(self, request: web.BaseRequest, added: Mapping[str, str], offload: Offload) -> None:
        self._request, self._added, self._offload = request, added, offload
        self._is_bulk = self._is_chunked = self._keep_alive = self.has_begun = False
        self._head = self._last_piece = b""
        self._passing: Callable[[bytes], None] | None = None

    async def relay(
        self, reply: UpstreamReply, first: bytes, passing: Callable[[bytes], None] | None, *, is_last: bool
    ) -> None:
        """Send all but the end of the reply, of which `first` is already read. `passing` sees each piece beforehand.

        Raises UpstreamError, or ConnectionError where the caller has left. `is_last` closes the connection after it.
        """
        if (transport := self._request.transport) is None or transport.is_closing():
            raise ConnectionResetError
        self._transport, self._passing, self.has_begun = transport, passing, True
        piece = first + reply.take()
        self._head, self._keep_alive = self._describe(reply, len(piece), self._request.keep_alive and not is_last)
        if not reply.complete:
            if piece:
                self._forward(piece)
            else:
                self._write(b"")
            while not reply.complete:
                await self._drain()
                if self._is_bulk:
                    await self._offload.bulk_turn()
                await reply.forward(self._forward)
            piece = reply.take()
        if passing and piece:
            passing(piece)
        self._last_piece = piece

    async def finish(self) -> web.StreamResponse:
        """Send the end. A reply that came at once goes in this one write."""
        piece = self._last_piece
        if self._is_chunked:
            piece = (_CHUNK % (len(piece), piece) if piece else b"") + b"0\r\n\r\n"
        if not self._write(piece):
            await self._drain()
        return _KEEP_OPEN if self._keep_alive else _CLOSE

    def fail(self, error: web.Response) -> web.StreamResponse:
        """Answer with the error or, once the reply has begun, break it off: a clean end would hide the failure."""
        if not self.has_begun:
            error.headers.update(self._added)
            return error
        if self._request.version < HttpVersion11 and not self._transport.is_closing():
            # There a close is how a whole reply ends, so only a reset tells.
            with suppress(OSError):
                linger = struct.pack("ii", 1, 0)
                self._transport.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, linger)
        return _CLOSE

    def _describe(self, reply: UpstreamReply, read_bytes: int, keep_alive: bool) -> tuple[bytes, bool]:
        """The status line and headers, and whether the connection can stay open after the body that they describe."""
        is_modern, length = self._request.version >= HttpVersion11, reply.fields.get(b"content-length")
        if reply.is_tunnel:
            framing, keep_alive = b"Upgrade: %b\r\n" % headers.printable(reply.fields[b"upgrade"]), False
        elif length is not None and reply.status != 204:
            framing = b"Content-Length: %b\r\n" % length
        elif reply.status in (204, 304) or self._request.method == "HEAD":
            framing = b""
        elif reply.complete and not is_modern:
            framing = b"Content-Length: %d\r\n" % read_bytes
        elif is_modern:
            framing, self._is_chunked = b"Transfer-Encoding: chunked\r\n", True
        else:
            framing, keep_alive = b"", False
        if not (keep_alive and is_modern):
            option = b"Upgrade" if reply.is_tunnel else b"keep-alive" if keep_alive else b"close"
            framing += b"Connection: %b\r\n" % option
        head = b"HTTP/1.%d %d %b\r\n%b%b%b\r\n" % (
            is_modern,
            reply.status,
            headers.printable(reply.reason),
            headers.to_caller(reply.headers, reply.fields.get(b"connection", b"")),
            "".join([f"{name}: {value}\r\n" for name, value in self._added.items()]).encode(),
            framing,
        )
        return head, keep_alive

    def _forward(self, piece: bytes) -> bool:
        """For a piece that is not empty, as an empty chunk would end the body."""
        if self._passing:
            self._passing(piece)
        self._is_bulk = (size := len(piece)) > MAX_UNREAD_BYTES
        return self._write(_CHUNK % (size, piece) if self._is_chunked else piece) and not self._is_bulk

    def _write(self, data: bytes) -> bool:
        """Say whether the caller is ready for more."""
        if (transport := self._transport).is_closing():
            return False
        if self._head:
            data, self._head = self._head + data, b""
        transport.write(data)
        return transport.get_write_buffer_size() <= MAX_UNREAD_BYTES

    async def _drain(self) -> None:
        """Wait for a slow caller, which in turn holds the upstream back."""
        if self._transport.is_closing():
            raise ConnectionResetError
        await self._request.writer.drain()
