"""The one `Report`, from which the CLI, the API, the dashboard, the metrics and the alerts all read."""

from datetime import datetime

import msgspec

from splitvane.analysis.abtest.results import ExperimentResult
from splitvane.analysis.degradation.alerts import Alert, SeriesStatus
from splitvane.analysis.probes.status import ProbeStatus


class Notice(msgspec.Struct, frozen=True):
    """A likely mistake in the set-up, with what to do about it."""

    name: str
    message: str


class FeedbackCounts(msgspec.Struct, frozen=True):
    matched: int = 0
    unmatched: int = 0
    ambiguous: int = 0


class ScorerStatus(msgspec.Struct, frozen=True):
    """One scorer at its current version."""

    kind: str
    version: str
    scored: int = 0
    unscored: dict[str, int] = {}
    """By reason."""
    waiting: int = 0
    lag_seconds: float = 0.0
    """The age of the oldest live exchange that waits."""
    failing: str | None = None
    """Why, when most recent attempts have failed."""
    spent_today_usd: float | None = None
    nodes: int = 0
    """The `serve --role scorer` processes that have this version. With none, the hub scores."""


class Report(msgspec.Struct, frozen=True, kw_only=True):
    experiments: dict[str, ExperimentResult] = {}
    alerts: tuple[Alert, ...] = ()
    watches: tuple[SeriesStatus, ...] = ()
    probes: tuple[ProbeStatus, ...] = ()
    scorers: dict[str, ScorerStatus] = {}
    notices: tuple[Notice, ...] = ()
    feedback: FeedbackCounts = FeedbackCounts()
    exchanges: int = 0
    events: dict[str, int] = {}
    """Lifetime totals of `records.EVENTS`."""
    revision: int | None = None
    generated_at: datetime | None = None
