"""Runs the detectors of one metric: one for each served version, in all traffic and in each declared segment.

A monitor keeps the last few days' observations, and a checkpoint of each detector after each day. When some hours
change, as when feedback is late, changed or withdrawn, it is given those hours again, and replays from the checkpoint
before them. The result is what a replay of the whole history would give.
"""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from splitvane.analysis.degradation.alerts import DailyPoint, Drop, SeriesStatus, experiment_of
from splitvane.analysis.degradation.baseline import BIN
from splitvane.analysis.degradation.delays import COMPLETE, DelayCounts
from splitvane.analysis.degradation.detector import LEAST_WEIGHT, NEVER, Detector, Incident, Restart
from splitvane.analysis.degradation.series import LossScale, Series
from splitvane.arrays import Mask
from splitvane.clock import DAY, utc

TimeSpan = tuple[float, float]
"""From a time until a later one."""

_CHECKPOINT_DAYS = 14
"""How much further back than its observations a monitor keeps checkpoints. An older change replays everything."""
_STEADY_Z = 3


class SeriesObservations(NamedTuple):
    series: Series
    served: Mask
    """A row for each observation and a column for each version: whether that version gave the answer."""

    def where(self, chosen: slice | Mask) -> "SeriesObservations":
        return SeriesObservations(self.series[chosen], self.served[chosen])


@dataclass(frozen=True)
class DriftState:
    series: list[SeriesStatus] = field(default_factory=list)
    drops: list[Drop] = field(default_factory=list)
    """Past ones too."""

    def __add__(self, other: "DriftState") -> "DriftState":
        return DriftState(self.series + other.series, self.drops + other.drops)


class _Track:
    """One series: its detector, the checkpoints behind it, and its reporting delays."""

    def __init__(self, blank: Detector) -> None:
        self._blank = self.latest = blank
        self._checkpoints = [blank]
        self.delays, self.maturity = DelayCounts(), COMPLETE

    def rewind(self, time: float) -> bool:
        """Drop the checkpoints that have seen this time. True if the whole history must then be read again."""
        kept = [each for each in self._checkpoints if each.until <= time]
        self._checkpoints = kept or [self._blank]
        return not kept

    def advance(self, series: Series, changed_from: float, held_from: float, now: float, among: int) -> None:
        self.delays.recount(series, self._blank.scale, changed_from, now)
        self.maturity = self.delays.maturity(now)
        self.rewind(max(min(changed_from, self.maturity.complete_before), held_from + DAY))
        self.latest = self._checkpoints[-1]
        self.latest.among = among
        for detector in self.latest.day_by_day(series, self.maturity):
            self.latest = detector
            if detector.until <= min(now, self.maturity.complete_before):
                self._checkpoints.append(detector)
        while len(self._checkpoints) > 1 and self._checkpoints[1].until < held_from - _CHECKPOINT_DAYS * DAY:
            del self._checkpoints[0]


class MetricMonitor:
    def __init__(
        self, scale: LossScale, versions: Sequence[str], segments: Sequence[str] = (), restart: Restart = NEVER
    ) -> None:
        """A series' strata count `segments` from 1."""
        self.scale, self.versions, self.segments, self.restart = scale, tuple(versions), tuple(segments), restart
        self._tracks = {
            (version, segment): _Track(Detector(scale, 1 if segment else 1 + len(segments), restart=restart))
            for version in versions
            for segment in (None, *segments)
        }
        self._held: SeriesObservations | None = None
        self._held_from = -math.inf

    def keep_only(self, versions: Collection[str]) -> None:
        """Stop monitoring the other versions."""
        self._tracks = {key: track for key, track in self._tracks.items() if key[0] in versions}
        if self._held is not None:
            self._held = self._held._replace(served=self._held.served[:, [each in versions for each in self.versions]])
        self.versions = tuple(each for each in self.versions if each in versions)

    @property
    def is_waiting(self) -> bool:
        """Whether time alone may change the result, by making recent exchanges old enough to judge."""
        latest = float(self._held.series.times.max(initial=-math.inf)) if self._held else -math.inf
        return any(latest >= track.maturity.complete_before for track in self._tracks.values())

    @property
    def mature_before(self) -> float:
        return min(track.maturity.mature_before for track in self._tracks.values())

    @property
    def changeable_from(self) -> float:
        """`update` takes changes from this time on. An earlier one needs `rewind` first."""
        return self._held_from + DAY

    def rewind(self, time: float) -> float:
        """Prepare for a change at an early time, and return the time from which `update` needs every observation."""
        since = (time - DAY) // BIN * BIN
        everything = [track.rewind(since + DAY) for track in self._tracks.values()]
        self._held, self._held_from = None, -math.inf if any(everything) or math.isnan(since) else since
        for track in self._tracks.values():
            track.rewind(self.changeable_from)
        return self._held_from

    def update(
        self,
        spans: Sequence[TimeSpan],
        given: SeriesObservations,
        subjects: Mapping[str, SeriesStatus],
        among: int,
        now: float,
    ) -> DriftState:
        """`given` is all that now lies in `spans`. `subjects` names each version, and `among` counts all series."""
        held = self._held = given if self._held is None else _merged(self._held, spans, given)
        changed_from = min((since for since, _ in spans), default=math.inf)
        parts: list[_Part] = []
        for (version, segment), track in self._tracks.items():
            chosen, subject = held.served[:, self.versions.index(version)], subjects[version]
            if segment is None:
                series = held.series if chosen.all() else held.series[chosen]
            else:
                series = held.series[chosen & (held.series.strata == 1 + self.segments.index(segment))].unstratified()
                subject = replace(subject, segment=segment, primary=False)
            track.advance(series, changed_from, self._held_from, now, 1 if subject.primary else among)
            parts.append(_Part(subject, track, series))
        awaited_from = min(
            min(now - track.delays.usual_seconds, track.maturity.complete_before) for _, track, _ in parts
        )
        self._held_from = max(self._held_from, (awaited_from - 2 * DAY) // BIN * BIN)
        self._held = held.where(held.series.times >= self._held_from)
        drops = [_drop(part, incident, parts) for part in parts for incident in part.track.latest.incidents]
        return DriftState([_status(part, self._held_from, now) for part in parts], drops)


def _merged(held: SeriesObservations, spans: Sequence[TimeSpan], given: SeriesObservations) -> SeriesObservations:
    stays = np.ones(len(held.series), bool)
    for span in spans:
        stays[slice(*held.series.times.searchsorted(span))] = False
    kept = held.where(stays)
    series, served = Series.joined(kept.series, given.series), np.concatenate([kept.served, given.served])
    order = series.times.argsort(kind="stable")
    return SeriesObservations(series[order], served[order])


class _Part(NamedTuple):
    subject: SeriesStatus
    track: _Track
    series: Series


def _status(part: _Part, held_from: float, now: float) -> SeriesStatus:
    # By the time of their exchanges, the last 24 hours would lack the outcomes that are reported late.
    # Older exchanges are left out, as only a pass that reads the history again has them.
    held = part.series.since(held_from)
    detector, recent = part.track.latest, held[held.reported >= now - DAY]
    baseline, weights = detector.baseline, recent.weights()
    return replace(
        part.subject,
        state="firing" if detector.firing else "watching" if detector.frozen else "learning" if baseline else "waiting",
        days_learned=detector.days_learned,
        baseline=_rounded(baseline.level) if baseline else None,
        tolerance=_rounded(baseline.tolerance * detector.scale.span) if baseline else None,
        current=_rounded(weights @ recent.values / weights.sum()) if len(recent) else None,
        count=len(recent),
        users=int(np.isclose(weights, 1).sum()),  # Only a user's first observation weighs 1.
        evidence=round(detector.evidence, 3),
        history=tuple(DailyPoint(utc(day.start), day.observations, _rounded(day.mean)) for day in detector.history),
    )


def _drop(part: _Part, incident: Incident, parts: Sequence[_Part]) -> Drop:
    subject, experiments = part.subject, set(map(experiment_of, part.subject.arms))
    others = {
        arm: _held_steady(other, incident)
        for other in parts
        if other is not part and other.subject.segment == subject.segment
        for arm in other.subject.arms
        if experiment_of(arm) in experiments
    }
    return Drop(
        metric=subject.metric,
        version=subject.version,
        arms=subject.arms,
        segment=subject.segment,
        baseline=_rounded(incident.baseline),
        current=_rounded(incident.level),
        onset=utc(incident.onset.time),
        fired_at=utc(incident.fired_at),
        resolved_at=None if incident.resolved_at is None else utc(incident.resolved_at),
        resolution=None if incident.resolved_at is None else "recovered",
        other_arms=others,
    )


def _held_steady(other: _Part, incident: Incident) -> bool:
    """Whether another version is shown to have fallen by less than half as much, during the same time."""
    detector, end = other.track.latest, incident.resolved_at or math.inf
    series = other.series.since(incident.onset.time).before(min(end, other.track.maturity.mature_before))
    if not len(series) or (incident.resolved_at is None and (detector.firing or detector.evidence >= 1 / 3)):
        return False
    # A version that began later may have been hurt from its start, and a young one's baseline may hold the fall itself.
    before_onset = len(other.series.before(incident.onset.time))
    had_whole_day = bool(detector.history) and detector.history[0].start + DAY <= incident.onset.time
    if not (before_onset or had_whole_day):
        return False
    is_established = had_whole_day or before_onset >= LEAST_WEIGHT
    own_level = detector.baseline.level if detector.baseline and is_established else incident.baseline
    normal, before, after = detector.scale.losses(np.array([own_level, incident.baseline, incident.level]))
    halfway, weights = min(normal + (after - before) / 2, 0.95), series.weights()
    loss = weights @ detector.scale.losses(series.values) / weights.sum()
    return bool(loss + _STEADY_Z * math.sqrt(max(halfway * (1 - halfway), 0) / weights.sum()) < halfway)


def _rounded(level: float) -> float:
    """Differences of running sums end in noise, which would show a level of 0 as 1e-17."""
    return round(float(level), 9) + 0.0
