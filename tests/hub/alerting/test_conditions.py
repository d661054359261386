"""Alerts other than degradation."""

import pytest

from splitvane.analysis.probes.status import ProbeStatus
from splitvane.analysis.report import Report, ScorerStatus
from splitvane.clock import HOUR
from tests.support.history import DAY, NO_EXPERIMENT, History, firing, named
from tests.support.hub import TWO_ARMS, local_hub


def experiment(settings):
    return TWO_ARMS.replace("[experiments", f"[experiments.tone]\n{settings}\n[experiments", 1)


async def compare(local, current, candidate):
    history = History(local)
    await history.live(0.01, 60_000, ["current"], **current)
    await history.live(0.01, 60_000, ["candidate"], **candidate)
    return await local.look()


async def test_harm_and_the_rollback_that_it_causes_are_told_and_lapse(tmp_path):
    async with local_hub(tmp_path, experiment("guardrails = { task_success = 0.05 }")) as local:
        report = await compare(local, {"task_success": 0.9}, {"task_success": 0.5})
        assert sorted(firing(report)) == ["guardrail_harmed", "rollback"]
        assert named(report, "guardrail_harmed")[0].metric == "task_success"
        assert "everyone gets current" in named(report, "rollback")[0].summary

        local.clock.time += 2 * HOUR
        assert not firing(await local.look())


async def test_a_rollback_by_hand_ends_the_alert_of_harm_and_raises_none(tmp_path):
    async with local_hub(tmp_path, experiment("auto_rollback = false\nguardrails = { task_success = 0.05 }")) as local:
        assert firing(await compare(local, {"task_success": 0.9}, {"task_success": 0.5})) == ["guardrail_harmed"]
        await local.hub.control.act("tone", "rollback", "test")
        assert not firing(await local.look())


@pytest.mark.parametrize("metric", ["task_success", "thumbs"])
async def test_promoting_a_harmful_arm_keeps_an_alert_firing(tmp_path, metric):
    async with local_hub(tmp_path, experiment("auto_rollback = false\nguardrails = { task_success = 0.05 }")) as local:
        await compare(local, {metric: 0.9}, {metric: 0.5})
        await local.hub.control.act("tone", "promote", "test", arm="candidate")
        local.clock.time += 2 * HOUR

        (alert,) = named(await local.look(), "guardrail_harmed")
        assert alert.resolved_at is None
        assert alert.metric == metric
        assert "everyone gets candidate" in alert.summary


async def test_a_verdict_is_an_alert_until_somebody_acts_on_it(tmp_path):
    async with local_hub(tmp_path, experiment("min_days = 0")) as local:
        (alert,) = (await compare(local, {"thumbs": 0.6}, {"thumbs": 0.9})).alerts
        assert (alert.name, alert.experiment) == ("verdict", "tone")
        assert (await local.look()).alerts == (alert,)

        await local.hub.control.act("tone", "promote", "test", arm="candidate")
        assert not firing(await local.look())


async def test_a_flagged_ratio_is_one_alert(tmp_path):
    async with local_hub(tmp_path) as local:
        await local.add(*History(local).exchanges(1, 1000, ["current", "current", "candidate"]))
        assert firing(await local.look()) == ["sample_ratio"]


@pytest.mark.parametrize(("better", "levels"), [("higher", (0.7, 0.801, 0.9)), ("lower", (0.9, 0.799, 0.7))])
async def test_a_floor_fires_with_no_baseline_and_resolves_once_clear_of_it(tmp_path, better, levels):
    text = NO_EXPERIMENT + f'[metrics.rate]\nbetter = "{better}"\n[monitor]\nfloors = {{ rate = 0.8 }}\n'
    async with local_hub(tmp_path, text) as local:
        history, open_alerts = History(local), []
        for level in levels:
            await history.live(1, rate=level)
            open_alerts.append(firing(await local.look()))
    assert open_alerts == [["floor"], ["floor"], []]


async def test_traffic_that_stops_is_one_alert_that_a_restart_keeps_and_a_request_ends(tmp_path):
    async with local_hub(tmp_path, NO_EXPERIMENT) as local:
        await History(local).live(2, 1000, thumbs=0.8)
        local.clock.time += HOUR / 4
        assert not firing(await local.look())
        local.clock.time += HOUR
        assert firing(await local.look()) == ["traffic_stopped"]
    async with local_hub(tmp_path, NO_EXPERIMENT, local.clock) as local:
        assert firing(await local.look()) == ["traffic_stopped"]
        await History(local).live(0.01, thumbs=0.8)
        assert not firing(await local.look())


async def test_a_hub_that_was_down_waits_for_its_backlog_before_it_tells_of_silence(tmp_path):
    async with local_hub(tmp_path, NO_EXPERIMENT) as local:
        await History(local).live(2, 1000, thumbs=0.8)
    local.clock.time += 5 * HOUR
    async with local_hub(tmp_path, NO_EXPERIMENT, local.clock) as local:
        assert not firing(await local.look())


async def test_nights_and_weekends_are_no_silence_but_a_quiet_monday_is(tmp_path):
    async with local_hub(tmp_path, NO_EXPERIMENT) as local:
        history, start = History(local), local.clock()
        for day in (*range(5), *range(7, 12)):
            local.clock.time = start + day * DAY
            await local.add(*history.exchanges(1 / 3, 600))
        for day, expected in ((11.9, []), (12.3, []), (13.9, []), (14.1, ["traffic_stopped"])):
            local.clock.time = start + day * DAY
            assert firing(await local.look()) == expected


async def test_feedback_that_stops_while_traffic_flows_alerts_until_it_is_accepted(tmp_path):
    async with local_hub(tmp_path, NO_EXPERIMENT) as local:
        history = History(local)
        await history.live(2, thumbs=0.8, task_success=0.8)
        await history.live(0.2, task_success=0.8)
        (alert,) = (await local.look()).alerts
        assert (alert.name, alert.metric) == ("feedback_stopped", "thumbs")

        await local.client.post("/api/accept", json={"metrics": ["thumbs"]})
        assert not firing(await local.look())


async def test_dropped_records_alert_with_the_number_lost_this_time(tmp_path):
    async with local_hub(tmp_path, NO_EXPERIMENT) as local:
        for lost in (7, 5):
            await local.add(counts={"exchanges_dropped": lost})
            report = await local.look()
            assert firing(report) == ["records_dropped"] and report.alerts[0].summary.endswith(f": {lost}.")
            local.clock.time += 2 * HOUR
            assert not firing(await local.look())


async def test_a_record_with_an_impossible_time_alerts_as_dropped(tmp_path):
    async with local_hub(tmp_path, NO_EXPERIMENT) as local:
        await local.add(counts={"records_invalid": 3})
        report = await local.look()
    assert firing(report) == ["records_dropped"] and report.alerts[0].summary.endswith("impossible: 3.")


async def test_a_config_that_is_not_in_force_alerts(tmp_path):
    async with local_hub(tmp_path) as local:
        local.hub.control.problem = "splitvane.toml: mde is wrong."
        assert [(each.name, each.summary) for each in (await local.look()).alerts] == [
            ("config_rejected", "splitvane.toml: mde is wrong.")
        ]
        local.hub.control.problem = None
        assert not firing(await local.look())


async def test_scorers_and_probes_alert_from_their_status(tmp_path):
    scorers = {
        "broken": ScorerStatus("judge", "v", failing="judge_timeout", lag_seconds=9000),
        "slow": ScorerStatus("judge", "v", waiting=900, lag_seconds=9000),
        "fine": ScorerStatus("judge", "v", waiting=3, lag_seconds=20),
    }
    probes = tuple(
        ProbeStatus("tone", arm, "firing", "It fell.", problem="timeout") for arm in ("current", "candidate")
    )
    async with local_hub(tmp_path) as local:
        await local.look()
        report = await local.service.monitor.review(Report(scorers=scorers, probes=probes))

    assert {(alert.name, alert.metric) for alert in report.alerts} == {
        ("scorer_failing", "broken"),
        ("scorer_lagging", "slow"),
        ("probe_regression", None),
        ("probe_failing", None),
    }
    assert len(report.alerts) == 4


def calls(local, count, abandoned_share, **fields):
    gave_up = {"result": "cancelled", "latency_seconds": 1.5, "final": False} | fields
    for _ in range(count):
        local.clock.time += 5
        number = round(local.clock() / 5)
        yield local.exchange(f"user-{number}", **(gave_up if number % 10 < 10 * abandoned_share else {}))


async def test_calls_that_hang_until_their_callers_give_up_raise_an_alert_with_no_history(tmp_path):
    async with local_hub(tmp_path, NO_EXPERIMENT) as local:
        await local.add(*calls(local, 20, 1))
        (alert,) = named(await local.look(), "calls_abandoned")
        assert alert.summary.startswith("Callers gave up waiting on 100.0% of the latest 20 calls.")

        await local.add(*calls(local, 200, 0))
        assert not firing(await local.look())


async def test_callers_who_stop_a_flowing_stream_raise_no_alert(tmp_path):
    async with local_hub(tmp_path, NO_EXPERIMENT) as local:
        await local.add(*calls(local, 100, 0.5, first_token_seconds=0.2, idle_seconds=0.02))
        assert not firing(await local.look())


async def test_abandoned_calls_are_held_against_their_usual_share(tmp_path):
    async with local_hub(tmp_path, NO_EXPERIMENT) as local:
        await local.add(*calls(local, 600, 0.2))
        assert not firing(await local.look())

        await local.add(*calls(local, 150, 0.6))
        assert firing(await local.look()) == ["calls_abandoned"]


async def test_a_replica_on_an_old_plan_is_an_alert(tmp_path):
    async with local_hub(tmp_path, NO_EXPERIMENT) as local:
        local.hub.outdated = {"proxy-1": "still serves revision 3"}
        (alert,) = named(await local.look(), "replica_outdated")
    assert alert.summary.endswith("proxy-1 still serves revision 3.")
