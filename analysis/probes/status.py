"""The daily probe as every interface shows it. None is unknown."""

from datetime import datetime
from typing import Literal

import msgspec


class ProbeStatus(msgspec.Struct, frozen=True):
    """The daily probe of one arm. With no experiment, `experiment` and `arm` are empty."""

    experiment: str
    arm: str
    state: Literal["learning", "watching", "firing"] = "learning"
    summary: str = ""
    """One plain sentence. While firing, it says what fell, from what to what, and which cases broke."""
    ran_at: datetime | None = None
    cases: int = 0
    pass_rate: float | None = None
    """In the last run."""
    baseline: float | None = None
    """The usual pass rate of the same cases."""
    since: datetime | None = None
    """While firing, the first run of the fall."""
    broken: tuple[str, ...] = ()
    """Cases that usually pass, and failed in the last run."""
    problem: str | None = None
    """Why the last run gave no result, or only part of one."""


class FailedCase(msgspec.Struct, frozen=True):
    """A case that failed at least once in a run, with one of its failing answers."""

    id: str
    category: str
    question: str
    answer: str
    reasons: tuple[str, ...]
    failed: int
    attempts: int


class ProbePoint(msgspec.Struct, frozen=True):
    ran_at: datetime
    pass_rate: float | None
    baseline: float | None
    firing: bool


class ProbeHistory(msgspec.Struct, frozen=True):
    status: ProbeStatus
    points: tuple[ProbePoint, ...]
    """One a run, oldest first."""
    failures: tuple[FailedCase, ...]
    """From the last run."""
