"""Every alert but degradation. Each is a condition that holds or does not at each pass. No I/O."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec
from msgspec.structs import replace

from splitvane.analysis import wording
from splitvane.analysis.abtest.results import ExperimentResult
from splitvane.analysis.degradation.alerts import Alert, AlertName, stamped, subject_of
from splitvane.analysis.metrics import Metric
from splitvane.analysis.probes.status import ProbeStatus
from splitvane.analysis.report import Report
from splitvane.clock import HOUR, utc
from splitvane.config.monitor import MonitorConfig
from splitvane.records import EVENTS
from splitvane.store.traffic_gaps import AbandonedCalls, TrafficGap

SILENT_MINUTES = 30
"""A silence is an alert once it covers this many minutes that are usually busy."""
_EVENT_SECONDS = HOUR
"""How long an alert stays open for something that happened and is over."""
_DAMAGE = (
    *("batches_lost", "journal_damaged", "store_damaged", "store_replaced"),
    *("store_behind", "rows_lost", "texts_damaged"),
)
_LOSSES = ("exchanges_dropped", "transcripts_dropped", "records_invalid", *_DAMAGE)
_FLOOR_USERS = 30
LEAST_ABANDONED_SHARE = 0.1
_LEAST_ABANDONING_USERS = 5


class Losses(msgspec.Struct, frozen=True):
    """The counters of dropped records, as last seen and as they stood before the latest run of losses."""

    counts: dict[str, int] = {}
    before: dict[str, int] = {}
    grew_at: float = 0.0

    def after(self, events: Mapping[str, int], now: float) -> "Losses":
        counts = {name: events[name] for name in _LOSSES if events.get(name)}
        if counts == self.counts:
            return self
        return Losses(counts, self.before if now < self.grew_at + _EVENT_SECONDS else self.counts, now)


@dataclass(frozen=True)
class AlertInputs:
    report: Report
    config: MonitorConfig
    config_problem: str | None
    outdated: Mapping[str, str]
    """The replicas that do not serve the present plan, each with the reason."""
    rolled_back: Sequence[str]
    """Experiments that the hub itself rolled back. An operator's own rollback needs no alert."""
    losses: Losses
    shedding: Sequence[str]
    """What replicas say that they have no room for now."""
    silences: Mapping[str | None, TrafficGap]
    """By metric, and under None for traffic."""
    abandoned: AbandonedCalls
    metric: Callable[[str], Metric]
    now: float

    def alert(self, name: AlertName, about: Sequence[str], summary: str, **details: Any) -> Alert:
        return Alert(name=name, id="/".join([name, *about]), summary=summary, fired_at=utc(self.now), **details)


def follow(known: Sequence[Alert], inputs: AlertInputs) -> list[Alert]:
    """The known alerts, each kept open or resolved, and then the new ones."""
    already = {subject_of(alert): alert for alert in known if not alert.resolved_at}
    holding = {alert.id: alert for alert in _holding(inputs, already)}
    alerts = []
    for alert in known:
        if alert.resolved_at:
            alerts.append(alert)
        elif still := holding.pop(subject_of(alert), None):
            alerts.append(replace(still, id=alert.id, fired_at=alert.fired_at))
        else:
            alerts.append(replace(alert, resolved_at=utc(inputs.now)))
    return alerts + [replace(alert, id=stamped(alert.id, alert.fired_at)) for alert in holding.values()]


def _holding(inputs: AlertInputs, already: Mapping[str, Alert]) -> Iterator[Alert]:
    for name, result in inputs.report.experiments.items():
        yield from _of_experiment(inputs, name, result)
    yield from _floors(inputs, already)
    yield from _probes(inputs)
    yield from _abandoned(inputs, already.get("calls_abandoned"))
    yield from _silences(inputs)
    yield from _scorers(inputs)
    yield from _losses(inputs)
    if inputs.config_problem:
        yield inputs.alert("config_rejected", [], inputs.config_problem)
    if inputs.outdated:
        lead = "Not every worker serves the present plan, so a rollback or other change has not reached all users."
        reasons = (f"{name} {reason}." for name, reason in inputs.outdated.items())
        yield inputs.alert("replica_outdated", [], " ".join([lead, *reasons]))


def _of_experiment(inputs: AlertInputs, name: str, result: ExperimentResult) -> Iterator[Alert]:
    def alert(kind: AlertName, about: Sequence[str], summary: str, **details: Any) -> Alert:
        return inputs.alert(kind, [name, result.run, *about], summary, experiment=name, **details)

    # An automatic rollback closes the run in the very pass that finds the harm.
    just_closed = bool(result.closed_at and inputs.now < result.closed_at.timestamp() + _EVENT_SECONDS)
    rolled_back = name in inputs.rolled_back and just_closed
    if rolled_back:
        why = " ".join(result.arms[arm].reason for arm in result.harmful)
        yield alert(
            "rollback", [], f"{name} was rolled back automatically, and everyone gets {result.serving}. {why}".strip()
        )
    elif result.state != "running":
        if (arm := result.serving) in result.harmful:
            summary = f"{name}: everyone gets {arm}, which is proven to do harm. {result.arms[arm].reason}"
            metric = next(
                (guardrail.metric for guardrail in result.arms[arm].gates if guardrail.status == "harmed"), result.goal
            )
            yield alert("guardrail_harmed", [arm], summary, metric=metric, arms=(f"{name}={arm}",))
        return
    harmed = [
        arm for arm in result.harmful if any(guardrail.status == "harmed" for guardrail in result.arms[arm].gates)
    ]
    for arm in harmed:
        guardrails = [guardrail for guardrail in result.arms[arm].gates if guardrail.status == "harmed"]
        segments = tuple(guardrail.segment for guardrail in guardrails if guardrail.segment)
        summary = f"{name}: {result.arms[arm].reason}"
        yield alert(
            "guardrail_harmed", [arm], summary, metric=guardrails[0].metric, arms=(f"{name}={arm}",), segments=segments
        )
    if rolled_back:
        return
    if result.ratio_flagged:
        yield alert("sample_ratio", [], f"{name}: {result.reason}")
    elif result.verdict != "keep_running" and not (result.verdict == "roll_back" and harmed):
        yield alert("verdict", [result.verdict], f"{name}: {result.reason}", metric=result.goal)


def _floors(inputs: AlertInputs, already: Mapping[str, Alert]) -> Iterator[Alert]:
    for name, floor in inputs.config.floors.items():
        metric, firing = inputs.metric(name), f"floor/{name}" in already
        # To resolve it must clear the floor by a little, or a level right at the floor would page at every pass.
        levels = {
            status: status.current
            for status in inputs.report.series
            if status.metric == name
            and status.segment is None
            and status.current is not None
            and status.users >= (_FLOOR_USERS / 2 if firing else _FLOOR_USERS)
            and metric.sign * (status.current - floor) < firing * metric.span * 0.1 / math.sqrt(status.users)
        }
        if levels:
            worst = min(levels.values(), key=lambda level: metric.sign * level)
            arms = tuple(arm for status in levels for arm in status.arms)
            summary = (
                f"Over the last 24 hours, {wording.label(name)} is {wording.value(metric, worst)}"
                f"{f' in {wording.arms(arms)}' if arms else ''}, against a "
                f"{'floor' if metric.sign > 0 else 'ceiling'} of {wording.value(metric, floor)}."
            )
            yield inputs.alert("floor", [name], summary, metric=name, arms=arms, baseline=floor, current=worst)


def _probes(inputs: AlertInputs) -> Iterator[Alert]:
    probes = inputs.report.probes

    def arms(chosen: Sequence[ProbeStatus]) -> tuple[str, ...]:
        return tuple(f"{each.experiment}={each.arm}" for each in chosen if each.arm)

    if firing := [each for each in probes if each.state == "firing"]:
        first, summary = firing[0], " ".join(each.summary for each in firing)
        levels = {"baseline": first.baseline, "current": first.pass_rate, "onset": first.since}
        yield inputs.alert("probe_regression", [], summary, arms=arms(firing), **levels)
    if failing := [each for each in probes if each.problem]:
        yield inputs.alert("probe_failing", [], f"The daily probe failed: {failing[0].problem}", arms=arms(failing))


def _abandoned(inputs: AlertInputs, firing: Alert | None) -> Iterator[Alert]:
    """A call that hangs raises no error and gets no feedback, so nothing else would show it."""
    latest, leniency = inputs.abandoned, 2 if firing else 1
    usual = (firing.baseline or 0.0) if firing else latest.usual_share
    # Half of the way from the usual share to all calls is the most that is asked.
    limit = min(max(LEAST_ABANDONED_SHARE, 2 * usual), (1 + usual) / 2)
    is_high = latest.share - usual >= (limit - usual) / leniency and latest.users >= _LEAST_ABANDONING_USERS / leniency
    if is_high and inputs.config.covers("gave_up_waiting"):
        summary = (
            f"Callers gave up waiting on {wording.percent(latest.share)} of the latest "
            f"{wording.count(latest.calls, 'call')}{f', against {wording.percent(usual)} before' if usual else ''}. "
            "Check whether the model's provider is slow or hangs."
        )
        yield inputs.alert(
            "calls_abandoned", [], summary, metric="gave_up_waiting", baseline=usual, current=latest.share
        )


def _silences(inputs: AlertInputs) -> Iterator[Alert]:
    stopped = {name: utc(each.since) for name, each in inputs.silences.items() if each.usual_minutes >= SILENT_MINUTES}
    if since := stopped.get(None):
        summary = (
            f"No request has been recorded since {wording.moment(since)}, though these hours are usually busy. "
            "Check that callers reach the proxy, and that the proxy reaches the hub."
        )
        yield inputs.alert("traffic_stopped", [], summary, onset=since)
    # Feedback follows traffic, so its silence is news only if the traffic went on without it.
    traffic = inputs.silences.get(None)
    for name, since in stopped.items():
        if name and (not traffic or traffic.since > since.timestamp() + 60 * SILENT_MINUTES):
            summary = (
                f"No feedback on {name} has arrived since {wording.moment(since)}, though it usually does at these "
                f"hours. Check what sends it, or run `splitvane accept {name}` if it has been retired."
            )
            yield inputs.alert("feedback_stopped", [name], summary, metric=name, onset=since)


def _scorers(inputs: AlertInputs) -> Iterator[Alert]:
    for name, scorer in inputs.report.scorers.items():
        if scorer.failing:
            summary = f"The scorer {name} is failing ({scorer.failing}), so it cannot show a drop."
            yield inputs.alert("scorer_failing", [name], summary, metric=name)
        elif scorer.lag_seconds > 60 * inputs.config.scorer_lag_minutes:
            summary = (
                f"The scorer {name} is {wording.duration(scorer.lag_seconds)} behind, with "
                f"{wording.count(scorer.waiting, 'answer')} waiting. Lower its sample, or raise its limits."
            )
            yield inputs.alert("scorer_lagging", [name], summary, metric=name)


def _losses(inputs: AlertInputs) -> Iterator[Alert]:
    losses, lead, sentences = inputs.losses, "Records are being lost.", []
    if inputs.now < losses.grew_at + _EVENT_SECONDS:
        lost = {name: count - losses.before.get(name, 0) for name, count in losses.counts.items()}
        sentences += [f"{EVENTS[name].capitalize()}: {count:,}." for name, count in lost.items() if count > 0]
        if any(lost.get(name, 0) > 0 for name in _DAMAGE):
            lead = "Records have been lost, and results lack them."
    if inputs.shedding:
        sentences.append(f"A journal has no room for {wording.listing(inputs.shedding)}.")
    if sentences:
        yield inputs.alert("records_dropped", [], " ".join([lead, *sentences]))
