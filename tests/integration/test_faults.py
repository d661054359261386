"""Two replicas and a hub on a real Redis, under steady load, through one fault after another."""

import asyncio
import os
import signal
from collections import Counter
from contextlib import AsyncExitStack, closing

import pytest

from splitvane.store import state
from splitvane.store.database import Store
from tests.support.needs import eventually, free_port
from tests.support.serving import TONE, redis_server, serving
from tests.support.traffic import Traffic, resident_megabytes, total
from tests.support.upstream import Upstream, chat_stream, mock_upstream, serve

CALLERS = 4
SMALL_JOURNAL = TONE + "[journal]\nmax_megabytes = 1\n"


class Install:
    def __init__(self, held, redis, hub, first, second):
        self.held, self.redis, self.hub, self.first, self.second = held, redis, hub, first, second
        self.traffic = Traffic([first, second])

    async def carry_on(self, votes=20):
        goal = len(self.traffic.acknowledged) + votes
        await eventually(lambda: len(self.traffic.acknowledged) >= goal)

    async def catch_up(self):
        """Wait until the hub has stored all that was journalled by now."""
        began = asyncio.get_running_loop().time()

        async def is_done():
            statuses = [await replica.status() for replica in self.traffic.serving]
            waited = asyncio.get_running_loop().time() - began
            return all(status["oldest_waiting_seconds"] < waited - 0.2 for status in statuses)

        await eventually(is_done, 60)

    async def shows(self, series, value):
        async def is_shown():
            return total(await self.first.metrics(), series) == value

        await eventually(is_shown)

    async def stored(self):
        """Stop everything, and read the exchanges' ids, the votes' targets and the counters."""
        assert await asyncio.gather(*(replica.stop() for replica in (self.first, self.second))) == [0, 0]
        assert await self.hub.stop() == 0

        def read(db):
            exchanges, votes = (
                db.execute(q).fetchall() for q in ("SELECT id FROM exchanges", "SELECT target FROM observations")
            )
            return Counter(row[0] for row in exchanges), Counter(row[0] for row in votes), Counter(state.counters(db))

        with closing(Store(self.hub.data, read_only=True)) as store:
            return await store.read(read)


@pytest.fixture
async def install(tmp_path):
    async with AsyncExitStack() as stack:
        steady, held = Upstream(), Upstream()
        upstream = await stack.enter_async_context(serve(lambda r: (held if "/held/" in r.path else steady)(r)))
        redis = await stack.enter_async_context(redis_server(tmp_path))
        parts = [
            await stack.enter_async_context(
                serving(tmp_path / name, upstream, SMALL_JOURNAL, "--role", role, start=False, redis=redis.url)
            )
            for name, role in (("hub", "hub"), ("first", "proxy"), ("second", "proxy"))
        ]
        await asyncio.gather(*(part.start() for part in parts))
        yield Install(held, redis, *parts)


async def kill_redis_and_start_a_replica_on_its_cached_plan(install):
    install.redis.kill()
    await install.shows("splitvane_replica_redis_up", 0)
    await install.traffic.withdraw(install.second)
    assert await install.second.stop() == 0
    await install.second.start()
    install.traffic.serving.append(install.second)
    await install.carry_on()
    await install.redis.start()


async def freeze_redis(install):
    install.redis.process.send_signal(signal.SIGSTOP)
    await install.shows("splitvane_replica_redis_up", 0)
    await install.carry_on()
    install.redis.process.send_signal(signal.SIGCONT)


async def empty_redis_of_records_that_the_hub_has_not_read(install):
    install.hub.process.send_signal(signal.SIGSTOP)
    await install.carry_on()
    await eventually(lambda: install.redis.call("XLEN", "splitvane:records"))
    await install.redis.call("FLUSHALL")
    install.hub.process.send_signal(signal.SIGCONT)


async def kill_the_hub_in_mid_batch(install):
    async def is_caught():
        for _ in range(100):
            if (await install.redis.call("XPENDING", "splitvane:records", "hub"))["pending"]:
                install.hub.process.kill()
                return True
        return False

    await eventually(is_caught)
    await install.hub.ended()
    await install.carry_on()
    await install.hub.start()


async def restart_a_replica_with_a_stream_open(install):
    await install.traffic.withdraw(install.second)
    finish, pieces = asyncio.Event(), chat_stream("All ", "of it.")
    install.held.stream([pieces[0], finish, *pieces[1:]])
    request = {"model": "m", "stream": True, "user": "ada", "messages": [{"role": "user", "content": "Hi"}]}
    async with install.second.http.post(f"{install.second.listen}/held/chat/completions", json=request) as reply:
        install.second.process.terminate()
        await install.carry_on()
        finish.set()
        assert await reply.read() == b"".join(pieces)
    assert await install.second.ended() == 0
    await eventually(lambda: install.hub.api(f"/api/exchanges/{reply.headers['X-Splitvane-Id']}"))
    await install.second.start()
    install.traffic.serving.append(install.second)
    install.traffic.answered += 1


async def kill_a_worker(install):
    install.first.children("worker")[0].kill()
    await install.shows("splitvane_worker_restarts_total", 1)
    await install.shows("splitvane_replica_workers", 1)


async def fill_a_journal(install):
    """Returns how many bulk votes were acknowledged."""
    install.hub.process.send_signal(signal.SIGSTOP)
    taken = 0
    for size in (20, 1):
        votes = [{"task": "bulk", "metric": "thumbs", "value": 1, "comment": "x" * 2000}] * size
        while (status := (await install.first.feedback(votes))[0]) == 202:
            taken += size
        assert status == 503
    await eventually(lambda: len(install.traffic.refused) >= 5)
    assert (await install.first.status())["shedding"] == "feedback"
    assert total(await install.first.metrics(), r"splitvane_journal_dropped_total") > 0
    assert sum(path.stat().st_size for path in install.first.data.glob("journal.*")) < 1.3 * 2**20
    install.hub.process.send_signal(signal.SIGCONT)
    return taken


@pytest.mark.timeout(400)
async def test_no_fault_harms_traffic_or_loses_or_doubles_an_acknowledged_vote(install):
    traffic, replicas = install.traffic, (install.first, install.second)
    async with traffic.flowing(per_second=40, callers=CALLERS):
        await install.carry_on()
        memory = resident_megabytes(*replicas)
        for fault in (
            freeze_redis,
            kill_redis_and_start_a_replica_on_its_cached_plan,
            empty_redis_of_records_that_the_hub_has_not_read,
            kill_the_hub_in_mid_batch,
            restart_a_replica_with_a_stream_open,
        ):
            await fault(install)
            await install.catch_up()
        assert not traffic.refused
        bulk = await fill_a_journal(install)
        await install.catch_up()
        await install.carry_on()
    await asyncio.gather(*(replica.drained() for replica in replicas))
    assert not traffic.failures
    assert not traffic.unanswered

    async def is_accounted_for():
        return total(await install.hub.metrics(), "splitvane_exchanges_total") + dropped == traffic.answered

    dropped = sum([(await replica.status())["exchanges_dropped"] for replica in replicas])
    await eventually(is_accounted_for)

    # This comes last, as it alone may fail requests.
    answered_before = set(traffic.acknowledged)
    async with traffic.flowing(per_second=40, callers=CALLERS):
        await install.carry_on()
        await kill_a_worker(install)
        await install.carry_on()
    assert traffic.failures.total() + len(traffic.unanswered) <= 2 * CALLERS

    assert resident_megabytes(*replicas) < memory + 50
    assert max(len(part.log.splitlines()) for part in (install.hub, *replicas)) < 60
    assert {frozenset(arms) for arms in traffic.arms.values()} == {
        frozenset(["tone=current"]),
        frozenset(["tone=candidate"]),
    }
    exchanges, votes, counters = await install.stored()
    assert votes.pop("bulk") == bulk
    assert set(votes.values()) == set(exchanges.values()) == {1}
    assert traffic.acknowledged <= votes.keys() <= traffic.acknowledged | traffic.unanswered
    # A worker can die between sending a reply's last byte and noting its exchange.
    assert len(traffic.acknowledged - answered_before - exchanges.keys()) <= 1
    assert counters["exchanges_dropped"] == dropped > 0
    assert counters["batches_lost"] == 0
    assert await install.redis.call("XLEN", "splitvane:records") == 0


async def test_memory_levels_off_while_the_hub_is_down_for_5000_large_requests(tmp_path):
    settings = TONE + "[journal]\nmax_megabytes = 20\n"
    async with (
        mock_upstream() as upstream,
        redis_server(tmp_path) as redis,
        serving(tmp_path / "hub", upstream.url, settings, "--role", "hub", start=False, redis=redis.url) as hub,
        serving(tmp_path / "proxy", upstream.url, settings, "--role", "proxy", start=False, redis=redis.url) as replica,
    ):
        await asyncio.gather(hub.start(), replica.start())
        await hub.stop(signal.SIGKILL)
        arms, memory = set(), []
        for _ in range(5):
            for _ in range(100):
                text = os.urandom(15_000).hex()  # A repeated message would be stored only once.
                replies = await asyncio.gather(*(replica.chat(f"user-{number}", text) for number in range(10)))
                arms.add(tuple((reply.status, reply.headers["X-Splitvane-Arm"]) for reply in replies))
                upstream.seen.clear()
            memory.append(resident_megabytes(replica))

        assert [{status for status, _ in served} for served in arms] == [{200}]
        assert memory[-1] < memory[1] + 30
        assert await redis.call("MEMORY USAGE", "splitvane:records") < 20 * 2**20
        assert len(replica.log.splitlines()) < 20
        status = await replica.status()
        assert status["transcripts_dropped"] > 3000
        assert status["exchanges_dropped"] == 0

        await hub.start()

        async def has_them_all():
            return total(await hub.metrics(), "splitvane_exchanges_total") == 5000

        await eventually(has_them_all, 60)


async def test_a_second_hub_is_refused_and_a_replica_may_share_the_hubs_config(tmp_path):
    address = {key: f"127.0.0.1:{free_port()}" for key in ("listen", "admin")}
    async with (
        mock_upstream() as upstream,
        redis_server(tmp_path) as redis,
        serving(tmp_path, upstream.url, TONE, "--role", "proxy", start=False, redis=redis.url, **address) as replica,
        serving(tmp_path, upstream.url, TONE, "--role", "hub", start=False, redis=redis.url, **address) as hub,
        serving(tmp_path / "rival", upstream.url, TONE, "--role", "hub", start=False, redis=redis.url) as rival,
    ):
        replica.launch()
        await eventually(lambda: "serving" in replica.log)
        assert "X-Splitvane-Arm" not in (await replica.chat("ada")).headers
        assert await replica.api("/-/ready") is None
        assert (await replica.feedback({"task": "t", "metric": "thumbs", "value": 1}))[0] == 503

        hub.launch()
        await eventually(lambda: "serving" in hub.log)
        rival.launch()
        assert await rival.ended() == 2
        assert "Another hub" in rival.log

        async def is_served_an_arm():
            return (await replica.chat("ada")).headers.get("X-Splitvane-Id")

        exchange_id = await eventually(is_served_an_arm)
        await eventually(lambda: hub.api(f"/api/exchanges/{exchange_id}"))
