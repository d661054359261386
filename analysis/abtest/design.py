"""What goes into a look at an experiment: its design, each arm's data, and the memory of earlier looks."""

from typing import Literal

import msgspec

from splitvane.analysis.abtest.estimates import Contrast, Summary, contrast
from splitvane.analysis.metrics import Interval, Metric
from splitvane.clock import DAY

MDE = 0.03
ALPHA = 0.05


class Design(msgspec.Struct, frozen=True, kw_only=True):
    """Margins and `mde` are in a metric's own units, or relative to control where it has no range."""

    control: str
    weights: dict[str, float]
    """Every arm, with its planned weight."""
    metrics: dict[str, Metric]
    """Every metric to report, in order. The goal and the guardrails are among them."""
    inferred: tuple[str, ...] = ()
    """The metrics whose range was not declared, but read from their values."""
    goal: str
    mde: float = MDE
    alpha: float = ALPHA
    guardrails: dict[str, float] = {}
    segments: tuple[str, ...] = ()
    segment_margin: float = MDE
    min_days: float = 0.0
    started_at: float = 0.0
    """When the first user entered the run."""
    traffic: float = 1.0
    """The share of users being enrolled now, which is 0 during a pause. Only the expected date depends on it."""
    one_look: bool = False
    """The data is looked at this once, so fixed-sample tests apply."""

    @property
    def challengers(self) -> list[str]:
        return [arm for arm in self.weights if arm != self.control]

    @property
    def shares(self) -> dict[str, float]:
        total = sum(self.weights.values())
        return {arm: weight / total for arm, weight in self.weights.items()}

    @property
    def arm_alpha(self) -> float:
        """Each challenger's share of `alpha`."""
        return self.alpha / max(1, len(self.weights) - 1)

    @property
    def earliest_ship_at(self) -> float:
        return self.started_at + self.min_days * DAY


class ArmData(msgspec.Struct, frozen=True):
    """The data of one arm, or of one segment in it. A metric or segment that is left out has no data."""

    users: int = 0
    exchanges: int = 0
    metrics: dict[str, Summary] = {}
    segments: "dict[str, ArmData]" = {}

    def summary(self, metric: str) -> Summary:
        return self.metrics.get(metric) or Summary()

    def within(self, segment: str | None) -> "ArmData":
        return self if segment is None else self.segments.get(segment) or ArmData()

    def against(self, control: "ArmData", metric: Metric) -> Contrast:
        return contrast(metric, control.summary(metric.name).values, self.summary(metric.name).values)


class Crossing(msgspec.Struct, frozen=True):
    """The look at which the goal's interval left zero."""

    at: float
    interval: Interval


class Settled(msgspec.Struct, frozen=True):
    """A gate that cleared or showed harm. It speaks only for this definition of the metric and this margin."""

    metric: Metric
    segment: str | None
    margin: float
    status: Literal["cleared", "harmed"]


class ArmMemory(msgspec.Struct, frozen=True):
    goal: Metric | None = None
    """What `closed` and `crossing` are about."""
    closed: bool = False
    """The closing look has been taken."""
    crossing: Crossing | None = None
    gates: tuple[Settled, ...] = ()


class Pace(msgspec.Struct, frozen=True):
    """When the share of traffic last changed, and how many users there were."""

    traffic: float
    at: float
    users: int


class RunMemory(msgspec.Struct, frozen=True):
    """What earlier looks at one run established. It changes only when something is established, or on a ramp."""

    arms: dict[str, ArmMemory] = {}
    pace: Pace | None = None
    scales: dict[str, Interval | None] = {}
    """Inferred ranges, each fixed from the first look that could test its metric."""
