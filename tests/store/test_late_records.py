"""Ids that an erased user once had, and that are used again."""

import pytest

from splitvane.clock import DAY
from splitvane.store import late_records
from tests.support.hub import local_hub

ADDRESSES = [("bo", {"task": "t-1"}), ("bo", {"response_id": "r-1"}), ("ada", {"task": "t-1", "user": "ada"})]


@pytest.fixture
async def local(tmp_path):
    """Ada had the task t-1 and the reply r-1, and was erased a minute ago."""
    async with local_hub(tmp_path) as running:
        await running.add(running.exchange("ada", "current", task="t-1", response_id="r-1"))
        await running.client.post("/api/forget", json={"user": "ada"})
        running.clock.time += 60
        yield running


async def outcomes(local):
    return (await local.look()).experiments["tone"].arms["candidate"].metrics["task_success"].count


@pytest.mark.parametrize(("user", "target"), ADDRESSES)
@pytest.mark.parametrize("order", [[[0], [1]], [[0, 1]], [[1], [0]]])
async def test_feedback_on_an_id_that_is_used_again_counts_in_any_order(local, user, target, order):
    records = [
        local.exchange(user, "candidate", task="t-1", response_id="r-1"),
        local.feedback("task_success", 1, **target),
    ]
    for batch in order:
        await local.add(*(records[place] for place in batch))

    assert await outcomes(local) == 1
    assert local.hub.report.events["records_forgotten"] == 0


async def test_a_late_outcome_of_the_erased_user_passes_to_nobody_and_is_counted_as_dropped(local):
    await local.add(local.feedback("task_success", 0, task="t-1", comment="Her words."))
    local.clock.time += 60
    await local.add(local.exchange("bo", "candidate", task="t-1"))
    await local.hub.store.write(late_records.expire_held, local.clock() + DAY)

    assert await outcomes(local) == 0
    assert local.hub.report.events["records_forgotten"] == 1
    assert b"Her words" not in b"".join(path.read_bytes() for path in local.hub.config.data.glob("store.duckdb*"))


async def test_a_late_exchange_of_the_erased_user_leaves_another_user_s_new_outcome(local):
    await local.add(local.exchange("bo", "candidate", task="t-2"), local.feedback("task_success", 1, task="t-2"))
    await local.add(local.exchange("ada", "current", task="t-2", started_at=local.clock() - 120))

    assert await outcomes(local) == 1
