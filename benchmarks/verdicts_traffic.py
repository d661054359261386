"""Simulated users for the verdict benchmark, and each arm's estimate at every hourly look.

A user makes 1 + lognormal(1.5, 1.6) requests, each an exponential delay (mean 7/3 days) after their arrival. Users
arrive evenly over 28 days. Each votes with a propensity from Beta(0.5, 9.5), and has a rate of their own from a Beta
with intra-user correlation 0.2.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from statistics import NormalDist

import numpy as np

from benchmarks.verdicts_cumulative import accumulate

HOURS = 28 * 24
DELAY_HOURS = 56
CORRELATION = 0.2
MOST_REQUESTS = 3000
HEAVY_REQUESTS = 20


@dataclass(frozen=True)
class Traffic:
    votes: bool = True
    """Otherwise every request has a value."""
    tail: float = 1.6
    """The sigma of the requests' lognormal."""
    ramp: bool = False
    """5% of users are enrolled for a week, 25% for the next, and then all."""

    @cached_property
    def enrolled(self):
        """The share of all users who have arrived by each hour, from 0."""
        pace = np.repeat([0.05, 0.25, 1, 1] if self.ramp else [1, 1, 1, 1], HOURS // 4)
        return np.concatenate(([0.0], np.cumsum(pace) / pace.sum()))

    @cached_property
    def chances(self):
        """Of a user having 0, 1, 2... observations. Drawing from this spares a draw for each user who never votes."""
        above = [1 - NormalDist(1.5, self.tail).cdf(math.log(count)) for count in range(1, MOST_REQUESTS)]
        requests = -np.diff([1.0, 1.0, *above, 0.0])
        if not self.votes:
            return requests
        log_gamma = np.vectorize(math.lgamma)
        steps = np.arange(MOST_REQUESTS + 1)
        for_votes, for_rest = (log_gamma(steps + shape) - log_gamma(steps + 1) for shape in (0.5, 9.5))
        scale = log_gamma(steps + 1) - log_gamma(steps + 10) + math.lgamma(10) - math.lgamma(0.5) - math.lgamma(9.5)
        chances = np.zeros(len(steps))
        for count in steps:
            # Beta-binomial.
            chances[: count + 1] += requests[count] * np.exp(
                scale[count] + for_votes[: count + 1] + for_rest[count::-1]
            )
        return chances / chances.sum()

    def observations(self, rng, users):
        """Each observation's user and hour, in order for each user; and each user's lifetime count."""
        counts = np.repeat(np.arange(1, len(self.chances)), rng.multinomial(users, self.chances)[1:])
        arrivals = np.interp(rng.random(len(counts)), self.enrolled[:: HOURS // 4], np.linspace(0, HOURS, 5))
        owners, ends = np.repeat(np.arange(len(counts)), counts), np.cumsum(counts)
        # Sorted exponentials are sums of scaled ones (Rényi 1953), which spares a sort.
        gaps = rng.standard_exponential(len(owners)) / (ends[owners] - np.arange(len(owners)))
        delays = np.concatenate(([0.0], np.cumsum(gaps)))
        hours = (arrivals - DELAY_HOURS * delays[ends - counts])[owners] + DELAY_HOURS * delays[1:]
        inside = hours < HOURS
        return owners[inside], hours[inside].astype(np.intp), counts


@dataclass(frozen=True)
class Rate:
    mean: float
    heavy_mean: float | None = None
    """For users with over HEAVY_REQUESTS observations."""

    def values(self, rng, owners, counts):
        mean = self.mean if self.heavy_mean is None else np.where(counts > HEAVY_REQUESTS, self.heavy_mean, self.mean)
        strength = 1 / CORRELATION - 1
        own = rng.beta(mean * strength, (1 - mean) * strength, len(counts))
        return (rng.random(len(owners)) < own[owners]).astype(np.float64)


@dataclass(frozen=True)
class Latency:
    """Lognormal for each user and each request, and one request in 200 hangs for a Pareto time."""

    def values(self, rng, owners, counts):
        seconds = np.exp(rng.normal(0, 0.6, len(counts))[owners] + rng.normal(0, 1.0, len(owners)))
        hung = np.flatnonzero(rng.random(len(owners)) < 0.005)
        seconds[hung] += 20 * (1 + rng.pareto(1.8, len(hung)))
        return seconds


def arm_sums(rng, traffic, source, users, rhos):
    """The running sums of one arm under each weighting, by the code that `analyze` replays with."""
    owners, hours, counts = traffic.observations(rng, users)
    values = source.values(rng, owners, counts)
    return np.stack([accumulate(owners, values, hours, HOURS, rho).sums for rho in rhos])
