"""Lengths of time, and the one conversion of seconds since the epoch into a date."""

from datetime import UTC, datetime

HOUR = 3_600
DAY = 24 * HOUR


def utc(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)
