"""Upstreams that speak HTTP by hand, and end their replies in every way."""

import asyncio
import socket
import struct
from contextlib import asynccontextmanager

import aiohttp
import pytest

from tests.support.proxy import local_proxy
from tests.support.upstream import chat_stream

FIRST, *REST = chat_stream("All ", "of it.")
UNTIL_CLOSE = b"HTTP/1.0 200 OK\r\nContent-Type: text/event-stream\r\n\r\n" + FIRST
CHUNKED = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n%x\r\n%b\r\n" % (len(FIRST), FIRST)


def reset(writer):
    writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    writer.transport.abort()


@asynccontextmanager
async def begun(folder, start):
    """The proxy, a reply of which the caller has had the first event, and the upstream's end of its connection."""
    writers = []

    async def answer(reader, writer):
        await reader.readuntil(b"}]}")
        writer.write(start)
        writers.append(writer)

    async with (
        await asyncio.start_server(answer, "127.0.0.1", 0) as server,
        local_proxy(folder, f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}") as proxy,
        proxy.open() as response,
    ):
        assert await response.content.readexactly(len(FIRST)) == FIRST
        try:
            yield proxy, response, writers[0]
        finally:
            writers[0].close()


@pytest.mark.parametrize(
    ("start", "damage"),
    [(UNTIL_CLOSE, reset), (CHUNKED, lambda writer: writer.write(b"not a size\r\n"))],
    ids=["reset with no stated length", "malformed chunk"],
)
async def test_a_reply_that_breaks_off_is_broken_for_the_caller_too(tmp_path, start, damage):
    async with begun(tmp_path, start) as (proxy, response, writer):
        damage(writer)

        with pytest.raises(aiohttp.ClientPayloadError):
            async with asyncio.timeout(10):
                await response.read()
        assert (await proxy.record(response)).result == "upstream_error"


async def test_a_reply_with_no_stated_length_ends_whole_when_its_connection_is_closed(tmp_path):
    async with begun(tmp_path, UNTIL_CLOSE) as (proxy, response, writer):
        writer.writelines(REST)
        writer.close()

        assert await response.read() == b"".join(REST)
        assert (await proxy.record(response)).result == "ok"
