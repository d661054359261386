"""Signs that a comparison may mislead: values that are missing unevenly, and a judge at odds with people."""

from itertools import product

import msgspec

from splitvane.analysis import wording
from splitvane.analysis.abtest.design import ArmData, Design
from splitvane.analysis.abtest.estimates import Contrast, contrast
from splitvane.analysis.abtest.figures import plain_boundary
from splitvane.analysis.abtest.goal import GoalTest
from splitvane.analysis.abtest.results import MetricResult
from splitvane.analysis.metrics import Metric

_COVERAGE = Metric("coverage")


class Gap(msgspec.Struct, frozen=True):
    """A proven difference between two arms in the share of targets that have a value."""

    metric: Metric
    covered: Contrast

    @property
    def is_outcome(self) -> bool:
        return self.metric.source == "people" and self.metric.name != "thumbs"

    def describe(self, arm: str, control: str) -> str:
        shares = [self.covered.challenger.mean, self.covered.control.mean]
        what = f"coverage of {wording.label(self.metric.name)}" if self.is_outcome else "the vote rate"
        if self.metric.source != "people":
            what, shares = f"the unscored rate of {self.metric.name}", [1 - share for share in shares]
        return f"{what} is uneven ({wording.percent(shares[0])} in {arm}, {wording.percent(shares[1])} in {control})"


def coverage_gaps(design: Design, control: ArmData, arm: ArmData) -> dict[str, Gap]:
    """Tested per user and for continual looks. The goal has all of alpha, as a gap there must not be missed."""
    pairs = {
        name: contrast(_COVERAGE, control.summary(name).covered, arm.summary(name).covered)
        for name, metric in design.metrics.items()
        if metric.source != "traffic"
    }
    testable = {name: pair for name, pair in pairs.items() if pair.ready}
    gaps = {}
    for name, pair in testable.items():
        alpha = design.arm_alpha / (1 if name == design.goal else len(testable))
        if abs(pair.difference) > plain_boundary(design, pair.users, alpha) * pair.std_error:
            gaps[name] = Gap(design.metrics[name], pair)
    return gaps


def undermines(gap: Gap, goal: GoalTest) -> bool:
    """Whether a gap in the goal's coverage stands in the way of the goal's result.

    Any gap in an outcome holds back a win. Votes and scores are sparse by nature, so there a gap holds back only a win
    that it could account for. A loss is the safe side, and is doubted only for an outcome, on the same ground.
    """
    if goal.outcome > 0:
        return gap.is_outcome or _could_account_for(gap, goal)
    return gap.is_outcome and _could_account_for(gap, goal)


def _could_account_for(gap: Gap, goal: GoalTest) -> bool:
    """Whether the lead would vanish if what the leading arm lacks had all been bad (after Lee 2009)."""
    arms = [
        (goal.pair.challenger.mean, gap.covered.challenger.mean),
        (goal.pair.control.mean, gap.covered.control.mean),
    ]
    (lead, lead_coverage), (trail, trail_coverage) = arms if goal.outcome > 0 else reversed(arms)
    if lead_coverage >= trail_coverage or not gap.metric.bounds:
        return lead_coverage < trail_coverage
    worst = gap.metric.bounds[0 if gap.metric.sign > 0 else 1]
    return abs(lead - worst) * lead_coverage / trail_coverage <= abs(trail - worst) + 2 * goal.pair.std_error


def leaning(metric: Metric, result: MetricResult) -> int:
    """1 where the challenger is proven better, -1 where it is proven worse."""
    movement = metric.movement(result.interval) if result.significant and result.interval else None
    return (movement == "better") - (movement == "worse")


def disputes(design: Design, results: dict[str, MetricResult]) -> list[tuple[str, str, int]]:
    """Each judge and kind of feedback that point opposite ways, with the judge's way.

    One of the two must be proven, and the other at least two standard errors from zero.
    """

    def hint(name: str) -> int:
        result = results[name]
        difference, reach = result.difference or 0, 2 * (result.std_error or 0)
        loose = MetricResult(interval=(difference - reach, difference + reach), significant=bool(result.interval))
        return leaning(design.metrics[name], loose)

    judges, people = (
        [name for name, metric in design.metrics.items() if metric.source == source] for source in ("judge", "people")
    )
    # The parts of a judge's score would only repeat what its total says.
    judges = [name for name in judges if name == design.goal or design.metrics[name].parent not in judges]
    return [
        (judge, feedback, hint(judge))
        for judge, feedback in product(judges, people)
        if hint(judge) * hint(feedback) < 0 and (results[judge].significant or results[feedback].significant)
    ]


def warnings(design: Design, arm: str, gaps: dict[str, Gap], results: dict[str, MetricResult]) -> list[str]:
    found = []
    for gap in gaps.values():
        if gap.metric.parent not in gaps:
            clause = gap.describe(arm, design.control)
            found.append(f"{clause[0].upper()}{clause[1:]}, so the means may not compare like with like.")
    for judge, feedback, way in disputes(design, results):
        judges_pick, peoples_pick = (arm, design.control)[::way]
        found.append(
            f"The judge and users disagree: {judge} favours {judges_pick}, but {wording.label(feedback)} favours "
            f"{peoples_pick}."
        )
    return found
