"""Per-user estimates of a metric, and of the difference between two arms.

Users are randomised, so the user is the unit. One with n observations weighs n / (1 + rho (n - 1)), the inverse of
their mean's variance when one user's observations correlate by rho (Kish 1965, the design effect). Variances are
cluster-robust (Liang and Zeger 1986), so they hold whatever the true correlation is. Users are taken to be independent.
"""

import math
from typing import Self

import msgspec
import numpy as np
from numpy.typing import ArrayLike

from splitvane.analysis.metrics import Metric
from splitvane.arrays import Floats

RHO = 0.2
MIN_USERS = 30
MIN_EVENTS = 5
_ROUNDING = 1e-12


class Groups:
    """Runs of consecutive users, each of which is summed by itself. One call then serves every arm and segment."""

    def __init__(self, ends: ArrayLike) -> None:
        self.ends = np.asarray(ends, np.intp)
        self.sizes = self.ends.copy()
        self.sizes[1:] -= self.ends[:-1]
        self._filled = self.sizes.nonzero()[0]
        self._starts = (self.ends - self.sizes)[self._filled]

    def sums(self, column: Floats) -> Floats:
        found = np.zeros(len(self.ends))
        found[self._filled] = np.add.reduceat(column, self._starts)
        return found


class Moments(msgspec.Struct, frozen=True):
    """Six sums over users, each with a weight w and a mean m. They are centred, so that large values keep precision."""

    users: int = 0
    weight: float = 0.0
    mean: float = 0.0
    weight_squared: float = 0.0
    tilt: float = 0.0
    """The sum of w² (m - mean)."""
    spread: float = 0.0
    """The sum of w² (m - mean)²."""

    @classmethod
    def of(cls, counts: Floats, sums: Floats, rho: float) -> Self:
        return cls.by_group(counts, sums, rho, Groups([len(counts)]))[0]

    @classmethod
    def by_group(cls, counts: Floats, sums: Floats, rho: float, groups: Groups) -> list[Self]:
        present = np.flatnonzero(counts > 0)
        if len(present) < len(counts):
            counts, sums, groups = counts[present], sums[present], Groups(present.searchsorted(groups.ends))
        weight, means = weights(counts, rho), sums / counts
        total = groups.sums(weight)
        mean = groups.sums(weight * means) / np.where(total, total, 1)
        residuals = weight * (means - mean.repeat(groups.sizes))
        second = map(groups.sums, (weight * weight, weight * residuals, residuals * residuals))
        return list(map(cls, *(each.tolist() for each in (groups.sizes, total, mean, *second))))

    @property
    def variance(self) -> float:
        """Of `mean`. It is 0 where all users agree, or there is only one."""
        if self.users < 2:
            return 0.0
        variance = self.users / (self.users - 1) * self.spread / (self.weight * self.weight)
        return variance if math.sqrt(max(variance, 0.0)) > _ROUNDING * abs(self.mean) else 0.0

    @property
    def effective_users(self) -> float:
        """How many users of equal weight would say as much."""
        return self.weight * self.weight / self.weight_squared if self.users else 0.0

    def __add__(self, other: "Moments") -> "Moments":
        """Two sets of users taken as one."""
        if not (self.users and other.users):
            return self if self.users else other
        weight = self.weight + other.weight
        mean = self.mean + (other.mean - self.mean) * other.weight / weight
        tilt = spread = 0.0
        for part in (self, other):
            shift = part.mean - mean
            tilt += part.tilt + shift * part.weight_squared
            spread += part.spread + shift * (2 * part.tilt + shift * part.weight_squared)
        return Moments(self.users + other.users, weight, mean, self.weight_squared + other.weight_squared, tilt, spread)


class Summary(msgspec.Struct, frozen=True):
    """All that a comparison needs to know of one metric in one arm. Every field adds up over users."""

    values: Moments = Moments()
    covered: Moments = Moments()
    """Of each user's share of targets that have a value."""
    count: float = 0.0
    total: float = 0.0
    targets: float = 0.0
    unscored: int = 0
    calls: int = 0
    """For a metric that is summed over a task's calls: those that have a value."""

    @property
    def coverage(self) -> float | None:
        return self.count / self.targets if self.targets else None

    @property
    def raw_mean(self) -> float | None:
        return self.total / self.count if self.count else None


class Contrast(msgspec.Struct, frozen=True):
    """A challenger against control, on one metric."""

    control: Moments
    challenger: Moments
    difference: float
    variance: float
    readiness: float
    """How much there is of the data that the difference needs to be near normal, from 0 to 1."""

    @property
    def ready(self) -> bool:
        return self.readiness >= 1

    @property
    def std_error(self) -> float:
        return math.sqrt(self.variance)

    @property
    def users(self) -> int:
        """In the smaller arm."""
        return min(self.control.users, self.challenger.users)

    @property
    def weight(self) -> float:
        """What each of two equal arms would weigh that said as much."""
        return 2 / (1 / self.control.weight + 1 / self.challenger.weight) if self.users else 0.0

    @property
    def z(self) -> float:
        """The difference in standard errors, or 0 while it is not ready."""
        return self.difference / self.std_error if self.ready else 0.0


def weights(counts: Floats, rho: float) -> Floats:
    return np.asarray(counts / (1 + rho * (np.maximum(counts, 1) - 1)))


def summarise(
    counts: ArrayLike, sums: ArrayLike, targets: ArrayLike | None = None, *, rho: float = RHO, unscored: int = 0
) -> Summary:
    """One metric in one arm, from arrays with an entry for each user.

    `counts` and `sums` are of the user's values. `targets` is how many values they could have had, and by default is
    how many they have. A user with no values counts towards coverage alone.
    """
    counts = np.asarray(counts, np.float64)
    (summary,) = summarise_groups(counts, np.asarray(sums, np.float64), targets, rho, Groups([len(counts)]))
    return msgspec.structs.replace(summary, unscored=unscored)


def summarise_groups(
    counts: Floats, sums: Floats, targets: ArrayLike | None, rho: float, groups: Groups
) -> list[Summary]:
    possible = counts if targets is None else np.maximum(np.asarray(targets, np.float64), counts)
    moments = Moments.by_group(counts, sums, rho, groups), Moments.by_group(possible, counts, rho, groups)
    totals = (groups.sums(each).tolist() for each in (counts, sums * (counts > 0), possible))
    return list(map(Summary, *moments, *totals))


def contrast(metric: Metric, control: Moments, challenger: Moments) -> Contrast:
    """The variance is the larger of the arms' own and the pooled one.

    An arm that has not yet met a rare event understates its own variance, most of all when it is the smaller arm.
    """
    if not (control.users and challenger.users):
        return Contrast(control, challenger, 0.0, 0.0, 0.0)
    both = control + challenger
    pooled = both.variance * both.weight * (1 / control.weight + 1 / challenger.weight)
    variance = max(control.variance + challenger.variance, pooled)
    if not variance:
        return Contrast(control, challenger, 0.0, 0.0, 0.0)
    readiness = min(control.users / MIN_USERS, challenger.users / MIN_USERS, float(math.isfinite(variance)))
    if metric.in_range(both.mean):
        rate = metric.scaled(both.mean)
        readiness = min(readiness, min(rate, 1 - rate) * min(control.weight, challenger.weight) / MIN_EVENTS)
    return Contrast(control, challenger, challenger.mean - control.mean, variance, readiness)


def in_units(metric: Metric, margin: float, pair: Contrast) -> float:
    """A margin or `mde` in the metric's own units. For a metric with no range it was given relative to control."""
    return margin if metric.bounds else margin * (abs(pair.control.mean) or abs(pair.challenger.mean))
