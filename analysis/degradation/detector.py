"""Gathers the evidence that one series has dropped, and then that it has recovered.

It is a CUSUM test (Page, 1954) with the steps of a betting martingale (Waudby-Smith and Ramdas, 2024): a loss x with
weight w adds w ln(1 + b (x - limit)). The sum tends downwards whatever the distribution of x in 0..1, so long as its
mean is within the limit. A detector is a pure function of its series, and holds sums only.

Observations that name no user may be one person's long session. Each is down-weighted by the design effect of those
that came just before it.
"""

import copy
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from splitvane.analysis.degradation.baseline import BIN, DROPS, RISE_DAYS, Baseline, DailySums, cells
from splitvane.analysis.degradation.delays import COMPLETE, Maturity
from splitvane.analysis.degradation.series import SESSION_SECONDS, LossScale, Series
from splitvane.arrays import Floats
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


class Restart(NamedTuple):
    """Where a detector starts afresh, because an operator has accepted a new level as normal."""

    judge_from: float
    learn_from: float


NEVER = Restart(-math.inf, -math.inf)


class Position(NamedTuple):
    """A place in a series, with the running sums up to it."""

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
    onset: Position
    peak: Position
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
    weights_today: Floats
    """The running total since the day began."""
    recent_anonymous: Floats

    def __getitem__(self, chosen: slice) -> "_Stretch":
        return _Stretch(*(column[chosen] for column in vars(self).values()))

    def position(self, start: Position, taken: int) -> Position:
        """The place after the first `taken` observations."""
        weights, times = self.weights[:taken], self.series.times
        return Position(
            float(times[min(taken, len(times) - 1)]),
            start.weight + float(weights.sum()),
            start.values + float((weights * self.series.values[:taken]).sum()),
        )

    def steps(
        self,
        bet_fractions: Floats,
        limits: Floats,
        anonymous_icc: float,
        margins: Floats | float = 0.0,
        maturity: Maturity = COMPLETE,
    ) -> Floats:
        places = cells(self.series)
        fractions, limits = bet_fractions.take(places, axis=1), limits[places] + margins
        if self.series.times[-1] >= maturity.unbiased_before:
            limits = maturity.limits(limits, self.series.times)
        weights = self.weights / (1 + anonymous_icc * self.recent_anonymous)
        return weights * np.log1p(np.minimum(fractions, 0.9 / limits) * (self.losses - limits))


def _walk(starts: Floats, steps: Floats) -> Floats:
    """S = max(0, S + step) along each row, from its start, which is the result's first column."""
    totals = np.concatenate([starts[:, None], steps], axis=1).cumsum(axis=1)
    walked: Floats = totals - np.minimum(np.minimum.accumulate(totals, axis=1), 0.0)
    return walked


class Detector:
    """The state of the tests after some days. `after` returns a new one, and leaves this one as it is."""

    def __init__(self, scale: LossScale, strata: int = 1, *, among: int = 1, restart: Restart = NEVER) -> None:
        """One detector `among` many needs more evidence, to correct for multiple testing."""
        self.scale, self.among = scale, among
        self._strata, self._restart = strata, restart
        self.until = -math.inf
        """The end of the last day that it has seen."""
        self.baseline: Baseline | None = None
        self.days_learned = 0
        self.firing: Incident | None = None
        self.resolved: tuple[Incident, ...] = ()
        self.history: tuple[DailyMean, ...] = ()
        self._days: tuple[DailySums, ...] = ()
        self._recent: tuple[DailySums, ...] = ()
        self._maturity = COMPLETE
        self._immature_evidence = self._last_day_weight = self._last_anonymous = 0.0
        self._end = Position()
        self._evidence = np.zeros(len(DROPS))
        self._onsets = (Position(),) * len(DROPS)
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
        return min(1.0, max(float(self._evidence.max()), self._immature_evidence) / self._threshold(self.baseline))

    @property
    def _calm(self) -> bool:
        """Learning waits while a fall may be under way, or the fall would become the normal."""
        return not self.firing and self.evidence < 1 / 3

    def _threshold(self, baseline: Baseline) -> float:
        return baseline.threshold + math.log(self.among)

    def after(self, series: Series, maturity: Maturity = COMPLETE) -> Self:
        """A detector that has also seen `series`, less the days that this one has seen."""
        return [self, *self.day_by_day(series, maturity)][-1]

    def day_by_day(self, series: Series, maturity: Maturity = COMPLETE) -> Iterator[Self]:
        """The detector after each further day. Days run from the bin of the first observation, or of a restart."""
        latest, series, relearn_at = self, series.since(self.until), self._restart.learn_from
        while len(series):
            first, latest = float(series.times[0]), copy.copy(latest)
            afresh = latest.until == -math.inf or latest.until <= relearn_at <= first
            start = first - (first % BIN if afresh else (first - latest.until) % DAY)
            latest.until, latest._maturity = min(start + DAY, relearn_at if first < relearn_at else math.inf), maturity
            latest._add_day(start, series.before(latest.until))
            yield latest
            series = series.since(latest.until)

    def _add_day(self, start: float, series: Series) -> None:
        """Fields are replaced and never changed in place, as earlier detectors share them."""
        weights = series.weights()
        recent = series.recent_anonymous(weights)
        # A day's first half hour follows the last of the day before, of which only the sum is kept.
        recent += (
            self._last_anonymous * np.maximum(0, 1 - (series.times - start) / SESSION_SECONDS) * (series.units < 0)
        )
        self._last_anonymous = float(weights @ ((series.units < 0) & (series.times >= self.until - SESSION_SECONDS)))
        today = _Stretch(series, weights, self.scale.losses(series.values), weights.cumsum(), recent)
        judged = self.until > self._restart.learn_from
        if mature := self._mature(today):
            mean = float(today.weights[:mature] @ series.values[:mature] / today.weights[:mature].sum())
            point = DailyMean(max(start, self._restart.learn_from) if judged else start, mature, mean)
            self.history = (*self.history[1 - _HISTORY_DAYS :], point)
        if not judged:
            return
        incidents = len(self.resolved)
        if self._calm:
            self._adopt_rise()
        cuts = self._learn_overnight(today) if self._calm and not self.frozen else []
        for since, until in zip([0, *cuts], [*cuts, len(series)], strict=True):
            if since and self._calm:
                self.baseline = Baseline.learned([*self._days, self._summary(start, today[:since])])
            self._judge(today[since:until])
        self._last_day_weight = float(weights.sum())
        if not (self.firing or len(self.resolved) > incidents):
            sums = self._summary(start, today)
            self._days += () if self.frozen else (sums,)
            self._recent = (*self._recent[1 - max(RISE_DAYS) :], sums) if mature == len(series) else self._recent

    def _mature(self, stretch: _Stretch) -> int:
        """How many of the observations are old enough for good and bad outcomes alike to have arrived."""
        return int(stretch.series.times.searchsorted(self._maturity.mature_before))

    def _adopt_rise(self) -> None:
        """Learn the baseline again after a lasting rise, so that a fall back to the old level is a drop."""
        for count in RISE_DAYS:
            if self.baseline and len(self._recent) >= count and self.baseline.has_risen(self._recent[-count:]):
                self._days, self._recent = self._recent[-count:], ()
                self.baseline, self.days_learned = Baseline.learned(self._days), count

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
        cuts = (totals[-1] + today.weights_today).searchsorted(doublings) + 1
        return [int(cut) for cut in cuts if cut <= len(today.series)]

    def _judge(self, stretch: _Stretch) -> None:
        quiet = int(stretch.series.times.searchsorted(self._restart.judge_from))
        while len(stretch.series):
            if quiet or not self.baseline:
                taken, quiet = quiet or len(stretch.series), 0
            elif self.firing:
                taken = self._test_for_recovery(stretch, self.baseline, self.firing)
            else:
                taken = self._test_for_drop(stretch, self.baseline)
            self._end, stretch = stretch.position(self._end, taken), stretch[taken:]

    def _test_for_drop(self, stretch: _Stretch, baseline: Baseline) -> int:
        """Take observations until it fires, and say how many."""
        margins = baseline.surge_margins(np.maximum(stretch.weights_today, self._last_day_weight))
        steps = stretch.steps(baseline.bet_fractions, baseline.limits, baseline.anonymous_icc, margins, self._maturity)
        walks, threshold = _walk(self._evidence, steps), self._threshold(baseline)
        crossed = np.flatnonzero(walks[:, 1:].max(axis=0) >= threshold) + 1
        if len(crossed) and baseline.weight >= _THIN_DAILY_WEIGHT * self.days_learned:
            crossed = crossed[crossed > _widespread_from(stretch.series, steps[0])]
        taken = int(crossed[0]) if len(crossed) else len(stretch.series)
        zeros = (np.flatnonzero(walk[:taken] == 0) for walk in walks)
        self._onsets = tuple(
            stretch.position(self._end, int(at[-1])) if len(at) else onset
            for at, onset in zip(zeros, self._onsets, strict=True)
        )
        self._evidence = np.minimum(walks[:, taken], threshold)
        # While failures are still to come, the latest hours look good. That must not hide the evidence before them.
        if (mature := self._mature(stretch)) < taken:
            self._immature_evidence = max(self._immature_evidence, float(walks[:, mature:taken].max()))
        if len(crossed):
            onset, fired_at = self._onsets[walks[:, taken].argmax()], float(stretch.series.times[taken - 1])
            self.firing = Incident(baseline.level, onset, stretch.position(self._end, taken), fired_at)
            self._evidence, self._recovery = np.zeros(len(DROPS)), np.zeros(1)
            self._recent = ()
            kept, recent = self._days[: self.days_learned], self._days[self.days_learned :]
            self._days = (*kept, *(day for day in recent if day.end <= onset.time))
        return taken

    def _test_for_recovery(self, stretch: _Stretch, baseline: Baseline, incident: Incident) -> int:
        """Take observations until it resolves, and say how many. Only mature ones show the level, or a recovery."""
        if not (mature := self._mature(stretch)):
            return len(stretch.series)
        stretch = stretch[:mature]
        steps = stretch.steps(baseline.recovery_bet_fractions, baseline.recovery_limits, baseline.anonymous_icc)
        (walk,) = _walk(self._recovery, -steps)
        crossed = np.flatnonzero(walk >= baseline.threshold)
        taken = int(crossed[0]) if len(crossed) else len(stretch.series)
        if len(zeros := np.flatnonzero(walk[: taken + 1] == 0)):
            incident = replace(incident, peak=stretch.position(self._end, int(zeros[-1])))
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
