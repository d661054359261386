"""A judge's caps: calls at once, calls a minute, and calls and dollars a day.

None of them knows of arms. Calls are let through in the order that they ask, so a cap falls on all arms alike.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

import msgspec

from splitvane.clock import DAY
from splitvane.config.scorers import JudgeConfig

MAX_PAUSE_SECONDS = 60.0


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
    async def call(self) -> AsyncIterator[bool]:
        """Wait for a turn, and count the call. False means that today's budget is spent."""
        async with self._slots:
            async with self._turn:
                while not self._spent and (early := self._next_at - time.monotonic()) > 0:
                    await asyncio.sleep(early)
                if allowed := not self._spent:
                    self._next_at = time.monotonic() + 60 / self._table.calls_per_minute
                    self._spend.calls += 1
            yield allowed

    def charge(self, usd: float | None) -> None:
        if usd is not None:
            self._spend.priced_calls += 1
            self._spend.usd += usd

    def refund(self) -> None:
        """The call never reached a model, so that an outage does not use up the day."""
        self._spend.calls = max(0, self._spend.calls - 1)

    def pause(self, seconds: float) -> None:
        """Hold back every call, as the server asked."""
        self._next_at = max(self._next_at, time.monotonic() + min(seconds, MAX_PAUSE_SECONDS))
