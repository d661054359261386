"""The estimates against other people's implementations."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import tea_tasting
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from statsmodels.stats.proportion import proportion_confint

from benchmarks.verdicts_cumulative import accumulate
from splitvane.analysis import compare
from splitvane.analysis.abtest.boundaries import has_sample_ratio_mismatch
from splitvane.analysis.abtest.estimates import summarise


def close(expected):
    return pytest.approx(expected, rel=1e-6)


@pytest.fixture(params=["rate", "rating", "revenue"])
def rows(request):
    """The smaller arm is the noisier, so that the arms' own variance exceeds the pooled one."""
    rng = np.random.default_rng(1)
    user = np.repeat(np.arange(900), 1 + rng.lognormal(0.5, 1.2, 900).astype(int))
    small = user % 4 == 0
    chance = np.where(small, rng.beta(2, 2, 900)[user], rng.beta(7, 2, 900)[user] - 0.05)
    chance = np.where(small, np.clip(chance + 0.2, 0, 1), np.clip(chance, 0, 1))
    values = {
        "rate": rng.random(len(user)) < chance,
        "rating": 1 + rng.binomial(4, chance),
        "revenue": rng.lognormal(np.where(small, 2.8, 3), np.where(small, 1.3, 0.8)),
    }
    return pd.DataFrame({"user": user, "arm": np.where(small, "b", "a"), "x": values[request.param].astype(float)})


def figures(rows, **settings):
    result = compare(rows.user, rows.arm, {"x": rows.x}, control="a", weights={"a": 3, "b": 1}, **settings)
    return result.arms["a"].metrics["x"], result.arms["b"].metrics["x"]


def test_the_estimate_is_statsmodels_weighted_mean_with_errors_clustered_by_user(rows):
    weight = 1 / (1 + 0.2 * (rows.groupby("user").x.transform("size") - 1))

    def fit(chosen):
        model = sm.WLS(rows.x[chosen], np.ones(chosen.sum()), weights=weight[chosen])
        fitted = model.fit(cov_type="cluster", cov_kwds={"groups": rows.user[chosen]})
        return fitted.params.iloc[0], fitted.bse.iloc[0], weight[chosen].sum()

    (a, a_error, a_weight), (b, b_error, b_weight) = fit(rows.arm == "a"), fit(rows.arm == "b")
    _, both_error, both_weight = fit(rows.arm != "")
    error = max(np.hypot(a_error, b_error), both_error * np.sqrt(both_weight * (1 / a_weight + 1 / b_weight)))

    control, challenger = figures(rows)

    assert (control.mean, control.mean_std_error, challenger.mean) == close((a, a_error, b))
    assert (challenger.difference, challenger.std_error) == close((b - a, error))
    assert challenger.p_value == close(2 * stats.norm.sf(abs(b - a) / error))
    assert challenger.interval == close(stats.norm.interval(0.95, b - a, error))


def test_with_rho_zero_it_is_tea_tastings_ratio_of_means(rows):
    users = rows.groupby(["user", "arm"]).x.agg(total="sum", n="size").reset_index()
    metric = tea_tasting.RatioOfMeans("total", "n", use_t=False)
    theirs = metric.analyze(users, "a", "b", "arm")

    control, challenger = figures(rows, rho=0)

    assert (control.mean, challenger.mean, challenger.raw_mean) == close((theirs.control, *[theirs.treatment] * 2))
    assert (challenger.difference, challenger.relative_difference) == close(
        (theirs.effect_size, theirs.rel_effect_size)
    )
    assert np.hypot(control.mean_std_error, challenger.mean_std_error) == close(theirs.effect_size / theirs.statistic)
    assert challenger.p_value == close(theirs.pvalue)
    assert challenger.relative_interval == pytest.approx(
        (theirs.rel_effect_size_ci_lower, theirs.rel_effect_size_ci_upper), abs=0.02
    )


def test_with_rho_one_it_is_scipys_welch_statistic_on_users_means(rows):
    means = rows.groupby(["arm", "user"]).x.mean()

    _, challenger = figures(rows, rho=1)

    assert challenger.difference / challenger.std_error == close(
        stats.ttest_ind(means["b"], means["a"], equal_var=False).statistic
    )


def test_a_rate_of_zero_has_wilsons_interval():
    result = compare(range(200), ["a", "b"] * 100, {"x": np.zeros(200)}, control="a")

    assert result.arms["b"].metrics["x"].mean_interval == pytest.approx(proportion_confint(0, 100, method="wilson"))


@pytest.mark.parametrize("shares", [(0.5, 0.5), (0.9, 0.1), (0.5, 0.25, 0.25)])
def test_the_ratio_check_is_scipys_dirichlet_multinomial_against_the_plan(shares):
    flags = []
    for extra in range(0, 900, 20):
        users = [round(5000 * share) for share in shares]
        users[0] += extra
        evidence = stats.dirichlet_multinomial.logpmf(users, np.multiply(shares, 1000), sum(users))
        evidence -= stats.multinomial.logpmf(users, sum(users), shares)
        flags.append(has_sample_ratio_mismatch(users, shares))
        assert flags[-1] == (evidence >= np.log(1000))
    assert flags[-1] or shares == (0.9, 0.1)


observations = st.lists(st.tuples(st.integers(0, 8), st.integers(0, 4), st.integers(-50, 50)), min_size=1, max_size=60)


def summed(rows):
    users, values = np.array([row[0] for row in rows], int), [row[2] for row in rows]
    return summarise(np.bincount(users), np.bincount(users, values)).values


def described(moments):
    return pytest.approx((moments.users, moments.weight, moments.mean, moments.variance), abs=1e-7)


@given(observations)
def test_two_sets_of_users_add_up_to_their_union(rows):
    both = summed([row for row in rows if row[0] < 4]) + summed([row for row in rows if row[0] >= 4])

    assert described(both).expected == described(summed(rows))


@given(observations)
def test_a_replayed_look_equals_a_summary_of_the_rows_up_to_it(rows):
    users, looks, values = np.array(sorted(rows)).T

    history = accumulate(users, values.astype(float), looks, 5, 0.2, origin=3.0).moments()

    for look, moments in enumerate(history):
        if seen := [row for row in rows if row[1] <= look]:
            assert described(moments).expected == described(summed(seen))


def test_rounding_is_not_taken_for_variance_nor_a_large_offset_for_none():
    counts = np.arange(1.0, 200)

    assert summarise(counts, counts * 0.1).values.variance == 0
    assert summarise(np.ones(199), 1e9 + counts).values.variance == close(stats.sem(counts) ** 2)
