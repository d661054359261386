"""What is known about one experiment, as every interface shows it. None is unknown."""

import re
from datetime import datetime
from typing import Literal

import msgspec

Verdict = Literal["keep_running", "ship", "roll_back", "no_difference", "invalid"]
State = Literal["running", "paused", "rolled_back", "promoted"]
GateStatus = Literal["cleared", "pending", "harmed", "too_little_data"]
Interval = tuple[float, float]

UNIT_ENDINGS = ("_seconds", "_usd")
"""A metric so named is a quantity and never a rate, however small its values."""
_COSTS = ("errors", "cancelled", "latency_seconds", "first_token_seconds", "cost_usd")


def is_cost(column: str) -> bool:
    """Whether a column of a user's own table should fall, as it has the name of a cost in the live report."""
    return re.sub(r"[ -]", "_", column.casefold()) in _COSTS


class Metric(msgspec.Struct, frozen=True):
    """How to read one metric."""

    name: str
    source: Literal["people", "judge", "rule", "traffic"] = "people"
    """Feedback and outcomes come from people. A composite that includes a judge is a judge."""
    better: Literal["higher", "lower", "neither"] = "higher"
    bounds: Interval | None = (0.0, 1.0)
    """None where it has no range: margins are then relative to control."""
    version: str = ""
    """Changes with what a value means, such as a scorer's version. What earlier looks established then lapses."""

    @property
    def sign(self) -> int:
        """What turns a difference into a gain. As a goal or a guardrail, a metric with no good direction is a cost."""
        return 1 if self.better == "higher" else -1

    @property
    def span(self) -> float:
        """The width of the range, or 1 where there is none."""
        return self.bounds[1] - self.bounds[0] if self.bounds else 1.0

    def scaled(self, level: float) -> float:
        """A level's place in the range, from 0 to 1."""
        return min(max((level - self.bounds[0]) / self.span, 0.0), 1.0) if self.bounds else level


class MetricResult(msgspec.Struct, frozen=True):
    """One metric in one arm. Differences are this arm less control, in the metric's own units."""

    count: int = 0
    users: int = 0
    unscored: int = 0
    coverage: float | None = None
    """The share of targets that have a value. For thumbs this is the vote rate."""
    raw_mean: float | None = None
    mean: float | None = None
    mean_std_error: float | None = None
    mean_interval: Interval | None = None
    difference: float | None = None
    std_error: float | None = None
    interval: Interval | None = None
    relative_difference: float | None = None
    relative_interval: Interval | None = None
    significant: bool = False
    p_value: float | None = None


class Gate(msgspec.Struct, frozen=True):
    """A guardrail, or the goal within a declared segment."""

    metric: str
    segment: str | None
    margin: float
    """The tolerated loss, in the metric's own units."""
    status: GateStatus


class SegmentResult(msgspec.Struct, frozen=True):
    users: int
    exchanges: int
    metrics: dict[str, MetricResult]


class ArmResult(msgspec.Struct, frozen=True):
    users: int
    exchanges: int
    metrics: dict[str, MetricResult]
    planned_share: float = 0.5
    segments: dict[str, SegmentResult] = {}
    gates: tuple[Gate, ...] = ()
    verdict: Verdict | None = None
    """This challenger's own verdict. None for control."""
    reason: str = ""
    crossed_at: datetime | None = None
    """When the goal was first shown to differ from control's."""


class ExperimentResult(msgspec.Struct, frozen=True, kw_only=True):
    state: State = "running"
    verdict: Verdict
    reason: str
    """One plain sentence: what to do, and why."""
    winner: str | None = None
    """The arm to ship."""
    harmful: tuple[str, ...] = ()
    """Challengers with proven harm."""
    goal: str
    mde: float
    control: str
    progress: float | None = None
    expected_at: datetime | None = None
    ratio_flagged: bool = False
    warnings: tuple[str, ...] = ()
    declared_segments: tuple[str, ...] = ()
    """Any other segment is exploratory."""
    metrics: dict[str, Metric] = {}
    arms: dict[str, ArmResult] = {}
    run: str = ""
    started_at: datetime | None = None
    closed_at: datetime | None = None
    traffic: float = 1.0
    serving: str | None = None
    """The arm that everyone gets while the experiment is not running."""
    outside: dict[str, int] = {}
    """Exchanges that matched during this run but are in no comparison, by cause."""

    def is_part(self, metric: str) -> bool:
        """Whether it is one part of another metric here, as `safety.secrets` is of `safety`."""
        return metric.rpartition(".")[0] in self.metrics
