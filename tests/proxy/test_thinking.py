import gzip
import json

import pytest

from tests.support.proxy import ADDED, proxied

THINKING = {"type": "thinking", "thinking": "Hm.", "signature": "abc"}
SAID = {"type": "text", "text": "Hello."}
USER = {"role": "user", "content": "Hi"}
REPLY = {"id": "msg_1", "content": [SAID], "stop_reason": "end_turn"}
STALE = "messages.1.content.0: Invalid `signature` in `thinking` block. The block is bound to a different conversation."


def conversation(*answers):
    turns = [turn for blocks in answers for turn in (USER, {"role": "assistant", "content": blocks})]
    return {"model": "m", "max_tokens": 9, "thinking": {"type": "adaptive"}, "messages": [*turns, USER]}


def refusal(message):
    return json.dumps({"type": "error", "error": {"type": "invalid_request_error", "message": message}}).encode()


@pytest.mark.parametrize("squeezed", [False, True])
async def test_a_conversation_with_stale_thinking_is_sent_once_more_without_it(tmp_path, squeezed):
    body, headers = (gzip.compress(refusal(STALE)), {"Content-Encoding": "gzip"}) if squeezed else (refusal(STALE), {})
    async with proxied(tmp_path) as (upstream, proxy):
        upstream.reply(body, status=400, headers=headers)
        upstream.reply(REPLY)
        request = conversation([THINKING, SAID], [{"type": "redacted_thinking", "data": "x"}])
        response = await proxy.post(request, path="/v1/messages")
        record = await proxy.record(response)

    assert (await response.json(), record.result, len(proxy.records.exchanges)) == (REPLY, "ok", 1)
    turns = [USER, {"role": "assistant", "content": [SAID]}, USER, USER]
    assert upstream.seen[1].json == request | {"system": ADDED, "messages": turns}
    assert proxy.records.counts == {"thinking_retry": 1}


@pytest.mark.parametrize(
    ("blocks", "message", "calls"),
    [([THINKING, SAID], STALE, 2), ([THINKING, SAID], "max_tokens is too small for thinking", 1), ([SAID], STALE, 1)],
)
async def test_any_other_400_and_a_second_one_reach_the_caller(tmp_path, blocks, message, calls):
    async with proxied(tmp_path) as (upstream, proxy):
        for _ in range(3):
            upstream.reply(refusal(message), status=400)
        response = await proxy.post(conversation(blocks), path="/v1/messages")

    assert (response.status, await response.read(), len(upstream.seen)) == (400, refusal(message), calls)
