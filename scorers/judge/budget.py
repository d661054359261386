"""A judge's caps: calls at once, calls a minute, and calls and dollars a day.

None of them knows of arms. Calls are let through in the order that they ask, so a cap falls on all arms alike.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import replace

import msgspec

from splitvane.clock import DAY
from splitvane.config.scorers import JudgeConfig
from splitvane.scorers.contract import Attempt, Unscored

MAX_PAUSE_SECONDS = 60.0
OVER_BUDGET = Unscored("over_budget", failed=True, detail="The judge's budget for today is spent.")


class Spend(msgspec.Struct):
    """One judge's use of one UTC day. It outlives changes of the judge's config."""

    day: int = 0
    calls: int = 0
    priced_calls: int = 0
    usd: float = 0.0

    def today(self, now: float) -> "Spend":
        if (day := int(now // DAY)) != self.day:
            self.day, self.calls, self.priced_calls, self.usd = day, 0, 0, 0.0
        return self

    def used(self, table: JudgeConfig) -> float:
        """The share of the nearer daily cap that is gone."""
        return max(self.calls / table.calls_per_day, self.usd / table.usd_per_day)


class JudgeBudget:
    def __init__(self, table: JudgeConfig, spend: Spend, now: Callable[[], float]) -> None:
        self._table, self._spend, self.now = table, spend, now
        self._slots = asyncio.Semaphore(table.concurrency)
        self._turn = asyncio.Lock()
        self._next_at = 0.0

    @property
    def _spent(self) -> bool:
        return self._spend.today(self.now()).used(self._table) >= 1

    @asynccontextmanager
    async def call(self, count: int = 1) -> AsyncIterator[bool]:
        """Wait for a turn, and count the calls, which are made one by one. False means that the budget is spent."""
        async with self._slots:
            async with self._turn:
                while not self._spent and (early := self._next_at - time.monotonic()) > 0:
                    await asyncio.sleep(early)
                if allowed := not self._spent:
                    self._next_at = time.monotonic() + 60 * count / self._table.calls_per_minute
                    self._spend.calls += count
            yield allowed

    def charge(self, usd: float | None) -> None:
        if usd is not None:
            self._spend.priced_calls += 1
            self._spend.usd += usd

    def refund(self, count: int = 1) -> None:
        """The call never reached a model, so that an outage does not use up the day."""
        self._spend.calls = max(0, self._spend.calls - count)

    def pause(self, seconds: float) -> None:
        """Hold back every call, as the server asked."""
        self._next_at = max(self._next_at, time.monotonic() + min(seconds, MAX_PAUSE_SECONDS))

    def report(self, attempt: Attempt) -> Attempt:
        """The attempt, with all that this budget has counted."""
        spend, early = self._spend, self._next_at - time.monotonic()
        return replace(attempt, calls=spend.calls, priced_calls=spend.priced_calls, usd=spend.usd, pause_seconds=early)

    def settle(self, counted: int, attempt: Attempt) -> None:
        """Replace the calls that were counted for another process by what it reports."""
        self.refund(counted - attempt.calls)
        self._spend.priced_calls += attempt.priced_calls
        self._spend.usd += attempt.usd
        self.pause(attempt.pause_seconds)
