"""The configured scorers, ready to call. Each is set up when it is first needed."""

import asyncio
import math
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from importlib import import_module
from typing import TYPE_CHECKING, Self

import msgspec
import structlog

from splitvane.config.rubrics import Rubric
from splitvane.config.scorers import CompositeConfig, CustomConfig, JudgeConfig
from splitvane.errors import NotFoundError, choices
from splitvane.records import Exchange
from splitvane.scorers import composite, registry
from splitvane.scorers.child import Job
from splitvane.scorers.contract import (
    MAX_ATTEMPTS,
    MAX_TRANSCRIPT_BYTES,
    TOO_LARGE,
    Attempt,
    Score,
    ScoreResult,
    Unscored,
    backoff_seconds,
)
from splitvane.scorers.isolated import Isolated
from splitvane.scorers.judge.budget import OVER_BUDGET, JudgeBudget, Spend
from splitvane.scorers.judge.prompt import inapplicable
from splitvane.transcript import Transcript

if TYPE_CHECKING:
    from splitvane.scorers.judge.panel import Judge
    from splitvane.scorers.remote import RemoteScorers

log = structlog.get_logger()

RULE_TIMEOUT_SECONDS = 120
STOP_RETRYING_AFTER = 8
"""Answers in a row that a judge gave no grade. It is still asked once for each of the next."""
STOP_ASKING_AFTER = 16
"""A judge's timeouts in a row, each of which costs the whole wait."""


def _size_bytes(transcript: Transcript) -> int:
    # MessagePack is ten times as fast, but cannot hold the very large integers that some tools' schemas have.
    texts = msgspec.msgpack.encode(msgspec.structs.replace(transcript, tools=(), tool_changes=()))
    return len(texts) + len(msgspec.json.encode(transcript.tools + transcript.tool_changes))


class ScorerRunner:
    """With `retry`, for a batch that somebody waits for, it asks a failing judge again and gives up on a dead one."""

    def __init__(
        self,
        tables: registry.Tables,
        price: Callable[[Exchange], float | None] = lambda _: None,
        now: Callable[[], float] = time.time,
        *,
        retry: bool = False,
    ) -> None:
        self.tables = registry.DEFAULTS | tables
        self.spends = defaultdict[str, Spend](Spend)
        self.remote: RemoteScorers | None = None
        """Does the work in this runner's place, whenever it has a node for the scorer."""
        self._price, self._now, self._is_batch = price, now, retry
        self._ungraded, self._timeouts = Counter[str](), Counter[str]()
        self._processes: dict[str, Isolated] = {}
        self._judges: dict[str, Judge] = {}
        self._budgets: dict[str, JudgeBudget] = {}
        self._versions = registry.versions(self.tables)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        await self._close([*self._processes, *self._judges])

    async def use(self, tables: registry.Tables) -> None:
        """Follow a new config. Scorers whose tables are as they were carry on."""
        before, self.tables = self.tables, registry.DEFAULTS | tables
        self._versions = registry.versions(self.tables)
        await self._close([name for name in before if before[name] != self.tables.get(name)])

    async def _close(self, names: Sequence[str]) -> None:
        self._budgets = {name: budget for name, budget in self._budgets.items() if name not in names}
        for scorer in [self._processes.pop(name, None) or self._judges.pop(name, None) for name in names]:
            if scorer:
                await scorer.close()

    def require(self, name: str) -> None:
        if name not in self.tables:
            raise NotFoundError(f'There is no scorer "{name}". {choices(name, self.tables)}')

    async def score(
        self,
        name: str,
        transcript: Transcript,
        *,
        retry: bool = False,
        dimensions: Mapping[str, ScoreResult] | None = None,
    ) -> ScoreResult:
        """Whatever goes wrong inside a scorer comes back as a failed `Unscored`, with `retry` only after more attempts.

        A composite scores its dimensions first, unless it is given their results.
        """
        self.require(name)
        tables, table = self.tables, self.tables[name]
        if transcript.tool_calls and registry.finals_only(table):
            return Unscored("not_final")
        if isinstance(table, CompositeConfig):
            if dimensions is None:
                parts = registry.inputs(name, tables)
                results = await asyncio.gather(*(self.score(part, transcript, retry=retry) for part in parts))
                dimensions = dict(zip(parts, results, strict=True))
            return composite.combine(table, tables, dimensions)
        return await self._call(name, transcript, retry=retry)

    async def grade(self, judge: str, transcript: Transcript, rubric: Rubric) -> ScoreResult:
        """Ask a configured judge another question than its own."""
        return await self._call(judge, transcript, rubric)

    async def covers(self, judge: str, transcript: Transcript, points: Sequence[str]) -> tuple[bool, ...] | Unscored:
        """Whether the answer meets each point, in the opinion of a configured judge."""
        guide = {1: "The reply does not meet the criterion.", 2: "It meets a part of it.", 3: "It meets it."}
        rubrics = (Rubric(dimension="One key point", criteria=(point,), guide=guide) for point in points)
        results = await asyncio.gather(*(self.grade(judge, transcript, rubric) for rubric in rubrics))
        met = tuple(result.value > 0.5 for result in results if isinstance(result, Score))
        return next((result for result in results if isinstance(result, Unscored)), met)

    async def attempt_for_hub(self, name: str, transcript: Transcript) -> Attempt:
        """One attempt, for which a hub has already waited its turn in the judge's budget."""
        if not isinstance(table := self.tables[name], JudgeConfig):
            return Attempt.of(await self._attempt_here(name, transcript))
        one_by_one = table.model_copy(update={"concurrency": 1, "calls_per_minute": math.inf})
        budget = JudgeBudget(one_by_one, Spend(), self._now)
        return budget.report(Attempt.of(await self._attempt_here(name, transcript, budget=budget)))

    def budget(self, name: str, table: JudgeConfig) -> JudgeBudget:
        if name not in self._budgets:
            self._budgets[name] = JudgeBudget(table, self.spends[name], self._now)
        return self._budgets[name]

    async def _call(
        self, name: str, transcript: Transcript, rubric: Rubric | None = None, retry: bool = False
    ) -> ScoreResult:
        table = self.tables[name]
        if isinstance(table, JudgeConfig) and (reason := inapplicable(transcript, rubric or table.rubric)):
            return Unscored(reason)
        if _size_bytes(transcript) > MAX_TRANSCRIPT_BYTES:
            return TOO_LARGE
        may_give_up = self._is_batch and table.kind == "judge"
        for attempt in range(1, MAX_ATTEMPTS + 1):
            if may_give_up and self._timeouts[name] >= STOP_ASKING_AFTER:
                return Unscored("judge_timeout", True, f"Not asked, after {STOP_ASKING_AFTER} timeouts in a row.")
            elsewhere = None if rubric else await self._attempt_remotely(name, transcript)
            result = elsewhere or await self._attempt_here(name, transcript, rubric)
            if isinstance(result, Score):
                self._ungraded[name] = self._timeouts[name] = 0
            if isinstance(result, Score) or not result.retryable:
                return result
            self._timeouts[name] += result.reason == "judge_timeout"
            if attempt == MAX_ATTEMPTS or not (retry or (may_give_up and self._ungraded[name] < STOP_RETRYING_AFTER)):
                break
            await asyncio.sleep(backoff_seconds(attempt))
        self._ungraded[name] += 1
        return result

    async def _attempt_remotely(self, name: str, transcript: Transcript) -> ScoreResult | None:
        remote, scorer = self.remote, (name, self._versions[name])
        if not (remote and remote.nodes(scorer)):
            return None
        if not isinstance(table := self.tables[name], JudgeConfig):
            attempt = await remote.attempt(scorer, transcript)
            return attempt.result if attempt else None
        budget, calls = self.budget(name, table), len(table.polled)
        async with budget.call(calls) as allowed:
            if not allowed:
                return OVER_BUDGET
            # The calls of a node that died stay counted, as they may have been made.
            if attempt := await remote.attempt(scorer, transcript):
                budget.settle(calls, attempt)
        return attempt.result if attempt else None

    async def _attempt_here(
        self, name: str, transcript: Transcript, rubric: Rubric | None = None, budget: JudgeBudget | None = None
    ) -> ScoreResult:
        try:
            if not isinstance(table := self.tables[name], JudgeConfig):
                return await self._process(name)(transcript)
            judge = await self._judge(name)
            return await judge(transcript, rubric or table.rubric, budget or self.budget(name, table))
        except Exception as error:
            log.exception("scorer_failed", scorer=name)
            return Unscored("exception", failed=True, detail=type(error).__name__)

    async def _judge(self, name: str) -> "Judge":
        if name not in self._judges:
            # Importing the SDK takes a second, which the event loop cannot spare.
            panel = await asyncio.to_thread(import_module, "splitvane.scorers.judge.panel")
            if name not in self._judges:
                self._judges[name] = panel.Judge(self.tables[name], self._price)
        return self._judges[name]

    def _process(self, name: str) -> Isolated:
        if name not in self._processes:
            if isinstance(table := self.tables[name], CustomConfig):
                job = Job(table.code.name, table.timeout_seconds, path=str(table.code.path), source=table.code.source)
                self._processes[name] = Isolated(job, table.concurrency)
            else:
                job = Job(registry.RULES[table.kind].maker, RULE_TIMEOUT_SECONDS, registry.options(table))
                self._processes[name] = Isolated(job)
        return self._processes[name]
