"""Feeds a drift monitor for each metric from the store.

Monitors are a pure function of the store, so nothing of theirs is saved. The first pass reads the whole history. Each
later one reads only the hours that new, changed or deleted records touch.
"""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from splitvane.analysis.degradation.alerts import SeriesStatus
from splitvane.analysis.degradation.detector import NEVER, Restart
from splitvane.analysis.degradation.monitor import DriftState, MetricMonitor, SeriesObservations, TimeSpan
from splitvane.analysis.degradation.series import SCALE_SAMPLE, LossScale, Series
from splitvane.analysis.metrics import Metric
from splitvane.clock import DAY, HOUR
from splitvane.config.metrics import MetricConfig
from splitvane.config.root import Config
from splitvane.plan import Plan
from splitvane.store import changes, series, traffic
from splitvane.store.alerts import Acceptance
from splitvane.store.database import Connection
from splitvane.store.series import Inventory, SeriesSource

SCORE = MetricConfig(per="exchange", range=(0, 1))
REFRESH_SECONDS = 600
"""With no new record, time alone still moves the last 24 hours and closes windows."""
_EXCHANGES_AT_ONCE = 1_000_000
_MOST_SPANS = 24
_FREE_ROWS = 300_000
"""Reading more exchanges than this again earns a rest, at the rate below, before the next such rewind."""
_REREAD_A_SECOND = 2_000


@dataclass(frozen=True)
class MonitorInputs:
    """All that decides what is monitored."""

    config: Config
    plan: Plan
    scorer_versions: Mapping[str, str]
    acceptances: Mapping[str, Acceptance]
    backlog_seconds: float
    """The age of the oldest record that a replica has yet to deliver."""


@dataclass
class _Feed:
    """One metric's monitor, and how far it has read."""

    source: SeriesSource
    monitor: MetricMonitor
    scale_is_final: bool
    read_until: float = math.inf
    stale_from: float = -math.inf
    """The earliest change that is too old for the monitor to take without a rewind, and that waits for one."""
    rewinds_at: float = -math.inf

    def spans(
        self, db: Connection, hours: Collection[int], stored: Inventory, until: float, now: float
    ) -> list[list[TimeSpan]]:
        """What to read, in parts that each fit in memory."""
        starts, edge = sorted(float(hour * HOUR) for hour in hours), self.monitor.changeable_from
        if self.source.config.missing is not None:
            # A report counts when its target's window closes, which is at any time after its exchange.
            starts = [min(until, self.read_until, *starts)]
        self.stale_from, self.read_until = min([self.stale_from, *(at for at in starts if at < edge)]), until
        if self.stale_from < math.inf and now >= self.rewinds_at:
            since, self.stale_from = self.monitor.rewind(self.stale_from), math.inf
            count = traffic.exchanges_since(db, max(since, 0))
            self.rewinds_at = now + max(0, count - _FREE_ROWS) / _REREAD_A_SECOND
            ends = (max(since, stored.first_at), min(until, stored.last_at), 2 + count // _EXCHANGES_AT_ONCE)
            cuts = np.linspace(*ends)[1:-1].tolist() if count >= _EXCHANGES_AT_ONCE and ends[0] < ends[1] else []
            return [[span] for span in pairwise([since, *cuts, until])]
        if self.source.config.missing is not None:
            return [[(max(starts[0], edge), until)]]
        return [_joined([at for at in starts if at >= edge])]

    def read(self, db: Connection, spans: Sequence[TimeSpan]) -> SeriesObservations:
        columns = series.read(db, self.source, spans, self.monitor.versions, self.monitor.segments)
        return SeriesObservations(Series(*columns[:5]), np.column_stack(columns[5:]))


def _joined(hour_starts: Sequence[float]) -> list[TimeSpan]:
    """Runs of consecutive hours. Where there are very many, the later ones are read as one."""
    spans: list[TimeSpan] = []
    for start in hour_starts:
        extends = spans and (spans[-1][1] == start or len(spans) == _MOST_SPANS)
        spans.append((spans.pop()[0] if extends else start, start + HOUR))
    return spans


class DriftMonitor:
    def __init__(self) -> None:
        self._feeds: dict[str, _Feed] = {}
        self.stored, self._revision = Inventory(), -1
        self._state, self._as_of = DriftState(), object()

    def source(self, metric: str) -> SeriesSource | None:
        return self._feeds[metric].source if metric in self._feeds else None

    def metric(self, name: str) -> Metric:
        """How to write its levels."""
        scale = self._feeds[name].monitor.scale if name in self._feeds else LossScale()
        return Metric(name, better=scale.better, bounds=(scale.low, scale.high))

    def mature_before(self, metric: str) -> float:
        """The time after which the metric's good and bad outcomes have not yet arrived alike."""
        return self._feeds[metric].monitor.mature_before if metric in self._feeds else math.inf

    def look(self, db: Connection, inputs: MonitorInputs, now: float) -> DriftState:
        revision = changes.latest(db, max(self._revision, 0))
        as_of = (inputs.config, inputs.plan, inputs.scorer_versions, inputs.acceptances, now // REFRESH_SECONDS)
        has_work = revision != self._revision or any(feed.monitor.is_waiting for feed in self._feeds.values())
        if as_of != self._as_of or has_work:
            try:
                self._state = self._look(db, inputs, now)
            except BaseException:
                self._feeds = {}  # Some may have taken only a part of the changes.
                raise
            self._as_of, self._revision = as_of, revision
        return self._state

    def _look(self, db: Connection, inputs: MonitorInputs, now: float) -> DriftState:
        stored = self.stored = series.inventory(db, self.stored, self._revision)
        hours = changes.touched_hours(db, self._revision) if self._feeds else set()
        sources, served = _sources(inputs, stored), _served(inputs.plan, stored)
        primary = _primary(inputs, sources)
        among = len(sources) * len(served) * (1 + len(inputs.config.declared_segments))
        self._feeds = {name: self._feed(db, source, list(served), inputs) for name, source in sources.items()}
        # A target has gone unreported only if the records up to the end of its window are in.
        heard_until, state = min(now - inputs.backlog_seconds, stored.last_at), DriftState()
        for name, feed in self._feeds.items():
            subjects = {
                version: SeriesStatus(metric=name, version=version, arms=arms, primary=(name, version) == primary)
                for version, arms in served.items()
            }
            until = math.inf if feed.source.config.missing is None else heard_until
            *earlier, last = feed.spans(db, hours, stored, until, now)
            for spans in earlier:
                feed.monitor.update(spans, feed.read(db, spans), subjects, among, min(now, spans[-1][1]))
            state += feed.monitor.update(last, feed.read(db, last), subjects, among, now)
        return state

    def _feed(self, db: Connection, source: SeriesSource, versions: Sequence[str], inputs: MonitorInputs) -> _Feed:
        """The one from the last pass, unless it no longer fits."""
        accepted, segments = inputs.acceptances.get(source.metric), tuple(inputs.config.declared_segments)
        restart = Restart(accepted.at, accepted.since) if accepted else NEVER
        feed = self._feeds.get(source.metric)
        fits = feed and (source, segments, restart) == (feed.source, feed.monitor.segments, feed.monitor.restart)
        if feed and fits and set(versions) <= set(feed.monitor.versions):
            if not feed.scale_is_final:
                scale, feed.scale_is_final = _scale(db, source, restart.learn_from)
                fits = scale == feed.monitor.scale
            if fits:
                feed.monitor.keep_only(versions)
                return feed
        scale, is_final = _scale(db, source, restart.learn_from)
        return _Feed(source, MetricMonitor(scale, versions, segments, restart), is_final)


def _sources(inputs: MonitorInputs, stored: Inventory) -> dict[str, SeriesSource]:
    sources = [
        SeriesSource(name, table)
        for name, table in inputs.config.feedback_metrics.items()
        if name in stored.feedback or table.missing is not None
    ]
    sources += [
        SeriesSource(name, SCORE, version)
        for scorer, version, name in sorted(stored.scores)
        if inputs.scorer_versions.get(scorer) == version
    ]
    return {each.metric: each for each in sources if inputs.config.monitor.covers(each.metric)}


def _scale(db: Connection, source: SeriesSource, since: float) -> tuple[LossScale, bool]:
    """With whether it is final. One that is inferred may change until there are enough values."""
    table = source.config
    if table.range:
        return LossScale(*table.range, table.better), True
    values = series.earliest_values(db, source, since, SCALE_SAMPLE)
    is_final = len(values) == SCALE_SAMPLE
    if table.missing is not None:
        values = np.column_stack([values, np.full_like(values, table.missing)]).ravel()
    return LossScale.inferred(values, table.better), is_final


def _served(plan: Plan, stored: Inventory) -> dict[str, tuple[str, ...]]:
    """Each version that is being served, with its arms. A retired one gets only late feedback, which is not typical."""
    served: dict[str, tuple[str, ...]] = {}
    if stored.last_unchanged_at >= stored.last_at - DAY or not plan.experiments:
        served[""] = ()
    for experiment in plan.experiments:
        only = experiment.held or (None if experiment.traffic else experiment.control)
        for arm in experiment.arms:
            if only in (None, arm.name):
                served[arm.version] = (*served.get(arm.version, ()), f"{experiment.name}={arm.name}")
    return served


def _primary(inputs: MonitorInputs, sources: Mapping[str, SeriesSource]) -> tuple[str, str] | None:
    """The first experiment's goal, on the version that most users get."""
    goals = [table.goal for table in inputs.config.experiments.values()]
    metric = next((name for name in (*goals, "task_success", *sources) if name in sources), None)
    if metric is None:
        return None
    if not inputs.plan.experiments:
        return metric, ""
    first = inputs.plan.experiments[0]
    total = sum(arm.weight for arm in first.arms)
    shares = {first.control: 1 - first.traffic}
    for arm in first.arms:
        shares[arm.name] = shares.get(arm.name, 0) + first.traffic * arm.weight / total
    return metric, first.arm(first.held or max(shares, key=shares.__getitem__)).version
