"""Replay and shadow on simulated scores: the requests that pairing saves, and false results under peeking.

Run: python -m benchmarks.pairs [--runs N]
"""

import argparse

import numpy as np

from splitvane.analysis import compare
from splitvane.analysis.abtest.estimates import RHO
from splitvane.analysis.probes.differences import paired_difference
from splitvane.analysis.probes.pairs import (
    ERRORS_ALPHA_SHARE,
    MIN_USERS,
    MIN_USERS_WITHOUT_RANGE,
    Pair,
    UserPair,
    compare_pairs,
)

ALPHA = 0.05
PASS_RATE, LOSS = 0.84, 0.05
USER_CORRELATION = 0.2
LOOKS = np.unique(np.geomspace(10, 40_000, 170).astype(int))
"""After this many requests, which is about every 5% of growth."""


def users_of(rng, requests, tail):
    """Each request's user, who makes 1 + lognormal(1.5, tail) of them in a row. With no tail, each makes one."""
    counts = 1 + rng.lognormal(1.5, tail, requests).astype(int) if tail else np.ones(requests, int)
    enough = np.searchsorted(np.cumsum(counts), requests) + 1
    return np.repeat(np.arange(enough), counts[:enough])[:requests]


def scores(rng, users, shared, loss=0.0):
    """Pass or fail under each arm. With the chance `shared`, a request is as hard for one as for the other."""
    spread = 1 / USER_CORRELATION - 1
    rates = rng.beta(PASS_RATE * spread, (1 - PASS_RATE) * spread, users[-1] + 1)[users]
    first, other = rng.random((2, len(users)))
    second = np.where(rng.random(len(users)) < shared, first, other)
    return (first < rates).astype(float), (second < rates * (1 - loss / PASS_RATE)).astype(float)


def first_result(users, baseline, challenger, alpha, least=MIN_USERS, rho=RHO, scale=1.0):
    """The requests after which the interval first leaves out 0."""
    for seen in LOOKS[len(users) >= LOOKS]:
        found = paired_difference(users[:seen], baseline[:seen], challenger[:seen], rho=rho, scale=scale)
        low, high = found.interval(alpha)
        if found.users >= least and not low < 0 < high:
            return seen
    return np.inf


def split_result(users, baseline, challenger):
    """The same for the live comparison, with each user in one arm and `mde` set to the true loss."""
    arms = users % 2
    times = LOOKS[np.searchsorted(LOOKS, np.arange(1, len(users) + 1)).clip(max=len(LOOKS) - 1)]
    values = {"score": np.where(arms, challenger, baseline)}
    crossed = compare(users, arms, values, control="0", time=times, mde=LOSS).arms["1"].crossed_at
    return crossed.timestamp() if crossed else np.inf


def savings(rng, runs):
    print("| Traffic | Correlation of a pair | Split | Paired | Fewer by |\n| --- | --- | --- | --- | --- |")
    for name, tail, requests in (("one request a user", 0, 6000), ("returning users", 1.6, 40_000)):
        draws = (
            (users, *scores(rng, users, 0, LOSS)) for users in (users_of(rng, requests, tail) for _ in range(runs))
        )
        split = np.quantile([split_result(*draw) for draw in draws], 0.8, method="higher")
        for shared in (0.45, 0.75):
            needed, correlations = [], []
            for users in (users_of(rng, requests, tail) for _ in range(runs)):
                both = scores(rng, users, shared, LOSS)
                correlations.append(np.corrcoef(both)[0, 1])
                needed.append(first_result(users, *both, ALPHA * (1 - ERRORS_ALPHA_SHARE)))
            paired = np.quantile(needed, 0.8, method="higher")
            print(f"| {name} | {np.mean(correlations):.2f} | {split:,.0f} | {paired:,.0f} | {split / paired:.1f}x |")


def _equal_scores(tail, shared):
    def run(rng):
        users = users_of(rng, 10_000, tail)
        return first_result(users, *scores(rng, users, shared), ALPHA) < np.inf

    return run


def _few_users_with_tastes(rng):
    users = rng.integers(0, 12, 3000)
    challenger = rng.random(len(users)) < rng.uniform(0.1, 0.9, 12)[users]
    return first_result(users, rng.random(len(users)) < 0.5, challenger, ALPHA) < np.inf


def _equal_costs(rng):
    users = users_of(rng, 10_000, 1.6)
    costs = rng.lognormal(0, 1, users[-1] + 1)[users] * rng.lognormal(0, 1, (2, len(users)))
    return first_result(users, *costs, ALPHA, MIN_USERS_WITHOUT_RANGE, rho=0, scale=None) < np.inf


def _biased_judge(rated_share):
    def run(rng):
        people = rng.choice([-1, 0, 1], 1000, p=[0.3, 0.4, 0.3])
        judge = np.where(rng.random(len(people)) < 0.7, people, rng.permutation(people))
        judge = np.where(rng.random(len(people)) < 0.05, 1, judge)
        rated = rng.random(len(people)) < rated_share
        rows = [
            UserPair(user, Pair({}, {}, int(judge[user])), float(people[user]) if rated[user] else None)
            for user in range(len(people))
        ]
        results = (compare_pairs(rows[:seen], {}, ("a", "b"), alpha=ALPHA, rho=RHO) for seen in range(200, 1001, 100))
        return any(result.finding in ("better", "worse") for result in results)

    return run


def false_results(rng, runs):
    print("\n| Equal arms | Called different at some look |\n| --- | --- |")
    for name, run in {
        "scores, one request a user": _equal_scores(0, 0.45),
        "scores, returning users": _equal_scores(1.6, 0.45),
        "scores that differ in 1% of pairs": _equal_scores(1.6, 0.95),
        "12 users, each of whom one arm suits": _few_users_with_tastes,
        "costs with long tails": _equal_costs,
    }.items():
        print(f"| {name} | {np.mean([run(rng) for _ in range(runs)]):.1%} |", flush=True)


def biased_judges(rng, runs):
    for name, share in (("a judge biased by 5 points, with a fifth of the pairs rated", 0.2), ("with none rated", 0)):
        print(f"| {name} | {np.mean([_biased_judge(share)(rng) for _ in range(runs)]):.1%} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=500)
    count = parser.parse_args().runs
    savings(np.random.default_rng(1), count)
    false_results(np.random.default_rng(2), count)
    biased_judges(np.random.default_rng(3), count)
