"""`splitvane serve` on one machine, as real processes."""

import asyncio
import signal
import socket
import stat

import psutil
import pytest

from tests.support.commands import splitvane
from tests.support.needs import eventually, free_port
from tests.support.serving import TONE, serving
from tests.support.upstream import chat_stream, completion, mock_upstream


@pytest.fixture
async def upstream():
    async with mock_upstream() as server:
        yield server


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


async def test_a_vote_sent_the_moment_the_id_is_known_counts_once_on_any_worker(tmp_path, upstream):
    async with serving(tmp_path, upstream.url, TONE + "[monitor]\ninterval_seconds = 1", "--workers", "2") as served:
        await eventually(lambda: "serving" in served.log)
        first, second = served.children("worker")
        finish = asyncio.Event()
        upstream.stream([chat_stream("Hi")[0], finish, *chat_stream("Hi")[1:]])
        request = {"model": "m", "stream": True, "user": "ada", "messages": [{"role": "user", "content": "Hi"}]}
        second.suspend()
        async with served.http.post(f"{served.listen}/v1/chat/completions", json=request) as reply:
            first.suspend()
            second.resume()
            vote = {"id": reply.headers["X-Splitvane-Id"], "metric": "thumbs", "value": "up"}
            answers = [await served.feedback(vote) for _ in range(2)]
            first.resume()
            finish.set()
            await reply.read()
        assert answers == [(202, {"accepted": 1})] * 2

        async def votes():
            arms = (await served.api("/api/report"))["experiments"]["tone"]["arms"]
            counts = {name: arm["metrics"].get("thumbs", {}).get("count", 0) for name, arm in arms.items()}
            return {f"tone={name}": count for name, count in counts.items() if count}

        assert await eventually(votes) == {reply.headers["X-Splitvane-Arm"]: 1}


async def test_kill_9_takes_the_children_along_and_loses_no_acknowledged_vote(tmp_path, upstream):
    async with serving(tmp_path, upstream.url) as served:
        children = served.children()
        served.children("hub")[0].suspend()
        replies = [await served.chat(f"user-{number}") for number in range(20)]
        ids = [reply.headers["X-Splitvane-Id"] for reply in replies]
        answers = await asyncio.gather(*(served.feedback({"id": i, "metric": "thumbs", "value": 1}) for i in ids))
        assert {status for status, _ in answers} == {202}

        await served.stop(signal.SIGKILL)
        for child in children:
            if not is_gone(child):
                child.resume()
        await served.start()

        assert all(map(is_gone, children))
        await served.drained()
        for exchange_id in ids:
            assert len((await served.api(f"/api/exchanges/{exchange_id}"))["feedback"]) == 1
        again = [await served.chat(f"user-{number}") for number in range(20)]
        assert [r.headers["X-Splitvane-Arm"] for r in again] == [r.headers["X-Splitvane-Arm"] for r in replies]


async def test_sigterm_to_every_process_lets_streams_finish_and_stores_their_records(tmp_path, upstream):
    async with serving(tmp_path, upstream.url) as served:
        finish, pieces = asyncio.Event(), chat_stream("All ", "of it.")
        upstream.stream([pieces[0], finish, *pieces[1:]])
        request = {"model": "m", "stream": True, "user": "ada", "messages": [{"role": "user", "content": "Hi"}]}
        async with served.http.post(f"{served.listen}/v1/chat/completions", json=request) as reply:
            for process in (served.process, *served.children()):
                process.send_signal(signal.SIGTERM)

            def is_refused():
                with socket.socket() as probe:
                    return probe.connect_ex(("127.0.0.1", reply.url.port))

            await eventually(is_refused)
            finish.set()
            assert await reply.read() == b"".join(pieces)
        assert await served.ended() == 0
        assert "process_replaced" not in served.log

        # With the journal gone, only the store can hold the record.
        for path in served.data.glob("journal.*"):
            path.unlink()
        await served.start()
        assert (await served.api(f"/api/exchanges/{reply.headers['X-Splitvane-Id']}"))["answer"] == "All of it."


async def test_dead_processes_are_replaced_and_control_still_reaches_the_workers(tmp_path, upstream):
    (tmp_path / "data").mkdir(mode=0o755)
    async with serving(tmp_path, upstream.url, TONE.replace("current]", "current]\nweight = 1e-9")) as served:
        assert (await served.chat("ada")).headers["X-Splitvane-Arm"] == "tone=candidate"
        await eventually(lambda: "serving" in served.log)
        before = served.children()
        for child in before:
            child.kill()
        await eventually(lambda: all(map(is_gone, before)))
        await served.ready()
        assert len(served.children()) == 2

        await served.api("/api/experiments/tone/rollback", {})

        async def is_rolled_back():
            return (await served.chat("ada")).headers["X-Splitvane-Arm"] == "tone=current"

        await eventually(is_rolled_back)
        served.process.send_signal(signal.SIGHUP)
        await served.drained()
        assert served.process.poll() is None
        loaded = {each.path for each in served.children("worker")[0].memory_maps()}
        assert not [name for name in loaded if "duckdb" in name or "multiarray" in name]
        assert {stat.S_IMODE(path.stat().st_mode) & 0o077 for path in (served.data, *served.data.rglob("*"))} == {0}


@pytest.mark.parametrize("key", ["listen", "admin"])
async def test_a_taken_port_is_named(tmp_path, key):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        async with serving(tmp_path, "http://127.0.0.1:9", start=False, **{key: address}) as served:
            served.launch()
            assert await served.ended() == 2
            assert f'{key} is "{address}", but that port is already in use' in served.log


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ({"api_key_env": "UNSET_MODEL_KEY"}, "UNSET_MODEL_KEY, which is not set"),
        ({"admin": "0.0.0.0"}, "SPLITVANE_ADMIN_TOKEN is not set"),
        ({"listen": "0.0.0.0"}, "trusted_network = true"),
        ({"listen": "0.0.0.0", "api_key_env": "PATH", "trusted_network": True}, "Set SPLITVANE_API_KEY"),
        ({"redis": "redis://127.0.0.1:9", "redis_password_env": "UNSET_PASSWORD"}, "UNSET_PASSWORD, which is not set"),
        ({"data": "splitvane.toml"}, "cannot be made a private, writable folder"),
    ],
)
async def test_it_refuses_to_start_unsafe_or_incomplete(tmp_path, settings, complaint):
    settings = {key: f"{value}:{free_port()}" if value == "0.0.0.0" else value for key, value in settings.items()}
    async with serving(tmp_path, "http://127.0.0.1:9", start=False, **settings) as served:
        served.launch()
        assert await served.ended() == 2
        assert complaint in served.log
        assert "Traceback" not in served.log


async def test_a_rollback_reaches_the_workers_after_data_was_edited_and_the_hub_replaced(tmp_path, upstream):
    async with serving(tmp_path, upstream.url) as served:
        served.config_path.write_text('data = "elsewhere"\n' + served.config_path.read_text())
        served.children("hub")[0].kill()
        await eventually(lambda: "Restart splitvane to apply that" in served.log.partition("process_replaced")[2], 90)

        said = await splitvane(tmp_path, "rollback", "tone")
        arms = {(await served.chat(f"user-{number}")).headers["X-Splitvane-Arm"] for number in range(20)}

        assert f"Confirmed by 1 worker: local/{served.children('worker')[0].pid}." in said
        assert arms == {"tone=current"}


async def test_a_hub_that_cannot_start_ends_serve_with_its_reason(tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data" / "store.duckdb").write_text("This is not a database. " * 500)
    async with serving(tmp_path, "http://127.0.0.1:9", start=False) as served:
        served.launch()
        assert await served.ended() == 2
        assert "store.duckdb cannot be opened" in served.log
        assert "Traceback" not in served.log


async def test_odd_records_are_stored_and_a_forgotten_user_leaves_no_bytes(tmp_path, upstream):
    user = "ada-lovelace-1815"
    async with serving(tmp_path, upstream.url) as served:
        upstream.reply(completion(id="\0'", usage={"prompt_tokens": 2**64 - 1, "completion_tokens": -1}))
        exchange_id = (await served.chat(user)).headers["X-Splitvane-Id"]
        votes = [
            {"id": exchange_id, "metric": "thumbs", "value": "down", "comment": "\0磁盘\u2028'"},
            {"task": "\0';--" * 500, "user": user, "metric": "task_success", "value": 1e-320, "at": 0},
        ]
        assert await served.feedback(votes) == (202, {"accepted": 2})
        await served.drained()
        (stored,) = (await served.api(f"/api/exchanges/{exchange_id}"))["feedback"]
        assert stored["comment"] == votes[0]["comment"]

        await served.chat(user)
        await served.feedback({"user": user, "comment": "One more."})
        assert await served.api("/api/forget", {"user": user})

        files = [path for path in served.data.rglob("*") if path.is_file()]
        assert not [path.name for path in files if user.encode() in path.read_bytes()]
