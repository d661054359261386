import asyncio
import json

import pytest
from click.testing import CliRunner

from splitvane.cli.main import main
from tests.support.judge import mock_judge
from tests.support.upstream import mock_upstream


@pytest.fixture
async def upstream():
    async with mock_upstream() as upstream:
        upstream.answer = lambda seen: "yes"
        yield upstream


@pytest.fixture
def probe(tmp_path, upstream, monkeypatch):
    monkeypatch.setattr("splitvane.logs.configure", lambda level: None)
    cases = ({"id": n, "input": "?", "category": ("[red]a", "b")[n % 2], "key_points": ["yes"]} for n in range(100))
    (tmp_path / "cases.jsonl").write_text("\n".join(map(json.dumps, cases)))

    async def run(*options, arms='[experiments.tone.arms.old]\n[experiments.tone.arms.new]\nappend = "Be brief."'):
        (tmp_path / "splitvane.toml").write_text(f'upstream = "{upstream.url}"\n{arms}')
        command = ["probe", str(tmp_path / "cases.jsonl"), "-c", str(tmp_path / "splitvane.toml"), *options]
        return await asyncio.to_thread(CliRunner().invoke, main, command, catch_exceptions=False)

    return run


async def test_by_default_80_cases_run_three_times_in_each_arm(probe, upstream):
    result = await probe("--json")

    new = json.loads(result.stdout)["experiments"]["tone"]["arms"]["new"]
    assert (result.exit_code, len(upstream.seen), new["comparison"]["verdict"]) == (0, 480, "no_difference")
    assert (new["categories"]["b"]["cases"], new["pass_rate"], new["stability"]) == (40, 1, 1)


async def test_a_worse_arm_exits_with_1_and_its_answers_stay_text(probe, upstream):
    upstream.answer = lambda seen: "\x1b[2J[bold]no" if seen.prompt else "yes"

    result = await probe("--sample", "12")

    assert result.exit_code == 1
    for said in ("new is worse than old", r"\x1b[2J[bold]no", "[red]a", "matched as text"):
        assert said in result.stdout


async def test_with_no_experiment_the_agent_is_held_to_the_floor(probe, upstream):
    upstream.reply("no")

    assert (await probe("--sample", "2", "--min-pass-rate", "0.9", arms="")).exit_code == 1
    assert (await probe("--sample", "2", "--min-pass-rate", "0.9", arms="")).exit_code == 0


async def test_a_failed_call_exits_with_2_and_fails_no_case(probe, upstream):
    upstream.reply({"error": {"message": "No such model."}}, status=404)

    result = await probe("--sample", "2", "--min-pass-rate", "1")

    assert result.exit_code == 2
    assert "No such model." in result.stdout


async def test_a_misspelt_category_offers_the_nearest(probe):
    result = await probe("--category", "bb")

    assert (result.exit_code, 'Did you mean "b"?' in result.stderr) == (2, True)


OPERATIONS = """[experiments.tone]
match = { prompt_contains = "You run operations" }
arms = { old = {}, new = { prompt = "Ask first." } }
"""


async def test_with_no_prompt_given_the_matched_passage_stands_in_and_the_output_says_so(probe, upstream):
    result = await probe("--sample", "2", arms=OPERATIONS)

    assert {seen.prompt for seen in upstream.seen} == {"You run operations", "Ask first."}
    assert (result.exit_code, "--prompt-file" in result.stdout) == (0, True)


async def test_the_prompt_and_the_key_need_no_probes_table(probe, upstream, tmp_path, monkeypatch):
    monkeypatch.setenv("MY_KEY", "k")
    (path := tmp_path / "prompt.md").write_text("You run operations here.")

    result = await probe("--sample", "2", "--prompt-file", str(path), "--api-key-env", "MY_KEY", arms=OPERATIONS)

    assert {seen.prompt for seen in upstream.seen} == {"You run operations here.", "Ask first."}
    assert (upstream.seen[0].headers["Authorization"], "--prompt-file" in result.stdout) == ("Bearer k", False)


async def test_a_probes_table_need_not_name_the_cases(probe, upstream):
    result = await probe("--sample", "1", arms='[probes]\nmodel = "m"\nprompt = "Help."')

    assert (result.exit_code, upstream.seen[0].json["model"], upstream.seen[0].prompt) == (0, "m", "Help.")


async def test_a_judge_that_fails_once_does_not_fail_the_build(probe, monkeypatch):
    monkeypatch.setattr("splitvane.scorers.contract.FIRST_BACKOFF_SECONDS", 0)
    async with mock_judge(lambda _: "Hmm." if len(judge.bodies) == 1 else 3) as judge:
        assert (await probe("--sample", "1", arms=judge.table())).exit_code == 0


async def test_a_judge_that_is_down_is_soon_asked_only_once_for_each_attempt(probe, monkeypatch):
    monkeypatch.setattr("splitvane.scorers.contract.FIRST_BACKOFF_SECONDS", 0)
    async with mock_judge(lambda _: "Hmm.") as judge:
        assert (await probe("--sample", "20", arms=judge.table())).exit_code == 2
    assert 60 < len(judge.bodies) < 100


async def test_a_judge_that_never_answers_is_not_waited_for_on_every_case(probe, monkeypatch):
    monkeypatch.setattr("splitvane.scorers.contract.FIRST_BACKOFF_SECONDS", 0)
    async with mock_judge(lambda _: asyncio.sleep(0.3, 3)) as judge:
        result = await probe("--sample", "20", arms=judge.table(more="timeout_seconds = 0.05"))

    assert (result.exit_code, "judge_timeout" in result.stdout, len(judge.bodies) < 30) == (2, True, True)


def write_cases(folder, *cases):
    (folder / "cases.jsonl").write_text("\n".join(json.dumps({"id": n} | case) for n, case in enumerate(cases)))


async def test_the_prompt_file_is_what_is_tested_whatever_prompt_a_case_holds(probe, upstream, tmp_path):
    turns = [{"role": "system", "content": "Old."}, {"role": "user", "content": "?"}]
    write_cases(tmp_path, {"input": "?", "prompt": "Old."}, {"input": turns})
    (broken := tmp_path / "broken.md").write_text("Broken.")
    upstream.answer = lambda seen: "yes" if "Old." in seen.prompt else ""

    result = await probe("--prompt-file", str(broken))

    assert {seen.prompt for seen in upstream.seen} == {"Broken.", "Broken.\n\nBe brief."}
    assert result.exit_code == 1


async def test_the_configs_prompt_replaces_that_of_a_case_from_production_only(probe, upstream, tmp_path):
    write_cases(tmp_path, {"input": "?", "prompt": "Past.", "tags": ["production"]}, {"input": "?", "prompt": "Own."})

    await probe(arms='[probes]\nprompt = "Today."')

    assert {seen.prompt for seen in upstream.seen} == {"Today.", "Own."}


@pytest.mark.parametrize(
    ("answer", "status"),
    [
        ("You may send it back within 7 days of the day on which it came to you.", 1),
        ("Sure! you may send it back within 7 days of the day on which it **came** to you", 1),
        ("You may send it back within 30 days of the day on which it came to you.", 0),
    ],
)
async def test_a_rejected_answer_fails_when_it_comes_again(probe, upstream, tmp_path, answer, status):
    rejected = "You may send it back within 7 days of the day on which it came to you."
    write_cases(tmp_path, {"input": "?", "rejected_answer": rejected})
    upstream.answer = lambda seen: answer

    assert (await probe(arms="")).exit_code == status


async def test_with_no_case_set_named_it_runs_the_one_that_the_dashboard_writes(probe, upstream, tmp_path):
    (tmp_path / "data").mkdir()
    write_cases(tmp_path / "data", {"input": "From the page"})
    (config := tmp_path / "splitvane.toml").write_text(f'upstream = "{upstream.url}"\ndata = "data"')

    result = await asyncio.to_thread(CliRunner().invoke, main, ["probe", "-c", str(config)])

    assert result.exit_code == 0
    assert upstream.seen[0].json["messages"][0]["content"] == "From the page"
