import asyncio
import json

import pytest
from click.testing import CliRunner

from splitvane.cli.main import main
from tests.support.hub import local_hub
from tests.support.needs import free_port
from tests.support.proxy import ADDED, EXPERIMENT, proxied


def config_text(experiment=EXPERIMENT):
    return f'upstream = "http://127.0.0.1:9"\nadmin = "127.0.0.1:{free_port()}"\n{experiment}'


async def assign(folder, *arguments):
    command = ["assign", *arguments, "-c", str(folder / "splitvane.toml")]
    result = await asyncio.to_thread(CliRunner().invoke, main, command, catch_exceptions=False)
    return json.loads(result.stdout)["experiments"]["tone"] if "--json" in arguments else result


async def test_it_names_the_arm_that_the_proxy_serves_from_the_config_alone(tmp_path):
    async with proxied(tmp_path, f'admin = "127.0.0.1:{free_port()}"\n{EXPERIMENT}') as (_, proxy):
        for user in ("ada", "bob", "磁盘", " 42", "x" * 600, "tester"):
            served = (await proxy.post(headers={"X-User-Id": user.strip()})).headers["X-Splitvane-Arm"]
            found = await assign(tmp_path, user, "--json")
            assert (f"tone={found['arm']}", found["compared"]) == (served, user != "tester")
    assert not (tmp_path / "data").exists()


@pytest.mark.parametrize(
    ("user", "phrases"),
    [
        ("tester", ["tone: candidate", "pinned", f'appends "{ADDED}"', 'the model is "big-*"']),
        ("ada", ["tone: current", "not among the 0% who are enrolled", "Changes  nothing"]),
    ],
)
async def test_it_says_why_what_changes_and_where(tmp_path, user, phrases):
    experiment = EXPERIMENT + 'traffic = 0.0\nmatch.model = "big-*"'
    (tmp_path / "splitvane.toml").write_text(config_text(experiment))

    output = (await assign(tmp_path, user)).stdout

    assert [phrase for phrase in phrases if phrase not in output] == []


async def test_it_shows_a_rollback_that_the_store_remembers(tmp_path):
    async with local_hub(tmp_path, config_text()) as local:
        assert (await local.client.post("/api/experiments/tone/rollback", json={})).status == 200

    found = await assign(tmp_path, "tester", "--json")

    assert (found["arm"], found["reason"]) == ("current", "held")
