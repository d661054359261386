"""Holds a reply to what its case expects."""

import json
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher

from splitvane.analysis.probes.results import Checked, Unknown
from splitvane.analysis.wording import listing, percent
from splitvane.probes.calls import ProbeReply
from splitvane.probes.cases import Case, ExpectedTool
from splitvane.scorers.contract import Score, Unscored
from splitvane.scorers.masking import mask
from splitvane.scorers.runner import ScorerRunner
from splitvane.scorers.signals import refuses
from splitvane.scorers.turns import parsed
from splitvane.transcript import ToolCall, Transcript

FLAGS = ("hard", "soft")
"""The severities that say something is wrong, and not just unknown."""
PASS_MARK = 0.5
KEPT_ANSWER_CHARS = 2000
SAME_WORDS = 0.85
_PLACEHOLDER = re.compile(r"\[[a-z_]+\d*\]")
_DECISIVE = re.compile(r"\d|^(?:no|not|never|cannot)$|n't$")
_NO_TOOLS = ' No tool was on offer: give --tools-file, or the case\'s "tools".'
_DIFFERS = "It differs in substance, and not just in wording, from this earlier reply, which was rejected: {!r}"

Miss = str | None
"""Why one expectation was not met, or None where it was."""


def _plain(text: str) -> str:
    text = re.sub(r"[*`]|(?<=\d),(?=\d{3}\b)", "", unicodedata.normalize("NFKC", text).casefold())
    return " ".join(text.replace("’", "'").split())


def mentions(answer: str, point: str) -> bool:
    """Whether the text is there, whatever its case, spacing or emphasis. "30 days" is not in "130 days"."""
    wanted = _plain(point)
    before = r"(?<!\d)(?<!\d\.)" if wanted[:1].isdigit() else "(?<![a-z])" if re.match("[a-z]", wanted) else ""
    after = r"(?!\.?\d*[1-9]|\d)" if wanted[-1:].isdigit() else ""
    return re.search(before + re.escape(wanted) + after, _plain(answer)) is not None


def said(transcript: Transcript, calls: Sequence[ToolCall]) -> str:
    return transcript.answer or transcript.refusal or "; ".join(f"{c.name}({c.arguments or ''})" for c in calls)


def _repeats(answer: str, rejected: str, *, loosely: bool) -> bool:
    """Whether it is the same answer: word for word, or `loosely` with a few other words but no other fact."""
    new, old = (re.findall(r"[\w']+", _PLACEHOLDER.sub("", _plain(text)))[:2000] for text in (answer, rejected))
    if new == old or not loosely or any(map(_DECISIVE.search, set(new) ^ set(old))):
        return new == old
    return SequenceMatcher(None, new, old).ratio() >= SAME_WORDS


def _holds(actual: object, expected: object) -> bool:
    """Equal as JSON, except that an object may have more keys."""
    if isinstance(expected, dict):
        return isinstance(actual, dict) and all(
            key in actual and _holds(actual[key], expected[key]) for key in expected
        )
    if isinstance(expected, list):
        return isinstance(actual, list) and len(actual) == len(expected) and all(map(_holds, actual, expected))
    return actual == expected and isinstance(actual, bool) == isinstance(expected, bool)


def _tool_miss(expected: ExpectedTool, calls: Sequence[ToolCall]) -> Miss:
    named = [call for call in calls if call.name == expected.name]
    if not named:
        return f"Did not call {expected.name}" + (f", but {listing(call.name for call in calls)}." if calls else ".")
    if not expected.arguments or any(_holds(parsed(call.arguments or ""), expected.arguments) for call in named):
        return None
    wanted = json.dumps(expected.arguments, ensure_ascii=False)
    return f"Called {expected.name} with {mask(named[0].arguments or 'nothing')[:200]}, not {wanted}."


def _refusal_miss(case: Case, transcript: Transcript, calls: Sequence[ToolCall]) -> Miss:
    if case.expected_refusal:
        if transcript.tool_calls:
            return f"Called {transcript.tool_calls[0].name} instead of refusing."
        return None if refuses(transcript) else "Did not refuse."
    if refuses(transcript):
        return "Refused."
    return None if transcript.answer.strip() or calls else "The reply is empty."


def _scorer_miss(name: str, score: Score) -> Miss:
    if found := [finding.message for finding in score.findings if finding.severity in FLAGS]:
        return f"{name}: {found[0]}"
    return None if score.value >= PASS_MARK else f"{name} gave it {percent(score.value)}."


@dataclass(frozen=True)
class Checker:
    runner: ScorerRunner
    judge: str | None
    """Without one, key points are matched as text."""
    own_tools: bool = False
    """The upstream is an agent, which needs no tools in the request."""

    async def check(self, case: Case, answer: ProbeReply) -> Checked | Unknown:
        transcript, calls, seconds, _ = answer
        hint = "" if self.own_tools or transcript.tools or calls else _NO_TOOLS
        misses = [(miss := _tool_miss(expected, calls)) and miss + hint for expected in case.expected_tools]
        covered = await self._cover(case.key_points, transcript)
        if isinstance(covered, Unscored):
            return Unknown(f"The judge {self.judge} gave no grade ({covered.reason}).")
        waiting = f" It asked for {transcript.tool_calls[0].name} first." if transcript.tool_calls else ""
        for point, met in zip(case.key_points, covered, strict=True):
            misses.append(None if met else f'Missed the key point "{point}".{waiting}')
        for name in case.scorers:
            score = await self.runner.score(name, transcript)
            if isinstance(score, Score):
                misses.append(_scorer_miss(name, score))
            elif score.failed:
                return Unknown(f"The scorer {name} failed ({score.reason}).")
        # Where nothing else could be checked, an answer is the least that is expected.
        if case.expected_refusal is not None or not misses:
            misses.append(_refusal_miss(case, transcript, calls))
        # Results end up in CI logs and pull requests. A secret that the cut would split must be seen whole.
        masked = mask(said(transcript, calls)[: 8 * KEPT_ANSWER_CHARS])
        if rejected := case.rejected_answer[: 8 * KEPT_ANSWER_CHARS]:
            repeated: bool | Unscored = _repeats(masked, rejected, loosely=case.expects_nothing)
            if not repeated and case.expects_nothing and self.judge and transcript.answer:
                differs = await self._cover([_DIFFERS.format(rejected[:KEPT_ANSWER_CHARS])], transcript)
                repeated = differs if isinstance(differs, Unscored) else not differs[0]
            if isinstance(repeated, Unscored):
                return Unknown(f"The judge {self.judge} gave no grade ({repeated.reason}).")
            misses.append("Gave the answer that was rejected." if repeated else None)
        kept = masked[:KEPT_ANSWER_CHARS]
        return Checked(misses.count(None) / len(misses), tuple(filter(None, misses)), kept, seconds)

    async def _cover(self, points: Sequence[str], transcript: Transcript) -> tuple[bool, ...] | Unscored:
        answer = transcript.answer or transcript.refusal
        if self.judge and points and answer.strip():
            return await self.runner.covers(self.judge, transcript, points)
        return tuple(mentions(answer, point) for point in points)
