"""The state of an experiment's run, and how the config and operators move it from run to run. No I/O."""

import secrets

import msgspec
from msgspec.structs import replace

from splitvane.analysis.abtest.results import State
from splitvane.config.experiments import ExperimentConfig
from splitvane.errors import UserError, choices
from splitvane.plan import Experiment


class TestParameters(msgspec.Struct, frozen=True):
    """The question that a run asks. Changing it within the run would be a second try at a significant answer."""

    goal: str
    mde: float
    alpha: float
    rho: float


class RunState(msgspec.Struct, frozen=True):
    """One run, and what is being served for it."""

    planned: Experiment
    """Frozen while the state is not `running`, so that an edit waits for `resume`."""
    test: TestParameters
    started_at: float
    configured_traffic: float
    state: State = "running"
    closed_at: float | None = None
    acted_at: float = 0.0
    """When an operator or the hub last acted on the experiment. Of two accounts of it, the later one holds."""
    acted_by: str = ""


def _identity(run: RunState) -> object:
    """All that may not change within a run."""
    return run.planned.salt, run.planned.control, run.planned.match, run.test


def follow(run: RunState | None, name: str, table: ExperimentConfig, now: float) -> RunState:
    """The state once the config has been read."""
    test = TestParameters(table.goal, table.mde, table.alpha, table.rho)
    fresh = RunState(table.planned(name, secrets.token_hex(5)), test, now, table.traffic)
    if run is None:
        return fresh
    if run.state != "running":
        return run
    fresh = replace(fresh, acted_at=run.acted_at, acted_by=run.acted_by)
    if run.configured_traffic == table.traffic:
        # A ramp stands until `traffic` itself is edited.
        fresh = replace(fresh, planned=replace(fresh.planned, traffic=run.planned.traffic))
    if run.closed_at is None and _identity(run) == _identity(fresh):
        return replace(fresh, planned=replace(fresh.planned, run=run.planned.run), started_at=run.started_at)
    return fresh


def remove(run: RunState, now: float) -> RunState:
    """The state once the experiment has left the config."""
    return replace(run, planned=replace(run.planned, pins={}), closed_at=run.closed_at or now)


def recover(stored: RunState | None, cached: RunState, now: float) -> RunState:
    """The state once a plan has been found that the store may know nothing of."""
    if stored and stored.acted_at >= cached.acted_at:
        return stored
    is_known = stored and stored.planned.run == cached.planned.run
    # An open run whose data is gone must wait out `min_days` again.
    return cached if is_known or cached.closed_at else replace(cached, started_at=now)


def held_by(planned: Experiment, table: ExperimentConfig, now: float) -> RunState:
    """A closed run that serves what this part of a plan does."""
    state: State = "rolled_back" if planned.held == planned.control else "promoted"
    return replace(follow(None, planned.name, table, now), planned=planned, state=state, closed_at=now, acted_at=1.0)


def _hold(run: RunState, state: State, arm: str, closed_at: float | None) -> RunState:
    # Test users keep their arms during a pause, but nobody stays on an arm once the run is closed.
    planned = replace(run.planned, held=arm, pins=run.planned.pins if closed_at is None else {})
    return replace(run, planned=planned, state=state, closed_at=closed_at)


def _require_open(run: RunState, action: str) -> None:
    if run.closed_at is not None:
        name = run.planned.name
        raise UserError(
            f"{name} was {run.state.replace('_', ' ')}, so there is no run to {action}. "
            f"Start a new one with `splitvane resume {name}`, or serve control with `splitvane rollback {name}`."
        )


def pause(run: RunState) -> RunState:
    _require_open(run, "pause")
    return _hold(run, "paused", run.planned.control, None)


def resume(run: RunState, table: ExperimentConfig, now: float) -> RunState:
    return follow(replace(run, state="running"), run.planned.name, table, now)


def roll_back(run: RunState, now: float) -> RunState:
    return _hold(run, "rolled_back", run.planned.control, run.closed_at or now)


def promote(run: RunState, arm: str, now: float) -> RunState:
    names = [each.name for each in run.planned.arms]
    if arm not in names:
        raise UserError(f'{run.planned.name} has no arm "{arm}". {choices(arm, names)}')
    return _hold(run, "promoted", arm, run.closed_at or now)


def ramp(run: RunState, share: float, table: ExperimentConfig) -> RunState:
    _require_open(run, "ramp")
    # An edit of `traffic` that was waiting for `resume` is older than this ramp, and must not replace it.
    return replace(run, planned=replace(run.planned, traffic=share), configured_traffic=table.traffic)
