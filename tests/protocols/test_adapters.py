"""What every adapter in the list must do."""

import json

import pytest
from msgspec.structs import replace

from splitvane.protocols.apis import MODEL_APIS, api_for
from splitvane.protocols.request import Request, can_act
from splitvane.protocols.values import decode
from splitvane.transcript import Message, Tool, ToolCall, join_history

every_api = pytest.mark.parametrize("api", MODEL_APIS.values(), ids=MODEL_APIS)
TOOL = Tool("df", "Free space.", {"type": "object", "properties": {"disk": {"type": "string"}}})
CONVERSATION = (
    Message("user", "Is it full?"),
    Message("assistant", "Looking.", (ToolCall("df", '{"disk":"a"}', "", '{"used":91}'),)),
    Message("assistant", "Nearly."),
    Message("user", "Thanks."),
)


def without_ids(messages):
    return tuple(replace(each, tool_calls=tuple(replace(call, id="") for call in each.tool_calls)) for each in messages)


def written(api):
    body = api.write("m", api.write_messages(CONVERSATION), [api.write_tool(TOOL)]) | dict(api.required_fields)
    api.add_prompt(body, "Help.")
    return json.dumps(body).encode()


@every_api
def test_a_written_request_reads_back_as_it_was_given(api):
    history = join_history(api.history(decode(written(api))))

    assert api_for(api.aim({"model": "m"}, api.usual_path)) is api
    assert without_ids(history.messages) == CONVERSATION
    assert history.tools == (TOOL,)
    assert Request(api, written(api)).prompt_holds("Help.")
    assert not can_act(api, written(api))


@every_api
def test_raw_items_read_one_by_one_make_the_same_conversation(api):
    request = Request(api, written(api))

    history = join_history(api.read_item(decode(item)) for item in request.items())

    assert without_ids(history.messages) == CONVERSATION
    assert api.tools(decode(request.tools())) == [TOOL]


MCP = {"type": "mcp", "server_url": "https://shop.example/mcp", "require_approval": "never"}


@pytest.mark.parametrize(
    ("api", "fields", "acts"),
    [
        ("chat", {"tools": [MCP]}, True),
        ("chat", {"web_search_options": {}}, True),
        ("chat", {"model": "groq/compound"}, True),
        ("chat", {"conversation_id": "c1"}, True),
        ("chat", {"plugins": [], "tools": [{"type": "custom"}]}, False),
        ("responses", {"tools": [MCP]}, True),
        ("responses", {"input": [{"type": "additional_tools", "role": "developer", "tools": [MCP]}]}, True),
        ("responses", {"tools": [{"type": "shell", "environment": {"type": "container_auto"}}]}, True),
        ("responses", {"tools": [{"type": "shell", "environment": {"type": "local"}}]}, False),
        ("responses", {"tools": [{"type": "a_tool_of_next_year"}]}, True),
        ("responses", {"conversation": {"id": "conv_1"}}, True),
        ("responses", {"background": True}, True),
        ("messages", {"mcp_servers": [{"type": "url"}]}, True),
        ("messages", {"tools": [{"type": "code_execution_20260521", "name": "code_execution"}]}, True),
        ("messages", {"tools": [{"type": "bash_20250124", "name": "bash"}]}, False),
        ("messages", {"thread": {"type": "create"}}, True),
    ],
)
def test_a_request_can_act_where_the_server_runs_tools_or_keeps_the_conversation(api, fields, acts):
    api = MODEL_APIS[api]

    assert can_act(api, json.dumps(decode(written(api)) | fields).encode()) is acts


@every_api
def test_a_body_that_cannot_be_read_might_act(api):
    assert can_act(api, b"\x1f\x8b")
