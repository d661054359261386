"""The `[monitor]` and `[alerts]` tables."""

from splitvane.config.base import Positive, Table


class MonitorConfig(Table):
    """Watching for silent drops in quality."""

    interval_seconds: Positive = 10
    """The time between passes, stretched where passes would take over a tenth of a core."""
    segments: tuple[str, ...] = ()
    """Segments to watch, beside those that experiments declare."""


class AlertsConfig(Table):
    """Where alerts go, beside `/metrics`."""
