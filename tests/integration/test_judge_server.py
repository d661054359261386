"""A hub whose judge is a real llama.cpp server: stopped, overloaded, and past its context."""

import aiohttp
import pytest

from splitvane.transcript import Message, Transcript
from tests.support.hub import TWO_ARMS, Clock, local_hub
from tests.support.llama import llama_server

# Left to write its reasoning, a model this small may never stop.
ONLY_A_SCORE = """body.response_format.type = "json_schema"
body.response_format.json_schema.name = "grade"
body.response_format.json_schema.schema = { properties = { score = { enum = [1, 2, 3] } }, required = ["score"] }
"""


@pytest.fixture(autouse=True)
def no_backoff(monkeypatch):
    monkeypatch.setattr("splitvane.scorers.contract.FIRST_BACKOFF_SECONDS", 0)


def config(server, more=""):
    table = f'[scorers.quality]\nkind = "judge"\nbase_url = "{server.url}/v1"\nmodel = "smol"\nsample = 1.0\n'
    return f"{TWO_ARMS}{table}{more}\n{ONLY_A_SCORE}"


async def judged(hub, question="What is the capital of France?"):
    """The scorer's status after one more answer."""
    await hub.service.scoring.drain()
    await hub.add(hub.exchange("ada", "current", transcript=Transcript("Paris.", (Message("user", question),))))
    await hub.service.scoring.drain()
    return (await hub.service.scoring.status())["quality"]


async def alerts(hub):
    hub.clock.time += 60
    return [alert.name for alert in (await hub.look()).alerts if not alert.resolved_at]


async def test_a_stopped_server_is_an_alert_that_outlives_a_restart_and_ends_with_the_next_grade(tmp_path):
    clock = Clock()
    async with llama_server() as server:
        server.kill()
        async with local_hub(tmp_path, config(server), clock) as hub:
            assert (await judged(hub)).unscored == {"judge_unreachable": 1}
            assert await alerts(hub) == ["scorer_failing"]
        async with local_hub(tmp_path, config(server), clock) as hub:
            assert await alerts(hub) == ["scorer_failing"]

            await server.start()
            assert (await judged(hub)).scored == 1
            assert await alerts(hub) == []

            await hub.client.post("/api/rescore", json={"scorer": "quality", "confirm": True})
            status = await judged(hub)
            assert status.scored == 3
            assert status.unscored == {}


async def test_an_overloaded_server_gives_timeouts_and_no_score_until_it_has_room(tmp_path):
    endless = {"prompt": "Once", "n_predict": 8000, "ignore_eos": True, "stream": True}
    async with llama_server(8192) as server, local_hub(tmp_path, config(server, "timeout_seconds = 0.5")) as hub:
        async with aiohttp.request("POST", f"{server.url}/completion", json=endless) as rival:
            await rival.content.readline()
            status = await judged(hub)

        assert status.unscored == {"judge_timeout": 1}
        assert "timeout_seconds" in status.failing

        await hub.reconfigure(config(server, "timeout_seconds = 120"))
        status = await judged(hub)
        assert status.scored == 1
        assert status.failing is None


async def test_a_conversation_past_the_context_is_unscored_and_names_the_setting_that_mends_it(tmp_path):
    question = " ".join(f"{number}," for number in range(3000))
    async with llama_server() as server, local_hub(tmp_path, config(server)) as hub:
        status = await judged(hub, question)

        assert status.unscored == {"judge_context_exceeded": 1}
        assert "max_context_chars" in status.failing

        hub.clock.time += 60
        await hub.reconfigure(config(server, "max_context_chars = 2000\ntimeout_seconds = 120"))
        assert (await judged(hub, question)).scored == 1
