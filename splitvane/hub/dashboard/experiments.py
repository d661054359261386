"""Gathers all that is shown of one run of an experiment, and its pairs of answers from replay and shadow."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple, get_args

from splitvane.analysis import wording
from splitvane.analysis.abtest.results import ExperimentResult
from splitvane.analysis.metrics import Metric
from splitvane.analysis.probes.pairs import PairedResult
from splitvane.errors import NotFoundError, require_experiment
from splitvane.hub.dashboard.answers import offset_in
from splitvane.hub.dashboard.changes import Changes, changes
from splitvane.hub.dashboard.charts import Chart, ChartPoint, Event, time_chart
from splitvane.hub.dashboard.status import Status, status_of
from splitvane.hub.reporting.archive import ArchivedExperiment, closed_runs
from splitvane.plan import PairSource
from splitvane.probes.comparisons import Comparison, ShownPair, listed
from splitvane.store import answers, history
from splitvane.store.database import Connection
from splitvane.store.history import AuditEntry, Look

PAGE_PAIRS = 20
_OUTCOMES = {"losses": -1, "ties": 0, "wins": 1}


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


class PairsView(NamedTuple):
    result: ExperimentResult
    comparison: Comparison
    paired: PairedResult
    outcome: str | None
    """The one of `_OUTCOMES` that the list keeps to."""
    offset: int
    pairs: list[ShownPair]
    has_more: bool


def _history(
    db: Connection, name: str, live: ExperimentResult | None, run: str | None
) -> tuple[str, dict[str, history.Run], dict[str, ExperimentResult], list[AuditEntry]]:
    """The run that is meant, which is by default the latest; all runs and their results; and the audit trail.

    `live` is the current run's result, which an archived experiment lacks.
    """
    runs, audit = {each.planned.run: each for each in history.runs(db, name)}, history.audit(db, name)
    if not runs:
        require_experiment(name, {each.planned.name for each in history.runs(db)})
    results = {key: each.result for key, each in closed_runs(list(runs.values()), audit).items()}
    results |= {live.run: live} if live else {}
    run = run or (live.run if live else next(iter(results), ""))
    if run not in results:
        raise NotFoundError(f"{name} has no results for that run.")
    return run, runs, results, audit


def run_view(db: Connection, name: str, live: ExperimentResult | None, run: str | None, *, masked: bool) -> RunView:
    """`masked` is for a page that leaves the hub."""
    run, runs, results, audit = _history(db, name, live, run)
    result, planned, looks = results[run], runs[run].planned, history.looks(db, run)
    events = plan_changes(entry for entry in audit if entry.at <= (runs[run].closed_at or entry.at))
    prompt = answers.callers_prompt(db, runs[run])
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
        changes={arm.name: changes(control, arm.change, prompt, masked=masked) for arm in challengers},
        others=[
            OtherRun(key, each.started_at, each.closed_at, results.get(key)) for key, each in runs.items() if key != run
        ],
        audit=audit,
    )


def pairs_view(db: Connection, name: str, live: ExperimentResult | None, query: Mapping[str, str]) -> PairsView:
    """Of the `arm` and `source` in the query, or else of the first that have pairs."""
    run, runs, results, _ = _history(db, name, live, query.get("run"))
    planned, result = runs[run].planned, results[run]
    found = [
        (Comparison(planned, arm, source), paired)
        for source in get_args(PairSource)
        for arm in planned.mirrored
        if (query.get("arm") or arm.name, query.get("source") or source) == (arm.name, source)
        and (paired := getattr(result.arms.get(arm.name), source, None))
    ]
    if not found:
        raise NotFoundError(f"{name} has no such pairs. They come from `splitvane replay {name}`, or from `shadow`.")
    comparison, paired = max(found, key=lambda each: each[1].pairs > 0)
    outcome, offset = query["outcome"] if query.get("outcome") in _OUTCOMES else None, offset_in(query)
    pairs = listed(db, comparison, offset, PAGE_PAIRS + 1, _OUTCOMES.get(outcome or ""))
    return PairsView(result, comparison, paired, outcome, offset, pairs[:PAGE_PAIRS], len(pairs) > PAGE_PAIRS)


def finished(
    live: Mapping[str, ExperimentResult], archive: Iterable[ArchivedExperiment]
) -> list[tuple[str, ExperimentResult, Status]]:
    """The last run of each experiment that has been decided or has left the config, the latest first.

    Of an archived one, a last run that never had users says less than the one before it.
    """
    results = {
        each.name: max((run.result for run in each.runs), key=lambda run: any(arm.users for arm in run.arms.values()))
        for each in archive
    } | dict(live)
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
