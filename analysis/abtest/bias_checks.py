"""Signs that a comparison may mislead: uneven reporting, users who leave, a gain that fades, a judge's bias."""

import math
from itertools import product

import msgspec

from splitvane.analysis import wording
from splitvane.analysis.abtest.design import NOVELTY_SECONDS, ArmData, Design
from splitvane.analysis.abtest.estimates import Contrast, contrast
from splitvane.analysis.abtest.figures import plain_boundary
from splitvane.analysis.abtest.goal import GoalTest
from splitvane.analysis.abtest.results import MetricResult
from splitvane.analysis.metrics import DERIVED, Metric

_COVERAGE = Metric("coverage")
# These checks only put a verdict off, and are made again at each look, so they ask for less than proof. Each figure is
# in standard errors, and weighs wrong verdicts against honest wins held back: see benchmarks/misleading.py.
_GAP_Z = 2.0
_BEYOND_GAP_Z = 3.0
"""What a lead must have left once a proven gap in coverage is allowed for."""
_LEAVING_Z = 2.0
_LEAVING_Z_NO_DIFFERENCE = 1.2
_FADING_Z = 2.0
_MOVED_Z = 2.0
_LEAST_LATER_SHARE = 0.3
_STRAGGLERS = 0.02
"""Coverage may differ by this share through the reports that come later than the wait allows for."""


class Gap(msgspec.Struct, frozen=True):
    """The difference between two arms in the share of targets that have a value."""

    metric: Metric
    covered: Contrast
    proven: bool

    @property
    def is_outcome(self) -> bool:
        return self.metric.source == "people" and self.metric.name != "thumbs"

    @property
    def is_large(self) -> bool:
        return self.proven and abs(self.covered.difference) > _STRAGGLERS * self.covered.control.mean

    def describe(self, arm: str, control: str) -> str:
        shares = [self.covered.challenger.mean, self.covered.control.mean]
        what = f"coverage of {wording.label(self.metric.name)}" if self.is_outcome else "the vote rate"
        if self.metric.source != "people":
            lack = "unknown" if self.metric.source == "traffic" else "unscored"
            what, shares = f"the {lack} rate of {self.metric.label}", [1 - share for share in shares]
        return f"{what} is uneven ({wording.percent(shares[0])} in {arm}, {wording.percent(shares[1])} in {control})"


class SuspectedBias(msgspec.Struct, frozen=True):
    """Why the goal's result cannot be acted on."""

    clause: str
    """It ends with what would settle it."""
    withdraws: bool = False
    """The lead may not outlast its cause, so it must be proven again. Otherwise it only waits."""


def coverage_gap(design: Design, metric: str, control: ArmData, arm: ArmData, tests: int = 1) -> Gap:
    """Tested per user and for continual looks, with alpha shared between so many `tests`."""
    pair = contrast(_COVERAGE, control.summary(metric).covered, arm.summary(metric).covered)
    proven = abs(pair.z) > plain_boundary(design, pair.users, design.arm_alpha / tests)
    return Gap(design.metrics[metric], pair, proven)


def suspected_bias(design: Design, name: str, control: ArmData, arm: ArmData, goal: GoalTest) -> SuspectedBias | None:
    if not (goal.pair.ready and design.arrival(design.goal).known):
        return None
    gap = coverage_gap(design, design.goal, control, arm)
    if abs(gap.covered.z) > _GAP_Z and _undermines(gap, goal):
        cure = "find out what is missing"
        if gap.metric.source == "people":
            cure = "report an outcome on every task or ask users at random, as a change in who reports looks the same"
        return SuspectedBias(f"{gap.describe(name, design.control)}, which may be the cause, so {cure}", gap.proven)
    return _leaving(design, name, control, arm, goal) or _fading(design, control, arm, goal)


def _undermines(gap: Gap, goal: GoalTest) -> bool:
    """Any gap in an outcome holds back a win. Votes and scores are sparse, so theirs must be able to account for it.

    A loss is the safe side. It is doubted only where people's reports could account for it, and for votes only where
    the challenger has fewer: more thumbs down are what a worse arm draws.
    """
    if goal.outcome > 0:
        return (gap.is_outcome and gap.is_large) or _could_account_for(gap, goal)
    if gap.metric.source != "people":
        return False
    if not goal.outcome:
        return gap.is_large
    return (gap.is_outcome or gap.covered.difference < 0) and _could_account_for(gap, goal)


def _could_account_for(gap: Gap, goal: GoalTest) -> bool:
    """Whether the lead would vanish if what the leader lacks were all bad, or its surplus all good (after Lee 2009)."""
    arms = [
        (goal.pair.challenger.mean, gap.covered.challenger.mean),
        (goal.pair.control.mean, gap.covered.control.mean),
    ]
    (lead, lead_coverage), (trail, trail_coverage) = arms if goal.outcome > 0 else reversed(arms)
    if not gap.metric.bounds:
        return lead_coverage < trail_coverage or gap.metric.source == "people"
    worst, best = gap.metric.bounds[:: gap.metric.sign]
    ratio = lead_coverage / trail_coverage
    # What is compared is the good reports per target where the leader has fewer reports, and the bad ones where more.
    leaders, trailers = (abs(mean - (worst if ratio < 1 else best)) for mean in (lead, trail))
    excess = (leaders * ratio - trailers) * (1 if ratio < 1 else -1)
    error = math.hypot(goal.pair.std_error * math.sqrt(ratio), leaders * gap.covered.std_error / trail_coverage)
    return excess <= (_BEYOND_GAP_Z * error if gap.proven else _GAP_Z * goal.pair.std_error)


def _leaving(design: Design, name: str, control: ArmData, arm: ArmData, goal: GoalTest) -> SuspectedBias | None:
    """An arm that drives away the users who struggle gets a better mean, and fewer good outcomes per user.

    One that needs fewer retries also has fewer tasks, but its gain makes up for them.
    """
    metric, pair = design.metrics[design.goal], goal.pair
    tasks = contrast(DERIVED["tasks_per_user"], control.activity, arm.activity)
    if goal.outcome < 0 or metric.per == "user" or metric.source == "traffic":
        return None
    if tasks.z > -(_LEAVING_Z if goal.outcome else _LEAVING_Z_NO_DIFFERENCE):
        return None
    worst = metric.bounds[metric.sign < 0] if metric.bounds else 0.0
    base = abs(pair.control.mean - worst)
    if (base + metric.sign * pair.difference) * tasks.challenger.mean >= base * tasks.control.mean:
        return None
    theirs, usual = (wording.number(each.summary("tasks_per_user").values.mean) for each in (arm, control))
    return SuspectedBias(
        f"users of {name} do fewer tasks ({theirs} each, against {usual}) and get fewer good outcomes, so see "
        "whether that lasts, and whether they leave unhappy"
    )


def _fading(design: Design, control: ArmData, arm: ArmData, goal: GoalTest) -> SuspectedBias | None:
    """A gain that is missing from the later data, or from returning users', and is clearly smaller there: a novelty.

    Under a steady effect, an estimate on part of the data differs from the whole's by the difference of their variances
    (Hausman 1978).
    """
    metric, pair = design.metrics[design.goal], goal.pair

    def lacks_gain(difference: float, variance: float) -> bool:
        fell = metric.sign * (pair.difference - difference) > _FADING_Z * math.sqrt(variance - pair.variance)
        return fell and metric.sign * difference < math.sqrt(variance)

    if goal.outcome <= 0:
        return None
    for earlier in goal.memory.estimates:
        share = 1 - pair.variance / earlier.variance
        if share >= _LEAST_LATER_SHARE:
            later = earlier.difference - (earlier.difference - pair.difference) / share
            if lacks_gain(later, pair.variance / share):
                before, since = wording.difference(metric, earlier.difference), wording.difference(metric, later)
                return SuspectedBias(
                    f"the gain was {before} at first and has been {since} since, so see whether it lasts",
                    withdraws=True,
                )
    used = contrast(metric, control.returning, arm.returning)
    if (
        used.ready
        and used.variance > pair.variance / (1 - _LEAST_LATER_SHARE)
        and lacks_gain(used.difference, used.variance)
    ):
        return SuspectedBias(
            f"it is {wording.difference(metric, used.difference)} once users have had it for "
            f"{wording.duration(NOVELTY_SECONDS)}, so see whether it lasts"
        )
    return None


def _reports(control: ArmData, arm: ArmData) -> tuple[Contrast, Contrast]:
    return arm.against(control, DERIVED["good_reports_per_task"]), arm.against(control, DERIVED["bad_reports_per_task"])


def is_worse_whatever_the_delay(design: Design, control: ArmData, arm: ArmData) -> bool:
    """Whether it has proven both fewer good reports and more bad ones, which slower reporting cannot give."""
    good, bad = _reports(control, arm)
    return min(-good.z, bad.z) > plain_boundary(design, good.users, design.arm_alpha)


def caveat(design: Design, control: ArmData, arm: ArmData, goal: GoalTest) -> str | None:
    """A sentence for a result that rests on one kind of report alone."""
    good, bad = _reports(control, arm)
    moved = [kind for kind, z in (("good", good.z), ("bad", -bad.z)) if z * goal.outcome > _MOVED_Z]
    if len(moved) != 1 or min(each.summary(design.goal).coverage or 0 for each in (control, arm)) > 0.95:
        return None
    return (
        f"Only the {moved[0]} reports per task have clearly moved, so the data cannot tell this from a change in who "
        "reports; asking users at random, or an outcome on every task, would settle it."
    )


def _leaning(metric: Metric, result: MetricResult) -> int:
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
        return _leaning(design.metrics[name], loose)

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


def objections(design: Design, results: dict[str, MetricResult]) -> list[str]:
    """The kinds of people's feedback on which a challenger is proven worse."""
    people = (metric for metric in design.metrics.values() if metric.source == "people")
    return [metric.name for metric in people if _leaning(metric, results[metric.name]) < 0]


def warnings(design: Design, name: str, control: ArmData, arm: ArmData, results: dict[str, MetricResult]) -> list[str]:
    """The goal's coverage has all of alpha, as a gap there must not be missed. The others share one."""
    checked = [
        each
        for each, metric in design.metrics.items()
        if (metric.source != "traffic" or each == design.goal or each in design.guardrails)
        and design.arrival(each).known
        and any(group.summary(each).count < group.summary(each).targets for group in (control, arm))
    ]
    gaps = {
        each: gap
        for each in checked
        if (gap := coverage_gap(design, each, control, arm, 1 if each == design.goal else len(checked))).proven
    }
    found = []
    for gap in gaps.values():
        if gap.metric.parent not in gaps and (gap.is_large or not design.arrival(gap.metric.name).late):
            clause = gap.describe(name, design.control)
            found.append(f"{clause[0].upper()}{clause[1:]}, so the means may not compare like with like.")
    for judge, feedback, way in disputes(design, results):
        judges_pick, peoples_pick = (name, design.control)[::way]
        found.append(
            f"The judge and users disagree: {judge} favours {judges_pick}, but {wording.label(feedback)} favours "
            f"{peoples_pick}."
        )
    return found
