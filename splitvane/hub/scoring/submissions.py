"""An answer that is handed in for scoring, and its result: the shapes of `score FILE` and `POST /api/score`."""

from collections.abc import Mapping
from typing import Any

import msgspec
from pydantic import BaseModel

from splitvane.protocols.chat import transcript_of
from splitvane.scorers.contract import Finding, Score, ScoreResult, Support
from splitvane.transcript import Source, Transcript


class Submission(BaseModel, use_attribute_docstrings=True):
    id: str | int | None = None
    """Yours, and returned as it came."""
    messages: list[dict[str, Any]]
    """The conversation before the answer, as OpenAI chat messages with their tool calls and results."""
    answer: str
    tools: list[dict[str, Any]] | None = None
    """The tools on offer, as in a chat request."""
    sources: list[str] | None = None
    """Retrieved text or recalled memory."""

    def transcript(self) -> Transcript:
        read = transcript_of(self.messages, self.answer, self.tools or ())
        return msgspec.structs.replace(read, sources=(*read.sources, *map(Source, self.sources or ())))


class ScoredSubmission(msgspec.Struct, frozen=True, omit_defaults=True):
    id: str | int | None
    value: float | None
    """From 0 to 1, or null when it is unscored."""
    findings: tuple[Finding, ...]
    supported: tuple[Support, ...] = ()
    parts: Mapping[str, float] = {}
    reasoning: str = ""
    issues: tuple[str, ...] = ()
    strengths: tuple[str, ...] = ()
    suggestions: tuple[str, ...] = ()
    unscored: str | None = None
    """Why there is no value."""
    failed: bool = False
    """The scorer broke. Otherwise an unscored answer is one to which it does not apply."""
    detail: str = ""


def scored(answer_id: str | int | None, result: ScoreResult) -> ScoredSubmission:
    if isinstance(result, Score):
        return ScoredSubmission(answer_id, **vars(result))
    return ScoredSubmission(answer_id, None, (), unscored=result.reason, failed=result.failed, detail=result.detail)
