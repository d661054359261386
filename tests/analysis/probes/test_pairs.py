import numpy as np
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st

from splitvane.analysis.probes.differences import paired_difference
from splitvane.analysis.probes.pairs import Pair, UserPair, compare_pairs

VERSIONS = {"quality": "1"}


def pair(before=0.5, after=0.5, preference=None, chars=(100, 100), versions=VERSIONS):
    sides = ({"errors": 0, "quality": x, "answer_chars": n} for x, n in zip((before, after), chars, strict=True))
    return Pair(*sides, preference=preference, versions=versions)


def compared(rows):
    return compare_pairs(rows, VERSIONS, ("old", "new"), alpha=0.05, rho=0.2)


def each_user(pairs):
    return compared([UserPair(user, each) for user, each in enumerate(pairs)])


def test_with_many_users_the_error_is_the_clustered_one():
    rng = np.random.default_rng(0)
    users = rng.integers(0, 3000, 12_000)
    gaps = rng.normal(0, 0.2, 3000)[users] + rng.normal(0, 0.2, len(users))
    fit = sm.OLS(gaps, np.ones(len(gaps))).fit(cov_type="cluster", cov_kwds={"groups": users})

    found = paired_difference(users, np.zeros(len(gaps)), gaps, rho=0)

    assert found.challenger - found.baseline == pytest.approx(fit.params[0])
    assert found.variance**0.5 == pytest.approx(fit.bse[0], rel=0.01)


@given(st.lists(st.tuples(st.integers(0, 20), st.floats(0, 1), st.floats(0, 1)), min_size=1))
def test_swapping_the_arms_mirrors_the_interval(rows):
    users, first, second = zip(*rows, strict=True)

    low, high = paired_difference(users, first, second, rho=0.2).interval(0.05)

    assert paired_difference(users, second, first, rho=0.2).interval(0.05) == pytest.approx((-high, -low))


def test_a_steady_loss_is_found_and_counted():
    result = each_user([pair(0.9, 0.6)] * 40 + [pair()] * 5 + [pair(0.5, 0.6)] * 2)

    assert result.finding == "worse"
    assert (result.wins, result.ties, result.losses) == (2, 5, 40)
    assert result.metrics["quality"].difference == pytest.approx((40 * -0.3 + 2 * 0.1) / 47)


def test_one_users_thousand_losses_prove_nothing():
    rows = [UserPair(0, pair(1, 0))] * 1000 + [UserPair(user, pair()) for user in range(1, 50)]

    assert compared(rows).finding == "no_difference"


def test_failed_calls_are_losses_though_they_have_no_score():
    result = each_user([Pair({"errors": 0, "quality": 1}, {"errors": 1}, versions=VERSIONS)] * 30)

    assert result.finding == "worse"
    assert "quality" not in result.metrics


def test_scores_of_an_earlier_version_are_left_out():
    result = each_user([pair(1, 0, versions={"quality": "0"})] * 30)

    assert result.finding == "too_little_data"


def test_a_judge_that_follows_length_is_named_and_people_overrule_it():
    longer = [pair(preference=1, chars=(100, 300))] * 240 + [pair(preference=-1, chars=(300, 100))] * 60
    rated = [UserPair(user, each, -1.0 if user % 4 == 0 else None) for user, each in enumerate(longer)]

    unrated, corrected = each_user(longer), compared(rated)

    assert unrated.finding == "better"
    assert "follows length" in unrated.notes[0]
    assert corrected.finding == "worse"
    assert corrected.corrected_preference.difference == pytest.approx(-1)


def test_a_choice_that_ignores_length_raises_no_note():
    assert not each_user([pair(preference=1, chars=sizes) for sizes in ((100, 300), (300, 100))] * 50).notes


def test_an_arm_whose_answers_often_get_no_score_is_named():
    unscored = Pair({"errors": 0, "quality": 1}, {"errors": 0}, preference=0, versions=VERSIONS)

    (note,) = each_user([pair()] * 70 + [unscored] * 30).notes

    assert "In 30 pairs, quality could not score the answer of new" in note
