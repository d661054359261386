"""How many standard errors a difference must reach, however often it is looked at; and the sample-ratio check.

`information` is always (a difference of interest)² / variance. All of it assumes an estimate that is near normal.
"""

import math
from collections.abc import Sequence
from functools import cache
from statistics import NormalDist

POWER = 0.8
RATIO_CONCENTRATION = 1000
RATIO_EVIDENCE = 1000
# The price of continual looks over one look, and the share of alpha in each tail of the closing look. These and the
# next are set by simulation, so that all the boundaries together stay within alpha: see benchmarks/verdicts.py.
_INFLATION = 1.3
_CLOSING_TAIL = 0.13
# Where the boundary for large effects is lowest, as the weight of one arm, and the share of alpha in each tail there.
_EARLY_WEIGHT = 130
_EARLY_GAIN_TAIL = 0.006
_EARLY_LOSS_TAIL = 0.04


@cache
def z_above(tail: float) -> float:
    """The standard normal value that is exceeded with chance `tail`."""
    return -NormalDist().inv_cdf(tail)


def p_value(z: float) -> float:
    """Two-sided."""
    return math.erfc(abs(z) / math.sqrt(2))


def mixture(information: float, alpha: float) -> float:
    """The two-sided normal mixture boundary, which holds for ever (Howard et al. 2021, equation 14; Robbins 1970)."""
    information = min(max(information, 1e-12), 1e12)
    return math.sqrt((1 + 1 / information) * (math.log1p(information) - 2 * math.log(alpha)))


@cache
def mixture_information(alpha: float, power: float) -> float:
    """The information at which the difference of interest lies beyond `mixture` with chance `power`."""
    information = 10.0
    for _ in range(20):
        information = (mixture(information, alpha) + z_above(1 - power)) ** 2
    return information


def closing_information(alpha: float) -> float:
    """The information at which a goal with a range has its closing look."""
    return _INFLATION * (z_above(alpha / 2) + z_above(1 - POWER)) ** 2


def goal_boundary(information: float, alpha: float, *, closed: bool) -> float:
    """Wang and Tsiatis (1987) with shape 1/4, up to one closing look; then `mixture` on the tenth of alpha left."""
    if closed:
        return mixture(information, alpha / 10)
    progress = min(max(information / closing_information(alpha), 1e-12), 1)
    return z_above(_CLOSING_TAIL * alpha) / math.sqrt(math.sqrt(progress))


def large_effect_boundary(weight: float, alpha: float, *, loss: bool) -> float:
    """A second boundary for the goal, tuned for a third of a standard deviation, which `goal_boundary` finds late.

    It is lower for a loss than for a gain, as users suffer a loss for as long as it is not found.
    """
    lowest = z_above((_EARLY_LOSS_TAIL if loss else _EARLY_GAIN_TAIL) * alpha)
    return math.sqrt(lowest * lowest + 2 * math.log(weight / _EARLY_WEIGHT) ** 2)


def has_sample_ratio_mismatch(users: Sequence[int], shares: Sequence[float]) -> bool:
    """Whether arms of these sizes belie their planned shares (Lindon and Malek 2022, a Dirichlet-multinomial e-value).

    Over a whole run it is wrong with chance at most 1 / RATIO_EVIDENCE.
    """
    prior = RATIO_CONCENTRATION
    evidence = math.lgamma(prior) - math.lgamma(prior + sum(users))
    for count, share in zip(users, shares, strict=True):
        evidence += math.lgamma(prior * share + count) - math.lgamma(prior * share) - count * math.log(share)
    return evidence >= math.log(RATIO_EVIDENCE)
