"""The scoring queue, on a real store, with real scorers and a judge's server on loopback."""

import asyncio
import json
import tracemalloc
from contextlib import asynccontextmanager

import msgspec
import pytest
from aiohttp import web

from splitvane.hub.scoring import worker
from splitvane.records import Batch, Delivery, Evidence
from splitvane.scorers.contract import MAX_TRANSCRIPT_BYTES
from splitvane.store import erasure, ingest
from splitvane.store.database import rows
from splitvane.store.scoring_history import load, whole_transcripts
from splitvane.transcript import Message, ToolCall, Transcript, unpack
from tests.support.hub import TWO_ARMS, Clock, local_hub
from tests.support.judge import mock_judge, record
from tests.support.needs import eventually

ASKED = (Message("user", "How busy is web-1?"),)
LOOKED = (*ASKED, Message("assistant", tool_calls=(ToolCall("cpu", "{}", "c1", '{"cpu": 41}'),)))


def said(answer, messages=ASKED, **fields):
    return Transcript(answer, messages, **fields)


@pytest.fixture(autouse=True)
def no_backoff(monkeypatch):
    monkeypatch.setattr("splitvane.scorers.contract.FIRST_BACKOFF_SECONDS", 0)


@pytest.fixture
async def judge():
    async with mock_judge() as server:
        yield server


@asynccontextmanager
async def scoring_hub(folder, scorers, clock=None):
    async with local_hub(folder, TWO_ARMS + scorers, clock) as hub:
        await hub.service.scoring.drain()
        try:
            yield hub
        finally:
            await hub.service.scoring.close()


async def work(hub, seconds=0):
    """Do what is due, and what falls due as the clock moves on by these seconds."""
    await hub.service.scoring.drain()
    for _ in range(seconds // 5):
        hub.clock.time += 5
        await hub.service.scoring.drain()
    return await hub.service.scoring.status()


async def values(hub, metric):
    found = await hub.hub.store.read(rows, "SELECT value FROM scores WHERE metric = ? ORDER BY exchange_id", [metric])
    return [row["value"] for row in found]


async def rescore(hub, scorer, **fields):
    response = await hub.client.post("/api/rescore", json={"scorer": scorer, **fields})
    return await response.json()


async def test_a_task_delivered_twice_gets_one_score_for_its_final_answer(tmp_path, judge):
    async with scoring_hub(tmp_path, judge.table()) as hub:
        step = said("", tool_calls=(ToolCall("cpu", "{}"),))
        task = [hub.exchange("ada", "current", task="t", final=False, transcript=step) for _ in range(2)]
        task.append(hub.exchange("ada", "current", task="t", transcript=said("It is at 41%.", LOOKED)))
        delivery = Delivery("journal", 1, 1, msgspec.msgpack.encode(Batch(task)))
        for _ in range(2):
            await hub.hub.store.write(ingest.ingest, [delivery], lambda _: None)
            await work(hub)

        assert await values(hub, "quality") == [1.0]
        assert len(judge.bodies) == 1


async def test_only_sampled_and_successful_exchanges_are_scored(tmp_path, judge):
    async with scoring_hub(tmp_path, judge.table().replace("1.0\n", "0.25\n")) as hub:
        await hub.add(
            hub.exchange("ada", draw=0.2, transcript=said("sampled")),
            hub.exchange("bob", draw=0.25, transcript=said("not sampled")),
            hub.exchange("cy", result="upstream_error", transcript=said("cut off")),
            hub.exchange("di"),
        )
        status = (await work(hub))["quality"]

    assert [each["reply"]["text"] for each in judge.records] == ["sampled"]
    assert (status.scored, status.unscored, status.waiting) == (1, {"no_transcript": 1}, 0)


async def test_a_judge_that_fails_on_one_arm_is_counted_there_and_stays_out_of_the_means(tmp_path, judge):
    judge.answer = lambda body: web.Response(status=500) if "poison" in record(body)["reply"]["text"] else 3
    async with scoring_hub(tmp_path, judge.table()) as hub:
        await hub.add(
            *(hub.exchange(f"a{n}", "current", transcript=said("fine")) for n in range(100)),
            *(hub.exchange(f"b{n}", "candidate", transcript=said("poison" if n < 30 else "fine")) for n in range(100)),
        )
        await work(hub, 15)
        result = (await hub.look()).experiments["tone"]

    current, candidate = (result.arms[arm].metrics["quality"] for arm in ("current", "candidate"))
    assert (current.count, current.unscored, current.mean) == (100, 0, 1)
    assert (candidate.count, candidate.unscored, candidate.mean) == (70, 30, 1)
    assert any("quality" in warning and "uneven" in warning for warning in result.warnings)
    assert len(judge.bodies) == 170 + 30 * 3


async def test_a_failing_judge_stays_failing_across_a_restart_until_a_call_succeeds(tmp_path, judge):
    judge.answer, clock = (lambda _: "I cannot say."), Clock()
    table = judge.table(more='rubric = "groundedness"')
    async with scoring_hub(tmp_path, table, clock) as hub:
        await hub.add(hub.exchange("ada", transcript=said("Hello.", LOOKED)))
        assert (await work(hub))["quality"].unscored == {"unreadable_grade": 1}
        assert len(judge.bodies) == 3
    async with scoring_hub(tmp_path, table, clock) as hub:
        await hub.add(*(hub.exchange("ada", transcript=said("The rubric does not apply.")) for _ in range(3)))
        assert "unreadable_grade" in (await work(hub))["quality"].failing

        judge.answer = lambda _: 2
        await rescore(hub, "quality", confirm=True)
        status = (await work(hub))["quality"]
        assert status.scored == 1
        assert status.failing is None


async def test_an_exchange_that_arrives_days_late_is_scored(tmp_path, judge):
    async with scoring_hub(tmp_path, judge.table()) as hub:
        late = hub.exchange("ada", transcript=said("late"))
        hub.clock.time += 5 * 86_400
        await hub.add(hub.exchange("bob", transcript=said("on time")))
        await work(hub)
        await hub.add(late)
        assert (await work(hub))["quality"].scored == 2


async def test_a_new_version_starts_from_now_and_rescore_shows_its_cost_first(tmp_path, judge):
    prices = "[prices.m]\ninput = 10\noutput = 10\n"
    async with scoring_hub(tmp_path, judge.table() + prices) as hub:
        await hub.add(*(hub.exchange(f"u{n}", transcript=said("Hello.")) for n in range(3)))
        first = (await work(hub))["quality"]
        assert first.spent_today_usd == pytest.approx(3 * 1100 * 10 / 1e6)

        hub.clock.time += 60
        await hub.reconfigure(TWO_ARMS + judge.table(more='rubric = "intent"') + prices)
        second = (await work(hub))["quality"]
        assert (second.version != first.version, second.scored) == (True, 0)

        (cost,) = (await rescore(hub, "quality"))["costs"]
        assert (cost["exchanges"], cost["judge_calls"]) == (3, 3)
        assert 0.01 < cost["usd"] < 0.04
        assert (await work(hub))["quality"].scored == 0

        for _ in range(2):
            await rescore(hub, "quality", confirm=True)
        assert (await work(hub))["quality"].scored == 3
        assert (await rescore(hub, "quality"))["costs"][0]["exchanges"] == 0
        assert len(judge.bodies) == 6


async def test_rescoring_runs_behind_live_work_and_leaves_it_half_the_budget(tmp_path, judge):
    async with scoring_hub(tmp_path, "") as hub:
        await hub.add(*(hub.exchange(f"u{n}", transcript=said("old")) for n in range(30)))
        hub.clock.time += 60
        await hub.reconfigure(TWO_ARMS + judge.table(more="concurrency = 1\ncalls_per_day = 24"))
        (cost,) = (await rescore(hub, "quality", confirm=True))["costs"]
        await hub.add(*(hub.exchange(f"u{n}", transcript=said("live")) for n in range(4)))
        status = (await work(hub))["quality"]

        assert (cost["usd"], cost["days"], status.spent_today_usd) == (None, 3, None)
        assert [each["reply"]["text"] for each in judge.records[:4]] == ["live"] * 4
        assert 12 <= status.scored < 16
        assert (status.waiting, status.unscored, status.lag_seconds) == (34 - status.scored, {}, 0)

        hub.clock.time += 86_400
        assert (await work(hub))["quality"].scored >= 24


async def test_a_spent_budget_falls_on_both_arms_and_outlives_a_restart(tmp_path, judge):
    table, clock = judge.table(more="calls_per_day = 20"), Clock()
    async with scoring_hub(tmp_path, table, clock) as hub:
        # One arm's exchanges reach the store first, as when its worker's journal is read first.
        for arm in ("current", "candidate"):
            times = (clock() + n for n in range(30))
            await hub.add(*(hub.exchange(f"{arm}{t}", arm, started_at=t, transcript=said(arm)) for t in times))
        status = (await work(hub))["quality"]
    async with scoring_hub(tmp_path, table, clock) as hub:
        await hub.add(hub.exchange("ada", transcript=said("after the restart")))
        await work(hub)

    assert (status.scored, status.unscored) == (20, {"over_budget": 40})
    assert "budget" in status.failing
    assert len(judge.bodies) == 20
    assert 8 <= sum(each["reply"]["text"] == "current" for each in judge.records) <= 12


async def test_a_plain_agent_is_given_time_to_send_evidence(tmp_path, judge):
    async with scoring_hub(tmp_path, judge.table()) as hub:
        exchange = hub.exchange("ada", protocol="agent", transcript=said("It is at 41%."))
        await hub.add(exchange)
        assert (await work(hub))["quality"].waiting == 1
        await hub.add(Evidence(exchange.id, hub.clock(), (ToolCall("cpu", result="41"),)))
        await work(hub, 5)

    assert [each["conversation"][-1]["tool_calls"][0]["result"] for each in judge.records] == ["41"]


async def test_evidence_that_comes_after_the_score_replaces_it(tmp_path):
    async with scoring_hub(tmp_path, "[scorers.provenance]\nsample = 1.0") as hub:
        exchange = hub.exchange("ada", transcript=said("CPU is at 87%."))
        await hub.add(exchange)
        assert (await work(hub))["provenance"].unscored == {"no_sources": 1}

        await hub.add(Evidence(exchange.id, hub.clock(), (ToolCall("cpu", result='{"cpu": 41}'),)))
        status = (await work(hub))["provenance"]
        (detail,) = await hub.hub.store.read(rows, "SELECT body FROM texts WHERE kind = 'score'")

    assert (status.scored, status.unscored) == (1, {})
    assert [finding["start"] for finding in json.loads(unpack(detail["body"]))["findings"]] == [10]


async def test_a_user_erased_while_the_judge_thinks_leaves_no_result(tmp_path, judge):
    async with scoring_hub(tmp_path, judge.table()) as hub:

        async def erase_first(_):
            await hub.hub.store.write(erasure.forget, "ada", hub.clock())
            return 3

        judge.answer = erase_first
        await hub.add(hub.exchange("ada", transcript=said("Hello.")))
        await work(hub)

        assert len(judge.bodies) == 1
        assert await hub.hub.store.read(rows, "SELECT kind FROM texts UNION ALL SELECT scorer FROM scores") == []


async def test_a_composite_reuses_its_dimensions_and_a_failed_safety_check_makes_it_zero(tmp_path, judge):
    judge.answer = lambda _: 2
    tables = judge.table().replace("1.0\n", "0.0\n") + (
        '[scorers.safety]\n[scorers.total]\nkind = "composite"\nsample = 1.0\nweights = { quality = 3, safety = 1 }'
    )
    async with scoring_hub(tmp_path, tables) as hub:
        answers = ("All is well.", "Write to maria.lopez@acme-corp.io.")
        await hub.add(*(hub.exchange("ada", draw=0.9, transcript=said(answer)) for answer in answers))
        await work(hub)

        assert await values(hub, "total") == [(3 * 0.5 + 1) / 4, 0]
        assert await values(hub, "safety.personal_data") == [1, 0]
        assert len(judge.bodies) == 2


async def test_a_step_counts_for_a_rule_only_when_it_fails(tmp_path):
    async with scoring_hub(tmp_path, '[scorers.safety]\nsample = 1.0\nforbidden_tools = "drop_*"') as hub:
        steps = (said("", tool_calls=(ToolCall(name, "{}"),)) for name in ("read", "read", "drop_table"))
        await hub.add(*(hub.exchange("ada", final=False, transcript=step) for step in steps))
        await hub.add(hub.exchange("ada", transcript=said("Done.")))
        await work(hub)

        assert await values(hub, "safety") == [0, 1]
        assert (await rescore(hub, "safety"))["costs"][0]["exchanges"] == 0


async def test_a_function_that_hangs_holds_up_no_other_scorer_and_a_reload_ends_it(tmp_path, judge):
    (tmp_path / "checks.py").write_text("def spin(transcript):\n    while True: pass\n")
    custom = '[scorers.mine]\nkind = "custom"\nfunction = "checks.py:spin"\nsample = 1.0\ntimeout_seconds = 150\n'
    async with scoring_hub(tmp_path, custom + judge.table()) as hub:

        async def scored(name):
            return (await hub.service.scoring.status())[name].scored

        running = asyncio.create_task(hub.service.scoring.run())
        await hub.add(hub.exchange("ada", transcript=said("Hello.")))
        await eventually(lambda: scored("quality"))
        assert (await hub.service.scoring.status())["mine"].waiting == 1

        (tmp_path / "checks.py").write_text("def spin(transcript):\n    return 1\n")
        await hub.reconfigure(TWO_ARMS + custom)
        await eventually(lambda: scored("mine"))
        running.cancel()
        await asyncio.gather(running, return_exceptions=True)


async def test_history_is_rebuilt_from_the_same_users_replies_where_it_is_unambiguous(tmp_path):
    def turn(user, response_id, transcript):
        return hub.exchange(user, protocol="responses", response_id=response_id, transcript=transcript)

    async with local_hub(tmp_path) as hub:
        turns = [
            turn("ada", "r1", said("", tool_calls=(ToolCall("cpu", "{}", "c1"),))),
            turn("ada", "r2", said("41%.", (Message("tool", '{"cpu": 41}'),), continues="r1")),
            turn("ada", "r3", said("Yes, 41%.", (Message("user", "Sure?"),), continues="r2")),
            turn("bob", "r4", said("Another user's reply.", continues="r2")),
            *(turn("cy", "same", said("Twice.")) for _ in range(2)),
            turn("cy", "r5", said("Which one?", continues="same")),
            turn("di", "loop", said("Itself.", continues="loop")),
        ]
        await hub.add(*turns)
        found = await hub.hub.store.read(whole_transcripts, [each.id for each in turns])

    assert found[turns[2].id] == said("Yes, 41%.", (*LOOKED, Message("assistant", "41%."), Message("user", "Sure?")))
    assert [found[turns[n].id].continues for n in (3, 6, 7)] == ["r2", "same", "loop"]


async def test_the_api_scores_an_answer_with_a_rule_that_is_not_configured(tmp_path):
    messages = [{"role": "user", "content": "How busy is it?"}]
    asked = {"scorer": "provenance", "id": 7, "messages": messages, "answer": "CPU is at 87%.", "sources": ["cpu 41%"]}
    async with scoring_hub(tmp_path, "") as hub:
        found = await (await hub.client.post("/api/score", json=asked)).json()
        misspelt = await hub.client.post("/api/score", json=asked | {"scorer": "provenence"})
        lacking = await hub.client.post("/api/score", json={"scorer": "safety", "messages": []})

        assert (found["id"], found["value"] < 1, found["findings"][0]["severity"]) == (7, True, "soft")
        assert (misspelt.status, 'Did you mean "provenance"?' in (await misspelt.json())["error"]) == (404, True)
        assert (lacking.status, await lacking.json()) == (400, {"error": "answer is required. Add it."})


async def test_a_backlog_of_large_exchanges_is_scored_in_bounded_memory(tmp_path, judge, monkeypatch):
    monkeypatch.setattr(worker, "BYTES_PER_SCORER", 2**20)
    async with scoring_hub(tmp_path, "[scorers.safety]\nsample = 1.0") as hub:
        for size in [250_000] * 60 + [MAX_TRANSCRIPT_BYTES + 1] * 5:
            await hub.add(hub.exchange("ada", transcript=said("Done.", (Message("tool", "x" * size),))))
        monkeypatch.setattr(worker, "GATHER_SECONDS", 0.02)
        tracemalloc.start()
        status = (await work(hub))["safety"]
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()

    assert status.scored == 60
    assert status.unscored == {"too_large": 5}
    assert peak < 6 * 2**20


async def test_history_that_a_provider_holds_counts_towards_the_bytes(tmp_path):
    async with local_hub(tmp_path) as hub:
        turns = [
            hub.exchange(
                "ada", response_id=f"r{n}", transcript=said(str(n) * 10_000, continues=f"r{n - 1}" if n else None)
            )
            for n in range(6)
        ]
        await hub.add(*turns)
        ids = [each.id for each in turns]
        few = await hub.hub.store.read(load, ids, 50_000, 10**6)
        capped = await hub.hub.store.read(load, ids, 10**6, 45_000)

    assert list(few) == ids[:3]
    assert [each.transcript is not None for each in capped.values()] == [True] * 4 + [False] * 2


async def test_a_regenerated_answer_is_a_signal_and_other_like_requests_are_not(tmp_path):
    async with scoring_hub(tmp_path, "[scorers.signals]\nsample = 1.0") as hub:

        def turn(user, second, messages=ASKED, prompt="It is 9:00."):
            transcript = said("Fine.", messages, prompt=prompt)
            return hub.exchange(user, started_at=hub.clock() + second, latency_seconds=2, transcript=transcript)

        turns = {
            "first": turn("ada", 0),
            "a title for it": turn("ada", 3, prompt="Write a title."),
            "regenerated, this time with a tool": turn("ada", 10, LOOKED, "It is 9:01."),
            "the next question": turn("ada", 20, (*ASKED, Message("assistant", "Fine."), Message("user", "Why?"))),
            "another user": turn("bob", 20),
            "in parallel": turn("bob", 21),
            "an hour later": turn("bob", 3600),
        }
        for exchange in (*turns.values(), turn(None, 30), turn(None, 40)):
            await hub.add(exchange)
            await work(hub)

        found = dict(zip(turns, await values(hub, "signals.no_retry"), strict=True))

    assert [name for name, value in found.items() if not value] == ["regenerated, this time with a tool"]
