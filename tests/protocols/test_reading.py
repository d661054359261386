import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from splitvane.plan import Agent
from splitvane.protocols.agent import AgentApi
from splitvane.protocols.chat import CHAT, transcript_of
from splitvane.protocols.converse import CONVERSE
from splitvane.protocols.gemini import GEMINI
from splitvane.protocols.messages import MESSAGES
from splitvane.protocols.reading import ReplyReader
from splitvane.protocols.responses import RESPONSES
from splitvane.transcript import Message, Source, Tool, ToolCall, Transcript, pack
from tests.support.replies import converse, frame, gemini
from tests.support.upstream import chat_stream, chunk, completion, sse


def read_exchange(api, request, reply):
    reading = ReplyReader(api.reply())
    reading.feed(reply)
    reading.end()
    return reading.transcript(api, request), reading.reply


def read(api, reply, request=None):
    body = b"".join(reply) if isinstance(reply, list) else json.dumps(reply).encode()
    return read_exchange(api, json.dumps(request or {"messages": []}).encode(), body)


def piece(arguments, name=None, **call):
    return chunk(tool_calls=[call | {"function": {"name": name, "arguments": arguments}}])


def test_parallel_calls_streamed_in_pieces_come_out_whole():
    starts = [piece("", f"f{n}", index=n, id=f"c{n}") for n in range(3)]
    halves = [piece(half, index=n) for n in range(3) for half in ('{"n":', f"{n}}}")]

    transcript, reply = read(CHAT, sse(*starts, *halves[::2], *halves[1::2], chunk("tool_calls"), "[DONE]"))

    assert transcript.tool_calls == tuple(ToolCall(f"f{n}", f'{{"n":{n}}}', f"c{n}") for n in range(3))
    assert (reply.ok, reply.final) == (True, False)


@pytest.mark.parametrize("index", [{"index": 0}, {}])
@pytest.mark.parametrize("ids", [("a", "b"), ("", "")])
def test_two_whole_calls_are_two_though_their_index_is_the_same(index, ids):
    calls = [piece(f'{{"n": {n}}}', "look", id=call_id, **index) for n, call_id in enumerate(ids)]

    transcript, reply = read(CHAT, sse(*calls, chunk("stop"), "[DONE]"))

    assert [call.arguments for call in transcript.tool_calls] == ['{"n": 0}', '{"n": 1}']
    assert not reply.final


def test_a_call_that_repeats_its_id_and_name_is_one():
    pieces = [piece(half, "look", index=0, id="a") for half in ('{"n"', ": 1}")]

    assert read(CHAT, sse(*pieces, "[DONE]"))[0].tool_calls == (ToolCall("look", '{"n": 1}', "a"),)


@pytest.mark.parametrize("line_end", [b"\n", b"\r\n"])
@pytest.mark.parametrize("space", [b"data: ", b"data:"])
def test_a_stream_reads_the_same_cut_at_every_byte(line_end, space):
    stream = b"".join(chat_stream("磁盘", "\u2028已满")).replace(b"\n", line_end).replace(b"data: ", space)

    for cut in range(len(stream)):
        reading = ReplyReader(CHAT.reply())
        reading.feed(stream[:cut])
        reading.feed(stream[cut:])
        reading.end()
        assert reading.transcript(CHAT, b'{"messages":[]}') == Transcript("磁盘\u2028已满", finish_reason="stop")


def test_usage_is_the_last_that_was_sent_with_its_cached_and_reasoning_parts():
    details = {"prompt_tokens_details": {"cached_tokens": 64}, "completion_tokens_details": {"reasoning_tokens": 7}}
    early = chunk(content="a") | {"usage": {"prompt_tokens": 100, "completion_tokens": 1}}
    last = {"choices": [], "usage": {"prompt_tokens": 100, "completion_tokens": 9, "cost": 0.002} | details}

    reply = read(CHAT, sse(early, chunk("stop"), last, "[DONE]"))[1]

    assert (
        reply.usage.input_tokens,
        reply.usage.cached_tokens,
        reply.usage.output_tokens,
        reply.usage.reasoning_tokens,
    ) == (100, 64, 9, 7)
    assert reply.usage.cost_usd == 0.002


@pytest.mark.parametrize("count", [None, "12", -1, 1.5, 2**70, True, [3]])
def test_a_count_that_is_absent_or_absurd_is_unknown(count):
    reply = read(CHAT, completion(usage={"prompt_tokens": count, "completion_tokens": 3.0}))[1]

    assert (reply.usage.input_tokens, reply.usage.output_tokens, reply.final) == (None, 3, True)


START = {
    "type": "message_start",
    "message": {"id": "m", "content": [], "usage": {"input_tokens": 5, "output_tokens": 1}},
}
TEXT = {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": "Hi"}}
DELTA = {"type": "response.output_text.delta", "delta": "Hi"}


@pytest.mark.parametrize(
    ("api", "events"),
    [
        (CHAT, [chunk(content="Hi")]),
        (CHAT, [chunk(content="Hi"), {"error": {"message": "Overloaded"}}, "[DONE]"]),
        (RESPONSES, [DELTA]),
        (RESPONSES, [DELTA, {"type": "error", "code": "server_error"}]),
        (RESPONSES, [DELTA, {"type": "response.failed", "response": {"status": "failed"}}]),
        (MESSAGES, [START, TEXT]),
        (MESSAGES, [START, TEXT, {"type": "error", "error": {"type": "overloaded_error"}}]),
    ],
)
def test_a_stream_that_fails_or_stops_early_is_not_ok(api, events):
    transcript, reply = read(api, sse(*events))

    assert (transcript.answer, reply.ok, reply.final, reply.usage.output_tokens) == ("Hi", False, False, None)


def test_messages_input_includes_the_cache_and_later_counts_overwrite_earlier():
    usage = {
        "input_tokens": None,
        "cache_read_input_tokens": 100,
        "cache_creation_input_tokens": 20,
        "output_tokens": 9,
    }
    ending = {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": usage}

    reply = read(MESSAGES, sse(START, TEXT, ending, {"type": "message_stop"}))[1]

    assert (
        reply.usage.input_tokens,
        reply.usage.cached_tokens,
        reply.usage.cache_write_tokens,
        reply.usage.output_tokens,
    ) == (125, 100, 20, 9)
    assert reply.final


SCHEMA = {"type": "object"}
CONVERSATIONS = {
    CHAT: {
        "tools": [{"type": "function", "function": {"name": "df", "parameters": SCHEMA}}],
        "messages": [
            {"role": "system", "content": "Help."},
            {"role": "user", "content": [{"type": "text", "text": "Disk?"}]},
            {"role": "assistant", "tool_calls": [{"id": "c", "function": {"name": "df", "arguments": "{}"}}]},
            {"role": "tool", "tool_call_id": "c", "content": "91%"},
        ],
    },
    RESPONSES: {
        "tools": [{"type": "function", "name": "df", "parameters": SCHEMA}],
        "instructions": "Help.",
        "input": [
            {"role": "user", "content": [{"type": "input_text", "text": "Disk?"}]},
            {"type": "reasoning", "summary": []},
            {"type": "function_call", "id": "fc_1", "call_id": "c", "name": "df", "arguments": "{}"},
            {"type": "function_call_output", "call_id": "c", "output": "91%"},
        ],
    },
    MESSAGES: {
        "tools": [{"name": "df", "input_schema": SCHEMA}],
        "system": "Help.",
        "messages": [
            {"role": "user", "content": "Disk?"},
            {"role": "assistant", "content": [{"type": "tool_use", "id": "c", "name": "df", "input": {}}]},
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c", "content": "91%"}]},
        ],
    },
    CONVERSE: {
        "toolConfig": {"tools": [{"toolSpec": {"name": "df", "inputSchema": {"json": SCHEMA}}}, {"cachePoint": {}}]},
        "system": [{"guardContent": {"text": {"text": "Help."}}}],
        "messages": [
            {"role": "user", "content": [{"text": "Disk?"}, {"cachePoint": {}}]},
            {"role": "assistant", "content": [{"toolUse": {"toolUseId": "c", "name": "df", "input": {}}}]},
            {"role": "user", "content": [{"toolResult": {"toolUseId": "c", "content": [{"text": "91%"}]}}]},
        ],
    },
}
# As Google's own examples write it: in snake case, and with one object in place of a list.
TERSE_GEMINI = {
    "system_instruction": {"parts": {"text": "Help."}},
    "tools": [{"function_declarations": [{"name": "df", "parameters": {"type": "OBJECT", "nullable": True}}]}],
    "contents": [
        {"parts": {"text": "Disk?"}},
        {"role": "model", "parts": [{"text": "Hm.", "thought": True}, {"function_call": {"name": "df", "id": "1"}}]},
        {"role": "function", "parts": [{"function_response": {"name": "df", "response": {"error": "Gone."}}}]},
    ],
}


def test_a_gemini_request_is_read_in_each_spelling_that_the_api_takes():
    assert read(GEMINI, {}, TERSE_GEMINI)[0] == Transcript(
        messages=(
            Message("user", "Disk?"),
            Message("assistant", "", (ToolCall("df", "{}", "df", '{"error":"Gone."}', failed=True),)),
        ),
        prompt="Help.",
        tools=(Tool("df", "", {"type": ["object", "null"], "nullable": True}),),
    )


@pytest.mark.parametrize("api", CONVERSATIONS, ids=lambda api: api.name)
def test_one_conversation_reads_the_same_in_every_api(api):
    assert read(api, {}, CONVERSATIONS[api])[0] == Transcript(
        messages=(Message("user", "Disk?"), Message("assistant", "", (ToolCall("df", "{}", "c", "91%"),))),
        prompt="Help.",
        tools=(Tool("df", "", SCHEMA),),
    )


def test_results_find_their_calls_though_all_ids_are_alike():
    def calls(*names):
        return {"role": "assistant", "tool_calls": [{"id": "", "function": {"name": name}} for name in names]}

    def result(said):
        return {"role": "tool", "tool_call_id": "", "content": said}

    transcript = transcript_of([calls("dropped"), calls("a", "b"), result("1"), result("2"), result("3")], "Done.")

    assert [(call.name, call.result) for call in transcript.calls_made] == [("dropped", None), ("a", "1"), ("b", "2")]
    assert transcript.messages[-1] == Message("tool", "3")


def test_what_the_proxy_cannot_see_is_marked():
    image = {"messages": [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": "data:..."}}]}]}
    held = {
        "previous_response_id": "resp_1",
        "input": [{"type": "function_call_output", "call_id": "c", "output": "4"}],
    }

    assert read(CHAT, completion(), image)[0].unseen
    assert read(RESPONSES, {"output": [{"type": "web_search_call"}]})[0].unseen
    later_turn = read(RESPONSES, {"output": []}, held)[0]
    assert (later_turn.continues, later_turn.messages) == ("resp_1", (Message("tool", "4"),))


def test_a_text_document_is_a_source():
    document = {"type": "document", "title": "Terms", "source": {"type": "text", "data": "30 days"}}

    transcript = read(MESSAGES, {}, {"messages": [{"role": "user", "content": [document]}]})[0]

    assert (transcript.sources, transcript.unseen) == ((Source("30 days", "Terms"),), False)


def keys_and_leaves(value):
    if isinstance(value, dict | list):
        for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
            yield value, key
            yield from keys_and_leaves(inner)


REPLIES = {
    CHAT: [completion(tool_calls=[("f", {})]), chunk(content="a"), piece("{", "f", index=0, id="c"), chunk("stop")],
    RESPONSES: [
        {"status": "completed", "output": CONVERSATIONS[RESPONSES]["input"], "usage": {"input_tokens": 1}},
        DELTA,
        {"type": "response.output_item.done", "item": {"type": "message", "content": [{"type": "output_text"}]}},
        {"type": "response.completed", "response": {"id": "r", "incomplete_details": {"reason": "x"}}},
    ],
    MESSAGES: [
        START["message"] | {"content": [{"type": "tool_use", "name": "f", "input": {}}], "stop_reason": "x"},
        START,
        TEXT,
        {"type": "content_block_start", "index": 1, "content_block": {"type": "tool_use"}},
        {"type": "message_delta", "usage": {"iterations": [{"type": "compaction", "model": "m", "input_tokens": 1}]}},
    ],
    GEMINI: [
        gemini({"functionCall": {"name": "f"}}, candidate={"groundingMetadata": {"webSearchQueries": ["a"]}}),
        gemini({"text": "a"}, usageMetadata={"promptTokenCount": 1, "promptTokensDetails": [{"modality": "AUDIO"}]}),
    ],
    CONVERSE: [
        converse({"citationsContent": {"content": [{"text": "a"}]}}, {"toolUse": {"name": "f"}}),
        {"contentBlockIndex": 0, "start": {"toolUse": {"name": "f"}}, "delta": {"toolUse": {"input": "{"}}},
    ],
}
REQUESTS = CONVERSATIONS | {GEMINI: TERSE_GEMINI}
AGENT = AgentApi(Agent("/", "choices[0].message.content", "length(messages)", tool_calls="choices", sources="usage"))


@pytest.mark.parametrize("api", [*REPLIES, AGENT], ids=lambda api: api.name)
@given(
    st.sampled_from([None, True, -1, 1e300, 10**30, "", "\ud83d", [], [None], [[]], {}, {"type": []}, [{"type": {}}]])
)
def test_a_value_of_any_type_in_any_place_never_stops_the_reading(api, odd):
    both = json.loads(json.dumps([REQUESTS.get(api, CONVERSATIONS[CHAT]), *REPLIES.get(api, REPLIES[CHAT])]))
    for holder, key in list(keys_and_leaves(both)):
        holder[key], original = odd, holder[key]
        request, whole, *events = (json.dumps(each).encode() for each in both)
        holder[key] = original

        stream = [b"data: %b\n\n" % event for event in events]
        if api is CONVERSE:
            stream = [frame(f"contentBlock{kind}", json.loads(events[0])) for kind in ("Start", "Delta")]
        for reply in (whole, b"".join(stream)):
            assert pack(read_exchange(api, request, reply)[0])


@pytest.mark.parametrize("number", [b"1e999", b"-Infinity", b"NaN"])
def test_a_number_that_only_lenient_readers_take_hides_nothing_beside_it(number):
    def with_number(document):
        return json.dumps(document | {"logprob": 0.125}).encode().replace(b"0.125", number)

    request = with_number({"messages": [{"role": "user", "content": "Hi"}]})
    transcript, reply = read_exchange(CHAT, request, with_number(completion("Hello.")))

    assert (reply.final, reply.usage.input_tokens) == (True, 12)
    assert (transcript.question, transcript.answer, transcript.cut) == ("Hi", "Hello.", False)
