"""The configured scorers, ready to call. Each is set up when it is first needed."""

import asyncio
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from importlib import import_module
from typing import TYPE_CHECKING, Self

import structlog

from splitvane.config.rubrics import Rubric
from splitvane.config.scorers import CompositeConfig, CustomConfig, JudgeConfig
from splitvane.errors import NotFoundError, choices
from splitvane.records import Exchange
from splitvane.scorers import composite, registry
from splitvane.scorers.child import Job
from splitvane.scorers.contract import MAX_ATTEMPTS, Result, Score, Unscored, backoff_seconds
from splitvane.scorers.isolated import Isolated
from splitvane.scorers.judge.budget import JudgeBudget, Spend
from splitvane.transcript import Transcript

if TYPE_CHECKING:
    from splitvane.scorers.judge.panel import Judge

log = structlog.get_logger()

RULE_TIMEOUT_SECONDS = 120
STOP_RETRYING_AFTER = 8
"""Answers in a row that a judge gave no grade. It is still asked once for each of the next."""
STOP_ASKING_AFTER = 16
"""A judge's timeouts in a row, each of which costs the whole wait."""


class ScorerRunner:
    """With `retry`, a judge that fails is asked again, for callers that have no queue to do that."""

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
        self._price, self._now, self._retry = price, now, retry
        self._ungraded, self._timeouts = Counter[str](), Counter[str]()
        self._processes: dict[str, Isolated] = {}
        self._judges: dict[str, Judge] = {}

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        await self._close([*self._processes, *self._judges])

    async def use(self, tables: registry.Tables) -> None:
        """Follow a new config. Scorers whose tables are as they were carry on."""
        before, self.tables = self.tables, registry.DEFAULTS | tables
        await self._close([name for name in before if before[name] != self.tables.get(name)])

    async def _close(self, names: Sequence[str]) -> None:
        for scorer in [self._processes.pop(name, None) or self._judges.pop(name, None) for name in names]:
            if scorer:
                await scorer.close()

    def require(self, name: str) -> None:
        if name not in self.tables:
            raise NotFoundError(f'There is no scorer "{name}". {choices(name, self.tables)}')

    async def score(self, name: str, transcript: Transcript) -> Result:
        """Whatever goes wrong inside a scorer comes back as a failed `Unscored`."""
        self.require(name)
        tables, table = self.tables, self.tables[name]
        if transcript.tool_calls and registry.finals_only(table):
            return Unscored("not_final")
        if isinstance(table, CompositeConfig):
            parts = registry.inputs(name, tables)
            results = await asyncio.gather(*(self.score(part, transcript) for part in parts))
            return composite.combine(table, tables, dict(zip(parts, results, strict=True)))
        return await self._call(name, transcript)

    async def covers(self, judge: str, transcript: Transcript, points: Sequence[str]) -> tuple[bool, ...] | Unscored:
        """Whether the answer meets each point, in the opinion of a configured judge."""
        guide = {1: "The reply does not meet the criterion.", 2: "It meets a part of it.", 3: "It meets it."}
        rubrics = (Rubric(dimension="One key point", criteria=(point,), guide=guide) for point in points)
        results = await asyncio.gather(*(self._call(judge, transcript, rubric) for rubric in rubrics))
        met = tuple(result.value > 0.5 for result in results if isinstance(result, Score))
        return next((result for result in results if isinstance(result, Unscored)), met)

    async def _call(self, name: str, transcript: Transcript, rubric: Rubric | None = None) -> Result:
        try:
            if self.tables[name].kind == "judge":
                return await self._grade(name, transcript, rubric)
            return await self._process(name)(transcript)
        except Exception as error:
            log.exception("scorer_failed", scorer=name)
            return Unscored("exception", failed=True, detail=type(error).__name__)

    async def _grade(self, name: str, transcript: Transcript, rubric: Rubric | None) -> Result:
        judge = await self._judge(name)
        if not self._retry:
            return await judge(transcript, rubric)
        for attempt in range(1, MAX_ATTEMPTS + 1):
            if self._timeouts[name] >= STOP_ASKING_AFTER:
                return Unscored("judge_timeout", True, f"Not asked, after {STOP_ASKING_AFTER} timeouts in a row.")
            result = await judge(transcript, rubric)
            if isinstance(result, Score):
                self._ungraded[name] = self._timeouts[name] = 0
            if isinstance(result, Score) or not result.retryable:
                return result
            self._timeouts[name] += result.reason == "judge_timeout"
            if attempt == MAX_ATTEMPTS or self._ungraded[name] >= STOP_RETRYING_AFTER:
                break
            await asyncio.sleep(backoff_seconds(attempt))
        self._ungraded[name] += 1
        return result

    async def _judge(self, name: str) -> "Judge":
        if name not in self._judges:
            # Importing the SDK takes a second, which the event loop cannot spare.
            panel = await asyncio.to_thread(import_module, "splitvane.scorers.judge.panel")
            table = self.tables[name]
            if name not in self._judges and isinstance(table, JudgeConfig):
                self._judges[name] = panel.Judge(table, JudgeBudget(table, self.spends[name], self._now), self._price)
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
