"""Gathers the evidence that one series has dropped, and then that it has recovered.

It is a CUSUM (Page, 1954) of bets against the baseline: a loss x with weight w adds w ln(1 + stake (x - limit)), which
tends downwards whatever the distribution of x in 0..1, so long as its mean is within the limit. A detector is a pure
function of its series, and holds sums only.
"""

import copy
import math
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from splitvane.analysis.degradation.baseline import BIN, DROPS, Baseline, DailySums, cells
from splitvane.analysis.degradation.series import Floats, LossScale, Series
from splitvane.clock import DAY

LEARNING_DAYS = 14
LEAST_WEIGHT = 150
"""The history that it needs before it can alert, where a user's first observation of a day weighs 1."""
_LEAST_OVERNIGHT_WEIGHT = 50
"""Whole days need less: to wait for more would be to learn from the next day, and from any fall in it."""
_FROZEN_WEIGHT = 1000
_LAG_DAYS = 2
_LEAST_USERS = 3
_THIN_DAILY_WEIGHT = 5
"""Below this, a day may never see several users."""
_HISTORY_DAYS = 60


class Mark(NamedTuple):
    """A place in a series, with the running sums up to there."""

    time: float = 0.0
    weight: float = 0.0
    values: float = 0.0


class DailyMean(NamedTuple):
    start: float
    observations: int
    mean: float


@dataclass(frozen=True)
class Incident:
    baseline: float
    onset: Mark
    peak: Mark
    """Where the evidence was last at its highest."""
    fired_at: float
    resolved_at: float | None = None

    @property
    def level(self) -> float:
        return (self.peak.values - self.onset.values) / (self.peak.weight - self.onset.weight)


@dataclass(frozen=True)
class _Stretch:
    """Observations of one day, with all that is derived from them."""

    series: Series
    weights: Floats
    losses: Floats

    def __getitem__(self, chosen: slice) -> "_Stretch":
        return _Stretch(self.series[chosen], self.weights[chosen], self.losses[chosen])

    def mark(self, start: Mark, taken: int) -> Mark:
        """The place after the first `taken` observations."""
        weights, times = self.weights[:taken], self.series.times
        return Mark(
            float(times[min(taken, len(times) - 1)]),
            start.weight + float(weights.sum()),
            start.values + float((weights * self.series.values[:taken]).sum()),
        )

    def steps(self, stakes: Floats, limits: Floats) -> Floats:
        places = cells(self.series)
        return self.weights * np.log1p(stakes.take(places, axis=1) * (self.losses - limits[places]))


def _walk(starts: Floats, steps: Floats) -> Floats:
    """S = max(0, S + step) along each row, from its start, which is the result's first column."""
    totals = np.concatenate([starts[:, None], steps], axis=1).cumsum(axis=1)
    walked: Floats = totals - np.minimum(np.minimum.accumulate(totals, axis=1), 0.0)
    return walked


class Detector:
    """Its fields are replaced and never changed in place, so a shallow copy is a checkpoint."""

    def __init__(self, scale: LossScale, strata: int = 1, *, among: int = 1, quiet_until: float = -math.inf) -> None:
        """One `among` many needs more evidence. What comes before `quiet_until` is learned from, and not judged."""
        self.scale, self.among = scale, among
        self._strata, self._quiet_until = strata, quiet_until
        self.baseline: Baseline | None = None
        self.days_learned = 0
        self.firing: Incident | None = None
        self.resolved: tuple[Incident, ...] = ()
        self.history: tuple[DailyMean, ...] = ()
        self._days: tuple[DailySums, ...] = ()
        self._until = -math.inf
        self._end = Mark()
        self._evidence = np.zeros(len(DROPS))
        self._onsets = (Mark(),) * len(DROPS)
        self._recovery = np.zeros(1)

    @property
    def frozen(self) -> bool:
        return self.days_learned >= LEARNING_DAYS and bool(self.baseline and self.baseline.weight >= _FROZEN_WEIGHT)

    @property
    def incidents(self) -> tuple[Incident, ...]:
        return (*self.resolved, self.firing) if self.firing else self.resolved

    @property
    def evidence(self) -> float:
        """Of a drop, from 0 to 1."""
        if not self.baseline:
            return 0.0
        if self.firing:
            return 1 - float(self._recovery[0]) / self.baseline.threshold
        return min(1.0, float(self._evidence.max()) / self._threshold(self.baseline))

    @property
    def _calm(self) -> bool:
        """Learning waits while a fall may be under way, or the fall would become the normal."""
        return not self.firing and self.evidence < 1 / 3

    def _threshold(self, baseline: Baseline) -> float:
        return baseline.threshold + math.log(self.among)

    def replay(self, series: Series, settled_before: float = -math.inf) -> Self:
        """A detector that has seen all of `series`.

        This one keeps only the days that ended by `settled_before`, so that next time the rest may have changed. Its
        days run from the bin of its first observation, and it skips what it has already kept.
        """
        latest, series = self, series.since(self._until)
        while len(series):
            first = float(series.times[0])
            start = first - (first % BIN if latest._until == -math.inf else (first - latest._until) % DAY)
            if latest is self and start + DAY > settled_before:
                latest = copy.copy(self)
            latest._live_through(start, series.before(start + DAY))
            series = series.since(start + DAY)
        return latest

    def _live_through(self, start: float, series: Series) -> None:
        today = _Stretch(series, series.weights(), self.scale.losses(series.values))
        began, incidents = self._end, len(self.resolved)
        cuts = self._learn_overnight(today) if self._calm and not self.frozen else []
        for since, until in zip([0, *cuts], [*cuts, len(series)], strict=True):
            if since and self._calm:
                self.baseline = Baseline.learned([*self._days, self._summary(start, today[:since])])
            self._judge(today[since:until])
        if not (self.frozen or self.firing or len(self.resolved) > incidents):
            self._days += (self._summary(start, today),)
        mean = (self._end.values - began.values) / (self._end.weight - began.weight)
        self.history = (*self.history[1 - _HISTORY_DAYS :], DailyMean(start, len(series), mean))
        self._until = start + DAY

    def _summary(self, start: float, stretch: _Stretch) -> DailySums:
        return DailySums.of(start, stretch.series, stretch.weights, stretch.losses, self._strata)

    def _learn_overnight(self, today: _Stretch) -> list[int]:
        """Learn from whole days or, while they are too few, say where today to stop and learn from the part so far."""
        totals = np.cumsum([0.0, *(day.weight for day in self._days)])
        if totals[-1] >= _LEAST_OVERNIGHT_WEIGHT:
            # The latest days are left out, as a fall may have begun in them.
            fewest = int(totals.searchsorted(_LEAST_OVERNIGHT_WEIGHT))
            count = max(len(self._days) - _LAG_DAYS, fewest, self.days_learned)
            # Thin traffic learns for months, and a single day then adds too little to be worth the work.
            if count - self.days_learned > self.days_learned // LEARNING_DAYS:
                self.baseline, self.days_learned = Baseline.learned(self._days[:count]), count
            return []
        doublings = (2 * self.baseline.weight if self.baseline else LEAST_WEIGHT) * 2.0 ** np.arange(20)
        cuts = (totals[-1] + today.weights.cumsum()).searchsorted(doublings) + 1
        return [int(cut) for cut in cuts if cut <= len(today.series)]

    def _judge(self, stretch: _Stretch) -> None:
        quiet = int(stretch.series.times.searchsorted(self._quiet_until))
        while len(stretch.series):
            if quiet or not self.baseline:
                taken, quiet = quiet or len(stretch.series), 0
            elif self.firing:
                taken = self._await_recovery(stretch, self.baseline, self.firing)
            else:
                taken = self._await_drop(stretch, self.baseline)
            self._end, stretch = stretch.mark(self._end, taken), stretch[taken:]

    def _await_drop(self, stretch: _Stretch, baseline: Baseline) -> int:
        """Take observations until it fires, and say how many."""
        steps, threshold = stretch.steps(baseline.stakes, baseline.limits), self._threshold(baseline)
        walks = _walk(self._evidence, steps)
        crossed = np.flatnonzero(walks[:, 1:].max(axis=0) >= threshold) + 1
        if len(crossed) and baseline.weight >= _THIN_DAILY_WEIGHT * self.days_learned:
            crossed = crossed[crossed > _widespread_from(stretch.series, steps[0])]
        taken = int(crossed[0]) if len(crossed) else len(stretch.series)
        zeros = (np.flatnonzero(walk[:taken] == 0) for walk in walks)
        self._onsets = tuple(
            stretch.mark(self._end, int(at[-1])) if len(at) else onset
            for at, onset in zip(zeros, self._onsets, strict=True)
        )
        self._evidence = np.minimum(walks[:, taken], threshold)
        if len(crossed):
            onset, fired_at = self._onsets[walks[:, taken].argmax()], float(stretch.series.times[taken - 1])
            self.firing = Incident(baseline.level, onset, stretch.mark(self._end, taken), fired_at)
            self._evidence, self._recovery = np.zeros(len(DROPS)), np.zeros(1)
            kept, recent = self._days[: self.days_learned], self._days[self.days_learned :]
            self._days = (*kept, *(day for day in recent if day.end <= onset.time))
        return taken

    def _await_recovery(self, stretch: _Stretch, baseline: Baseline, incident: Incident) -> int:
        """Take observations until it resolves, and say how many."""
        (walk,) = _walk(self._recovery, -stretch.steps(baseline.recovery_stakes, baseline.recovery_limits))
        crossed = np.flatnonzero(walk >= baseline.threshold)
        taken = int(crossed[0]) if len(crossed) else len(stretch.series)
        if len(zeros := np.flatnonzero(walk[: taken + 1] == 0)):
            incident = replace(incident, peak=stretch.mark(self._end, int(zeros[-1])))
        self.firing, self._recovery = incident, np.array([walk[taken]])
        if len(crossed):
            self.resolved += (replace(incident, resolved_at=float(stretch.series.times[taken - 1])),)
            self.firing = None
        return taken


def _widespread_from(series: Series, steps: Floats) -> int:
    """The first observation by which several users have had a bad one. One user's trouble is not an incident."""
    bad = np.flatnonzero(steps > 0)
    firsts = np.sort(np.unique(series.units[bad], return_index=True)[1])
    return int(bad[firsts[_LEAST_USERS - 1]]) if len(firsts) >= _LEAST_USERS else len(series)
