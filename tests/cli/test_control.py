import json

from tests.support.commands import splitvane
from tests.support.hub import TWO_ARMS, local_hub


def point_at(local, folder):
    folder.mkdir(exist_ok=True)
    (folder / "splitvane.toml").write_text(f'admin = "127.0.0.1:{local.client.port}"' + TWO_ARMS)


async def test_another_project_s_hub_is_neither_changed_nor_reported_from(tmp_path):
    mine = tmp_path / "mine"
    mine.mkdir()
    async with local_hub(mine) as stopped:
        await stopped.add(stopped.exchange("ada", "candidate"))
    async with local_hub(tmp_path) as theirs:
        point_at(theirs, mine)

        assert "another project's" in await splitvane(mine, "rollback", "tone", status=2)
        assert theirs.hub.control.run_of("tone").state == "running"
        assert json.loads(await splitvane(mine, "report", "--json"))["exchanges"] == 1


async def test_a_hub_on_another_machine_may_keep_its_data_anywhere(tmp_path):
    async with local_hub(tmp_path) as local:
        response = await local.client.get("/api/audit", headers={"X-Splitvane-Home": "file://a-laptop/project/data"})
        assert response.status == 200


async def test_resume_says_that_a_new_run_started(tmp_path):
    async with local_hub(tmp_path) as local:
        point_at(local, tmp_path)
        await local.hub.control.act("tone", "rollback", "test")
        assert "a new run" in await splitvane(tmp_path, "resume", "tone")
