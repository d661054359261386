"""Conversations that the provider holds, from the proxy's records to the transcripts that scorers read."""

from splitvane.store.scoring_history import whole_transcripts
from splitvane.transcript import ToolCall
from tests.support.hub import local_hub
from tests.support.proxy import ADDED, proxied
from tests.support.replies import message, text


async def test_a_thread_s_history_prompt_and_tools_are_rebuilt(tmp_path):
    first = {"system": "The limit is 90%.", "tools": [{"name": "df"}], "thread": {"type": "create"}}
    first["messages"] = [{"role": "user", "content": "Is it full?"}]
    second = {"thread": {"type": "continue", "previous_message_id": "msg_1"}}
    second["messages"] = [{"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c", "content": "71%"}]}]
    async with proxied(tmp_path) as (upstream, proxy):
        upstream.reply(message({"type": "tool_use", "id": "c", "name": "df", "input": {}}))
        upstream.reply(message(text("It is at 71%, under the limit of 90%."), id="msg_2"))
        records = [await proxy.record(await proxy.post(body, path="/v1/messages")) for body in (first, second)]
    async with local_hub(tmp_path) as hub:
        await hub.add(*records)
        (whole,) = (await hub.hub.store.read(whole_transcripts, [records[1].id])).values()

    assert whole.question == "Is it full?"
    assert whole.calls_made == (ToolCall("df", "{}", "c", "71%"),)
    assert whole.prompt == f"The limit is 90%.\n\n{ADDED}"
    assert [tool.name for tool in whole.tools] == ["df"]
    assert whole.continues is None
