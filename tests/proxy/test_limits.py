"""Sizes, slow peers, and many at once."""

import asyncio
import gzip
import hashlib
import json
import threading

import aiohttp
import pytest
from aiohttp import web

from splitvane.proxy.capture import Capture
from splitvane.proxy.routing import Router
from tests.support.needs import eventually
from tests.support.proxy import EXPERIMENT, local_proxy, proxied, question, raw_exchange, raw_post, transcript_in
from tests.support.upstream import chat_stream, completion, serve

MB = 2**20
SMALL_LIMITS = "http = { max_request_mb = 1, max_copy_mb = 0.1 }\n" + EXPERIMENT
IMPATIENT = "http.idle_timeout_seconds = 0.3\n" + EXPERIMENT


async def test_a_request_that_says_it_is_over_64_mb_is_refused_before_its_body_is_sent(tmp_path):
    async with proxied(tmp_path) as (upstream, proxy):
        reader, writer = await asyncio.open_connection("127.0.0.1", int(proxy.url.rpartition(":")[2]))
        writer.write(raw_post(b"").replace(b"Length: 0", b"Length: %d" % (64 * MB + 1)))

        assert (await reader.readline()).startswith(b"HTTP/1.1 413")
        writer.close()
    assert (upstream.seen, proxy.records.counts) == ([], {"too_large": 1})


async def test_the_limit_holds_after_decompression_and_without_a_length(tmp_path):
    large = json.dumps(question("x" * MB)).encode()

    async def in_pieces():
        yield large

    async with proxied(tmp_path, SMALL_LIMITS) as (upstream, proxy):
        squeezed = await proxy.post(gzip.compress(large), path="/v1/messages", headers={"Content-Encoding": "gzip"})
        chunked = await proxy.session.post(proxy.url + "/v1/responses", data=in_pieces())
        within = await proxy.post(question("x" * (MB - 200)))

    assert (squeezed.status, chunked.status, within.status, len(upstream.seen)) == (413, 413, 200, 1)
    assert (await squeezed.json())["error"]["type"] == "request_too_large"


async def test_a_long_stream_flows_whole_keeps_its_facts_and_has_a_cut_transcript(tmp_path):
    pieces = chat_stream(*["x" * 1000] * 1000)
    async with proxied(tmp_path, SMALL_LIMITS) as (upstream, proxy):
        upstream.stream(pieces)
        response = await proxy.post()
        record, transcript = await proxy.record(response), await proxy.transcript(response)

    assert await response.read() == b"".join(pieces)
    assert (record.result, record.output_tokens, record.answer_chars, transcript.cut) == ("ok", 5, 10**6, True)
    assert 0 < len(transcript.answer) < 0.5 * MB


async def test_a_long_plain_reply_flows_whole_and_has_a_cut_transcript(tmp_path):
    async with proxied(tmp_path, SMALL_LIMITS) as (upstream, proxy):
        upstream.reply("x" * MB)
        response = await proxy.post()

        assert await response.json() == completion("x" * MB)
        assert ((await proxy.record(response)).result, (await proxy.transcript(response)).cut) == ("ok", True)


async def test_a_long_conversation_keeps_its_latest_turns(tmp_path):
    turns = [{"role": "user", "content": f"{number} {'x' * 10_000}"} for number in range(50)]
    async with proxied(tmp_path, SMALL_LIMITS) as (_, proxy):
        transcript = await proxy.transcript(await proxy.post({"messages": turns}))

    assert (len(transcript.messages), transcript.question[:2], transcript.cut) == (10, "49", True)


async def test_an_upload_on_another_path_is_streamed_through_whatever_its_size(tmp_path):
    began, piece = asyncio.Event(), bytes(range(256)) * 4096

    async def receive(request):
        digest = hashlib.sha256()
        async for data in request.content.iter_any():
            began.set()
            digest.update(data)
        return web.Response(text=digest.hexdigest())

    async def upload():
        for _ in range(5):
            yield piece
            await began.wait()

    async with serve(receive) as url, local_proxy(tmp_path, url, SMALL_LIMITS) as proxy:
        response = await proxy.session.post(proxy.url + "/v1/files", data=upload())

        assert await response.text() == hashlib.sha256(piece * 5).hexdigest()
        assert proxy.records.exchanges == {}


async def test_a_slow_reader_holds_the_upstream_back_and_is_not_taken_for_its_silence(tmp_path):
    written, total = [0], 96

    async def flood(request):
        response = web.StreamResponse()
        await response.prepare(request)
        for written[0] in range(1, total + 1):
            await response.write(b"x" * MB)
        return response

    async with serve(flood) as url, local_proxy(tmp_path, url, "http.idle_timeout_seconds = 1") as proxy:
        response = await proxy.session.get(proxy.url + "/v1/files/large")
        await asyncio.sleep(1.5)
        assert written[0] < total / 2
        assert sum([len(piece) async for piece in response.content.iter_any()]) == total * MB


async def test_a_slow_reader_that_catches_up_gets_every_byte_in_order(tmp_path):
    pieces = [b"%07d," % number * (MB // 8 if number % 1000 == 0 else 1) for number in range(16_000)]

    async def flood(request):
        response = web.StreamResponse()
        await response.prepare(request)
        for piece in pieces:
            await response.write(piece)
        return response

    async with serve(flood) as url, local_proxy(tmp_path, url) as proxy:
        response = await proxy.session.get(proxy.url + "/v1/files/large")
        await asyncio.sleep(0.2)
        start = await response.content.readexactly(6 * MB)
        await asyncio.sleep(0.2)
        assert hashlib.sha256(start + await response.read()).digest() == hashlib.sha256(b"".join(pieces)).digest()


async def test_500_streams_are_open_at_once(tmp_path):
    first, *rest = chat_stream("Hello")
    all_open = asyncio.Event()
    async with proxied(tmp_path) as (upstream, proxy):
        for _ in range(500):
            upstream.stream([first, all_open, *rest])
        responses = await asyncio.gather(*(proxy.open() for _ in range(500)))
        all_open.set()

        assert {await response.read() for response in responses} == {b"".join([first, *rest])}
        await eventually(lambda: sum(record.final for record in proxy.records.exchanges.values()) == 500)


async def test_a_stream_is_not_cut_however_long_it_has_lasted(tmp_path, monkeypatch):
    loop, moved, pieces = asyncio.get_running_loop(), [0], chat_stream(*"abcdefgh")
    monkeypatch.setattr(loop, "time", lambda clock=loop.time: clock() + moved[0])
    turns = [asyncio.Event() for _ in pieces]
    async with proxied(tmp_path) as (upstream, proxy):
        upstream.stream([step for pair in zip(turns, pieces, strict=True) for step in pair])
        url, forever = proxy.url + "/v1/chat/completions", aiohttp.ClientTimeout()
        response = await proxy.session.post(url, json=question(), timeout=forever)
        for turn, piece in zip(turns, pieces, strict=True):
            for _ in range(4):
                moved[0] += 100
                await asyncio.sleep(0.002)
            turn.set()
            assert await response.content.readexactly(len(piece)) == piece
        assert (await proxy.record(response)).result == "ok"


async def test_a_silent_upstream_gets_a_504_or_breaks_the_stream(tmp_path):
    async with proxied(tmp_path, IMPATIENT) as (upstream, proxy):
        upstream.handle(lambda _: asyncio.Event().wait())
        upstream.stream([chat_stream()[0], asyncio.Event()])

        assert (await proxy.post()).status == 504
        with pytest.raises(aiohttp.ClientPayloadError):
            await proxy.post()
        await eventually(lambda: upstream.left == 2)
    assert [record.result for record in proxy.records.exchanges.values()] == ["upstream_error"] * 2


async def test_a_caller_who_stops_in_the_middle_of_a_request_is_not_waited_for(tmp_path):
    async with proxied(tmp_path, IMPATIENT) as (upstream, proxy):
        reader, writer = await asyncio.open_connection("127.0.0.1", int(proxy.url.rpartition(":")[2]))
        writer.write(raw_post(b"{}")[:-1])

        assert (await reader.readline()).startswith(b"HTTP/1.1 408")
        writer.close()
    assert upstream.seen == []


@pytest.mark.parametrize("said", [b"", b"POST /v1/chat", b"GET /v1/models HTTP/1.1\r\nHost: proxy\r\n\r\n"])
async def test_a_connection_that_falls_silent_is_closed(tmp_path, said):
    async with proxied(tmp_path, IMPATIENT) as (_, proxy), asyncio.timeout(30):
        assert (await raw_exchange(proxy.url, said)).startswith(b"HTTP/1.1 200") == said.endswith(b"\n")


async def test_a_head_without_an_end_is_refused_before_it_fills_the_memory(tmp_path):
    async with proxied(tmp_path) as (_, proxy):
        reply = await raw_exchange(proxy.url, (b"GET / HTTP/1.1\r\n" + b"X: %b\r\n" % (b"x" * 999) * 300)[: 2**18 + 1])

    assert reply.startswith(b"HTTP/1.1 400")


@pytest.mark.parametrize("step", [(Router, "route"), (Capture, "finish")], ids=["routing", "recording"])
async def test_other_callers_are_served_while_a_large_request_is_worked_on(tmp_path, monkeypatch, step):
    work, begun, release = getattr(*step), threading.Event(), threading.Event()

    def slow_the_first_time(*arguments):
        if not begun.is_set():
            begun.set()
            assert release.wait(5)
        return work(*arguments)

    monkeypatch.setattr(*step, slow_the_first_time)
    async with proxied(tmp_path) as (_, proxy):
        large = asyncio.create_task(proxy.post(question("x" * 3 * MB)))
        await eventually(begun.is_set)
        assert (await proxy.record(await proxy.post())).result == "ok"
        stopping = asyncio.create_task(proxy.server.stop())
        asyncio.get_running_loop().call_later(0.1, release.set)
        await stopping

        record = proxy.records.exchanges[(await large).headers["X-Splitvane-Id"]]
        assert len(transcript_in(record).caller_prompt) == 3 * MB
