"""An experiment's result, arranged as rows that each compare one metric with control's."""

from dataclasses import dataclass
from typing import NamedTuple

from splitvane.analysis.abtest.boundaries import z_above
from splitvane.analysis.abtest.results import ArmResult, ExperimentResult, GuardrailResult, MetricResult
from splitvane.analysis.metrics import Metric, Movement
from splitvane.analysis.probes.pairs import PairedMetric
from splitvane.hub.dashboard.charts import Bar, interval_bar

_LEAST_REACH = 0.04
_HINT_ALPHA, _HINT_USERS = 0.05, 10
_SOURCES = ("people", "judge", "rule", "traffic")


class RowStatus(NamedTuple):
    """What a row says, in a word, a tone and an icon."""

    word: str
    tone: str = "plain"
    symbol: str | None = None


_MAY_BE_WORSE = RowStatus("may be worse", "warn", "warning")
_MOVED: dict[Movement, RowStatus] = {
    "better": RowStatus("better", "good", "check"),
    "worse": RowStatus("worse", "bad", "cross"),
    "higher": RowStatus("higher", "busy", "up"),
    "lower": RowStatus("lower", "busy", "down"),
}


@dataclass(frozen=True)
class MetricRow:
    metric: Metric
    segment: str | None
    control: MetricResult
    arm: MetricResult
    guardrail: GuardrailResult | None
    mde: float | None
    """For the goal over all traffic, in its own units."""
    bar: Bar | None
    reading: RowStatus


class ArmComparison(NamedTuple):
    """One challenger against control."""

    arm: str
    goal: MetricRow
    guardrails: list[MetricRow]
    others: list[MetricRow]
    parts: list[MetricRow]
    """The parts of scores."""
    segments: list[MetricRow]
    """The goal in each segment, the declared ones first."""

    @property
    def harms(self) -> list[MetricRow]:
        """What anyone should see before choosing this arm, whatever its goal says. Proven harm comes first."""
        rows = [*self.guardrails, *(row for row in self.others if row.metric.source == "people"), *self.segments]
        return [row for row in rows if row.reading.tone == "bad"] + [
            row for row in rows if row.reading == _MAY_BE_WORSE
        ]


def comparisons(result: ExperimentResult) -> list[ArmComparison]:
    """A winner comes first."""
    challengers = sorted((name for name in result.arms if name != result.control), key=lambda arm: arm != result.winner)
    return [_compare(result, arm) for arm in challengers]


def paired_reading(metric: Metric, figure: PairedMetric) -> tuple[RowStatus, Bar | None]:
    """For a row of replay or shadow."""
    if not figure.interval:
        return RowStatus("too little data"), None
    reach = _LEAST_REACH * (metric.span if metric.bounds else abs(figure.baseline or 0))
    bar = interval_bar(figure.difference, figure.interval, reach=reach, flip=metric.better == "lower")
    return _MOVED[figure.movement] if figure.movement else RowStatus("no clear change"), bar


def _compare(result: ExperimentResult, arm: str) -> ArmComparison:
    names = sorted(result.metrics, key=lambda name: _SOURCES.index(result.metrics[name].source))
    rows = [_row(result, arm, name) for name in names if name != result.goal]
    measured = [row for row in rows if not row.guardrail and any(m.count or m.unscored for m in (row.control, row.arm))]
    segments = dict.fromkeys((*result.declared_segments, *sorted(result.arms[arm].segments)))
    return ArmComparison(
        arm,
        _row(result, arm, result.goal),
        [row for row in rows if row.guardrail],
        [row for row in measured if not row.metric.parent],
        [row for row in measured if row.metric.parent],
        [_row(result, arm, result.goal, segment) for segment in segments],
    )


def _figure(arm: ArmResult, name: str, segment: str | None) -> MetricResult:
    group = arm if segment is None else arm.segments.get(segment)
    return group.metrics.get(name, MetricResult()) if group else MetricResult()


def _row(result: ExperimentResult, arm: str, name: str, segment: str | None = None) -> MetricRow:
    metric, own = result.metrics[name], _figure(result.arms[arm], name, segment)
    control = _figure(result.arms[result.control], name, segment)
    guardrail = next(
        (guardrail for guardrail in result.arms[arm].gates if (guardrail.metric, guardrail.segment) == (name, segment)),
        None,
    )
    mde = None
    if (name, segment) == (result.goal, None):
        mde = result.mde * (1 if metric.bounds else abs(control.mean or 0))
    bar = None
    if own.difference is not None and own.interval:
        # Challengers share a scale, and it is never so fine that a trifling interval fills it.
        ends = (abs(end) for each in result.arms.values() for end in _figure(each, name, segment).interval or ())
        reach = max(_LEAST_REACH * (metric.span if metric.bounds else abs(control.mean or 0)), *ends)
        margin, flip = guardrail.margin if guardrail else None, metric.better == "lower"
        bar = interval_bar(own.difference, own.interval, reach=reach, flip=flip, margin=margin, mde=mde)
    reading = _reading(result.movement(name, own), own, guardrail)
    if result.verdict == "invalid":
        reading = RowStatus("not to be trusted")
    elif segment is not None and reading.symbol in (None, "clock") and _hints_at_harm(result, arm, control, own):
        reading = _MAY_BE_WORSE
    elif result.closed_at and reading.symbol == "clock":
        reading = reading._replace(word="not cleared")
    return MetricRow(metric, segment, control, own, guardrail, mde, bar, reading)


def _hints_at_harm(result: ExperimentResult, arm: str, control: MetricResult, own: MetricResult) -> bool:
    """Whether a segment's loss on the goal matters, and would pass a single test corrected for the number of segments.

    That is too little for a verdict, which is looked at again and again, and too much to keep from a reader.
    """
    if own.difference is None or own.std_error is None or min(own.users, control.users) < _HINT_USERS:
        return False
    goal = result.metrics[result.goal]
    least = result.mde * (1 if goal.bounds else abs(control.mean or 0))
    chance = z_above(_HINT_ALPHA / len(result.arms[arm].segments)) * own.std_error
    return -goal.sign * own.difference > max(least, chance)


def _reading(movement: Movement | None, own: MetricResult, guardrail: GuardrailResult | None) -> RowStatus:
    if guardrail and guardrail.status == "harmed":
        return RowStatus("harmed", "bad", "cross")
    if movement == "worse" and guardrail and guardrail.status == "cleared":
        return RowStatus("tolerable loss", "warn", "warning")
    if movement:
        return _MOVED[movement]
    if guardrail and guardrail.status == "cleared":
        return RowStatus("cleared", "good", "check")
    if own.interval is None and own.difference == 0 and not guardrail:
        return RowStatus("equal so far")
    if own.interval is None or (guardrail and guardrail.status == "too_little_data"):
        return RowStatus("too little data")
    if guardrail and guardrail.harm_only:
        return RowStatus("no harm proven")
    return RowStatus("not yet cleared", "warn", "clock") if guardrail else RowStatus("no clear change")
