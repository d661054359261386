"""One look at an experiment: `decide` turns each arm's summaries into its result."""

from collections.abc import Mapping

from msgspec.structs import replace

from splitvane.analysis.abtest import bias_checks, covariates, figures, verdict
from splitvane.analysis.abtest.boundaries import has_sample_ratio_mismatch
from splitvane.analysis.abtest.design import ArmData, ArmMemory, Design, RunMemory
from splitvane.analysis.abtest.forecast import Growth
from splitvane.analysis.abtest.goal import held_back, look_at_goal
from splitvane.analysis.abtest.guardrails import look_at_guardrails, settled
from splitvane.analysis.abtest.results import ArmResult, ExperimentResult, MetricResult, SegmentResult
from splitvane.analysis.abtest.scales import fix_scales
from splitvane.analysis.abtest.verdict import Challenger, Ruling
from splitvane.analysis.metrics import DERIVED
from splitvane.clock import DAY, utc


def look(design: Design, name: str, control: ArmData, arm: ArmData, earlier: ArmMemory, now: float) -> Challenger:
    """The tests of one challenger, and what is to be remembered of them."""
    pair = design.contrast(design.goal, control, arm)
    if not design.arrival(design.goal).known and bias_checks.is_worse_whatever_the_delay(design, control, arm):
        pair = arm.against(control, design.metrics[design.goal])
    if pair.ready and control.cross_sums is not None and arm.cross_sums is not None:
        pair = covariates.adjust(pair, control.cross_sums, arm.cross_sums, design.covariates.values())
    goal = look_at_goal(design, pair, earlier, now)
    guardrails = look_at_guardrails(design, control, arm, goal, now)
    bias = bias_checks.suspected_bias(design, name, control, arm, goal)
    memory = replace(goal.memory, guardrails=settled(guardrails))
    if bias and goal.outcome:
        memory = held_back(memory, earlier, withdrawn=bias.withdraws)
    return Challenger(
        name, goal, guardrails, memory, bias.clause if bias else None, bias_checks.caveat(design, control, arm, goal)
    )


def decide(
    design: Design, arms: Mapping[str, ArmData], memory: RunMemory, now: float
) -> tuple[ExperimentResult, RunMemory]:
    """Take a look. The memory that it returns belongs to the next look at the same run, which starts with none."""
    groups = {name: arms.get(name) or ArmData() for name in (design.control, *design.challengers)}
    design, scales, warnings = fix_scales(_with_derived(design, groups), groups, memory)
    control, shares = groups[design.control], design.shares
    segments = list(dict.fromkeys([*design.segments, *(name for arm in groups.values() for name in arm.segments)]))
    results = {design.control: _arm_result(design, segments, control, control)}
    challengers = []
    for name in design.challengers:
        arm = look(design, name, control, groups[name], memory.arms.get(name) or ArmMemory(), now)
        results[name] = _arm_result(design, segments, control, groups[name], arm)
        shown = results[name].metrics
        challengers.append(replace(arm, objections=bias_checks.objections(design, shown)))
        warnings += bias_checks.warnings(design, name, control, groups[name], shown) + verdict.warnings(design, arm)

    flagged = has_sample_ratio_mismatch([group.users for group in groups.values()], [shares[name] for name in groups])
    if flagged:
        ruling, winner = verdict.ratio_ruling(design, groups), None
        rulings = dict.fromkeys(design.challengers, ruling)
    else:
        rulings = {arm.name: verdict.rule(design, arm, now) for arm in challengers}
        ruling, winner = verdict.overall(design, challengers, rulings)
    for arm in challengers:
        crossing, own = arm.memory.crossing, rulings[arm.name]
        crossed_at = utc(round(crossing.at)) if crossing and not design.one_look else None
        results[arm.name] = replace(
            results[arm.name], verdict=own.verdict, reason=verdict.sentence(design, own), crossed_at=crossed_at
        )

    users = sum(group.users for group in groups.values())
    result = ExperimentResult(
        verdict=ruling.verdict,
        reason=verdict.sentence(design, ruling),
        winner=winner,
        harmful=tuple(name for name in rulings if rulings[name].verdict == "roll_back"),
        goal=design.goal,
        mde=design.mde,
        control=design.control,
        progress=None if ruling.verdict in ("invalid", "keep_running") else 1.0,
        waits={name: each.wait_seconds if each.known else None for name, each in design.arrivals.items() if each.late},
        covariates=tuple(design.covariates),
        ratio_flagged=flagged,
        warnings=tuple(warnings),
        declared_segments=design.segments,
        metrics=design.metrics,
        arms={
            name: figures.with_costs(design, replace(arm, planned_share=shares[name]), groups[name], users, now)
            for name, arm in results.items()
        },
    )
    growth = Growth.at(design, groups, memory, now)
    if awaited := next((arm for arm in challengers if rulings[arm.name] is ruling and not flagged), None):
        result = _with_outlook(result, growth, awaited, ruling)
    # Nothing is learnt from data that fails the ratio check.
    learnt = memory.arms if flagged else {arm.name: arm.memory for arm in challengers}
    return result, RunMemory(learnt, growth.pace, scales, growth.checkpoints)


def _with_derived(design: Design, arms: Mapping[str, ArmData]) -> Design:
    """They would only repeat the goal where each user has one task, and each task its outcome."""
    goals = [arm.summary(design.goal) for arm in arms.values()]
    per_user = any(arm.activity.mean > 1 for arm in arms.values())
    if not (per_user or any(each.count < each.targets for each in goals)):
        return design
    derived = {
        name: metric
        for name, metric in DERIVED.items()
        if name not in design.metrics and any(name in arm.metrics for arm in arms.values())
    }
    return replace(design, metrics=design.metrics | derived)


def _with_outlook(result: ExperimentResult, growth: Growth, arm: Challenger, ruling: Ruling) -> ExperimentResult:
    """For the challenger that the ruling waits for: how much there is of the data needed, and when there will be."""
    design = growth.design
    if ruling.verdict != "keep_running":
        return result
    result = replace(result, progress=1 / ruling.growth if ruling.growth else arm.goal.progress)
    if ruling.growth and (forecast := growth.forecast(ruling.awaited or design.goal, ruling.growth)):
        result = replace(result, forecast=forecast, expected_at=forecast.expected_at)
    needs_data = not (arm.bias or design.one_look or ruling.growth == 1)
    if needs_data and design.traffic and growth.now >= design.started_at + DAY:
        result = replace(result, metric_forecasts=growth.by_metric(arm), advice=growth.advice(arm))
    return result


def _arm_result(
    design: Design,
    segments: list[str],
    control: ArmData,
    arm: ArmData,
    tests: Challenger | None = None,
) -> ArmResult:
    """An arm's figures: for a challenger, each with the interval of the test that it is subject to."""
    goal, guardrails = (tests.goal, tests.guardrails) if tests else (None, [])
    guardrail_on = {(guardrail.rule.metric.name, guardrail.rule.segment): guardrail for guardrail in guardrails}
    # The other metrics share one alpha, and their segments another, so that identical arms seldom differ in any.
    others = max(1, sum(1 for name in design.metrics.keys() - {design.goal, *DERIVED} if control.summary(name).count))

    def figure(name: str, segment: str | None) -> MetricResult:
        metric, group = design.metrics[name], arm.within(segment)
        result = figures.level(design, metric, group.summary(name))
        if goal is None:
            return result
        pair = design.contrast(name, control.within(segment), group)
        if (name, segment) == (design.goal, None):
            result = figures.with_difference(design, metric, result, goal.pair, goal.interval)
            return figures.with_plain(result, goal.pair, pair, control.users + arm.users)
        alpha = design.arm_alpha / (others if segment is None else (others + 1) * len(segments))
        alpha /= len(DERIVED) if name in DERIVED else 1
        guardrail = guardrail_on.get((name, segment))
        boundary = guardrail.boundary if guardrail else figures.plain_boundary(design, pair.users, alpha)
        interval = figures.difference_interval(metric, pair, boundary)
        if guardrail and interval:
            interval = guardrail.shown(interval)
        return figures.with_difference(design, metric, result, pair, interval)

    def within(segment: str) -> SegmentResult:
        group = arm.within(segment)
        return SegmentResult(group.users, group.exchanges, {name: figure(name, segment) for name in design.metrics})

    return ArmResult(
        arm.users,
        arm.exchanges,
        {name: figure(name, None) for name in design.metrics},
        segments={segment: within(segment) for segment in segments},
        gates=tuple(guardrail.result for guardrail in guardrails),
    )
