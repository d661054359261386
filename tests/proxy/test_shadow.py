import asyncio
import gzip
from contextlib import closing

import pytest
from msgspec.structs import replace

from splitvane.bus.journal import Journal
from splitvane.clock import DAY
from splitvane.config.loading import load
from splitvane.plan import ShadowLimits
from splitvane.proxy.memory import Reservation
from splitvane.proxy.shadow_spend import SpendLedger
from splitvane.records import Batch
from splitvane.transcript import unpack
from tests.support.needs import eventually
from tests.support.proxy import ADDED, local_proxy, proxied, question
from tests.support.upstream import chat_stream

ADA = {"X-Splitvane-User": "ada", "Authorization": "Bearer hers"}


def shadowed(settings="", arm=f'append = "{ADDED}"', tables=""):
    arms = f"arms.current = {{}}\narms.candidate.{arm}"
    return f"{tables}\n[experiments.tone]\nshadow = 1.0\ntraffic = 0.0\n{settings}\n{arms}"


def shadows(proxy):
    return [record for record in proxy.records.exchanges.values() if record.shadow]


async def settled(proxy, offered):
    """Wait until each of this many shadows has been made, or counted as not made."""
    counts = proxy.records.counts
    await eventually(lambda: len(shadows(proxy)) + sum(n for e, n in counts.items() if "shadow" in e) >= offered)


@pytest.fixture(autouse=True)
def a_quiet_machine(monkeypatch):
    monkeypatch.setattr("splitvane.proxy.shadow.MAX_CPU_SHARE", 2)
    monkeypatch.setattr("splitvane.proxy.shadow.MAX_LAG_SECONDS", 600)


async def test_a_shadow_is_the_very_request_that_its_arm_would_send(tmp_path):
    arm = f'append = "{ADDED}"\narms.candidate.model = "small"\narms.candidate.headers.x-flavour = "new"'
    async with proxied(tmp_path, shadowed('pin = { tester = "candidate" }', arm)) as (upstream, proxy):
        await proxy.post(question(stream=True), headers=ADA | {"X-Splitvane-User": "tester"})
        served = await proxy.post(question(stream=True), headers=ADA | {"Idempotency-Key": "k"})
        await settled(proxy, 1)

    live, _, shadow = upstream.seen
    assert shadow.body == live.body
    assert {**shadow.headers, "X-Splitvane-Id": ""} == {**live.headers, "X-Splitvane-Id": ""}
    assert shadows(proxy)[0].shadow.exchange_id == served.headers["X-Splitvane-Id"]
    assert b"Hello." in unpack(shadows(proxy)[0].shadow.reply)


async def test_callers_do_not_wait_for_a_shadow_that_hangs_and_only_so_many_run(tmp_path):
    async with proxied(tmp_path, shadowed("shadow_concurrency = 1")) as (upstream, proxy):
        upstream.reply("Served.")
        upstream.stream([asyncio.Event(), *chat_stream("Late")])
        await proxy.post(headers=ADA)
        await eventually(lambda: len(upstream.seen) == 2)

        second = await proxy.post(headers=ADA)
        await settled(proxy, 1)

    assert second.status == 200
    assert len(upstream.seen) == 3
    assert proxy.records.counts["shadow_yielded"] == 1


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/v1/responses", {"input": "Hi", "tools": [{"type": "mcp", "server_label": "shop"}]}),
        ("/v1/responses", {"input": "Hi", "conversation": "conv_1"}),
        ("/agent", {"q": "Refund me"}),
    ],
)
async def test_a_request_that_can_act_is_sent_once(tmp_path, path, body):
    agent = '[agents.shop]\npath = "/agent"\nquestion = "q"\nanswer = "a"'
    async with proxied(tmp_path, shadowed(arm="body.temperature = 0", tables=agent)) as (upstream, proxy):
        await proxy.post(body, path=path, headers=ADA)
        await settled(proxy, 1)

    assert len(upstream.seen) == 1
    assert proxy.records.counts["shadow_unsafe"] == 1


async def test_an_agent_that_has_opted_in_is_told_of_the_shadow(tmp_path):
    agent = '[agents.shop]\npath = "/agent"\nquestion = "q"\nanswer = "id"\nrepeatable = true'
    async with proxied(tmp_path, shadowed(arm="body.temperature = 0", tables=agent)) as (upstream, proxy):
        await proxy.post({"q": "Hi"}, path="/agent", headers=ADA)
        await settled(proxy, 1)

    assert [seen.headers.get("X-Splitvane-Shadow") for seen in upstream.seen] == [None, "true"]


@pytest.mark.parametrize("cap", ["shadow_calls_per_day = 2", "shadow_usd_per_day = 0.03"])
async def test_a_daily_cap_holds_with_no_hub(tmp_path, cap):
    async with proxied(tmp_path, shadowed(cap, tables="[prices.mock]\ninput = 1000\noutput = 1000")) as (_, proxy):
        await asyncio.gather(*(proxy.post(headers=ADA) for _ in range(6)))
        await settled(proxy, 6)

    assert len(shadows(proxy)) == 2


async def test_the_hubs_word_stops_it_and_so_does_a_pause(tmp_path):
    async with proxied(tmp_path, shadowed()) as (upstream, proxy):
        proxy.server.use(replace(proxy.plan, experiments=(replace(proxy.plan.experiments[0], held="current"),)))
        record = await proxy.record(await proxy.post(headers=ADA))
        proxy.server.use(replace(proxy.plan, capped_shadows={"tone": int(record.started_at // DAY)}))
        await proxy.post(headers=ADA)
        await settled(proxy, 1)

    assert len(upstream.seen) == 2


async def test_it_yields_to_an_upstream_that_limits_the_rate(tmp_path):
    async with proxied(tmp_path, shadowed()) as (upstream, proxy):
        upstream.reply({"error": "Slow down."}, status=429)
        await proxy.post(headers=ADA)
        await proxy.post(headers=ADA)
        await settled(proxy, 2)

    assert len(upstream.seen) == 2


async def test_it_yields_while_live_requests_still_have_memory(tmp_path):
    async with proxied(tmp_path, shadowed()) as (upstream, proxy):
        Reservation(proxy.server.budget).try_resize(int(proxy.server.budget.free_bytes * 0.6))
        served = await proxy.post(headers=ADA)
        await settled(proxy, 1)

    assert served.status == 200
    assert len(upstream.seen) == 1


async def test_a_failure_of_either_arm_still_makes_a_pair(tmp_path):
    async with proxied(tmp_path, shadowed()) as (upstream, proxy):
        upstream.reply({"error": "Oops."}, status=500)
        upstream.reply({"error": "No such model."}, status=404)
        await proxy.post(headers=ADA)
        await settled(proxy, 1)

    assert shadows(proxy)[0].result == "upstream_error"


async def test_a_compressed_request_that_its_arm_leaves_alone_is_described_as_it_is_sent(tmp_path):
    async with proxied(tmp_path, shadowed(arm='headers.x-flavour = "new"')) as (upstream, proxy):
        await proxy.post(gzip.compress(b'{"messages":[]}'), headers=ADA | {"Content-Encoding": "gzip"})
        await settled(proxy, 1)

    assert upstream.seen[1].body == b'{"messages":[]}'
    assert "Content-Encoding" not in upstream.seen[1].headers


@pytest.mark.parametrize("cap", ["shadow_calls_per_day = 2", "shadow_usd_per_day = 0.03"])
async def test_workers_share_one_daily_cap_with_no_hub_and_so_does_one_that_starts_later(tmp_path, cap):
    text = shadowed(cap, tables="[prices.mock]\ninput = 1000\noutput = 1000")
    async with proxied(tmp_path, text) as (upstream, first), local_proxy(tmp_path, upstream.url, text) as second:
        await asyncio.gather(*(proxy.post(headers=ADA) for proxy in (first, second) * 3))
        await asyncio.gather(settled(first, 3), settled(second, 3))
        async with local_proxy(tmp_path, upstream.url, text) as later:
            await later.post(headers=ADA)
            await settled(later, 1)

    assert len(upstream.seen) == 7 + 2


async def test_a_replica_makes_no_shadow_calls_while_the_hub_is_not_counting_them(tmp_path, monkeypatch):
    monkeypatch.setattr("splitvane.proxy.shadow_spend.MAX_UNCOUNTED_SECONDS", 0)
    (tmp_path / "data").mkdir()
    async with proxied(tmp_path, shadowed(tables='redis = "unix:///unused"')) as (upstream, proxy):
        await proxy.post(headers=ADA)
        await settled(proxy, 1)
        with closing(Journal(tmp_path / "data", 2**24)) as journal:
            journal.append(Batch(shadows(proxy)))
        await proxy.post(headers=ADA)
        await settled(proxy, 2)

    assert len(upstream.seen) == 2 + 1
    assert proxy.records.counts["shadow_yielded"] == 1


async def test_the_cap_starts_afresh_each_day_and_a_call_is_settled_on_its_own_day(tmp_path):
    (tmp_path / "splitvane.toml").write_text('upstream = "http://127.0.0.1:9"')
    limits = ShadowLimits(1.0, 1, calls_per_day=9, usd_per_day=1.0)
    with closing(SpendLedger(load(tmp_path / "splitvane.toml"))) as ledger:
        assert await ledger.reserve("tone", 5, 1.0, limits)
        assert not await ledger.reserve("tone", 5, 1.0, limits)
        assert await ledger.reserve("other", 5, 1.0, limits)
        assert await ledger.reserve("tone", 6, 1.0, limits)
        await ledger.settle("tone", 5, -1.0)
        assert not await ledger.reserve("tone", 6, 1.0, limits)
        await ledger.settle("tone", 6, -0.5)
        assert await ledger.reserve("tone", 6, 1.0, limits)
