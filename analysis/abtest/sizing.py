"""How many users and days a test needs for an 80% chance to find a difference of `mde`."""

import math
from collections.abc import Mapping, Sequence

import msgspec

from splitvane.analysis import wording
from splitvane.analysis.abtest.design import ALPHA, MDE
from splitvane.analysis.abtest.estimates import MIN_EVENTS, MIN_USERS, RHO
from splitvane.analysis.abtest.goal import needed_information
from splitvane.analysis.abtest.guardrails import clearing_information, variance_floor
from splitvane.analysis.abtest.results import ExperimentResult
from splitvane.analysis.metrics import Metric
from splitvane.clock import DAY
from splitvane.errors import UserError


class Spread(msgspec.Struct, frozen=True):
    """How a metric behaves in one kind of traffic. Users are all who are enrolled, with data or not."""

    metric: Metric
    mean: float
    variance: float
    """Of an arm's mean, times the arm's users."""
    with_data: float
    """The share of users who have a value."""

    def in_units(self, margin: float) -> float:
        return margin if self.metric.bounds else margin * abs(self.mean)


class Size(msgspec.Struct, frozen=True, kw_only=True):
    metric: str
    baseline: float
    mde: float
    """In the metric's own units."""
    users: int
    """Over all arms, with data or not."""
    users_per_arm: tuple[int, ...]
    """Control first."""
    days: float | None
    users_per_day: float | None
    """New users enrolled."""
    guardrails: dict[str, int] = {}
    """The users at which a harmless arm has an even chance to have cleared each."""
    summary: str


def size(
    baseline: float,
    *,
    mde: float = MDE,
    sd: float | None = None,
    per_user: int = 1,
    coverage: float = 1.0,
    weights: Sequence[float] = (1, 1),
    users_per_day: float | None = None,
    alpha: float = ALPHA,
    rho: float = RHO,
) -> Size:
    """From stated figures. `baseline` is a rate; or, with the `sd` of one value, a mean to which `mde` is relative.

    Each user has `per_user` targets, of which a share `coverage` get a value. Control's weight comes first.
    """
    if sd is None and not 0 < baseline < 1:
        raise UserError(
            f"A rate lies between 0 and 1, such as 0.8, but it is {baseline:g}. For a mean, give its sd too."
        )
    if not (per_user >= 1 and 0 < coverage <= 1):
        raise UserError("per_user must be at least 1, and coverage above 0 and at most 1.")
    # The change may go either way, and the way towards a half is the noisier.
    rate = min(min(baseline, 1 - baseline) + mde / 2, 0.5)
    variance = rate * (1 - rate) if sd is None else sd * sd
    # These weights are the inverse variances of users' means, so an arm's mean has variance σ² / Σw.
    weight = sum(
        _chance(count, per_user, coverage) * count / (1 + rho * (count - 1)) for count in range(1, per_user + 1)
    )
    metric = Metric("the rate") if sd is None else Metric("the mean", bounds=None)
    spread = Spread(metric, baseline, variance / weight, 1 - (1 - coverage) ** per_user)
    return plan(spread, mde, weights, users_per_day, alpha)


def _chance(count: int, trials: int, rate: float) -> float:
    """Binomial."""
    if rate == 1:
        return float(count == trials)
    ways = math.lgamma(trials + 1) - math.lgamma(count + 1) - math.lgamma(trials - count + 1)
    return math.exp(ways + count * math.log(rate) + (trials - count) * math.log1p(-rate))


def measured(result: ExperimentResult, name: str) -> Spread | None:
    """From the arms of a run that have enough data on this metric."""
    arms = [(arm.users, arm.metrics[name]) for arm in result.arms.values() if arm.metrics[name].users >= MIN_USERS]
    if not (users := sum(count for count, _ in arms)):
        return None
    return Spread(
        result.metrics[name],
        mean=arms[0][1].mean or 0.0,
        variance=sum((count * (figures.mean_std_error or 0.0)) ** 2 for count, figures in arms) / users,
        with_data=sum(figures.users for _, figures in arms) / users,
    )


def plan(
    goal: Spread,
    mde: float,
    weights: Sequence[float],
    users_per_day: float | None,
    alpha: float,
    guardrails: Mapping[str, tuple[Spread, float]] | None = None,
) -> Size:
    """The users at which the goal's test is complete for the smallest challenger."""
    if len(weights) < 2 or min(weights) <= 0:
        raise UserError("Give two or more weights, each above 0, with control's first.")
    metric, target = goal.metric, goal.in_units(mde)
    if metric.bounds and target >= metric.span:
        raise UserError(f"mde is {mde:g}, which is the metric's whole range or more. For 3 points, write 0.03.")
    if not (target > 1e-12 and goal.variance > 0):
        raise UserError("A size needs an mde above 0, and a metric that varies and whose mean is not 0.")
    shares = [weight / sum(weights) for weight in weights]
    alpha /= len(weights) - 1
    # The variance of a difference, for each unit of an arm's variance, is this over the users.
    split = 1 / shares[0] + 1 / min(shares[1:])

    def least(spread: Spread) -> float:
        return MIN_USERS / spread.with_data / min(shares)

    def to_clear(spread: Spread, margin: float) -> float:
        floor = variance_floor(spread.metric, margin, spread.with_data * min(shares[1:]))
        variance = max(spread.variance * split, floor)
        return max(clearing_information(alpha) * variance / margin**2 if margin else 0.0, least(spread))

    needed = max(needed_information(metric, alpha) * goal.variance * split / target**2, least(goal))
    if metric.bounds and (rarity := min(metric.scaled(goal.mean), 1 - metric.scaled(goal.mean))):
        needed = max(needed, MIN_EVENTS / (rarity + target / metric.span / 2) / goal.with_data / min(shares))
    per_arm = tuple(math.ceil(needed * share) for share in shares)
    users = sum(per_arm)
    users_to_clear = {
        name: math.ceil(to_clear(each, each.in_units(margin))) for name, (each, margin) in (guardrails or {}).items()
    }

    def cost(count: int) -> str:
        pace = f", or about {wording.duration(DAY * count / users_per_day)}" if users_per_day else ""
        return wording.count(count, "user") + pace

    summary = (
        f"To find a change of {wording.magnitude(metric, target)} in {wording.label(metric.name)} from "
        f"{wording.value(metric, goal.mean)}, 4 times in 5, you need {cost(users)}"
        + (f" at {wording.number(users_per_day)} new users a day." if users_per_day else ".")
    )
    summary += "".join(
        f" To clear the guardrail on {wording.label(name)} takes longer: {cost(count)}."
        for name, count in users_to_clear.items()
        if count > users
    )
    return Size(
        metric=metric.name,
        baseline=goal.mean,
        mde=target,
        users=users,
        users_per_arm=per_arm,
        days=users / users_per_day if users_per_day else None,
        users_per_day=users_per_day,
        guardrails=users_to_clear,
        summary=summary,
    )
