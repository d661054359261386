import asyncio
import random
from contextlib import closing

import pytest

from splitvane.bus.journal import Journal
from splitvane.clock import DAY
from splitvane.records import Batch
from tests.support.hub import TWO_ARMS, local_hub


def config(settings="", tables=""):
    return (
        TWO_ARMS.replace(
            "[experiments.tone.arms.current]", f"[experiments.tone]\n{settings}\n[experiments.tone.arms.current]"
        )
        + tables
    )


@pytest.fixture
async def local(tmp_path):
    async with local_hub(tmp_path, config(tables="[metrics.rating]\nper = 'user'\nrange = [1, 5]")) as running:
        yield running


async def metric(local, name, arm="candidate"):
    return (await local.look()).experiments["tone"].arms[arm].metrics[name]


async def vote(local, rates, users=600, **fields):
    chance, records = random.Random(7), []
    for arm, rate in rates.items():
        for user in range(users):
            exchange = local.exchange(f"{arm}-{user}", arm, **fields)
            records += [exchange, local.feedback("thumbs", float(chance.random() < rate), id=exchange.id)]
    await local.add(*records)


async def test_feedback_counts_whether_it_comes_before_its_exchange_or_days_later(local):
    early, late = local.exchange("ada", "candidate"), local.exchange("bo", "candidate")
    await local.add(local.feedback("thumbs", 1, id=early.id), late)
    report = await local.look()
    assert report.feedback.unmatched == 1
    assert "unmatched_feedback" in [notice.name for notice in report.notices]

    local.clock.time += 9 * DAY
    await local.add(early, local.feedback("thumbs", 0, id=late.id))

    thumbs = await metric(local, "thumbs")
    assert (thumbs.count, thumbs.raw_mean, local.hub.report.feedback.unmatched) == (2, 0.5, 0)


async def test_the_latest_vote_stands_however_it_was_addressed_or_ordered(local):
    exchange, now = local.exchange("ada", "candidate", response_id="r1"), local.clock()
    await local.add(exchange, local.feedback("thumbs", 0, response_id="r1", observed_at=now + 5))
    await local.add(local.feedback("thumbs", 1, id=exchange.id))
    await local.add(local.feedback("thumbs", None, id=exchange.id, observed_at=now + 6, has_value=False, comment="Hm"))
    thumbs = await metric(local, "thumbs")
    assert (thumbs.count, thumbs.raw_mean) == (1, 0)

    await local.add(local.feedback("thumbs", None, id=exchange.id, observed_at=now + 7))
    thumbs = await metric(local, "thumbs")
    assert (thumbs.count, thumbs.raw_mean) == (0, None)


async def test_of_votes_at_the_same_moment_the_last_sent_stands(local):
    exchange = local.exchange("ada", "candidate")
    await local.add(exchange, *(local.feedback("thumbs", float(n == 4999), id=exchange.id) for n in range(5000)))
    assert (await metric(local, "thumbs")).raw_mean == 1


async def test_a_task_has_one_outcome(local):
    calls = [local.exchange("ada", "candidate", task="t") for _ in range(3)]
    side_call = local.exchange("ada", task="t")
    await local.add(*calls, side_call, local.feedback("task_success", 0, task="t"))
    await local.add(*(local.feedback("task_success", 0, id=call.id) for call in calls))
    await local.add(local.feedback("task_success", 0, task="t", user="ada"))
    await local.add(local.feedback("task_success", 1, id=side_call.id))

    success = await metric(local, "task_success")
    assert (success.count, success.raw_mean, success.coverage) == (1, 1, 1)
    assert (await metric(local, "calls_per_task")).raw_mean == 3


async def test_shared_ids_are_ambiguous_and_never_guessed(local):
    shared = {"task": "t", "response_id": "chatcmpl-7"}
    await local.add(local.exchange("ada", "candidate", **shared), local.exchange("bo", "current", **shared))
    await local.add(local.feedback("task_success", 1, task="t"), local.feedback("thumbs", 1, response_id="chatcmpl-7"))
    await local.add(local.feedback("task_success", 0, task="t", user="bo"))

    arms = (await local.look()).experiments["tone"].arms
    assert local.hub.report.feedback.ambiguous == 2
    assert [arms[arm].metrics["task_success"].count for arm in ("candidate", "current")] == [0, 1]
    assert [arm.metrics["thumbs"].count for arm in arms.values()] == [0, 0]


async def test_feedback_on_a_user_counts_only_after_they_entered(local):
    await local.add(local.feedback("rating", 1, user="ada"))
    local.clock.time += 60
    await local.add(local.exchange("ada", "candidate"), local.exchange("bo", "candidate", segment="a"))
    await local.add(local.exchange("bo", "candidate", segment="b"))
    local.clock.time += 60
    await local.add(local.feedback("rating", 4, user="bo"))

    rating = await metric(local, "rating")
    assert (rating.count, rating.raw_mean, rating.coverage) == (1, 4, 0.5)
    segments = local.hub.report.experiments["tone"].arms["candidate"].segments
    assert [segments[name].metrics["rating"].raw_mean for name in "ab"] == [4, 4]


@pytest.mark.parametrize("per", ["exchange", "task", "user"])
async def test_a_missing_outcome_is_filled_in_only_once_its_window_has_passed(tmp_path, per):
    table = f"[metrics.refund]\nper = '{per}'\nbetter = 'lower'\nmissing = 0\nwindow_hours = 24"
    async with local_hub(tmp_path, config(tables=table)) as local:
        old = [local.exchange(f"old-{n}", "candidate", task="t" if n % 2 else None) for n in range(4)]
        await local.add(*old, local.feedback("refund", 1, id=old[1].id))
        assert (await metric(local, "refund")).count == 0

        local.clock.time += DAY + 60
        young = local.exchange("young", "candidate")
        await local.add(young, local.feedback("refund", 1, id=young.id))

        refund = await metric(local, "refund")
        assert (refund.count, refund.raw_mean) == (4, 0.25)


async def test_unknown_usage_is_left_out_and_shown_as_coverage(local):
    known = local.exchange("ada", "candidate", model="gpt-4o", input_tokens=1000, output_tokens=100)
    await local.add(
        known, local.exchange("ada", "candidate"), local.exchange("bo", "candidate", result="upstream_error")
    )
    await local.add(local.exchange("bo", "candidate", result="cancelled"))

    tokens = await metric(local, "input_tokens")
    assert (tokens.raw_mean, tokens.coverage) == (1000, 0.5)
    assert (await metric(local, "cost_usd")).raw_mean == pytest.approx(0.0035)
    assert (await metric(local, "errors")).raw_mean == 0.25


async def test_requests_with_no_user_are_counted_beside_the_comparison(local):
    await local.add(local.exchange(None, "current"), local.exchange("ada", "current"))
    report = await local.look()
    assert report.experiments["tone"].arms["current"].exchanges == 1
    assert report.experiments["tone"].outside == {"no_user": 1}
    assert [notice.name for notice in report.notices] == ["no_user"]

    await local.add(*(local.exchange("ada", "current") for _ in range(500)))
    report = await local.look()
    assert (report.experiments["tone"].outside, report.notices) == ({"no_user": 1}, ())


async def test_an_upstream_that_mostly_fails_is_pointed_out_until_it_recovers(local):
    await local.add(*(local.exchange("ada", "current", result="upstream_error", status=404) for _ in range(31)))
    (notice,) = (await local.look()).notices
    assert "20 of the last 20" in notice.message and "404" in notice.message

    await local.add(*(local.exchange("ada", "current") for _ in range(10)))
    assert (await local.look()).notices == ()


async def test_a_target_that_matches_nothing_is_pointed_out(local):
    await local.add(*(local.exchange("ada") for _ in range(5)))
    assert [notice.name for notice in (await local.look()).notices] == ["no_match"]


async def test_runs_are_never_pooled(local):
    await local.add(local.exchange("ada", "candidate", task="t"), local.feedback("task_success", 1, task="t"))
    await local.look()
    local.clock.time += 60
    await local.reconfigure(config().replace("Be brief.", "Be kind."))
    assert local.hub.report.experiments["tone"].arms["candidate"].users == 0

    await local.add(local.exchange("ada", "candidate", task="t"))

    assert (await metric(local, "task_success")).count == 0
    assert local.hub.report.experiments["tone"].arms["candidate"].exchanges == 1


async def test_a_clear_winner_ships_after_min_days_and_is_not_promoted_unasked(local):
    await vote(local, {"current": 0.6, "candidate": 0.85})
    assert (await local.look()).experiments["tone"].verdict == "keep_running"
    local.clock.time += 7 * DAY
    result = (await local.look()).experiments["tone"]
    assert (result.verdict, result.winner, result.state) == ("ship", "candidate", "running")


async def test_a_winner_is_promoted_when_that_was_asked_for(tmp_path):
    async with local_hub(tmp_path, config("auto_promote = true\nmin_days = 0")) as local:
        await vote(local, {"current": 0.6, "candidate": 0.85})
        assert (await local.look()).experiments["tone"].state == "promoted"
        assert local.hub.control.plan.experiments[0].held == "candidate"


@pytest.mark.parametrize(("setting", "held"), [("", "current"), ("auto_rollback = false", None)])
async def test_proven_harm_rolls_back_unless_that_is_turned_off(tmp_path, setting, held):
    async with local_hub(tmp_path, config(setting)) as local:
        await vote(local, {"current": 0.85, "candidate": 0.6})
        result = (await local.look()).experiments["tone"]
        assert (result.verdict, result.serving) == ("roll_back", held)
        assert local.hub.control.plan.experiments[0].held == held
    async with local_hub(tmp_path, config(setting)) as local:
        assert (await local.look()).experiments["tone"].verdict == "roll_back"
        assert local.hub.control.plan.experiments[0].held == held


async def test_an_edit_during_a_pass_is_not_overruled_by_it(local, monkeypatch):
    await vote(local, {"current": 0.8, "candidate": 0.4})
    read = local.hub.store.read

    async def read_after_an_edit(*arguments):
        monkeypatch.undo()
        await local.reconfigure(config("auto_rollback = false"))
        return await read(*arguments)

    monkeypatch.setattr(local.hub.store, "read", read_after_an_edit)
    result = (await local.look()).experiments["tone"]
    assert (result.verdict, result.state) == ("roll_back", "running")


async def test_a_slow_clock_does_not_shorten_min_days(local):
    await vote(local, {"current": 0.6, "candidate": 0.9})
    await local.add(local.exchange("ada", "current", started_at=1.0))
    assert (await local.look()).experiments["tone"].verdict == "keep_running"


async def test_verdicts_are_given_while_the_monitor_fails(local):
    await vote(local, {"current": 0.8}, users=5)
    await local.hub.store.write(lambda db: db.execute("DROP TABLE alerts"))

    report = await (await local.client.get("/api/report?fresh=1")).json()

    assert report["experiments"]["tone"]["arms"]["current"]["users"] == 5
    assert ([each["name"] for each in report["notices"]], local.hub.failures) == (["monitor_failing"], {"report": 1})


async def test_one_user_with_ten_thousand_thumbs_down_changes_no_verdict(tmp_path):
    async with local_hub(tmp_path, config("min_days = 0")) as local:
        await vote(local, {"current": 0.6, "candidate": 0.85})
        angry = [local.exchange("angry", "candidate") for _ in range(10_000)]
        await local.add(*angry, *(local.feedback("thumbs", 0, id=each.id) for each in angry))
        assert (await metric(local, "thumbs")).raw_mean < 0.1
        assert local.hub.report.experiments["tone"].verdict == "ship"


async def test_a_large_store_shows_its_last_report_straight_after_a_restart(tmp_path, monkeypatch):
    monkeypatch.setattr("splitvane.hub.context.LARGE_STORE_EXCHANGES", 10)
    async with local_hub(tmp_path) as local:
        await vote(local, {"current": 0.8, "candidate": 0.8}, users=50)
        before = await local.look()
        await local.add(local.exchange("later", "current"))
    async with local_hub(tmp_path) as local:
        assert await local.service.reporter.latest() == before
        assert (await local.look()).exchanges == 101


async def test_a_large_store_that_is_busy_gives_its_last_report_and_says_so(local, monkeypatch):
    monkeypatch.setattr("splitvane.hub.context.LARGE_STORE_EXCHANGES", 1)
    monkeypatch.setattr("splitvane.hub.reporting.reporter.FRESH_SECONDS", 0.1)
    await local.add(local.exchange("ada", "current"))
    await local.look()
    with closing(Journal(local.hub.config.data, local.hub.config.journal.max_bytes)) as journal:
        journal.renew_id()
        journal.append(Batch([local.exchange("bo", "current")]))

    async with local.service.ingest:
        async with local.busy_store(), asyncio.timeout(10):
            report = await (await local.client.get("/api/report?fresh=1")).json()
        later = await local.look()

    assert report["exchanges"] == 1
    assert "report_outdated" in [notice["name"] for notice in report["notices"]]
    assert "report_outdated" not in [notice.name for notice in later.notices]


async def test_segment_names_stay_text(local):
    name = "'); DROP TABLE exchanges; -- $1 ? {x}"
    await local.add(local.exchange("ada", "candidate", segment=name))
    assert (await local.look()).experiments["tone"].arms["candidate"].segments[name].users == 1


async def test_the_api_gives_the_documented_shape(local):
    await vote(local, {"current": 0.8, "candidate": 0.8}, users=100)
    report = await (await local.client.get("/api/report")).json()
    experiment = report["experiments"]["tone"]
    assert (experiment["state"], experiment["verdict"], report["alerts"]) == ("running", "keep_running", [])
    thumbs = experiment["arms"]["candidate"]["metrics"]["thumbs"]
    assert thumbs["interval"][0] < thumbs["difference"] < thumbs["interval"][1]
    assert (thumbs["count"], thumbs["significant"]) == (100, False)


UNRANGED = config('goal = "solved"\nmin_days = 0\nguardrails = { kept = 0.1 }', "[metrics.solved]\n[metrics.kept]")


@pytest.mark.parametrize("arm", [None, "current"])
async def test_a_metrics_scale_cannot_change_within_a_run(tmp_path, arm):
    async with local_hub(tmp_path, UNRANGED) as local:
        pending = []
        for name, solved, kept in (("current", 50, 20), ("candidate", 70, 16)):
            for user in range(2000):
                exchange = local.exchange(f"{name}-{user}", name)
                values = {"solved": user % 100 < solved, "kept": user % 100 < kept}
                records = [local.feedback(each, float(value), id=exchange.id) for each, value in values.items()]
                pending += [exchange, *records]
        await local.add(*pending)
        before = (await local.look()).experiments["tone"]
        assert before.verdict == "ship"
        stray = local.exchange("stray", arm)
        await local.add(stray, local.feedback("kept", 2, id=stray.id))

    async with local_hub(tmp_path, UNRANGED) as local:
        after = (await local.look()).experiments["tone"]
    assert after.verdict == "ship"
    assert after.metrics["kept"] == before.metrics["kept"]
    assert after.arms["candidate"].gates == before.arms["candidate"].gates
    assert any("outside 0 to 1" in warning for warning in after.warnings) == bool(arm)


async def test_revenue_is_not_fixed_as_a_rate_before_the_first_sale(tmp_path):
    async with local_hub(tmp_path, config(tables="[metrics.revenue]\nmissing = 0\nwindow_hours = 0")) as local:
        exchanges = [local.exchange(f"{arm}-{user}", arm) for arm in ("current", "candidate") for user in range(100)]
        await local.add(*exchanges)
        await local.look()
        await local.add(local.feedback("revenue", 49, id=exchanges[0].id))
        assert (await local.look()).experiments["tone"].metrics["revenue"].bounds is None
