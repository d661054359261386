"""Replays a history through the detectors that watch live traffic."""

import math
from collections.abc import Mapping, Sequence
from typing import Literal

import msgspec
import numpy as np
from msgspec.structs import replace

from splitvane.analysis.degradation import incidents
from splitvane.analysis.degradation.alerts import Alert, SeriesStatus
from splitvane.analysis.degradation.panel import Findings, Panel
from splitvane.analysis.degradation.series import LossScale, Series
from splitvane.analysis.metrics import Interval, Metric
from splitvane.clock import utc


class Backtest(msgspec.Struct, frozen=True):
    alerts: list[Alert]
    """Oldest first."""
    watches: list[SeriesStatus]
    """As they stood at the end of the history."""
    metric: Metric
    observations: int


def in_order(series: Series) -> Series:
    """By time. Ties are shuffled, the same way whatever the order of the rows: an export may list failures together."""
    series = series[np.lexsort((series.strata, series.values, series.units))]
    series = series[np.random.default_rng(0).permutation(len(series))]
    return series[series.times.argsort(kind="stable")]


def backtest(
    name: str,
    versions: Mapping[str, Series],
    segments: Sequence[str] = (),
    better: Literal["higher", "lower"] = "higher",
    bounds: Interval | None = None,
) -> Backtest:
    """Each version's series is `in_order`, and not empty."""
    busiest = max(versions, key=lambda version: len(versions[version]))
    scale = LossScale(*bounds, better) if bounds else LossScale.inferred(versions[busiest].values, better)
    end, found = max(float(series.times[-1]) for series in versions.values()), Findings()
    for version, series in versions.items():
        subject = SeriesStatus(
            metric=name, version=version, arms=(version,) * bool(version), primary=version == busiest
        )
        found += Panel(subject, scale, segments).replay(series, math.inf, end, len(versions) * (1 + len(segments)))
    metric = Metric(name, better=better, bounds=(scale.low, scale.high))
    alerts = [
        replace(each, summary=incidents.summary(each, metric)) for each in incidents.follow([], found, {}, utc(end))
    ]
    return Backtest(alerts, found.watches, metric, sum(map(len, versions.values())))
