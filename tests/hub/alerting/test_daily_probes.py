import json

import pytest

from splitvane.clock import DAY
from tests.support.hub import Clock, local_hub
from tests.support.upstream import mock_upstream

CASES = 20


def write_cases(folder, point="yes", count=CASES):
    cases = ({"id": f"case-{n}", "input": str(n), "key_points": [point]} for n in range(count))
    (folder / "cases.jsonl").write_text("\n".join(map(json.dumps, cases)))


def config(upstream, append="Be brief."):
    return (
        f'upstream = "{upstream.url}"\n[probes]\ncases = "cases.jsonl"\nrepeats = 1\n'
        f'[experiments.tone.arms.old]\n[experiments.tone.arms.new]\nappend = "{append}"\n'
    )


def break_new_arm(upstream):
    upstream.answer = lambda seen: "no" if seen.prompt and int(seen.json["messages"][-1]["content"]) < 6 else "yes"


async def days(hub, count=1):
    for _ in range(count):
        hub.clock.time += DAY
        await hub.service.probing.run_due()
    return {status.arm: status for status in (await hub.look()).probes}


@pytest.fixture
async def upstream(tmp_path):
    write_cases(tmp_path)
    async with mock_upstream() as upstream:
        upstream.answer = lambda seen: "yes"
        yield upstream


@pytest.fixture
async def hub(tmp_path, upstream):
    async with local_hub(tmp_path, config(upstream)) as hub:
        yield hub


async def test_the_set_runs_once_a_day_across_restarts_and_enters_no_live_result(tmp_path, upstream):
    clock, calls = Clock(), []
    for hours in (0, 1, 22, 1):
        clock.time += hours * 3600
        async with local_hub(tmp_path, config(upstream), clock) as hub:
            await hub.service.probing.run_due()
            calls.append(len(upstream.seen))
            assert (await hub.look()).exchanges == 0

    assert calls == [40, 40, 40, 80]


async def test_cases_that_break_raise_an_alert_that_ends_on_recovery(hub, upstream):
    assert (await days(hub, 5))["new"].state == "watching"
    break_new_arm(upstream)

    probes = await days(hub)

    assert (probes["old"].state, probes["new"].state, probes["new"].pass_rate) == ("watching", "firing", 0.7)
    (alert,) = hub.hub.report.alerts
    assert "70.0% of 20 watched cases passed, against a usual 100.0%" in alert.summary
    assert "case-0" in alert.summary
    new, _ = await (await hub.client.get("/api/probes")).json()
    assert [point["firing"] for point in new["points"]] == [False] * 5 + [True]
    assert (len(new["failures"]), new["failures"][0]["answer"]) == (6, "no")

    upstream.answer = lambda seen: "yes"
    assert (await days(hub, 4))["new"].state == "watching"
    assert hub.hub.report.alerts[0].resolved_at


async def test_the_operator_can_accept_a_new_normal(hub, upstream):
    await days(hub, 5)
    break_new_arm(upstream)
    await days(hub)

    assert (await hub.client.post("/api/accept", json={"metrics": ["probes"]})).status == 200

    assert (await days(hub, 0))["new"].state == "learning"
    relearnt = (await days(hub, 4))["new"]
    assert (relearnt.state, relearnt.baseline) == ("watching", pytest.approx(0.7))


async def test_an_edited_arm_or_case_set_starts_afresh_with_no_alarm(hub, upstream, tmp_path):
    await days(hub, 5)
    break_new_arm(upstream)
    await hub.reconfigure(config(upstream, append="Be terse."))
    assert {arm: status.state for arm, status in (await days(hub)).items()} == {"old": "watching", "new": "learning"}

    write_cases(tmp_path, point="something else")
    assert (await days(hub))["old"].state == "learning"
    assert hub.hub.report.alerts == ()


async def test_an_outage_is_a_problem_and_no_fall_and_is_tried_again_in_an_hour(hub, upstream):
    await days(hub, 5)
    for _ in range(2 * CASES):
        upstream.reply({}, status=404)

    status = (await days(hub))["old"]

    assert (status.state, status.pass_rate) == ("watching", None)
    assert "answered 404" in status.problem
    before, hub.clock.time = len(upstream.seen), hub.clock.time + 3600
    await hub.service.probing.run_due()
    assert len(upstream.seen) > before


async def test_a_faulty_case_file_is_reported_until_it_is_mended(hub, tmp_path):
    (tmp_path / "cases.jsonl").write_text("{")
    assert "line 1" in (await days(hub))["old"].problem

    write_cases(tmp_path)
    await hub.service.probing.run_due()
    assert (await days(hub, 0))["old"].problem is None


async def test_a_promoted_arm_keeps_its_history_and_is_the_only_one_probed(hub):
    await days(hub, 4)
    await hub.hub.control.act("tone", "promote", "test", arm="new")

    assert {arm: status.state for arm, status in (await days(hub)).items()} == {"new": "watching"}
