"""The detectors of one metric on one served version: one for all its traffic, and one for each declared segment."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from msgspec.structs import replace

from splitvane.analysis.degradation.alerts import DailyPoint, Drop, SeriesStatus
from splitvane.analysis.degradation.detector import Detector
from splitvane.analysis.degradation.series import LossScale, Series
from splitvane.clock import DAY, utc


@dataclass(frozen=True)
class Findings:
    watches: list[SeriesStatus] = field(default_factory=list)
    drops: list[Drop] = field(default_factory=list)
    """Past ones too."""

    def __add__(self, other: "Findings") -> "Findings":
        return Findings(self.watches + other.watches, self.drops + other.drops)


class Panel:
    def __init__(
        self, subject: SeriesStatus, scale: LossScale, segments: Sequence[str], quiet_until: float = -math.inf
    ) -> None:
        """`subject` names what is watched. A series' strata count `segments` from 1."""
        self.subject = subject
        self._all = Detector(scale, 1 + len(segments), quiet_until=quiet_until)
        self._segments = {segment: Detector(scale, quiet_until=quiet_until) for segment in segments}

    def replay(self, series: Series, settled_before: float, now: float, monitors: int) -> Findings:
        """As `Detector.replay`. All but the primary watch allow for there being so many `monitors`."""
        parts = [(self.subject, self._all, series)]
        for stratum, (segment, detector) in enumerate(self._segments.items(), 1):
            part = series[series.strata == stratum]
            parts.append((replace(self.subject, segment=segment, primary=False), detector, part.unstratified()))
        found = Findings()
        for subject, detector, part in parts:
            detector.among = 1 if subject.primary else monitors
            latest = detector.replay(part, settled_before)
            found += Findings([_watch(subject, latest, part.since(now - DAY))], _drops(subject, latest))
        return found


def _watch(subject: SeriesStatus, detector: Detector, recent: Series) -> SeriesStatus:
    baseline = detector.baseline
    return replace(
        subject,
        state="firing" if detector.firing else "watching" if detector.frozen else "learning" if baseline else "waiting",
        days_learned=detector.days_learned,
        baseline=_rounded(baseline.level) if baseline else None,
        tolerance=_rounded(baseline.tolerance * detector.scale.span) if baseline else None,
        current=_rounded(np.average(recent.values, weights=recent.weights())) if len(recent) else None,
        count=len(recent),
        users=len(np.unique(recent.units)),
        evidence=round(detector.evidence, 3),
        history=tuple(DailyPoint(utc(day.start), day.observations, _rounded(day.mean)) for day in detector.history),
    )


def _drops(subject: SeriesStatus, detector: Detector) -> list[Drop]:
    return [
        Drop(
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
        )
        for incident in detector.incidents
    ]


def _rounded(level: float) -> float:
    """Differences of running sums end in noise, which would show a level of 0 as 1e-17."""
    return round(float(level), 9) + 0.0
