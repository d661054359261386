"""How long outcomes take to arrive, learnt from those that have, so that arms are compared at like ages.

An arm whose successes are reported later looks worse for as long as young tasks count. So where the arms' delays
differ, only tasks older than the slowest 99th percentile count, over every arm, and over high and low values apart.
"""

import math
from collections.abc import Collection, Mapping
from itertools import combinations

import msgspec
import numpy as np

from splitvane.arrays import Floats

PROMPT_SECONDS = 300
"""A delay up to this long is taken for none."""
_QUANTILE = 0.99
_MIN_REPORTS = 10
_DELAY_Z = 2.0
# No delay can be seen that is longer than the run, so one is trusted only once the run is this many times as long; and
# longer still while an arm has next to no values of a kind that come late in another.
_AGE_PER_WAIT = 1.5
_AGE_PER_UNSEEN_WAIT = 4
_FEW_REPORTS = 30

Delays = tuple[Floats, Floats]
"""Delays in seconds, in ascending order, and how many values came after each."""


class Arrival(msgspec.Struct, frozen=True):
    wait_seconds: float = 0.0
    """How old a target must be to count."""
    known: bool = True
    """Otherwise values are still coming for the run's oldest targets. All are then shown, and decide nothing."""

    @property
    def late(self) -> bool:
        return bool(self.wait_seconds) or not self.known


def learn_arrival(delays: Mapping[tuple[str, bool], Delays], arms: Collection[str], age_seconds: float) -> Arrival:
    """`delays` is by arm, and by whether the value is in the upper half of its range."""
    waits = {group: _wait(*each) for group, each in delays.items() if each[1].sum() >= _MIN_REPORTS}
    late = {group: wait for group, wait in waits.items() if wait > PROMPT_SECONDS}
    for (own, high), wait in late.items():
        seen_in_all = all((arm, high) in waits for arm in arms)
        # The tail of a few delays falls short of the true one.
        for_few = min(_AGE_PER_WAIT * (1 + _FEW_REPORTS / delays[own, high][1].sum()), _AGE_PER_UNSEEN_WAIT)
        if age_seconds < wait * (for_few if seen_in_all else _AGE_PER_UNSEEN_WAIT):
            return Arrival(known=False)
    for high in {high for _, high in late}:
        if not all((arm, high) in waits for arm in arms) or _differ([delays[arm, high] for arm in arms]):
            return Arrival(max(late.values()))
    return Arrival()


def run_age(now: float, first_at: float, mean_at: float) -> float:
    """For `learn_arrival`. After a ramp most targets are far younger than the run, and it is they that count."""
    return min(now - first_at, 2 * (now - mean_at))


def _differ(arms: list[Delays]) -> bool:
    """Whether two arms' mean delays differ. Young tasks bias a comparison in proportion to that difference.

    One that goes unseen here is worth at most about a third of the goal's standard error.
    """
    means = [np.average(delays, weights=counts) for delays, counts in arms]
    variances = [
        counts @ (delays - mean) ** 2 / counts.sum() ** 2 for (delays, counts), mean in zip(arms, means, strict=True)
    ]
    return any(
        abs(means[one] - means[other]) > _DELAY_Z * math.sqrt(variances[one] + variances[other]) + 1
        for one, other in combinations(range(len(arms)), 2)
    )


def _wait(delays: Floats, counts: Floats) -> float:
    # Two stragglers say nothing about an arm.
    seen = np.cumsum(counts)
    minutes = max(delays[np.searchsorted(seen, min(_QUANTILE * seen[-1], seen[-1] - 2))] / 60, 1)
    # Rounded up to the steps in which the store counts delays, so that a table gets the live report's wait.
    return 60 * math.exp2(math.ceil(8 * math.log2(minutes) - 1e-9) / 8)
