import math

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.probes import MIXED, MOSTLY_STABLE, Scenario, detector
from splitvane.analysis.probes.detector import BASELINE_RUNS, THRESHOLD, ProbeMemory, normal, step


def run(failing=0, cases=80, prefix="case"):
    return {f"{prefix}{number}": float(number >= failing) for number in range(cases)}


def after(*runs, memory=None):
    memory = memory or ProbeMemory()
    for day, results in enumerate(runs):
        memory = step(memory, results, day)
    return memory


STEADY = after(*[run()] * BASELINE_RUNS)


def test_seven_stable_cases_breaking_fire_at_once_and_one_never_does():
    assert step(STEADY, run(failing=7), 20).firing
    assert not after(*[run(failing=1)] * 60, memory=STEADY).firing


def test_cases_that_always_failed_are_no_news():
    assert after(*[run(failing=20)] * 30).evidence == 0


def test_a_long_incident_is_not_learned_and_ends_soon_after_recovery():
    young = after(*[run()] * 4)
    broken = after(*[run(failing=12)] * 50, memory=young)

    assert (broken.firing, broken.since, broken.baseline) == (True, 0, young.baseline)
    assert not after(run(), run(), memory=broken).firing


def test_one_of_twenty_stable_cases_breaking_adds_up_to_an_alarm():
    assert after(*[run(cases=20)] * BASELINE_RUNS, *[run(failing=1, cases=20)] * 5).firing


def test_a_lucky_baseline_of_flaky_cases_seldom_adds_up_to_an_alarm():
    false_alarms, *_ = detector(Scenario("", MIXED, 1, cases=20), trials=200)

    assert false_alarms <= 0.04


def test_new_cases_that_fail_raise_no_alarm():
    assert after(*[run() | run(failing=40, cases=40, prefix="new")] * 10, memory=STEADY).evidence == 0


def test_a_run_with_no_result_neither_raises_nor_ends_an_alarm():
    firing = step(STEADY, run(failing=20), 20)

    assert step(firing, {}, 21) == firing
    assert step(STEADY, {}, 21) == STEADY


def test_single_attempts_follow_the_published_formula():
    history = [{"a": 1.0, "b": 1.0, "c": 0.0}, {"a": 1.0, "b": 0.0, "c": 0.0}, {"a": 1.0, "b": 1.0, "c": 0.0}]
    mean, within = 5.5 / 10, (2 / 9) / 3 * 3 / 2
    strength = within / (mean * (1 - mean) - within)
    usual = (3 + strength * mean) / (3 + strength)

    memory = step(after(*history), {"a": 0.0, "b": 1.0, "c": 1.0}, 4)

    assert memory.evidence == pytest.approx(math.log((1 - usual * 0.92) / (1 - usual)) + 2 * math.log(0.92))


def test_repeats_count_as_more_only_where_they_disagree():
    mixed = after(*[dict.fromkeys("abcdefghij", share) for share in (1 / 3, 2 / 3, 1.0, 2 / 3) * 3])
    alike = after(*[dict.fromkeys("abcdefghij", share) for share in (1.0, 1.0, 1.0, 0.0) * 3])

    assert normal(mixed.baseline, "abcdefghij").worth > 2
    assert normal(alike.baseline, "abcdefghij").worth == pytest.approx(1)


@given(st.lists(st.dictionaries(st.sampled_from("abcd"), st.sampled_from([0.0, 1 / 3, 0.5, 1.0])), max_size=40))
def test_any_history_leaves_a_bounded_memory_that_can_be_stored(runs):
    memory = after(*runs)

    assert 0 <= memory.evidence <= THRESHOLD
    assert len(memory.suspect) <= BASELINE_RUNS
    assert msgspec.json.decode(msgspec.json.encode(memory), type=ProbeMemory) == memory


@pytest.mark.parametrize("scenario", [Scenario("", MOSTLY_STABLE, 1), Scenario("", MIXED, 3)])
def test_simulated_months_are_quiet_and_breaks_are_caught(scenario):
    false_alarms, first_day, second_day, slides = detector(scenario, trials=100)

    assert false_alarms <= 0.02
    assert first_day >= 0.78
    assert second_day >= 0.91
    assert slides >= 0.95
