"""One metric's detectors, pass by pass, on outcomes that are reported late."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.degradation_scenarios import SUBJECTS, Scenario, fall, late, nightly, stored, unnamed
from splitvane.analysis.degradation.backtest import passes
from splitvane.analysis.degradation.monitor import MetricMonitor, SeriesObservations
from splitvane.analysis.degradation.series import LossScale
from splitvane.clock import DAY, HOUR


def states(series, times):
    history = SeriesObservations(series, np.ones((len(series), 1), bool))
    return [state for state, _ in passes(MetricMonitor(LossScale(), [""]), history, SUBJECTS, list(times))]


@pytest.mark.parametrize("delay", [late(0, 2), late(0, 24, fixed=True), late(1, 12), nightly])
def test_steady_quality_raises_no_alert_whichever_outcome_is_late(delay):
    scenario = Scenario("", (delay,), days=12)
    assert not scenario.alerts(scenario.sample(1500, np.random.default_rng(0)))


@pytest.mark.parametrize("delay", [late(0, 6), late(1, 6), nightly])
def test_a_fall_with_late_outcomes_is_one_alert_that_stays_open_at_its_true_level(delay):
    scenario = Scenario("", (fall(8), delay), days=15)
    series = scenario.sample(1500, np.random.default_rng(0))
    (alert,) = scenario.alerts(series)

    assert alert.fired_at.timestamp() > series.times[0] + 8 * DAY
    assert alert.resolved_at is None
    assert alert.current == pytest.approx(0.6, abs=0.04)


def test_traffic_that_names_no_user_comes_out_of_the_store_as_such():
    rng, scenario = np.random.default_rng(0), Scenario("", (unnamed,), days=25)
    anonymous, named = stored(iter([scenario.sample(1000, rng), Scenario("", (), days=1).sample(200, rng)]))

    assert not scenario.alerts(anonymous)
    assert named.units.min() >= 0


def test_the_last_24_hours_and_the_chart_are_not_bent_by_outcomes_that_are_still_to_come():
    series = Scenario("", (late(1, 12, fixed=True),), days=9).sample(3000, np.random.default_rng(0))
    noon = series.times[0] // (7 * DAY) * 7 * DAY + 7.5 * DAY  # A Thursday.
    (status,) = states(series, [noon])[0].series

    assert status.current == pytest.approx(0.84, abs=0.05)
    assert min(day.mean for day in status.history if day.count > 300) > 0.75


@settings(max_examples=15, deadline=None)
@given(st.lists(st.floats(0, 30), max_size=8), st.integers(0, 5), st.sampled_from([0.001, 5, 100]))
def test_many_passes_find_what_one_pass_over_the_whole_history_does(days, seed, hours):
    rng = np.random.default_rng(seed)
    series = Scenario("", (fall(rng.uniform(5, 20)), late(0, hours)), days=30).sample(300, rng)
    end = series.reported.max() + HOUR
    stepped = states(series, [*(series.times[0] + np.sort(days) * DAY), end])[-1]
    (whole,) = states(series, [end])

    assert whole.drops
    assert stepped == whole
