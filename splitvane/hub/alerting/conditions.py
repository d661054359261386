"""Everything but degradation that deserves an alert. Each holds or does not at each pass. No I/O."""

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
from splitvane.store.traffic_gaps import TrafficGap

SILENT_MINUTES = 30
"""A silence is an alert once it covers this many minutes that are usually busy."""
_EVENT_SECONDS = HOUR
"""How long an alert stays open for something that happened and is over."""
_LOSSES = ("exchanges_dropped", "transcripts_dropped", "records_invalid", "batches_lost")
_FLOOR_USERS = 30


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
    rolled_back: Sequence[str]
    """Experiments that the hub itself rolled back. An operator needs no telling."""
    losses: Losses
    shedding: Sequence[str]
    """What replicas say that they have no room for now."""
    silences: Mapping[str | None, TrafficGap]
    """By metric, and under None for traffic."""
    metric: Callable[[str], Metric]
    now: float

    def alert(self, name: AlertName, about: Sequence[str], summary: str, **details: Any) -> Alert:
        return Alert(name=name, id="/".join([name, *about]), summary=summary, fired_at=utc(self.now), **details)


def follow(known: Sequence[Alert], situation: AlertInputs) -> list[Alert]:
    """The known alerts, each kept open or resolved, and then the new ones."""
    already = {subject_of(alert) for alert in known if not alert.resolved_at}
    holding = {alert.id: alert for alert in _holding(situation, already)}
    alerts = []
    for alert in known:
        if alert.resolved_at:
            alerts.append(alert)
        elif still := holding.pop(subject_of(alert), None):
            alerts.append(replace(still, id=alert.id, fired_at=alert.fired_at))
        else:
            alerts.append(replace(alert, resolved_at=utc(situation.now)))
    return alerts + [replace(alert, id=stamped(alert.id, alert.fired_at)) for alert in holding.values()]


def _holding(situation: AlertInputs, already: set[str]) -> Iterator[Alert]:
    for name, result in situation.report.experiments.items():
        yield from _of_experiment(situation, name, result)
    yield from _floors(situation, already)
    yield from _probes(situation)
    yield from _silences(situation)
    yield from _scorers(situation)
    yield from _losses(situation)
    if situation.config_problem:
        yield situation.alert("config_rejected", [], situation.config_problem)


def _of_experiment(situation: AlertInputs, name: str, result: ExperimentResult) -> Iterator[Alert]:
    def alert(kind: AlertName, about: Sequence[str], summary: str, **details: Any) -> Alert:
        return situation.alert(kind, [name, result.run, *about], summary, experiment=name, **details)

    # An automatic rollback closes the run in the very pass that finds the harm.
    just_closed = bool(result.closed_at and situation.now < result.closed_at.timestamp() + _EVENT_SECONDS)
    rolled_back = name in situation.rolled_back and just_closed
    if rolled_back:
        why = " ".join(result.arms[arm].reason for arm in result.harmful)
        yield alert(
            "rollback", [], f"{name} was rolled back automatically, and everyone gets {result.serving}. {why}".strip()
        )
    elif result.state != "running":
        return
    harmed = [arm for arm in result.harmful if any(gate.status == "harmed" for gate in result.arms[arm].gates)]
    for arm in harmed:
        gates = [gate for gate in result.arms[arm].gates if gate.status == "harmed"]
        segments = tuple(gate.segment for gate in gates if gate.segment)
        summary = f"{name}: {result.arms[arm].reason}"
        yield alert(
            "guardrail_harmed", [arm], summary, metric=gates[0].metric, arms=(f"{name}={arm}",), segments=segments
        )
    if rolled_back:
        return
    if result.ratio_flagged:
        yield alert("sample_ratio", [], f"{name}: {result.reason}")
    elif result.verdict != "keep_running" and not (result.verdict == "roll_back" and harmed):
        yield alert("verdict", [result.verdict], f"{name}: {result.reason}", metric=result.goal)


def _floors(situation: AlertInputs, already: set[str]) -> Iterator[Alert]:
    for name, floor in situation.config.floors.items():
        metric, firing = situation.metric(name), f"floor/{name}" in already
        # To resolve it must clear the floor by a little, or a level right at the floor would page at every pass.
        levels = {
            watch: watch.current
            for watch in situation.report.watches
            if watch.metric == name
            and watch.segment is None
            and watch.current is not None
            and watch.users >= (_FLOOR_USERS / 2 if firing else _FLOOR_USERS)
            and metric.sign * (watch.current - floor) < firing * metric.span * 0.1 / math.sqrt(watch.users)
        }
        if levels:
            worst = min(levels.values(), key=lambda level: metric.sign * level)
            arms = tuple(arm for watch in levels for arm in watch.arms)
            summary = (
                f"Over the last 24 hours, {wording.label(name)} is {wording.value(metric, worst)}"
                f"{f' in {wording.listing(arms)}' if arms else ''}, against a "
                f"{'floor' if metric.sign > 0 else 'ceiling'} of {wording.value(metric, floor)}."
            )
            yield situation.alert("floor", [name], summary, metric=name, arms=arms, baseline=floor, current=worst)


def _probes(situation: AlertInputs) -> Iterator[Alert]:
    probes = situation.report.probes

    def arms(chosen: Sequence[ProbeStatus]) -> tuple[str, ...]:
        return tuple(f"{each.experiment}={each.arm}" for each in chosen if each.arm)

    if firing := [each for each in probes if each.state == "firing"]:
        first, summary = firing[0], " ".join(each.summary for each in firing)
        levels = {"baseline": first.baseline, "current": first.pass_rate, "onset": first.since}
        yield situation.alert("probe_regression", [], summary, arms=arms(firing), **levels)
    if failing := [each for each in probes if each.problem]:
        yield situation.alert("probe_failing", [], f"The daily probe failed: {failing[0].problem}", arms=arms(failing))


def _silences(situation: AlertInputs) -> Iterator[Alert]:
    stopped = {
        name: utc(each.since) for name, each in situation.silences.items() if each.usual_minutes >= SILENT_MINUTES
    }
    if since := stopped.get(None):
        summary = (
            f"No request has been recorded since {wording.moment(since)}, though these hours are usually busy. "
            "Check that callers reach the proxy, and that the proxy reaches the hub."
        )
        yield situation.alert("traffic_stopped", [], summary, onset=since)
    # Feedback follows traffic, so its silence is news only if the traffic went on without it.
    traffic = situation.silences.get(None)
    for name, since in stopped.items():
        if name and (not traffic or traffic.since > since.timestamp() + 60 * SILENT_MINUTES):
            summary = (
                f"No feedback on {name} has arrived since {wording.moment(since)}, though it usually does at these "
                f"hours. Check what sends it, or run `splitvane accept {name}` if it has been retired."
            )
            yield situation.alert("feedback_stopped", [name], summary, metric=name, onset=since)


def _scorers(situation: AlertInputs) -> Iterator[Alert]:
    for name, scorer in situation.report.scorers.items():
        if scorer.failing:
            summary = f"The scorer {name} is failing ({scorer.failing}), so it cannot show a drop."
            yield situation.alert("scorer_failing", [name], summary, metric=name)
        elif scorer.lag_seconds > 60 * situation.config.scorer_lag_minutes:
            summary = (
                f"The scorer {name} is {wording.duration(scorer.lag_seconds)} behind, with "
                f"{wording.count(scorer.waiting, 'answer')} waiting. Lower its sample, or raise its limits."
            )
            yield situation.alert("scorer_lagging", [name], summary, metric=name)


def _losses(situation: AlertInputs) -> Iterator[Alert]:
    losses, sentences = situation.losses, []
    if situation.now < losses.grew_at + _EVENT_SECONDS:
        lost = {name: count - losses.before.get(name, 0) for name, count in losses.counts.items()}
        sentences += [f"{EVENTS[name].capitalize()}: {count:,}." for name, count in lost.items() if count > 0]
    if situation.shedding:
        sentences.append(f"A journal has no room for {wording.listing(situation.shedding)}.")
    if sentences:
        yield situation.alert("records_dropped", [], " ".join(["Records are being lost.", *sentences]))
