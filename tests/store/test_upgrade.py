"""A data folder of the first release opens whole. `release/make.py` made it, and noted what it held."""

import json
import subprocess
import sys
import tarfile
from contextlib import asynccontextmanager, closing
from datetime import datetime
from pathlib import Path

import duckdb
import pytest

from splitvane.bus.crash_buffer import open_crash_buffer
from splitvane.bus.journal import Journal
from splitvane.bus.planfile import PlanFile
from splitvane.errors import UserError
from splitvane.records import arms_text
from splitvane.store.database import Store, rows
from tests.support.hub import Clock, local_hub

KILLED_AFTER_SOME_PARTS = """
import os, pathlib, signal, sys, types
from splitvane.store import upgrade
from splitvane.store.database import Store

def report(event, exchanges_done, **_):
    if exchanges_done >= int(sys.argv[2]):
        os.kill(os.getpid(), signal.SIGKILL)

upgrade.PART_ROWS, upgrade.log = 300, types.SimpleNamespace(info=report)
Store(pathlib.Path(sys.argv[1]))
"""


@pytest.fixture
def expected(tmp_path):
    with tarfile.open(Path(__file__).parent / "release/folder.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    return json.loads((tmp_path / "expected.json").read_text())


@asynccontextmanager
async def upgraded(folder, expected):
    """As `serve` opens it: a worker empties the crash buffer, and the hub the journal."""
    with closing(Journal(folder / "data", 2**30)) as journal, open_crash_buffer(journal):
        pass
    clock = Clock(datetime.fromisoformat(expected["/api/report?fresh=true"]["generated_at"]).timestamp())
    async with local_hub(folder, (folder / "splitvane.toml").read_text(), clock) as local, local.service.ingest:
        await local.service.ingest.drain()
        yield local


def as_in(model, value):
    """The value without the keys that have been added since the model was written."""
    if isinstance(model, dict) and isinstance(value, dict):
        return {key: as_in(model[key], value[key]) for key in model if key in value}
    if isinstance(model, list) and isinstance(value, list) and len(model) == len(value):
        return list(map(as_in, model, value))
    return value


async def test_every_record_reads_as_it_did_in_the_release(tmp_path, expected):
    async with upgraded(tmp_path, expected) as local:
        for path in [each for each in expected if each.startswith("/api/exchanges/")]:
            assert as_in(expected[path], await (await local.client.get(path)).json()) == expected[path]
        for subject in ("exchanges", "feedback", "scores", "transcripts"):
            body = {"subject": subject, "format": "jsonl", "experiment": "detail"}
            text = await (await local.client.post("/api/export", json=body)).text()
            assert as_in(expected[subject], list(map(json.loads, text.splitlines()))) == expected[subject]
        calibration = await (await local.client.get("/api/calibration")).json()
        assert calibration["items"] == expected["/api/calibration"]["items"]


async def test_runs_results_alerts_and_the_rollback_carry_on(tmp_path, expected):
    before, cached = expected["/api/report?fresh=true"], PlanFile(tmp_path / "data").read()
    async with upgraded(tmp_path, expected) as local:
        report = await (await local.client.get("/api/report?fresh=true")).json()
        audit = await (await local.client.get("/api/audit")).json()
        plan = local.hub.control.plan
        page = await local.client.get("/experiments/tone")

    assert page.status == 200
    assert plan.secret == cached.secret
    for ours, theirs in zip(plan.experiments, cached.experiments, strict=True):
        assert (ours.run, ours.salt, ours.arms, ours.held) == (theirs.run, theirs.salt, theirs.arms, theirs.held)
    trail = expected["/api/audit"]["audit"]
    assert as_in(trail, audit["audit"][-len(trail) :]) == trail
    assert report["exchanges"] == before["exchanges"]
    assert report["feedback"] == before["feedback"]
    ended = [[alert["id"] for alert in each["alerts"] if alert["resolved_at"]] for each in (before, report)]
    assert ended[1] == ended[0] != []
    for name, result in before["experiments"].items():
        assert report["experiments"][name]["state"] == result["state"]
        for arm, old in result["arms"].items():
            new = report["experiments"][name]["arms"][arm]
            assert (new["users"], new["exchanges"]) == (old["users"], old["exchanges"])
            assert new["metrics"]["task_success"]["raw_mean"] == old["metrics"]["task_success"]["raw_mean"]


async def test_an_upgrade_that_is_killed_goes_on_where_it_stopped(tmp_path, expected, capsys):
    with duckdb.connect() as old:
        old.execute(f"ATTACH '{tmp_path}/data/store.duckdb' AS store (READ_ONLY)")
        before = old.execute("SELECT id, arms, runs, versions FROM store.exchanges").fetchall()

    for done in (0, 300, 900):
        killed = subprocess.run([sys.executable, "-c", KILLED_AFTER_SOME_PARTS, tmp_path / "data", str(done)])
        assert killed.returncode == -9
    with pytest.raises(UserError, match="older format"):
        Store(tmp_path / "data", read_only=True)

    with closing(Store(tmp_path / "data")) as store:
        after = await store.read(rows, "FROM exchanges")
    assert "exchanges_done=900" in capsys.readouterr().out
    assert [(e["id"], arms_text(e["arms"]), arms_text(e["runs"]), ",".join(e["versions"])) for e in after] == before
