"""The figures shown for one metric in one arm: its level, its difference from control, and their intervals."""

import math

from msgspec.structs import replace

from splitvane.analysis.abtest import boundaries
from splitvane.analysis.abtest.design import ArmData, Design
from splitvane.analysis.abtest.estimates import MIN_USERS, Contrast, Moments, Summary
from splitvane.analysis.abtest.results import ArmResult, MetricResult
from splitvane.analysis.metrics import Interval, Metric
from splitvane.clock import DAY

# A metric with no margin has no difference of interest, so its sequence is tuned by sample size: the boundary is
# lowest at about ten times this many users an arm, and rises only slowly after.
_TUNING_USERS = 50
_PRICED_SHARE = 0.9


def plain_boundary(design: Design, users: float, alpha: float) -> float:
    """For a metric that is neither the goal nor a guardrail."""
    return boundaries.z_above(alpha / 2) if design.one_look else boundaries.mixture(users / _TUNING_USERS, alpha)


def level(design: Design, metric: Metric, summary: Summary) -> MetricResult:
    values = summary.values
    if not values.users:
        return MetricResult(unscored=summary.unscored, coverage=summary.coverage)
    return MetricResult(
        count=round(summary.count),
        users=values.users,
        unscored=summary.unscored,
        coverage=summary.coverage,
        raw_mean=summary.raw_mean,
        per_call=summary.total / summary.calls if summary.calls else None,
        mean=values.mean,
        mean_std_error=math.sqrt(values.variance) if values.users > 1 else None,
        mean_interval=_mean_interval(metric, values, plain_boundary(design, values.users, design.alpha)),
    )


def _mean_interval(metric: Metric, values: Moments, boundary: float) -> Interval | None:
    if values.users < MIN_USERS:
        return None
    if not (metric.bounds and metric.in_range(values.mean)):
        reach = boundary * math.sqrt(values.variance)
        return (values.mean - reach, values.mean + reach) if reach else None
    # Wilson (1927), on the number of independent trials that would give this variance. It has a width even at 0%.
    rate, square = metric.scaled(values.mean), boundary * boundary
    trials = (values.variance and rate * (1 - rate) * metric.span**2 / values.variance) or values.effective_users
    centre = (rate * trials + square / 2) / (trials + square)
    reach = boundary * math.sqrt(rate * (1 - rate) * trials + square / 4) / (trials + square)
    low, high = (metric.bounds[0] + metric.span * end for end in (max(centre - reach, 0), min(centre + reach, 1)))
    return min(low, values.mean), max(high, values.mean)


def difference_interval(metric: Metric, pair: Contrast, boundary: float) -> Interval | None:
    if pair.ready:
        return pair.difference - boundary * pair.std_error, pair.difference + boundary * pair.std_error
    control, challenger = (_mean_interval(metric, arm, boundary) for arm in (pair.control, pair.challenger))
    if not (control and challenger):
        return None
    # Events too rare for a normal interval: Newcombe (1998), method 10. It is never allowed to claim a difference.
    below = math.hypot(pair.challenger.mean - challenger[0], control[1] - pair.control.mean)
    above = math.hypot(challenger[1] - pair.challenger.mean, pair.control.mean - control[0])
    return min(pair.difference - below, 0.0), max(pair.difference + above, 0.0)


def with_difference(
    design: Design, metric: Metric, result: MetricResult, pair: Contrast, interval: Interval | None
) -> MetricResult:
    if not pair.users:
        return result
    measurable = pair.users > 1 and pair.variance > 0
    result = replace(
        result,
        difference=pair.difference,
        std_error=pair.std_error if pair.users > 1 else None,
        relative_difference=pair.difference / abs(pair.control.mean) if pair.control.mean else None,
        p_value=boundaries.p_value(pair.difference / pair.std_error) if design.one_look and measurable else None,
    )
    if interval is None:
        return result
    low, high = interval
    limit = metric.span if metric.in_range(pair.control.mean, pair.challenger.mean) else math.inf
    return replace(
        result,
        interval=(max(low, -limit), min(high, limit)),
        relative_interval=_relative_interval(metric, pair, interval) if pair.ready else None,
        significant=pair.ready and (low >= 0 or high <= 0),
    )


def _relative_interval(metric: Metric, pair: Contrast, interval: Interval) -> Interval | None:
    """Fieller (1954), at as many standard errors as `interval` has, so that the two agree about zero.

    There is none while control's mean could itself be zero.
    """
    if not (base := abs(pair.control.mean)):
        return None
    own = pair.control.variance + pair.challenger.variance
    control_share = pair.control.variance / own if own else 0.5
    ratio = (pair.control.mean + pair.difference) / base
    ends = []
    for side, end in zip((-1, 1), interval, strict=True):
        reach = (end - pair.difference) / base
        base_slack, other_slack = reach * reach * control_share, reach * reach * (1 - control_share)
        if not base_slack < 1:
            return None
        root = math.sqrt(base_slack * ratio * ratio + other_slack * (1 - base_slack))
        ends.append((ratio + side * root) / (1 - base_slack) - math.copysign(1, pair.control.mean))
    lowest = -1.0 if metric.bounds and metric.bounds[0] >= 0 else -math.inf
    return max(ends[0], lowest), ends[1]


def with_plain(result: MetricResult, adjusted: Contrast, plain: Contrast, users: int) -> MetricResult:
    if adjusted.variance == plain.variance:
        return result
    saved = round(users * (plain.variance / adjusted.variance - 1))
    return replace(result, plain_difference=plain.difference, plain_std_error=plain.std_error, users_saved=saved)


def with_costs(design: Design, result: ArmResult, arm: ArmData, all_users: int, now: float) -> ArmResult:
    """Both are unknown unless nearly every call has a price."""
    cost = arm.summary("cost_usd")
    if cost.raw_mean is None or cost.count < _PRICED_SHARE * cost.targets:
        return result
    goal = design.metrics[design.goal]
    is_success = (goal.source, goal.per, goal.unit, goal.better) == ("people", "task", "rate", "higher")
    success = goal.name if is_success else "task_success"
    if (rate := arm.summary(success).raw_mean) and design.arrival(success).known:
        result = replace(result, cost_per_success_usd=cost.raw_mean / rate)
    if design.compared_share and (age := now - design.started_at) >= DAY:
        tasks = cost.targets * all_users / arm.users / design.compared_share
        # It is no better than three digits, and with more it would change at every look.
        result = replace(result, monthly_cost_usd=float(f"{cost.raw_mean * tasks * 30 * DAY / age:.3g}"))
    return result
