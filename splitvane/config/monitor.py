"""The `[monitor]` and `[alerts]` tables."""

from typing import Self

from pydantic import StrictFloat, model_validator

from splitvane.analysis.metrics import parent_of
from splitvane.config.base import ConfigTable, HttpUrl, Positive, SettingError, Variable


class MonitorConfig(ConfigTable):
    """Drift detection: monitoring for silent drops in quality."""

    interval_seconds: Positive = 5
    """The time between passes. A large store stretches it by a few seconds, to save CPU."""
    segments: tuple[str, ...] = ()
    """Segments to monitor, beside those that experiments declare."""
    ignore: tuple[str, ...] = ()
    """Metrics not to monitor. A scorer's name covers its parts."""
    floors: dict[str, StrictFloat] = {}
    """Metrics, each with a fixed level that its last 24 hours must not be worse than: `{ task_success = 0.8 }`. Where
    lower is better, this is a ceiling."""
    scorer_lag_minutes: Positive = 30
    """Alert when an answer has waited this long for its score."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        for metric in self.floors:
            if not self.covers(metric):
                raise SettingError(f"floors.{metric}", "is for a metric that `ignore` leaves unmonitored. Remove one.")
        return self

    def covers(self, metric: str) -> bool:
        return metric not in self.ignore and not parent_of(metric, self.ignore)


class AlertsConfig(ConfigTable):
    """Where alerts go, beside `/metrics`."""

    webhook_url_env: Variable | None = None
    """The variable that holds an address to which each alert and its resolution are posted as JSON."""
    apprise_url_env: Variable | None = None
    """The variable that holds an [Apprise address](https://appriseit.com/services/) of Slack, PagerDuty, Teams, Feishu,
    DingTalk, e-mail or another service. Separate several with spaces."""
    slack_url_env: Variable | None = None
    """The variable that holds the address of a Slack incoming webhook."""
    dashboard_url: HttpUrl | None = None
    """Where people reach the dashboard, for the links in a message. The default is `admin`."""
