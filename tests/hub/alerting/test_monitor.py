"""Silent degradation, from records in the store to the alert in the report."""

import threading

import msgspec
import pytest

from splitvane.hub.alerting.drift import DriftMonitor
from splitvane.hub.service import open_service
from splitvane.scorers import registry
from splitvane.store import scores, series
from splitvane.transcript import Transcript, pack
from tests.support.history import DAY, NO_EXPERIMENT, History, firing, named
from tests.support.hub import TWO_ARMS, Clock, local_hub
from tests.support.needs import eventually

ARMS = ("current", "candidate")
REFUNDS = NO_EXPERIMENT + '[metrics.refund]\nbetter = "lower"\nmissing = 0\nwindow_hours = 6\n'
SCORED = NO_EXPERIMENT + "[scorers.provenance]\n"


@pytest.fixture
async def past(tmp_path):
    """Three ordinary days, with no experiment."""
    async with local_hub(tmp_path, NO_EXPERIMENT) as local:
        history = History(local)
        await history.live(3, task_success=0.84)
        assert not (await local.look()).alerts
        yield history


async def test_a_fall_in_every_arm_segment_and_metric_is_one_alert_that_resolves(tmp_path):
    async with local_hub(tmp_path, TWO_ARMS + '[monitor]\nsegments = ["billing"]\n') as local:
        history = History(local)
        await history.live(3, 600, ARMS, "billing", task_success=0.84, thumbs=0.8)
        onset = local.clock()
        bad = await history.live(1, 600, ARMS, "billing", task_success=0.5, thumbs=0.5)
        await local.look()
        (alert,) = (await (await local.client.get("/api/report")).json())["alerts"]

        assert (alert["name"], alert["resolved_at"]) == ("degradation", None)
        assert alert["arms"] == ["tone=candidate", "tone=current"]
        assert alert["segments"] == ["billing"]
        assert len(alert["drops"]) == 8
        assert alert["current"] == pytest.approx(0.5, abs=0.03)
        assert alert["summary"].startswith("Since ") and "Also worse" in alert["summary"]
        assert "The plan did not change" in alert["summary"]
        assert named(local.hub.report)[0].onset.timestamp() == pytest.approx(onset, abs=3 * 3600)
        failed = {each.target for each in bad if getattr(each, "metric", "") == alert["metric"] and each.value == 0}
        assert len(alert["examples"]) == 5 and set(alert["examples"]) <= failed

        await history.live(1, 800, ARMS, "billing", task_success=0.95, thumbs=0.95)
        (resolved,) = named(await local.look())
        assert (resolved.id, resolved.resolution) == (alert["id"], "recovered")


async def test_the_report_says_what_waits_learns_and_is_watched(tmp_path):
    async with local_hub(tmp_path, NO_EXPERIMENT) as local:
        history, states = History(local), []
        for days in (0.5, 2, 15):
            await history.live(days, 100, task_success=0.84)
            (watch,) = (await local.look()).series
            states.append((watch.state, watch.days_learned))

    assert states == [("waiting", 0), ("learning", 1), ("watching", 14)]
    assert watch.primary and watch.baseline == pytest.approx(0.84, abs=0.01)
    assert sum(point.count for point in watch.history) == 1750


async def test_an_alert_survives_a_restart_and_is_read_with_no_hub(tmp_path):
    clock = Clock()
    async with local_hub(tmp_path, NO_EXPERIMENT, clock) as local:
        history = History(local)
        for level in (0.84, 0.84, 0.84, 0.84, 0.5):
            await history.live(1, task_success=level)
            before = await local.look()
        config = local.hub.config
    async with local_hub(tmp_path, NO_EXPERIMENT, clock) as local:
        after = await local.look()
    async with open_service(config, read_only=True, now=clock) as service:
        await service.look()

    assert firing(before) == ["degradation"]
    assert before.alerts == after.alerts == service.hub.report.alerts
    assert before.series == after.series


async def test_in_a_large_store_no_pass_waits_for_drift_detection_and_its_alert_stands_meanwhile(past, monkeypatch):
    local, may_look, look = past.local, threading.Event(), DriftMonitor.look
    await past.live(1, task_success=0.4)
    before = await local.look()
    monkeypatch.setattr("splitvane.hub.context.LARGE_STORE_EXCHANGES", 10)
    monkeypatch.setattr("splitvane.hub.alerting.paced_read.LONGEST_REST_SECONDS", 0)
    monkeypatch.setattr(DriftMonitor, "look", lambda *given: may_look.wait(60) and look(*given))
    await local.reconfigure(NO_EXPERIMENT + "[metrics.spend]")
    await past.live(1, 800, task_success=0.95)

    meanwhile = await local.look()
    may_look.set()

    async def has_resolved():
        return not firing(await local.look())

    assert meanwhile.exchanges > before.exchanges
    assert firing(meanwhile) == ["degradation"]
    assert meanwhile.series == before.series
    await eventually(has_resolved, 60)


async def test_history_carries_across_the_start_of_an_experiment_and_a_promotion(past):
    local = past.local
    await local.reconfigure(TWO_ARMS)
    await past.live(3.5, 800, ARMS, task_success=0.84)
    days = {watch.arms: len(watch.history) for watch in (await local.look()).series}
    assert days == {("tone=current",): 7, ("tone=candidate",): 4}

    await local.hub.control.act("tone", "promote", "test", arm="candidate")
    await past.live(0.5, 400, ["candidate"], task_success=0.4)
    (alert,) = named(await local.look())
    assert alert.arms == ("tone=candidate",)
    assert alert.baseline == pytest.approx(0.84, abs=0.01)
    assert "promote of tone" in alert.plan_changes[0]
    assert "The plan changed around when this began" in alert.summary


async def test_an_arm_that_was_always_worse_is_no_degradation(tmp_path):
    async with local_hub(
        tmp_path, TWO_ARMS.replace("[exp", "[experiments.tone]\nauto_rollback = false\n[exp", 1)
    ) as local:
        history = History(local)
        await history.live(3, arms=["current"], task_success=0.84)
        await history.live(3, arms=["candidate"], task_success=0.6)
        assert not named(await local.look())


async def test_a_rollback_ends_the_alert_of_the_version_that_it_retires(tmp_path):
    async with local_hub(tmp_path) as local:
        history = History(local)
        await history.live(2, arms=["candidate"], task_success=0.84)
        await history.live(0.5, arms=["candidate"], task_success=0.4)
        await local.look()
        await local.hub.control.act("tone", "rollback", "test")
        assert [alert.resolution for alert in named(await local.look())] == ["no longer watched"]


async def test_history_that_is_loaded_later_becomes_the_baseline(tmp_path):
    async with local_hub(tmp_path, NO_EXPERIMENT) as local:
        history = History(local)
        await history.live(0.01, 10_000, task_success=0.3)
        assert [watch.state for watch in (await local.look()).series] == ["waiting"]
        records = []
        for age in range(1600):
            exchange, at = local.exchange(f"early-{age}"), local.clock() - 3 * DAY - age * 200
            value = history.value("early", 0.84)
            records += [exchange, local.feedback("task_success", value, id=exchange.id, observed_at=at)]
        await local.add(*records)
        assert firing(await local.look()) == ["degradation"]


async def test_an_incident_that_came_and_went_in_a_backlog_is_recorded_at_its_own_time(past):
    onset = past.local.clock()
    await past.live(1, task_success=0.5)
    await past.live(3, task_success=0.9)
    (alert,) = named(await past.local.look())

    assert onset < alert.fired_at.timestamp() < onset + DAY < alert.resolved_at.timestamp() < onset + 3 * DAY
    assert named(await past.local.look()) == [alert]


async def test_good_news_that_always_comes_late_raises_no_alert(tmp_path):
    async with local_hub(tmp_path, NO_EXPERIMENT) as local:
        history, coming = History(local), []
        for day in range(9):
            exchanges = list(history.exchanges(1, 300))
            for exchange in exchanges:
                # By the time of their exchanges, the latest outcomes are always a disaster.
                value = history.value("success", 0.84)
                at = exchange.started_at + value * DAY
                coming.append(local.feedback("task_success", value, id=exchange.id, observed_at=at, accepted_at=at))
            await local.add(*exchanges, *(each for each in coming if each.accepted_at <= local.clock()))
            coming = [each for each in coming if each.accepted_at > local.clock()]
            assert not named(await local.look()), day


async def test_a_changed_vote_counts_once_and_withdrawn_ones_end_their_alert(past):
    local = past.local
    bad = [each for each in await past.live(0.25, task_success=0.0) if hasattr(each, "metric")]
    count = (await local.look()).series[0].count
    await local.add(*(local.feedback("task_success", 0.0, id=each.target) for each in bad))
    assert (await local.look()).series[0].count == count
    assert firing(local.hub.report) == ["degradation"]

    await local.add(*(local.feedback("task_success", None, id=each.target) for each in bad))
    assert not firing(await local.look())


async def test_a_batch_that_lists_its_failures_first_raises_no_alert(past):
    local = past.local
    exchanges = list(past.exchanges(1, 1500))
    outcomes = [local.feedback("task_success", past.value("batch", 0.84), id=each.id) for each in exchanges]
    await local.add(*exchanges, *sorted(outcomes, key=lambda outcome: outcome.value))
    assert not named(await local.look())


async def test_one_angry_user_raises_no_alert(past):
    local = past.local
    exchanges = [local.exchange("angry") for _ in range(2000)]
    await local.add(*exchanges, *(local.feedback("task_success", 0.0, id=each.id) for each in exchanges))
    assert not (await local.look()).alerts


async def test_a_rise_in_an_outcome_that_is_only_reported_when_it_happens_alerts(tmp_path):
    async with local_hub(tmp_path, REFUNDS) as local:
        history = History(local)
        for days, rate, expected in ((3, 0.05, []), (1, 0.01, []), (1, 0.4, ["degradation"])):
            records = []
            for exchange in history.exchanges(days):
                task = msgspec.structs.replace(exchange, task=f"task-{exchange.id}")
                records += [task, msgspec.structs.replace(task, id=f"again-{task.id}")]
                records += [local.feedback("refund", 1.0, task=task.task)] * int(history.value("refund", rate))
            await local.add(*records)
            report = await local.look()
            assert firing(report) == expected

    assert "refund rose from" in report.alerts[0].summary
    assert report.series[0].count == pytest.approx(400, abs=2)


async def test_targets_are_not_unreported_while_their_reports_may_wait_in_a_journal(tmp_path):
    async with local_hub(tmp_path, NO_EXPERIMENT + "[metrics.solved]\nmissing = 0\nwindow_hours = 12\n") as local:
        history = History(local)
        await history.live(3, solved=0.9)
        await local.add(*history.exchanges(0.4))
        local.clock.time += DAY
        assert not named(await local.look())


async def score(history, days, value, version):
    exchanges = list(history.exchanges(days, 200))
    row = scores.ScoreRow("", "provenance", version, "provenance", None, None, False, None, history.local.clock())
    rows = [row._replace(exchange_id=each.id, value=value + (n % 5 - 2) / 50) for n, each in enumerate(exchanges)]
    await history.local.add(*exchanges)
    await history.local.hub.store.write(scores.add, rows)


async def test_scores_are_watched_and_versions_of_a_scorer_are_not_pooled(tmp_path):
    async with local_hub(tmp_path, SCORED) as local:
        history, version = History(local), registry.version("provenance", local.hub.config.scorers)
        await score(history, 3, 0.95, "lenient")
        await score(history, 3, 0.7, version)
        assert not named(await local.look())

        await score(history, 2, 0.55, version)
        (alert,) = named(await local.look())
        assert (alert.metric, round(alert.baseline, 2), round(alert.current, 2)) == ("provenance", 0.7, 0.55)


async def test_a_metric_with_no_range_alerts_in_its_own_units_before_and_after_an_acceptance(tmp_path):
    async def live(days, usual):
        records = []
        for number, exchange in enumerate(history.exchanges(days)):
            records += [exchange, local.feedback("minutes", usual + number % 9 - 4, id=exchange.id)]
        await local.add(*records)

    async with local_hub(tmp_path, NO_EXPERIMENT + '[metrics.minutes]\nbetter = "lower"\n') as local:
        history = History(local)
        for usual in (10, 20):
            await live(4, usual)
            await live(1, 2 * usual)
            alert = named(await local.look())[0]
            assert "minutes rose" in alert.summary and not alert.resolved_at
            assert (alert.baseline, alert.current) == pytest.approx((usual, 2 * usual), abs=0.5)
            await local.client.post("/api/accept")


async def test_accepting_resolves_the_alert_and_a_further_fall_raises_another(past):
    local = past.local
    await past.live(1, task_success=0.6)
    await local.look()
    done = await (await local.client.post("/api/accept", json={"metrics": ["task_success"]})).json()
    assert done == {"accepted": ["task_success"], "resolved": 1}
    assert [alert.resolution for alert in local.hub.report.alerts] == ["accepted"]
    assert (await (await local.client.get("/api/audit")).text()).count("new normal") == 1

    await past.live(4, task_success=0.6)
    assert not firing(await local.look())
    await past.live(1, task_success=0.3)
    again, _ = named(await local.look())
    assert not again.resolved_at and again.baseline == pytest.approx(0.6, abs=0.02)


async def test_accepting_an_unknown_metric_offers_the_nearest(past):
    response = await past.local.client.post("/api/accept", json={"metrics": ["task-success"]})
    assert response.status == 404
    assert 'Did you mean "task_success"?' in (await response.json())["error"]


async def test_an_ignored_metric_is_not_watched(past):
    await past.local.reconfigure(NO_EXPERIMENT + '[monitor]\nignore = ["task_success"]\n')
    await past.live(1, task_success=0.2)
    report = await past.local.look()
    assert not report.series and not report.alerts


async def test_the_first_start_is_no_change_of_plan(tmp_path):
    async with local_hub(tmp_path, NO_EXPERIMENT) as local:
        history = History(local)
        await history.live(0.01, 70_000, task_success=0.84)
        await history.live(0.005, 70_000, task_success=0.4)
        (alert,) = named(await local.look())

    assert not alert.plan_changes


async def test_a_command_that_reads_the_store_does_not_miss_the_hubs_webhook_variable(tmp_path):
    async with local_hub(tmp_path, NO_EXPERIMENT + '[alerts]\nwebhook_url_env = "NO_SUCH_VARIABLE"\n') as local:
        config = local.hub.config
        assert "webhook" in [notice.name for notice in (await local.look()).notices]

    async with open_service(config, read_only=True) as service:
        await service.look()
        assert "webhook" not in [notice.name for notice in service.hub.report.notices]


async def test_a_pass_reads_only_the_hours_that_new_records_touch(past, monkeypatch):
    local, read, rows = past.local, series.read, []
    earlier, *_ = await past.live(0.5, task_success=0.84)
    await local.look()
    monkeypatch.setattr(series, "read", lambda *given: rows.append(columns := read(*given)) or columns)
    await local.add(local.feedback("task_success", 0.0, id=earlier.id))
    await local.look()

    assert [set(columns[0] // 3600) for columns in rows] == [{earlier.started_at // 3600}]


async def test_late_changed_and_forgotten_feedback_give_what_a_restart_does(tmp_path):
    clock = Clock()
    async with local_hub(tmp_path, NO_EXPERIMENT, clock) as local:
        history = History(local)
        exchanges = (await history.live(20, 100, task_success=0.84))[::2]
        for first, value in ((1900, 0.0), (1500, None), (20, 0.0)):
            await local.look()
            await local.add(*(local.feedback("task_success", value, id=each.id) for each in exchanges[first:][:30]))
        await local.client.post("/api/forget", json={"user": exchanges[-1].user_id}, raise_for_status=True)
        stepped = await local.look()
    async with local_hub(tmp_path, NO_EXPERIMENT, clock) as local:
        assert (await local.look()).series == stepped.series


async def test_accepting_a_fall_of_today_keeps_the_history_and_the_last_24_hours(past):
    local = past.local
    await past.live(0.25, task_success=0.3)
    (before,) = (await local.look()).series
    await local.client.post("/api/accept")
    (after,) = (await local.look()).series

    assert (after.count, after.current) == (before.count, before.current)
    assert after.history[:3] == before.history[:3]
    assert after.history[-1].mean == pytest.approx(0.3, abs=0.05)


async def test_examples_can_be_read_and_come_from_the_segment_that_fell(tmp_path):
    async with local_hub(tmp_path, NO_EXPERIMENT) as local:
        history, records, wanted = History(local), [], set()
        for days, billing in ((3, 0.84), (1, 0.2)):
            for number, exchange in enumerate(history.exchanges(days, 600)):
                exchange.segment = "billing" if number % 3 == 0 else "sales"
                value = history.value(exchange.segment, billing if number % 3 == 0 else 0.84)
                if number % 10 == 0:
                    exchange.transcript = pack(Transcript("An answer."))
                    wanted |= {exchange.id} if (days, exchange.segment, value) == (1, "billing", 0) else set()
                records.append((exchange, value))
        # All in one list, long after their exchanges.
        await local.add(*(each for each, _ in records))
        await local.add(*(local.feedback("task_success", value, id=each.id) for each, value in records))
        (alert,) = named(await local.look())

    assert len(alert.examples) == 5
    assert set(alert.examples) <= wanted


async def test_an_arm_that_began_after_the_onset_does_not_clear_itself(past):
    await past.live(1, task_success=0.5)
    await past.local.look()
    await past.local.reconfigure(TWO_ARMS)
    await past.live(1, arms=["candidate"], task_success=0.84)
    (alert,) = named(await past.local.look())
    assert alert.arms == ()
