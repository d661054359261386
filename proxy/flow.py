"""Passes a stream's pieces on as they are read, which spares waking a task for each."""

import asyncio
from collections.abc import Callable

import aiohttp

from splitvane.proxy.connections import Handler
from splitvane.proxy.silence import Watch


async def flow(
    reply: aiohttp.ClientResponse,
    caller: asyncio.Transport | None,
    watch: Watch,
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
