"""One look at an experiment: `decide` turns each arm's summaries into its result."""

from collections.abc import Mapping
from datetime import datetime

from msgspec.structs import replace

from splitvane.analysis.abtest import bias_checks, figures, verdict
from splitvane.analysis.abtest.boundaries import has_sample_ratio_mismatch
from splitvane.analysis.abtest.design import ArmData, ArmMemory, Design, Pace, RunMemory
from splitvane.analysis.abtest.goal import GoalTest, look_at_goal
from splitvane.analysis.abtest.guardrails import GuardrailTest, look_at_guardrails, settled
from splitvane.analysis.abtest.results import ArmResult, ExperimentResult, MetricResult, SegmentResult
from splitvane.analysis.abtest.scales import fix_scales
from splitvane.analysis.abtest.verdict import Challenger, Ruling
from splitvane.clock import DAY, utc

_HORIZON_SECONDS = 3650 * DAY


def look(
    design: Design, control: ArmData, arm: ArmData, memory: ArmMemory, now: float
) -> tuple[GoalTest, list[GuardrailTest]]:
    """The tests of one challenger. The goal's test carries what is to be remembered of them all."""
    goal = look_at_goal(design, arm.against(control, design.metrics[design.goal]), memory, now)
    gates = look_at_guardrails(design, control, arm, goal, now)
    if gates or memory.gates:
        goal = replace(goal, memory=replace(goal.memory, gates=settled(gates)))
    return goal, gates


def decide(
    design: Design, arms: Mapping[str, ArmData], memory: RunMemory, now: float
) -> tuple[ExperimentResult, RunMemory]:
    """Take a look. The memory that it returns belongs to the next look at the same run, which starts at `Memory()`."""
    groups = {name: arms.get(name) or ArmData() for name in (design.control, *design.challengers)}
    design, scales, warnings = fix_scales(design, groups, memory)
    control, shares = groups[design.control], design.shares
    segments = list(dict.fromkeys([*design.segments, *(name for arm in groups.values() for name in arm.segments)]))
    results = {design.control: _arm_result(design, segments, control, control)}
    challengers = []
    for name in design.challengers:
        goal, gates = look(design, control, groups[name], memory.arms.get(name) or ArmMemory(), now)
        results[name] = _arm_result(design, segments, control, groups[name], (goal, gates))
        shown, gaps = results[name].metrics, bias_checks.coverage_gaps(design, control, groups[name])
        gap = gaps.get(design.goal)
        doubt = gap if gap and goal.outcome and bias_checks.undermines(gap, goal) else None
        objections = [
            metric.name
            for metric in design.metrics.values()
            if metric.source == "people" and bias_checks.leaning(metric, shown[metric.name]) < 0
        ]
        challengers.append(Challenger(name, goal, gates, doubt, objections))
        warnings += bias_checks.warnings(design, name, gaps, shown) + verdict.warnings(design, challengers[-1])

    flagged = has_sample_ratio_mismatch([group.users for group in groups.values()], [shares[name] for name in groups])
    if flagged:
        ruling, winner = verdict.ratio_ruling(design, groups), None
        rulings = dict.fromkeys(design.challengers, ruling)
    else:
        rulings = {arm.name: verdict.rule(design, arm, now) for arm in challengers}
        ruling, winner = verdict.overall(design, challengers, rulings)
    for arm in challengers:
        crossing, own = arm.goal.memory.crossing, rulings[arm.name]
        crossed_at = _time(crossing.at) if crossing and not design.one_look else None
        results[arm.name] = replace(
            results[arm.name], verdict=own.verdict, reason=verdict.sentence(design, own), crossed_at=crossed_at
        )

    users = sum(group.users for group in groups.values())
    pace = _pace(design, memory.pace, users, now)
    result = ExperimentResult(
        verdict=ruling.verdict,
        reason=verdict.sentence(design, ruling),
        winner=winner,
        harmful=tuple(name for name in rulings if rulings[name].verdict == "roll_back"),
        goal=design.goal,
        mde=design.mde,
        control=design.control,
        progress=None if flagged else _progress(challengers, ruling, rulings),
        expected_at=_expected_at(design, ruling, pace, users, now),
        ratio_flagged=flagged,
        warnings=tuple(warnings),
        declared_segments=design.segments,
        metrics=design.metrics,
        arms={name: replace(arm, planned_share=shares[name]) for name, arm in results.items()},
    )
    # Nothing is learnt from data that fails the ratio check.
    return result, RunMemory(memory.arms if flagged else {arm.name: arm.memory for arm in challengers}, pace, scales)


def _arm_result(
    design: Design,
    segments: list[str],
    control: ArmData,
    arm: ArmData,
    tests: tuple[GoalTest, list[GuardrailTest]] | None = None,
) -> ArmResult:
    """An arm's figures: for a challenger, each with the interval of the test that it is subject to."""
    goal, gates = tests or (None, [])
    gate_on = {(gate.rule.metric.name, gate.rule.segment): gate for gate in gates}
    # The other metrics share one alpha, and their segments another, so that identical arms seldom differ in any.
    others = max(1, sum(1 for name in design.metrics if name != design.goal and control.summary(name).count))

    def figure(name: str, segment: str | None) -> MetricResult:
        metric, group = design.metrics[name], arm.within(segment)
        result = figures.level(design, metric, group.summary(name))
        if goal is None:
            return result
        pair = group.against(control.within(segment), metric)
        if (name, segment) == (design.goal, None):
            return figures.with_difference(design, metric, result, pair, goal.interval)
        alpha = design.arm_alpha / (others if segment is None else (others + 1) * len(segments))
        gate = gate_on.get((name, segment))
        boundary = gate.boundary if gate else figures.plain_boundary(design, pair.users, alpha)
        interval = figures.difference_interval(metric, pair, boundary)
        if gate and interval:
            interval = gate.shown(interval)
        return figures.with_difference(design, metric, result, pair, interval)

    def within(segment: str) -> SegmentResult:
        group = arm.within(segment)
        return SegmentResult(group.users, group.exchanges, {name: figure(name, segment) for name in design.metrics})

    return ArmResult(
        arm.users,
        arm.exchanges,
        {name: figure(name, None) for name in design.metrics},
        segments={segment: within(segment) for segment in segments},
        gates=tuple(gate.result for gate in gates),
    )


def _progress(arms: list[Challenger], ruling: Ruling, rulings: Mapping[str, Ruling]) -> float:
    """How much there is of the data that the ruling waits for."""
    if ruling.verdict != "keep_running":
        return 1.0
    goal = next(arm.goal for arm in arms if rulings[arm.name] is ruling)
    return 1 / ruling.growth if ruling.growth else goal.progress


def _pace(design: Design, earlier: Pace | None, users: int, now: float) -> Pace:
    if earlier and earlier.traffic != design.traffic:
        return Pace(design.traffic, now, users)
    return earlier if earlier and earlier.users else Pace(design.traffic, design.started_at, 0)


def _expected_at(design: Design, ruling: Ruling, pace: Pace, users: int, now: float) -> datetime | None:
    """When a verdict is due if users keep arriving as they have since the last ramp."""
    if ruling.growth is None or design.one_look or not design.traffic:
        return None
    due = now
    if ruling.growth > 1:
        if users <= pace.users:
            return None
        due += (ruling.growth - 1) * users * (now - pace.at) / (users - pace.users)
    due = max(due, design.earliest_ship_at)
    return _time(due) if now < due < now + _HORIZON_SECONDS else None


def _time(seconds: float) -> datetime:
    return utc(round(seconds))
