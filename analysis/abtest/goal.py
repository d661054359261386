"""One look at the goal, for one challenger."""

import msgspec
from msgspec.structs import replace

from splitvane.analysis.abtest import boundaries
from splitvane.analysis.abtest.design import ArmMemory, Crossing, Design, EarlierEstimate
from splitvane.analysis.abtest.estimates import MIN_USERS, Contrast, in_units
from splitvane.analysis.metrics import Interval, Metric
from splitvane.clock import HOUR

# A relative mde is next to nothing where the mean is small beside the spread, as with revenue. A boundary tuned for it
# would miss even a huge effect, so none is tuned for under 0.02 standard deviations.
_SLOWEST_TUNING_USERS = 5000
# An estimate is kept whenever the variance has fallen by the first factor, until it has fallen by the second.
_ESTIMATE_STEP = 1.2
_ESTIMATE_LIFE = 8
_WAIT_SLACK = 0.1
"""What is established stands while the wait for outcomes grows by less than this share of the run's age."""


class GoalTest(msgspec.Struct, frozen=True):
    pair: Contrast
    mde: float
    """In the goal's own units."""
    progress: float
    memory: ArmMemory
    interval: Interval | None = None
    outcome: int = 0
    """1 for a proven gain, -1 for a proven loss."""

    @property
    def negligible(self) -> bool:
        """Whether a difference as large as `mde` is ruled out."""
        return self.interval is not None and -self.mde < self.interval[0] and self.interval[1] < self.mde


def needed_information(metric: Metric, alpha: float, *, one_look: bool = False) -> float:
    """The mde² / variance at which a test is complete."""
    if one_look:
        return (boundaries.z_above(alpha / 2) + boundaries.z_above(1 - boundaries.POWER)) ** 2
    if metric.bounds:
        return boundaries.closing_information(alpha)
    return boundaries.mixture_information(alpha, boundaries.POWER)


def look_at_goal(design: Design, pair: Contrast, memory: ArmMemory, now: float) -> GoalTest:
    metric, alpha = design.metrics[design.goal], design.arm_alpha
    arrival = design.arrival(design.goal)
    if not (metric.same_test(memory.goal) and arrival.known and arrival.wait_seconds <= memory.longest_wait_seconds):
        memory = ArmMemory(metric, guardrails=memory.guardrails)
    mde = in_units(metric, design.mde, pair)
    needed = needed_information(metric, alpha, one_look=design.one_look)
    if not pair.ready:
        return GoalTest(pair, mde, _early_progress(metric, pair, mde * mde / needed), memory)

    information, closed = mde * mde / pair.variance, memory.closed
    if design.one_look:
        boundary = boundaries.z_above(alpha / 2)
    elif metric.bounds:
        boundary = boundaries.goal_boundary(information, alpha, closed=closed)
        closed = closed or information >= needed
    else:
        # One slow reply moves the variance too far for a closing look to be timed by it.
        boundary = boundaries.mixture(max(information, pair.users / _SLOWEST_TUNING_USERS), alpha)
    below = above = boundary
    if metric.bounds and not design.one_look:
        # The lower end proves a rise, which is a loss where lower is better.
        below, above = (
            min(boundary, boundaries.large_effect_boundary(pair.weight, alpha, loss=metric.sign != side))
            for side in (1, -1)
        )
    interval = (pair.difference - below * pair.std_error, pair.difference + above * pair.std_error)

    crossing = memory.crossing
    if (side := _side(interval)) and not (crossing and _side(crossing.interval) == side):
        crossing = Crossing(now, interval)
    elif side and crossing and crossing.withdrawn:
        crossing = Crossing(crossing.at, interval)
    # A stored crossing outlasts the boundary's later widening, but not an estimate that has changed sides.
    if crossing and not crossing.withdrawn and _side(crossing.interval) * pair.difference > 0:
        side, interval = _side(crossing.interval), _narrowed(interval, crossing.interval, pair.difference)
    progress = 1.0 if closed else min(information / needed, 1.0)
    if not memory.estimates or (crossing, closed) != (memory.crossing, memory.closed):
        slack = max(_WAIT_SLACK * (now - design.started_at), HOUR)
        memory = replace(memory, longest_wait_seconds=arrival.wait_seconds + slack)
    memory = replace(memory, closed=closed, crossing=crossing, estimates=_estimates(memory.estimates, pair))
    return GoalTest(pair, mde, progress, memory, interval, side * metric.sign)


def held_back(memory: ArmMemory, earlier: ArmMemory, *, withdrawn: bool) -> ArmMemory:
    """The memory of a look whose difference is in doubt, which does not spend the closing look."""
    crossing = memory.crossing and replace(memory.crossing, withdrawn=withdrawn)
    return replace(memory, crossing=crossing, closed=memory.closed and earlier.closed)


def _estimates(earlier: tuple[EarlierEstimate, ...], pair: Contrast) -> tuple[EarlierEstimate, ...]:
    if earlier and earlier[-1].variance < _ESTIMATE_STEP * pair.variance:
        return earlier
    kept = (each for each in earlier if each.variance < _ESTIMATE_LIFE * pair.variance)
    return *kept, EarlierEstimate(pair.difference, pair.variance)


def _side(interval: Interval) -> int:
    return (interval[0] > 0) - (interval[1] < 0)


def _narrowed(present: Interval, stored: Interval, difference: float) -> Interval:
    """Intervals of one sequence hold together, so the stored bound on zero's side still applies."""
    if difference > 0:
        return max(present[0], stored[0] if stored[0] < difference else 0.0), present[1]
    return present[0], min(present[1], stored[1] if stored[1] > difference else 0.0)


def likely_variance(metric: Metric, pair: Contrast) -> float | None:
    """For planning. While too few users have data, it is the most that the range allows."""
    if pair.users and metric.bounds and pair.users < MIN_USERS:
        return metric.span**2 / 4 * (1 / pair.control.effective_users + 1 / pair.challenger.effective_users)
    return pair.variance or None


def _early_progress(metric: Metric, pair: Contrast, final_variance: float) -> float:
    variance = likely_variance(metric, pair)
    return min(final_variance / variance, pair.readiness) if variance else 0.0
