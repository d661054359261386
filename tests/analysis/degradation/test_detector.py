"""The detector alone, on simulated traffic."""

import pickle
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.degradation import FALL, SLIDE, delay, study
from benchmarks.degradation_traffic import MONDAY, Traffic, degraded
from splitvane.analysis.degradation.detector import Detector, _walk
from splitvane.analysis.degradation.series import USER_ICC, LossScale, Series
from splitvane.clock import DAY, HOUR


def strangers(values, daily=500):
    """Evenly spaced values, each from another user."""
    places = np.arange(len(values))
    times = MONDAY + places * DAY / daily
    return Series(times, places, np.asarray(values, float), np.zeros_like(places), times)


def test_quiet_months_rarely_alarm_and_falls_are_caught_as_fast_as_documented():
    found = study(Traffic(2000), 40, np.random.default_rng(0))

    assert found.alarms + found.learning_alarms <= 10
    assert np.nanmedian(found.delays[SLIDE]) < 1700
    assert np.nanmedian(found.delays[FALL]) < 200
    assert found.resolved_early <= 1


@pytest.mark.parametrize("daily", [200, 2000])
def test_sessions_that_name_no_user_rarely_alarm_and_a_fall_is_still_caught(daily):
    found = study(Traffic(daily, anonymous=True), 12, np.random.default_rng(0))

    assert found.alarms + found.learning_alarms <= 4
    assert np.nanmedian(found.delays[FALL]) < 400


def test_independent_requests_that_name_no_user_are_judged_nearly_as_fast_as_named_users():
    rng, named, unnamed = np.random.default_rng(0), [], []
    for _ in range(10):
        series = strangers(rng.random(16_000) < np.repeat([0.84, 0.6], [15_000, 1000]), daily=1000)
        named.append(delay(Detector(LossScale()), series, MONDAY + 15 * DAY))
        unnamed.append(delay(Detector(LossScale()), replace(series, units=-1 - series.units), MONDAY + 15 * DAY))

    assert np.median(unnamed) < 1.7 * np.median(named)


@pytest.mark.parametrize(("hours", "most"), [(6, 600), (24, 250)])
def test_a_large_fall_is_caught_with_little_history(hours, most):
    rng, delays = np.random.default_rng(0), []
    for _ in range(40):
        series = Traffic(2000).sample(3, rng)
        onset = series.times[0] + hours * HOUR
        delays.append(delay(Detector(LossScale()), degraded(series, onset, FALL, rng), onset))
    assert np.nanmedian(delays) <= most


def test_one_observation_a_day_is_watched_too():
    rng = np.random.default_rng(0)
    levels = np.repeat([0.84, 0.3], [400, 150])
    (incident,) = Detector(LossScale()).after(strangers(rng.random(550) < levels, daily=1)).incidents
    assert incident.fired_at > MONDAY + 400 * DAY


def test_a_slow_drift_is_not_learned_as_normal():
    rng = np.random.default_rng(0)
    series = Traffic(1000).sample(80, rng)
    lost = 0.12 * np.clip((series.times - series.times[0] - 20 * DAY) / (60 * DAY), 0, 1)
    drifting = replace(series, values=series.values * (rng.random(len(series)) >= lost))
    assert Detector(LossScale()).after(drifting).firing


def test_an_incident_while_learning_stays_out_of_the_baseline():
    rng = np.random.default_rng(0)
    levels = np.repeat([0.9, 0.5, 0.9], [2000, 1500, 10_000])
    detector = Detector(LossScale()).after(strangers(rng.random(len(levels)) < levels))

    assert len(detector.incidents) == 1 and not detector.firing and detector.frozen
    assert detector.baseline.level == pytest.approx(0.9, abs=0.012)
    assert detector.incidents[0].level == pytest.approx(0.5, abs=0.04)


def test_a_fall_back_from_a_lasting_rise_is_a_drop():
    rng = np.random.default_rng(0)
    levels = np.repeat([0.78, 0.86, 0.78], [20 * 500, 12 * 500, 6 * 500])
    (incident,) = Detector(LossScale()).after(strangers(rng.random(len(levels)) < levels)).incidents

    assert incident.fired_at > MONDAY + 32 * DAY
    assert incident.baseline == pytest.approx(0.86, abs=0.015)


def test_the_end_of_a_few_good_days_is_no_drop():
    rng = np.random.default_rng(0)
    levels = np.repeat([0.78, 0.95, 0.78], [20 * 500, 3 * 500, 20 * 500])
    assert not Detector(LossScale()).after(strangers(rng.random(len(levels)) < levels)).incidents


@given(st.lists(st.floats(-3, 3), min_size=1, max_size=40), st.floats(0, 5))
def test_the_vectorised_walk_is_pages_recursion(steps, start):
    expected = [start]
    for step in steps:
        expected.append(max(0.0, expected[-1] + step))
    assert _walk(np.array([start]), np.array([steps]))[0] == pytest.approx(expected, abs=1e-9)


@given(st.lists(st.integers(0, 4), min_size=1, max_size=60))
def test_a_users_weights_add_up_to_their_effective_count(users):
    series = replace(strangers(users), units=np.array(users))
    counts = np.bincount(users)
    assert np.bincount(users, series.weights()) == pytest.approx(counts / (1 + USER_ICC * (counts - 1)))


@given(st.lists(st.floats(-1e9, 1e9), min_size=1, max_size=30), st.sampled_from(["higher", "lower"]))
def test_any_values_can_be_watched_and_a_steady_level_never_fires(values, better):
    series = strangers(np.resize(values, 3000))
    detector = Detector(LossScale.inferred(series.values, better)).after(series)
    assert not detector.incidents and 0 <= detector.evidence <= 1


def test_a_series_that_has_never_failed_forgives_a_few_failures_but_not_many():
    perfect = np.ones(10_000)
    assert not Detector(LossScale()).after(strangers([*perfect, 0, 0, 0, *perfect[:100]])).incidents
    assert Detector(LossScale()).after(strangers([*perfect, *np.tile([0, *perfect[:9]], 30)])).firing


@pytest.mark.parametrize("daily", [30, 500])
def test_one_user_who_is_angry_for_weeks_does_not_fire_a_perfect_series(daily):
    series = strangers(np.ones(60 * daily), daily)
    angry = (series.times > MONDAY + 40 * DAY) & (series.units % 2 == 0)
    series = replace(series, units=np.where(angry, 0, series.units), values=1.0 - angry)
    assert not Detector(LossScale()).after(series).incidents


def test_more_of_a_hard_segment_is_no_drop_once_it_is_declared():
    rng = np.random.default_rng(0)
    hard = rng.random(15_000) < np.repeat([0.2, 0.7], [10_000, 5000])
    series = replace(strangers(rng.random(15_000) < np.where(hard, 0.6, 0.9)), strata=hard.astype(int))

    assert Detector(LossScale()).after(series.unstratified()).firing
    assert not Detector(LossScale(), 2).after(series).incidents


def test_a_detector_keeps_nothing_of_any_user():
    series = strangers(np.arange(5000) % 6 > 0)
    renamed = replace(series, units=series.units + 777)
    assert pickle.dumps(Detector(LossScale()).after(series)) == pickle.dumps(Detector(LossScale()).after(renamed))


def test_on_thin_traffic_a_fall_on_the_second_day_is_not_learned_as_normal():
    rng, caught = np.random.default_rng(0), 0
    for _ in range(40):
        series = Traffic(200).sample(10, rng)
        caught += bool(Detector(LossScale()).after(degraded(series, series.times[0] + DAY, FALL, rng)).firing)
    assert caught >= 28


def test_a_launch_that_brings_fifteen_times_the_users_is_rarely_taken_for_a_drop():
    rng, alarms = np.random.default_rng(0), 0
    for _ in range(20):
        series = Traffic(3000, office_hours=True).sample(21, rng)
        launched = series[(series.times > series.times[0] + 16 * DAY) | (series.units % 15 == 0)]
        alarms += len(Detector(LossScale()).after(launched).incidents)
    assert alarms <= 4
