"""In front of an agent that speaks none of the model APIs."""

import pytest

from splitvane.config.loading import load
from splitvane.errors import UserError
from splitvane.transcript import Source, ToolCall
from tests.support.proxy import ADDED, EXPERIMENT, proxied
from tests.support.upstream import sse

AGENT = """
[agents.desk]
path = "/agents/*/ask"
user = "session.who"
task = "session.ticket"
question = "turns[-1]"
tool_calls = "steps[].{name: tool, arguments: input, result: output}"
sources = "documents"
"""
ASK = {"session": {"who": "tester", "ticket": 17}, "turns": ["Hello", "Is the disk full?"], "options": {"k": 3}}
STEPS = {"steps": [{"tool": "df", "input": {"path": "/"}, "output": "91%"}]}
PATH = "/agents/ops/ask"


async def test_a_json_agent_gets_the_arms_prompt_and_is_read_where_the_config_says(tmp_path):
    text = EXPERIMENT + AGENT + 'answer = "reply.text"\nprompt = "options.system"\noutput_tokens = "used"'
    reply = {"reply": {"text": "Nearly."}, "documents": ["A runbook.", {"id": 4, "text": "A note."}], "used": 9} | STEPS
    async with proxied(tmp_path, text) as (upstream, proxy):
        upstream.reply(reply)
        response = await proxy.post(ASK, path=PATH, headers={})
        record, transcript = await proxy.record(response), await proxy.transcript(response)

    assert upstream.seen[0].json == ASK | {"options": {"k": 3, "system": ADDED}}
    assert upstream.seen[0].headers["X-Splitvane-Id"] == record.id
    assert (record.user_id, record.task, record.protocol, record.final) == ("tester", "17", "agent", True)
    assert (record.tool_calls, record.input_tokens, record.output_tokens) == (1, None, 9)
    assert (transcript.question, transcript.answer, transcript.prompt) == ("Is the disk full?", "Nearly.", ADDED)
    assert transcript.calls_made == (ToolCall("df", '{"path":"/"}', "", "91%"),)
    assert transcript.sources == (Source("A runbook."), Source("A note.", "4"))


TOKENS = sse(
    {"type": "status", "text": "Thinking"}, {"type": "token", "text": "Near"}, {"type": "token", "text": "ly."}
)
NAMED = """answer = "_event == 'token' && text"\n"""
ENDED = NAMED + """done = "_event == 'end'" """


@pytest.mark.parametrize(
    ("settings", "pieces", "result"),
    [
        (NAMED, TOKENS + sse(STEPS), "ok"),
        ('answer = "_data"', sse("Near", "ly.", "[DONE]"), "ok"),
        (ENDED, TOKENS + sse({"type": "end"}), "ok"),
        (ENDED, [*TOKENS, b"event: end\n\n"], "ok"),
        ('answer = "_data"', sse('"Near"', '"ly."'), "ok"),
        (ENDED, TOKENS, "upstream_error"),
        (NAMED, TOKENS + sse({"error": "The tool failed."}), "upstream_error"),
        (NAMED, [*TOKENS, b"event: error\ndata: The tool failed.\n\n"], "upstream_error"),
    ],
)
async def test_a_streaming_agents_answer_is_joined_and_its_failures_are_seen(tmp_path, settings, pieces, result):
    async with proxied(tmp_path, AGENT + settings) as (upstream, proxy):
        upstream.stream(pieces)
        response = await proxy.post(ASK, path=PATH)
        record = await proxy.record(response)

        assert await response.read() == b"".join(pieces)
        assert (record.result, record.final) == (result, result == "ok")
        assert (await proxy.transcript(response)).answer == "Nearly."


async def test_an_agent_with_no_prompt_field_joins_only_experiments_that_leave_the_prompt_alone(tmp_path):
    flag = '[experiments.flag]\npin.tester = "b"\narms.a = {}\narms.b = { headers.X-Version = "2", body.options.k = 5 }'
    async with proxied(tmp_path, EXPERIMENT + flag + AGENT + 'answer = "a"') as (upstream, proxy):
        response = await proxy.post(ASK, path=PATH)

    assert response.headers["X-Splitvane-Arm"] == "flag=b"
    assert (upstream.seen[0].json, upstream.seen[0].headers["X-Version"]) == (ASK | {"options": {"k": 5}}, "2")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('answer = "reply..text"', r"agents\.desk\.answer .* not JMESPath"),
        ('answer = "a"\nprompt = "messages[0].content"', r"agents\.desk\.prompt .* only keys and dots"),
        ('answer = "a"\n[http]\nca_file = "splitvane.toml"', r"http\.ca_file .* no certificate"),
    ],
)
def test_a_faulty_setting_is_named(tmp_path, line, message):
    (path := tmp_path / "splitvane.toml").write_text(f'upstream = "http://127.0.0.1:9"\n{AGENT}{line}')

    with pytest.raises(UserError, match=message):
        load(path)
