"""An experiment's standing, and how the config and operators move it from run to run. No I/O."""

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


def _identity(standing: RunState) -> object:
    """All that may not change within a run."""
    return standing.planned.salt, standing.planned.control, standing.planned.match, standing.test


def follow(standing: RunState | None, name: str, table: ExperimentConfig, now: float) -> RunState:
    """The standing once the config has been read."""
    test = TestParameters(table.goal, table.mde, table.alpha, table.rho)
    fresh = RunState(table.planned(name, secrets.token_hex(5)), test, now, table.traffic)
    if standing is None:
        return fresh
    if standing.state != "running":
        return standing
    if standing.configured_traffic == table.traffic:
        # A ramp stands until `traffic` itself is edited.
        fresh = replace(fresh, planned=replace(fresh.planned, traffic=standing.planned.traffic))
    if standing.closed_at is None and _identity(standing) == _identity(fresh):
        return replace(fresh, planned=replace(fresh.planned, run=standing.planned.run), started_at=standing.started_at)
    return fresh


def remove(standing: RunState, now: float) -> RunState:
    """The standing once the experiment has left the config."""
    return replace(standing, planned=replace(standing.planned, pins={}), closed_at=standing.closed_at or now)


def _hold(standing: RunState, state: State, arm: str, closed_at: float | None) -> RunState:
    # Test users keep their arms during a pause, but nobody stays on an arm once the run is closed.
    planned = replace(standing.planned, held=arm, pins=standing.planned.pins if closed_at is None else {})
    return replace(standing, planned=planned, state=state, closed_at=closed_at)


def _require_open(standing: RunState, action: str) -> None:
    if standing.closed_at is not None:
        name = standing.planned.name
        raise UserError(
            f"{name} was {standing.state.replace('_', ' ')}, so there is no run to {action}. "
            f"Start a new one with `splitvane resume {name}`, or serve control with `splitvane rollback {name}`."
        )


def pause(standing: RunState) -> RunState:
    _require_open(standing, "pause")
    return _hold(standing, "paused", standing.planned.control, None)


def resume(standing: RunState, table: ExperimentConfig, now: float) -> RunState:
    return follow(replace(standing, state="running"), standing.planned.name, table, now)


def roll_back(standing: RunState, now: float) -> RunState:
    return _hold(standing, "rolled_back", standing.planned.control, standing.closed_at or now)


def promote(standing: RunState, arm: str, now: float) -> RunState:
    names = [each.name for each in standing.planned.arms]
    if arm not in names:
        raise UserError(f'{standing.planned.name} has no arm "{arm}". {choices(arm, names)}')
    return _hold(standing, "promoted", arm, standing.closed_at or now)


def ramp(standing: RunState, share: float) -> RunState:
    _require_open(standing, "ramp")
    return replace(standing, planned=replace(standing.planned, traffic=share))
