"""The whole path through the installed command: split, collect, score, report, act, and manage the data."""

import asyncio
import json
import signal
from collections import Counter

import pytest
from openai import AsyncOpenAI

from tests.support.commands import splitvane
from tests.support.needs import data_rows, eventually
from tests.support.serving import TONE, serving
from tests.support.upstream import mock_upstream


@pytest.fixture
async def upstream():
    async with mock_upstream() as running:
        yield running


async def at_once(jobs, width=16):
    gate = asyncio.Semaphore(width)

    async def run(job):
        async with gate:
            return await job

    return await asyncio.gather(*map(run, jobs))


async def test_two_thousand_users_split_evenly_keep_their_prompt_and_are_counted_exactly(tmp_path, upstream):
    upstream.answer = lambda seen: seen.prompt
    text = TONE + "[experiments.tone]\nmin_days = 0"
    async with (
        serving(tmp_path, upstream.url, text) as served,
        AsyncOpenAI(base_url=f"{served.listen}/v1", api_key="k") as sdk,
    ):

        async def ask(user):
            messages = [{"role": "system", "content": "Help."}, {"role": "user", "content": "Hello"}]
            raw = await sdk.chat.completions.with_raw_response.create(model="m", messages=messages, user=user)
            return raw.headers["X-Splitvane-Arm"], raw.parse().choices[0].message.content, raw.headers["X-Splitvane-Id"]

        users = [f"user-{number}" for number in range(2000)]
        first = await at_once(map(ask, users))
        again = await at_once(served.chat(user) for user in users)
        assert [arm for arm, _, _ in first] == [response.headers["X-Splitvane-Arm"] for response in again]
        assert all(("Be brief." in prompt) == (arm == "tone=candidate") for arm, prompt, _ in first)
        sizes = Counter(arm.removeprefix("tone=") for arm, _, _ in first)
        assert abs(sizes["current"] - 1000) < 70

        votes = [
            {
                "id": key,
                "metric": "thumbs",
                "value": "up" if number % 10 < (8 if "Be brief." in prompt else 6) else "down",
            }
            for number, (_, prompt, key) in enumerate(first)
        ]
        for start in (0, 1000):
            assert (await served.feedback(votes[start : start + 1000]))[0] == 202
        await served.drained()

        result = json.loads(await splitvane(tmp_path, "report", "--json"))["experiments"]["tone"]
        counted = {
            name: (arm["users"], arm["exchanges"], arm["metrics"]["thumbs"]["count"])
            for name, arm in result["arms"].items()
        }
        assert counted == {name: (size, 2 * size, size) for name, size in sizes.items()}
        assert (result["verdict"], result["winner"]) == ("ship", "candidate")
        assert f'{{arm="current",experiment="tone",result="ok"}} {2 * sizes["current"]}.0' in await served.metrics()
        assert await served.stop() == 0

    assert " ".join((await splitvane(tmp_path, "report")).split()).endswith(result["reason"])
    assert "No hub is running" in await splitvane(tmp_path, "rollback", "tone", status=2)


async def test_real_tool_calling_conversations_come_out_scored(tmp_path, upstream):
    rows = data_rows("scoring/tau.jsonl.gz")
    upstream.answer = lambda seen: rows[seen.json["row"]]["answer"]
    async with serving(tmp_path, upstream.url, TONE + "[scorers.provenance]\nsample = 1.0") as served:
        await at_once(served.chat(row["group"], messages=row["messages"], row=n) for n, row in enumerate(rows))

        async def all_scored():
            arms = (await served.api("/api/report?fresh=1"))["experiments"]["tone"]["arms"].values()
            return sum(arm["metrics"]["provenance"]["count"] for arm in arms) == len(rows)

        await eventually(all_scored, 120)


async def test_commands_and_edits_reach_every_worker(tmp_path, upstream):
    async with serving(tmp_path, upstream.url, TONE, "--workers", "2") as served:

        async def serves(*prompts):
            async def seen():
                await at_once(served.chat(f"user-{number}") for number in range(32))
                return {each.prompt for each in upstream.seen[-32:]} == set(prompts)

            await eventually(seen, 10)

        await serves("", "Be brief.")
        assert "everyone gets candidate" in await splitvane(tmp_path, "promote", "tone", "candidate")
        await serves("Be brief.")

        good = served.config_path.read_text()
        served.config_path.write_text(good + "[not toml")
        await splitvane(tmp_path, "rollback", "tone")
        await serves("")

        served.config_path.write_text(good.replace("Be brief.", "Be kind."))
        served.process.send_signal(signal.SIGHUP)
        await eventually(lambda: "config_reloaded" in served.log)
        await serves("")
        await splitvane(tmp_path, "resume", "tone")
        await serves("", "Be kind.")
        assert "0% of users" in await splitvane(tmp_path, "ramp", "tone", "0%")
        await serves("")


async def test_after_forget_no_file_in_the_data_folder_holds_the_user(tmp_path, upstream):
    async with serving(tmp_path, upstream.url) as served:

        def files_with(trace):
            return [path.name for path in served.data.rglob("*") if path.is_file() and trace in path.read_bytes()]

        key = (await served.chat("erase-me-9471", "My passport is X81.")).headers["X-Splitvane-Id"]
        await served.chat("bo")
        await served.feedback({"id": key, "metric": "thumbs", "value": "down", "comment": "Call me on 555 0199."})
        await served.drained()
        assert files_with(b"erase-me-9471")

        assert "Erased 1 exchange," in await splitvane(tmp_path, "forget", "erase-me-9471")

        assert [files_with(trace) for trace in (b"erase-me-9471", key.encode(), b"passport", b"555 0199")] == [[]] * 4
        assert "Wrote 1 row " in await splitvane(tmp_path, "export", "left.jsonl")
        assert json.loads((tmp_path / "left.jsonl").read_text())["user"] == "bo"
        assert "exists" in await splitvane(tmp_path, "export", "left.jsonl", status=2)


async def test_a_backup_made_while_serving_restores_and_counts_the_gap(tmp_path, upstream):
    async with serving(tmp_path, upstream.url) as served:
        await served.chat("ada")
        await served.drained()
        await splitvane(tmp_path, "backup", "copy.duckdb")
        await served.chat("bo")
        await served.stop()
        (tmp_path / "copy.duckdb").replace(served.data / "store.duckdb")

        await served.start()
        await served.chat("cy")
        await served.drained()

        report = await served.api("/api/report?fresh=1")
        assert (report["exchanges"], report["events"]["batches_lost"]) == (2, 1)
