"""Gathers the Health page: each watched metric and each daily probe over time, with incidents and plan changes."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby, pairwise
from typing import NamedTuple

from splitvane.analysis import wording
from splitvane.analysis.degradation.alerts import Alert, SeriesStatus
from splitvane.analysis.metrics import Metric
from splitvane.analysis.probes.status import ProbeHistory
from splitvane.clock import DAY
from splitvane.hub.alerting import daily_probes
from splitvane.hub.context import Hub
from splitvane.hub.dashboard.charts import Chart, ChartPoint, Event, time_chart
from splitvane.hub.dashboard.experiments import plan_changes
from splitvane.hub.reporting.summaries import metric_of
from splitvane.store import history


class Watched(NamedTuple):
    watch: SeriesStatus
    metric: Metric
    chart: Chart | None


class Probed(NamedTuple):
    history: ProbeHistory
    chart: Chart | None


@dataclass(frozen=True)
class HealthView:
    main: list[Watched]
    """Whatever is firing, and each metric on each version that has a history."""
    minor: list[Watched]
    """Segments, the parts of scores, and versions that have only just begun."""
    probes: list[Probed]
    audit: list[history.AuditEntry]


async def health_view(hub: Hub) -> HealthView:
    audit = await hub.store.read(history.audit)
    report, changes, now = hub.report, plan_changes(audit), hub.now()
    main, minor = list[Watched](), list[Watched]()
    for watch in sorted(report.series, key=_urgency):
        means = [point.mean for point in watch.history]
        metric = metric_of(hub.config, watch.metric, all(0 <= mean <= 1 for mean in means))
        chart = _watch_chart(watch, metric, [*_incidents(watch, report.alerts, now), *changes], now)
        whole = watch.segment is None and not metric.parent and (len(means) > 1 or not watch.version)
        (main if watch.state == "firing" or watch.primary or whole else minor).append(Watched(watch, metric, chart))
    histories = sorted(
        await daily_probes.history(hub), key=lambda each: (each.status.state != "firing", -len(each.points))
    )
    probes = [Probed(each, _probe_chart(each, changes, now)) for each in histories]
    return HealthView(main, minor, probes, audit)


def _urgency(watch: SeriesStatus) -> tuple[object, ...]:
    return watch.state != "firing", not watch.primary, watch.segment is not None, watch.state == "waiting", watch.metric


def _incidents(watch: SeriesStatus, alerts: Sequence[Alert], now: float) -> list[Event]:
    return [
        Event("incident", "Incident", drop.onset.timestamp(), drop.resolved_at.timestamp() if drop.resolved_at else now)
        for alert in alerts
        for drop in alert.drops
        if (drop.metric, drop.version, drop.segment) == (watch.metric, watch.version, watch.segment)
    ]


def _watch_chart(watch: SeriesStatus, metric: Metric, events: Sequence[Event], now: float) -> Chart | None:
    band = None
    if watch.baseline is not None and watch.tolerance is not None:
        low, high = watch.baseline - watch.tolerance, watch.baseline + watch.tolerance
        band = (max(low, metric.bounds[0]), min(high, metric.bounds[1])) if metric.bounds else (low, high)
    write, blank, points = partial(wording.value, metric), ChartPoint(now, None, band, watch.baseline), []
    # Today is not over, and an accepted fall has ended a day early.
    starts, count_before = [day.at.timestamp() for day in watch.history], 0
    for day, (start, following) in zip(watch.history, pairwise([*starts, now]), strict=True):
        end = min(start + DAY, following)
        in_incident = any(event.until and start < event.until and event.at < end - 1 for event in events)
        # The few values of a short day would draw a leap that means nothing.
        if (is_whole := end - start > DAY - 1) or day.count >= count_before / 4 or in_incident:
            span = "that day" if is_whole else f"in {wording.duration(end - start)}"
            note, count_before = f"{write(day.mean)} of {day.count:,} {span}", day.count
            # At its start, a day's mean would show a fall before its onset.
            points.append(blank._replace(at=(start + end) / 2, value=day.mean, note=note))
    return time_chart(_over_a_week(points, blank), write, events=events, bounds=metric.bounds)


def _probe_chart(probe: ProbeHistory, changes: Sequence[Event], now: float) -> Chart | None:
    points = [
        ChartPoint(
            run.ran_at.timestamp(), run.pass_rate, None, run.baseline, f"{wording.percent(run.pass_rate)} passed"
        )
        for run in probe.points
    ]
    spells = [list(runs) for firing, runs in groupby(probe.points, lambda run: run.firing) if firing]
    incidents = [
        Event("incident", "Incident", runs[0].ran_at.timestamp(), runs[-1].ran_at.timestamp()) for runs in spells
    ]
    return time_chart(
        _over_a_week(points, ChartPoint(now, None)), wording.percent, events=[*incidents, *changes], bounds=(0, 1)
    )


def _over_a_week(points: Sequence[ChartPoint], present: ChartPoint) -> list[ChartPoint]:
    """Padded with blank points, so that the chart reaches the present and covers at least a week."""
    if not points:
        return []
    end = max(present.at, points[-1].at)
    return [present._replace(at=min(points[0].at, end - 7 * DAY)), *points, present._replace(at=end)]
