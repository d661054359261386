"""Settings for taking records in: feedback's limits and the journal's."""

import re

from pydantic import Field, field_validator

from splitvane.config.base import ConfigTable, Positive, Share


class FeedbackConfig(ConfigTable):
    """Who may send feedback, and how much. A trusted caller has the key or, where none is set, is on this machine."""

    cors_origins: tuple[str, ...] = ()
    """Origins whose pages may send thumbs, such as `https://app.example.com`. `*` is any."""
    ask_share: Share = 0.25
    """The share of tasks on which the feedback element asks "Did this solve it?". Replicas follow the hub's value."""
    public_per_second: Positive = 50
    """Votes that a worker takes from one address that is not trusted. 20 seconds' worth may come at once."""
    trusted_per_second: Positive = 100_000
    """Items of feedback and evidence that a worker takes from all trusted callers, with the same burst."""

    @field_validator("cors_origins")
    @classmethod
    def _check_origins(cls, origins: tuple[str, ...]) -> tuple[str, ...]:
        for origin in origins:
            if not re.fullmatch(r"\*|[a-z][a-z0-9+.-]*://[^/\s?#*@]+/?", origin.lower()):
                raise ValueError(f'holds "{origin}". Write a scheme and host alone, like "https://app.example.com".')
        # As browsers write them.
        return tuple(re.sub(r"^(https://.*):443$|^(http://.*):80$", r"\1\2", o.lower().rstrip("/")) for o in origins)


class JournalConfig(ConfigTable):
    """Where a proxy keeps records until the hub has stored them."""

    max_megabytes: float = Field(1024, ge=1, strict=True)
    """The limit on disk. Transcripts are shed from 60% of it, exchanges from 85%, and feedback is refused at 100%."""

    @property
    def max_bytes(self) -> int:
        return int(self.max_megabytes * 2**20)
