"""The guardrails and declared segments that a challenger must clear before it ships."""

import math
from typing import Literal

import msgspec
from msgspec.structs import replace

from splitvane.analysis.abtest import boundaries
from splitvane.analysis.abtest.design import ArmData, Design, Settled
from splitvane.analysis.abtest.estimates import MIN_USERS, Contrast, in_units
from splitvane.analysis.abtest.goal import GoalTest, likely_variance
from splitvane.analysis.abtest.results import GuardrailResult, GuardrailStatus
from splitvane.analysis.metrics import FEEDBACK, Interval, Metric
from splitvane.clock import DAY

PEOPLE_MARGIN = 0.05
"""What people's feedback must clear when a judge sets the goal, unless a guardrail gives it a margin."""
_MAX_UNKNOWN_EXCESS = 0.1
_GROSS_HARM_USERS = 5
# A guardrail has too little data when it would take this long to clear, or this many times as long as the goal.
_PATIENCE_SECONDS = 90 * DAY
_PATIENCE_GOALS = 20


class GuardrailRule(msgspec.Struct, frozen=True):
    metric: Metric
    segment: str | None
    margin: float
    """As it was configured."""
    harm_only: bool = False


class GuardrailTest(msgspec.Struct, frozen=True):
    rule: GuardrailRule
    pair: Contrast
    margin: float
    """In the metric's own units."""
    status: GuardrailStatus
    boundary: float
    """The standard errors that prove harm."""
    growth: float
    """How many times the present data a harmless arm needs to clear it."""
    least_gain: float
    """The bound that must pass the margin for it to clear."""
    incomplete: bool = False
    """It would clear, but for values that the challenger lacks."""

    @property
    def result(self) -> GuardrailResult:
        return GuardrailResult(self.rule.metric.name, self.rule.segment, self.margin, self.status, self.rule.harm_only)

    @property
    def open(self) -> bool:
        """Whether a win must wait for it."""
        return self.status != "cleared" and not self.rule.harm_only

    def shown(self, interval: Interval) -> Interval:
        """While it is open, its interval reaches the bound that holds it open, and so past the margin."""
        if self.status in ("cleared", "harmed"):
            return interval
        worst = self.rule.metric.sign * self.least_gain
        return min(interval[0], worst), max(interval[1], worst)


def guardrail_rules(design: Design, control: ArmData) -> list[GuardrailRule]:
    goal = design.metrics[design.goal]
    margins = {name: PEOPLE_MARGIN * design.metrics[name].span for name in design.harm_only} | design.guardrails
    rules = [
        GuardrailRule(design.metrics[name], None, margin, name in design.harm_only) for name, margin in margins.items()
    ]
    if goal.source == "judge" and not any(rule.metric.source == "people" for rule in rules):
        witness = _peoples_voice(design, control)
        rules.append(GuardrailRule(witness, None, PEOPLE_MARGIN * witness.span))
    return rules + [GuardrailRule(goal, segment, design.segment_margin) for segment in design.segments]


def _peoples_voice(design: Design, control: ArmData) -> Metric:
    """The feedback that most users give. An outcome that was never reported, and so never varies, does not count."""
    given = [
        metric
        for metric in design.metrics.values()
        if metric.source == "people" and control.summary(metric.name).values.users
    ]
    usual = [metric for metric in given if metric.name in FEEDBACK]
    varied = [metric for metric in given if control.summary(metric.name).values.variance]
    fallback = design.metrics.get("thumbs", FEEDBACK["thumbs"])
    return max(usual or varied, key=lambda metric: control.summary(metric.name).values.users, default=fallback)


def clearing_information(alpha: float) -> float:
    """The margin² / variance at which a harmless arm has an even chance to have cleared."""
    return boundaries.mixture_information(2 * alpha, 0.5)


def variance_floor(metric: Metric, margin: float, effective_users: float) -> float:
    """The variance that the challenger would have if it lost just its margin from a perfect score.

    Without it, an arm with no errors so far would have no variance, and would clear at once or never.
    """
    return max(margin * (metric.span - margin), 0.0) / effective_users if metric.bounds and effective_users else 0.0


def look_at_guardrails(
    design: Design, control: ArmData, arm: ArmData, goal: GoalTest, now: float
) -> list[GuardrailTest]:
    rules = guardrail_rules(design, control)
    tests = []
    for rule in rules:
        base, own = control.within(rule.segment), arm.within(rule.segment)
        pair = design.contrast(rule.metric.name, base, own)
        test = _test(design, rule, pair, len(rules))
        if test.status == "pending":
            test = replace(test, status=_kept_status(test, goal.memory.guardrails))
        if test.status == "cleared" and _is_incomplete(design, rule.metric, base, own):
            test = replace(test, status="pending", incomplete=True)
        if test.status == "pending" and not (rule.harm_only or test.incomplete) and _starved(design, test, goal, now):
            test = replace(test, status="too_little_data")
        tests.append(test)
    return tests


def _is_incomplete(design: Design, metric: Metric, control: ArmData, arm: ArmData) -> bool:
    """Whether the harm could be in values that are yet to come, or in calls that were not priced or scored."""
    base, own = (each.summary(metric.name).coverage or 0.0 for each in (control, arm))
    return not design.arrival(metric.name).known or (metric.source != "people" and own < base - _MAX_UNKNOWN_EXCESS)


def settled(tests: list[GuardrailTest]) -> tuple[Settled, ...]:
    return tuple(
        Settled(test.rule.metric, test.rule.segment, test.rule.margin, test.status)
        for test in tests
        if test.status == "cleared" or test.status == "harmed"
    )


def _test(design: Design, rule: GuardrailRule, pair: Contrast, guardrails: int) -> GuardrailTest:
    def boundary(variance: float, alpha: float) -> float:
        if design.one_look or not variance:
            return boundaries.z_above(alpha / 2)
        return boundaries.mixture(margin * margin / variance, alpha)

    metric, alpha = rule.metric, design.arm_alpha
    margin, gain = in_units(metric, rule.margin, pair), metric.sign * pair.difference
    floor = variance_floor(metric, margin, pair.challenger.effective_users)
    cautious, harm_boundary = max(pair.variance, floor), boundary(pair.variance, alpha / guardrails)
    if metric.bounds and not design.one_look:
        # Tuned for the margin alone, it would need over a hundred users to find that an arm always fails. Harm has
        # only one of that boundary's two tails, so there is alpha to spare for this one.
        harm_boundary = min(harm_boundary, boundaries.mixture(pair.users / _GROSS_HARM_USERS, alpha / guardrails / 10))
    least_gain = gain - boundary(cautious, 2 * alpha) * math.sqrt(cautious)
    status: GuardrailStatus = "pending"
    if pair.ready and gain + harm_boundary * pair.std_error < 0 and gain < -margin:
        status = "harmed"
    elif pair.users >= MIN_USERS and least_gain >= -margin:
        status = "cleared"

    growth = MIN_USERS / pair.users if pair.users else math.inf
    if margin * margin:
        variance = max(likely_variance(metric, pair) or 0.0, floor)
        growth = max(growth, clearing_information(alpha) * variance / (margin * margin))
    return GuardrailTest(rule, pair, margin, status, harm_boundary, growth, least_gain)


def _kept_status(test: GuardrailTest, earlier: tuple[Settled, ...]) -> GuardrailStatus:
    """What an earlier look established holds while the estimate stays on the same side of the margin."""
    rule = test.rule
    status: Literal["cleared", "harmed"] = (
        "harmed" if rule.metric.sign * test.pair.difference < -test.margin else "cleared"
    )
    holds = test.pair.users >= MIN_USERS and any(
        rule.metric.same_test(each.metric)
        and (each.segment, each.margin, each.status) == (rule.segment, rule.margin, status)
        for each in earlier
    )
    return status if holds else "pending"


def _starved(design: Design, test: GuardrailTest, goal: GoalTest, now: float) -> bool:
    if not goal.pair.ready or test.growth <= 1:
        return False
    seconds = test.growth * max(now - design.started_at, 1.0)
    goal_growth = 1 if goal.outcome else 1 / max(goal.progress, 1e-9)
    lagging = test.growth > _PATIENCE_GOALS * goal_growth and seconds > design.min_days * DAY
    return lagging or (seconds > _PATIENCE_SECONDS and test.growth > 2 * goal_growth)
