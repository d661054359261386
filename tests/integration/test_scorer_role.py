"""`serve --role scorer` as real processes, with a real Redis, working for a hub."""

import asyncio
import signal
from contextlib import AsyncExitStack, asynccontextmanager

import pytest

from splitvane.scorers import remote
from splitvane.store.database import rows
from splitvane.transcript import Message, Transcript
from tests.support.hub import TWO_ARMS, local_hub
from tests.support.judge import mock_judge
from tests.support.needs import eventually
from tests.support.serving import redis_server, serving

UPSTREAM = "http://127.0.0.1:9"
KEY = 'api_key_env = "JUDGE_KEY"\n'


@pytest.fixture
async def judge():
    async with mock_judge() as server:
        yield server


@asynccontextmanager
async def cluster(folder, scorers, *names):
    """A hub, and a scorer process for each name. Each sends the judge its name as its key."""
    async with AsyncExitStack() as stack:
        redis = await stack.enter_async_context(redis_server(folder))
        hub = await stack.enter_async_context(local_hub(folder, f'redis = "{redis.url}"\n{TWO_ARMS}{scorers}'))
        await hub.service.scoring.drain()
        running = asyncio.create_task(hub.service.scoring.run())
        stack.push_async_callback(asyncio.wait, [running])
        stack.callback(running.cancel)
        nodes = {}
        for name in names:
            options = {"start": False, "env": {"JUDGE_KEY": name}, "redis": redis.url}
            nodes[name] = await stack.enter_async_context(
                serving(folder / name, UPSTREAM, scorers, "--role", "scorer", **options)
            )
            nodes[name].launch()
        await nodes_are(hub, len(names))
        yield hub, nodes, redis


async def nodes_are(hub, count):
    async def agree():
        return {each.nodes for each in (await hub.service.scoring.status()).values()} == {count}

    await eventually(agree, 90)


async def answer(hub, count):
    said = (Transcript(f"Answer {n}.", (Message("user", "Well?"),)) for n in range(count))
    await hub.add(*(hub.exchange("ada", transcript=transcript) for transcript in said))


async def finished(hub):
    async def statuses():
        found = await hub.service.scoring.status()
        return not any(each.waiting for each in found.values()) and await hub.service.scoring.status()

    return await eventually(statuses, 90)


def callers(judge):
    return [headers["Authorization"].removeprefix("Bearer ") for headers in judge.headers]


async def test_scorers_share_the_work_and_one_budget(tmp_path, judge):
    open_calls, peaks = [], []

    async def slowly(body):
        open_calls.append(body)
        peaks.append(len(open_calls))
        await asyncio.sleep(0.02)
        open_calls.pop()
        return 3

    judge.answer = slowly
    tables = judge.table(more=f"{KEY}calls_per_day = 30\nconcurrency = 3") + "[scorers.signals]\nsample = 1.0\n"
    async with cluster(tmp_path, f"{tables}[prices.m]\ninput = 10\noutput = 10", "a", "b") as (hub, nodes, _):
        await answer(hub, 40)
        statuses = await finished(hub)

        assert await nodes["a"].stop() == 0

    assert set(callers(judge)) == {"a", "b"}
    assert len(judge.bodies) == 30
    assert max(peaks) <= 3
    assert statuses["quality"].unscored == {"over_budget": 10}
    assert statuses["quality"].spent_today_usd == pytest.approx(30 * 1100 * 10 / 1e6)
    assert statuses["signals"].scored == 40


async def test_a_killed_scorer_and_an_emptied_redis_lose_and_double_nothing(tmp_path, judge, monkeypatch):
    monkeypatch.setattr(remote, "LEASE_SECONDS", 3)
    released = asyncio.Event()

    async def held(_):
        await released.wait()
        return 3

    judge.answer = held
    async with cluster(tmp_path, judge.table(more=KEY), "a", "b") as (hub, nodes, redis):
        await answer(hub, 30)
        await eventually(lambda: set(callers(judge)) >= {"a", "b"})
        await nodes["a"].stop(signal.SIGKILL)
        redis.kill()
        released.set()
        await redis.start()
        await finished(hub)
        stored = await hub.hub.store.read(rows, "SELECT exchange_id, value FROM scores")

        assert [row["value"] for row in stored] == [1] * 30
        assert len({row["exchange_id"] for row in stored}) == 30

        await nodes_are(hub, 1)
        await answer(hub, 1)
        await finished(hub)
        assert callers(judge)[-1] == "b"


async def test_a_scorer_follows_its_config_and_the_hub_scores_while_their_versions_differ(tmp_path, judge):
    async with cluster(tmp_path, judge.table(more=KEY), "a") as (hub, nodes, _):
        await hub.reconfigure(hub.config_path.read_text() + 'rubric = "intent"')
        await answer(hub, 1)
        await finished(hub)
        nodes["a"].config_path.write_text(nodes["a"].config_path.read_text() + 'rubric = "intent"')
        await nodes_are(hub, 1)
        await answer(hub, 1)
        await finished(hub)

    assert callers(judge) == ["none", "a"]


async def test_a_scorer_without_redis_says_what_it_needs(tmp_path):
    async with serving(tmp_path, UPSTREAM, "", "--role", "scorer", start=False) as served:
        served.launch()

        assert await served.ended() == 2
        assert "takes its work from Redis" in served.log
