"""Holds shadow calls to their daily caps, whether or not the hub is up.

The workers of one data folder count in one file, which outlives them. Only the hub can add up several replicas, so a
replica makes no shadow calls while the hub is not taking its records.
"""

import asyncio
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import msgspec

from splitvane.bus import folder
from splitvane.bus.journal import Journal
from splitvane.config.root import Config
from splitvane.plan import ShadowLimits

FILE_NAME = "shadow-spend.json"
MAX_UNCOUNTED_SECONDS = 15


class DailySpend(msgspec.Struct):
    day: int = 0
    calls: int = 0
    usd: float = 0.0


class SpendLedger:
    """Its files are used on a thread of its own, so that a slow disk delays nothing but shadows."""

    def __init__(self, config: Config) -> None:
        self._path = config.data / FILE_NAME
        self._journal = Journal(config.data, config.journal.max_bytes) if config.redis else None
        self._thread = ThreadPoolExecutor(1, "shadow_spend")
        self._last_seen: dict[str, DailySpend] = {}

    def is_spent(self, experiment: str, day: int, limits: ShadowLimits) -> bool:
        """As far as this worker has seen. It reads no file."""
        spend = self._last_seen.get(experiment)
        return bool(spend and spend.day == day and limits.is_spent(spend.calls, spend.usd))

    async def is_hub_behind(self) -> bool:
        oldest = (await self._journal.run(self._journal.backlog)).oldest_written_at if self._journal else None
        return oldest is not None and time.time() - oldest > MAX_UNCOUNTED_SECONDS

    async def reserve(self, experiment: str, day: int, usd: float, limits: ShadowLimits) -> bool:
        """Count one call at its expected cost, unless a cap has been reached."""

        def count() -> bool:
            with self._changing(experiment, day) as spend:
                if has_room := not limits.is_spent(spend.calls, spend.usd):
                    spend.calls, spend.usd = spend.calls + 1, spend.usd + usd
            return has_room

        return await asyncio.wrap_future(self._thread.submit(count))

    async def settle(self, experiment: str, day: int, extra_usd: float) -> None:
        """Correct a call's expected cost."""

        def correct() -> None:
            with self._changing(experiment, day) as spend:
                spend.usd += extra_usd if spend.day == day else 0.0

        if extra_usd:
            await asyncio.wrap_future(self._thread.submit(correct))

    def close(self) -> None:
        self._thread.shutdown(wait=False, cancel_futures=True)
        if self._journal:
            self._journal.close()

    @contextmanager
    def _changing(self, experiment: str, day: int) -> Iterator[DailySpend]:
        self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with folder.locked(self._path.with_suffix(".lock")):
            try:
                stored = msgspec.json.decode(self._path.read_bytes(), type=dict[str, DailySpend])
            except (FileNotFoundError, msgspec.DecodeError):
                stored = {}
            # A request may end on the day after it began. A day beyond that came from a clock that was ahead.
            spends = {name: spend for name, spend in stored.items() if day <= spend.day <= day + 1}
            yield spends.setdefault(experiment, DailySpend(day))
            folder.replace(self._path, msgspec.json.encode(spends))
        self._last_seen = spends
