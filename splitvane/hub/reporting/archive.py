"""A closed run as a record: when its result stops changing, how it reads, and the experiments that have finished."""

from collections.abc import Collection, Mapping, Sequence

import msgspec
from msgspec.structs import replace

from splitvane.analysis.abtest.results import ExperimentResult, State
from splitvane.clock import utc
from splitvane.config.experiments import digest
from splitvane.config.root import Config
from splitvane.hub.api.web import route
from splitvane.hub.context import Hub
from splitvane.hub.control.runs import RunState
from splitvane.plan import Arm
from splitvane.store import history, state
from splitvane.store.database import Connection
from splitvane.store.history import AuditEntry

SETTLE_SECONDS = 600.0
"""For this long after a run has closed, records that were on their way still enter its result."""

_CLOSINGS: dict[str, State] = {"rollback": "rolled_back", "promote": "promoted"}


class ClosedRun(msgspec.Struct, frozen=True):
    result: ExperimentResult
    arms: tuple[Arm, ...]
    """What each arm changed, with its prompt."""


class ArchivedExperiment(msgspec.Struct, frozen=True):
    """One that has left the config. `/api/audit` has its audit trail."""

    name: str
    runs: list[ClosedRun]
    """Newest first."""


def rules_of(config: Config, experiment: str) -> str:
    """A digest of every setting that a run's result depends on."""
    return digest(repr([config.experiments[experiment], config.metrics, config.scorers]))


def save(db: Connection, result: ExperimentResult, rules: str) -> None:
    history.save_result(db, result.run, result)
    state.save(db, f"rules/{result.run}", rules)


def final_results(
    db: Connection, config: Config, run_states: Mapping[str, RunState], now: float
) -> dict[str, ExperimentResult]:
    """The stored result of each closed run that has settled, or whose rules have been edited since."""
    found = {}
    for name, run_state in run_states.items():
        run, closed_at = run_state.planned.run, run_state.closed_at
        if closed_at is not None and (stored := history.result(db, run)):
            result = msgspec.json.decode(stored, type=ExperimentResult)
            has_settled = result.closed_at is not None and now >= closed_at + SETTLE_SECONDS
            if has_settled or state.load(db, f"rules/{run}", str, "") != rules_of(config, name):
                found[name] = result
    return found


def as_closed(result: ExperimentResult) -> ExperimentResult:
    """With no verdict, it says what had been shown and what was still awaited, and looks forward to nothing."""
    arms = {
        name: replace(arm, reason=_no_verdict(arm.reason)) if arm.verdict == "keep_running" else arm
        for name, arm in result.arms.items()
    }
    if result.verdict != "keep_running":
        return replace(result, arms=arms)
    reason = _no_verdict(result.reason)
    if not any(arm.users for arm in arms.values()):
        paired = ((source, getattr(arm, source)) for arm in arms.values() for source in ("replay", "shadow"))
        taught = (f"In {source}, {each.summary}" for source, each in paired if each and each.pairs)
        reason = " ".join(["Closed before a verdict: no users were compared.", *taught])
    return replace(result, arms=arms, reason=reason, expected_at=None, forecast=None, metric_forecasts={}, advice=None)


def _no_verdict(reason: str) -> str:
    _, colon, why = reason.partition(": ")
    return f"Closed before a verdict: {why.removeprefix('so far ')}" if colon else "It closed with no verdict."


def closed_runs(runs: Sequence[history.Run], audit: Sequence[AuditEntry]) -> dict[str, ClosedRun]:
    """Those of one experiment's runs that have closed with a result. Both lists come newest first."""
    found, until = {}, float("inf")
    for run in runs:
        closings = [each for each in audit if each.action in _CLOSINGS and run.started_at <= each.at <= until]
        until = run.started_at
        if run.closed_at is not None and run.result is not None:
            # The last pass over a run may have come before its close, so how it ended is the audit trail's to say.
            result = replace(
                as_closed(msgspec.json.decode(run.result, type=ExperimentResult)),
                state=_CLOSINGS[closings[0].action] if closings else "running",
                closed_at=utc(run.closed_at),
                decided_at=utc(closings[0].at) if closings else None,
                chosen=_chosen(run, closings[0]) if closings else None,
                serving=None,
            )
            found[run.planned.run] = ClosedRun(result, run.planned.arms)
    return found


def _chosen(run: history.Run, closing: AuditEntry) -> str | None:
    return next((arm.name for arm in run.planned.arms if closing.detail.startswith(f"Everyone gets {arm.name}.")), None)


def _archived(db: Connection, in_config: Collection[str]) -> list[ArchivedExperiment]:
    names = dict.fromkeys(run.planned.name for run in history.runs(db) if run.planned.name not in in_config)
    found = {name: closed_runs(history.runs(db, name), history.audit(db, name)) for name in names}
    return [ArchivedExperiment(name, list(runs.values())) for name, runs in found.items() if runs]


@route("GET /api/archive")
async def archived(hub: Hub) -> list[ArchivedExperiment]:
    """The experiments that have left the config, with each run's result and arms, the latest first."""
    return await hub.store.read(_archived, list(hub.control.runs))
