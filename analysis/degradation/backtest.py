"""Replays a recorded history through the monitor that runs on live traffic."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Literal

import msgspec
import numpy as np
from msgspec.structs import replace

from splitvane.analysis.degradation import incidents
from splitvane.analysis.degradation.alerts import Alert, SeriesStatus
from splitvane.analysis.degradation.monitor import DriftState, MetricMonitor, SeriesObservations
from splitvane.analysis.degradation.series import LossScale, Series
from splitvane.analysis.metrics import Interval, Metric
from splitvane.arrays import Integers
from splitvane.clock import DAY, HOUR, utc

_MOST_PASSES, _MOST_REPLAYED = 3000, 10_000_000
"""Of all series together, where a pass replays about a day's observations. A large history is looked at less often
than hourly, so that it takes seconds."""


class Backtest(msgspec.Struct, frozen=True):
    alerts: list[Alert]
    """Oldest first."""
    series: list[SeriesStatus] = msgspec.field(name="watches")
    """As they stood at the end of the history."""
    metric: Metric
    observations: int


def in_order(series: Series, versions: Integers) -> Integers:
    """The rows by time. Ties are shuffled, the same way whatever their order: an export may list failures together."""
    order = np.lexsort((series.reported, versions, series.strata, series.values, series.units))
    order = order[np.random.default_rng(0).permutation(len(order))]
    return order[series.times[order].argsort(kind="stable")]


def passes(
    monitor: MetricMonitor, history: SeriesObservations, subjects: Mapping[str, SeriesStatus], times: Sequence[float]
) -> Iterator[tuple[DriftState, list[Alert]]]:
    """The state and the alerts after a pass at each of these times, on the values that had arrived by then."""
    series, among = history.series, len(subjects) * (1 + len(monitor.segments))
    earliest = np.full(len(times) + 1, math.inf)
    np.minimum.at(earliest, np.searchsorted(times, series.reported), series.times)
    alerts, previous = list[Alert](), None
    for now, changed_from in zip(times, earliest.tolist(), strict=False):
        since = monitor.rewind(changed_from) if changed_from < monitor.changeable_from else changed_from
        rows = history.where(slice(series.times.searchsorted(since), series.times.searchsorted(now, "right")))
        state = monitor.update([(since, math.inf)], rows.where(rows.series.reported <= now), subjects, among, now)
        alerts, previous = incidents.follow(alerts, state, {}, utc(now), previous), utc(now)
        yield state, alerts


def backtest(
    name: str,
    history: SeriesObservations,
    versions: Sequence[str],
    segments: Sequence[str] = (),
    better: Literal["higher", "lower"] = "higher",
    bounds: Interval | None = None,
) -> Backtest:
    """`history` is `in_order`, and not empty."""
    series, busiest = history.series, int(history.served.sum(0).argmax())
    typical = series.values[history.served[:, busiest]]
    scale = LossScale(*bounds, better) if bounds else LossScale.inferred(typical, better)
    subjects = {
        version: SeriesStatus(metric=name, version=version, arms=(version,) * bool(version), primary=place == busiest)
        for place, version in enumerate(versions)
    }
    # Where every value arrived at once, one pass finds what many would.
    first, end = float(series.times[0]), float(series.reported.max())
    count = min((end - first) / HOUR, _MOST_PASSES / (len(versions) * (1 + len(segments))))
    count = min(count, _MOST_REPLAYED * (end - first) / DAY / len(series))
    times = np.linspace(first, end, 2 + int(count) * bool((series.reported > series.times).any()))[1:].tolist()
    for last in passes(MetricMonitor(scale, versions, segments), history, subjects, times):
        state, alerts = last
    metric = Metric(name, better=better, bounds=(scale.low, scale.high))
    described = [replace(alert, summary=incidents.summary(alert, metric)) for alert in alerts]
    return Backtest(described, state.series, metric, len(series))
