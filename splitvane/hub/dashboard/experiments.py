"""Gathers all that is shown of one run of an experiment."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from splitvane.analysis import wording
from splitvane.analysis.abtest.results import ExperimentResult
from splitvane.analysis.metrics import Metric
from splitvane.errors import NotFoundError, require_experiment
from splitvane.hub.dashboard.changes import Changes, changes
from splitvane.hub.dashboard.charts import Chart, ChartPoint, Event, time_chart
from splitvane.hub.dashboard.status import Status, status_of
from splitvane.hub.reporting.archive import ArchivedExperiment, closed_runs
from splitvane.store import answers, history
from splitvane.store.database import Connection
from splitvane.store.history import AuditEntry, Look


class OtherRun(NamedTuple):
    id: str
    started_at: float
    closed_at: float | None
    result: ExperimentResult | None


@dataclass(frozen=True)
class RunView:
    name: str
    current: bool
    """Whether controls act on it."""
    is_latest: bool
    status: Status
    result: ExperimentResult
    curves: dict[str, Chart | None]
    changes: dict[str, Changes]
    others: list[OtherRun]
    audit: list[AuditEntry]


def run_view(
    db: Connection, name: str, live: ExperimentResult | None, run: str | None, *, from_traffic: bool
) -> RunView:
    """`live` is the current run's result, which an archived experiment lacks. `run` is by default the latest.

    The callers' prompt is read from a conversation, and may hold a user's data. Without `from_traffic` it is left out.
    """
    runs, audit = {each.planned.run: each for each in history.runs(db, name)}, history.audit(db, name)
    if not runs:
        require_experiment(name, {each.planned.name for each in history.runs(db)})
    results = {key: each.result for key, each in closed_runs(list(runs.values()), audit).items()}
    results |= {live.run: live} if live else {}
    run = run or (live.run if live else next(iter(results), ""))
    result = results.get(run)
    if result is None:
        raise NotFoundError(f"{name} has no results for that run.")
    planned, looks = runs[run].planned, history.looks(db, run)
    events = plan_changes(entry for entry in audit if entry.at <= (runs[run].closed_at or entry.at))
    prompt = answers.callers_prompt(db, run) if from_traffic else None
    control = planned.arm(planned.control).change
    challengers = [arm for arm in planned.arms if arm.name != planned.control]
    goal = result.metrics[result.goal]
    return RunView(
        name,
        current=result is live,
        is_latest=result is (live or next(iter(results.values()))),
        status=status_of(name, result, is_archived=live is None),
        result=result,
        curves={
            arm.name: _curve(goal, [look for look in looks if look.arm == arm.name], events) for arm in challengers
        },
        changes={arm.name: changes(control, arm.change, prompt, masked=not from_traffic) for arm in challengers},
        others=[
            OtherRun(key, each.started_at, each.closed_at, results.get(key)) for key, each in runs.items() if key != run
        ],
        audit=audit,
    )


def finished(
    live: Mapping[str, ExperimentResult], archive: Iterable[ArchivedExperiment]
) -> list[tuple[str, ExperimentResult, Status]]:
    """The last run of each experiment that has been decided or has left the config, the latest first."""
    results = {each.name: each.runs[0].result for each in archive} | dict(live)
    ends = {name: at for name, result in results.items() if (at := result.decided_at or result.closed_at)}
    return [
        (name, results[name], status_of(name, results[name], is_archived=name not in live))
        for name in sorted(ends, key=ends.__getitem__, reverse=True)
    ]


def plan_changes(entries: Iterable[AuditEntry]) -> list[Event]:
    return [
        Event("change", f"{entry.action.capitalize()} {entry.experiment or ''}: {entry.detail}", entry.at)
        for entry in entries
    ]


def _curve(goal: Metric, looks: list[Look], events: list[Event]) -> Chart | None:
    def point(look: Look) -> ChartPoint:
        band = (look.low, look.high)
        note = f"{wording.difference(goal, look.difference)} ({wording.interval(goal, band)})"
        return ChartPoint(look.looked_at, look.difference, band, note=f"{note}, {wording.count(look.users, 'user')}")

    def write(level: float) -> str:
        return wording.difference(goal, level).removesuffix(" points")

    return time_chart(list(map(point, looks)), write, events=events, around_zero=True)
