"""Keeps a degradation detector up to date for each metric, served version and declared segment.

Detectors are a pure function of the store, so nothing of theirs is saved. Each keeps the days that have settled, and a
pass replays the last day or two over that: late, changed and withdrawn feedback then simply takes its place. When
enough has changed further back, as when a history is loaded, they start again from the beginning.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from splitvane.analysis.degradation.alerts import SeriesStatus
from splitvane.analysis.degradation.panel import Findings, Panel
from splitvane.analysis.degradation.series import SCALE_SAMPLE, LossScale, Series
from splitvane.analysis.metrics import Metric
from splitvane.analysis.report import FeedbackCounts
from splitvane.clock import DAY, HOUR
from splitvane.config.metrics import MetricConfig
from splitvane.config.root import Config
from splitvane.plan import Plan
from splitvane.store import aggregates, series
from splitvane.store.alerts import Acceptance
from splitvane.store.database import Connection
from splitvane.store.series import Extent, SeriesSource

_SCORE = MetricConfig(per="exchange", range=(0, 1))
_NEVER_ACCEPTED = Acceptance(-math.inf, -math.inf)
_STALE_SHARE = 0.02
"""Of a day's observations. Changes to settled days wait until they add up to this."""
_OBSERVATIONS_AT_ONCE = 1_000_000


@dataclass(frozen=True)
class MonitorInputs:
    """All that decides what is watched."""

    config: Config
    plan: Plan
    scorer_versions: Mapping[str, str]
    acceptances: Mapping[str, Acceptance]
    exchanges: int
    feedback: FeedbackCounts
    """These two are as of the joining of feedback to its targets. The store may have grown since."""
    backlog_seconds: float
    """The age of the oldest record that a replica has yet to deliver."""


@dataclass
class _Track:
    """One metric's detectors, and what they were built from."""

    source: SeriesSource
    scale: LossScale
    segments: tuple[str, ...]
    acceptance: Acceptance
    panels: dict[str, Panel]
    settled_before: float = -math.inf
    census: int = 0
    missed: int = 0
    daily: int = 0

    def advance(self, db: Connection, until: float, settled_before: float, now: float, monitors: int) -> Findings:
        since = max(self.acceptance.since, self.settled_before - DAY)
        read = series.read(db, self.source, since, until, list(self.panels), self.segments)
        rows, found = Series(read.times, read.units, read.values, read.strata), Findings()
        for version, panel in self.panels.items():
            found += panel.replay(rows[read.served[version]], settled_before, now, monitors)
        self.settled_before, self.daily = settled_before, len(rows.since(now - DAY))
        return found


class DriftMonitor:
    def __init__(self) -> None:
        self._tracks: dict[str, _Track] = {}
        self._found, self._as_of = Findings(), object()

    def source(self, metric: str) -> SeriesSource | None:
        return self._tracks[metric].source if metric in self._tracks else None

    def metric(self, name: str) -> Metric:
        """How to write its levels."""
        scale = self._tracks[name].scale if name in self._tracks else LossScale()
        return Metric(name, better=scale.better, bounds=(scale.low, scale.high))

    def look(self, db: Connection, setting: MonitorInputs, now: float) -> Findings:
        as_of = (setting, aggregates.sizes(db), now // 600)
        if as_of != self._as_of:
            self._found, self._as_of = self._look(db, setting, now), as_of
        return self._found

    def _look(self, db: Connection, setting: MonitorInputs, now: float) -> Findings:
        extent, sources = series.extent(db), _sources(db, setting)
        served, segments = _served(setting.plan, extent), setting.config.declared_segments
        primary = _primary(setting, sources)
        monitors = len(sources) * len(served) * (1 + len(segments))
        self._tracks = {name: track for name, track in self._tracks.items() if name in sources}
        found = Findings()
        for name, source in sources.items():
            subjects = {
                version: SeriesStatus(metric=name, version=version, arms=arms, primary=(name, version) == primary)
                for version, arms in served.items()
            }
            track = self._tracks[name] = self._track(db, source, subjects, setting)
            until = math.inf if source.config.missing is None else _heard_until(db, setting, now)
            found += _catch_up(db, track, extent, until, now, monitors)
        return found

    def _track(
        self, db: Connection, source: SeriesSource, subjects: Mapping[str, SeriesStatus], setting: MonitorInputs
    ) -> _Track:
        """The one from the last pass, unless it no longer fits."""
        acceptance = setting.acceptances.get(source.metric, _NEVER_ACCEPTED)
        scale, segments = _scale(db, source, acceptance.since), setting.config.declared_segments
        if track := self._tracks.get(source.metric):
            census = series.census(db, source, track.settled_before)
            track.missed, track.census = track.missed + abs(census - track.census), census
            if (
                (source, scale, segments, acceptance) == (track.source, track.scale, track.segments, track.acceptance)
                and subjects.keys() <= track.panels.keys()
                and track.missed <= _STALE_SHARE * track.daily
            ):
                track.panels = {version: track.panels[version] for version in subjects}
                for version, panel in track.panels.items():
                    panel.subject = subjects[version]
                return track
        panels = {version: Panel(subject, scale, segments, acceptance.at) for version, subject in subjects.items()}
        return _Track(source, scale, segments, acceptance, panels)


def _heard_until(db: Connection, setting: MonitorInputs, now: float) -> float:
    """A target has gone unreported only if the records up to the end of its window are in."""
    return min(now - setting.backlog_seconds, series.latest_of_first(db, setting.exchanges))


def _catch_up(db: Connection, track: _Track, extent: Extent, until: float, now: float, monitors: int) -> Findings:
    before, settled_before = track.settled_before, (min(now, until) - DAY) // HOUR * HOUR
    if before == -math.inf:
        # A long history is read in parts, to bound the memory.
        cuts = series.census(db, track.source, math.inf) // _OBSERVATIONS_AT_ONCE
        for end in np.linspace(extent.first_at, extent.last_at, 2 + cuts)[1:-1]:
            if end < settled_before:
                track.advance(db, end, end, now, monitors)
    found = track.advance(db, until, max(before, settled_before), now, monitors)
    if track.settled_before != before:
        track.census = series.census(db, track.source, track.settled_before)
    return found


def _sources(db: Connection, setting: MonitorInputs) -> dict[str, SeriesSource]:
    config, valued = setting.config, series.with_values(db, setting.scorer_versions)
    sources = [
        SeriesSource(name, table)
        for name, table in config.feedback_metrics.items()
        if name in valued or table.missing is not None
    ]
    sources += [SeriesSource(name, _SCORE, version) for name, version in sorted(valued.items()) if version]
    return {each.metric: each for each in sources if config.monitor.watches(each.metric)}


def _scale(db: Connection, source: SeriesSource, since: float) -> LossScale:
    table = source.config
    if table.range:
        return LossScale(*table.range, table.better)
    values = series.earliest_values(db, source, since, SCALE_SAMPLE)
    if table.missing is not None:
        values = np.column_stack([values, np.full_like(values, table.missing)]).ravel()
    return LossScale.inferred(values, table.better)


def _served(plan: Plan, extent: Extent) -> dict[str, tuple[str, ...]]:
    """Each version that is being served, with its arms. A retired one gets only late feedback, which is not typical."""
    served: dict[str, tuple[str, ...]] = {"": ()} if extent.as_it_came else {}
    for experiment in plan.experiments:
        only = experiment.held or (None if experiment.traffic else experiment.control)
        for arm in experiment.arms:
            if only in (None, arm.name):
                served[arm.version] = (*served.get(arm.version, ()), f"{experiment.name}={arm.name}")
    return served


def _primary(setting: MonitorInputs, sources: Mapping[str, SeriesSource]) -> tuple[str, str] | None:
    """The first experiment's goal, on the version that most users get."""
    goals = [table.goal for table in setting.config.experiments.values()]
    metric = next((name for name in (*goals, "task_success", *sources) if name in sources), None)
    if metric is None:
        return None
    if not setting.plan.experiments:
        return metric, ""
    first = setting.plan.experiments[0]
    total = sum(arm.weight for arm in first.arms)
    shares = {first.control: 1 - first.traffic}
    for arm in first.arms:
        shares[arm.name] = shares.get(arm.name, 0) + first.traffic * arm.weight / total
    return metric, first.arm(first.held or max(shares, key=shares.__getitem__)).version
