"""The pool's parser against aiohttp's client on the same bytes, and on damaged ones."""

import asyncio
import random
import re
from contextlib import closing, suppress
from itertools import pairwise

import aiohttp
import pytest

from splitvane.config.http import HttpConfig
from splitvane.proxy.pool import ConnectionPool
from splitvane.proxy.reply_parser import MAX_FRAMING_BYTES, ReplyParser, UpstreamError

NAMES = [b"X-Many", b"x-many", b"Set-Cookie", b"Retry-After", b"X-Request-Id"]
VALUES = [b"", b"7", b"a, b", b"caf\xe9", "磁盘".encode(), b"x" * 9000, b"a\tb", b"chunked"]
TRICKY = [b"\r\n", b"0\r\n\r\n", b"HTTP/1.1 200 OK\r\n", b"data: {}\n\n", b"\x00", b"\xff"]
INTERIM = [b"HTTP/1.1 100 Continue\r\n\r\n", b"HTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\n"]


def some_reply(rng):
    """A method, and a valid reply to it."""
    method, status = rng.choice(["POST"] * 5 + ["HEAD"]), rng.choice([200, 200, 200, 204, 302, 304, 429, 500])
    framing = rng.choice(["length", "chunked", "close"])
    pieces = [rng.choice([*TRICKY, rng.randbytes(rng.randint(1, 300))]) for _ in range(rng.randint(0, 6))]
    body = b"".join(pieces)
    headers = [(rng.choice(NAMES), rng.choice(VALUES)) for _ in range(rng.randint(0, 5))]
    if framing == "length":
        headers.append((rng.choice([b"Content-Length", b"content-length"]), b"%d" % len(body)))
    elif framing == "chunked":
        headers.append((b"Transfer-Encoding", rng.choice([b"chunked", b"Chunked"])))
        sizes = [b"%x", b"%X", b"%04x", b"%x;name=value"]
        body = b"".join(rng.choice(sizes) % len(piece) + b"\r\n" + piece + b"\r\n" for piece in pieces)
        body += b"0\r\n" + rng.choice([b"", b"X-Trailer: 1\r\n"]) + b"\r\n"
    headers += rng.choice([[], [], [(b"Connection", b"close")], [(b"Connection", b"keep-alive")]])
    rng.shuffle(headers)
    version = b"1.1" if framing == "chunked" else rng.choice([b"1.1", b"1.0"])
    head = b"HTTP/%b %d %b\r\n" % (version, status, rng.choice([b"OK", b"", b"Too Many Requests"]))
    head += b"".join(name + b":" + rng.choice([b"", b" ", b" \t"]) + value + b"\r\n" for name, value in headers)
    interim = b"".join(rng.sample(INTERIM, rng.choice([0, 0, 1, 2]))) if method != "HEAD" else b""
    return method, interim + head + b"\r\n" + (b"" if method == "HEAD" or status in (204, 304) else body)


def cut_anywhere(rng, data):
    cuts = sorted(rng.randint(0, len(data)) for _ in range(rng.choice([0, 1, 3, 12])))
    return [data[start:end] for start, end in pairwise([0, *cuts, len(data)]) if end > start]


def damaged(rng, data):
    for _ in range(rng.randint(1, 3)):
        line_ends = [found.start() for found in re.finditer(b"\r\n|:", data)] or [0]
        place = rng.choice([rng.randrange(len(data) + 1), rng.choice(line_ends) + rng.randint(0, 2)])
        odd = [b"", b" ", b"\t", b"\r", b"\n", b":", b"-1", b"f" * 17, rng.randbytes(1), *TRICKY, *INTERIM]
        odd += [b"\r\nContent-Length: 3", b"\r\nContent-Length : 3", b"\r\nTransfer-Encoding: chunked"]
        data = data[:place] + rng.choice(odd) + data[place + rng.choice([0, 0, 1, 2, 9]) :]
    return data


async def read_by_aiohttp(session, url, method):
    with suppress(aiohttp.ClientError):
        async with session.request(method, url, allow_redirects=False) as reply:
            return reply.status, list(reply.raw_headers), await reply.read()
    return "failed"


async def read_by_pool(pool, url, method):
    connection = await pool.connect(pool.origin(url))
    with suppress(UpstreamError), closing(connection.transport):
        reply = await connection.send(method, b"GET / HTTP/1.1\r\n\r\n", None).read_head()
        return reply.status, reply.headers, await reply.read_up_to(2**20)
    return "failed"


async def test_the_pool_reads_what_aiohttp_reads_wherever_a_reply_is_cut_or_ends(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    rng, outcomes = random.Random(1), []

    async def answer(reader, writer):
        with closing(writer), suppress(ConnectionError):
            await reader.readuntil(b"\r\n\r\n")
            for piece in cut_anywhere(rng, data):
                if not writer.is_closing():
                    writer.write(piece)
                for _ in range(3):
                    await asyncio.sleep(0)

    connector = aiohttp.TCPConnector(force_close=True)
    async with (
        await asyncio.start_server(answer, "127.0.0.1", 0) as server,
        aiohttp.ClientSession(connector=connector, max_field_size=2**16, max_line_size=2**16) as session,
    ):
        url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        with closing(ConnectionPool(HttpConfig())) as pool:
            for _ in range(400):
                method, data = some_reply(rng)
                data = data[: rng.randrange(len(data))] if rng.random() < 0.3 else data
                outcomes.append(await read_by_pool(pool, url, method))

                assert outcomes[-1] == await read_by_aiohttp(session, url, method), data

    assert 40 < outcomes.count("failed") < 200


def parsed(method, pieces):
    reply = ReplyParser(method)
    try:
        for piece in pieces:
            if not reply.complete:
                reply.feed(piece)
        if not reply.complete:
            reply.feed_eof()
    except UpstreamError:
        return None
    return reply


def check_damaged_reply(seed):
    rng = random.Random(seed)
    method, data = some_reply(rng)
    data = damaged(rng, data)
    whole, in_pieces = parsed(method, [data]), parsed(method, cut_anywhere(rng, data))

    assert (whole is None) == (in_pieces is None), data
    if whole:
        body, length = whole.take(), whole.fields.get(b"content-length")
        assert (whole.status, whole.headers, body) == (in_pieces.status, in_pieces.headers, in_pieces.take()), data
        assert all(re.fullmatch(rb"[!-9;-~]+", name) for name, _ in whole.headers), data
        assert length is None or length.isdigit(), data
        assert len(body) == (0 if method == "HEAD" or whole.status in (204, 304) else int(length or len(body))), data
    return whole is not None


def test_a_damaged_reply_fails_or_is_whole_as_its_head_describes_it_however_it_is_cut():
    assert 500 < sum(check_damaged_reply(seed) for seed in range(4000)) < 3500


@pytest.mark.parametrize(
    "start",
    [b"HTTP/1.1 200 OK\r\nX: ", b"HTTP/1.1 200 ", b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n0\r\nX: "],
    ids=["header", "reason", "trailer"],
)
def test_a_line_without_an_end_is_not_kept_for_ever(start):
    reply = ReplyParser("POST")
    reply.feed(start)

    with pytest.raises(UpstreamError):
        reply.feed(b"x" * MAX_FRAMING_BYTES)


def test_bytes_after_a_reply_leave_it_whole_and_its_connection_unusable():
    reply = ReplyParser("POST")
    reply.feed(b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nokHTTP/1.1 200 OK\r\nContent-Length: 3\r\n\r\nnot")

    assert reply.take() == b"ok"
    assert reply.complete
    assert not reply.reusable
