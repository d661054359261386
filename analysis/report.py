"""The one `Report`, from which the CLI, the API, the dashboard, the metrics and the alerts all read."""

from collections.abc import Mapping
from datetime import datetime

import msgspec
from msgspec.structs import replace

from splitvane.analysis.abtest.results import ExperimentResult
from splitvane.analysis.degradation.alerts import Alert, SeriesStatus
from splitvane.analysis.probes.status import ProbeStatus


class Notice(msgspec.Struct, frozen=True):
    """A likely mistake in the set-up, with what to do about it."""

    name: str
    message: str
    experiment: str | None = None
    """Where it is about only one."""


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
    series: tuple[SeriesStatus, ...] = msgspec.field(default=(), name="watches")
    """What the drift detector monitors."""
    probes: tuple[ProbeStatus, ...] = ()
    scorers: dict[str, ScorerStatus] = {}
    notices: tuple[Notice, ...] = ()
    feedback: FeedbackCounts = FeedbackCounts()
    exchanges: int = 0
    events: dict[str, int] = {}
    """Lifetime totals of `records.EVENTS`."""
    revision: int | None = None
    generated_at: datetime | None = None


def with_findings(report: Report, findings: Mapping[str, str | None]) -> Report:
    """With just these findings of `explain`, by alert id or experiment name. Give none before a report is saved."""
    alerts = (replace(alert, finding=findings.get(finding_key(alert))) for alert in report.alerts)
    results = {name: replace(result, harmed_group=findings.get(name)) for name, result in report.experiments.items()}
    return replace(report, alerts=tuple(alerts), experiments=results)


def finding_key(alert: Alert) -> str:
    """A verdict's alert has the finding of its experiment."""
    return alert.experiment if alert.name == "verdict" and alert.experiment and not alert.resolved_at else alert.id
