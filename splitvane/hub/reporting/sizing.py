"""How many users and days a test needs, from stored traffic."""

from functools import partial

from pydantic import Field

from splitvane.analysis import wording
from splitvane.analysis.abtest import sizing
from splitvane.analysis.abtest.estimates import MIN_USERS
from splitvane.analysis.abtest.results import ExperimentResult
from splitvane.clock import DAY, HOUR
from splitvane.errors import NotFoundError, UserError, choices, require_experiment
from splitvane.hub.api.web import Body, route
from splitvane.hub.context import Hub

MIN_PACE_SECONDS = HOUR
"""Less traffic than this says nothing of how many users a day brings."""
_STATE_RATES = "Wait for more traffic, or state the figures, as in `splitvane size --rate 0.8 --coverage 0.1`."


class SizeBody(Body):
    """What is left out is as the experiment has it now."""

    experiment: str | None = None
    """Whose traffic to measure. The default is the one with the most users."""
    metric: str | None = None
    mde: float | None = Field(None, gt=0)
    alpha: float | None = Field(None, gt=0, le=0.2)
    weights: list[float] | None = Field(None, max_length=100)
    """Control's first."""
    users_per_day: float | None = Field(None, gt=0)


@route("POST /api/size")
async def size(hub: Hub, body: SizeBody) -> sizing.Size:
    """How many users and days a test needs, on traffic like an experiment's."""
    return _size(hub, body)


def _users(result: ExperimentResult) -> int:
    return sum(arm.users for arm in result.arms.values())


def _size(hub: Hub, asked: SizeBody) -> sizing.Size:
    results = hub.report.experiments
    if not results:
        raise UserError(f"There is no experiment whose traffic could be measured. {_STATE_RATES}")
    name = asked.experiment or max(results, key=lambda each: _users(results[each]))
    require_experiment(name, results)
    result, table = results[name], hub.config.experiments[name]
    metric = asked.metric or result.goal
    if metric not in result.metrics:
        raise NotFoundError(f'{name} has no metric "{metric}". {choices(metric, result.metrics)}')
    spread = partial(sizing.measured, result)
    goal = spread(metric)
    if goal is None or not goal.variance:
        raise UserError(
            f"{name} needs an arm of {MIN_USERS} users who differ in {wording.label(metric)}. {_STATE_RATES}"
        )
    guardrails = {
        each: (found, margin)
        for each, margin in table.margins.items()
        if each != metric and each in result.metrics and (found := spread(each))
    }
    weights = asked.weights or [arm.planned_share for arm in result.arms.values()]
    pace = asked.users_per_day or _users_per_day(result, hub.now())
    return sizing.plan(goal, asked.mde or result.mde, weights, pace, asked.alpha or table.alpha, guardrails)


def _users_per_day(result: ExperimentResult, now: float) -> float | None:
    ended = result.closed_at.timestamp() if result.closed_at else now
    seconds = ended - result.started_at.timestamp() if result.started_at else 0
    return _users(result) * DAY / seconds if seconds >= MIN_PACE_SECONDS else None
