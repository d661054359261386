"""A replica's shipper and the hub, joined by a real Redis."""

import asyncio
from contextlib import aclosing, closing

import msgspec
import pytest
import trustme

from splitvane.bus import planfile
from splitvane.bus import shipper as shipper_module
from splitvane.bus.journal import Journal
from splitvane.bus.shipper import JournalShipper
from splitvane.bus.stream import LEASE, RECORDS, Stream, StreamError
from splitvane.config.root import Config
from splitvane.records import Batch, Exchange
from splitvane.store import state
from tests.support.hub import TWO_ARMS, local_hub
from tests.support.serving import redis_server


def config_for(url, **settings):
    return Config(upstream="http://127.0.0.1:9", redis=url, **settings)


@pytest.fixture
async def redis(tmp_path):
    async with redis_server(tmp_path) as server:
        yield server


@pytest.fixture
async def stream(redis):
    async with aclosing(Stream(config_for(redis.url))) as opened:
        yield opened


@pytest.fixture
def journal(tmp_path):
    (tmp_path / "replica").mkdir()
    with closing(Journal(tmp_path / "replica", 2**30)) as opened:
        yield opened


@pytest.fixture
async def hub(tmp_path, redis):
    async with (
        local_hub(tmp_path, f'redis = "{redis.url}"\n{TWO_ARMS}') as local,
        local.service.publisher,
        local.service.ingest,
    ):
        yield local


async def stored_exchanges(hub):
    await hub.service.ingest.drain()
    return (await hub.hub.store.read(state.counters)).get("exchanges", 0)


async def test_a_batch_stays_in_the_journal_until_stored_and_counts_once_however_often_sent(
    hub, journal, stream, redis
):
    journal.append(Batch([Exchange("e", 0.0)]))
    with closing(JournalShipper(journal, stream, "first run")) as earlier:
        await earlier.step()
    with closing(JournalShipper(journal, stream, "second run")) as shipper:
        await shipper.step()
        await redis.call("XADD", RECORDS, "*", "stray", "entry")
        assert (journal.backlog().batches, await redis.call("XLEN", RECORDS)) == (1, 3)

        assert await stored_exchanges(hub) == 1
        await shipper.step()

    assert (journal.backlog().batches, await redis.call("XLEN", RECORDS)) == (0, 0)


async def test_what_redis_lost_is_sent_again_in_order(hub, journal, stream, redis, monkeypatch):
    with closing(JournalShipper(journal, stream, "replica")) as shipper:
        journal.append(Batch([Exchange("lost", 0.0)]))
        await shipper.step()
        await redis.call("FLUSHALL")
        journal.append(Batch([Exchange("early", 0.0)]))
        await shipper.step()
        assert await stored_exchanges(hub) == 0

        monkeypatch.setattr(shipper_module, "CHECK_SECONDS", 0)
        await shipper.step()

    assert await stored_exchanges(hub) == 2


async def test_of_two_replicas_in_one_folder_only_one_ships(journal, stream, redis):
    journal.append(Batch([Exchange("e", 0.0)]))
    with (
        closing(JournalShipper(journal, stream, "one")) as one,
        closing(JournalShipper(journal, stream, "other")) as other,
    ):
        await one.step()
        await other.step()

    assert await redis.call("XLEN", RECORDS) == 1


async def test_an_older_plan_is_taken_only_from_a_live_hub(journal, stream, redis):
    plan, cached = config_for(None).planned("store", 5, b"secret"), planfile.PlanFile(journal.folder)
    with closing(JournalShipper(journal, stream, "replica")) as shipper:
        for offered in (planfile.encode(plan), planfile.encode(msgspec.structs.replace(plan, revision=4)), b"{"):
            await stream.publish(offered)
            await shipper.step()
            assert cached.read() == plan

        await redis.call("SET", LEASE, "a hub restored from a backup")
        await stream.publish(planfile.encode(msgspec.structs.replace(plan, revision=4)))
        await shipper.step()

    assert cached.read().revision == 4


async def test_a_dead_hubs_lease_is_outwaited(stream, redis):
    await redis.call("SET", LEASE, "dead", "PX", 300)

    async with asyncio.timeout(30):
        await stream.wait_for_lease("new")

    assert await stream.lease("third") == "new"


async def test_redis_is_reached_with_tls_and_a_password(tmp_path, monkeypatch):
    authority, ca_file, pem = trustme.CA(), tmp_path / "ca.pem", tmp_path / "server.pem"
    authority.cert_pem.write_to_path(ca_file)
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem)
    options = ("--tls-cert-file", pem, "--tls-key-file", pem, "--tls-auth-clients", "no", "--requirepass", "p@ss/word")

    async def lease(url, password):
        monkeypatch.setenv("THE_PASSWORD", password)
        async with aclosing(Stream(config_for(url, redis_password_env="THE_PASSWORD"))) as opened:
            return await opened.lease("hub")

    async with redis_server(tmp_path, *options, tls=True) as server:
        url = server.url.replace("redis:", "rediss:")
        assert await lease(f"{url}?ssl_ca_certs={ca_file}", "p@ss/word") == "hub"
        with pytest.raises(StreamError, match="certificate"):
            await lease(url, "p@ss/word")
        with pytest.raises(StreamError, match="password") as refusal:
            await lease(f"{url}?ssl_ca_certs={ca_file}", "mistyped")
        assert "mistyped" not in str(refusal.value)


@pytest.mark.parametrize("side", ["replica", "ingest", "publisher"])
async def test_a_cancellation_ends_the_work_at_whatever_moment_it_comes(side, hub, journal, stream):
    with closing(JournalShipper(journal, stream, "replica")) as shipper:
        for turns in range(1, 40):
            working = asyncio.create_task(shipper.run() if side == "replica" else getattr(hub.service, side).run())
            for _ in range(turns):
                await asyncio.sleep(0)
            working.cancel()
            await asyncio.wait([working], timeout=10)
            assert working.cancelled(), f"it went on when cancelled after {turns} turns of the loop"
