"""A user's own function, in its real process."""

import pytest

from splitvane.config.loading import load
from splitvane.scorers.child import checked
from splitvane.scorers.contract import Score, Unscored
from splitvane.scorers.runner import ScorerRunner
from splitvane.transcript import Source, Tool, Transcript


def bench_for(folder, source, more=""):
    (folder / "checks.py").write_text(source)
    config = folder / "splitvane.toml"
    config.write_text(
        f'upstream = "http://127.0.0.1:9"\n[scorers.mine]\nkind = "custom"\nfunction = "checks.py:check"\n{more}'
    )
    return ScorerRunner(load(config).scorers)


async def test_an_async_function_may_print_and_import_its_neighbours(tmp_path):
    (tmp_path / "policy.py").write_text("PART = 'cited'")
    source = """
from policy import PART
from splitvane.scorers import Score

async def check(transcript):
    print("checking")
    cited = any(source.id in transcript.answer for source in transcript.sources)
    return Score(cited, parts={PART: cited})
"""
    async with bench_for(tmp_path, source) as runner:
        result = await runner.score("mine", Transcript("See P-7.", sources=(Source("30 days", "P-7"),)))
    assert result == Score(1.0, parts={"cited": 1.0})


async def test_a_function_that_raises_hangs_or_dies_fails_that_answer_alone(tmp_path):
    source = """import os, time
def check(transcript):
    if transcript.answer == "raise": 1 / 0
    if transcript.answer == "hang": time.sleep(99)
    if transcript.answer == "die": os._exit(3)
    return 0.5
"""
    async with bench_for(tmp_path, source, "timeout_seconds = 1.5") as runner:
        raised, hung, died, fine = [
            await runner.score("mine", Transcript(do)) for do in ("raise", "hang", "die", "fine")
        ]

    assert [each.reason for each in (raised, hung, died) if each.failed] == ["exception", "timeout", "crashed"]
    assert "checks.py, line 3: ZeroDivisionError" in raised.detail
    assert fine == Score(0.5)


async def test_a_tool_s_schema_may_hold_an_integer_of_over_64_bits(tmp_path):
    async with bench_for(
        tmp_path, "def check(transcript): return transcript.tools[0].parameters['maximum'] % 2"
    ) as runner:
        result = await runner.score("mine", Transcript("Hi", tools=(Tool("count", parameters={"maximum": 2**64 + 1}),)))
    assert result == Score(1.0)


async def test_a_file_that_cannot_be_imported_says_why(tmp_path):
    async with bench_for(tmp_path, "from no_such_package import check") as runner:
        result = await runner.score("mine", Transcript())
    assert (result.reason, "no_such_package" in result.detail) == ("cannot_load", True)


@pytest.mark.parametrize(
    "returned", [1.5, -1, float("nan"), "0.5", [1], Score(1, parts={"a b": 1}), Score(1, parts={"a": 2}), Score(None)]
)
def test_a_result_that_is_no_score_is_a_failure(returned):
    assert checked(returned).reason == "invalid_result"


def test_plain_values_are_scores_and_a_reason_never_holds_free_text():
    assert [checked(True), checked(0.25), checked(None)] == [Score(1), Score(0.25), Unscored("not_applicable")]
    assert checked(Unscored("Ada asked about her card")).reason == "other"
