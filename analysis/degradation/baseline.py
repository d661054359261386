"""Learns what is normal for one series: the loss to expect at each time and in each segment, and its tolerance."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from splitvane.analysis.degradation.series import SESSION_SECONDS, USER_ICC, Series
from splitvane.arrays import Floats, Integers
from splitvane.clock import DAY, HOUR

BIN = 4 * HOUR
# A cell is a segment, a kind of day (weekday or weekend) and a bin of the day, all in UTC.
_CELLS = (2, 6)
_SEGMENT, _KIND_OF_DAY, _BIN_OF_DAY = range(3)

DROPS = np.array([0.05, 0.15])
"""The sizes of drop that the CUSUM tests are tuned for. The first is the smallest that is found quickly."""
LEAST_TOLERANCE = 0.01
_FIRST_DAY_TOLERANCE = 0.03
_NORMAL_SDS = 2.5
"""How many standard deviations of the daily means are normal."""
_UNSEEN_HOURS_TOLERANCE = 0.03
_LEAST_VARIANCE = 0.01
"""A series that has never failed has no variance. Without this floor, its first failure would fire the alert."""
_LEAST_SPREAD = 0.65
"""The least variance of a continuous score, as a share of that of a rate with the same mean."""
# The weight at which a cell's own level counts for half.
_CYCLE_PRIOR, _SEGMENT_PRIOR = 300, 30
# Calibrated by benchmarks/degradation.py, not proven.
_FALSE_ALARMS = 0.05
_SESSION_TAILS = 4
"""False alarms come from the rare, very long session, so the average correlation is multiplied by this."""
_ANONYMOUS_PRIOR = 1000
"""The least weight at which what was learned of traffic with no user counts for half, against a design effect of 2."""
_SURGE = 1.5
"""Times the busiest day that was learned from. The margin for a surge begins here."""
RISE_DAYS = (7, 14)
"""A rise becomes the new normal once it is proven over one of these numbers of days."""
_LEAST_RISE, _RISE_Z = 0.02, 3.3


def cells(series: Series) -> Integers:
    bins = (series.times / BIN).astype(np.int64)
    days = bins // _CELLS[1]
    weekend = (days + 3) % 7 >= 5  # The epoch began on a Thursday.
    found: Integers = (series.strata * _CELLS[0] + weekend) * _CELLS[1] + bins - days * _CELLS[1]
    return found


class AnonymousSums(NamedTuple):
    """Of observations with no user. One person's session shows as a correlation between those of one half hour."""

    weight: float = 0.0
    pairs: float = 0.0
    """The weight of the ordered pairs that share a half hour, but not a task."""
    products: float = 0.0
    """The sum, over those pairs, of one's deviation times the other's."""

    @classmethod
    def of(cls, series: Series, weights: Floats, deviations: Floats) -> Self:
        windows = np.unique(series.times // SESSION_SECONDS, return_inverse=True)[1]
        tasks = np.unique(series.units, return_inverse=True)[1]
        tasks = np.unique(tasks * len(series) + windows, return_inverse=True)[1]
        pairs, products = (
            float((np.bincount(windows, each) ** 2).sum() - (np.bincount(tasks, each) ** 2).sum())
            for each in (weights, weights * deviations)
        )
        return cls(float(weights.sum()), pairs, products)


@dataclass(frozen=True)
class DailySums:
    """The weighted sums of up to 24 hours. It holds nothing about any single user."""

    start: float
    weights: Floats
    losses: Floats
    """These two are by cell."""
    values: float
    variance: float
    user_variance: float
    """The variance clustered by user. It is the larger one where a user's observations are correlated."""
    anonymous: AnonymousSums

    @classmethod
    def of(cls, start: float, series: Series, weights: Floats, losses: Floats, strata: int) -> Self:
        shape, places = (strata, *_CELLS), cells(series)

        def by_cell(amounts: Floats) -> Floats:
            return np.bincount(places, amounts, math.prod(shape)).astype(float).reshape(shape)

        total = weights.sum()
        deviations = losses - (weights * losses).sum() / total
        by_user = np.bincount(np.unique(series.units, return_inverse=True)[1], weights * deviations)
        cell_weights, cell_losses = by_cell(weights), by_cell(weights * losses)
        anonymous = AnonymousSums()
        if (unnamed := series.units < 0).any():
            unexplained = losses - _expected(cell_weights, cell_losses, weekly=False).ravel()[places]
            anonymous = AnonymousSums.of(series[unnamed], weights[unnamed], unexplained[unnamed])
        return cls(
            start,
            cell_weights,
            cell_losses,
            values=float((weights * series.values).sum()),
            variance=float((weights * deviations**2).sum() / total),
            user_variance=float((by_user**2).sum() / total),
            anonymous=anonymous,
        )

    @property
    def end(self) -> float:
        return self.start + DAY

    @property
    def weight(self) -> float:
        return float(self.weights.sum())


@dataclass(frozen=True)
class Baseline:
    level: float
    """In the metric's own units. The rest are losses."""
    weight: float
    tolerance: float
    variance: float
    expected: Floats
    """By cell, the mean loss."""
    limits: Floats
    """By cell, the highest mean loss that is normal."""
    bet_fractions: Floats
    """For each of `DROPS` and each cell, the factor b in the test's step ln(1 + b (loss - limit))."""
    recovery_limits: Floats
    recovery_bet_fractions: Floats
    threshold: float
    busiest_day: float
    """Its weight. It is infinite until there are three days to go by."""
    anonymous_icc: float
    """The correlation to allow for between observations that name no user and are close in time."""

    @classmethod
    def learned(cls, days: Sequence[DailySums]) -> Self:
        weights, losses = np.array([day.weights for day in days]), np.array([day.losses for day in days])
        total, weekly = float(weights.sum()), len(days) >= 7
        mean, expected = float(losses.sum()) / total, _expected(weights.sum(0), losses.sum(0), weekly)
        plain, variance = _variances(days, mean)
        anonymous_excess, anonymous_icc = _anonymous_clustering(days, plain)

        # A day with only a few observations counts as a fraction of a day.
        whole_days = total / max(day.weight for day in days)
        daily_sd = _daily_sd(weights, losses - weights * expected, days[0].start, variance, 1 + weekly)
        daily_margin = max(LEAST_TOLERANCE, _NORMAL_SDS * daily_sd, _FIRST_DAY_TOLERANCE / math.sqrt(whole_days))
        # Allow for the baseline's own sampling error, and for more of it where the history is very short.
        std_error = math.sqrt(2 * variance * (1 + 2 * anonymous_excess) / total)
        se_margin = max(0.75 * std_error, 1.5 * (std_error - 0.01))
        # A test gains evidence only on drops of over half the size that it is tuned for. That no longer holds when it
        # is tuned for a greater variance than single values have, so the limit is raised to make up for it.
        slack = DROPS[0] / 2 * (1 - plain / variance) if variance > _LEAST_VARIANCE else 0.0
        unseen = _UNSEEN_HOURS_TOLERANCE * (weights.sum((0, 1, 2)) == 0) * (not weekly)
        normal = (expected + slack + unseen).ravel()
        limits = normal + math.hypot(se_margin, daily_margin)

        variance = max(variance, _LEAST_VARIANCE)
        tests_a_month = 30 * total / len(days) * DROPS[0] ** 2 / (2 * variance)
        threshold = math.log(max(tests_a_month, 10) / _FALSE_ALARMS)
        # Where failure is likelier, as in a hard segment, losses vary more.
        spread = np.maximum(1, (expected * (1 - expected)).ravel() / max(mean * (1 - mean), _LEAST_VARIANCE))
        bet_fractions = np.minimum(DROPS[:, None] / (variance * spread), 0.9 / limits.max())
        return cls(
            level=sum(day.values for day in days) / total,
            weight=total,
            tolerance=math.hypot(se_margin, daily_margin) + slack,
            variance=variance,
            expected=expected.ravel(),
            limits=limits,
            # Capped, so that one user who rates everything badly cannot reach the threshold, even across two days.
            bet_fractions=np.minimum(bet_fractions, math.expm1(threshold * USER_ICC / 2.2)),
            # Held to half the daily margin, so that a good day in the middle of an incident does not end it.
            recovery_limits=normal + math.hypot(se_margin, max(LEAST_TOLERANCE, daily_margin / 2)),
            recovery_bet_fractions=bet_fractions[:1],
            threshold=threshold,
            busiest_day=max(day.weight for day in days) if len(days) >= 3 else math.inf,
            anonymous_icc=_SESSION_TAILS * anonymous_icc,
        )

    def surge_margins(self, daily_weights: Floats) -> Floats:
        """What to add to the limits when a day grows far busier than any that was learned from.

        A few early users are a poor sample of the many who come with a launch, and the volume would prove the error.
        """
        surge = np.clip(daily_weights / self.busiest_day - _SURGE, 0, 1)
        margins: Floats = 2.5 * math.sqrt(2 * self.variance / self.weight) * surge
        return margins

    def has_risen(self, days: Sequence[DailySums]) -> bool:
        """Whether these days were significantly better than the baseline, and at their start, middle and end alike."""
        weights = np.array([day.weight for day in days])
        gains = np.array([day.weights.ravel() @ self.expected - day.losses.sum() for day in days])
        gain = gains.sum() / weights.sum()
        if gain < _LEAST_RISE:
            return False
        # The larger of the sampling variance, doubled for users who return, and the one that the daily means show.
        scatter = ((gains - gain * weights) ** 2).sum() / weights.sum() ** 2 * len(days) / (len(days) - 1)
        variance = max(2 * self.variance / weights.sum(), scatter) + self.variance / self.weight
        thirds = [0, len(days) // 3, len(days) - len(days) // 3]
        lasting = np.add.reduceat(gains, thirds) >= np.add.reduceat(weights, thirds) * gain / 2
        return bool(gain > _RISE_Z * math.sqrt(variance) and lasting.all())


def _variances(days: Sequence[DailySums], mean: float) -> tuple[float, float]:
    """The variance of single losses, and the one to tune the tests for, which allows for correlation within users."""
    parts = [(day.variance, day.user_variance, (day.losses.sum() / day.weight - mean) ** 2) for day in days]
    within, by_user, between = map(float, np.average(parts, axis=0, weights=[day.weight for day in days]))
    return within + between, max(max(within, by_user) + between, _LEAST_SPREAD * mean * (1 - mean))


def _anonymous_clustering(days: Sequence[DailySums], variance: float) -> tuple[float, float]:
    """What observations with no user add to the design effect, and the correlation of two in one half hour."""
    weight, pairs, products = map(float, np.sum([day.anonymous for day in days], axis=0))
    neighbours = pairs / weight if weight else 0.0
    # However busy a day is, its 48 half hours give only a rough estimate.
    prior = max(_ANONYMOUS_PRIOR, min(weight, neighbours * DAY / SESSION_SECONDS))
    excess = max(0.0, (products / max(variance, _LEAST_VARIANCE) + prior) / (weight + prior))
    return excess * weight / sum(day.weight for day in days), excess / max(neighbours, 1)


def _expected(weights: Floats, losses: Floats, weekly: bool) -> Floats:
    """The overall loss, plus a shrunken effect for the segment, the time of day and the kind of day."""
    expected = np.full(weights.shape, losses.sum() / weights.sum())
    priors = {_SEGMENT: _SEGMENT_PRIOR, _BIN_OF_DAY: _CYCLE_PRIOR} | ({_KIND_OF_DAY: _CYCLE_PRIOR} if weekly else {})
    for side, prior in priors.items():
        others = tuple(axis for axis in range(weights.ndim) if axis != side)
        unexplained = (losses - weights * expected).sum(others, keepdims=True)
        expected += unexplained / (weights.sum(others, keepdims=True) + prior)
    return expected.clip(min=0.0)


def _daily_sd(weights: Floats, unexplained: Floats, start: float, variance: float, levels: int) -> float:
    """The standard deviation of the daily means, beyond sampling error with a design effect of 3.

    Where a day starts changes the estimate, so each of the six starts is tried, and the largest is taken.
    """
    days = len(weights)
    if days <= levels:
        return 0.0
    in_order = np.roll(np.stack([weights, unexplained]).sum((2, 3)), -int(start // BIN), axis=2).reshape(2, -1)
    shifted = np.stack([np.roll(in_order, shift, axis=1) for shift in range(_CELLS[1])], axis=1)
    daily_weights, daily_losses = shifted.reshape(2, _CELLS[1], days, -1).sum(3)
    scatter = (daily_losses**2 / np.maximum(daily_weights, 1)).sum(1).max() / (days - levels)
    return math.sqrt(max(0.0, scatter - 3 * variance) * days / weights.sum())
