"""What is known about one experiment, as every interface shows it. None is unknown."""

from datetime import datetime
from typing import Literal

import msgspec

from splitvane.analysis.metrics import Interval, Metric, Movement
from splitvane.analysis.probes.pairs import PairedResult

Verdict = Literal["keep_running", "ship", "roll_back", "no_difference", "invalid"]
State = Literal["running", "paused", "rolled_back", "promoted"]
GuardrailStatus = Literal["cleared", "pending", "harmed", "too_little_data"]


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
    per_call: float | None = None
    """The plain mean over calls, for a metric that is summed over a task's calls."""
    plain_difference: float | None = None
    """Before the goal was adjusted by covariates. None where it was not."""
    plain_std_error: float | None = None
    users_saved: int | None = None
    """How many more users, over both arms, the plain estimate would need to be as precise."""


class GuardrailResult(msgspec.Struct, frozen=True):
    """A guardrail, or the goal within a declared segment."""

    metric: str
    segment: str | None
    margin: float
    """The tolerated loss, in the metric's own units."""
    status: GuardrailStatus
    harm_only: bool = False
    """It blocks only on proven harm, and need not clear."""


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
    gates: tuple[GuardrailResult, ...] = ()
    verdict: Verdict | None = None
    """This challenger's own verdict. None for control."""
    reason: str = ""
    crossed_at: datetime | None = None
    """When the goal was first shown to differ from control's."""
    cost_per_success_usd: float | None = None
    monthly_cost_usd: float | None = None
    """For 30 days with all matching traffic in this arm. It is known after a day."""
    replay: PairedResult | None = None
    shadow: PairedResult | None = None
    """This challenger against control on the same requests, which no user saw. Neither enters the verdict."""


class Forecast(msgspec.Struct, frozen=True):
    """When there will be enough data. The range is meant to hold the true date four times in five or more."""

    expected_at: datetime
    earliest: datetime
    latest: datetime | None
    """None where it may take years."""


class ExperimentResult(msgspec.Struct, frozen=True, kw_only=True):
    state: State = "running"
    verdict: Verdict
    reason: str
    """One plain sentence: what to do, and why."""
    winner: str | None = None
    """The arm to ship."""
    harmful: tuple[str, ...] = ()
    """Challengers with proven harm."""
    harmed_group: str | None = None
    """Beside `ship`, a topic or segment that the winner is proven to harm. It may quote users, and is never stored."""
    goal: str
    mde: float
    control: str
    progress: float | None = None
    expected_at: datetime | None = None
    forecast: Forecast | None = None
    """`expected_at`, with its range."""
    metric_forecasts: dict[str, Forecast | None] = {}
    """When each metric could decide if it were the goal, soonest first. None where it would take years."""
    advice: str | None = None
    """What would shorten the wait most."""
    waits: dict[str, float | None] = {}
    """For each metric whose values come late, the age in seconds at which a task counts. None until it is known."""
    covariates: tuple[str, ...] = ()
    """What may adjust the goal."""
    ratio_flagged: bool = False
    warnings: tuple[str, ...] = ()
    declared_segments: tuple[str, ...] = ()
    """Any other segment is exploratory."""
    metrics: dict[str, Metric] = {}
    arms: dict[str, ArmResult] = {}
    run: str = ""
    started_at: datetime | None = None
    closed_at: datetime | None = None
    decided_at: datetime | None = None
    """When it was last rolled back or promoted."""
    chosen: str | None = None
    """Of a run in the archive, the arm that its last rollback or promotion gave to everyone."""
    traffic: float = 1.0
    serving: str | None = None
    """The arm that everyone gets while the experiment is not running."""
    outside: dict[str, int] = {}
    """Exchanges that matched during this run but are in no comparison, by cause."""

    def movement(self, metric: str, figure: MetricResult) -> Movement | None:
        """How one of this result's differences reads. None where it is not proven, as under `invalid` none is."""
        if self.verdict == "invalid" or not (figure.significant and figure.interval):
            return None
        return self.metrics[metric].movement(figure.interval)
