"""The official clients, with only their base URL and a user id set."""

import agents
import anthropic
import openai
import pytest

from splitvane.transcript import ToolCall
from tests.support.proxy import ADDED, TESTER, proxied, question, transcript_in
from tests.support.replies import response, said
from tests.support.upstream import chat_stream, completion, sse

MESSAGE = {"id": "msg_1", "type": "message", "role": "assistant", "model": "mock", "content": []}
MESSAGE_USAGE = {"input_tokens": 3, "output_tokens": 2}


def openai_client(proxy, **options):
    return openai.AsyncOpenAI(base_url=f"{proxy.url}/v1", api_key="key", max_retries=0, **options)


async def test_the_openai_client_calls_both_apis_plain_and_streamed(tmp_path):
    async with proxied(tmp_path) as (upstream, proxy), openai_client(proxy) as client:
        plain = await client.chat.completions.create(**question(), safety_identifier="tester")
        chunks = await client.chat.completions.create(**question(), user="tester", stream=True)
        streamed = "".join([chunk.choices[0].delta.content or "" async for chunk in chunks])
        upstream.reply(response(said("Hello.")))
        upstream.stream(sse({"type": "response.completed", "response": response(said("Hello."))}))
        whole = await client.responses.create(model="m", input="Hi", user="tester")
        events = [
            event async for event in await client.responses.create(model="m", input="Hi", user="tester", stream=True)
        ]

    assert {plain.choices[0].message.content, streamed, whole.output_text, events[-1].response.output_text} == {
        "Hello."
    }
    assert [ADDED.encode() in seen.body for seen in upstream.seen] == [True] * 4
    assert {seen.headers["Authorization"] for seen in upstream.seen} == {"Bearer key"}
    assert [transcript_in(each).answer for each in proxy.records.exchanges.values() if each.final] == ["Hello."] * 4


async def test_the_openai_client_sees_a_broken_stream_as_an_error(tmp_path):
    async with proxied(tmp_path) as (upstream, proxy), openai_client(proxy) as client:
        upstream.stream([*chat_stream("Hel")[:2], 0.05], reset=True)
        chunks = await client.chat.completions.create(**question(), stream=True)

        with pytest.raises(openai.APIConnectionError):
            _ = [chunk async for chunk in chunks]


async def test_the_anthropic_client_calls_plain_and_streamed(tmp_path):
    ask = {"model": "m", "max_tokens": 9, "system": "Help.", "messages": [{"role": "user", "content": "Hi"}]}
    events = sse(
        {"type": "message_start", "message": MESSAGE | {"usage": MESSAGE_USAGE}},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
        {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": "Hello."}},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": 2}},
        {"type": "message_stop"},
    )
    async with (
        proxied(tmp_path) as (upstream, proxy),
        anthropic.AsyncAnthropic(base_url=proxy.url, api_key="k") as client,
    ):
        upstream.reply(MESSAGE | {"content": [{"type": "text", "text": "Hello."}], "usage": MESSAGE_USAGE})
        upstream.stream(events)
        plain = await client.messages.create(**ask, metadata={"user_id": "tester"})
        async with client.messages.stream(**ask, metadata={"user_id": "tester"}) as stream:
            assert await stream.get_final_text() == plain.content[0].text == "Hello."

    assert [seen.json["system"] for seen in upstream.seen] == [f"Help.\n\n{ADDED}"] * 2
    assert all("anthropic-version" in seen.headers for seen in upstream.seen)
    assert [(each.final, each.output_tokens) for each in proxy.records.exchanges.values()] == [(True, 2)] * 2


CALL = {"type": "function_call", "id": "fc_1", "call_id": "call_0", "name": "disk_use", "arguments": '{"path": "/"}'}


@pytest.mark.parametrize(
    ("model", "replies"),
    [
        (agents.OpenAIResponsesModel, [response(CALL), response(said("It is 91% full."))]),
        (
            agents.OpenAIChatCompletionsModel,
            [completion(None, tool_calls=[("disk_use", {"path": "/"})]), completion("It is 91% full.")],
        ),
    ],
)
async def test_an_agent_frameworks_tool_loop_runs_through_the_proxy(tmp_path, model, replies):
    @agents.function_tool
    def disk_use(path: str) -> str:
        """How full a disk is."""
        return f"{path} 91%"

    async with proxied(tmp_path) as (upstream, proxy), openai_client(proxy, default_headers=TESTER) as client:
        for reply in replies:
            upstream.reply(reply)
        agent = agents.Agent("ops", instructions="Help.", tools=[disk_use], model=model("m", client))
        result = await agents.Runner.run(agent, "Is the disk full?", run_config=agents.RunConfig(tracing_disabled=True))

    first, last = proxy.records.exchanges.values()
    assert result.final_output == transcript_in(last).answer == "It is 91% full."
    assert (first.final, first.tool_calls, last.final) == (False, 1, True)
    assert transcript_in(last).calls_made == (ToolCall("disk_use", '{"path": "/"}', "call_0", "/ 91%"),)
    assert transcript_in(last).prompt == f"Help.\n\n{ADDED}"
