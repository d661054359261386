"""The worker's budget of bytes: who waits, who is refused, and that every byte comes back."""

import asyncio
import gzip
import json
import pickle

import pytest
from aiohttp import web

from splitvane.protocols.apis import MODEL_APIS
from splitvane.protocols.codings import inflate
from splitvane.protocols.reading import ReplyReader
from splitvane.proxy import memory
from splitvane.transcript import zstd
from tests.support.needs import eventually
from tests.support.proxy import ADDED, EXPERIMENT, TESTER, proxied, question, raw_post
from tests.support.upstream import chat_stream, completion

MB = 2**20
SMALL_WORKER = "http.memory_mb = 512\n" + EXPERIMENT
LARGE = json.dumps(question("x" * 20 * MB)).encode()


async def fill(upstream, proxy, answered):
    """Two large requests that await their replies, which leaves no room for a third."""

    async def when_answered(_request):
        await answered.wait()
        return web.json_response(completion())

    for _ in range(2):
        upstream.handle(when_answered)
    held = [asyncio.create_task(proxy.post(LARGE)) for _ in range(2)]
    await eventually(lambda: len(upstream.seen) == 2)
    return held


@pytest.mark.parametrize("coding", [None, "zstd"])
async def test_past_the_budget_a_large_request_gets_a_503_and_a_small_one_is_served(tmp_path, monkeypatch, coding):
    monkeypatch.setattr(memory, "WAIT_SECONDS", 0.05)
    body, headers = (zstd.compress(LARGE), {"Content-Encoding": coding}) if coding else (LARGE, {})
    async with proxied(tmp_path, SMALL_WORKER) as (upstream, proxy):
        held = await fill(upstream, proxy, answered := asyncio.Event())
        refused = await proxy.post(body, path="/v1/messages", headers=headers)
        small = await proxy.post()
        answered.set()
        await asyncio.gather(*held)

    assert refused.status == 503
    assert refused.headers["Retry-After"] == "2"
    assert (await refused.json())["type"] == "error"
    assert small.status == 200
    assert proxy.records.counts["overloaded"] == 1


async def test_a_request_that_waits_is_served_once_there_is_room(tmp_path, monkeypatch):
    monkeypatch.setattr(memory, "WAIT_SECONDS", 60)
    async with proxied(tmp_path, SMALL_WORKER) as (upstream, proxy):
        held = await fill(upstream, proxy, answered := asyncio.Event())
        third = asyncio.create_task(proxy.post(LARGE))
        await eventually(lambda: proxy.server.budget.waiting)
        answered.set()

        assert [response.status for response in await asyncio.gather(*held, third)] == [200] * 3


async def test_every_byte_returns_to_the_budget_however_a_request_ends(tmp_path):
    async with proxied(tmp_path, SMALL_WORKER) as (upstream, proxy):
        budget = proxy.server.budget
        whole = budget.free_bytes
        await proxy.post(question("x" * MB))
        await proxy.post(gzip.compress(b" " * 33 * MB), headers={"Content-Encoding": "gzip"})
        await proxy.post(path="/v1/files")
        upstream.stream([*chat_stream(*["x" * 1000] * 100)[:-2], asyncio.Event()])
        async with proxy.open() as left_early:
            await left_early.content.readexactly(50_000)
        _, writer = await asyncio.open_connection("127.0.0.1", int(proxy.url.rpartition(":")[2]))
        writer.write(raw_post(LARGE)[:1000])
        await eventually(lambda: budget.free_bytes < whole - len(LARGE))
        writer.close()

        await eventually(lambda: budget.free_bytes == whole)


async def test_with_no_room_for_its_copy_a_reply_flows_whole_and_its_transcript_is_cut(tmp_path):
    pieces = chat_stream(*["x" * 1000] * 2000)
    async with proxied(tmp_path) as (upstream, proxy):
        budget = proxy.server.budget
        budget.free_bytes = budget.kept_for_small
        upstream.stream(pieces)
        response = await proxy.post()

        assert await response.read() == b"".join(pieces)
        assert (await proxy.record(response)).output_tokens == 5
        assert (await proxy.transcript(response)).cut


async def test_a_request_over_a_sixteenth_of_the_memory_is_refused_with_the_setting_to_raise(tmp_path):
    async with proxied(tmp_path, SMALL_WORKER) as (_, proxy):
        response = await proxy.post(b" " * 33 * MB)

    assert response.status == 413
    assert "32 MB (a sixteenth of http.memory_mb)" in await response.text()


async def test_a_body_that_the_helper_has_no_memory_to_parse_is_relayed_as_it_came(tmp_path):
    dense = json.dumps(question(extra=[])).encode().replace(b"[]", b"[%b0]" % (b"0," * 8_000_000))
    async with proxied(tmp_path, SMALL_WORKER) as (upstream, proxy):
        await proxy.post(dense, headers=TESTER)
        await proxy.post(question("," * MB), headers=TESTER)

    assert upstream.seen[0].body == dense
    assert proxy.records.counts["unparsed"] == 1
    assert ADDED in upstream.seen[1].prompt


@pytest.mark.parametrize("coding", [None, "gzip"])
async def test_a_huge_request_and_reply_get_their_arm_facts_and_transcript(tmp_path, coding):
    pack, headers = (gzip.compress, {"Content-Encoding": coding}) if coding else (bytes, {})
    async with proxied(tmp_path) as (upstream, proxy):
        upstream.reply(pack(json.dumps(completion("y" * 5 * MB)).encode()), headers=headers)
        response = await proxy.post(pack(json.dumps(question("x" * 5 * MB)).encode()), headers=TESTER | headers)
        record, transcript = await proxy.record(response), await proxy.transcript(response)

    assert upstream.seen[0].prompt.endswith(ADDED)
    assert (record.result, record.output_tokens) == ("ok", 5)
    assert (len(transcript.caller_prompt), len(transcript.answer)) == (5 * MB, 5 * MB)


def test_gzip_in_many_members_is_read_whole():
    assert inflate(gzip.compress(b"ab") * 100_000, "gzip", MB) == b"ab" * 100_000


@pytest.mark.parametrize("api", MODEL_APIS.values(), ids=MODEL_APIS)
def test_every_adapter_can_go_to_the_helper_process(api):
    copied, _ = pickle.loads(pickle.dumps((api, ReplyReader(api.reply(), "gzip"))))

    assert copied.name == api.name
