"""What is the answer, and when it has come, in every API."""

import base64
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from splitvane.protocols.chat import CHAT
from splitvane.protocols.converse import CONVERSE
from splitvane.protocols.frames import FrameReader
from splitvane.protocols.gemini import GEMINI
from splitvane.protocols.messages import MESSAGES
from splitvane.protocols.responses import RESPONSES
from splitvane.transcript import CUT_SHORT, FILTERED, ToolCall
from tests.support.replies import converse, converse_stream, frame, gemini, message, read, response, said, text
from tests.support.upstream import chat_stream, completion, sse

ANSWER = "The disk is 71% full."
IN_EVERY_API = {
    "chat": lambda words: (CHAT, completion(words)),
    "chat stream": lambda words: (CHAT, chat_stream(*words)),
    "responses": lambda words: (RESPONSES, response(said(words))),
    "messages": lambda words: (MESSAGES, message(text(words))),
    "gemini": lambda words: (GEMINI, gemini({"text": words})),
    "gemini array": lambda words: (GEMINI, json.dumps([gemini({"text": each}) for each in (words, "")]).encode()),
    "converse": lambda words: (CONVERSE, converse({"text": words})),
    "converse stream": lambda words: (CONVERSE, converse_stream(*words)),
}


@pytest.mark.parametrize("form", IN_EVERY_API)
@pytest.mark.parametrize(
    "reasoning",
    [
        "<think>It was 64%.</think>",
        "\n<thinking>It was 64%.</thinking>\n\n",
        "<reasoning>It was</reasoning><reasoning> 64%.</reasoning>",
        "[THINK]It was 64%.[/THINK]",
        "It was 64%.\n</think>\n\n",
    ],
)
def test_reasoning_in_tags_is_no_part_of_the_answer(form, reasoning):
    transcript, record = read(*IN_EVERY_API[form](reasoning + ANSWER))

    assert transcript.answer == ANSWER
    assert record.answer_chars == len(ANSWER)


@pytest.mark.parametrize("answer", ["Qwen writes <think>a</think>\nfirst.", "Cut at `</think>` and go on."])
def test_an_answer_about_such_tags_is_kept_whole(answer):
    assert read(CHAT, completion(answer))[0].answer == answer


def test_reasoning_that_ran_out_of_tokens_leaves_no_answer():
    assert read(MESSAGES, message(text("<think>It was"), stop_reason="max_tokens"))[0].answer == ""


FIRST, SECOND = "It is simply 4.", "2 + 2 = 4"
SERVER_TOOL = {"type": "server_tool_use", "id": "s", "name": "advisor", "input": {}}


@pytest.mark.parametrize(
    ("api", "reply"),
    [
        (CHAT, completion([text(FIRST), {"type": "thinking", "text": "Hm."}, text(SECOND)])),
        (MESSAGES, message(text(FIRST), SERVER_TOOL, text(SECOND))),
        (MESSAGES, message(text(FIRST), text(SECOND))),
        (RESPONSES, response(said(FIRST), {"type": "mcp_call"}, said(SECOND))),
        (RESPONSES, response(said("I will check.", phase="commentary"), said(FIRST), said(SECOND))),
        (GEMINI, gemini({"text": FIRST}, {"executableCode": {}}, {"text": "Hm.", "thought": True}, {"text": SECOND})),
        (CONVERSE, converse({"text": FIRST}, {"toolUse": {"type": "server_tool_use"}}, {"text": SECOND})),
    ],
)
def test_separate_passages_stay_apart(api, reply):
    transcript, record = read(api, reply)

    assert transcript.answer == f"{FIRST}\n\n{SECOND}"
    assert record.final


def test_a_sentence_that_citations_cut_into_blocks_is_one_sentence():
    blocks = text("It costs $"), text("40") | {"citations": [{}]}, text(", they say.")

    assert read(MESSAGES, message(*blocks))[0].answer == "It costs $40, they say."


SEARCH = {"type": "tool_search_call", "call_id": "c", "arguments": {"query": "refund"}}
TIMED_OUT = {"stop_reason": "server_timeout", "stop_details": {"resumption": {"type": "available"}}}


@pytest.mark.parametrize(
    ("api", "reply"),
    [
        (RESPONSES, response(status="queued")),
        (RESPONSES, response(SEARCH | {"execution": "client"})),
        (RESPONSES, response(said("I will check.", phase="commentary"))),
        (MESSAGES, message(text("So far"), **TIMED_OUT)),
        (GEMINI, gemini({"text": "So far"}, reason="CONTINUATION")),
    ],
)
def test_a_step_on_the_way_is_no_final_answer(api, reply):
    record = read(api, reply)[1]

    assert record.result == "ok"
    assert not record.final


def test_a_tool_search_that_the_server_ran_leaves_the_answer_final():
    assert read(RESPONSES, response(SEARCH | {"execution": "server"}, said("Done.")))[1].final


@pytest.mark.parametrize(
    ("api", "reply"),
    [
        (MESSAGES, message(text('{"a":'), stop_reason="schema_enforcement_failed")),
        (GEMINI, gemini(reason="MALFORMED_FUNCTION_CALL")),
        (GEMINI, sse(gemini({"text": "So"}, reason=None))),
        (GEMINI, sse(gemini({"text": "So"}, reason=None), {"error": {"code": 500}})),
        (CONVERSE, converse(stopReason="malformed_tool_use")),
        (CONVERSE, converse_stream("So")[:2]),
        (CONVERSE, [*converse_stream("So")[:2], frame("throttlingException", {}, ":exception-type")]),
    ],
)
def test_a_reply_that_broke_off_or_must_be_discarded_is_an_error(api, reply):
    assert read(api, reply)[1].result == "upstream_error"


@pytest.mark.parametrize(
    ("api", "reply", "reasons"),
    [
        (MESSAGES, message(**TIMED_OUT | {"stop_details": {"resumption": {"type": "unavailable"}}}), CUT_SHORT),
        (RESPONSES, response(incomplete_details={"reason": "reasoning_deadline_exceeded"}), CUT_SHORT),
        (GEMINI, gemini({"text": "So"}, reason="MAX_TOKENS"), CUT_SHORT),
        (GEMINI, {"promptFeedback": {"blockReason": "OTHER"}}, FILTERED),
        (CONVERSE, converse({"text": "No."}, stopReason="guardrail_intervened"), FILTERED),
    ],
)
def test_an_answer_that_was_cut_or_filtered_is_final_and_known_as_such(api, reply, reasons):
    transcript, record = read(api, reply)

    assert record.final
    assert transcript.finish_reason in reasons


RESULT = {"disk": "a", "used": 71}


@pytest.mark.parametrize(
    ("api", "reply"),
    [
        (CHAT, completion(None, tool_calls=[("final_result", RESULT)])),
        (RESPONSES, response({"type": "function_call", "name": "final_result_Disk", "arguments": json.dumps(RESULT)})),
        (MESSAGES, message(text("Here."), {"type": "tool_use", "name": "StructuredOutput", "input": RESULT})),
        (GEMINI, gemini({"functionCall": {"name": "set_model_response", "args": RESULT}})),
        (CONVERSE, converse({"toolUse": {"name": "final_result", "input": RESULT}})),
    ],
)
def test_a_structured_answer_that_comes_as_a_tool_call_is_the_answer(api, reply):
    transcript, record = read(api, reply)

    assert json.loads(transcript.answer) == RESULT
    assert transcript.tool_calls == ()
    assert record.final


def test_a_call_beside_a_structured_answer_is_still_seen():
    reply = completion(None, tool_calls=[("refund", {}), ("final_result", {"response": "Done."})])

    transcript = read(CHAT, reply)[0]

    assert transcript.answer == "Done."
    assert transcript.calls_made == (ToolCall("refund", "{}", "call_0"),)


def test_claude_s_own_stream_on_bedrock_is_read():
    events = [
        {"type": "message_start", "message": message()},
        {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": ANSWER}},
        {"type": "message_stop"},
    ]
    frames = [frame("chunk", {"bytes": base64.b64encode(json.dumps(event).encode()).decode()}) for event in events]

    transcript, record = read(MESSAGES, frames)

    assert transcript.answer == ANSWER
    assert record.final


@given(st.lists(st.tuples(st.sampled_from(["a", "metadata"]), st.text()), max_size=5), st.integers(1, 80))
def test_frames_read_the_same_however_they_are_cut(events, size):
    data, reader = b"".join(frame(*event) for event in events), FrameReader(2**20)

    found = [event for start in range(0, len(data), size) for event in reader.feed(data[start : start + size])]

    assert [(name.decode(), json.loads(payload)) for name, payload in found] == events


@pytest.mark.parametrize("data", [bytes(16), frame("a", "x" * 200)])
def test_a_frame_that_is_damaged_or_too_long_ends_the_reading(data):
    reader = FrameReader(100)

    assert reader.feed(data + frame("a", "x")) == []
    assert reader.dropped
