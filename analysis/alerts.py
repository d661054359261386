"""Alerts, and the state of what is watched, as every interface shows them."""

from datetime import datetime

import msgspec


class Alert(msgspec.Struct, frozen=True, kw_only=True):
    name: str
    metric: str | None = None
    summary: str
    fired_at: datetime
    resolved_at: datetime | None = None


class Watch(msgspec.Struct, frozen=True, kw_only=True):
    metric: str
