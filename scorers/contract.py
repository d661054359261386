"""What a scorer is: an async function from a transcript to a score, or to the reason that there is none."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

Severity = Literal["hard", "soft", "unverified"]

MAX_ATTEMPTS = 3
FIRST_BACKOFF_SECONDS = 1
MAX_TRANSCRIPT_BYTES = 4 * 2**20
"""About a million tokens. A larger exchange is unscored, which bounds a scorer's memory."""

_LASTING_FAILURES = ("over_budget", "judge_filtered", "judge_context_exceeded", "judge_http_400", "judge_http_413")


@dataclass(frozen=True)
class Finding:
    """Something wrong or doubtful. `start` and `end` are characters of the answer, and equal where it has no span."""

    severity: Severity
    kind: str
    start: int
    end: int
    message: str


@dataclass(frozen=True)
class Support:
    """A value in the answer, and where it came from."""

    start: int
    end: int
    source: str


@dataclass(frozen=True)
class Score:
    value: float
    """From 0 to 1, and higher is better."""
    findings: tuple[Finding, ...] = ()
    supported: tuple[Support, ...] = ()
    parts: Mapping[str, float] = field(default_factory=dict)
    """Named sub-scores on the same scale, each reported as the metric `scorer.part`."""
    reasoning: str = ""
    issues: tuple[str, ...] = ()
    strengths: tuple[str, ...] = ()
    suggestions: tuple[str, ...] = ()


@dataclass(frozen=True)
class Unscored:
    reason: str
    """A short fixed name, such as `no_sources`."""
    failed: bool = False
    """The scorer broke, and another attempt may work. Otherwise it does not apply to this exchange."""
    detail: str = ""
    """For whoever asked. It may quote the transcript, so it is never logged or stored."""

    @property
    def retryable(self) -> bool:
        """Whether another attempt within seconds could work."""
        return self.failed and self.reason not in _LASTING_FAILURES


def backoff_seconds(failures: int) -> float:
    """The wait before the next attempt: 1 s, then 4."""
    return FIRST_BACKOFF_SECONDS * 4.0 ** (failures - 1)


ScoreResult = Score | Unscored

TOO_LARGE = Unscored("too_large", detail=f"The conversation is over {MAX_TRANSCRIPT_BYTES // 2**20} MiB.")


@dataclass(frozen=True)
class Attempt:
    """A result as another process reports it, with what it took of a judge's budget."""

    score: Score | None = None
    unscored: Unscored | None = None
    calls: int = 0
    priced_calls: int = 0
    usd: float = 0.0
    pause_seconds: float = 0.0

    @classmethod
    def of(cls, result: ScoreResult) -> "Attempt":
        return cls(score=result) if isinstance(result, Score) else cls(unscored=result)

    @property
    def result(self) -> ScoreResult:
        return self.score or self.unscored or Unscored("invalid_result", failed=True)
