"""The provenance scorer: when it applies, and how findings become a score."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from splitvane.scorers.contract import Finding, Score, Support, Unscored
from splitvane.scorers.provenance.commands.claims import CommandClaim, claims, unnamed_claims
from splitvane.scorers.provenance.commands.code import Code, blanked, code_in
from splitvane.scorers.provenance.commands.history import CallCommands, tool_that_ran
from splitvane.scorers.provenance.match import figures
from splitvane.scorers.provenance.match.evidence import EvidenceIndex, ParseCache, arguments, sources
from splitvane.scorers.provenance.parse.prose import ValueCheck
from splitvane.scorers.provenance.parse.reading import narrow
from splitvane.scorers.provenance.parse.values import parts
from splitvane.transcript import Transcript

MAX_ANSWER_CHARS = 200_000


@dataclass(frozen=True)
class Provenance:
    prompt_holds_sources: bool = False
    """Score exchanges that have no tools and no evidence, against the prompt and the user's messages."""
    cache: ParseCache = field(default_factory=ParseCache, compare=False)

    async def __call__(self, transcript: Transcript, /) -> Score | Unscored:
        return self.score(transcript)

    def score(self, transcript: Transcript) -> Score | Unscored:
        """0 for a false claim to have run something. Otherwise 1 / (1 + the distinct values that have no source)."""
        if reason := self._why_unscored(transcript):
            return Unscored(reason)
        answer = narrow(transcript.answer)
        tools = {tool.name for tool in transcript.tools} | {call.name for call in transcript.calls_made}
        code = list(code_in(answer, tools))
        claimed = dict(claims(answer, code))
        # A claimed command is checked as a whole. A block that shows its output too has values to check as well.
        unread = [piece for piece in code if not piece.states_values or (piece in claimed and not piece.is_command)]
        verdicts = [
            *(_check_claims(transcript, claimed, self.cache) if claimed else _check_unnamed(transcript, answer))
        ]
        verdicts += figures.check(transcript, blanked(answer, unread), self.cache)
        verdicts.sort(key=lambda verdict: verdict.start)
        findings = tuple(verdict for verdict in verdicts if isinstance(verdict, Finding))
        unsourced = {answer[finding.start : finding.end] for finding in findings if finding.severity == "soft"}
        value = 0.0 if any(finding.severity == "hard" for finding in findings) else 1 / (1 + len(unsourced))
        return Score(value, findings, tuple(verdict for verdict in verdicts if isinstance(verdict, Support)))

    def _why_unscored(self, transcript: Transcript) -> str | None:
        if transcript.continues or transcript.cut:
            return "history_out_of_sight"
        # Any value may have come from the image or the server's own search, so neither 0 nor 1 would be earned.
        if transcript.unseen:
            return "sources_out_of_sight"
        if len(transcript.answer) > MAX_ANSWER_CHARS:
            return "answer_too_long"
        if not transcript.answer.strip():
            return "no_answer"
        if not (self.prompt_holds_sources or transcript.tools or _has_evidence(transcript)):
            return "no_sources"
        return None


def _has_evidence(transcript: Transcript) -> bool:
    return bool(transcript.sources) or any(turn.role == "tool" or turn.tool_calls for turn in transcript.messages)


def _check_unnamed(transcript: Transcript, answer: str) -> Iterator[ValueCheck]:
    """A claim such as "I ran the tests" is surely false only if nothing at all was run."""
    if not _has_evidence(transcript):
        for start, end in unnamed_claims(answer):
            yield Finding("hard", "command", start, end, "The answer claims to have run this, but no tool was called.")


def _check_claims(transcript: Transcript, claimed: dict[Code, CommandClaim], cache: ParseCache) -> Iterator[ValueCheck]:
    calls = [cache.get(CallCommands, c.name, c.arguments or "", c.result or "") for c in transcript.calls_made]
    # A log or a memory may report what ran, and the user may report its outcome too.
    reports = {
        "implied": [named for named in sources(transcript) if named[0] not in ("prompt", "user")],
        "saw": [named for named in sources(transcript) if named[0] != "prompt"],
    }
    calls_unseen = any(message.role == "tool" for message in transcript.messages)
    for piece, claim in claimed.items():
        tool = tool_that_ran(calls, piece.text, loosely=piece.is_bare)
        source = f"tool:{tool}" if tool else None
        if not source and claim in reports:
            source = EvidenceIndex(reports[claim], cache).source_of(parts(piece.text))
        if not source and not piece.is_command:  # A test, a job or an endpoint is run by naming it to a tool.
            source = EvidenceIndex(arguments(transcript), cache).source_of(parts(piece.text))
        if source:
            yield Support(piece.start, piece.end, source)
        elif calls_unseen:
            yield Finding("unverified", "command", piece.start, piece.end, "A tool result's call is not seen.")
        else:
            yield Finding("hard", "command", piece.start, piece.end, f"`{piece.text[:200]}` was never run.")
