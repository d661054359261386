"""Groups related drops into one alert, and follows it until it resolves."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime, timedelta

from msgspec.structs import replace

from splitvane.analysis import wording
from splitvane.analysis.degradation.alerts import Alert, Drop, Resolution, SeriesStatus, experiment_of, stamped
from splitvane.analysis.degradation.monitor import DriftState
from splitvane.analysis.metrics import Metric

_SAME_INCIDENT = timedelta(days=2)
"""A fall in another metric that begins later than this gets its own alert, though the first alert is still open."""
_NEVER = datetime.max.replace(tzinfo=UTC)


def _series(of: Drop | SeriesStatus) -> tuple[str, str, str | None]:
    return of.metric, of.version, of.segment


def _overlap(first: Drop | Alert, second: Drop) -> bool:
    return first.fired_at <= (second.resolved_at or _NEVER) and second.fired_at <= (first.resolved_at or _NEVER)


def _same(first: Drop, second: Drop) -> bool:
    """Late reports move the times at which a drop fires and resolves, so it is known by the period that it covers."""
    ends = (first.resolved_at or _NEVER, second.resolved_at or _NEVER)
    return _series(first) == _series(second) and max(first.onset, second.onset) <= min(ends)


def follow(
    known: Sequence[Alert],
    found: DriftState,
    accepted: Mapping[str, datetime],
    now: datetime,
    last_pass: datetime | None = None,
) -> list[Alert]:
    """The degradation alerts, known ones first. Those that changed are still to be described by `summary`."""
    statuses = {_series(status): status for status in found.series}

    def noticed(time: datetime) -> datetime:
        """A detector's times are those of exchanges. What the last pass did not see came with a later report."""
        return now if last_pass and time < last_pass else time

    def followed(drop: Drop) -> Drop:
        if drop.resolved_at:
            return drop
        if same := [each for each in found.drops if _same(drop, each)]:
            # An arm stays cleared until it has a drop of its own, and one that is no longer served keeps its state.
            others = drop.other_arms | {
                arm: held or drop.other_arms.get(arm, False) for arm, held in same[-1].other_arms.items()
            }
            ended = same[-1].resolved_at and max(noticed(same[-1].resolved_at), drop.fired_at)
            return replace(same[-1], fired_at=drop.fired_at, resolved_at=ended, other_arms=others)
        resolution: Resolution = "recovered"
        if drop.metric in accepted and accepted[drop.metric] >= drop.fired_at:
            resolution = "accepted"
        elif _series(drop) not in statuses:
            resolution = "no longer watched"
        elif statuses[_series(drop)].evidence >= 0.5:
            # Late feedback has moved the evidence just short of firing, which is no recovery.
            return drop
        return replace(drop, resolved_at=max(now, drop.fired_at), resolution=resolution)

    alerts = [alert if alert.resolved_at else _made_of(map(followed, alert.drops), alert) for alert in known]
    closed = {alert.id for alert in known if alert.resolved_at}
    for drop in sorted(found.drops, key=lambda drop: drop.fired_at):
        ends = [each.resolved_at for alert in alerts for each in alert.drops if _same(each, drop)]
        if ends and (drop.resolved_at or None in ends):
            continue
        # A version that is served again, and is still bad, fires again.
        fired_at = drop.fired_at if drop.resolved_at else noticed(drop.fired_at)
        _place(replace(drop, fired_at=max([fired_at, *filter(None, ends)])), alerts, closed)
    # An alert that has been sent keeps its metric, or Prometheus would take it for another.
    goal = next((status.metric for status in found.series if status.primary), None)
    return alerts[: len(known)] + [_introduced(alert, goal) for alert in alerts[len(known) :]]


def _introduced(alert: Alert, goal: str | None) -> Alert:
    """It is about the goal where that is among its drops, and otherwise about the first to fall."""
    metric = goal if any(drop.metric == goal for drop in alert.drops) else alert.metric
    return _made_of(alert.drops, replace(alert, metric=metric, id=stamped(f"degradation/{metric}", alert.fired_at)))


def _place(drop: Drop, alerts: list[Alert], closed: set[str]) -> None:
    for index, alert in enumerate(alerts):
        related = drop.onset <= alert.fired_at + _SAME_INCIDENT or drop.metric in {each.metric for each in alert.drops}
        if related and _overlap(alert, drop) and (drop.resolved_at or alert.id not in closed):
            if alert.id not in closed:
                alerts[index] = _made_of([*alert.drops, drop], alert)
            return
    alerts.append(_made_of([drop], Alert(name="degradation", metric=drop.metric, summary="", fired_at=drop.fired_at)))


def leading(drops: Iterable[Drop], metric: str | None) -> Drop:
    """The drop whose figures an alert about `metric` gives."""
    return min(drops, key=lambda drop: (drop.metric != metric, drop.segment is not None))


def _made_of(given: Iterable[Drop], alert: Alert) -> Alert:
    drops = tuple(given)
    headline = leading(drops, alert.metric)
    last = max(drops, key=lambda drop: drop.resolved_at or _NEVER)
    return replace(
        alert,
        drops=drops,
        arms=_settled_arms(drops),
        segments=tuple(sorted({drop.segment for drop in drops if drop.segment is not None})),
        baseline=headline.baseline,
        current=headline.current,
        onset=headline.onset,
        resolved_at=last.resolved_at,
        resolution=last.resolution,
    )


def _settled_arms(drops: Sequence[Drop]) -> tuple[str, ...]:
    """The arms that fell, in the experiments whose other arms have each fallen too, or are shown to have held."""
    fallen = {arm for drop in drops for arm in drop.arms}
    cleared = {arm for drop in drops for arm, held in drop.other_arms.items() if held}
    unclear = {arm for drop in drops for arm in drop.other_arms} - cleared - fallen
    return tuple(sorted(arm for arm in fallen if experiment_of(arm) not in map(experiment_of, unclear)))


def summary(alert: Alert, metric: Metric) -> str:
    """What fell, from what to what, since when and where. `metric` is the alert's own."""
    before, after = (wording.value(metric, level) for level in (alert.baseline, alert.current))
    moved = "fell" if metric.better == "higher" else "rose"
    sentences = [f"Since {wording.moment(alert.onset)}, {wording.label(metric.name)} {moved} from {before} to {after}."]
    segments = f"the segment{'s' * (len(alert.segments) > 1)} {wording.listing(alert.segments)}" * bool(alert.segments)
    if places := list(filter(None, [wording.arms(alert.arms), segments])):
        sentences.append(f"It shows in {', and in '.join(places)}.")
    if not alert.arms and any(drop.arms for drop in alert.drops):
        sentences.append("There is too little data to say whether it affects one arm or all of them.")
    if others := sorted({wording.label(drop.metric) for drop in alert.drops if drop.metric != metric.name}):
        sentences.append(f"Also worse: {wording.listing(others)}.")
    return " ".join(sentences)
