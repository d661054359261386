"""A closed run is a record, and outlives its place in the config."""

import json

import pytest

from splitvane.clock import DAY, HOUR
from tests.support.commands import splitvane
from tests.support.hub import TWO_ARMS, local_hub
from tests.support.votes import add_votes

NO_EXPERIMENT = 'upstream = "http://127.0.0.1:9"\n'


def waiting(days):
    return f'{TWO_ARMS}[experiments.tone]\ngoal = "thumbs"\nmin_days = {days}\n'


async def act(local, action, **given):
    await local.hub.control.act("tone", action, "test", **given)
    local.clock.time += 1


async def tone(local):
    return (await local.look()).experiments["tone"]


async def page(local, path):
    response = await local.client.get(path)
    assert response.status == 200
    return await response.text()


@pytest.fixture
async def ahead(tmp_path):
    """The candidate is proven better, and `min_days` has not passed."""
    async with local_hub(tmp_path, waiting(7)) as local:
        await add_votes(local, current=0.4, candidate=0.8)
        assert "7-day minimum" in (await tone(local)).reason
        yield local


async def test_the_headline_follows_a_resume_at_once(ahead):
    await act(ahead, "pause")
    assert "paused" in (await tone(ahead)).reason

    await act(ahead, "resume")
    assert ahead.hub.report.experiments["tone"].reason.startswith("Keep running")


@pytest.mark.parametrize("looks_at_once", [True, False])
async def test_a_closed_runs_clock_stops(ahead, looks_at_once):
    await act(ahead, "rollback")
    if looks_at_once:
        await ahead.look()
    ahead.clock.time += 8 * DAY

    assert (await tone(ahead)).verdict == "keep_running"


async def test_a_closed_run_keeps_its_result_through_edits_later_records_and_restarts(tmp_path):
    async with local_hub(tmp_path, waiting(0)) as local:
        await add_votes(local, 1000, current=0.4, candidate=0.8)
        late = local.exchange("late", "candidate")
        await act(local, "promote", arm="candidate")
        closed = await tone(local)
        assert closed.verdict == "ship"

        await local.reconfigure(waiting(30))
        assert await tone(local) == closed

    local.clock.time += HOUR
    async with local_hub(tmp_path, waiting(0), local.clock) as local:
        await local.add(late)
        assert await tone(local) == closed


async def test_records_on_their_way_at_the_close_still_count(ahead):
    late, before = ahead.exchange("late", "candidate"), await tone(ahead)
    await act(ahead, "rollback")
    await ahead.look()
    await ahead.add(late)

    assert (await tone(ahead)).arms["candidate"].users == before.arms["candidate"].users + 1


async def test_an_early_promotion_says_what_was_proven_and_what_was_not_waited_for(ahead):
    await act(ahead, "promote", arm="candidate")
    reason = (await tone(ahead)).reason

    assert reason.startswith("Closed before a verdict: candidate beats current")
    assert "7-day minimum" in reason
    assert "resume" not in reason
    assert (await tone(ahead)).arms["candidate"].reason == reason


async def test_an_experiment_that_leaves_the_config_keeps_its_verdict_prompts_and_audit_trail(ahead, tmp_path):
    await act(ahead, "promote", arm="candidate", reason="Sales asked for it.")
    await ahead.reconfigure(NO_EXPERIMENT)
    await ahead.look()
    (archived,) = await (await ahead.client.get("/api/archive")).json()

    assert archived["runs"][0]["result"]["state"] == "promoted"
    assert "candidate beats current" in await page(ahead, "/")
    for path in ("/experiments/tone", "/report.html?experiment=tone"):
        shown = await page(ahead, path)
        assert "candidate beats current" in shown
        assert "Be brief." in shown
        assert "Sales asked for it." in shown
        assert "/api/experiments/" not in shown
    assert "Why the arms of tone differ" in await page(ahead, "/explain?experiment=tone")

    ahead.config_path.write_text(f'admin = "127.0.0.1:{ahead.client.port}"\n{NO_EXPERIMENT}')
    printed = json.loads(await splitvane(tmp_path, "report", "tone", "--json"))
    assert printed["experiments"]["tone"]["state"] == "promoted"


async def test_each_run_ends_as_the_audit_trail_says(ahead):
    await act(ahead, "rollback")
    ahead.clock.time += DAY
    promoted_at = ahead.clock()
    await act(ahead, "promote", arm="candidate")
    assert ahead.hub.report.experiments["tone"].decided_at.timestamp() == promoted_at

    await act(ahead, "resume")
    await ahead.look()
    await act(ahead, "rollback")
    await ahead.reconfigure(NO_EXPERIMENT)
    (archived,) = await (await ahead.client.get("/api/archive")).json()

    assert [run["result"]["state"] for run in archived["runs"]] == ["rolled_back", "promoted"]


async def test_a_faulty_config_is_shown_where_a_new_run_is_started(ahead):
    await act(ahead, "rollback")
    ahead.hub.control.set_problem("experiments.tone.mde is not a number.")
    dialog = (await page(ahead, "/experiments/tone")).partition('<dialog id="resume-all"')[2].partition("</dialog>")[0]

    assert "mde is not a number" in dialog
