import asyncio
import json
from contextlib import asynccontextmanager

import pytest
from click.testing import CliRunner

from splitvane.cli.main import main
from splitvane.transcript import Message, Transcript
from tests.support.hub import local_hub
from tests.support.upstream import mock_upstream

TABLES = """
prices.m = { input = 1000, output = 1000 }
scorers.signals = {}
[experiments.tone]
match = { prompt_contains = "You help" }
arms = { current = {}, candidate = { append = "Be brief." } }
"""


@pytest.fixture
async def upstream(monkeypatch):
    monkeypatch.setattr("splitvane.logs.configure", lambda level: None)
    monkeypatch.setattr("splitvane.probes.calls.BACKOFF_SECONDS", 0)
    async with mock_upstream() as upstream:
        yield upstream


@asynccontextmanager
async def with_traffic(folder, upstream, tables=TABLES, **fields):
    async with local_hub(folder, f'upstream = "{upstream.url}"\n{tables}') as hub:
        for number in range(22):
            prompt = "You help." if number < 20 else "You route."
            asked = Transcript("Old.", (Message("user", f"Question {number}"),), prompt)
            sizes = {"input_tokens": 90, "output_tokens": 10}
            await hub.add(hub.exchange(f"user-{number}", model="m", transcript=asked, **sizes, **fields))
        hub.config_path.write_text(f'admin = "127.0.0.1:{hub.client.port}"\n{hub.config_path.read_text()}')
        yield hub


async def replay(hub, *options):
    command = ["replay", "tone", "-c", str(hub.config_path), *options]
    return await asyncio.to_thread(CliRunner().invoke, main, command, catch_exceptions=False)


async def test_a_worse_arm_exits_with_1_and_its_pairs_reach_the_report(tmp_path, upstream):
    upstream.answer = lambda seen: "" if "Be brief." in seen.prompt else "Here you are."
    async with with_traffic(tmp_path, upstream) as hub:
        result = await replay(hub)
        report = await hub.look()

    assert result.exit_code == 1
    assert "candidate is worse than current on signals" in result.stdout
    assert {seen.prompt for seen in upstream.seen} == {"You help.", "You help.\n\nBe brief."}
    assert report.experiments["tone"].arms["candidate"].replay.losses == 20
    assert report.exchanges == 22


async def test_the_cost_comes_first_and_a_limit_sends_nothing(tmp_path, upstream):
    async with with_traffic(tmp_path, upstream) as hub:
        dry, limited = await replay(hub, "--dry-run"), await replay(hub, "--max-usd", "1")

    assert "40 calls. The cost is about $4.0" in dry.stderr
    assert limited.exit_code == 2
    assert not upstream.seen


async def test_with_no_hub_it_resumes_and_pays_only_for_what_is_left(tmp_path, upstream):
    async with with_traffic(tmp_path, upstream) as hub:
        pass
    upstream.reply({"error": "Too long."}, status=400)
    await replay(hub, "--sample", "12")
    upstream.seen.clear()

    result = await replay(hub, "--json")

    assert result.exit_code == 0
    assert json.loads(result.stdout)["arms"]["candidate"]["ties"] == 20
    assert len(upstream.seen) == 2 * (20 - 11)
    (progress,) = tmp_path.glob("**/replays/*")
    assert "Hello" not in progress.read_text()


async def test_an_upstream_that_refuses_every_call_is_no_pass(tmp_path, upstream):
    for _ in range(40):
        upstream.reply({"error": {"message": "Bad key."}}, status=401)
    async with with_traffic(tmp_path, upstream) as hub:
        result = await replay(hub)

    assert result.exit_code == 2
    assert "Bad key." in result.stdout


async def test_an_agent_that_has_not_opted_in_is_not_called(tmp_path, upstream):
    tables = """agents.shop = { path = "/agent", question = "q", answer = "a" }
    experiments.tone.arms = { current = {}, candidate = { body = { temperature = 0 } } }"""
    async with with_traffic(tmp_path, upstream, tables, protocol="agent") as hub:
        result = await replay(hub)

    assert result.exit_code == 2
    assert "repeatable" in result.stderr
    assert not upstream.seen
