import asyncio
import json

import pytest

from splitvane.analysis.probes.results import summarise
from splitvane.config.loading import load
from splitvane.errors import UserError
from splitvane.probes import calls
from splitvane.probes.runner import Prober
from splitvane.scorers.runner import ScorerRunner
from tests.support.judge import mock_judge
from tests.support.upstream import completion, mock_upstream, sse

ARMS = '[experiments.tone.arms.old]\n[experiments.tone.arms.new]\nappend = "Be brief."\n'
HELLO = {"id": "hello", "input": "Hi"}
SCHEMA = {"type": "object", "properties": {"id": {"type": "integer"}}}
LOOKED_UP = {
    "id": "order",
    "model": "m",
    "input": [
        {"role": "system", "content": "Help."},
        {"role": "user", "content": "Refund 17"},
        {"role": "assistant", "tool_calls": [{"id": "", "function": {"name": "find", "arguments": '{"id": 17}'}}]},
        {"role": "tool", "tool_call_id": "", "content": "paid"},
    ],
    "tools": [{"type": "function", "function": {"name": "refund", "description": "Pay back.", "parameters": SCHEMA}}],
    "expected_tools": [{"name": "refund", "arguments": {"id": 17}}],
}


@pytest.fixture
async def upstream(monkeypatch):
    monkeypatch.setattr(calls, "BACKOFF_SECONDS", 0)
    async with mock_upstream() as upstream:
        yield upstream


@pytest.fixture
def probe(tmp_path, upstream):
    async def run(*cases, settings="", tables=ARMS, arms=("new",)):
        (tmp_path / "cases.jsonl").write_text("\n".join(map(json.dumps, cases)))
        text = f'upstream = "{upstream.url}/v1"\n[probes]\ncases = "cases.jsonl"\nrepeats = 1\n{settings}\n{tables}'
        (tmp_path / "splitvane.toml").write_text(text)
        config = load(tmp_path / "splitvane.toml")
        prober, experiment = Prober(config, config.probes), config.planned().experiments[0]
        async with ScorerRunner(config.scorers) as runner:
            found = await prober.run(
                [experiment.arm(name) for name in arms],
                prober.select(experiment).cases,
                runner,
                experiment=experiment.name,
            )
        return found[arms[0]]

    return run


async def test_each_arm_changes_the_prompt_as_it_would_live(probe, upstream):
    await probe(HELLO, settings='prompt = "Help."\nmodel = "m"\nbody = { temperature = 0 }', arms=("old", "new"))

    assert sorted(seen.prompt for seen in upstream.seen) == ["Help.", "Help.\n\nBe brief."]
    assert {(seen.target, seen.json["model"], seen.json["temperature"]) for seen in upstream.seen} == {
        ("/v1/chat/completions", "m", 0)
    }


async def test_a_tool_call_is_checked_and_never_followed_up(probe, upstream):
    upstream.reply(completion(None, tool_calls=[("refund", {"id": 17})]))

    (run,) = await probe(LOOKED_UP)

    assert (run.pass_rate, len(upstream.seen), upstream.seen[0].json["tools"]) == (1, 1, LOOKED_UP["tools"])


async def test_a_case_is_rewritten_for_messages(probe, upstream, monkeypatch):
    monkeypatch.setenv("PROBE_KEY", "k")
    call = {"type": "tool_use", "id": "t", "name": "refund", "input": {"id": 17}}
    upstream.reply({"type": "message", "content": [call], "stop_reason": "tool_use"})

    (run,) = await probe(LOOKED_UP, settings='api = "messages"\napi_key_env = "PROBE_KEY"')

    (seen,) = upstream.seen
    _, (asked,), (result,) = (turn["content"] for turn in seen.json["messages"])
    assert (run.pass_rate, seen.target, seen.headers["x-api-key"]) == (1, "/v1/messages", "k")
    assert (seen.json["system"], seen.json["max_tokens"]) == ("Help.\n\nBe brief.", 4096)
    assert (asked["input"], result["content"], result["tool_use_id"]) == ({"id": 17}, "paid", asked["id"])
    assert seen.json["tools"] == [{"name": "refund", "description": "Pay back.", "input_schema": SCHEMA}]


async def test_a_case_is_rewritten_for_responses(probe, upstream):
    call = {"type": "function_call", "call_id": "c", "name": "refund", "arguments": '{"id": 17}'}
    upstream.reply({"object": "response", "status": "completed", "output": [call]})

    (run,) = await probe(LOOKED_UP, settings='api = "responses"')

    body = upstream.seen[0].json
    _, asked, result = body["input"]
    assert (run.pass_rate, body["instructions"], body["tools"][0]["name"]) == (1, "Help.\n\nBe brief.", "refund")
    assert (asked["name"], result["output"], result["call_id"]) == ("find", "paid", asked["call_id"])


AGENT = '[agents.desk]\npath = "/ask"\nquestion = "{}"\nanswer = "text"\ntool_calls = "ran"\ntask = "session"\n'
BY_FIELD = "[experiments.tone.arms.old]\n[experiments.tone.arms.new]\nbody = { version = 2 }\n"


async def test_a_plain_agent_gets_a_fresh_session_and_its_own_calls_are_checked(probe, upstream):
    upstream.reply({"text": "Done.", "ran": [{"name": "refund", "arguments": {"id": 17}, "result": "ok"}]})
    upstream.stream(sse({"text": "Do"}, {"text": "ne."}))
    cases = [HELLO | {"expected_tools": ["refund"]}, {"id": "b", "input": "Hi", "key_points": ["done"]}]

    runs = await probe(*cases, settings="concurrency = 1", tables=AGENT.format("query.text") + BY_FIELD)

    first, second = (seen.json for seen in upstream.seen)
    assert [run.pass_rate for run in runs] == [1, 1]
    assert first.pop("session") != second.pop("session")
    assert first == {"query": {"text": "Hi"}, "version": 2}


async def test_an_agent_may_have_acted_so_its_error_is_not_retried(probe, upstream):
    upstream.reply({}, status=500)

    (run,) = await probe(HELLO, tables=AGENT.format("messages[-1].content") + BY_FIELD)

    assert run.pass_rate is None
    assert [seen.json["messages"] for seen in upstream.seen] == [[{"role": "user", "content": "Hi"}]]


async def test_a_busy_model_is_asked_again(probe, upstream):
    upstream.reply({}, status=429)
    upstream.reply({"error": {"message": "Overloaded"}})

    assert (await probe(HELLO))[0].pass_rate == 1


async def test_a_slow_reply_is_unknown(probe, upstream):
    upstream.stream([asyncio.Event()])

    (run,) = await probe(HELLO, settings="timeout_seconds = 0.05")

    assert run.attempts[0].problem == "No whole reply came in 0.05 s."


async def test_an_upstream_that_refuses_everything_is_soon_left_alone_and_its_key_is_not_shown(
    probe, upstream, monkeypatch
):
    monkeypatch.setenv("PROBE_KEY", "hunter")
    for _ in range(50):
        upstream.reply({"error": {"message": "Bad key hunter"}}, status=401)

    runs = await probe(*(HELLO | {"id": n} for n in range(50)), settings='api_key_env = "PROBE_KEY"')

    assert (summarise(runs).unknown, runs[-1].attempts[0].problem) == (
        50,
        "The upstream answered 401: Bad key [secret]",
    )
    assert len(upstream.seen) < 15


async def test_an_arm_with_its_own_upstream_gets_its_own_key(probe, upstream, monkeypatch):
    monkeypatch.setenv("PROBE_KEY", "usual")
    monkeypatch.setenv("OTHER_KEY", "other")
    async with mock_upstream() as other:
        arms = f'{ARMS}upstream = "{other.url}"\napi_key_env = "OTHER_KEY"'
        await probe(HELLO, settings='api_key_env = "PROBE_KEY"', tables=arms, arms=("old", "new"))

    assert [each.seen[0].headers["Authorization"] for each in (upstream, other)] == ["Bearer usual", "Bearer other"]


async def test_a_configured_judge_checks_key_points_and_its_failure_is_unknown(probe):
    def grade(body):
        return 3 if "Greets" in body["messages"][0]["content"] else 1 if "Swears" in str(body) else "No idea."

    cases = [{"id": point, "input": "Hi", "key_points": [point]} for point in ("Greets", "Swears", "Other")]
    async with mock_judge(grade) as judge:
        runs = await probe(*cases, tables=ARMS + judge.table())

    assert [run.pass_rate for run in runs] == [1, 0, None]


async def test_only_cases_that_the_experiment_matches_are_run(probe):
    tables = '[experiments.tone]\nmatch = { prompt_contains = "support desk" }\n' + ARMS

    assert [run.id for run in await probe(HELLO, HELLO | {"id": "b", "prompt": "A support desk."}, tables=tables)] == [
        "b"
    ]
    with pytest.raises(UserError, match="prompt_file"):
        await probe(HELLO | {"prompt": "A sales desk."}, tables=tables)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ('api = "message"', 'Did you mean "messages"'),
        ('judge = "x"', "not a judge"),
        ('api_key_env = "NO_SUCH"', "NO_SUCH"),
    ],
)
async def test_faulty_settings_stop_it_before_any_call(probe, upstream, settings, message):
    with pytest.raises(UserError, match=message):
        await probe(HELLO, settings=settings)
    assert upstream.seen == []


async def test_an_upstream_that_reads_its_arm_from_the_header_is_told_it(probe, upstream):
    await probe(HELLO, arms=("old", "new"))

    assert {seen.headers["X-Splitvane-Arm"] for seen in upstream.seen} == {"tone=old", "tone=new"}


async def test_a_missed_call_says_when_no_tool_was_on_offer(probe):
    bare, offered = await probe(HELLO | {"expected_tools": "refund"}, LOOKED_UP)

    assert ["--tools-file" in run.checked[0].reasons[0] for run in (bare, offered)] == [True, False]
