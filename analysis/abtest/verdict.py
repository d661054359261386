"""From the tests of each challenger to a verdict, with its reason in one sentence."""

import math
from collections.abc import Mapping, Sequence

import msgspec

from splitvane.analysis import wording
from splitvane.analysis.abtest.design import ArmData, ArmMemory, Design
from splitvane.analysis.abtest.estimates import MIN_USERS, Contrast
from splitvane.analysis.abtest.goal import GoalTest
from splitvane.analysis.abtest.guardrails import GuardrailTest
from splitvane.analysis.abtest.results import Verdict
from splitvane.analysis.metrics import Interval, Metric


class Ruling(msgspec.Struct, frozen=True):
    verdict: Verdict
    why: str
    """A clause that names the arm."""
    growth: float | None = None
    """How many times the present data a verdict should take. None where more data will not bring one."""
    caveat: str | None = None
    """A further sentence."""
    awaited: str | None = None
    """The metric whose data must grow, where that is a guardrail."""


class Challenger(msgspec.Struct, frozen=True):
    """All that one look found of one challenger."""

    name: str
    goal: GoalTest
    guardrails: list[GuardrailTest]
    memory: ArmMemory
    bias: str | None
    """Why the goal's result cannot be acted on."""
    caveat: str | None
    objections: list[str] = []
    """The kinds of people's feedback on which it is proven worse."""


def rule(design: Design, arm: Challenger, now: float) -> Ruling:
    """Harm comes first, even before the goal's minimum sample: an arm that only fails gets no votes."""
    goal, metric = arm.goal, design.metrics[design.goal]
    if harmed := [_harm(guardrail) for guardrail in arm.guardrails if guardrail.status == "harmed"]:
        return Ruling("roll_back", f"{arm.name} is worse than {design.control} on {wording.listing(harmed)}")
    growth = 1 / goal.progress if goal.progress else None
    if not goal.pair.ready:
        return Ruling("keep_running", _too_early(design, arm.name, goal.pair), growth)

    shown = _shown(metric, goal.pair, goal.interval)
    if goal.outcome:
        way = "beats" if goal.outcome > 0 else "is worse than"
        found = f"{arm.name} {way} {design.control} on {wording.label(metric.name)} {shown}"
        if arm.bias:
            return Ruling("keep_running", f"{found}, but {arm.bias}")
        if goal.outcome < 0:
            return Ruling("roll_back", found, caveat=arm.caveat)
        return _rule_on_winner(design, arm, found, now)

    subject = f"{arm.name} and {design.control}"
    mde = wording.magnitude(metric, goal.mde)
    unclear = f"{subject} cannot be told apart on {wording.label(metric.name)} {shown}"
    if arm.bias and (goal.negligible or goal.memory.closed):
        return Ruling("keep_running", f"{unclear}, but {arm.bias}")
    if goal.negligible:
        return Ruling("no_difference", f"{subject} are within {mde} on {wording.label(metric.name)} {shown}")
    if goal.memory.closed:
        return Ruling("no_difference", f"{unclear}, after all the data planned for finding {mde}")
    done = min(math.floor(goal.progress * 100), 99)
    return Ruling("keep_running", f"so far {unclear}, with {done}% of the data needed to find {mde}", growth)


def _rule_on_winner(design: Design, arm: Challenger, found: str, now: float) -> Ruling:
    by_judge = design.metrics[design.goal].source == "judge"
    waiting = [guardrail for guardrail in arm.guardrails if guardrail.open]
    # Several guardrails that only need more data take one clause.
    routine = [
        guardrail for guardrail in waiting if guardrail.status == "pending" and not (guardrail.incomplete or by_judge)
    ]
    routine = routine if len(routine) > 1 else []
    pending = [_pending(guardrail, by_judge) for guardrail in waiting if guardrail not in routine]
    if routine:
        pending.append(f"it takes more data to rule out harm on {wording.listing(map(_subject, routine))}")
    # A guardrail on that feedback has already said how much loss is tolerated.
    tolerated = {guardrail.rule.metric.name for guardrail in arm.guardrails}
    objections = [wording.label(name) for name in arm.objections if by_judge and name not in tolerated]
    if objections:
        pending.append(f"that is a judge's score and people rate it worse on {wording.listing(objections)}")
    if now < design.earliest_ship_at:
        left = wording.duration(design.earliest_ship_at - now)
        pending.append(f"the run is {left} short of its {design.min_days:g}-day minimum")
    if not pending:
        if unproven := [_subject(guardrail) for guardrail in arm.guardrails if guardrail.status != "cleared"]:
            found += f", and no harm is proven on {wording.listing(unproven)}, though it is not ruled out"
        elif arm.guardrails:
            found += ", and every guardrail has cleared"
        return Ruling("ship", found, caveat=arm.caveat)
    hopeless = objections or any(guardrail.status == "too_little_data" or guardrail.incomplete for guardrail in waiting)
    growth = None if hopeless else max([1.0, *(guardrail.growth for guardrail in waiting)])
    awaited = max(waiting, key=lambda guardrail: guardrail.growth).rule.metric.name if waiting else None
    return Ruling("keep_running", f"{found}, but {', and '.join(pending)}", growth, awaited=awaited)


def _shown(metric: Metric, pair: Contrast, interval: Interval | None) -> str:
    if interval and metric.in_range(pair.control.mean, pair.challenger.mean):
        interval = (max(interval[0], -metric.span), min(interval[1], metric.span))
    ends = f", interval {wording.interval(metric, interval)}" if interval else ""
    return f"({wording.difference(metric, pair.difference)}{ends})"


def _subject(guardrail: GuardrailTest) -> str:
    name = wording.label(guardrail.rule.metric.name)
    return name if guardrail.rule.segment is None else f"{name} in segment {guardrail.rule.segment}"


def _harm(guardrail: GuardrailTest) -> str:
    metric = guardrail.rule.metric
    loss, margin = wording.magnitude(metric, guardrail.pair.difference), wording.magnitude(metric, guardrail.margin)
    return f"{_subject(guardrail)} (by {loss}, where {margin} is tolerated)"


def _pending(guardrail: GuardrailTest, by_judge: bool) -> str:
    subject = _subject(guardrail)
    if by_judge and guardrail.rule.metric.source == "people":
        subject = f"a judge's score alone ships nothing while people's feedback ({subject})"
    elif guardrail.rule.segment is None:
        subject = f"the guardrail on {subject}"
    if guardrail.status == "too_little_data":
        return f"{subject} has too little data ever to clear its margin ({_shortage(guardrail)})"
    if guardrail.incomplete:
        return f"{subject} cannot clear while values are still to come, or are missing more often than in control"
    margin = f" of {wording.magnitude(guardrail.rule.metric, guardrail.margin)}" if guardrail.margin else ""
    return f"{subject} has not yet cleared its margin{margin}"


def _shortage(guardrail: GuardrailTest) -> str:
    if not guardrail.pair.users:
        return "an arm has none, so check that it is being sent"
    have = wording.count(guardrail.pair.users, "user")
    return f"an arm has {have} and needs about {guardrail.growth * guardrail.pair.users:,.0f}"


def _cure(guardrail: GuardrailTest) -> str:
    cure = f'add "{guardrail.rule.metric.name}" to harm_only' if guardrail.rule.segment is None else "do not declare it"
    return f", so widen the margin or {cure}" if guardrail.pair.users else ""


def warnings(design: Design, arm: Challenger) -> list[str]:
    short = [guardrail for guardrail in arm.guardrails if guardrail.status == "too_little_data"]
    found = [f"In {arm.name}, {_pending(guardrail, False)}{_cure(guardrail)}." for guardrail in short]
    goal, metric = arm.goal, design.metrics[design.goal]
    if (crossing := arm.memory.crossing) and goal.pair.ready and not arm.bias:
        least = min(crossing.interval, key=abs)
        if not goal.outcome or abs(goal.pair.difference) < abs(least):
            found.append(
                f"An earlier look showed {arm.name} to differ from {design.control} on {wording.label(metric.name)} "
                f"by at least {wording.magnitude(metric, least)}, but that lead has since "
                f"{'shrunk' if goal.outcome else 'gone'}, so the effect may not last."
            )
    return found


def _too_early(design: Design, arm: str, pair: Contrast) -> str:
    metric = design.metrics[design.goal]
    name = wording.label(metric.name)
    if not design.arrival(design.goal).known:
        return (
            f"reports of {name} are still arriving for the run's oldest tasks, so until their usual delay is known an "
            "arm whose reports come later cannot be told from a better or a worse one"
        )
    if pair.users < MIN_USERS:
        return (
            f"a verdict needs {MIN_USERS} users an arm with data on {name}, and so far {arm} has "
            f"{pair.challenger.users or 'none'} and {design.control} has {pair.control.users or 'none'}"
        )
    level = wording.value(metric, (pair.control + pair.challenger).mean)
    if not pair.variance:
        return f"{name} is {level} for every user of both {arm} and {design.control}, so nothing tells them apart"
    return f"{name} stands at {level} over {arm} and {design.control}, with too few exceptions yet to compare them"


def sentence(design: Design, ruling: Ruling) -> str:
    actions = wording.VERDICTS | {
        "no_difference": f"No difference, so keep {design.control} or choose on other grounds"
    }
    return f"{actions[ruling.verdict]}: {ruling.why}. {ruling.caveat or ''}".rstrip()


def ratio_ruling(design: Design, arms: Mapping[str, ArmData]) -> Ruling:
    found = wording.listing(f"{name} has {wording.count(group.users, 'user')}" for name, group in arms.items())
    planned = wording.split([design.weights[name] for name in arms])
    return Ruling(
        "invalid",
        f"{found}, which a {planned} split cannot give by chance, so trust no result until you have found where "
        "users are lost or added",
    )


def overall(design: Design, arms: Sequence[Challenger], rulings: Mapping[str, Ruling]) -> tuple[Ruling, str | None]:
    """The experiment's ruling, and the arm to ship.

    Shipping a winner also ends a harmful arm's traffic, so it comes first. Short of that, any harm means roll back.
    """
    if not arms:
        hidden = wording.listing(name for name in design.weights if name != design.control)
        return Ruling("keep_running", f"only pinned testers get {hidden}, so give it a weight to compare it"), None
    sign = design.metrics[design.goal].sign
    ranked = sorted(arms, key=lambda arm: (-arm.goal.outcome, -sign * arm.goal.pair.difference))

    def having(verdict: Verdict) -> list[str]:
        return [arm.name for arm in ranked if rulings[arm.name].verdict == verdict]

    def joined(names: list[str]) -> str:
        return "; ".join(rulings[name].why for name in names)

    harmful, running = having("roll_back"), having("keep_running")
    if winners := having("ship"):
        why = rulings[winners[0]].why
        if rivals := [arm.name for arm in ranked if arm.goal.outcome > 0 and arm.name not in (winners[0], *harmful)]:
            why += f"; {wording.listing(rivals)} also beat {design.control}, and may be as good"
        if harmful:
            why += f"; stop serving {wording.listing(harmful)}, as {joined(harmful)}"
        return Ruling("ship", why, caveat=rulings[winners[0]].caveat), winners[0]
    if harmful:
        others = f"; start again without it, as {joined(running[:1])}" if running else ""
        return Ruling("roll_back", joined(harmful) + others, caveat=rulings[harmful[0]].caveat), None
    if running:
        return rulings[running[0]], None
    return Ruling("no_difference", joined(having("no_difference"))), None
