"""Two replicas, a hub and a Redis under Sentinel, with light traffic, through every kind of fault in a seeded order.

Faults at a replica run side by side with faults of the hub and Redis. Each happens at least once, and they go
on for SPLITVANE_CHAOS_SECONDS. SPLITVANE_CHAOS_SEED sets their order.
"""

import asyncio
import gzip
import json
import os
import random
import shutil
import signal
import sys
import time
from collections import Counter
from contextlib import AsyncExitStack, asynccontextmanager, closing
from dataclasses import dataclass, field

import aiohttp
import pytest

from splitvane.bus.journal import Journal
from splitvane.bus.journal_file import PAGE_BYTES
from splitvane.records import Batch, Exchange
from splitvane.store import state
from splitvane.store.database import Store
from tests.support.judge import mock_judge
from tests.support.needs import eventually
from tests.support.receiver import receiver
from tests.support.sentinel import watched_redis
from tests.support.serving import TONE, serving
from tests.support.traffic import Traffic, total
from tests.support.upstream import Upstream, chat_stream, serve

SECONDS = float(os.environ.get("SPLITVANE_CHAOS_SECONDS", 60))
SEED = int(os.environ.get("SPLITVANE_CHAOS_SEED", 0))
CALLERS = 4
PER_SECOND = 12
PATIENCE_SECONDS = 120
CARD = "4111 1111 1111 1111"

# Controls act on `heat`, so that nobody has reason to change arm in `tone`.
CONFIG = f"""{TONE}
[experiments.heat.arms.current]
[experiments.heat.arms.candidate]
body = {{ temperature = 0.2 }}
[scorers.signals]
[alerts]
webhook_url_env = "HOOK"
[monitor]
interval_seconds = 5
"""


class CountingUpstream(Upstream):
    """It keeps how often it read each call, which is named by the start of its text."""

    def __init__(self):
        super().__init__()
        self.calls, self.finish = Counter(), asyncio.Event()

    async def __call__(self, request):
        if "/acting/" in request.path:
            self.calls[(await request.json())["input"]] += 1
            await asyncio.sleep(0.2)
            request.transport.abort()
            raise asyncio.CancelledError
        if "/held/" in request.path:
            held, pieces = Upstream(), chat_stream("All ", "of it.")
            held.stream([pieces[0], self.finish, *pieces[1:]])
            return await held(request)
        return await super().__call__(request)

    def note(self, seen):
        text = seen.json["messages"][-1]["content"]
        self.calls[text[:40]] += 1
        self.seen.clear()
        return "word " * 80_000 if text.startswith("At length") else "Hello."


@dataclass
class Chaos:
    upstream: CountingUpstream
    redis: object
    hub: object
    replicas: list
    hook: object
    traffic: Traffic
    done: Counter = field(default_factory=Counter)
    lost_stores: list = field(default_factory=list)
    failed_in_kills: int = 0
    replica_turn: asyncio.Lock = field(default_factory=asyncio.Lock)
    """Held by whatever needs every replica to stay as it is."""

    def name(self, kind):
        """A text that no other call has."""
        self.done[kind] += 1
        return f"{kind} {self.done[kind]}"

    async def carry_on(self, votes=10):
        goal = len(self.traffic.acknowledged) + votes
        await eventually(lambda: len(self.traffic.acknowledged) >= goal, PATIENCE_SECONDS)

    @asynccontextmanager
    async def withdrawn(self, replica):
        await self.traffic.withdraw(replica)
        yield
        self.traffic.serving.append(replica)

    async def control(self, action, **body):
        async with self.hub.http.post(f"{self.hub.admin}/api/experiments/heat/{action}", json=body) as response:
            return response.status

    async def confirmed(self, action):
        async def is_confirmed():
            return await self.control(action) == 200

        await eventually(is_confirmed, PATIENCE_SECONDS)

    async def heat_arms(self):
        async with self.replica_turn:
            replies = [await each.chat(f"probe-{n}", self.name("Probe")) for each in self.replicas for n in range(8)]
        return {arm for reply in replies for arm in reply.headers["X-Splitvane-Arm"].split(",") if "heat" in arm}


# Faults of one replica.


async def kill_a_worker_after_a_long_reply(chaos, replica):
    before = chaos.traffic.failures.total() + len(chaos.traffic.unanswered)
    restarts = total(await replica.metrics(), "splitvane_worker_restarts_total")
    reply = await replica.chat("talkative", chaos.name("At length"))
    for worker in replica.children("worker"):
        worker.kill()

    async def is_replaced():
        metrics = await replica.metrics()
        has_restarted = total(metrics, "splitvane_worker_restarts_total") > restarts
        return has_restarted and total(metrics, "splitvane_replica_workers")

    await eventually(is_replaced, PATIENCE_SECONDS)
    await chaos.carry_on()
    vote = {"id": reply.headers["X-Splitvane-Id"], "metric": "thumbs", "value": 1}
    assert (await replica.feedback(vote))[0] == 202
    chaos.traffic.acknowledged.add(vote["id"])
    failed = chaos.traffic.failures.total() + len(chaos.traffic.unanswered) - before
    assert failed <= CALLERS
    chaos.failed_in_kills += failed


async def restart_in_place_with_a_stream_open(chaos, replica):
    chaos.upstream.finish.clear()
    request = {"model": "m", "stream": True, "user": "ada", "messages": [{"role": "user", "content": "Hi"}]}
    async with replica.http.post(f"{replica.listen}/held/chat/completions", json=request) as reply:
        command = (sys.executable, "-m", "splitvane", "restart", "-c", replica.config_path)
        assert await (await asyncio.create_subprocess_exec(*command, stdout=-3)).wait() == 0
        chaos.upstream.finish.set()
        assert (await reply.read()).endswith(b"[DONE]\n\n")
    await eventually(lambda: len(replica.children("worker")) == 1, PATIENCE_SECONDS)


async def kill_a_replica_and_damage_its_journal(chaos, replica):
    async with chaos.withdrawn(replica):
        await replica.stop(signal.SIGKILL)
        with closing(Journal(replica.data, 2**30)) as journal:
            damaged = Exchange(os.urandom(16).hex(), time.time(), draw=0.0, final=True, transcript=bytes(16))
            journal.append(Batch([damaged]))
        with (replica.data / "journal.sqlite").open("r+b") as file:
            file.write(bytes(PAGE_BYTES))
        await replica.start()


# Faults of the hub and Redis.


async def kill_the_primary(chaos):
    await chaos.redis.kill_primary()


async def empty_redis(chaos):
    await (await chaos.redis.primary()).call("FLUSHALL")


async def roll_back_while_redis_is_full_and_then_lose_the_store(chaos):
    await chaos.confirmed("resume")
    seen = (await chaos.hub.api("/api/plan"))["revision"]
    primary = await chaos.redis.primary()
    await primary.call("CONFIG", "SET", "maxmemory", "1")
    status = await chaos.control("rollback", revision=seen)
    # Just after a failover the plan may get through all the same, and its confirmation must then be true.
    assert status == 503 or (status == 200 and await chaos.heat_arms() == {"heat=current"})
    await primary.call("CONFIG", "SET", "maxmemory", "0")
    assert await chaos.control("promote", arm="candidate", revision=seen) == 409
    await chaos.confirmed("rollback")
    assert await chaos.heat_arms() == {"heat=current"}

    # What this store held is counted from a copy, which stands for a backup.
    assert await chaos.hub.stop() == 0
    chaos.lost_stores.append(kept := chaos.hub.data.with_name(chaos.name("lost").replace(" ", "-")))
    shutil.copytree(chaos.hub.data, kept)
    (chaos.hub.data / "store.duckdb").write_bytes(bytes(2**16))
    await chaos.hub.start()
    assert (await chaos.hub.api("/api/report"))["experiments"]["heat"]["state"] == "rolled_back"
    assert await chaos.heat_arms() == {"heat=current"}


async def kill_the_hub(chaos):
    await chaos.hub.stop(signal.SIGKILL)
    await chaos.carry_on()
    await chaos.hub.start()


async def erase_a_user_while_the_webhook_refuses(chaos):
    chaos.hook.status = 503
    assert await chaos.hub.api("/api/forget", {"user": "forgettable"})
    async with aiohttp.request("GET", f"{chaos.hub.admin}/metrics") as without_token:
        assert without_token.status == 401
    chaos.hook.status = 200


# What callers and the upstream do.


async def send_large_requests_of_one_task(chaos, replica):
    text, task = f" {CARD} " + "lorem ipsum " * 200_000, {"X-Splitvane-Task": "long"}
    replies = await asyncio.gather(
        *(replica.chat("forgettable", chaos.name("Large") + text, headers=task) for _ in "abc")
    )
    assert {reply.status for reply in replies} == {200}


async def send_a_body_that_expands_past_the_limit(chaos, replica):
    headers = {"Content-Encoding": "gzip", "Content-Type": "application/json"}
    body = gzip.compress(b" " * 2**20) * 80
    async with replica.http.post(f"{replica.listen}/v1/chat/completions", data=body, headers=headers) as reply:
        assert reply.status == 413


async def leave_connections_silent_and_bodies_half_sent(chaos, replica):
    port = int(replica.listen.rpartition(":")[2])
    writers = [(await asyncio.open_connection("127.0.0.1", port))[1] for _ in range(10)]
    writers[0].write(b"POST /v1/chat/completions HTTP/1.1\r\nHost: localhost\r\nContent-Length: 99\r\n\r\n{")
    await chaos.carry_on()
    for writer in writers:
        writer.close()


async def hang_up_on_a_call_that_can_act(chaos, replica):
    tool = {"type": "mcp", "server_label": "shop", "server_url": "http://shop.invalid", "require_approval": "never"}
    request = {"model": "m", "user": "ada", "input": chaos.name("Refund"), "tools": [tool]}
    async with replica.http.post(f"{replica.listen}/acting/responses", json=request) as reply:
        assert reply.status == 502


async def tell_the_agent_a_card_number(chaos, replica):
    assert (await replica.chat("ada", f"{chaos.name('Card')} is {CARD}")).status == 200


OF_A_REPLICA = (
    kill_a_worker_after_a_long_reply,
    restart_in_place_with_a_stream_open,
    kill_a_replica_and_damage_its_journal,
    send_large_requests_of_one_task,
    send_a_body_that_expands_past_the_limit,
    leave_connections_silent_and_bodies_half_sent,
    hang_up_on_a_call_that_can_act,
    tell_the_agent_a_card_number,
)
OF_THE_HUB = (
    kill_the_primary,
    empty_redis,
    roll_back_while_redis_is_full_and_then_lose_the_store,
    kill_the_hub,
    erase_a_user_while_the_webhook_refuses,
)


async def inflict(chaos, faults, deadline):
    chance, rounds = random.Random(SEED), 0
    while not rounds or time.monotonic() < deadline:
        for fault in chance.sample(faults, len(faults)):
            if rounds and time.monotonic() > deadline:
                return
            print(f"{time.strftime('%X')} {fault.__name__}")
            if fault in OF_A_REPLICA:
                async with chaos.replica_turn:
                    await fault(chaos, chance.choice(chaos.replicas))
            else:
                await fault(chaos)
            chaos.done[fault.__name__] += 1
            await chaos.carry_on(chance.randrange(3, 15))
        rounds += 1


def read_store(db):
    queries = ("SELECT id FROM exchanges", "SELECT target FROM observations", "SELECT exchange_id FROM outcomes")
    return [*(Counter(row[0] for row in db.execute(each).fetchall()) for each in queries), Counter(state.counters(db))]


@pytest.mark.timeout(SECONDS + 600)
async def test_nothing_is_lost_doubled_or_moved_under_a_mix_of_faults(tmp_path):
    async with AsyncExitStack() as stack:
        upstream = CountingUpstream()
        upstream.answer = upstream.note
        url = await stack.enter_async_context(serve(upstream))
        redis = await stack.enter_async_context(watched_redis(tmp_path / "redis"))
        judge, hook = [await stack.enter_async_context(each) for each in (mock_judge(), receiver())]
        config = CONFIG + judge.table()
        env = {"HOOK": hook.url, "SPLITVANE_ADMIN_TOKEN": "token"}
        hub, *replicas = parts = [
            await stack.enter_async_context(
                serving(tmp_path / name, url, config, "--role", role, start=False, env=env, redis=redis.url)
            )
            for name, role in (("hub", "hub"), ("first", "proxy"), ("second", "proxy"))
        ]
        hub.http.headers["Authorization"] = "Bearer token"
        await asyncio.gather(*(part.start() for part in parts))
        traffic = Traffic(replicas)
        chaos, deadline = Chaos(upstream, redis, hub, replicas, hook, traffic), time.monotonic() + SECONDS

        async with traffic.flowing(PER_SECOND, CALLERS), asyncio.TaskGroup() as lanes:
            for faults in (OF_A_REPLICA, OF_THE_HUB):
                lanes.create_task(inflict(chaos, faults, deadline))

        for replica in replicas:
            await replica.drained(PATIENCE_SECONDS)
        assert await asyncio.gather(*(part.stop() for part in parts)) == [0, 0, 0]

    stores = []
    for folder in (*chaos.lost_stores, hub.data):
        with closing(Store(folder, read_only=True)) as store:
            stores.append(await store.read(read_store))
    exchanges, votes, _, counters = (sum(each, Counter()) for each in zip(*stores, strict=True))
    print(f"{traffic.answered} requests, {len(traffic.acknowledged)} votes, {chaos.failed_in_kills} failed in kills")
    print(json.dumps({name: count for name, count in chaos.done.items() if "_" in name}, indent=1))

    assert traffic.acknowledged <= votes.keys() <= traffic.acknowledged | traffic.unanswered
    assert traffic.acknowledged <= exchanges.keys()
    for its_exchanges, its_votes, its_outcomes, _ in stores:
        assert {*its_exchanges.values(), *its_votes.values(), *its_outcomes.values()} <= {1}
        assert its_outcomes.keys() == its_votes.keys() & its_exchanges.keys()
    assert set(upstream.calls.values()) == {1}
    assert {len({arm.split(",")[0] for arm in arms}) for arms in traffic.arms.values()} == {1}
    assert traffic.failures.total() + len(traffic.unanswered) == chaos.failed_in_kills
    assert not traffic.refused
    assert counters["journal_damaged"] >= chaos.done[kill_a_replica_and_damage_its_journal.__name__]
    assert counters["exchanges_dropped"] == 0
    assert judge.bodies
    assert not any(CARD in json.dumps(body) for body in judge.bodies)
    for part in parts:
        assert "Traceback" not in part.log
