"""A quick version of benchmarks/verdicts.py and benchmarks/misleading.py."""

from contextlib import ExitStack
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from benchmarks import misleading, misleading_store, misleading_traffic, verdicts
from splitvane.analysis import size
from splitvane.analysis.abtest.bias_checks import coverage_gap
from splitvane.analysis.abtest.comparison import look
from splitvane.analysis.abtest.design import ArmMemory
from splitvane.analysis.abtest.estimates import summarise
from tests.support import arms


@pytest.mark.parametrize("name", verdicts.IDENTICAL)
def test_identical_arms_are_called_different_in_at_most_one_run_in_twenty(name):
    case = verdicts.IDENTICAL[name]
    runs = 200

    false_positives = verdicts.calls(replace(case, users=(case.users[0] // 2,)), runs)

    assert false_positives["splitvane"][0] * runs <= stats.binom.ppf(0.99, runs, 0.05)
    assert name.startswith("latency") or false_positives["z-test"][0] > 0.5


@pytest.mark.parametrize(
    ("name", "users", "runs"), [("five", 8_000, 150), ("success", 1_000, 150), ("one", 150_000, 40)]
)
def test_growthbooks_boundary_has_less_power_with_twice_the_users(name, users, runs):
    power = verdicts.calls(replace(verdicts.DIFFERENT[name], users=(users, 2 * users)), runs)

    assert power["splitvane"][0] >= 0.75 > power["growthbook"][1]


@pytest.mark.parametrize("name", ["five", "large"])
def test_the_looks_that_the_benchmark_skips_change_nothing(name):
    case = verdicts.DIFFERENT[name]
    sides = [
        (verdicts.watch(case.design, *ours), verdicts.watch(case.design, *ours, every_look=True))
        for _, ours, _ in verdicts.runs_of(replace(case, users=case.users[1:4:2]), 15)
    ]

    assert set(sides) == {(0, 0), (1, 1)}


def test_the_stated_size_has_about_the_stated_power():
    users = size(0.25, mde=0.05, per_user=4, coverage=0.5).users
    design, rng = verdicts.DIFFERENT["five"].design, np.random.default_rng(0)

    class FourRequests(verdicts.Traffic):
        def observations(self, rng, users):
            counts = rng.binomial(4, 0.5, users)
            owners = np.repeat(np.arange(users), counts)
            return owners, owners * verdicts.HOURS // users, counts

    def arm(rate):
        return verdicts.arm_sums(rng, FourRequests(), verdicts.Rate(rate), users // 2, [0.2])[0]

    assert 0.74 < np.mean([verdicts.watch(design, arm(0.25), arm(0.3)) == 1 for _ in range(300)]) < 0.9


def test_harm_equal_to_the_margin_is_seldom_cleared_at_any_look():
    rng, design, runs = np.random.default_rng(0), arms.design(), 200
    sizes = np.geomspace(30, 5000, 25).astype(int)
    controls = [arms.arm(users) for users in sizes]

    def ever_cleared():
        errors = np.cumsum(rng.random(sizes[-1]) < 0.02)
        challengers = (arms.arm(users, errors=float(errors[users - 1] / users)) for users in sizes)
        looks = (look(design, "b", *pair, ArmMemory(), 0) for pair in zip(controls, challengers, strict=True))
        return any(each.guardrails[0].status == "cleared" for each in looks)

    assert sum(ever_cleared() for _ in range(runs)) <= stats.binom.ppf(0.99, runs, 0.05)


def test_users_who_vote_at_very_different_rates_are_seldom_taken_for_uneven_coverage():
    rng, design, runs = np.random.default_rng(0), arms.design(), 100

    def growing_arm():
        requests = 1 + rng.lognormal(1.5, 1.6, 3000).astype(int)
        votes = rng.binomial(requests, rng.beta(0.5, 9.5, 3000))
        for users in np.geomspace(30, 3000, 20).astype(int):
            yield arms.arm(users, thumbs=summarise(votes[:users], votes[:users], requests[:users]))

    flagged = [
        any(coverage_gap(design, "thumbs", *pair).proven for pair in zip(growing_arm(), growing_arm(), strict=True))
        for _ in range(runs)
    ]

    assert sum(flagged) <= stats.binom.ppf(0.99, runs, 0.05)


@pytest.mark.parametrize("name", [*misleading_traffic.MISLEADING, "gain", "gain-retries", "gain-late"])
def test_misleading_traffic_seldom_gets_a_wrong_verdict_and_an_honest_gain_ships(name):
    scenario = misleading_traffic.SCENARIOS[name]

    found = [ours.verdict for ours, _, _ in misleading.endings(name, 5)]

    assert sum(each in scenario.wrong for each in found) <= 1
    assert scenario.wrong != misleading_traffic.BETTER or found.count("ship") >= 4


@pytest.mark.parametrize("name", ["late-successes", "two-calls", "thin-judged"])
def test_the_stores_queries_give_the_benchmarks_verdict(name):
    with ExitStack() as stack:
        ((_, _, agreed),) = misleading.endings(name, 1, misleading_store.scratch_store(stack))

    assert agreed
