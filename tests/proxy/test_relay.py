"""What crosses the proxy, what is recorded of it, and what happens when either side fails."""

import asyncio
import gzip
import json
import zlib

import aiohttp
import brotli
import pytest
from aiohttp import web
from multidict import CIMultiDict
from yarl import URL

from splitvane.proxy.access import Refusal
from splitvane.transcript import zstd
from tests.support.needs import eventually
from tests.support.proxy import ADDED, EXPERIMENT, TESTER, local_proxy, proxied, question, raw_exchange, raw_post
from tests.support.upstream import chat_stream, chunk, completion, mock_upstream, sse

CODINGS = {"gzip": gzip.compress, "deflate": zlib.compress, "br": brotli.compress, "zstd": zstd.compress}
UNSAMPLED = "transcripts.sample = 0.0\n" + EXPERIMENT
BODY = json.dumps(question()).encode()


async def test_a_plain_exchange_is_recorded_with_its_facts(tmp_path):
    async with proxied(tmp_path) as (upstream, proxy):
        upstream.reply("It is 91% full.")
        named = {"X-Splitvane-Task": "t-1", "X-Splitvane-Segment": "eu", "X-Splitvane-Release": "1.5"}
        response = await proxy.post(headers=TESTER | named)
        record, transcript = await proxy.record(response), await proxy.transcript(response)

    assert (record.result, record.status, record.final, record.finish_reason) == ("ok", 200, True, "stop")
    assert (record.task, record.segment, record.model, record.response_id) == ("t-1", "eu", "mock", "chatcmpl-1")
    assert record.release == "1.5"
    assert (record.input_tokens, record.output_tokens, record.tool_calls, record.answer_chars) == (12, 5, 0, 15)
    assert record.latency_seconds > 0
    assert (transcript.question, transcript.answer) == ("Hi", "It is 91% full.")
    assert (transcript.caller_prompt, transcript.prompt) == ("You are helpful.", f"You are helpful.\n\n{ADDED}")


async def test_each_piece_of_a_stream_is_passed_on_before_the_next_is_made(tmp_path):
    opening, word, *rest = chat_stream("Hello", " there")
    thought, read = asyncio.Event(), asyncio.Event()
    async with proxied(tmp_path) as (upstream, proxy):
        upstream.stream([opening, thought, 0.05, word, read, 0.05, *rest])
        async with proxy.open(question(stream=True)) as response:
            assert await response.content.readexactly(len(opening)) == opening
            thought.set()
            assert await response.content.readexactly(len(word)) == word
            read.set()
            assert await response.content.read() == b"".join(rest)
        record = await proxy.record(response)

    assert "stream_options" not in upstream.seen[0].json
    # The chunk that names only the role is not a token.
    assert 0.04 < record.first_token_seconds < record.latency_seconds - 0.04


@pytest.mark.parametrize("calls", [0, 2])
async def test_an_unsampled_stream_has_all_its_facts_and_no_transcript(tmp_path, calls):
    asked = [chunk(tool_calls=[{"index": n, "id": f"c{n}", "function": {"name": "f"}}]) for n in range(calls)]
    words = [chunk(content="word ")] * 500
    async with proxied(tmp_path, UNSAMPLED) as (upstream, proxy):
        upstream.stream(sse(*words, *asked, *words, chunk("stop"), "[DONE]"))
        record = await proxy.record(await proxy.post())

    assert (record.final, record.tool_calls, record.answer_chars) == (not calls, calls, None if calls else 5000)
    assert (record.transcript, record.input_tokens, record.output_tokens) == (None, None, None)


async def test_a_reset_in_a_stream_breaks_the_callers_connection_after_what_had_come(tmp_path):
    sent, arrived = b"".join(chat_stream("Hello")[:2]), asyncio.Event()
    async with proxied(tmp_path) as (upstream, proxy):
        upstream.stream([sent, arrived], reset=True)
        async with proxy.open() as response:
            assert await response.content.readexactly(len(sent)) == sent
            arrived.set()
            with pytest.raises(aiohttp.ClientPayloadError):
                await response.content.readany()
        record = await proxy.record(response)

    assert (record.result, record.status, record.final, len(upstream.seen)) == ("upstream_error", 200, False, 1)


async def test_an_http_1_0_caller_gets_a_whole_stream_or_else_a_reset(tmp_path):
    pieces = chat_stream("Hello")
    async with proxied(tmp_path) as (upstream, proxy):
        upstream.stream([pieces[0], 0.02, *pieces[1:]])
        upstream.stream([pieces[0], 0.02], reset=True)

        assert (await raw_exchange(proxy.url, raw_post(BODY, version=b"1.0"))).endswith(b"".join(pieces))
        with pytest.raises(ConnectionResetError):
            await raw_exchange(proxy.url, raw_post(BODY, version=b"1.0"))


@pytest.mark.parametrize("ending", [[], [{"error": {"message": "Overloaded"}}, "[DONE]"]])
async def test_a_stream_that_ends_early_or_in_an_error_is_relayed_as_it_came_and_is_a_failure(tmp_path, ending):
    pieces = sse(chunk(content="Hel"), *ending)
    async with proxied(tmp_path, UNSAMPLED) as (upstream, proxy):
        upstream.stream(pieces)
        response = await proxy.post()
        record = await proxy.record(response)

    assert await response.read() == b"".join(pieces)
    assert (record.result, record.final, record.answer_chars) == ("upstream_error", False, None)


@pytest.mark.parametrize(("sent", "result"), [(None, "cancelled"), (0, "cancelled"), (2, "cancelled"), (4, "ok")])
async def test_a_caller_who_leaves_closes_the_upstream_and_is_no_error(tmp_path, sent, result):
    never, pieces = asyncio.Event(), chat_stream("Hello")[:sent]
    async with proxied(tmp_path) as (upstream, proxy):
        upstream.handle(lambda _: never.wait()) if sent is None else upstream.stream([*pieces, never])
        reader, writer = await asyncio.open_connection("127.0.0.1", URL(proxy.url).port)
        writer.write(raw_post(BODY))
        await eventually(lambda: upstream.seen)
        if sent is not None:
            await reader.readuntil(pieces[-1] if pieces else b"\r\n\r\n")
        writer.close()

        await eventually(lambda: upstream.left)
        record = await proxy.record()
    assert (record.result, record.final) == (result, result == "ok")


@pytest.mark.parametrize("status", [429, 500, 400, 302])
async def test_a_refusal_arrives_unchanged_after_one_call(tmp_path, status):
    body, headers = b'{"error": {"code": 7}}', {"Retry-After": "7", "x-request-id": "r1", "Location": "/elsewhere"}
    async with proxied(tmp_path) as (upstream, proxy):
        upstream.reply(body, status=status, headers=headers)
        response = await proxy.post()
        record = await proxy.record(response)

    assert (response.status, await response.read(), len(upstream.seen)) == (status, body, 1)
    assert {name: response.headers[name] for name in headers} == headers
    assert (record.result, record.status) == ("upstream_error", status)


@pytest.mark.parametrize("body", [b"<html>Sign in</html>", b'{"error": {"code": 1}}', b""])
async def test_a_200_that_holds_no_reply_is_a_failure(tmp_path, body):
    async with proxied(tmp_path) as (upstream, proxy):
        upstream.reply(body)
        response = await proxy.post()

        assert (await response.read(), (await proxy.record(response)).result) == (body, "upstream_error")


async def test_unknown_fields_and_huge_integers_cross_both_ways(tmp_path):
    odd = {"x_new": {"deep": [{"seed": 2**70, "half": "\ud83d"}]}}
    request, reply = question(**odd), json.dumps(completion("cut \ud83d") | odd, indent=3).encode()
    request["messages"][0] |= odd
    async with proxied(tmp_path) as (upstream, proxy):
        upstream.reply(reply)
        response = await proxy.post(json.dumps(request).encode())
        assert (await proxy.transcript(response)).answer == "cut \ufffd"

    request["messages"][0]["content"] += f"\n\n{ADDED}"
    assert (upstream.seen[0].json, await response.read()) == (request, reply)


@pytest.mark.parametrize("coding", CODINGS)
async def test_compressed_bodies_are_read_and_their_headers_describe_the_bytes_sent(tmp_path, coding):
    squeeze, described = CODINGS[coding], {"Content-Encoding": coding}
    body = squeeze(BODY)  # Only once, as gzip writes the time into it.
    plain, stream = squeeze(json.dumps(completion()).encode()), squeeze(b"".join(chat_stream("Hello.")))
    async with proxied(tmp_path) as (upstream, proxy):
        upstream.reply(plain, headers=described)
        upstream.stream([stream[:20], 0.01, stream[20:]], headers=described)
        changed = await proxy.post(body, headers=TESTER | described)
        unchanged = await proxy.post(body, headers=described)

        for response, sent in ((changed, plain), (unchanged, stream)):
            assert (await response.read(), response.headers["Content-Encoding"]) == (sent, coding)
            assert (await proxy.record(response)).output_tokens == 5
    assert changed.content_length == len(plain)
    assert ADDED in upstream.seen[0].prompt
    assert "Content-Encoding" not in upstream.seen[0].headers
    assert (upstream.seen[1].body, upstream.seen[1].headers["Content-Encoding"]) == (body, coding)


async def test_a_reply_in_an_unknown_coding_flows_and_is_neither_an_error_nor_an_answer(tmp_path):
    async with proxied(tmp_path) as (upstream, proxy):
        upstream.reply(b"\x01\x02", headers={"Content-Encoding": "lzma"})
        response = await proxy.post()
        record = await proxy.record(response)

    assert (await response.read(), record.result, record.final, record.tool_calls) == (b"\x01\x02", "ok", False, None)


async def test_headers_and_urls_cross_as_they_are_but_for_the_hop_and_our_own(tmp_path):
    kept = [("X-Many", "1"), ("X-Many", "2"), ("Authorization", "Bearer k"), ("X-Long", "x" * 20_000)]
    dropped = [("Connection", "X-Hop"), ("X-Hop", "1"), ("X-Splitvane-Key", "k"), ("x-splitvane-arm", "forged")]
    target = "/v1/files/%7e%2F?a=%2F&b=+%20&a"
    async with proxied(tmp_path) as (upstream, proxy):
        upstream.handle(lambda _: asyncio.sleep(0, web.Response(headers=CIMultiDict([*kept, ("Keep-Alive", "5")]))))
        response = await proxy.session.get(URL(proxy.url + target, encoded=True), headers=kept + dropped)

    assert upstream.seen[0].target == target
    assert list(upstream.seen[0].headers.items())[1:] == kept
    assert [pair for pair in response.headers.items() if pair[0] not in ("Date", "Server", "Content-Length")] == kept


@pytest.mark.parametrize("body", [b"", b'{"messages":[]}', b"x" * 3_000_000], ids=["empty", "small", "large"])
async def test_a_model_request_arrives_with_its_own_headers_and_no_others_but_the_id(tmp_path, body):
    kept = [("X-Many", "1"), ("Test", "2"), ("x-many", "3"), ("X-Many", "4"), ("Content-Length", str(len(body)))]
    head = "".join(f"{name}: {value}\r\n" for name, value in [("TE", "trailers"), *kept[:-1]]).encode()
    async with proxied(tmp_path, "") as (upstream, proxy):
        await raw_exchange(proxy.url, raw_post(body, head))

    host, *others, (last, _) = upstream.seen[0].headers.items()
    assert (host, others, last) == (("Host", upstream.url.removeprefix("http://")), kept, "X-Splitvane-Id")
    assert upstream.seen[0].body == body


async def test_a_head_request_keeps_the_length_of_the_body_that_it_lacks(tmp_path):
    async with proxied(tmp_path) as (upstream, proxy):
        upstream.reply(b"12345")
        response = await proxy.session.head(proxy.url + "/v1/models")

    assert (response.status, response.content_length) == (200, 5)


async def test_a_cookie_goes_to_its_caller_and_to_no_other(tmp_path):
    async with (
        mock_upstream() as upstream,
        local_proxy(tmp_path, upstream.url.replace("127.0.0.1", "localhost")) as proxy,
    ):
        upstream.reply("Hello.", headers={"Set-Cookie": "session=ada"})
        first, _ = await proxy.post(), await proxy.post(headers={"X-User-Id": "bob"})

    assert first.headers["Set-Cookie"] == "session=ada"
    assert "Cookie" not in upstream.seen[1].headers


async def test_clients_that_wait_to_be_invited_or_offer_http_2_are_served(tmp_path):
    async with proxied(tmp_path) as (upstream, proxy):
        invited = await proxy.session.post(proxy.url + "/v1/chat/completions", data=BODY, expect100=True)
        java = {"Connection": "Upgrade, HTTP2-Settings", "Upgrade": "h2c", "HTTP2-Settings": "AAEAAEAA"}
        offered = await proxy.post(BODY, headers=java)

    assert (invited.status, offered.status, [seen.body for seen in upstream.seen]) == (200, 200, [BODY, BODY])


async def test_the_proxys_own_errors_are_in_the_callers_protocol(tmp_path):
    async with proxied(tmp_path, admit=lambda _: Refusal(401, "No key.")) as (upstream, proxy):
        chat, messages = await proxy.post(), await proxy.post(path="/v1/messages")

    assert (chat.status, messages.status, upstream.seen) == (401, 401, [])
    assert (await chat.json())["error"]["message"] == "splitvane: No key."
    assert await messages.json() == {
        "type": "error",
        "error": {"type": "authentication_error", "message": "splitvane: No key."},
    }


async def test_stopping_lets_an_open_stream_finish_and_records_it(tmp_path):
    first, *rest = chat_stream("Hello")
    go_on = asyncio.Event()
    async with proxied(tmp_path) as (upstream, proxy):
        upstream.stream([first, go_on, *rest])
        async with proxy.open() as response:
            stopping = asyncio.create_task(proxy.server.stop())
            await asyncio.sleep(0.1)
            go_on.set()
            assert await response.read() == b"".join([first, *rest])
        await stopping
        assert [record.result for record in proxy.records.exchanges.values()] == ["ok"]


async def test_a_stream_that_outlasts_the_shutdown_is_broken_off_and_recorded(tmp_path):
    async with proxied(tmp_path, "http.shutdown_seconds = 0.1") as (upstream, proxy):
        upstream.stream([chat_stream()[0], asyncio.Event()])
        async with proxy.open() as response:
            await proxy.server.stop()
            with pytest.raises(aiohttp.ClientPayloadError):
                await response.read()
        assert [record.result for record in proxy.records.exchanges.values()] == ["cancelled"]


@pytest.mark.parametrize("part", ["chat.ChatReply.read_event", "chat.Chat.history", "chat.Chat.prompt"])
async def test_a_fault_in_our_own_reading_neither_fails_the_request_nor_loses_its_record(tmp_path, monkeypatch, part):
    monkeypatch.setattr(f"splitvane.protocols.{part}", lambda *_, **__: 1 / 0)
    first, *rest = chat_stream("Hello")
    async with proxied(tmp_path) as (upstream, proxy):
        upstream.stream([first, 0.01, *rest])
        response = await proxy.post()

        assert (await response.read(), (await proxy.record(response)).result) == (b"".join([first, *rest]), "ok")
