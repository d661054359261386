import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.probes import FLAKY, MIXED, Scenario, comparison
from splitvane.analysis.probes.results import CaseRun, Checked, Unknown, assess, compare, summarise

PASS, FAIL, LOST = Checked(1.0, (), "yes", 1.0), Checked(0.5, ("Missed.",), "no", 3.0), Unknown("Down.")


def case(name, *attempts):
    return CaseRun(name, name, "general", "?", attempts)


def test_a_failed_call_is_left_out_of_every_rate():
    summary = summarise([case("a", PASS, LOST, LOST), case("b", PASS, FAIL, LOST), case("c", LOST, LOST, LOST)])

    assert (summary.pass_rate, summary.score, summary.stability, summary.unknown) == (0.75, 0.875, 0.0, 6)


def test_nothing_known_is_not_zero():
    arms = assess({"old": [case("a", LOST)], "new": [case("a", PASS)]}, "old", floor=0.9, alpha=0.05)

    assert (arms["old"].pass_rate, arms["old"].below_floor, arms["new"].comparison) == (None, False, None)


@pytest.mark.parametrize(("broken", "verdict"), [(0, "no_difference"), (3, "no_difference"), (5, "worse")])
def test_a_few_changed_cases_are_within_the_noise(broken, verdict):
    control = {str(number): 1.0 for number in range(80)}

    found = compare(control, {name: float(int(name) >= broken) for name in control})

    assert (found.verdict, len(found.worse_on)) == (verdict, broken)
    assert found.interval[0] < found.interval[1]


def test_a_tiny_set_shows_a_total_failure_and_nothing_less():
    control = {"a": 1.0, "b": 1.0, "c": 1.0}

    assert compare(control, dict.fromkeys(control, 0.0)).verdict == "worse"
    assert compare(control, control | {"a": 0.0, "b": 0.0}).verdict == "no_difference"


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 3)), min_size=1))
def test_the_verdict_agrees_with_the_interval_and_flips_with_the_arms(pairs):
    first, second = ({str(number): pair[side] / 3 for number, pair in enumerate(pairs)} for side in (0, 1))

    found = compare(first, second)

    assert (found.verdict == "no_difference") == (found.interval[0] <= 0 <= found.interval[1])
    assert found.interval[0] <= found.difference <= found.interval[1]
    assert (found.verdict == "better") == (compare(second, first).verdict == "worse")


@pytest.mark.parametrize("scenario", [Scenario("", MIXED, 1), Scenario("", FLAKY, 3)])
def test_identical_arms_are_seldom_called_different(scenario):
    assert comparison(scenario, broken=0, trials=2000) < 0.06
