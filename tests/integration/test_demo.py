import asyncio
import html
import json
import os
import re
import shlex
import subprocess
import sys
from contextlib import suppress

import psutil
import pytest
from playwright.async_api import expect

from splitvane.demo.install import EXPERIMENT
from splitvane.probes.cases import read
from tests.support.browser import IN_BROWSER, confirm, rate, tab_in
from tests.support.demo import running_demo
from tests.support.needs import eventually

SPLITVANE = [sys.executable, "-m", "splitvane"]


def run(*arguments, **env):
    return subprocess.run([*SPLITVANE, *map(str, arguments)], capture_output=True, text=True, env=os.environ | env)


def processes_in(folder):
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.status() != psutil.STATUS_ZOMBIE and process.environ().get("TMPDIR") == str(folder):
                found.append(process)
    return found


@IN_BROWSER
@pytest.mark.timeout(400)
async def test_the_better_prompt_ships_the_incident_is_one_alert_and_the_dashboard_shows_both(browser, tmp_path):
    with running_demo(tmp_path, SPLITVANE_API_KEY="mine", SPLITVANE_ADMIN_TOKEN="mine") as found:
        check_the_story(found, tmp_path)
        async with tab_in(browser, found["dashboard"]) as tab:
            await walk_through(tab, tmp_path)


def check_the_story(found, folder):
    config, result = folder / "splitvane.toml", found["experiments"][EXPERIMENT]
    assert result["verdict"] == "ship"
    assert result["winner"] == "candidate"
    assert sum(arm["users"] for arm in result["arms"].values()) == 1200
    assert all(result["arms"]["candidate"]["metrics"][scorer]["difference"] > 0 for scorer in found["scorers"])
    assert result["arms"]["candidate"]["replay"]["pairs"] == 120
    assert result["arms"]["candidate"]["shadow"]["pairs"]
    (alert,) = (alert for alert in found["alerts"] if alert["name"] != "verdict")
    assert (alert["metric"], alert["resolved_at"]) == ("task_success", None)
    assert (alert["baseline"], alert["current"]) == pytest.approx((0.84, 0.76), abs=0.015)
    assert alert["fired_at"] > found["incident_started_at"]
    assert alert["finding"].startswith("Tasks in which the tool search_runbook returned “prod-old”")
    why = json.loads(run("explain", "quote-tools", "-c", config, "--json").stdout)["findings"][0]
    assert why["title"].startswith("Answers that provenance flags")

    assert run("cases", "-c", config, "--from", "flagged", "--limit", 5, "-o", folder / "new.jsonl").returncode == 0
    assert [case.scorers for case in read(folder / "new.jsonl")] == [("provenance",)] * 5


async def walk_through(tab, folder):
    await tab.goto("/")
    await expect(tab.get_by_role("region", name=EXPERIMENT)).to_contain_text("Ship: candidate beats current")
    await expect(tab.locator("main")).to_contain_text("Quality has dropped")

    await tab.get_by_role("link", name="See it over time").first.click()
    await expect(tab.get_by_role("img", name="task success by day").first).to_contain_text("Incident")
    await expect(tab.get_by_role("img", name="daily probe").first).to_be_visible()
    await expect(tab.get_by_role("heading", name="failed at least one attempt").first).to_be_visible()
    failing = await tab.locator("details[id^=probe] p").first.text_content()
    saved = html.unescape(await (await tab.request.get("/report.html")).text())
    assert "Daily probes" in saved
    assert failing not in saved
    await confirm(tab, "Accept as normal")
    await expect(tab.get_by_role("listitem").filter(has_text="Quality has dropped")).to_contain_text("accepted")

    await tab.get_by_role("link", name="Answers", exact=True).click()
    await tab.get_by_label("Finding").select_option("any")
    await tab.get_by_role("button", name="Filter").click()
    await tab.wait_for_url(re.compile("finding=any"))
    await tab.locator(".answers a").first.click()
    marked = await tab.locator("#answer mark:not(.supported)").first.inner_text()
    await expect(tab.get_by_role("region", name="Findings")).to_contain_text(marked)
    await expect(tab.get_by_role("region", name="Conversation")).to_contain_text("get_metrics")
    cases = (folder / "cases.jsonl").read_text().count("\n")
    await tab.get_by_role("button", name="Make it a probe case").click()
    await expect(tab.get_by_role("status")).to_contain_text("in the case set")
    assert (folder / "cases.jsonl").read_text().count("\n") == cases + 1

    await tab.get_by_role("link", name="Labelling").click()
    await tab.get_by_label("Your name").fill("rater-1")
    await tab.keyboard.press("Enter")
    for done, key in enumerate("312"):
        await expect(tab.locator("main")).to_contain_text(f"{done} in this sitting")
        await rate(tab, key)
    await expect(tab.locator("main")).to_contain_text("3 in this sitting")
    assert (await (await tab.request.get("/api/calibration")).json())["items"] == 3

    await tab.goto(f"/experiments/{EXPERIMENT}")
    await expect(tab.get_by_role("img", name="over time")).to_be_visible()
    await confirm(tab, "Roll back")
    await expect(tab.get_by_role("region", name="Verdict")).to_contain_text("everyone gets current")
    assert (await (await tab.request.get("/api/plan")).json())["experiments"][0]["held"] == "current"


def test_without_a_terminal_it_ends_by_itself_and_leaves_nothing(tmp_path):
    done = run("demo", "--users", 20, TMPDIR=str(tmp_path), PATH=str(tmp_path))

    assert (done.returncode, list(tmp_path.iterdir()), processes_in(tmp_path)) == (0, [], [])
    assert "simulated" in done.stdout
    assert "min_days = 0" in done.stdout
    before, suggested, _ = done.stdout.splitlines()[-1].split("`")
    assert before == "The demo has stopped. "
    # As after `make demo`, splitvane is not on the path.
    assert subprocess.run([*shlex.split(suggested), "--help"], env={"PATH": str(tmp_path)}).returncode == 0


def test_with_json_it_ends_by_itself_and_prints_only_a_report_with_no_dead_address(tmp_path):
    done = run("demo", "--users", 20, "--json", TMPDIR=str(tmp_path))

    assert done.returncode == 0
    found = json.loads(done.stdout)
    assert sum(arm["users"] for arm in found["experiments"][EXPERIMENT]["arms"].values()) == 20
    assert [key for key in ("dashboard", "proxy", "config") if found[key]] == []
    assert processes_in(tmp_path) == []


async def test_even_a_killed_demo_leaves_no_server(tmp_path):
    command, env = [*SPLITVANE, "demo", "--stay", "--users", "100000"], os.environ | {"TMPDIR": str(tmp_path)}
    demo = await asyncio.create_subprocess_exec(*command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, env=env)
    try:
        await demo.stdout.readuntil(b"Replay")
        assert len(processes_in(tmp_path)) > 2
    finally:
        demo.kill()
        await demo.wait()

    await eventually(lambda: not processes_in(tmp_path), 90)


def test_a_folder_in_use_is_not_overwritten(tmp_path):
    (tmp_path / "splitvane.toml").write_text("mine")

    done = run("demo", "--dir", tmp_path)

    assert (done.returncode, (tmp_path / "splitvane.toml").read_text()) == (2, "mine")
