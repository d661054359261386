"""Alerts, and the state of each monitored series, as interfaces show them. Levels are in the metric's own units."""

from datetime import datetime
from typing import Literal

import msgspec

AlertName = Literal[
    "degradation",
    "floor",
    "probe_regression",
    "probe_failing",
    "guardrail_harmed",
    "sample_ratio",
    "verdict",
    "rollback",
    "calls_abandoned",
    "traffic_stopped",
    "feedback_stopped",
    "scorer_failing",
    "scorer_lagging",
    "records_dropped",
    "config_rejected",
    "replica_outdated",
]
Resolution = Literal["recovered", "accepted", "no longer watched"]


class Drop(msgspec.Struct, frozen=True, kw_only=True):
    """One monitored series that got worse."""

    metric: str
    version: str = ""
    arms: tuple[str, ...] = ()
    """As `experiment=arm`."""
    segment: str | None = None
    baseline: float
    current: float
    """The level since the onset."""
    onset: datetime
    fired_at: datetime
    resolved_at: datetime | None = None
    resolution: Resolution | None = None
    other_arms: dict[str, bool] = {}
    """The other arms that its experiments serve, each with whether it is shown to have held steady meanwhile."""


class Alert(msgspec.Struct, frozen=True, kw_only=True):
    name: AlertName
    metric: str | None = None
    """For `scorer_failing` and `scorer_lagging`, the scorer."""
    summary: str
    """Whole sentences that need none of the other fields."""
    fired_at: datetime
    resolved_at: datetime | None = None
    resolution: Resolution | None = None
    """Why a degradation ended."""
    id: str = ""
    """The same from firing to resolution."""
    experiment: str | None = None
    arms: tuple[str, ...] = ()
    """As `experiment=arm`. A degradation names arms only once each other arm has fallen too, or held steady."""
    segments: tuple[str, ...] = ()
    baseline: float | None = None
    current: float | None = None
    onset: datetime | None = None
    drops: tuple[Drop, ...] = ()
    """Every series in this incident."""
    plan_changes: tuple[str, ...] = ()
    """Changes to the plan near the onset."""
    examples: tuple[str, ...] = ()
    """The exchange ids of the worst recent answers."""
    update: int = 0
    """How often it has been sent again while firing, because the arms that it names changed."""
    finding: str | None = None
    """The top finding of `explain`. It may quote users' words, so it is never stored."""


class DailyPoint(msgspec.Struct, frozen=True):
    """One day of a monitored series, from `at`."""

    at: datetime
    count: int
    mean: float


class SeriesStatus(msgspec.Struct, frozen=True, kw_only=True):
    """One metric on one served version, in all traffic or in one declared segment."""

    metric: str
    version: str = ""
    """Empty for the agent as it came."""
    arms: tuple[str, ...] = ()
    """The arms that serve this version, as `experiment=arm`."""
    segment: str | None = None
    state: Literal["waiting", "learning", "watching", "firing"] = "waiting"
    """`waiting` has too little history to alert. `learning` alerts, with a wider tolerance than `watching`."""
    primary: bool = False
    days_learned: int = 0
    """The baseline freezes at 14, or later where traffic is thin."""
    baseline: float | None = None
    tolerance: float | None = None
    """How far from the baseline is still normal."""
    current: float | None = None
    """The level of the values that arrived in the last 24 hours."""
    count: int = 0
    """How many those are."""
    users: int = 0
    evidence: float = 0.0
    """Of a drop, from 0 to 1. It fires at 1."""
    history: tuple[DailyPoint, ...] = ()
    """Up to 60 days, oldest first. The last is still under way."""


def stamped(subject: str, fired_at: datetime) -> str:
    """An alert's id: what it is about, and when it fired."""
    return f"{subject}@{round(fired_at.timestamp() * 1000)}"


def experiment_of(arm: str) -> str:
    """Of an arm that is written as `experiment=arm`."""
    return arm.rpartition("=")[0]


def subject_of(alert: Alert) -> str:
    return alert.id.partition("@")[0]
