"""A control says who has it. The hub, a real Redis and replicas' shippers run in this process."""

import asyncio
import shutil
from contextlib import AsyncExitStack, aclosing, asynccontextmanager, closing

import pytest

from splitvane.bus.journal import Journal
from splitvane.bus.planfile import PlanFile
from splitvane.bus.shipper import JournalShipper
from splitvane.bus.stream import Stream
from splitvane.bus.workers import WorkerRecord
from splitvane.config.root import Config
from splitvane.hub.control import publisher, replicas
from splitvane.records import Batch, Exchange
from tests.support.hub import TWO_ARMS, local_hub
from tests.support.needs import eventually
from tests.support.serving import redis_server
from tests.support.upstream import mock_upstream


@pytest.fixture(autouse=True)
def _no_long_waits(monkeypatch):
    monkeypatch.setattr(publisher, "LISTEN_SECONDS", 0.01)
    monkeypatch.setattr(publisher, "PUBLISH_SECONDS", 0.05)
    monkeypatch.setattr(publisher, "CONFIRM_SECONDS", 30)
    monkeypatch.setattr(replicas, "HANDOVER_SECONDS", 0)


@pytest.fixture
async def redis(tmp_path):
    async with redis_server(tmp_path) as server:
        yield server


class Replica:
    """A shipper, and a worker that takes up each plan unless it is frozen."""

    def __init__(self, shipper, journal, worker):
        self.shipper, self.journal, self._worker, self._plans = shipper, journal, worker, PlanFile(journal.folder)
        self.is_frozen = self.is_cut_off = False

    @property
    def held(self):
        return self._plans.read().experiments[0].held

    async def run(self):
        while True:
            if not self.is_cut_off:
                await asyncio.gather(self.shipper.step(), return_exceptions=True)
            if not self.is_frozen and (plan := self._plans.read()):
                self._worker.serves(plan.version)
            await asyncio.sleep(0.02)


@asynccontextmanager
async def running(part):
    job = asyncio.create_task(part.run())
    try:
        yield part
    finally:
        job.cancel()
        await asyncio.wait([job])


@pytest.fixture
async def replica(tmp_path, redis):
    (folder := tmp_path / "replica").mkdir()
    async with AsyncExitStack() as stack:
        stream = await stack.enter_async_context(aclosing(Stream(Config(upstream="http://unused", redis=redis.url))))
        journal = stack.enter_context(closing(Journal(folder, 2**30)))
        shipper = stack.enter_context(closing(JournalShipper(journal, stream, "east")))
        worker = stack.enter_context(closing(WorkerRecord(folder)))
        yield await stack.enter_async_context(running(Replica(shipper, journal, worker)))


@asynccontextmanager
async def hub_with(folder, settings):
    async with local_hub(folder, f"{settings}\n{TWO_ARMS}") as local, local.service.publisher as part, running(part):
        yield local


@asynccontextmanager
async def joined(folder, redis):
    async with hub_with(folder, f'redis = "{redis.url}"') as local:
        version = lambda: local.hub.control.plan.version  # noqa: E731
        await eventually(lambda: any(version() in each.workers.values() for each in local.hub.replicas.values()))
        yield local


async def control(local, action, **body):
    response = await local.client.post(f"/api/experiments/tone/{action}", json=body)
    return response.status, await response.json()


async def failing_control(local, monkeypatch, action="rollback", **body):
    with monkeypatch.context() as patched:
        patched.setattr(publisher, "CONFIRM_SECONDS", 0.2)
        status, answer = await control(local, action, **body)
    assert status == 503
    return answer


async def test_a_control_returns_once_every_worker_has_it_and_names_them(tmp_path, redis, replica):
    async with joined(tmp_path, redis) as local:
        status, answer = await control(local, "promote", arm="candidate")

        assert status == 200
        assert replica.held == "candidate"
        assert [name.partition("/")[0] for name in answer["workers"]] == ["east"]


@pytest.mark.parametrize(
    ("action", "body"), [("rollback", {}), ("pause", {}), ("ramp", {"share": 0.1}), ("promote", {"arm": "candidate"})]
)
async def test_a_control_fails_while_a_worker_lacks_it(tmp_path, redis, replica, monkeypatch, action, body):
    monkeypatch.setattr(publisher, "OUTDATED_SECONDS", 0)
    async with joined(tmp_path, redis) as local:
        replica.is_frozen = True
        assert "- east/" in (await failing_control(local, monkeypatch, action, **body))["error"]
        await eventually(lambda: local.hub.outdated)

        replica.is_frozen = False
        assert (await control(local, action, **body))[0] == 200
        await eventually(lambda: not local.hub.outdated)


async def test_a_replica_on_an_old_plan_is_an_alert(tmp_path, redis, replica, monkeypatch):
    monkeypatch.setattr(publisher, "OUTDATED_SECONDS", 0)
    async with joined(tmp_path, redis) as local:
        replica.is_cut_off = True
        await local.hub.control.act("tone", "rollback", "splitvane")
        await eventually(lambda: local.hub.outdated)
        (alert,) = [each for each in (await local.look()).alerts if each.name == "replica_outdated"]

        assert "east" in alert.summary


@pytest.mark.parametrize("fault", ["down", "full"])
async def test_a_control_fails_while_redis_cannot_carry_it(tmp_path, redis, replica, monkeypatch, fault):
    async with joined(tmp_path, redis) as local:
        if fault == "down":
            redis.kill()
        else:
            await redis.call("CONFIG", "SET", "maxmemory", "1")
        answer = await failing_control(local, monkeypatch)

        assert {name.partition("/")[0] for name in answer["behind"]} == {"Redis", "east"}
        assert answer["state"] == "rolled_back"

        await (redis.start() if fault == "down" else redis.call("CONFIG", "SET", "maxmemory", "0"))
        await eventually(lambda: replica.held == "current")


async def test_records_that_fill_redis_do_not_keep_a_hub_from_starting(tmp_path, redis, replica):
    replica.journal.append(Batch([Exchange("e", 0.0, transcript=bytes(4 * 2**20))]))
    await eventually(lambda: redis.call("XLEN", "splitvane:records"))
    replica.is_cut_off = True
    await redis.call("CONFIG", "SET", "maxmemory", "3mb")

    async with hub_with(tmp_path, f'redis = "{redis.url}"') as local:
        await eventually(lambda: local.service.publisher.leased_stream)


async def test_a_replica_that_is_cut_off_counts_across_a_restart_of_the_hub_until_it_stops(
    tmp_path, redis, replica, monkeypatch
):
    async with joined(tmp_path, redis):
        replica.is_cut_off = True
    await redis.call("FLUSHALL")
    async with hub_with(tmp_path, f'redis = "{redis.url}"') as local:
        assert "- east" in (await failing_control(local, monkeypatch))["error"]

        await replica.shipper.leave()
        assert (await control(local, "rollback"))[0] == 200


async def test_a_control_fails_where_the_workers_use_another_data_folder(tmp_path, monkeypatch):
    async with mock_upstream() as elsewhere, hub_with(tmp_path, f'listen = "{elsewhere.url[7:]}"') as local:
        assert "do not use" in (await failing_control(local, monkeypatch))["error"]


@pytest.mark.parametrize("redis_too", [False, True])
async def test_a_rollback_outlives_the_hubs_whole_volume(tmp_path, redis, replica, redis_too):
    async with joined(tmp_path, redis) as local:
        await control(local, "rollback")
        before = local.hub.control.plan
    shutil.rmtree(tmp_path / "data")
    if redis_too:
        await redis.call("FLUSHALL")

    async with joined(tmp_path, redis) as local:
        assert local.hub.control.run_of("tone").state == "rolled_back"
        assert local.hub.control.plan.secret == before.secret
        assert replica.held == "current"

        assert (await control(local, "resume"))[0] == 200
        assert replica.held is None
