import asyncio
import json
import os
import shlex
import subprocess
import sys
from contextlib import suppress

import psutil
import pytest

from splitvane.probes.cases import read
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


def test_the_better_prompt_ships_and_the_incident_is_one_alert(tmp_path):
    config = tmp_path / "demo" / "splitvane.toml"

    done = run("demo", "--json", "--dir", config.parent, SPLITVANE_API_KEY="mine", SPLITVANE_ADMIN_TOKEN="mine")

    found = json.loads(done.stdout)
    result = found["experiments"]["quote-tools"]
    assert (done.returncode, found["dashboard"], result["verdict"], result["winner"]) == (0, None, "ship", "candidate")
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

    assert run("cases", "-c", config, "--from", "flagged", "--limit", 5, "-o", tmp_path / "new.jsonl").returncode == 0
    assert [case.scorers for case in read(tmp_path / "new.jsonl")] == [("provenance",)] * 5


def test_without_a_terminal_it_ends_by_itself_and_leaves_nothing(tmp_path):
    done = run("demo", "--users", 20, TMPDIR=str(tmp_path), PATH=str(tmp_path))

    assert (done.returncode, list(tmp_path.iterdir()), processes_in(tmp_path)) == (0, [], [])
    assert "simulated" in done.stdout
    assert "min_days = 0" in done.stdout
    before, suggested, _ = done.stdout.splitlines()[-1].split("`")
    assert before == "The demo has stopped. "
    # As after `make demo`, splitvane is not on the path.
    assert subprocess.run([*shlex.split(suggested), "--help"], env={"PATH": str(tmp_path)}).returncode == 0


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
