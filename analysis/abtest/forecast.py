"""When a run will have enough data, on which metric soonest, and what would shorten the wait most.

Returning users add less and less, so data does not grow in step with time. It is extrapolated as a power of the time,
whose exponent is measured over the later half of the run.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime

from splitvane.analysis import wording
from splitvane.analysis.abtest.design import ArmData, Checkpoint, Design, Pace, RunMemory
from splitvane.analysis.abtest.estimates import MIN_USERS, Moments
from splitvane.analysis.abtest.goal import likely_variance, needed_information
from splitvane.analysis.abtest.results import Forecast
from splitvane.analysis.abtest.verdict import Challenger
from splitvane.clock import DAY, HOUR, utc

_HORIZON_SECONDS = 3650 * DAY
_CHECKPOINT_SECONDS = 6 * HOUR
_WORTH_SAYING = 1.5
# An exponent under 1 keeps falling as users run out, by about the first share of its shortfall. The second is how far
# it may be out besides. Both are set by simulation: see benchmarks/misleading.py.
_SATURATION = 0.65
_EXPONENT_ERROR = 0.1
_UNMEASURED_EXPONENT_ERROR = 0.4
_LEAST_EXPONENT = 0.15


@dataclass(frozen=True)
class Growth:
    """How the data of one run has grown."""

    design: Design
    arms: Mapping[str, ArmData]
    pace: Pace
    checkpoints: tuple[Checkpoint, ...]
    now: float

    @classmethod
    def at(cls, design: Design, arms: Mapping[str, ArmData], memory: RunMemory, now: float) -> "Growth":
        pace, checkpoints = memory.pace, memory.checkpoints
        if pace and pace.traffic != design.traffic:
            pace = Pace(design.traffic, now, sum(arm.users for arm in arms.values()), pace.exposure_at(now))
        elif not (pace and pace.users):
            pace = Pace(design.traffic, design.started_at, 0)
        last_at = checkpoints[-1].at if checkpoints else design.started_at
        if design.traffic and now - last_at >= max(_CHECKPOINT_SECONDS, (last_at - design.started_at) / 10):
            exposure = pace.exposure_at(now)
            weights = {name: _all_arms(arms, name).weight for name in design.metrics}
            kept = [each for each in checkpoints[:-1] if each.exposure_seconds > exposure / 3]
            checkpoints = (*kept, *checkpoints[-1:], Checkpoint(now, exposure, weights))
        return cls(design, arms, pace, checkpoints, now)

    def forecast(self, metric: str, factor: float) -> Forecast | None:
        """When a metric will have `factor` times its present data, and `min_days` will have passed."""
        design = self.design
        if design.one_look or not design.traffic:
            return None
        waits = self._waits(metric, factor) if factor > 1 else (0.0, 0.0, 0.0)
        dues = (max(self.now + wait / design.traffic, design.earliest_ship_at) for wait in waits)
        expected, earliest, latest = (_time(due) if due < self.now + _HORIZON_SECONDS else None for due in dues)
        is_ahead = expected and expected.timestamp() > self.now
        return Forecast(expected, earliest, latest) if expected and earliest and is_ahead else None

    def _waits(self, metric: str, factor: float) -> tuple[float, ...]:
        """The likely, the shortest and the longest wait, in seconds of full traffic."""
        values, exposure = _all_arms(self.arms, metric), self.pace.exposure_at(self.now)
        earlier = [
            each
            for each in self.checkpoints
            if 0 < each.exposure_seconds < 0.8 * exposure and 0 < each.weights.get(metric, 0) < values.weight
        ]
        users = sum(arm.users for arm in self.arms.values())
        if earlier:
            # A whole number of days leaves the daily cycle out.
            days = max(round((self.now - self.design.started_at) / 2 / DAY), 1)
            then = min(earlier, key=lambda each: abs(self.now - days * DAY - each.at))
            share = then.weights[metric] / values.weight
            exponent = min(math.log(share) / math.log(then.exposure_seconds / exposure), 1.0)
            scale = exposure if exponent < 1 else (exposure - then.exposure_seconds) / (1 - share)
            error = _EXPONENT_ERROR
        elif users > self.pace.users:
            scale = self.pace.traffic * (self.now - self.pace.at) * users / (users - self.pace.users)
            exponent, error = 1.0, _UNMEASURED_EXPONENT_ERROR
        else:
            return (math.inf,) * 3
        # The variance that gave `factor` is itself an estimate.
        noise = 2 / math.sqrt(max(values.users, 4))
        likely, error = exponent - _SATURATION * (1 - exponent), error + noise
        cases = (
            (factor, likely),
            (factor / (1 + noise), min(exponent + error, 1)),
            (factor * (1 + noise), likely - error),
        )
        return tuple(
            scale * math.expm1(min(max(math.log(times), 0) / max(power, _LEAST_EXPONENT), 50)) for times, power in cases
        )

    def by_metric(self, challenger: Challenger) -> dict[str, Forecast | None]:
        """For the goal, and for each rate or score with data, at the same `mde` as a share of its range."""
        design, goal = self.design, self.design.metrics[self.design.goal]
        factors = {goal.name: 1 / challenger.goal.progress} if challenger.goal.progress else {}
        for name, metric in design.metrics.items():
            if name != goal.name and goal.bounds and metric.bounds and metric.source != "traffic" and not metric.parent:
                pair = design.contrast(name, self.arms[design.control], self.arms[challenger.name])
                if variance := likely_variance(metric, pair):
                    mde = design.mde * metric.span / goal.span
                    needed = needed_information(metric, design.arm_alpha) * variance / mde**2
                    factors[name] = max(needed, MIN_USERS / pair.users)
        now = _time(self.now)
        found = {
            name: self.forecast(name, factor) or (Forecast(now, now, now) if factor <= 1 else None)
            for name, factor in factors.items()
        }
        return dict(sorted(found.items(), key=lambda each: each[1].expected_at.timestamp() if each[1] else math.inf))

    def advice(self, challenger: Challenger) -> str | None:
        """Asking a coarser question always helps, so it comes last."""
        goal, metric = challenger.goal, self.design.metrics[self.design.goal]
        factor, action = max(self._options(challenger))
        if factor < _WORTH_SAYING and not goal.outcome and goal.progress:
            factor = min(4, 1 / goal.progress)
            action = (
                f"start a run that looks for a difference of {wording.magnitude(metric, 2 * goal.mde)} (double mde)"
            )
        if factor < _WORTH_SAYING:
            return None
        times = round(factor) if factor >= 10 else round(factor, 1)
        return f"To decide sooner, {action}. That is worth about {times:,} times the traffic."

    def _options(self, challenger: Challenger) -> Iterator[tuple[float, str]]:
        """What could be changed, each with the factor by which it divides the wait for data."""
        design, goal = self.design, challenger.goal
        goal_factor = 1.0 if goal.outcome else 1 / max(goal.progress, 1e-9)
        guardrails = [
            guardrail for guardrail in challenger.guardrails if guardrail.open and math.isfinite(guardrail.growth)
        ]
        slowest = max(guardrails, key=lambda guardrail: guardrail.growth, default=None)
        needed = max(goal_factor, slowest.growth if slowest else 1.0)
        shares = design.shares
        yield min(1 / design.traffic, needed), "ramp up to all users"
        split = (1 / shares[design.control] + 1 / shares[challenger.name]) / 4
        yield min(split, needed), f"start a run with only {design.control} and {challenger.name}, split evenly"
        limit = design.metrics[design.goal]
        if slowest and slowest.growth > goal_factor:
            limit, name = slowest.rule.metric, slowest.rule.metric.name
            if slowest.rule.segment is None:
                yield needed / goal_factor, f'add "{name}" to harm_only, so that it blocks only on proven harm'
            else:
                yield min(4, needed / goal_factor), "double segment_margin"
        summary = self.arms[design.control].summary(limit.name)
        if limit.source == "people" and summary.values.weight:
            action = f"get {limit.label} on every task, or come nearer to that by asking users"
            yield min(summary.covered.weight / summary.values.weight, needed), action


def _all_arms(arms: Mapping[str, ArmData], metric: str) -> Moments:
    return sum((arm.summary(metric).values for arm in arms.values()), Moments())


def _time(seconds: float) -> datetime:
    return utc(round(seconds))
