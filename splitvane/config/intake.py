"""Settings for taking records in: feedback's limits and the journal's."""

from splitvane.config.base import Positive, Table


class FeedbackConfig(Table):
    """Who may send feedback, and how much."""

    cors_origins: tuple[str, ...] = ()
    """Origins whose pages may send thumbs, such as `https://app.example.com`."""


class JournalConfig(Table):
    """Where a proxy keeps records until the hub has stored them."""

    max_megabytes: Positive = 1024
    """The limit on disk. Near it, transcripts are shed first, then exchanges, and feedback is refused last."""
