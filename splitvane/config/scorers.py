"""The `[scorers.NAME]` tables."""

from splitvane.config.base import Share, Table


class ScorerConfig(Table):
    """A scorer."""

    kind: str | None = None
    """What it is. The default is the table's name."""
    sample: Share = 0.05
    """The share of traffic that it scores."""
