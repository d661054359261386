import asyncio
import csv
import io
import json
import random
import resource
from datetime import datetime
from unittest.mock import Mock

import duckdb
import pytest

from splitvane.clock import DAY
from splitvane.hub.retention import expiry_clock
from splitvane.probes.cases import case_file
from splitvane.records import Evidence
from splitvane.store import database, erasure, probes
from splitvane.store.database import scalar
from splitvane.transcript import Message, Source, Transcript, pack
from tests.support.hub import TWO_ARMS, local_hub


@pytest.fixture
async def local(tmp_path, monkeypatch):
    monkeypatch.setattr(expiry_clock, "CONFIRM_SECONDS", 0)
    async with local_hub(tmp_path, TWO_ARMS + "[transcripts]\nmax_megabytes = 0.1") as running:
        yield running


async def detail(local, exchange):
    return await (await local.client.get(f"/api/exchanges/{exchange.id}")).json()


async def export(local, **body):
    response = await local.client.post("/api/export", json=body)
    assert response.status == 200
    return await response.read()


def on_disk(local):
    return b"".join(path.read_bytes() for path in local.hub.config.data.rglob("*") if path.is_file())


async def test_text_expires_and_the_numbers_stay(local):
    exchange = local.exchange("ada", "candidate", transcript=Transcript("An answer."), output_tokens=5)
    await local.add(exchange, local.feedback("thumbs", 0, id=exchange.id, comment="Too long."))
    local.clock.time += 29 * DAY
    await local.service.retention.expire()
    kept = await detail(local, exchange)
    assert (kept["answer"], kept["feedback"][0]["comment"]) == ("An answer.", "Too long.")
    assert exchange.transcript in on_disk(local)

    for _ in range(2):
        local.clock.time += 2 * DAY
        await local.service.retention.expire()

    left = await detail(local, exchange)
    assert (left["answer"], left["feedback"][0]["comment"]) == (None, None)
    assert (left["output_tokens"], left["feedback"][0]["value"]) == (5, 0)
    assert exchange.transcript not in on_disk(local)


async def test_at_the_size_cap_old_text_goes_first_and_down_voted_text_last(local):
    chance, exchanges = random.Random(1), []
    for _ in range(30):
        local.clock.time += 1
        exchanges.append(local.exchange("ada", "candidate", transcript=Transcript(chance.randbytes(10_000).hex())))
    await local.add(*exchanges, local.feedback("thumbs", 0, id=exchanges[0].id))

    await local.service.retention.expire()

    assert [bool((await detail(local, exchanges[n]))["answer"]) for n in (0, 1, 29)] == [True, False, True]
    assert await local.hub.store.read(scalar, "SELECT sum(size) FROM texts") <= 0.1 * 2**20


async def test_the_size_cap_holds_on_disk(tmp_path):
    chance = random.Random(1)
    async with local_hub(tmp_path, TWO_ARMS + "[transcripts]\nmax_megabytes = 4") as local:
        for _ in range(10):
            local.clock.time += 10
            texts = (Transcript(chance.randbytes(50_000).hex()) for _ in range(60))
            exchanges = [local.exchange("ada", "candidate", transcript=text) for text in texts]
            await local.add(*exchanges)
            await local.service.retention.expire()
            assert len(on_disk(local)) < 16 * 2**20

        assert (await local.look()).exchanges == 600
        assert any([(await detail(local, each))["answer"] for each in exchanges[:5]])


async def test_forget_leaves_no_bytes_of_the_user_and_all_of_everyone_else(local):
    theirs = local.exchange("erase-me", "candidate", task="their-task", transcript=Transcript("Their secret."))
    other = local.exchange("bo", "candidate", transcript=Transcript("Kept."))
    await local.add(
        theirs,
        other,
        Evidence(theirs.id, local.clock(), sources=(Source("Their memory."),)),
        local.feedback("thumbs", 0, id=theirs.id, comment="Their comment."),
        local.feedback("task_success", 1, task="their-task"),
        local.feedback("thumbs", 1, user="erase-me"),
        local.feedback("thumbs", 1, id=other.id),
    )
    await local.look()
    traces = [b"erase-me", b"their-task", theirs.id.encode(), theirs.transcript, pack("Their comment.")]
    assert all(trace in on_disk(local) for trace in traces)

    erased = (await (await local.client.post("/api/forget", json={"user": "erase-me"})).json())["erased"]

    assert (erased["exchanges"], erased["observations"], erased["texts"]) == (1, 3, 3)
    assert [trace for trace in traces if trace in on_disk(local)] == []
    arm = local.hub.report.experiments["tone"].arms["candidate"]
    assert (arm.users, arm.metrics["thumbs"].count, (await detail(local, other))["answer"]) == (1, 1, "Kept.")


async def test_in_a_large_store_a_user_leaves_the_results_at_once_and_the_file_when_stated(local, monkeypatch):
    monkeypatch.setattr(erasure, "LARGE_STORE_EXCHANGES", 1)
    await local.add(local.exchange("erase-me", "candidate"), local.exchange("bo", "candidate"))

    answer = await (await local.client.post("/api/forget", json={"user": "erase-me"})).json()

    assert local.hub.report.experiments["tone"].arms["candidate"].users == 1
    assert b"erase-me" in on_disk(local)
    local.clock.time = datetime.fromisoformat(answer["bytes_removed_by"]).timestamp()
    await local.service.retention.expire()
    assert b"erase-me" not in on_disk(local)


async def test_late_records_do_not_bring_a_user_back(local):
    stored, late = local.exchange("erase-me", "candidate"), local.exchange("erase-me", "candidate", task="their-task")
    on_user = local.feedback("thumbs", 1, user="erase-me")
    await local.add(stored, local.feedback("task_success", 1, task="their-task"))
    local.clock.time += 5
    await local.client.post("/api/forget", json={"user": "erase-me"})
    local.clock.time += 5

    await local.add(late, on_user, local.feedback("thumbs", 0, id=stored.id, comment="Late."))
    await local.add(local.feedback("thumbs", 0, id=late.id), Evidence(late.id, local.clock()))
    await local.service.retention.expire()

    report = await local.look()
    assert (report.exchanges, report.feedback.unmatched, report.events["records_forgotten"]) == (0, 0, 5)
    assert b"erase-me" not in on_disk(local) and b"their-task" not in on_disk(local)

    await local.add(local.exchange("erase-me", "candidate"))
    assert (await local.look()).exchanges == 1


async def test_a_late_outcome_that_names_the_user_does_not_bring_them_back(local):
    await local.add(local.exchange("erase-me", "candidate", task="t-1"))
    await local.client.post("/api/forget", json={"user": "erase-me"})
    local.clock.time += DAY

    theirs = local.feedback("task_success", 0, task="t-1", user="erase-me", comment="Late.")
    await local.add(
        theirs, local.exchange("bo", "candidate", task="t-1"), local.feedback("thumbs", 1, task="t-1", user="bo")
    )

    assert b"erase-me" not in on_disk(local)
    assert (await local.look()).feedback.matched == 1


async def test_forget_takes_the_calls_that_name_only_the_user_s_task(local):
    inner, late, shared = (
        local.exchange(None, task=task, transcript=Transcript(f"Call {n}."))
        for n, task in enumerate(("theirs", "theirs", "shared"))
    )
    named = [local.exchange(user, task=task) for user, task in (("ada", "theirs"), ("ada", "shared"), ("bo", "shared"))]
    await local.add(inner, shared, *named)

    await local.client.post("/api/forget", json={"user": "ada"})
    await local.add(late)

    assert [each.transcript in on_disk(local) for each in (inner, late, shared)] == [False, False, True]


async def test_forget_takes_the_user_s_cases_and_their_failures(local):
    exchanges = [
        local.exchange(user, "candidate", transcript=Transcript("Done.", (Message("user", f"About the {thing}."),)))
        for user, thing in (("ada", "walrus"), ("bo", "heron"))
    ]
    await local.add(*exchanges)
    cases = [(await (await local.client.post("/api/cases", json={"id": each.id})).json())["case"] for each in exchanges]
    failed = [{"id": case["id"], "question": case["input"]} for case in cases]
    await local.hub.store.write(
        probes.add_run, "tone", "candidate", probes.ProbeRun(local.clock(), 0, 0, False), failed
    )

    erased = (await (await local.client.post("/api/forget", json={"user": "ada"})).json())["erased"]

    assert erased["cases"] == 1
    assert [json.loads(line) for line in case_file(local.hub.config).read_text().splitlines()] == cases[1:]
    assert json.loads(await local.hub.store.read(probes.last_failures, "tone", "candidate")) == failed[1:]
    assert b"walrus" not in on_disk(local) and pack(failed) not in on_disk(local)


async def test_a_test_user_who_has_left_the_config_can_be_forgotten(tmp_path):
    async with local_hub(tmp_path, TWO_ARMS + '[experiments.tone.pin]\nerase-me = "candidate"') as local:
        await local.add(local.exchange("erase-me"))
        await local.reconfigure('upstream = "http://127.0.0.1:9"')
        await local.client.post("/api/forget", json={"user": "erase-me"})
        assert b"erase-me" not in on_disk(local)


async def test_forget_and_backup_lose_nothing_beside_ingest_and_passes(local, tmp_path):
    async def ingest():
        for n in range(30):
            exchange = local.exchange(f"user-{n}", "candidate")
            await local.add(exchange, local.feedback("thumbs", 1, id=exchange.id))

    async def post(path, **body):
        response = await local.client.post(path, json=body)
        assert response.status == 200
        return await response.read()

    await local.add(local.exchange("erase-1", "candidate"), local.exchange("erase-2", "candidate"))
    forgetting = (post("/api/forget", user=user) for user in ("erase-1", "erase-2"))
    backup, *_ = await asyncio.gather(post("/api/backup"), ingest(), local.look(), *forgetting, post("/api/export"))

    arm = (await local.look()).experiments["tone"].arms["candidate"]
    assert (arm.users, arm.metrics["thumbs"].count, b"erase-" in on_disk(local)) == (30, 30, False)
    (tmp_path / "copy.duckdb").write_bytes(backup)
    with duckdb.connect(tmp_path / "copy.duckdb") as copy:
        votes = scalar(copy, "SELECT count(*) FROM observations")
        assert scalar(copy, "SELECT count(*) FROM exchanges WHERE user_id LIKE 'user-%'") == votes


async def test_an_experiment_that_has_left_the_config_can_be_exported(local):
    await local.add(local.exchange("ada", "candidate"))
    await local.reconfigure('upstream = "http://127.0.0.1:9"')
    assert json.loads(await export(local, format="jsonl", experiment="tone"))["arm"] == "candidate"


async def test_no_exported_cell_becomes_a_formula(local):
    exchange = local.exchange("=1+1", "candidate", task="@sum", segment="\t=x", transcript=Transcript("+cmd"))
    await local.add(exchange, local.feedback("thumbs", -0.5, id=exchange.id, comment=' -2,"3"\n=4'))

    (row,) = csv.DictReader(io.StringIO((await export(local, subject="feedback", format="csv")).decode()))
    assert (row["user"], row["task"], row["segment"]) == ("'=1+1", "'@sum", "'\t=x")
    assert (row["comment"], row["value"]) == ('\' -2,"3"\n=4', "-0.5")
    (row,) = csv.DictReader(io.StringIO((await export(local, subject="transcripts", format="csv")).decode()))
    assert row["answer"] == "'+cmd"


@pytest.mark.parametrize("subject", ["exchanges", "feedback", "transcripts"])
async def test_an_experiment_s_export_names_each_row_s_arm(local, subject, tmp_path):
    exchanges = [local.exchange("=ada", arm, transcript=Transcript("Hi.")) for arm in ("candidate", None)]
    await local.add(*exchanges, *(local.feedback("thumbs", 1, id=each.id) for each in exchanges))

    (row,) = map(json.loads, (await export(local, subject=subject, format="jsonl", experiment="tone")).splitlines())
    (tmp_path / "all.parquet").write_bytes(await export(local, subject=subject))

    assert (row["user"], row["arm"], row["time"]) == ("=ada", "candidate", "2027-01-15T08:00:00.000Z")
    assert duckdb.connect().read_parquet(str(tmp_path / "all.parquet")).shape[0] == 2
    assert await export(local, subject="scores", format="jsonl", since="2030-01-01T00:00:00Z") == b""


@pytest.mark.parametrize(("form", "reader"), [("csv", "read_csv"), ("jsonl", "read_json"), ("parquet", "read_parquet")])
async def test_transcripts_are_exported_in_parts_that_make_one_file(local, tmp_path, form, reader):
    assert b"ada" not in await export(local, subject="transcripts", format=form)
    answers = [f"x{random.Random(n).randbytes(150_000).hex()}\n" for n in range(16)]
    await local.add(*(local.exchange("ada", transcript=Transcript(answer)) for answer in answers))

    (tmp_path / "talk").write_bytes(await export(local, subject="transcripts", format=form))

    found = duckdb.connect().execute(f"SELECT answer FROM {reader}(?) ORDER BY id", [str(tmp_path / "talk")])
    assert [answer for (answer,) in found.fetchall()] == answers


async def test_a_backup_opens_as_the_same_store(local, tmp_path):
    exchange = local.exchange("ada", "candidate")
    await local.add(exchange, local.feedback("thumbs", 1, id=exchange.id))
    (tmp_path / "restored/data").mkdir(parents=True)
    (tmp_path / "restored/data/store.duckdb").write_bytes(await (await local.client.post("/api/backup")).read())

    async with local_hub(tmp_path / "restored") as restored:
        await restored.add(local.feedback("thumbs", 0, id=exchange.id))
        thumbs = (await restored.look()).experiments["tone"].arms["candidate"].metrics["thumbs"]
        assert (thumbs.count, thumbs.raw_mean) == (1, 0)
        assert restored.hub.control.plan.secret == local.hub.control.plan.secret


async def test_forget_leaves_nothing_in_what_the_store_spilled(local):
    theirs = local.exchange("erase-me", "candidate")
    await local.add(theirs, local.feedback("thumbs", 0, id=theirs.id))
    # A query spills the user's rows and ends. Another table keeps the file in use, as joined feedback does at scale.
    spill = """CREATE TABLE memory.copies AS SELECT user_id FROM exchanges, range(500_000);
        CREATE TABLE memory.lasting AS FROM range(1_000_000);
        SET memory_limit = '5MB'; SET memory_limit = '400MB'; DROP TABLE memory.copies"""
    await local.hub.store.read(scalar, spill)
    assert any(b"erase-me" in path.read_bytes() for path in local.hub.store.scratch.glob("spill-*/*"))

    await local.client.post("/api/forget", json={"user": "erase-me"})

    assert b"erase-me" not in on_disk(local)


async def test_feedback_stays_joined_across_a_rewrite(local):
    exchange = local.exchange("ada", "candidate", transcript=Transcript("An answer."))
    await local.add(exchange, local.feedback("thumbs", 1, id=exchange.id))
    await local.look()
    for _ in range(2):
        local.clock.time += 31 * DAY
        await local.service.retention.expire()

    assert exchange.transcript not in on_disk(local)
    assert await local.hub.store.read(scalar, "SELECT count(*) FROM outcomes") == 1


async def test_a_failed_task_is_kept_at_the_size_cap_even_before_the_first_pass(local):
    chance, exchanges = random.Random(1), []
    for n in range(30):
        local.clock.time += 1
        exchanges.append(local.exchange("ada", task=f"t-{n}", transcript=Transcript(chance.randbytes(10_000).hex())))
    await local.add(*exchanges, local.feedback("task_success", 0, task="t-0"))

    await local.service.retention.expire()

    assert [bool((await detail(local, exchanges[n]))["answer"]) for n in (0, 1)] == [True, False]


async def test_the_store_works_again_once_a_full_disk_has_room(local, monkeypatch):
    monkeypatch.setattr(database, "CHECKPOINT_BYTES", 1)
    exchange = local.exchange("ada", "candidate")
    await local.add(exchange, local.feedback("thumbs", 1, id=exchange.id))
    await local.look()
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (local.hub.store.path.stat().st_size, usual[1]))
    try:
        with pytest.raises(duckdb.Error, match="invalidated"):
            await local.hub.store.checkpoint()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)

    await local.service.retention.revive()

    assert await local.hub.store.read(scalar, "SELECT count(*) FROM outcomes") == 1
    await local.add(local.exchange("bo", "candidate"))
    assert (await local.look()).experiments["tone"].arms["candidate"].users == 2


async def test_erasures_that_come_together_do_not_each_rewrite_the_store(local, monkeypatch):
    users = [f"erase-{n}" for n in range(8)]
    await local.add(*(local.exchange(user) for user in users))
    for user in users:
        await local.hub.store.write(erasure.forget, user, local.clock())
    monkeypatch.setattr(database, "copy_to", copying := Mock(wraps=database.copy_to))

    await asyncio.gather(*(local.client.post("/api/forget", json={"user": user}) for user in users))

    assert (copying.call_count, b"erase-" in on_disk(local)) == (1, False)


async def test_checkpoints_of_light_traffic_do_not_swell_the_store(local):
    for n in range(20):
        await local.add(local.exchange(f"user-{n}", transcript=Transcript("An answer.")))
        await local.hub.store.checkpoint()
    assert local.hub.store.disk_bytes < 2**19


async def test_forget_takes_an_id_with_a_session_as_requests_carry_it_and_as_it_was_once_stored(local):
    carried = "user_ab12_account_a1_session_s7"
    await local.add(local.exchange("a1"), local.exchange(carried), local.exchange("bo"))

    answer = await (await local.client.post("/api/forget", json={"user": carried})).json()

    assert answer["erased"]["exchanges"] == 2
