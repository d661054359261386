"""What the daily probe remembers of one arm, and how a run moves that on. No I/O."""

from collections.abc import Sequence
from statistics import fmean

import msgspec
from msgspec.structs import replace

from splitvane.analysis.probes import detector
from splitvane.analysis.probes.detector import MIN_RUNS, ProbeMemory
from splitvane.analysis.probes.results import CaseRun, problems, summarise
from splitvane.analysis.probes.status import ProbeStatus
from splitvane.analysis.wording import count, listing, moment, percent
from splitvane.clock import DAY, HOUR, utc

RETRY_SECONDS = HOUR
"""After a run in which every call failed."""
USUALLY = 0.7
NAMED_CASES = 5
UNKNOWN_SHARE = 0.2
"""With more unknown attempts than this, the run has a problem that somebody should hear of."""


class ProbeSeries(msgspec.Struct, frozen=True):
    status: ProbeStatus
    memory: ProbeMemory = ProbeMemory()
    last: dict[str, float] = {}
    """The last run's results."""
    due_at: float = 0.0
    accepted_at: float = 0.0


def new_series(experiment: str, arm: str) -> ProbeSeries:
    return ProbeSeries(ProbeStatus(experiment, arm, summary="It has not run yet."))


def accept(series: ProbeSeries, at: float) -> ProbeSeries:
    """Start the baseline again from the last run, if the operator has accepted a new normal since it was started."""
    if at <= series.accepted_at or series.status.ran_at is None:
        return replace(series, accepted_at=max(at, series.accepted_at))
    summary = f"The last run's {percent(series.status.pass_rate)} was accepted, and the new normal is being learned."
    status = replace(series.status, state="learning", summary=summary, baseline=None, since=None, broken=())
    return replace(series, status=status, memory=detector.step(ProbeMemory(), series.last, at), accepted_at=at)


def advance(series: ProbeSeries, runs: Sequence[CaseRun], now: float) -> ProbeSeries:
    summary = summarise(runs)
    problem = None
    if summary.unknown > UNKNOWN_SHARE * summary.attempts:
        problem = (
            f"{summary.unknown:,} of {count(summary.attempts, 'attempt')} gave no result. {next(iter(problems(runs)))}"
        )
    status = replace(series.status, ran_at=utc(now), cases=len(runs), pass_rate=summary.pass_rate, problem=problem)
    results = {run.key: rate for run in runs if (rate := run.pass_rate) is not None}
    if not results:
        said = status.summary if status.state == "firing" else "The last run gave no result."
        return replace(series, status=replace(status, summary=said), due_at=now + RETRY_SECONDS)

    # A case that was edited or removed, or whose arm was, leaves the baseline with its old key.
    baseline = {run.key: series.memory.baseline[run.key] for run in runs if run.key in series.memory.baseline}
    usual = detector.normal(baseline, results).rates
    memory = detector.step(replace(series.memory, baseline=baseline), results, now)
    status = replace(
        status,
        state="firing" if memory.firing else "watching" if usual else "learning",
        baseline=fmean(baseline[key].passes / baseline[key].runs for key in usual) if usual else None,
        since=utc(memory.since) if memory.firing and memory.since else None,
        broken=tuple(run.id for run in runs if usual.get(run.key, 0) >= USUALLY and results[run.key] < 0.5),
    )
    watched_rate = fmean(results[key] for key in usual) if usual else None
    status = replace(status, summary=_describe(status, watched_rate, len(usual)))
    return replace(series, status=status, memory=memory, last=results, due_at=now + DAY)


def _describe(status: ProbeStatus, watched_rate: float | None, watched: int) -> str:
    if status.state == "learning":
        passed = f"{percent(status.pass_rate)} of {count(status.cases, 'case')} passed."
        return f"{passed} A case is watched once it has {MIN_RUNS} daily runs behind it."
    passed = f"{percent(watched_rate)} of {count(watched, 'watched case')} passed"
    levels = f"{passed}, against a usual {percent(status.baseline)}."
    if status.state == "watching":
        return levels
    arm = f" of the {status.arm} arm of {status.experiment}" if status.experiment else ""
    more = len(status.broken) - NAMED_CASES
    named = listing([*status.broken[:NAMED_CASES], *([f"{more:,} more"] if more > 0 else [])])
    broken = f" These usually pass, and failed: {named}." if named else ""
    return f"The daily probe{arm} has been worse since {moment(status.since)}. In its last run, {levels}{broken}"
