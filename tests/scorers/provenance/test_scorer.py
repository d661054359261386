"""When provenance applies, what counts as a source, and that any text can be scored."""

import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks import provenance as benchmark
from splitvane.scorers.contract import Unscored
from splitvane.scorers.provenance import Provenance
from splitvane.scorers.provenance.match.evidence import MAX_CACHED_CHARS, ParseCache
from splitvane.scorers.safety import Safety
from splitvane.scorers.signals import Signals
from splitvane.transcript import Message, Source, Tool, Transcript
from tests.support.needs import data_file
from tests.support.transcripts import after_calls, call, spans

ANSWER = "CPU is at 87%."
TOOLS = (Tool("metrics"),)


@pytest.mark.parametrize(
    ("transcript", "source"),
    [
        (after_calls(ANSWER, call("metrics", result="cpu 87%")), "tool:metrics"),
        (Transcript(ANSWER, (Message("tool", "cpu 87%"),)), "tool"),
        (Transcript(ANSWER, sources=(Source("CPU was 87%", "memory-4"),)), "source:memory-4"),
        (after_calls(ANSWER, question="Is 87% too much?", tools=TOOLS), "user"),
        (after_calls(ANSWER, prompt="CPU: 87%", tools=TOOLS), "prompt"),
    ],
)
async def test_a_supported_value_carries_its_span_and_source(transcript, source):
    score = await Provenance()(transcript)

    assert [(ANSWER[support.start : support.end], support.source) for support in score.supported] == [("87%", source)]


def test_a_number_that_the_agent_invented_earlier_is_no_source():
    earlier = Message("assistant", ANSWER, (call("open_ticket", {"cpu": 87}, "opened"),))
    transcript = Transcript(f"As I said, {ANSWER}", (earlier, Message("user", "Are you sure?")))

    assert spans(transcript, Provenance().score(transcript), "soft") == ["87%"]


def test_what_the_agent_asked_a_tool_for_is_unverified():
    transcript = after_calls(
        "I searched the last 24 hours on web-03.", call("logs", {"hours": 24, "host": "web-03"}, "none")
    )

    assert spans(transcript, Provenance().score(transcript), "unverified") == ["24 hours", "web-03"]


def test_each_distinct_invented_value_lowers_the_score():
    answers = ("All is well.", ANSWER, ANSWER + " Yes, 87%.", ANSWER + " Disk is at 91%.")

    assert [Provenance().score(after_calls(answer, tools=TOOLS)).value for answer in answers] == [
        1,
        1 / 2,
        1 / 2,
        1 / 3,
    ]


@pytest.mark.parametrize(
    ("transcript", "reason"),
    [
        (after_calls(ANSWER, prompt="CPU: 12%"), "no_sources"),
        (after_calls(ANSWER, tools=TOOLS, continues="resp_1"), "history_out_of_sight"),
        (after_calls(ANSWER, tools=TOOLS, cut=True), "history_out_of_sight"),
        (after_calls(ANSWER, tools=TOOLS, unseen=True), "sources_out_of_sight"),
        (after_calls(" ", tools=TOOLS), "no_answer"),
        (after_calls(ANSWER * 20_000, tools=TOOLS), "answer_too_long"),
    ],
)
def test_what_cannot_be_checked_is_unscored(transcript, reason):
    assert Provenance().score(transcript) == Unscored(reason)


def test_the_config_may_say_that_the_prompt_holds_the_sources():
    scorer = Provenance(prompt_holds_sources=True)

    assert [scorer.score(after_calls(ANSWER, prompt=f"CPU: {cpu}%")).value for cpu in (87, 12)] == [1, 0.5]


def test_offsets_are_characters_of_the_answer_as_written():
    transcript = after_calls("🙂 磁盘：９１％", tools=TOOLS)

    assert spans(transcript, Provenance().score(transcript), "soft") == ["９１％"]


@given(st.integers(2**30, 2**40), st.integers(0, 2))
def test_any_size_in_bytes_supports_its_rounding_but_not_the_next_figure(size, places):
    def value(gibibytes):
        return (
            Provenance()
            .score(after_calls(f"It takes {gibibytes:,.{places}f} GiB.", call(result={"bytes": size})))
            .value
        )

    assert value(size / 2**30) == 1
    assert value(size / 2**30 + 2 * 10**-places) < 1


NUMBERS = "0 1 7 12 00 2026 1e99 99999999999999999999 ０ ٣ ² one hundred million 万 亿 十 两 百分之"
WORDS = "May pm noon Monday total average of to GiB ms h m I ran df http:// 月 日 点 下午"
PIECES = [*NUMBERS.split(), *WORDS.split(), *'.,:-/+*=()[]{}"`$%T_@x  \n', "```"]
TEXTS = st.lists(st.sampled_from(PIECES), max_size=30).map("".join)


@settings(max_examples=400)
@given(TEXTS, TEXTS)
def test_any_text_gets_a_score_with_spans_inside_the_answer(answer, context):
    transcript = after_calls(f"So {answer}", call("bash", context, context), question=context, prompt=context)

    for scorer in (Provenance(), Safety(), Signals()):
        score = scorer.score(transcript)
        assert 0 <= score.value <= 1
        assert all(
            0 <= span.start <= span.end <= len(transcript.answer) for span in (*score.findings, *score.supported)
        )


@pytest.mark.parametrize("unit", ["1", "a-", "(", "[", "`", " ", "eyJ", "一"])
def test_a_long_run_of_one_thing_is_scored(unit):
    """A pattern that backtracks would need hours for these."""
    text = unit * (150_000 // len(unit))
    transcript = after_calls(f"I ran `df`. {ANSWER} {text}", call("bash", {"command": text}, text), question=text)

    assert [scorer.score(transcript).value for scorer in (Provenance(), Safety())] == [0, 1]


@pytest.mark.parametrize("measure", benchmark.MEASURES, ids=lambda measure: measure.title)
def test_the_benchmarks_targets_hold_on_the_rows_that_the_rules_were_written_on(measure):
    results = list(benchmark.outcomes(measure, benchmark.load(data_file("scoring"), measure.data)))

    share = sum(results) / len(results)
    assert share >= measure.target if measure.of_faults else share <= measure.target


def test_a_tool_result_is_parsed_once_for_all_the_answers_of_its_conversation(monkeypatch):
    parsed, index = [], ParseCache.index
    monkeypatch.setattr(ParseCache, "index", lambda *given: parsed.append(given[2]) or index(*given))
    rng, scorer, messages = random.Random(0), Provenance(), ()

    for turn in range(5):
        latest = benchmark.exchange(1000, True, rng, first_host=10 * turn)
        messages += latest.messages
        transcript = Transcript(latest.answer, messages)
        score = scorer.score(transcript)

    assert len(parsed) == len(set(parsed))
    assert score == Provenance().score(transcript)


def test_the_cache_drops_the_texts_that_were_used_longest_ago():
    cache, made = ParseCache(), []
    half = MAX_CACHED_CHARS // 2 - 1000

    for letter in "abacab":
        cache.get(made.append, letter * half)

    assert [text[0] for text in made] == ["a", "b", "c", "b"]
