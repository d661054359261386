"""The `[probes]` table."""

from splitvane.config.base import LocalPath, Table


class ProbesConfig(Table):
    """A fixed set of cases, run against each arm."""

    cases: LocalPath
    """The case set, as JSON Lines."""
