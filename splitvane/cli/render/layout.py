"""What a printed report says, as headings, tables and lines of plain text. `printing` gives them a form."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from splitvane.analysis import wording
from splitvane.analysis.abtest.results import ExperimentResult, GuardrailResult, MetricResult, Verdict
from splitvane.analysis.degradation.alerts import SeriesStatus
from splitvane.analysis.metrics import Metric, parent_of
from splitvane.analysis.probes.pairs import PairedResult
from splitvane.analysis.report import Report, ScorerStatus

_GUARDRAIL_STATUSES = {
    "cleared": "cleared",
    "pending": "not yet cleared",
    "harmed": "harmed",
    "too_little_data": "too little data",
}
_SERIES_STATES = {
    "firing": "Worse than normal",
    "watching": "Watched for silent drops",
    "learning": "Watched, and still learning what is normal",
    "waiting": "Too little history to watch yet",
}
_EXAMPLES = 3


@dataclass(frozen=True)
class Line:
    text: str
    kind: Literal["heading", "plain", "item", "warning"] | Verdict = "plain"


@dataclass(frozen=True)
class GridRow:
    cells: tuple[str, ...]
    tone: Literal["plain", "detail", "better", "worse"] = "plain"


@dataclass(frozen=True)
class Grid:
    header: tuple[str, ...]
    rows: list[GridRow]


ReportBlock = Line | Grid


def blocks(report: Report, *, by_segment: bool, live: bool) -> Iterator[ReportBlock]:
    """The state of the service comes first, so that the last line is always what to do."""
    if health := list(_health(report)):
        yield Line("Health", "heading")
        yield from health
    for name, result in report.experiments.items():
        yield from _experiment(name, result, by_segment, live)
    if not report.experiments:
        yield Line("There are no experiments. Add an [experiments.NAME] table to the config to compare prompts.")


def _health(report: Report) -> Iterator[Line]:
    for alert in report.alerts:
        # Each experiment gives its own verdict below.
        if alert.resolved_at is None and alert.name != "verdict":
            examples = f" Worst answers: {', '.join(alert.examples[:_EXAMPLES])}." if alert.examples else ""
            yield Line(f"Alert, fired {wording.moment(alert.fired_at)}. {alert.summary}{examples}", "warning")
            if alert.finding:
                yield Line(f"What changed: {alert.finding}", "item")
    yield from (Line(notice.message, "warning") for notice in report.notices)
    for state, title in _SERIES_STATES.items():
        if names := _monitored(report.series, state):
            yield Line(f"{title}: {wording.listing(names)}.", "item")
    for probe in report.probes:
        if said := probe.problem or probe.summary:
            yield Line(f"Probe{f' of the {probe.arm} arm of {probe.experiment}' * bool(probe.arm)}: {said}", "item")
    feedback = report.feedback
    if feedback.unmatched or feedback.ambiguous:
        counts = f"{feedback.matched:,} matched, {feedback.unmatched:,} unmatched, {feedback.ambiguous:,} ambiguous"
        yield Line(f"Feedback: {counts}. Only matched feedback counts.", "item")
    yield from (Line(f"Scorer {name}: {_scorer(status)}.", "item") for name, status in report.scorers.items())


def _monitored(series: Sequence[SeriesStatus], state: str) -> list[str]:
    """The metrics in one state, each with where it is so unless that is everywhere. A scorer stands for its parts."""
    places = defaultdict[str, list[str]](list)
    for status in series:
        if status.state == state:
            version = wording.arms(status.arms) or "unchanged traffic"
            places[status.metric].append(
                version if status.segment is None else f"segment {status.segment} of {version}"
            )
    mixed = {status.metric for status in series if status.state != state}
    return [
        wording.label(metric) + f" (in {'; in '.join(where)})" * (metric in mixed)
        for metric, where in places.items()
        if where != places.get(parent_of(metric, places) or "")
    ]


def _scorer(status: ScorerStatus) -> str:
    parts = [f"{status.scored:,} scored"]
    parts += [f"{count:,} unscored ({reason.replace('_', ' ')})" for reason, count in status.unscored.items()]
    parts += [f"{status.waiting:,} waiting"] if status.waiting else []
    parts += [f"failing: {status.failing.rstrip('.')}"] if status.failing else []
    return ", ".join(parts)


def _experiment(name: str, result: ExperimentResult, by_segment: bool, live: bool) -> Iterator[ReportBlock]:
    yield Line(name, "heading")
    yield Line(_run_summary(result, live))
    challengers = [arm for arm in result.arms if arm != result.control]
    for arm in challengers:
        for source, paired in (("replay", result.arms[arm].replay), ("shadow", result.arms[arm].shadow)):
            yield from pair_blocks(source, result.control, arm, paired) if paired else ()
        yield from _tables(result, arm, by_segment, "exchanges" if live else "rows")
        yield from (Line(_guardrail_line(result, guardrail), "item") for guardrail in result.arms[arm].gates)
        if len(challengers) > 1 and not result.ratio_flagged:
            yield Line(result.arms[arm].reason)
    yield from map(Line, wording.not_compared(result) if live else ())
    yield from map(Line, wording.counting_notes(result))
    yield from (Line(warning, "warning") for warning in result.warnings)
    if outlook := " ".join(_outlook(result)):
        yield Line(outlook)
    yield from (Line(sentence, "item") for sentence in wording.plan(result))
    if result.harmed_group:
        yield Line(f"{result.winner} is proven to harm one group. {result.harmed_group}", "warning")
    yield Line(result.reason, result.verdict)


def pair_blocks(source: str, control: str, arm: str, result: PairedResult) -> Iterator[ReportBlock]:
    """One challenger's results from replay or shadow."""
    rows = [
        _counts("pairs", result.pairs, result.pairs),
        GridRow(_counts("users", result.users, result.users).cells, "detail"),
    ]
    rows.append(GridRow(("wins", f"{result.losses:,}", f"{result.wins:,}", wording.count(result.ties, "tie"))))
    for title, metric, figure in result.figures():
        change = wording.difference(metric, figure.difference)
        change += f" ({wording.interval(metric, figure.interval)})" if figure.interval else ""
        levels = [wording.value(metric, level) for level in (figure.baseline, figure.challenger)]
        relative = wording.relative(figure.difference / figure.baseline) if figure.baseline else ""
        cells, movement = (title, *levels, change, relative), figure.movement
        rows.append(
            GridRow((*cells, movement or ""), movement if movement == "better" or movement == "worse" else "plain")
        )
    if result.tools_differ:
        rows.append(GridRow(("other tools chosen", "", wording.percent(result.tools_differ))))
    if result.pairs:
        yield Grid((source, control, arm, "difference (interval)", "relative", ""), rows)
    yield from (Line(note, "warning") for note in result.notes)
    yield Line(f"{source.capitalize()}: {result.summary}", "warning" if result.finding == "worse" else "plain")


def _outlook(result: ExperimentResult) -> Iterator[str]:
    if result.progress is not None and result.progress < 1 and not result.closed_at:
        yield f"Progress: {math.floor(100 * result.progress)}% of the data needed."
    if result.forecast:
        yield f"At the present pace, expect a verdict {wording.dates(result.forecast)}."


def _run_summary(result: ExperimentResult, live: bool) -> str:
    goal = result.metrics[result.goal]
    mde = wording.magnitude(goal, result.mde) if goal.bounds else f"{wording.percent(result.mde)} of its mean"
    aim = (
        f"The goal is {wording.label(goal.name)} ({'higher' if goal.sign > 0 else 'lower'} is better), to within {mde}."
    )
    if not live:
        looks = f"Looks are replayed from {wording.moment(result.started_at)}." if result.started_at else "One look."
        return f"{aim} {looks}"
    if result.serving:
        return f"{result.state.replace('_', ' ').capitalize()}: everyone gets {result.serving}. {aim}"
    if result.closed_at:
        ending = "closed" if result.state == "running" else result.state.replace("_", " ")
        return f"It was {ending} on {wording.moment(result.decided_at or result.closed_at)}. {aim}"
    return f"Running since {wording.moment(result.started_at)} on {result.traffic * 100:.3g}% of users. {aim}"


def _tables(result: ExperimentResult, arm: str, by_segment: bool, unit: str) -> Iterator[Grid]:
    control, challenger = result.arms[result.control], result.arms[arm]
    columns = (result.control, arm, "difference (interval)", "relative (interval)", "")
    decisive = {result.goal, *(guardrail.metric for guardrail in challenger.gates)}

    def all_rows(base: dict[str, MetricResult], other: dict[str, MetricResult]) -> Iterator[GridRow]:
        for name, metric in result.metrics.items():
            if name in decisive or _says_something(result, name, base[name], other[name]):
                title = wording.label(name) + " (goal)" * (name == result.goal)
                yield _compared(result, title, metric, base[name], other[name])
                yield from _details(result, metric, base[name], other[name])

    costs = [GridRow((title, *cells)) for title, cells in wording.costs([control, challenger]).items()]
    sizes = [_counts("users", control.users, challenger.users), _counts(unit, control.exchanges, challenger.exchanges)]
    yield Grid(("", *columns), [*sizes, *all_rows(control.metrics, challenger.metrics), *costs])

    goal, goal_rows = result.metrics[result.goal], []
    for name, other in challenger.segments.items():
        base = control.segments[name]
        title = name if name in result.declared_segments else f"{name} (exploratory)"
        users = _counts("users", base.users, other.users)
        if by_segment:
            yield Grid((title, *columns), [users, *all_rows(base.metrics, other.metrics)])
        else:
            goal_rows += [_compared(result, title, goal, base.metrics[goal.name], other.metrics[goal.name])]
            goal_rows += [GridRow(users.cells, "detail")]
    if goal_rows:
        yield Grid((f"{wording.label(goal.name)} by segment", *columns), goal_rows)


def _says_something(result: ExperimentResult, name: str, *arms: MetricResult) -> bool:
    """The parts of a score that no answer has failed would bury the rest."""
    if result.metrics[name].parent:
        return any(arm.count and arm.mean != 1 for arm in arms)
    return any(arm.count or arm.unscored for arm in arms)


def _counts(title: str, *counts: int) -> GridRow:
    return GridRow((title, *(f"{count:,}" for count in counts)))


def _compared(result: ExperimentResult, title: str, metric: Metric, base: MetricResult, other: MetricResult) -> GridRow:
    absolute, relative = wording.difference(metric, other.difference), wording.relative(other.relative_difference)
    if other.interval:
        absolute += f" ({wording.interval(metric, other.interval)})"
    if other.relative_interval:
        relative += f" ({wording.relative_interval(other.relative_interval)})"
    cells = (title, wording.value(metric, base.mean), wording.value(metric, other.mean), absolute, relative)
    movement = result.movement(metric.name, other)
    if movement == "better" or movement == "worse":
        return GridRow((*cells, movement), movement)
    return GridRow((*cells, movement) if movement else cells)


def _details(result: ExperimentResult, metric: Metric, *arms: MetricResult) -> Iterator[GridRow]:
    def row(title: str, cells: Iterator[str]) -> GridRow:
        return GridRow((title, *cells), "detail")

    if metric.source == "people" or metric.name == result.goal:
        voted = metric.name == "thumbs" and metric.bounds == (0, 1)
        yield row("votes" if voted else "values", (f"{arm.count:,}" for arm in arms))
        yield row(
            "plain rate" if metric.bounds == (0, 1) else "plain mean",
            (wording.value(metric, arm.raw_mean) for arm in arms),
        )
        if voted:
            yield row(
                "thumbs down", (wording.percent(None if arm.raw_mean is None else 1 - arm.raw_mean) for arm in arms)
            )
        yield row("vote rate" if voted else "coverage", (wording.percent(arm.coverage) for arm in arms))
    if metric.name != "calls_per_task" and any(arm.per_call not in (None, arm.raw_mean) for arm in arms):
        yield row("per call", (wording.value(metric, arm.per_call) for arm in arms))
    if any(arm.unscored for arm in arms) and not metric.parent:
        yield row("unscored", (f"{arm.unscored:,} of {arm.unscored + arm.count:,}" for arm in arms))
    if (p_value := arms[-1].p_value) is not None:
        yield GridRow(("p-value", "", "", f"{p_value:.3g}" if p_value else "< 1e-300"), "detail")


def _guardrail_line(result: ExperimentResult, guardrail: GuardrailResult) -> str:
    metric = result.metrics.get(guardrail.metric, Metric(guardrail.metric))
    subject = (
        f"Guardrail on {wording.label(guardrail.metric)}"
        if guardrail.segment is None
        else f"Segment {guardrail.segment}"
    )
    margin = f", with a margin of {wording.magnitude(metric, guardrail.margin)}" if guardrail.margin else ""
    status = (
        "no harm proven"
        if guardrail.harm_only and guardrail.status == "pending"
        else _GUARDRAIL_STATUSES[guardrail.status]
    )
    return f"{subject}{margin}: {status}."
