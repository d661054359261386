"""Traffic comes first: restarts, a stop and a start, and a hub, store or journal that does not work."""

import asyncio
import resource
import signal
import socket
import sqlite3
import sys
from contextlib import asynccontextmanager, closing
from dataclasses import replace

import aiohttp
import psutil
import pytest

from tests.support.needs import eventually
from tests.support.proxy import question, raw_post
from tests.support.serving import serving
from tests.support.upstream import chat_stream, completion, mock_upstream

PIECES = chat_stream("All ", "of it.")


@pytest.fixture
async def upstream():
    async with mock_upstream() as server:
        yield server


@asynccontextmanager
async def open_stream(served, upstream):
    """A stream that has begun, and that must arrive whole once the block is over."""
    finish = asyncio.Event()
    upstream.stream([PIECES[0], finish, *PIECES[1:]])
    async with served.http.post(f"{served.listen}/v1/chat/completions", json=question(user="ada")) as reply:
        yield reply.headers["X-Splitvane-Id"]
        finish.set()
        assert await reply.read() == b"".join(PIECES)


async def restart(served):
    """The command's exit status, and what it wrote on standard error."""
    command = (sys.executable, "-m", "splitvane", "restart", "-c", served.config_path)
    process = await asyncio.create_subprocess_exec(*command, stdout=-1, stderr=-1)
    _, said = await process.communicate()
    return process.returncode, said.decode()


async def is_stored(served, exchange_id):
    return await eventually(lambda: served.api(f"/api/exchanges/{exchange_id}"), 60)


@pytest.mark.parametrize("role", ["all", "proxy"])
async def test_a_restart_fails_no_request_and_lets_a_stream_finish(tmp_path, upstream, role):
    async with serving(tmp_path, upstream.url) as served:
        if role == "proxy":
            await served.stop()
            (served.data / "hub.address").unlink()
            served.arguments = ("--role", "proxy")
            await served.start()
        before, over = served.children(), asyncio.Event()

        async def call_on(*, reconnecting):
            async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(force_close=reconnecting)) as http:
                while not over.is_set():
                    assert (await replace(served, http=http).chat("bob")).status == 200
                    await asyncio.sleep(0.02)

        async with open_stream(served, upstream) as exchange_id, asyncio.TaskGroup() as callers:
            for reconnecting in (True, False):
                callers.create_task(call_on(reconnecting=reconnecting))
            served.config_path.write_text("http.max_request_mb = 0.01\n" + served.config_path.read_text())

            assert await restart(served) == (0, "")
            await asyncio.sleep(0.3)
            over.set()

        await served.http.close()
        await eventually(lambda: not any(map(psutil.Process.is_running, before)), 60)
        async with aiohttp.ClientSession() as served.http:
            assert (await served.chat("bob", "x" * 20_000)).status == 413
            assert role == "proxy" or await is_stored(served, exchange_id)
        assert await served.stop() == 0


async def test_a_restart_that_would_fail_changes_nothing(tmp_path, upstream):
    async with serving(tmp_path, upstream.url, start=False) as served:
        assert "No `splitvane serve` is listening" in (await restart(served))[1]
        await served.start()
        before = served.children()
        served.config_path.write_text('api_key_env = "UNSET_MODEL_KEY"\n' + served.config_path.read_text())

        status, said = await restart(served)

        assert status == 2
        assert "UNSET_MODEL_KEY" in said
        assert served.children() == before


async def test_a_new_serve_takes_over_while_the_old_one_finishes_its_requests(tmp_path, upstream):
    async with serving(tmp_path, upstream.url) as served:
        old, request = replace(served), raw_post(b'{"messages": []}')
        reader, writer = await asyncio.open_connection("127.0.0.1", int(served.listen.rpartition(":")[2]))
        try:
            writer.write(request[:-5])
            async with open_stream(served, upstream) as exchange_id:
                old.process.send_signal(signal.SIGTERM)
                await served.start()
                await eventually(lambda: not old.children("hub") and served.children("hub"), 60)
                await served.ready()

                assert (await served.chat("bob")).status == 200
                assert old.process.poll() is None
            writer.write(request[-5:])

            assert (await reader.read()).startswith(b"HTTP/1.1 200")
            assert await old.ended() == 0
            assert (await is_stored(served, exchange_id))["answer"] == "All of it."
        finally:
            writer.close()
            old.process.kill()


async def test_the_cached_plan_is_served_with_no_usable_hub_store_or_journal(tmp_path, upstream):
    async with serving(tmp_path, upstream.url) as served:
        arm = (await served.chat("ada")).headers["X-Splitvane-Arm"]
        await served.stop()
        (served.data / "store.duckdb").rename(tmp_path / "store")
        (served.data / "store.duckdb").mkdir()
        with (
            closing(sqlite3.connect(served.data / "journal.sqlite")) as journal,
            socket.create_server(("127.0.0.1", int(served.admin.rpartition(":")[2]))),
        ):
            (version,) = journal.execute("PRAGMA user_version").fetchone()
            journal.execute("PRAGMA user_version = 99")
            served.launch()
            await eventually(lambda: "not_started" in served.log, 60)
            reply = await served.chat("ada")
            vote = {"id": reply.headers["X-Splitvane-Id"], "metric": "thumbs", "value": 1}

            assert reply.headers["X-Splitvane-Arm"] == arm
            assert (await served.feedback(vote))[0] == 503
            journal.execute(f"PRAGMA user_version = {version}")
        (served.data / "store.duckdb").rmdir()
        (tmp_path / "store").rename(served.data / "store.duckdb")
        await served.ready()

        assert await is_stored(served, vote["id"])


async def test_a_vote_keeps_its_exchange_when_the_worker_is_killed_in_or_just_after_a_reply(tmp_path, upstream):
    async with serving(tmp_path, upstream.url) as served:
        for size in (None, 400_000, 4_000_000):
            (worker,) = served.children("worker")
            if size:
                upstream.reply(completion("x" * size, id=f"reply-{size}"))
            else:
                upstream.stream([*chat_stream("Hi", id="reply-None")[:2], asyncio.Event()])
            async with served.http.post(f"{served.listen}/v1/chat/completions", json=question(user="ada")) as reply:
                await (reply.read() if size else reply.content.readany())
                worker.kill()
            await eventually(lambda worker=worker: not worker.is_running())
            assert (await served.feedback({"response_id": f"reply-{size}", "metric": "thumbs", "value": 1}))[0] == 202
            await served.drained()

            assert len((await is_stored(served, reply.headers["X-Splitvane-Id"]))["feedback"]) == 1


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="Only Linux can limit another process.")
async def test_at_the_descriptor_limit_callers_wait_their_turn_and_the_log_says_so(tmp_path, upstream):
    async with serving(tmp_path, upstream.url) as served:
        resource.prlimit(served.process.pid, resource.RLIMIT_NOFILE, (100, 100))
        (worker,) = served.children("worker")
        worker.kill()
        await eventually(lambda: not worker.is_running())
        port = int(served.listen.rpartition(":")[2])
        silent = [socket.create_connection(("127.0.0.1", port)) for _ in range(60)]

        replies = await asyncio.gather(*(served.chat("ada", headers={"Connection": "close"}) for _ in range(150)))

        assert {reply.status for reply in replies} == {200}
        assert "connection_limit" in served.log
        for connection in silent:
            connection.close()
