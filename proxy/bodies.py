"""Reads bodies that are needed whole, within limits of size and patience."""

import asyncio

from aiohttp import ClientResponse, hdrs, web

from splitvane.protocols.codings import TooLargeError, inflate

MAX_REFUSAL_BYTES = 2**20


async def read_body(request: web.BaseRequest, limit_bytes: int, idle_seconds: float) -> tuple[bytes, bytes | None]:
    """The body as it was sent, and decompressed (None if it cannot be). Raises TooLargeError or TimeoutError."""
    if (request.content_length or 0) > limit_bytes:
        raise TooLargeError
    # request.read() would keep the body for as long as the reply flows.
    content, pieces, size = request.content, [], 0
    while not content.at_eof():
        piece = content.read_nowait()
        if not piece:
            async with asyncio.timeout(idle_seconds):
                piece = await content.readany()
        pieces.append(piece)
        size += len(piece)
        if size > limit_bytes:
            raise TooLargeError
    sent = b"".join(pieces)
    if coding := request.headers.get(hdrs.CONTENT_ENCODING):
        return sent, await asyncio.to_thread(inflate, sent, coding, limit_bytes)
    return sent, sent


async def read_refusal(reply: ClientResponse) -> bytes:
    """The body of an upstream's error, or the start of one that is far longer than they come."""
    read = bytearray()
    while len(read) < MAX_REFUSAL_BYTES and (piece := await reply.content.readany()):
        read += piece
    return bytes(read)
