"""What goes into a look at an experiment: its design, each arm's data, and the memory of earlier looks."""

from typing import Literal

import msgspec

from splitvane.analysis.abtest.arrival import Arrival
from splitvane.analysis.abtest.covariates import CovariateKind
from splitvane.analysis.abtest.estimates import Contrast, Moments, Summary, contrast
from splitvane.analysis.metrics import Interval, Metric
from splitvane.arrays import Floats
from splitvane.clock import DAY, HOUR

MDE = 0.03
ALPHA = 0.05
NOVELTY_SECONDS = 3 * DAY


class Design(msgspec.Struct, frozen=True, kw_only=True):
    """Margins and `mde` are in a metric's own units, or relative to control where it has no range."""

    control: str
    weights: dict[str, float]
    """Every arm, with its planned weight. One of weight 0 is for pinned testers, and is not compared."""
    metrics: dict[str, Metric]
    """Every metric to report, in order. The goal and the guardrails are among them."""
    inferred: tuple[str, ...] = ()
    """The metrics whose range was not declared, but read from their values."""
    goal: str
    mde: float = MDE
    alpha: float = ALPHA
    guardrails: dict[str, float] = {}
    harm_only: tuple[str, ...] = ()
    """Guardrails that block only on proven harm, and need not clear."""
    segments: tuple[str, ...] = ()
    segment_margin: float = MDE
    min_days: float = 0.0
    started_at: float = 0.0
    """When the first user entered the run."""
    traffic: float = 1.0
    """The share of users being enrolled now, which is 0 during a pause. Only the expected date depends on it."""
    one_look: bool = False
    """The data is looked at this once, so fixed-sample tests apply."""
    arrivals: dict[str, Arrival] = {}
    """For each metric whose values come late."""
    covariates: dict[str, CovariateKind] = {}
    """What may adjust the goal, in the order of `ArmData.cross_sums`."""
    compared_share: float | None = None
    """The share of matching exchanges that were in an arm, where that is known."""

    def arrival(self, metric: str) -> Arrival:
        return self.arrivals.get(metric) or Arrival()

    def contrast(self, metric: str, control: "ArmData", arm: "ArmData") -> Contrast:
        """It is not ready while the metric's delay is unknown, as one arm's values may only be the later."""
        pair = arm.against(control, self.metrics[metric])
        return pair if self.arrival(metric).known else msgspec.structs.replace(pair, readiness=0.0)

    @property
    def challengers(self) -> list[str]:
        return [arm for arm, weight in self.weights.items() if arm != self.control and weight]

    @property
    def shares(self) -> dict[str, float]:
        total = sum(self.weights.values())
        return {arm: weight / total for arm, weight in self.weights.items()}

    @property
    def arm_alpha(self) -> float:
        """Each challenger's share of `alpha`."""
        return self.alpha / max(1, len(self.challengers))

    @property
    def earliest_ship_at(self) -> float:
        return self.started_at + self.min_days * DAY


class ArmData(msgspec.Struct, frozen=True):
    """The data of one arm, or of one segment in it. A metric or segment that is left out has no data."""

    users: int = 0
    exchanges: int = 0
    metrics: dict[str, Summary] = {}
    segments: "dict[str, ArmData]" = {}
    activity: Moments = Moments()
    """Of each user's number of tasks, with diminishing returns."""
    returning: Moments = Moments()
    """Of the goal, from `NOVELTY_SECONDS` after each user's entry."""
    cross_sums: Floats | None = None
    """Of the goal and its covariates."""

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
    withdrawn: bool = False
    """A later look put it in doubt, so the goal must cross again."""


class Settled(msgspec.Struct, frozen=True):
    """A guardrail that cleared or showed harm. It speaks only for this definition of the metric and this margin."""

    metric: Metric
    segment: str | None
    margin: float
    status: Literal["cleared", "harmed"]


class EarlierEstimate(msgspec.Struct, frozen=True):
    """The goal's difference at an earlier look."""

    difference: float
    variance: float


class ArmMemory(msgspec.Struct, frozen=True):
    goal: Metric | None = None
    """What `closed` and `crossing` are about."""
    closed: bool = False
    """The closing look has been taken."""
    crossing: Crossing | None = None
    guardrails: tuple[Settled, ...] = msgspec.field(default=(), name="gates")
    estimates: tuple[EarlierEstimate, ...] = ()
    """Oldest first."""
    longest_wait_seconds: float = HOUR
    """What is known of the goal lapses if its values turn out to take longer than this to arrive."""


class Pace(msgspec.Struct, frozen=True):
    """When the share of traffic last changed, and how many users there were."""

    traffic: float
    at: float
    users: int
    exposure_seconds: float = 0.0
    """How long full traffic would have taken to bring as much as had come by then."""

    def exposure_at(self, now: float) -> float:
        return self.exposure_seconds + self.traffic * max(now - self.at, 0.0)


class Checkpoint(msgspec.Struct, frozen=True):
    """How much data each metric had at an earlier look, as the weight of all arms."""

    at: float
    exposure_seconds: float
    weights: dict[str, float]


class RunMemory(msgspec.Struct, frozen=True):
    """What earlier looks at one run established. It changes seldom, so it can be stored whenever it does."""

    arms: dict[str, ArmMemory] = {}
    pace: Pace | None = None
    scales: dict[str, Interval | None] = {}
    """Inferred ranges, each fixed from the first look that could test its metric."""
    checkpoints: tuple[Checkpoint, ...] = ()
