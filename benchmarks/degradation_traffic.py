"""Simulated traffic for the degradation detector: a few heavy users, hard sessions, and daily and weekly cycles."""

from dataclasses import dataclass, replace

import numpy as np

from splitvane.analysis.degradation.series import Series
from splitvane.arrays import Floats
from splitvane.clock import DAY, HOUR

MONDAY = 1_799_625_600.0
_SESSION_MEAN = 2.99


@dataclass(frozen=True)
class Traffic:
    daily: int
    """Observations a day, from twice as many users."""
    failure: float = 0.16
    daily_sd: float = 0.005
    """The standard deviation of each day's own level."""
    hard_share: float = 0.0
    """The share of sessions in a segment that fails three times as often as the rest."""
    continuous: bool = False
    """Scores spread around each chance of success, in place of 0 and 1."""
    office_hours: bool = False
    """Nine in ten sessions begin between 8:00 and 18:00, and a weekend day has a fifth of a weekday's."""
    anonymous: bool = False
    """No request names its user or its task."""

    def sample(self, days: float, rng: np.random.Generator) -> Series:
        """From a random hour of the week. Weekends are an eighth worse, which is 2 points at 84%."""
        start, users = MONDAY + 3600 * rng.integers(7 * 24), 2 * self.daily
        activity = rng.lognormal(0, 1.6, users).cumsum()
        proneness = np.minimum(rng.gamma(2, 0.5, users), 3.5)

        sessions = int(days * self.daily / _SESSION_MEAN)
        owners = activity.searchsorted(rng.random(sessions) * activity[-1])
        began = np.sort(start + rng.random(sessions) * days * DAY)
        if self.office_hours:
            hours = np.arange(start, start + days * DAY, HOUR) - MONDAY
            busy = np.where(abs(hours % DAY / HOUR - 12.5) < 5, 12.6, 1) * np.where(hours / DAY % 7 >= 5, 0.2, 1)
            began = np.interp(
                began - start, np.r_[0, busy.cumsum()] / busy.sum() * days * DAY, np.r_[hours, hours[-1] + HOUR]
            )
            began += MONDAY
        hard = rng.random(sessions) < self.hard_share
        day = (began - MONDAY) / DAY
        weekend = day % 7 >= 5
        base = self.failure * (1 + np.sin(2 * np.pi * day) / 4 + (weekend - 2 / 7) / 8)
        base += rng.normal(0, self.daily_sd, int(days) + 9)[day.astype(int)]
        difficulty = (0.3 + 0.7 * rng.gamma(2, 0.5, sessions)) * (1 + 2 * hard) / (1 + 2 * self.hard_share)
        chance = np.clip(base * proneness[owners] * difficulty, 0, 1)

        session = np.repeat(np.arange(sessions), 1 + rng.lognormal(0.3, 1.1, sessions).astype(int))
        times = began[session] + rng.random(len(session)) * 600
        order = times.argsort(kind="stable")
        session = session[order]
        values = self._values(chance[session], rng)
        units = -1 - np.arange(len(session)) if self.anonymous else owners[session]
        return Series(times[order], units, values, hard[session].astype(np.int64), times[order])

    def _values(self, chances: Floats, rng: np.random.Generator) -> Floats:
        if self.continuous:
            return 1 - rng.beta(8 * chances + 0.01, 8 * (1 - chances) + 0.01)
        return (rng.random(len(chances)) >= chances).astype(float)


def degraded(series: Series, onset: float, share: float, rng: np.random.Generator, *, evenly: bool = False) -> Series:
    """From `onset`, `share` of the successes fail or, `evenly`, every score loses that share."""
    kept = 1 - share if evenly else rng.random(len(series)) >= share
    return replace(series, values=np.where(series.times >= onset, series.values * kept, series.values))
