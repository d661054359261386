"""The judge on the wire, through the real SDK."""

import asyncio
import json
import tomllib
from contextlib import asynccontextmanager

import pytest
from aiohttp import web

from splitvane.config.root import Config
from splitvane.config.scorers import JudgeConfig
from splitvane.scorers.contract import Score, Unscored
from splitvane.scorers.runner import ScorerRunner
from splitvane.transcript import Message, ToolCall, Transcript
from tests.support.judge import completion, mock_judge, verdict
from tests.support.needs import free_port

ANSWER = Transcript("It ships on Friday.", (Message("user", "When?"),), "ARM PROMPT", "CONTROL PROMPT")


@asynccontextmanager
async def judging(answer=lambda _: 3, more="", price=lambda _: None):
    async with mock_judge(answer) as server:
        config = Config.model_validate(tomllib.loads(f'upstream = "http://127.0.0.1:9"\n{server.table(more=more)}'))
        async with ScorerRunner(config.scorers, price, now=lambda: 1_800_000_000.0) as runner:
            yield server, runner


async def test_it_asks_for_reasoning_before_the_score_and_shows_no_prompt():
    notes = {"issues": ["No date."], "strengths": ["Short."], "suggestions": ["Add one."]}
    async with judging(lambda _: verdict(2, **notes)) as (server, runner):
        result = await runner.score("quality", ANSWER)

    assert result == Score(0.5, reasoning="It is fine.", **{key: tuple(value) for key, value in notes.items()})
    keys = list(server.bodies[0]["response_format"]["json_schema"]["schema"]["properties"])
    assert (keys[0], keys[-1]) == ("reasoning", "score")
    assert "PROMPT" not in json.dumps(server.bodies)


async def test_it_takes_nothing_from_openai_variables_and_sends_each_key_to_its_own_server(monkeypatch):
    for name in ("API_KEY", "ADMIN_KEY", "ORG_ID", "PROJECT_ID"):
        monkeypatch.setenv(f"OPENAI_{name}", "ambient")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Team: ambient\nAuthorization: Bearer ambient")
    monkeypatch.setenv("JUDGE_KEY", "mine")
    async with mock_judge() as other:
        more = f'api_key_env = "JUDGE_KEY"\npanel = [{{ model = "n", base_url = "{other.url}" }}]'
        async with judging(more=more) as (server, runner):
            assert (await runner.score("quality", ANSWER)).value == 1

    assert [each.headers[0]["Authorization"] for each in (server, other)] == ["Bearer mine", "Bearer none"]
    assert not any("ambient" in value for each in (server, other) for value in each.headers[0].values())


async def test_fields_that_the_server_refuses_are_dropped_once_and_for_all():
    def picky(body):
        if "response_format" in body:
            return web.json_response({"error": "bad request"}, status=400)
        return web.json_response({"error": "temperature is fixed"}, status=400) if "temperature" in body else 3

    async with judging(picky) as (server, runner):
        assert [(await runner.score("quality", ANSWER)).value for _ in range(3)] == [1, 1, 1]
    assert len(server.bodies) == 5


async def test_a_request_that_is_refused_either_way_does_not_turn_structured_output_off():
    async with judging(lambda _: web.Response(status=400, text="too long")) as (server, runner):
        assert (await runner.score("quality", ANSWER)).reason == "judge_http_400"
        server.answer = lambda _: 3
        await runner.score("quality", ANSWER)
    assert "response_format" in server.bodies[-1]


@pytest.mark.parametrize(
    ("answer", "reason"),
    [
        (lambda _: web.Response(status=503), "judge_http_503"),
        (lambda _: web.json_response({"error": {"message": "overloaded"}}), "judge_error"),
        (lambda _: web.Response(text="<html>"), "judge_error"),
        (lambda _: completion(None), "unreadable_grade"),
        (lambda _: completion(f"A draft: {verdict(3)} but then", "length"), "judge_cut_short"),
    ],
)
async def test_a_failure_is_unscored_after_one_call(answer, reason):
    async with judging(answer) as (server, runner):
        result = await runner.score("quality", ANSWER)
    assert (result.reason, result.failed, len(server.bodies)) == (reason, True, 1)


async def test_a_silent_server_times_out():
    async with judging(lambda _: asyncio.sleep(1, 3), "timeout_seconds = 0.05") as (_, runner):
        assert (await runner.score("quality", ANSWER)).reason == "judge_timeout"


async def test_a_panel_gives_its_mean_and_nothing_when_one_member_is_down():
    async with judging(lambda body: {"m": 3, "n": 2}[body["model"]], 'panel = [{ model = "n" }]') as (_, runner):
        assert (await runner.score("quality", ANSWER)).value == 0.75
    async with judging(more=f'panel = [{{ model = "n", base_url = "http://127.0.0.1:{free_port()}" }}]') as (_, runner):
        assert (await runner.score("quality", ANSWER)).reason == "judge_unreachable"
        assert runner.spends["quality"].calls == 1


async def test_calls_at_once_and_dollars_a_day_are_capped():
    waiting, peaks = [], []

    async def slowly(body):
        waiting.append(body)
        peaks.append(len(waiting))
        await asyncio.sleep(0.05)
        waiting.pop()
        return 3

    async with judging(slowly, "concurrency = 2\nusd_per_day = 5", lambda _: 1.0) as (_, runner):
        results = await asyncio.gather(*(runner.score("quality", ANSWER) for _ in range(12)))

    assert max(peaks) <= 2
    assert sum(isinstance(result, Score) for result in results) in (5, 6)
    assert {result.reason for result in results if isinstance(result, Unscored)} == {"over_budget"}


async def test_a_provider_s_own_bill_behind_a_gateway_counts_towards_the_budget():
    usage = {"cost": 0, "cost_details": {"upstream_inference_cost": 3}}
    reply = {"choices": [{"message": {"content": '{"reasoning": "Fine.", "score": 3}'}}], "usage": usage}

    async with judging(lambda _: web.json_response(reply), "usd_per_day = 5") as (server, runner):
        results = [await runner.score("quality", ANSWER) for _ in range(3)]

    assert len(server.bodies) == 2
    assert results[2].reason == "over_budget"


@pytest.mark.parametrize(
    ("more", "answer"),
    [("calls_per_minute = 1", lambda _: 3), ("", lambda _: web.Response(status=429, headers={"Retry-After": "50"}))],
)
async def test_the_next_call_waits_for_the_rate_or_as_the_server_asks(more, answer):
    async with judging(answer, more) as (server, runner):
        await runner.score("quality", ANSWER)
        with pytest.raises(TimeoutError):
            async with asyncio.timeout(0.2):
                await runner.score("quality", ANSWER)
    assert len(server.bodies) == 1


@pytest.mark.parametrize(
    ("rubric", "transcript", "reason"),
    [
        ("answer_quality", Transcript(tool_calls=(ToolCall("look"),)), "not_final"),
        ("tool_calls", ANSWER, "no_tool_calls"),
        ("groundedness", ANSWER, "no_sources"),
        ("satisfaction", ANSWER, "no_follow_up"),
        (
            "satisfaction",
            Transcript("Friday.", (Message("assistant", "Hi!"), Message("user", "When?"))),
            "no_follow_up",
        ),
        ("groundedness", Transcript("41", (Message("tool", "41"),), continues="resp_1"), "history_unseen"),
    ],
)
async def test_a_rubric_that_does_not_apply_costs_no_call(rubric, transcript, reason):
    async with judging(more=f'rubric = "{rubric}"') as (server, runner):
        assert (await runner.score("quality", transcript), server.bodies) == (Unscored(reason), [])


async def test_key_points_are_put_one_by_one():
    async with judging(lambda body: 2 + ("the day" in body["messages"][0]["content"])) as (_, runner):
        assert await runner.covers("quality", ANSWER, ["Names the day", "Names the carrier"]) == (True, False)


@pytest.mark.parametrize(
    ("answer", "reason"),
    [
        (
            lambda _: web.json_response({"error": {"code": "content_filter", "param": "prompt"}}, status=400),
            "judge_filtered",
        ),
        (lambda _: web.json_response({"error": {"code": "data_inspection_failed"}}, status=400), "judge_filtered"),
        (lambda _: completion(None, "content_filter"), "judge_filtered"),
        (
            lambda _: web.json_response({"error": {"code": "context_length_exceeded"}}, status=400),
            "judge_context_exceeded",
        ),
    ],
)
async def test_a_conversation_that_the_server_will_not_take_is_sent_once(answer, reason):
    async with judging(answer) as (server, runner):
        result = await runner.score("quality", ANSWER, retry=True)

    assert result.reason == reason
    assert len(server.bodies) == 1


async def test_an_address_may_have_a_query_and_reasoning_may_be_a_list(monkeypatch):
    monkeypatch.setenv("JUDGE_KEY", "mine")
    async with mock_judge(lambda _: verdict(3, reasoning=["Right.", "Short."])) as server:
        table = JudgeConfig(base_url=f"{server.url}/?api-version=2024-10-21", model="m", api_key_env="JUDGE_KEY")
        async with ScorerRunner({"quality": table}) as runner:
            result = await runner.score("quality", ANSWER)

    assert result == Score(1, reasoning="Right.\nShort.")
    assert server.targets == ["/v1/chat/completions?api-version=2024-10-21"]
    assert server.headers[0]["api-key"] == "mine"


@pytest.mark.parametrize(("more", "sent"), [("", False), ("max_context_chars = 2000", False), ("mask = false", True)])
async def test_secrets_and_personal_data_reach_a_judge_only_when_masking_is_off(more, sent):
    key, card = "AKIA" + "Q3EGRIV7ZT5W2XLM", "4111 1111 1111 1111"
    result = json.dumps({"notes": "All is well. " * 500, "aws": key, "password": "sunshine"})
    said = (Message("user", f"My card is {card}."), Message("assistant", tool_calls=(ToolCall("env", result=result),)))

    async with judging(more=more) as (server, runner):
        await runner.score("quality", Transcript(f"Log in with sunshine and {key}.", said))

    assert [value in json.dumps(server.bodies) for value in (key, card, "sunshine")] == [sent] * 3


async def test_satisfaction_shows_the_previous_answer_with_what_the_user_said_next():
    turns = (Message("user", "When?"), Message("assistant", "Friday."), Message("user", "No, you said Monday!"))
    looked = Message("assistant", tool_calls=(ToolCall("orders", result="Monday"),))

    async with judging(lambda _: 1, 'rubric = "satisfaction"') as (server, runner):
        result = await runner.score("quality", Transcript("Sorry, Monday.", (*turns, looked)))

    assert result.value == 0
    assert server.records == [
        {
            "conversation": [{"role": "user", "text": "When?"}],
            "reply": {"text": "Friday."},
            "next_user_message": "No, you said Monday!",
        }
    ]
