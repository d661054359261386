"""The one definition of a metric, the built-in metrics, and how a difference reads as better or worse.

It imports nothing of splitvane, so that the config and the store may use it too. To add a metric that the proxy
measures, list it in `MEASURED`, and give its SQL in `store/user_rows.py`.
"""

import re
from collections.abc import Collection
from typing import Any, Literal

import msgspec
from msgspec.structs import asdict, force_setattr

Interval = tuple[float, float]
MetricSource = Literal["people", "judge", "rule", "traffic"]
Direction = Literal["higher", "lower", "neither"]
Unit = Literal["rate", "seconds", "usd", "number"]
Per = Literal["exchange", "task", "user"]
Movement = Literal["better", "worse", "higher", "lower"]

RATE: Interval = (0.0, 1.0)
_UNIT_ENDINGS: dict[str, Unit] = {"_seconds": "seconds", "_usd": "usd"}


class Metric(msgspec.Struct, frozen=True):
    """How to read one metric."""

    name: str
    source: MetricSource = "people"
    """Feedback and outcomes come from people. A composite that includes a judge is a judge."""
    better: Direction = "higher"
    bounds: Interval | None = RATE
    """None where it has no range: margins are then relative to control."""
    version: str = ""
    """Changes with what a value means, such as a scorer's version. What earlier looks established then lapses."""
    per: Per = "exchange"
    """What one value describes."""
    parent: str | None = None
    """The scorer of which it is one part, as `safety` is for `safety.secrets`."""
    unit: Unit | None = None
    """By default it follows from the end of the name (`_seconds`, `_usd`), or else from the range."""
    label: str = ""
    """Its name in a sentence. By default it is the name, as the user wrote it."""
    ratio_of_sums: bool = False
    """Every value weighs alike, whatever `rho` is, because heavy users count in full on a bill."""

    def __post_init__(self) -> None:
        force_setattr(
            self, "unit", self.unit or _named_unit(self.name) or ("rate" if self.bounds == RATE else "number")
        )
        force_setattr(self, "label", self.label or self.name)

    @property
    def sign(self) -> int:
        """What turns a difference into a gain. As a goal or a guardrail, a metric with no good direction is a cost."""
        return 1 if self.better == "higher" else -1

    @property
    def summed_over_calls(self) -> bool:
        """Whether it is measured on each call, and added up over a task's calls."""
        return self.source == "traffic" and self.per == "task"

    @property
    def span(self) -> float:
        """The width of the range, or 1 where there is none."""
        return self.bounds[1] - self.bounds[0] if self.bounds else 1.0

    def scaled(self, level: float) -> float:
        """A level's place in the range, from 0 to 1."""
        return min(max((level - self.bounds[0]) / self.span, 0.0), 1.0) if self.bounds else level

    def in_range(self, *levels: float) -> bool:
        """Whether it has a range that holds these levels. A range that was inferred may be exceeded later in a run."""
        slack = 1e-9 * self.span
        return (
            self.bounds is not None and self.bounds[0] - slack <= min(levels) <= max(levels) <= self.bounds[1] + slack
        )

    def with_bounds(self, bounds: Interval | None) -> "Metric":
        fields: dict[str, Any] = asdict(self) | {"bounds": bounds, "unit": None}
        return self if bounds == self.bounds else Metric(**fields)

    def same_test(self, other: "Metric | None") -> bool:
        """Whether what was proven of the other definition holds for this one."""
        fields = ("name", "source", "better", "bounds", "version")
        return other is not None and all(getattr(self, field) == getattr(other, field) for field in fields)

    def movement(self, interval: Interval) -> Movement | None:
        """How a difference with this interval reads. None where the interval holds zero."""
        side = (interval[0] >= 0) - (interval[1] <= 0)
        if not side:
            return None
        if self.better == "neither":
            return "higher" if side > 0 else "lower"
        return "better" if side == self.sign else "worse"


def _named_unit(name: str) -> Unit | None:
    return next((unit for ending, unit in _UNIT_ENDINGS.items() if name.endswith(ending)), None)


def _by_name(*metrics: Metric) -> dict[str, Metric]:
    return {metric.name: metric for metric in metrics}


FEEDBACK = _by_name(
    Metric("thumbs", label="thumbs up"),
    Metric("task_success", per="task", label="task success"),
    Metric("asked_solved", per="task", label="solved, when asked"),
)
"""What feedback may report with no declaration."""


def _per_task(name: str, better: Direction, label: str, *, ratio_of_sums: bool = False) -> Metric:
    return Metric(name, "traffic", better, None, "per task", "task", label=label, ratio_of_sums=ratio_of_sums)


MEASURED = _by_name(
    Metric("errors", "traffic", "lower"),
    Metric("gave_up_waiting", "traffic", "lower", label="callers giving up"),
    Metric("cancelled", "traffic", "lower"),
    _per_task("latency_seconds", "lower", "time per task"),
    Metric("first_token_seconds", "traffic", "lower", None, label="time to first token"),
    _per_task("input_tokens", "neither", "input tokens per task", ratio_of_sums=True),
    _per_task("output_tokens", "neither", "output tokens per task", ratio_of_sums=True),
    _per_task("cost_usd", "lower", "cost per task", ratio_of_sums=True),
    Metric("answer_chars", "traffic", "neither", None, label="answer length"),
    _per_task("calls_per_task", "neither", "calls per task"),
)
"""What the proxy measures by itself."""

DERIVED = _by_name(
    Metric("tasks_per_user", "traffic", "neither", None, per="user", label="tasks per user"),
    Metric("good_outcomes_per_user", "traffic", "higher", None, per="user", label="good outcomes per user"),
    Metric("good_reports_per_task", "traffic", "neither", label="good reports per task"),
    Metric("bad_reports_per_task", "traffic", "neither", label="bad reports per task"),
)
"""Who stays and who reports. They are worked out from the goal, and cannot be a goal or a guardrail."""

BUILT_IN = FEEDBACK | MEASURED | DERIVED


def built_in_column(column: str) -> Metric | None:
    """The measured metric that a column of a user's table is named for, as `Cost USD` is for `cost_usd`."""
    return MEASURED.get(re.sub(r"[ -]", "_", column.casefold()))


def inferred_bounds(name: str, in_unit_interval: bool) -> Interval | None:
    """With no declared range, values that all lie in 0..1 are a rate, unless the name says seconds or dollars."""
    return RATE if in_unit_interval and not _named_unit(name) else None


def part_name(scorer: str, part: str) -> str:
    """The metric of one part of a scorer's result."""
    return f"{scorer}.{part}"


def part_of(name: str, scorer: str) -> str | None:
    """Which of the scorer's parts a metric is, if any."""
    part = name.removeprefix(part_name(scorer, ""))
    return part if part != name and "." not in part else None


def parent_of(name: str, scorers: Collection[str]) -> str | None:
    """The one of these scorers of which a metric is a part."""
    return next((scorer for scorer in scorers if part_of(name, scorer)), None)
