"""One metric's observations in the order of their exchanges, the weight of each, and how a value becomes a loss."""

from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np

from splitvane.arrays import Floats, Integers, Mask

USER_ICC = 0.3
"""The assumed correlation of one user's observations within a day (ICC). Together they weigh at most 1 / USER_ICC."""
SESSION_SECONDS = 1800
"""Observations with no user that are this close in time may come from one person."""
SCALE_SAMPLE = 1000


@dataclass(frozen=True)
class Series:
    times: Floats
    """Of the exchanges that were rated."""
    units: Integers
    """Equal for the same user. Negative where no user was named, and then equal for the same task."""
    values: Floats
    strata: Integers
    """Which declared segment, from 1, or 0 for none."""
    reported: Floats
    """When each value arrived."""

    def __len__(self) -> int:
        return len(self.times)

    def __getitem__(self, chosen: slice | Integers | Mask) -> Self:
        return type(self)(*(column[chosen] for column in vars(self).values()))

    @classmethod
    def joined(cls, *parts: Self) -> Self:
        return cls(*map(np.concatenate, zip(*(vars(part).values() for part in parts), strict=True)))

    def since(self, time: float) -> Self:
        return self[int(self.times.searchsorted(time)) :]

    def before(self, time: float) -> Self:
        return self[: int(self.times.searchsorted(time))]

    def unstratified(self) -> Self:
        return replace(self, strata=np.zeros_like(self.strata))

    def recent_anonymous(self, weights: Floats) -> Floats:
        """For each observation with no user, the weight of such ones in the `SESSION_SECONDS` before it. Else 0."""
        if not (anonymous := self.units < 0).any():
            return np.zeros(len(self))
        before = np.r_[0.0, (weights * anonymous).cumsum()]
        recent: Floats = (before[:-1] - before[self.times.searchsorted(self.times - SESSION_SECONDS)]) * anonymous
        return recent

    def weights(self) -> Floats:
        """What each observation adds to its user's effective count, n / (1 + ICC (n - 1)) (Kish's design effect)."""
        order = self.units.argsort(kind="stable")
        grouped, places = self.units[order], np.arange(len(self))
        first = np.ones(len(self), bool)
        first[1:] = grouped[1:] != grouped[:-1]
        earlier = np.empty(len(self))
        earlier[order] = places - np.maximum.accumulate(places * first)
        return (1 - USER_ICC) / ((1 + earlier * USER_ICC) * (1 + (earlier - 1) * USER_ICC))


@dataclass(frozen=True)
class LossScale:
    """Turns values into losses from 0, the best, to 1, the worst."""

    low: float = 0.0
    high: float = 1.0
    better: Literal["higher", "lower"] = "higher"

    @classmethod
    def inferred(cls, values: Floats, better: Literal["higher", "lower"]) -> Self:
        """For a metric with no stated range, from its earliest values: a rate, or else the span of 98% of them."""
        sample = values[:SCALE_SAMPLE]
        if not len(sample) or (sample.min() >= 0 and sample.max() <= 1):
            return cls(0.0, 1.0, better)
        low, high = map(float, np.quantile(sample, [0.01, 0.99], method="nearest"))
        # Where most values are at the worst end seen so far, there must be room beyond it for things to get worse.
        typical = float(np.median(sample))
        room = high - low or abs(typical) or 1.0
        if better == "higher":
            return cls(min(low, typical - room / 2), high, better)
        return cls(low, max(high, typical + room / 2), better)

    @property
    def span(self) -> float:
        return self.high - self.low

    def losses(self, values: Floats) -> Floats:
        distance = self.high - values if self.better == "higher" else values - self.low
        return np.clip(distance / self.span, 0.0, 1.0)
