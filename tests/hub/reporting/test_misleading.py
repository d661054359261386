"""Traffic that could mislead a verdict, through the store and the live report."""

import json
import random

import pytest
from click.testing import CliRunner

from splitvane.cli.main import main
from splitvane.clock import DAY, HOUR
from splitvane.scorers import registry
from splitvane.store import export, scores
from tests.support.hub import TWO_ARMS, local_hub

ARMS = ("current", "candidate")


def config(settings="", tables=""):
    table = f'[experiments.tone]\ngoal = "task_success"\nmin_days = 0\n{settings}\n[experiments.tone.arms.current]'
    return TWO_ARMS.replace("[experiments.tone.arms.current]", table) + tables


async def result_of(local):
    return (await local.look()).experiments["tone"]


def task(local, user, arm, success, *, steps=0, named=False, delay=0, **fields):
    """Its calls, and then its outcome on the final answer, unless `success` is None."""
    fields |= {"task": f"{user}-task"} if named else {}
    calls = [local.exchange(user, arm, final=step == steps, **fields) for step in range(steps + 1)]
    at = calls[-1].started_at + delay
    outcome = local.feedback("task_success", float(bool(success)), id=calls[-1].id, accepted_at=at, observed_at=at)
    return calls if success is None else [*calls, outcome]


@pytest.mark.parametrize(
    ("cancelled", "verdict"),
    [
        ({}, "roll_back"),
        ({"first_token_seconds": 0.1, "idle_seconds": 1.5}, "roll_back"),
        ({"first_token_seconds": 0.1, "idle_seconds": 0.05}, "ship"),
    ],
)
async def test_a_caller_who_gives_up_waiting_counts_and_one_who_stops_a_stream_does_not(tmp_path, cancelled, verdict):
    async with local_hub(tmp_path, config()) as local:
        records = []
        for n in range(500):
            records += task(local, f"a{n}", "current", n % 10 < 6) + task(local, f"b{n}", "candidate", n % 10 < 8)
        left = (local.exchange(f"b{n}", "candidate", result="cancelled", **cancelled) for n in range(0, 500, 7))
        await local.add(*left, *records)
        assert (await result_of(local)).verdict == verdict


async def test_an_arm_whose_every_call_hangs_is_rolled_back_with_an_alert(tmp_path):
    async with local_hub(tmp_path, config()) as local:
        await local.add(*(local.exchange(f"a{n}", "current") for n in range(40)))
        await local.add(*(local.exchange(f"b{n}", "candidate", result="cancelled") for n in range(40)))
        report = await local.look()
    assert report.experiments["tone"].state == "rolled_back"
    assert "rollback" in [alert.name for alert in report.alerts]


@pytest.mark.parametrize("named", [True, False])
@pytest.mark.parametrize("metric", ["cost_usd", "latency_seconds", "output_tokens"])
async def test_cheaper_calls_do_not_hide_a_dearer_task_live_or_in_its_export(tmp_path, named, metric):
    async with local_hub(tmp_path, config(f"guardrails = {{ {metric} = 0.1 }}")) as local:
        records = []
        for n in range(60):
            records += task(local, f"a{n}", "current", n % 2, steps=1, named=named, **{metric: 100 + n % 3})
            records += task(local, f"b{n}", "candidate", n % 9, steps=5, named=named, **{metric: 62 + n % 3})
        await local.add(*records)
        result = await result_of(local)
        await local.hub.store.read(export.export, tmp_path / "calls.csv", "exchanges", "csv", "tone", 0)
    options = ["--user", "user", "--arm", "arm", "--control", "current", "--metric", metric, "--json"]
    table = json.loads(CliRunner().invoke(main, ["analyze", str(tmp_path / "calls.csv"), *options]).stdout)

    candidate = result.arms["candidate"]
    assert result.verdict == "roll_back"
    assert candidate.metrics[metric].mean == pytest.approx(6 * 63)
    assert candidate.metrics[metric].per_call == pytest.approx(63)
    assert [arm.metrics["task_success"].coverage for arm in result.arms.values()] == [1, 1]
    assert table["experiments"]["calls"]["verdict"] == "roll_back"
    assert table["experiments"]["calls"]["arms"]["candidate"]["metrics"][metric]["mean"] == pytest.approx(6 * 63)


async def test_one_users_concurrent_tasks_count_apart_and_an_outcome_on_every_step_counts_once(tmp_path):
    async with local_hub(tmp_path, config()) as local:
        calls = [local.exchange("ada", "candidate", final=n > 3, started_at=local.clock() + n) for n in range(6)]
        await local.add(*calls, *(local.feedback("task_success", 1, id=each.id) for each in calls))
        figures = (await result_of(local)).arms["candidate"].metrics
    assert figures["calls_per_task"].raw_mean == 3
    assert figures["task_success"].count == 2


async def test_the_bill_is_for_a_month_of_all_traffic_and_unknown_where_calls_have_no_price(tmp_path):
    async with local_hub(tmp_path, config("traffic = 0.25")) as local:
        records = [local.exchange(f"out{n}", "current", runs={}) for n in range(60)]
        for n in range(10):
            records += task(local, f"a{n}", "current", n % 2, cost_usd=0.5)
            records += task(local, f"b{n}", "candidate", n % 2, cost_usd=0.1 if n < 5 else None)
        await local.add(*records)
        local.clock.time += 2 * DAY
        current, candidate = (await result_of(local)).arms.values()
        scraped = await (await local.client.get("/metrics")).text()
    assert current.cost_per_success_usd == 1
    assert current.monthly_cost_usd == 80 * 0.5 * 15
    assert candidate.monthly_cost_usd is None
    assert 'splitvane_arm_monthly_cost_usd{arm="current",experiment="tone"} 600.0' in scraped


async def test_an_equal_arm_whose_successes_come_later_is_compared_on_old_tasks_alone(tmp_path):
    async with local_hub(tmp_path, config()) as local:
        began, records, results = local.clock(), [], []
        for n in range(960):
            for arm, hours in zip(ARMS, (2, 12), strict=True):
                delay = hours * HOUR * (n % 5 > 0)
                records += task(local, f"{arm}{n}", arm, n % 5, delay=delay, started_at=began + n * 180)
        for hours in (14, 48):
            before, local.clock.time = local.clock() - (hours == 14), began + hours * HOUR
            times = (getattr(each, "accepted_at", None) or each.started_at for each in records)
            await local.add(*(each for each, at in zip(records, times, strict=True) if before < at <= local.clock()))
            results.append(await result_of(local))
    early, late = results
    assert early.verdict == "keep_running"
    assert "still arriving" in early.reason
    assert late.waits["task_success"] == pytest.approx(12 * HOUR, rel=0.1)
    assert late.arms["candidate"].metrics["task_success"].difference == pytest.approx(0)


async def test_an_arm_that_drives_away_the_users_who_struggle_does_not_ship(tmp_path):
    async with local_hub(tmp_path, config()) as local:
        records = []
        for arm in ARMS:
            for n in range(500):
                struggles = n % 3 == 0
                for turn in range(1 if struggles and arm == "candidate" else 4):
                    records += task(local, f"{arm}{n}", arm, not struggles or (n + turn) % 4 == 0)
        await local.add(*records)
        result = await result_of(local)
    assert result.arms["candidate"].metrics["task_success"].significant
    assert result.arms["candidate"].metrics["good_outcomes_per_user"].difference < 0
    assert result.verdict == "keep_running"
    assert "do fewer tasks (3.00 each, against 4.00)" in result.reason


async def test_history_and_a_biased_score_narrow_the_interval_and_move_no_true_difference(tmp_path):
    chance, plain = random.Random(1), config(tables="[scorers.signals]")
    async with local_hub(tmp_path, plain) as local:
        version, records, scored = registry.versions(local.hub.config.scorers)["signals"], [], []
        for arm, bias in zip(ARMS, (0, 0.3), strict=True):
            for n in range(300):
                rate = 0.1 + 0.8 * (n % 2)
                records += task(local, f"{arm}{n}", None, chance.random() < rate, started_at=local.clock() - DAY)
                for turn in range(4):
                    success = chance.random() < rate
                    call, *outcome = task(local, f"{arm}{n}", arm, None if turn else success)
                    records += [call, *outcome]
                    value = bias + 0.6 * success
                    scored.append(scores.ScoreRow(call.id, "signals", version, "signals", value, None, False, None, 0))
        await local.add(*records)
        await local.hub.store.write(scores.add, scored)
        result = await result_of(local)
    goal = result.arms["candidate"].metrics["task_success"]
    assert result.covariates == ("task_success before the run", "signals")
    assert goal.std_error < 0.8 * goal.plain_std_error
    assert abs(goal.difference) < 2.5 * goal.std_error
    assert goal.users_saved > 300
