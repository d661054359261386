import asyncio

import pytest
from msgspec.structs import replace

from splitvane.hub.control.reload import Reloader
from tests.support.history import NO_EXPERIMENT
from tests.support.hub import TWO_ARMS, local_hub

EDITED = TWO_ARMS.replace("Be brief.", "Be kind.")


@pytest.fixture
async def local(tmp_path):
    async with local_hub(tmp_path) as running:
        yield running


def planned(local):
    return local.hub.control.plan.experiments[0]


def with_setting(setting):
    return f"{TWO_ARMS}\n[experiments.tone]\n{setting}"


async def act(local, action, status=200, **body):
    response = await local.client.post(f"/api/experiments/tone/{action}", json=body)
    assert response.status == status, await response.text()
    return await response.json()


async def settle(reloader):
    for _ in range(4):
        await reloader.poll()


@pytest.mark.parametrize(
    "text",
    [EDITED, TWO_ARMS + "weight = 2", *map(with_setting, ["goal = 'task_success'", "mde = 0.1", "match.model = 'm'"])],
)
async def test_a_changed_question_starts_a_new_run(local, text):
    before = planned(local)
    await local.reconfigure(text)
    assert planned(local).run != before.run


@pytest.mark.parametrize("setting", ["traffic = 0.5", "min_days = 1", "pin.ada = 'candidate'", "match = 'all'"])
async def test_other_edits_keep_the_run_and_everyone_s_arm(local, setting):
    before = planned(local)
    await local.reconfigure(with_setting(setting))
    assert (planned(local).run, planned(local).salt) == (before.run, before.salt)


async def test_a_restart_changes_nothing(tmp_path):
    async with local_hub(tmp_path) as local:
        before = local.hub.control.plan
    async with local_hub(tmp_path) as local:
        # A new hub asks workers for every message again, in case its store was replaced.
        assert replace(local.hub.control.plan, parts_epoch=before.parts_epoch) == before


async def test_a_pause_keeps_the_run(local):
    run = planned(local).run
    assert (await act(local, "pause"))["serving"] == "current"
    resumed = await act(local, "resume")
    assert (resumed["serving"], resumed["run"]) == (None, run)


async def test_a_promotion_outlives_edits_and_restarts_until_resume(tmp_path):
    async with local_hub(tmp_path) as local:
        run = (await act(local, "promote", arm="candidate"))["run"]
    async with local_hub(tmp_path, EDITED) as local:
        assert planned(local).arm(planned(local).held).change.append == "Be brief."
        assert (await act(local, "resume"))["run"] != run
        assert planned(local).arm("candidate").change.append == "Be kind."


async def test_taking_an_experiment_out_and_back_does_not_undo_its_rollback(local):
    await act(local, "rollback")
    await local.reconfigure('upstream = "http://127.0.0.1:9"')
    assert local.hub.control.plan.experiments == ()
    await local.reconfigure(TWO_ARMS)
    assert planned(local).held == "current"


async def test_a_ramp_during_a_pause_outranks_an_earlier_edit_of_traffic(local):
    await act(local, "pause")
    await local.reconfigure(with_setting("traffic = 0.1"))
    await act(local, "ramp", share=0.5)
    await act(local, "resume")

    assert planned(local).traffic == 0.5


async def test_a_ramp_stands_until_traffic_itself_is_edited(local):
    await act(local, "ramp", share=0.25)
    await local.reconfigure(with_setting("min_days = 3"))
    assert planned(local).traffic == 0.25
    await local.reconfigure(with_setting("traffic = 0.5"))
    assert planned(local).traffic == 0.5


async def test_a_first_start_with_no_experiment_is_audited_as_a_start_and_an_edit_as_a_change(tmp_path):
    async with local_hub(tmp_path, NO_EXPERIMENT) as local:
        await local.reconfigure(NO_EXPERIMENT.replace(":9", ":10"))
        audit = (await (await local.client.get("/api/audit")).json())["audit"]
    assert [(entry["action"], entry["detail"]) for entry in audit] == [
        ("reload", "The config changed."),
        ("start", "The config was read for the first time."),
    ]


async def test_the_report_and_audit_trail_show_an_action_at_once(local):
    await local.look()
    await act(local, "rollback", reason="Complaints.")
    report = await (await local.client.get("/api/report")).json()
    latest = (await (await local.client.get("/api/audit")).json())["audit"][0]
    assert report["experiments"]["tone"]["state"] == "rolled_back"
    assert (latest["action"], latest["actor"], latest["detail"]) == (
        "rollback",
        "api",
        "Everyone gets current. Complaints.",
    )


async def test_a_rollback_is_confirmed_while_the_store_is_busy_and_is_stored_afterwards(local, monkeypatch):
    monkeypatch.setattr("splitvane.hub.control.controller.SAVE_WAIT_SECONDS", 0.1)

    async with local.busy_store(), asyncio.timeout(10):
        await act(local, "ramp", share=0.5)
        await act(local, "rollback")
        assert planned(local).held == "current"
    await local.hub.control.save()

    audit = (await (await local.client.get("/api/audit")).json())["audit"]
    assert [entry["action"] for entry in audit[:2]] == ["rollback", "ramp"]


async def test_a_rollback_that_cannot_be_stored_says_so_and_is_stored_later(tmp_path):
    async with local_hub(tmp_path) as local:
        await local.hub.store.write(lambda db: db.execute("ALTER TABLE audit RENAME TO away"))
        refusal = await (await local.client.post("/api/experiments/tone/rollback")).json()
        assert "is in force" in refusal["error"] and planned(local).held == "current"

        await local.hub.store.write(lambda db: db.execute("ALTER TABLE away RENAME TO audit"))
        await Reloader(local.hub, local.config_path).poll()
    async with local_hub(tmp_path) as restarted:
        assert planned(restarted).held == "current"


async def test_mistakes_are_refused_with_the_way_out(local):
    assert '"candidate"' in (await act(local, "promote", 400, arm="candidat"))["error"]
    assert "share" in (await act(local, "ramp", 400, share=25))["error"]
    assert "new run" in (await act(local, "rollback", 409, run="an-earlier-one"))["error"]
    await act(local, "rollback")
    assert "resume" in (await act(local, "ramp", 400, share=0.5))["error"]
    assert (await local.client.post("/api/experiments/tome/pause")).status == 404


async def test_the_api_keeps_the_plan_s_secret(local):
    assert (await (await local.client.get("/api/plan")).json())["secret"] == ""


async def test_an_edited_prompt_file_is_reloaded_and_a_bad_config_keeps_the_plan(tmp_path):
    prompt = tmp_path / "more.md"
    prompt.write_text("One.")
    text = TWO_ARMS.replace('append = "Be brief."', 'append_file = "more.md"')
    async with local_hub(tmp_path, text) as local:
        reloader = Reloader(local.hub, local.config_path)
        await settle(reloader)
        prompt.write_text("Two, now.")
        await settle(reloader)
        assert planned(local).arm("candidate").change.append == "Two, now."

        good = local.hub.control.plan
        prompt.unlink()
        await settle(reloader)
        assert local.hub.control.plan == good
        assert f"Revision {good.revision} is still being served" in (await local.look()).notices[0].message

        prompt.write_text("Two, now.")
        await settle(reloader)
        assert (local.hub.control.problem, local.hub.control.plan) == (None, good)


async def test_an_arm_whose_key_is_not_set_is_not_served(local):
    good = local.hub.control.plan
    local.config_path.write_text(TWO_ARMS + 'upstream = "http://127.0.0.1:7"\napi_key_env = "NOT_SET_ANYWHERE"')
    await settle(Reloader(local.hub, local.config_path))
    assert local.hub.control.plan == good
    assert "NOT_SET_ANYWHERE" in local.hub.control.problem


async def test_a_new_address_asks_for_a_restart(local):
    local.config_path.write_text('listen = "127.0.0.1:7"' + EDITED)
    await settle(Reloader(local.hub, local.config_path))
    assert "Restart" in local.hub.control.problem
    assert planned(local).arm("candidate").change.append == "Be kind."
