"""The W3C headers that tracing libraries send: `traceparent` and `baggage`."""

import re
from collections.abc import Iterable
from urllib.parse import unquote

TASK_KEYS = ("splitvane.task", "gen_ai.conversation.id", "session.id")

_TRACEPARENT = re.compile(r"(?!ff)[0-9a-f]{2}-(?!0{32})([0-9a-f]{32})-(?!0{16})([0-9a-f]{16})-([0-9a-f]{2})(?:-|$)")


def trace_ids(traceparent: str) -> tuple[str | None, str | None]:
    """The trace's id, and the calling span's id if that span is sampled. A malformed header has neither."""
    found = _TRACEPARENT.match(traceparent.strip().lower())
    return (found[1], found[2] if int(found[3], 16) & 1 else None) if found else (None, None)


def baggage(headers: Iterable[str]) -> dict[str, str]:
    """Each member's value, without its properties."""
    members = (member.partition(";")[0].partition("=") for header in headers for member in header.split(","))
    return {key.strip(): unquote(value.strip()) for key, _, value in members}
