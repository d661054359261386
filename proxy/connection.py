"""One connection to an upstream: it sends a request, and hands over the reply as it arrives."""

import asyncio
from collections.abc import AsyncIterator, Callable
from typing import Self, cast

from splitvane.proxy.reply_parser import ReplyParser, UpstreamError

MAX_UNREAD_BYTES = 2**16
"""Past this, reading pauses until the reply's consumer catches up."""
SLICE_BYTES = 2**19
"""A larger body is sent in slices, as TLS would otherwise encrypt and copy all of it in one turn of the loop."""

OutgoingBody = bytes | AsyncIterator[bytes] | None
Sink = Callable[[bytes], bool]
"""Takes a piece of a body, and says whether it is ready for more."""


class UpstreamReply(ReplyParser):
    """Read it to its end, or call `close`. Its methods raise UpstreamError once all that came has been read."""

    def __init__(self, connection: "UpstreamConnection", method: str, *, may_upgrade: bool) -> None:
        super().__init__(method, may_upgrade=may_upgrade)
        self.connection: UpstreamConnection | None = connection
        """None once the reply has ended, when another may have it."""
        self.has_begun = False
        """At least one byte has come."""
        self.error: UpstreamError | None = None
        self.sink: Sink | None = None
        self._waiter: asyncio.Future[None] | None = None

    @property
    def coding(self) -> str | None:
        coding = self.fields.get(b"content-encoding")
        return coding.decode("latin-1") if coding else None

    async def read_head(self) -> Self:
        try:
            while not self.status:
                await self._more()
        except asyncio.CancelledError:
            self.close()
            raise
        return self

    async def read(self) -> bytes:
        """The next piece of the body, or nothing at its end."""
        while not (piece := self.take()) and not self.complete:
            await self._more()
        return piece

    async def read_up_to(self, limit_bytes: int) -> bytes:
        """The whole body, or the start of one that is longer than this."""
        body = bytearray()
        while len(body) < limit_bytes and (piece := await self.read()):
            body += piece
        return bytes(body)

    async def forward(self, sink: Sink) -> None:
        """Give the sink each piece in the call that receives it, which spares a stream one task switch a piece.

        Returns when the sink is not ready for more, or the reply ends. The last piece is left for `take`.
        """
        if self.complete or ((piece := self.take()) and not sink(piece)):
            return
        self.sink = sink
        try:
            await self._more()
        finally:
            self.sink = None

    def close(self) -> None:
        """Drop the connection if the reply has not ended, which tells the upstream to stop."""
        if self.connection:
            self.connection.fail(UpstreamError("broke_off"))

    def wake(self) -> None:
        self.sink = None
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)

    def _more(self) -> asyncio.Future[None]:
        if self.connection is None:
            raise UpstreamError(self.error.kind if self.error else "broke_off")
        self.connection.resume_reading()
        self._waiter = self.connection.loop.create_future()
        return self._waiter


class UpstreamConnection(asyncio.Protocol):
    """`release` is called with it each time that it is ready for another request."""

    transport: asyncio.Transport

    def __init__(self, release: Callable[["UpstreamConnection"], None]) -> None:
        self.loop = asyncio.get_running_loop()
        self.reply: UpstreamReply | None = None
        self.quiet_sweeps = 0
        """How many of the pool's sweeps have passed since bytes last moved."""
        self.is_held_back = False
        """Reading has paused for a slow consumer, so the silence is not the upstream's."""
        self._release = release
        self._unread_bytes = 0
        self._upload: asyncio.Task[None] | None = None
        self._writable: asyncio.Future[None] | None = None

    def send(self, method: str, head: bytes, body: OutgoingBody, *, may_upgrade: bool = False) -> UpstreamReply:
        """Begin a request. A body in pieces is written as it stands, so it must hold any chunk framing."""
        self.reply = reply = UpstreamReply(self, method, may_upgrade=may_upgrade)
        self.quiet_sweeps = self._unread_bytes = 0
        if self.transport.is_closing():
            self.fail(UpstreamError("broke_off"))
        elif isinstance(body, bytes) and len(body) <= SLICE_BYTES:
            self.transport.writelines((head, body))
        else:
            self.transport.write(head)
            if body is not None:
                self.upload(_slices(body) if isinstance(body, bytes) else body)
        return reply

    def upload(self, pieces: AsyncIterator[bytes]) -> None:
        """Send these while the reply is being read, no faster than the upstream takes them."""
        self._upload = self.loop.create_task(self._write(pieces))

    async def _write(self, pieces: AsyncIterator[bytes]) -> None:
        try:
            async for piece in pieces:
                self.transport.write(piece)
                self.quiet_sweeps = 0
                if self._writable:
                    await self._writable
        except Exception:  # Whatever stopped the body, the upstream must not take its start for all of it.
            self.fail(UpstreamError("broke_off"))

    def fail(self, error: UpstreamError) -> None:
        if self.reply:
            self.reply.error = error
            self._detach(self.reply)
        # A close would wait for what is unsent, for as long as the upstream does not read it.
        self.transport.abort()

    def resume_reading(self) -> None:
        self._unread_bytes = 0
        if self.is_held_back:
            self.is_held_back, self.quiet_sweeps = False, 0
            self.transport.resume_reading()

    def _detach(self, reply: UpstreamReply) -> None:
        self.reply = reply.connection = None
        if self._upload:
            self._upload.cancel()
            self._upload = None
        reply.discard_parser()
        reply.wake()

    def _finish(self, reply: UpstreamReply) -> None:
        # An upstream may answer before it has read the request, whose rest would then pass for the next one.
        is_sent = (self._upload is None or self._upload.done()) and not self.transport.get_write_buffer_size()
        self._detach(reply)
        if reply.reusable and is_sent:
            self.resume_reading()
            self._release(self)
        elif not reply.is_tunnel:
            self.transport.abort()

    # The rest is called by asyncio.

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        if (reply := self.reply) is None:
            self.transport.abort()  # Nothing was asked, and this must not be taken for the next caller's reply.
            return
        self.quiet_sweeps, reply.has_begun = 0, True
        try:
            reply.feed(data)
        except UpstreamError as error:
            self.fail(error)
            return
        if reply.complete:
            self._finish(reply)
        elif reply.sink:
            if (piece := reply.take()) and not reply.sink(piece):
                reply.wake()
        else:
            self._unread_bytes += len(data)
            if self._unread_bytes > MAX_UNREAD_BYTES and not self.is_held_back:
                self.is_held_back = True
                self.transport.pause_reading()
            reply.wake()

    def eof_received(self) -> None:
        if reply := self.reply:
            try:
                reply.feed_eof()
            except UpstreamError as error:
                self.fail(error)
            else:
                self._detach(reply)

    def connection_lost(self, exc: Exception | None) -> None:
        if self.reply:
            self.fail(UpstreamError("broke_off"))

    def pause_writing(self) -> None:
        self._writable = self.loop.create_future()

    def resume_writing(self) -> None:
        if self._writable and not self._writable.done():
            self._writable.set_result(None)
        self._writable = None


async def _slices(body: bytes) -> AsyncIterator[bytes]:
    for start in range(0, len(body), SLICE_BYTES):
        await asyncio.sleep(0)
        yield body[start : start + SLICE_BYTES]
