"""Real providers' recorded traffic, through the real proxy."""

import base64
import json
import random
import re

from splitvane.pricing import Prices
from tests.support.needs import data_rows
from tests.support.proxy import ADDED, local_proxy, transcript_in
from tests.support.upstream import mock_upstream

CACHE_FIELDS = ("cached_tokens", "cache_write_tokens")
# Where the truth is not what the SDK reads: the tokens that were billed, and the answer without its commentary.
BETTER_THAN_THE_SDK = {
    "chat-gemini-acd2232b": {"output_tokens": 109 - 35},
    "chat-gemini-affaa4b6": {"output_tokens": 100 - 66},
    "chat-groq-66a294bb": {"input_tokens": 5003, "output_tokens": 359},
}
COMMENTARY = {"responses-deepseek-ba279545": "Based on the official Ruby website"}


def cut_at_random(body, chance):
    cuts = sorted(chance.randrange(len(body) + 1) for _ in range(12))
    pieces = [body[start:end] for start, end in zip([0, *cuts], [*cuts, len(body)], strict=True)]
    return [step for piece in pieces for step in (piece, 0)]


def without_addition(value):
    """A request with the arm's text taken out again, and with it any message or field that held nothing else."""
    if isinstance(value, dict):
        return {key: without_addition(each) for key, each in value.items() if each != ADDED}
    if isinstance(value, list):
        return [without_addition(each) for each in value if each != {"role": "system", "content": ADDED}]
    return value.removesuffix(f"\n\n{ADDED}") if isinstance(value, str) else value


def comparable(calls):
    def parsed(arguments):
        try:
            return json.loads(arguments)
        except (TypeError, ValueError):
            return arguments

    # The SDK reads Snowflake's empty `function_call` placeholder as a call. No client could run it.
    return [(call_id or "", name, parsed(arguments)) for call_id, name, arguments in calls if name]


def is_same_answer(answer, expected):
    """The SDKs leave reasoning in, and run separate passages together."""
    expected = re.sub(r"^<think>.*?(</think>\s*|$)", "", expected, flags=re.DOTALL)
    return answer.replace("\n\n", "") == expected.replace("\n\n", "")


def disagreements(row, record):
    failed = row["status"] != 200 or "error" in row["tags"]
    if record.result != ("upstream_error" if failed else "ok"):
        yield "result", record.result
    if "expect" not in row:
        return
    expect, transcript = row["expect"] | row.get("wire_differs", {}), transcript_in(record)
    expect |= BETTER_THAN_THE_SDK.get(row["id"], {})
    if row["id"] in COMMENTARY:
        expect["text"] = expect["text"][expect["text"].index(COMMENTARY[row["id"]]) :]
    calls = comparable((call["id"], call["name"], call["arguments"]) for call in expect["tool_calls"])
    if structured := [call["arguments"] for call in expect["tool_calls"] if call["name"] == "final_result"]:
        calls, expect["text"] = [], json.loads(structured[0]).get("response", structured[0])
    cached = sum(getattr(record, name) or 0 for name in CACHE_FIELDS) if row["protocol"] == "messages" else 0
    answered = not (failed or calls or (expect["text"] == "" and "state_queued" in row["tags"]))
    pairs = {
        "id": (record.response_id, expect["id"] or None),
        "text": (is_same_answer(transcript.answer, expect["text"]), True),
        "calls": (comparable((call.id, call.name, call.arguments) for call in transcript.tool_calls), calls),
        "input": (record.input_tokens and record.input_tokens - cached, expect["input_tokens"]),
        "output": (record.output_tokens, expect["output_tokens"]),
        "final": (record.final, answered and "finish_pause_turn" not in row["tags"]),
    }
    yield from ((name, *pair) for name, pair in pairs.items() if pair[0] != pair[1])


async def test_recordings_pass_byte_for_byte_change_only_in_the_prompt_and_read_as_the_sdks_read_them(tmp_path):
    rows, chance, faults = data_rows("traffic/recorded.jsonl.gz"), random.Random(3), []
    async with mock_upstream() as upstream, local_proxy(tmp_path, upstream.url) as proxy:
        for row in rows:
            body = row["body"].encode()
            headers = {"Content-Type": row["content_type"] or "application/octet-stream"}
            upstream.stream(cut_at_random(body, chance), status=row["status"], headers=headers)

            response = await proxy.post(json.dumps(row["request"]).encode(), path=row["path"])

            assert (response.status, await response.read()) == (row["status"], body), row["id"]
            assert response.headers["Content-Type"] == headers["Content-Type"]
            seen, record = upstream.seen[-1], await proxy.record(response)
            assert seen.target == row["path"]
            assert seen.body.count(ADDED.encode()) == 1, row["id"]
            emptied = {key: row["request"][key] for key in ("system", "instructions") if key in row["request"]}
            assert emptied | without_addition(seen.json) == row["request"], row["id"]
            assert record.protocol == row["protocol"]
            assert ADDED in transcript_in(record).prompt
            faults += [(row["id"], *fault) for fault in disagreements(row, record)]
    assert len(rows) == 280
    assert faults == []


def without_cloud_addition(sent, request):
    """Gemini and Converse take a prompt as a list of parts, and a request with none gets such a list."""
    sent = without_addition(sent)
    for key, added in (("system", [{}]), ("systemInstruction", {"parts": [{}]})):
        if sent.get(key) == added:
            sent = {name: value for name, value in sent.items() if name != key}
            sent |= {key: request[key]} if key in request else {}
    return sent


async def test_gemini_and_bedrock_recordings_pass_byte_for_byte_and_read_as_their_sdks_read_them(tmp_path):
    rows, chance, prices, unpriced = data_rows("traffic/clouds.jsonl.gz"), random.Random(4), Prices({}), set()
    async with mock_upstream() as upstream, local_proxy(tmp_path, upstream.url) as proxy:
        for row in rows:
            body = base64.b64decode(row["body_base64"]) if "body_base64" in row else row["body"].encode()
            path = row["path"].replace("<GOOGLE_CLOUD_LOCATION>", "global")
            headers = {"Content-Type": row["content_type"]}
            upstream.stream(cut_at_random(body, chance), status=row["status"], headers=headers)

            response = await proxy.post(json.dumps(row["request"]).encode(), path=path)

            assert await response.read() == body, row["id"]
            seen, record = upstream.seen[-1], await proxy.record(response)
            assert seen.body.count(ADDED.encode()) == ("cachedContent" not in row["request"]), row["id"]
            assert without_cloud_addition(seen.json, row["request"]) == row["request"], row["id"]
            assert record.protocol == row["protocol"]
            assert record.result == ("ok" if row["status"] == 200 else "upstream_error"), row["id"]
            if expect := row.get("expect"):
                transcript, calls = transcript_in(record), [call["name"] for call in expect["tool_calls"]]
                if "final_result" in calls:
                    assert record.final, row["id"]
                    assert transcript.answer, row["id"]
                else:
                    assert transcript.answer == expect["text"], row["id"]
                    assert [call.name for call in transcript.tool_calls] == calls, row["id"]
                    assert record.final == (not calls), row["id"]
                assert record.output_tokens == expect["output_tokens"], row["id"]
                assert not [turn for turn in transcript.messages if turn.role == "tool"], row["id"]
                if prices(record) is None:
                    unpriced.add((record.model, *record.billing.extras, *record.billing.terms))
    assert len(rows) == 135
    assert unpriced == {  # The price list has no such tier, model and tool.
        ("gemini-3-flash-preview", "service_tier"),
        ("moonshot.kimi-k2-thinking",),
        ("us.amazon.nova-2-lite-v1:0", "web_searches"),
    }
