"""Real providers' recorded traffic, through the real proxy."""

import json
import random

from tests.support.needs import data_rows
from tests.support.proxy import ADDED, local_proxy, transcript_in
from tests.support.upstream import mock_upstream

CACHE_FIELDS = ("cached_tokens", "cache_write_tokens")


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


def disagreements(row, record):
    failed = row["status"] != 200 or "error" in row["tags"]
    if record.result != ("upstream_error" if failed else "ok"):
        yield "result", record.result
    if "expect" not in row:
        return
    expect, transcript = row["expect"] | row.get("wire_differs", {}), transcript_in(record)
    calls = comparable((call["id"], call["name"], call["arguments"]) for call in expect["tool_calls"])
    cached = sum(getattr(record, name) or 0 for name in CACHE_FIELDS) if row["protocol"] == "messages" else 0
    answered = not (failed or calls or (expect["text"] == "" and "state_queued" in row["tags"]))
    pairs = {
        "id": (record.response_id, expect["id"] or None),
        "text": (transcript.answer, expect["text"]),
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
