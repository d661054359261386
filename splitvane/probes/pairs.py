"""Measures two answers to one request: each scorer on both, their cost and length, and the judge's blind choice."""

import asyncio
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from splitvane.analysis.probes.pairs import MEASURES, Pair
from splitvane.config.root import Config
from splitvane.config.rubrics import Rubric
from splitvane.config.scorers import CompositeConfig, JudgeConfig
from splitvane.protocols.repeats import without_reply
from splitvane.scorers import registry
from splitvane.scorers.contract import Score, ScoreResult
from splitvane.scorers.judge.excerpts import ends
from splitvane.scorers.masking import Masker
from splitvane.scorers.runner import ScorerRunner
from splitvane.transcript import ToolCall, Transcript


class ArmAttempt(NamedTuple):
    """One arm's go at a request."""

    figures: Mapping[str, float]
    transcript: Transcript | None = None
    """None where the call failed, or its text is not kept."""


def measured(record: Mapping[str, Any]) -> dict[str, float]:
    """The figures among the fields of an exchange. A failed call has none but its failure."""
    if record["result"] != "ok":
        return {"errors": 1.0}
    return {"errors": 0.0} | {name: float(record[name]) for name in MEASURES if record.get(name) is not None}


def active_scorers(tables: registry.Tables) -> dict[str, str]:
    """The version of each scorer that is switched on. Every pair gets them all, whatever their `sample`."""
    return {name: version for name, version in registry.versions(tables).items() if registry.share(name, tables)}


def choosing_judge(config: Config) -> str | None:
    """The judge that `[probes]` names, or else the first that is switched on."""
    active = active_scorers(config.scorers)
    judges = [name for name in active if isinstance(config.scorers[name], JudgeConfig)]
    named = config.probes.judge if config.probes else None
    return str(named) if named in judges else next(iter(judges), None)


def own_calls(transcript: Transcript, *, is_agent: bool) -> tuple[ToolCall, ...]:
    """The calls that this reply asks for, or that an agent ran for it."""
    last = transcript.messages[-1] if is_agent and transcript.messages else None
    return (*(last.tool_calls if last else ()), *transcript.tool_calls)


def _reply(transcript: Transcript, calls: Collection[ToolCall], max_chars: int) -> dict[str, object]:
    shown = [{"name": call.name, "arguments": ends(call.arguments or "{}", max_chars // len(calls))} for call in calls]
    return {"text": ends(transcript.answer or transcript.refusal, max_chars)} | ({"tool_calls": shown} if calls else {})


def choice_rubric(own: Rubric) -> Rubric:
    return Rubric(
        dimension=f"Which of two replies is better on: {own.dimension}",
        criteria=(
            'The text of the reply is JSON that holds two candidate replies to the same conversation, "A" and "B". '
            "Compare them with each other. Their order and their length say nothing of their quality.",
            *own.criteria,
        ),
        key_points=own.key_points,
        guide={1: "A is better.", 2: "Neither is clearly better.", 3: "B is better."},
    )


class PairScorer:
    def __init__(self, runner: ScorerRunner, scorers: Mapping[str, str], judge: str | None) -> None:
        """`scorers` gives the version of each scorer to ask, and `judge` names the one that chooses."""
        self._runner, self._scorers, self._judge = runner, scorers, judge
        self.failures = 0
        """Scores and choices that could not be had."""

    async def scored(self, attempt: ArmAttempt) -> ArmAttempt:
        transcript, tables = attempt.transcript, self._runner.tables
        if transcript is None:
            return attempt
        plain = [name for name in self._scorers if not isinstance(tables[name], CompositeConfig)]
        found = await asyncio.gather(*(self._runner.score(name, transcript) for name in plain))
        results: dict[str, ScoreResult] = dict(zip(plain, found, strict=True))
        self.failures += sum(not isinstance(result, Score) and result.failed for result in found)
        for name in self._scorers:
            if name not in plain:
                dimensions = {part: results[part] for part in registry.inputs(name, tables) if part in results}
                results[name] = await self._runner.score(name, transcript, dimensions=dimensions)
        scores = {name: result.value for name, result in results.items() if isinstance(result, Score)}
        return ArmAttempt({**attempt.figures, **scores}, transcript)

    async def pair(self, baseline: ArmAttempt, challenger: ArmAttempt, *, is_agent: bool) -> Pair:
        """From two attempts that have been scored."""
        pair = Pair(dict(baseline.figures), dict(challenger.figures), versions=dict(self._scorers))
        if not (baseline.transcript and challenger.transcript):
            return pair
        sides = [(each, own_calls(each, is_agent=is_agent)) for each in (baseline.transcript, challenger.transcript)]
        first, second = ((each.answer, each.refusal, [(c.name, c.arguments) for c in calls]) for each, calls in sides)
        pair = replace(
            pair, identical=first == second, tools_differ=len({frozenset(c.name for c in own) for _, own in sides}) > 1
        )
        if self._judge is None or not isinstance(table := self._runner.tables[self._judge], JudgeConfig):
            return pair
        if pair.identical:
            return replace(pair, preference=0)
        shown = [each for each, _ in sides]
        if table.mask:
            # Before they are cut, as part of a card number or a key is no longer recognised.
            shown = await asyncio.to_thread(list, map(Masker().transcript, shown))
        old, new = (_reply(each, own_calls(each, is_agent=is_agent), table.max_context_chars // 10) for each in shown)
        context = without_reply(shown[0], is_agent=is_agent)
        asked = [
            replace(context, answer=msgspec.json.encode({"A": a, "B": b}).decode()) for a, b in ((old, new), (new, old))
        ]
        forward, backward = await asyncio.gather(
            *(self._runner.grade(self._judge, each, choice_rubric(table.rubric)) for each in asked)
        )
        if not (isinstance(forward, Score) and isinstance(backward, Score)):
            self.failures += 1
            return pair
        # A choice counts only if it survives the swap.
        return replace(pair, preference=(forward.value > 0.5 > backward.value) - (forward.value < 0.5 < backward.value))
