"""Reads a request's body whole, within limits of size, time and the worker's memory."""

import asyncio
import io

from aiohttp import hdrs, web

from splitvane.protocols.codings import TooLargeError, inflate
from splitvane.proxy.memory import BASE_BYTES, Reservation
from splitvane.proxy.offload import HUGE_BYTES, LARGE_BYTES, TooCostlyError

COPIES = 2
"""A body is held as it came, and again as an arm changed it."""


async def read_body(
    request: web.BaseRequest, memory: Reservation, limit_bytes: int, idle_seconds: float
) -> tuple[bytes, bytes | None]:
    """The body as it was sent, and decompressed (None if it cannot be).

    Raises TooLargeError, OverloadedError or TimeoutError.
    """
    expected_bytes = request.content_length or 0
    if expected_bytes > limit_bytes:
        raise TooLargeError
    await memory.resize(BASE_BYTES + COPIES * expected_bytes)
    # request.read() would keep the body for as long as the reply flows.
    content = request.content
    sent = content.read_nowait()
    if not content.at_eof() or len(sent) > expected_bytes:
        buffer = io.BytesIO(sent)
        buffer.seek(0, io.SEEK_END)
        while True:
            if buffer.tell() > limit_bytes:
                raise TooLargeError
            if buffer.tell() > expected_bytes:
                expected_bytes = min(2 * buffer.tell(), limit_bytes)
                await memory.resize(BASE_BYTES + COPIES * expected_bytes)
            if content.at_eof():
                break
            if expected_bytes > LARGE_BYTES:
                await memory.budget.offload.bulk_turn()
            async with asyncio.timeout(idle_seconds):
                buffer.write(await content.readany())
        sent = buffer.getvalue()
    if coding := request.headers.get(hdrs.CONTENT_ENCODING):
        return sent, await _decompress(sent, coding, memory, limit_bytes)
    return sent, sent


async def _decompress(sent: bytes, coding: str, memory: Reservation, limit_bytes: int) -> bytes | None:
    """Its size is not known beforehand, so it is tried in a little room first, and then in more."""
    held_bytes, room_bytes = BASE_BYTES + len(sent), min(max(LARGE_BYTES // 4, 4 * len(sent)), limit_bytes)
    while True:
        await memory.resize(held_bytes + COPIES * room_bytes)
        try:
            if room_bytes <= LARGE_BYTES:
                return inflate(sent, coding, room_bytes)
            return await memory.budget.offload.run(inflate, sent, coding, room_bytes, huge=room_bytes > HUGE_BYTES)
        except TooCostlyError:
            return None
        except TooLargeError:
            if room_bytes == limit_bytes:
                raise
        room_bytes = min(8 * room_bytes, limit_bytes)
        # Requests that each kept their room while they waited for more would all wait in vain.
        memory.try_resize(held_bytes)
