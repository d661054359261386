import json
from collections import Counter

import pytest

from splitvane.probes.cases import read
from splitvane.transcript import Message, Tool, ToolCall, Transcript
from tests.support.hub import TWO_ARMS, local_hub

CONFIG = TWO_ARMS + '[probes]\ncases = "cases.jsonl"\n[scorers.provenance]\nsample = 1.0\n'


def asking(question, answer="Fine.", **fields):
    return Transcript(answer, (Message("user", question),), **fields)


@pytest.fixture
async def hub(tmp_path):
    async with local_hub(tmp_path, CONFIG) as hub:
        yield hub


async def drafts(hub, **body):
    await hub.look()
    return await (await hub.client.post("/api/cases/drafts", json=body)).json()


async def test_down_voted_failed_and_flagged_exchanges_become_cases(hub):
    looked_up = (Message("user", "flagged"), Message("assistant", tool_calls=(ToolCall("df", result="used: 91%"),)))
    made = {name: hub.exchange("ada", transcript=asking(name)) for name in ("down", "failed", "fine", "changed")}
    await hub.add(
        *made.values(),
        hub.exchange("eve", transcript=Transcript("The disk is 47% full.", looked_up)),
        hub.feedback("thumbs", 0, id=made["down"].id, comment="Too vague."),
        hub.feedback("task_success", 0, id=made["failed"].id),
        hub.feedback("thumbs", 0, id=made["changed"].id),
        hub.feedback("thumbs", 1, id=made["changed"].id),
    )
    await hub.service.scoring.drain()
    await hub.service.scoring.close()

    cases = {case["tags"][1]: case for case in (await drafts(hub))["cases"]}

    assert sorted(cases) == ["down", "failed", "flagged"]
    assert "Too vague." in cases["down"]["note"]
    assert cases["flagged"]["scorers"] == ["provenance"]
    assert [message["role"] for message in cases["flagged"]["input"]] == ["user", "assistant", "tool"]
    assert len((await drafts(hub, sources=["down"]))["cases"]) == 1


async def test_secrets_and_personal_data_are_masked_everywhere(hub, tmp_path):
    private = ["ada@corp.io", "4111111111111111", "hunter22x9", "customer-4711", "bo@corp.io", "cy@corp.io"]
    call = ToolCall(
        "pay", '{"card": 4111111111111111, "password": "hunter22x9"}', result=json.dumps({"log": "to\nbo@corp.io"})
    )
    messages = (Message("user", "I am customer-4711, ada@corp.io"), Message("assistant", tool_calls=(call,)))
    transcript = Transcript(
        "Sent to ada@corp.io.", messages, "Mail cy@corp.io.", tools=(Tool("pay", "Ask cy@corp.io"),)
    )
    exchange = hub.exchange("customer-4711", transcript=transcript)
    await hub.add(exchange, hub.feedback("thumbs", 0, id=exchange.id, comment="Call ada@corp.io"))

    await hub.client.post("/api/cases", json={"id": exchange.id})

    assert [value for value in private if value in (tmp_path / "cases.jsonl").read_text()] == []
    (case,) = read(tmp_path / "cases.jsonl")
    assert list(json.loads(case.input[1]["tool_calls"][0]["function"]["arguments"])) == ["card", "password"]


async def test_a_case_holds_the_callers_prompt_and_is_added_once(hub, tmp_path):
    transcript = asking(
        "Refund?", "", prompt="Help. Be brief.", caller_prompt="Help.", tool_calls=(ToolCall("refund"),)
    )
    await hub.add(exchange := hub.exchange("ada", "candidate", transcript=transcript, model="m", segment="billing"))

    replies = [await (await hub.client.post("/api/cases", json={"id": exchange.id})).json() for _ in range(2)]

    (case,) = read(tmp_path / "cases.jsonl")
    assert [reply["added"] for reply in replies] == [True, False]
    assert (case.input, case.prompt, case.model, case.category) == ("Refund?", "Help.", "m", "billing")
    assert case.expected_tools[0].name == "refund"


async def test_a_user_id_that_is_also_a_role_leaves_the_conversation_whole(hub):
    turns = (Message("user", "Hi"), Message("assistant", "Hello"), Message("user", "Bye"))
    await hub.add(hub.exchange("user", transcript=Transcript("Bye.", turns)))

    (case,) = (await drafts(hub, sources=["sample"]))["cases"]

    assert [message["role"] for message in case["input"]] == ["user", "assistant", "user"]


async def test_what_cannot_be_replayed_is_refused(hub):
    bare, continued = hub.exchange("ada"), hub.exchange("bo", transcript=asking("And then?", continues="resp_1"))
    await hub.add(bare, continued)

    statuses = [(await hub.client.post("/api/cases", json={"id": key})).status for key in (bare.id, continued.id, "x")]

    assert statuses == [400, 400, 404]
    assert (await drafts(hub, sources=["sample"]))["incomplete"] == 1


async def test_a_sample_is_stratified_by_segment_and_follows_its_seed(hub):
    segments = ["big"] * 150 + ["small"] * 49 + ["rare"]
    await hub.add(*(hub.exchange("ada", segment=name, transcript=asking(f"Q{n}")) for n, name in enumerate(segments)))

    first, again, other = [await drafts(hub, sources=["sample"], limit=20, seed=seed) for seed in (0, 0, 1)]

    assert Counter(case["category"] for case in first["cases"]) == {"big": 14, "small": 5, "rare": 1}
    assert first == again != other


async def test_a_case_names_the_callers_model_and_api_though_an_arm_changed_the_model(tmp_path):
    async with local_hub(tmp_path, TWO_ARMS + 'model = "small"\n') as hub:
        changed = hub.exchange("bo", "candidate", model="small", protocol="messages", transcript=asking("Hi"))
        await hub.add(hub.exchange("ada", model="large", protocol="messages"), changed)

        (case,) = (await drafts(hub, sources=["sample"]))["cases"]

    assert case["model"] == "large"
    assert case["api"] == "messages"


async def test_a_down_voted_case_keeps_the_rejected_answer_and_takes_key_points_later(hub, tmp_path):
    exchange = hub.exchange("ada", transcript=asking("How long?", "A week."))
    await hub.add(exchange, hub.feedback("thumbs", 0, id=exchange.id))

    await hub.client.post("/api/cases", json={"id": exchange.id})
    await hub.client.post("/api/cases", json={"id": exchange.id, "key_points": "30 days\r\n\r\nreceipt"})

    (case,) = read(tmp_path / "cases.jsonl")
    assert case.rejected_answer == "A week."
    assert case.key_points == ("30 days", "receipt")
