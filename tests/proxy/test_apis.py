"""Each API's own paths and ways, through the real proxy."""

import json

import pytest

from splitvane.errors import UserError
from splitvane.plan import Upstream
from splitvane.protocols.apis import MODEL_APIS
from splitvane.protocols.outbound import url_for
from splitvane.scorers.arguments import malformed
from splitvane.transcript import Message, Tool, ToolCall
from tests.support.proxy import ADDED, EXPERIMENT, TESTER, local_proxy, proxied, question
from tests.support.replies import message, response, said, text
from tests.support.upstream import mock_upstream

USER = {"role": "user", "content": "Hi"}
CONTENTS = {"contents": [{"parts": [{"text": "Hi"}]}]}
VERTEX = "/v1/projects/p/locations/global/publishers"


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/surveys/7/responses", b'{"stars":5}'),
        ("/surveys/7/responses", b'{"input":"Great!"}'),
        ("/cars/7/responses", b'{"model":"Golf"}'),
        ("/forms/responses", b"stars=5"),
        ("/messages", b'{"to":"ada","text":"Hi"}'),
    ],
)
async def test_another_service_s_call_on_a_path_that_looks_alike_is_untouched_and_unrecorded(tmp_path, path, body):
    async with proxied(tmp_path) as (upstream, proxy):
        reply = await proxy.post(body, path=path)

    assert upstream.seen[0].body == body
    assert "X-Splitvane-Id" not in reply.headers
    assert not proxy.records.exchanges
    assert not proxy.records.counts


@pytest.mark.parametrize(
    ("path", "body", "sent_to", "model_in_body"),
    [
        ("/openai/deployments/{}/chat/completions?api-version=1", question(model="old"), "new%3A0", "new:0"),
        ("/v1beta/models/{}:streamGenerateContent?alt=sse", CONTENTS, "new%3A0", None),
        (VERTEX + "/anthropic/models/{}:rawPredict", {"messages": [USER]}, "new%3A0", None),
        ("/model/{}/converse", {"messages": []}, "new%3A0", None),
    ],
)
async def test_an_arm_s_model_goes_where_the_api_names_it(tmp_path, path, body, sent_to, model_in_body):
    config = EXPERIMENT + 'arms.candidate.model = "new:0"\nmatch.model = "old"'
    async with proxied(tmp_path, config) as (upstream, proxy):
        await proxy.post(body, path=path.format("old"))

    assert upstream.seen[0].target == path.format(sent_to)
    assert upstream.seen[0].json.get("model") == model_in_body


@pytest.mark.parametrize(
    ("base", "target", "path"),
    [
        ("/v1beta/openai", "/v1/chat/completions", "/v1beta/openai/chat/completions"),
        ("/v1beta/openai", "/chat/completions", "/v1beta/openai/chat/completions"),
        ("/v1beta/openai", "/v1beta/openai/models", "/v1beta/openai/models"),
        ("/api/paas/v4", "/v1/chat/completions", "/api/paas/v4/chat/completions"),
        (
            "/v1/endpoints/openapi",
            "/v1/chat/completions",
            "/v1/endpoints/openapi/chat/completions",
        ),
        ("/openai/deployments/d", "/v1/chat/completions?a=1", "/openai/deployments/d/chat/completions?a=1"),
        ("/openai/v1", "/v1/responses", "/openai/v1/responses"),
        ("/v1beta", "/v1beta/models/m:generateContent", "/v1beta/models/m:generateContent"),
        ("/openai", "/v1/chat/completions", "/openai/v1/chat/completions"),
        ("/v1/account/gateway/anthropic", "/v1/messages", "/v1/account/gateway/anthropic/v1/messages"),
        ("", "/v1/models", "/v1/models"),
    ],
)
def test_an_upstream_may_be_written_as_its_sdk_s_base_url(base, target, path):
    assert url_for(Upstream(f"https://v1{base}"), target) == f"https://v1{path}"


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/v1/messages/count_tokens?beta=true", {"model": "m", "messages": [USER]}),
        (VERTEX + "/anthropic/models/count-tokens:rawPredict", {"model": "m", "messages": [USER]}),
        ("/v1/responses/input_tokens", {"model": "m", "input": "Hi"}),
        ("/v1beta/models/m:countTokens", {"generateContentRequest": CONTENTS}),
        (VERTEX + "/google/models/m:countTokens", CONTENTS),
        ("/model/m/count-tokens", {"input": {"converse": {"messages": []}}}),
    ],
)
async def test_a_count_of_tokens_has_the_arm_s_prompt_and_is_no_exchange(tmp_path, path, body):
    async with proxied(tmp_path, EXPERIMENT + "arms.candidate.body.temperature = 0") as (upstream, proxy):
        await proxy.post(body, path=path)

    assert upstream.seen[0].body.count(ADDED.encode()) == 1
    assert upstream.seen[0].json.keys() - {"system", "instructions", "systemInstruction"} == body.keys()
    assert not proxy.records.exchanges
    assert not proxy.records.counts


@pytest.mark.parametrize(
    ("path", "body", "reply"),
    [
        ("/v1/responses", {"model": "m", "input": "Hi", "prompt_cache_options": {"prewarm": True}}, response()),
        ("/v1/messages", {"messages": [USER], "max_tokens": 0}, message(stop_reason="max_tokens")),
    ],
)
async def test_warming_the_cache_gets_the_arm_s_prompt_and_costs_tokens_but_is_no_answer(tmp_path, path, body, reply):
    async with proxied(tmp_path) as (upstream, proxy):
        upstream.reply(reply)
        record = await proxy.record(await proxy.post(body, path=path))

    assert ADDED.encode() in upstream.seen[0].body
    assert record.input_tokens == 3
    assert not record.final


async def test_a_thread_s_later_turn_stays_in_its_arm_and_gets_no_prompt_which_the_api_would_refuse(tmp_path):
    body = {"messages": [USER], "thread": {"type": "continue", "previous_message_id": "msg_0"}}
    async with proxied(tmp_path) as (upstream, proxy):
        upstream.reply(message(text("Hello.")))
        reply = await proxy.post(body, path="/v1/messages")

        assert upstream.seen[0].json == body
        assert reply.headers["X-Splitvane-Arm"] == "tone=candidate"
        assert (await proxy.transcript(reply)).continues == "msg_0"


async def test_replacing_a_converse_prompt_leaves_one_cache_point_after_it(tmp_path):
    point, guarded = {"cachePoint": {"type": "default"}}, {"guardContent": {"text": {"text": "C"}}}
    config = '[experiments.e]\nmatch = "all"\ncontrol = "b"\narms.a = {}\narms.b.prompt = "New."'
    async with proxied(tmp_path, config) as (upstream, proxy):
        body = {"messages": [], "system": [{"text": "A"}, point, {"text": "B"}, point, guarded]}
        await proxy.post(body, path="/model/m/converse", headers={})

    assert upstream.seen[0].json["system"] == [{"text": "New."}, point]


SCHEMA = {"type": "object", "properties": {"order": {"type": "integer"}}}
TOOL_ARM = """
[experiments.tool]
pin = { tester = "candidate" }
arms.current = {}
[experiments.tool.arms.candidate.tools.refund]
description = "Refund, once confirmed."
parameters = { type = "object", properties.order.type = "integer" }
"""


@pytest.mark.parametrize("api", MODEL_APIS.values(), ids=MODEL_APIS)
async def test_an_arm_changes_one_tool_and_a_request_without_it_is_in_no_arm(tmp_path, api):
    other, old = Tool("look", "Look.", SCHEMA), Tool("refund", "Refund.", {"type": "object", "required": ["why"]})

    async def send(*tools):
        body = api.write("m", api.write_messages([Message("user", "Hi")]), [api.write_tool(tool) for tool in tools])
        return await proxy.post(body, path=api.aim(body, api.usual_path))

    async with proxied(tmp_path, TOOL_ARM) as (upstream, proxy):
        await send(other, old)
        without = await send(other)

    assert api.tools(upstream.seen[0].json) == [other, Tool("refund", "Refund, once confirmed.", SCHEMA)]
    assert "X-Splitvane-Arm" not in without.headers


@pytest.mark.parametrize(
    ("setting", "problem"),
    [("{}", "is missing"), ('{ schema = { type = "objet" } }', "no JSON Schema"), ("{ parameters = {} }", "object")],
)
async def test_a_tool_s_change_that_the_apis_would_refuse_is_refused_in_the_config(tmp_path, setting, problem):
    with pytest.raises(UserError, match=problem):
        async with proxied(tmp_path, EXPERIMENT + f"arms.candidate.tools.refund = {setting}"):
            pass


@pytest.mark.parametrize("path", ["/v1/completions", "/api/chat", "/v2/chat", "/model/meta.llama3/invoke"])
async def test_model_traffic_that_cannot_be_read_is_relayed_and_counted(tmp_path, path):
    async with proxied(tmp_path) as (upstream, proxy):
        await proxy.post(b'{"prompt":"Hi"}', path=path)
        await proxy.post(b'{"input":"Hi"}', path="/v1/embeddings")

    assert upstream.seen[0].body == b'{"prompt":"Hi"}'
    assert proxy.records.counts == {"unsupported": 1}


@pytest.mark.parametrize(("method", "suffix"), [("GET", ""), ("POST", "/cancel"), ("DELETE", "")])
async def test_a_stored_response_is_found_at_the_arm_s_own_upstream(tmp_path, method, suffix):
    async with mock_upstream() as usual, mock_upstream() as own:
        config = EXPERIMENT + f'arms.candidate.upstream = "{own.url}"'
        usual.reply({"error": {"message": "No such response."}}, status=404)
        own.reply(response(said("Done.")))
        async with local_proxy(tmp_path, usual.url, config) as proxy:
            reply = await proxy.session.request(method, f"{proxy.url}/v1/responses/resp_1{suffix}")

            assert json.loads(await reply.read()) == response(said("Done."))


async def test_a_poll_that_names_its_user_goes_straight_to_their_arm_s_upstream(tmp_path):
    async with mock_upstream() as usual, mock_upstream() as own:
        async with local_proxy(tmp_path, usual.url, EXPERIMENT + f'arms.candidate.upstream = "{own.url}"') as proxy:
            await proxy.session.get(f"{proxy.url}/v1/responses/resp_1", headers=TESTER)

        assert len(own.seen) == 1
        assert not usual.seen


@pytest.mark.parametrize("padding", [0, 4000])
async def test_a_call_is_checked_against_the_tool_that_its_arm_offered(tmp_path, padding):
    old = Tool("refund", "Refund.", {"type": "object", "required": ["why"]})
    body = question() | {"tools": [MODEL_APIS["chat"].write_tool(old)], "padding": "x" * padding}
    async with proxied(tmp_path, TOOL_ARM) as (_, proxy):
        transcript = await proxy.transcript(await proxy.post(body))

    assert list(malformed([ToolCall("refund", '{"order": 7}')], transcript)) == []
    assert transcript.served_tools == (Tool("refund", "Refund, once confirmed.", SCHEMA),)
    assert transcript.tools == (old,)
