"""What operators have done outlives a store that is lost or goes back, and stale actions are refused."""

import shutil

import msgspec
import pytest

from splitvane.bus import planfile
from tests.support.hub import Clock, local_hub

ACTIONS = {"rollback": {}, "pause": {}, "promote": {"arm": "candidate"}, "ramp": {"share": 0.1}}


def cache(local, **changes):
    plan = msgspec.structs.replace(local.hub.control.plan, **changes)
    planfile.PlanFile(local.hub.config.data).write(planfile.encode(plan))
    return plan


async def post(local, action, **body):
    return await local.client.post(f"/api/experiments/tone/{action}", json=ACTIONS.get(action, {}) | body)


@pytest.mark.parametrize("loss", ["store_replaced", "store_behind"])
@pytest.mark.parametrize("action", ACTIONS)
async def test_an_action_stands_when_the_store_is_lost_or_restored(tmp_path, action, loss):
    store = tmp_path / "data" / "store.duckdb"
    async with local_hub(tmp_path):
        pass
    shutil.copy(store, tmp_path / "backup")
    async with local_hub(tmp_path) as local:
        await post(local, action)
        before = cache(local)
    store.unlink()
    if loss == "store_behind":
        shutil.copy(tmp_path / "backup", store)

    for _ in range(2):
        async with local_hub(tmp_path) as local:
            plan = cache(local)

            assert plan.experiments == before.experiments
            assert plan.secret == before.secret
            assert plan.revision == before.revision + 1
            assert (await local.look()).events[loss] == 1


async def test_an_open_run_whose_data_is_gone_starts_its_clock_again(tmp_path):
    async with local_hub(tmp_path) as local:
        await post(local, "pause")
        cache(local)
    (tmp_path / "data" / "store.duckdb").unlink()

    async with local_hub(tmp_path, clock=Clock(1_900_000_000.0)) as local:
        assert local.hub.control.run_of("tone").started_at == 1_900_000_000.0


async def test_a_rollback_in_a_plan_of_the_first_release_stands(tmp_path):
    async with local_hub(tmp_path) as local:
        await post(local, "rollback")
        cache(local, hub_state="")
    (tmp_path / "data" / "store.duckdb").unlink()

    async with local_hub(tmp_path) as local:
        assert local.hub.control.run_of("tone").state == "rolled_back"


async def test_an_earlier_plan_does_not_undo_a_later_action(tmp_path):
    async with local_hub(tmp_path) as local:
        await post(local, "promote")
        cache(local)
        await post(local, "rollback")

    async with local_hub(tmp_path) as local:
        assert local.hub.control.run_of("tone").state == "rolled_back"
        assert not (await local.look()).events["store_behind"]


async def test_another_stores_plan_of_the_same_revision_is_overtaken(tmp_path):
    async with local_hub(tmp_path) as local:
        other = msgspec.structs.replace(local.hub.control.plan, store="another")
        await local.hub.control.recover(other)

        assert local.hub.control.plan.revision > other.revision


@pytest.mark.parametrize("first", ACTIONS)
async def test_an_action_chosen_on_a_revision_that_has_passed_is_refused(tmp_path, first):
    async with local_hub(tmp_path) as local:
        seen = (await local.look()).revision
        assert (await post(local, first, revision=seen)).status == 200
        plan = local.hub.control.plan

        for second in (*ACTIONS, "resume"):
            assert (await post(local, second, revision=seen)).status == 409
        assert local.hub.control.plan == plan


async def test_a_change_elsewhere_does_not_make_an_action_stale(tmp_path):
    async with local_hub(tmp_path) as local:
        seen = (await local.look()).revision
        await local.reconfigure(local.config_path.read_text() + "[metrics.stars]\n")

        assert local.hub.control.plan.revision > seen
        assert (await post(local, "rollback", revision=seen)).status == 200


async def test_after_an_automatic_rollback_a_promotion_must_say_that_it_knows(tmp_path):
    async with local_hub(tmp_path) as local:
        await local.hub.control.act("tone", "rollback", "splitvane")

        assert (await post(local, "promote")).status == 409
        assert (await post(local, "promote", state="running")).status == 409
        assert (await post(local, "promote", state="rolled_back")).status == 200
