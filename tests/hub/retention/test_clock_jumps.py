"""A clock that jumps, ahead or back, costs nothing that was acknowledged."""

from types import SimpleNamespace

import msgspec
import pytest

from splitvane.clock import DAY, HOUR
from splitvane.hub.retention import expiry_clock
from splitvane.records import Batch, Delivery
from splitvane.store.database import scalar
from splitvane.store.ingest import ingest
from splitvane.transcript import Transcript
from tests.support.hub import Clock, local_hub


@pytest.fixture
def uptime(monkeypatch):
    monkeypatch.setattr(expiry_clock, "time", SimpleNamespace(monotonic=(clock := Clock(0))))
    return clock


async def texts_after_expiry(local):
    await local.service.retention.expire()
    return await local.hub.store.read(scalar, "SELECT count(*) FROM texts")


async def test_text_outlives_a_jump_ahead_until_the_new_time_has_lasted_an_hour(tmp_path, uptime):
    clock = Clock()
    async with local_hub(tmp_path, clock=clock) as local:
        await local.add(local.exchange("ada", transcript=Transcript("An answer.")))
        assert await texts_after_expiry(local) == 1
        for jump in (40 * DAY, -40 * DAY, 40 * DAY):
            clock.time += jump
            uptime.time += 0.6 * HOUR
            assert await texts_after_expiry(local) == 1

    async with local_hub(tmp_path, clock=clock) as restarted:
        assert await texts_after_expiry(restarted) == 1
        uptime.time += 0.6 * HOUR
        assert await texts_after_expiry(restarted) == 0


async def deliver(local, journal, sequence, *observations):
    delivery = Delivery(journal, sequence, 1, msgspec.msgpack.encode(Batch(observations=list(observations))))
    await local.hub.store.write(ingest, [delivery], lambda _: None, local.clock())


async def standing_vote(local):
    return await local.hub.store.read(scalar, "SELECT value FROM outcomes")


@pytest.mark.parametrize("step", [-HOUR, -40 * DAY])
@pytest.mark.parametrize(("journal", "sequence", "lag"), [("a", 2, 0), ("b", 1, 0), ("a", 2, 50 * DAY)])
async def test_a_changed_vote_wins_after_the_clock_goes_back(tmp_path, step, journal, sequence, lag):
    async with local_hub(tmp_path) as local:
        await local.add(exchange := local.exchange("ada", "candidate"))
        await deliver(local, "a", 1, local.feedback("thumbs", 1, id=exchange.id))
        local.clock.time += step
        changed = local.feedback("thumbs", 0, id=exchange.id)
        local.clock.time += lag
        await deliver(local, journal, sequence, changed)

        assert await standing_vote(local) == 0


async def test_an_earlier_vote_that_arrives_later_still_loses(tmp_path):
    async with local_hub(tmp_path) as local:
        await local.add(exchange := local.exchange("ada", "candidate"))
        delayed = local.feedback("thumbs", 1, id=exchange.id)
        local.clock.time += HOUR
        await deliver(local, "a", 1, local.feedback("thumbs", 0, id=exchange.id))
        await deliver(local, "b", 1, delayed)
        await deliver(local, "a", 2, local.feedback("thumbs", 1, id=exchange.id, observed_at=local.clock() - 600))

        assert await standing_vote(local) == 0


async def test_a_user_who_was_erased_during_a_jump_ahead_is_recorded_again_after_it(tmp_path):
    async with local_hub(tmp_path) as local:
        local.clock.time += 40 * DAY
        await local.client.post("/api/forget", json={"user": "ada"})
        local.clock.time -= 40 * DAY
        await local.service.retention.expire()
        local.clock.time += 1
        await local.add(local.exchange("ada", "candidate"))

        assert (await local.look()).exchanges == 1
