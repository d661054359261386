"""Moves work from the queue to the scorers, and their results to the store.

Each scorer has a window of its own, so that a slow or failing one holds up no other.
"""

import asyncio
import math
from collections import defaultdict, deque
from collections.abc import Mapping, Sequence
from copy import copy

import structlog

from splitvane.config.root import Config
from splitvane.config.scorers import CompositeConfig, CustomConfig, JudgeConfig
from splitvane.hub.context import Hub
from splitvane.hub.scoring import results
from splitvane.hub.scoring.results import Finished
from splitvane.pricing import Prices
from splitvane.records import Exchange
from splitvane.scorers import composite, registry
from splitvane.scorers.contract import Result, Score, Unscored
from splitvane.scorers.judge.budget import Spend
from splitvane.scorers.runner import ScorerRunner
from splitvane.store import score_queue, state
from splitvane.store.database import Connection
from splitvane.store.score_queue import QueueItem, Sampling, Want
from splitvane.store.scoring_history import whole_transcripts
from splitvane.transcript import Transcript

log = structlog.get_logger()

IDLE_SECONDS = 0.5
GATHER_SECONDS = 0.25
WINDOW = 256
RECENT_ATTEMPTS = 20
PAST_BUDGET_SHARE = 0.5
"""Rescoring stops for the day once this share of a judge's budget is gone, and leaves the rest to live traffic."""
SPEND_KEY = "judge_spend"

Material = Transcript | Mapping[str, Result] | None
"""What a scorer works on: a transcript, or for a composite the results of its dimensions."""


def _fetch(
    db: Connection, wants: Sequence[Want], running: Mapping[str, list[int]], versions: Mapping[str, str], now: float
) -> list[tuple[QueueItem, Material]]:
    due = score_queue.due(db, now)
    taken = [(want, score_queue.take(db, want, running[want.scorer], now)) for want in wants if want.scorer in due]
    to_read = {item.exchange_id for want, items in taken if not want.after for item in items}
    to_weigh = {item.exchange_id for want, items in taken if want.after for item in items}
    transcripts = whole_transcripts(db, list(to_read)) if to_read else {}
    dimensions = results.stored(db, list(to_weigh), versions) if to_weigh else {}
    return [
        (item, dimensions[item.exchange_id] if want.after else transcripts.get(item.exchange_id))
        for want, items in taken
        for item in items
    ]


def load_spends(db: Connection) -> dict[str, Spend]:
    return state.load(db, SPEND_KEY, dict[str, Spend], {})


def _save(db: Connection, finished: Sequence[Finished], spends: Mapping[str, Spend] | None, now: float) -> None:
    results.settle(db, finished, now)
    if spends:
        state.save(db, SPEND_KEY, spends)


class ScoringWorker:
    def __init__(self, hub: Hub) -> None:
        self._hub = hub
        self._prices = Prices(hub.config.prices)
        self.runner = ScorerRunner(hub.config.scorers, self.price, hub.now)
        self.recent = defaultdict[tuple[str, str], deque[str | None]](lambda: deque(maxlen=RECENT_ATTEMPTS))
        """By scorer and version: why each of the latest attempts failed, and None for those that did not."""
        self._following: Config | None = None
        self._follow_lock = asyncio.Lock()
        self._versions: dict[str, str] = {}
        self._changed_at = hub.now()
        self._running: dict[asyncio.Task[Finished], QueueItem] = {}
        self._saved_spends: dict[str, Spend] = {}
        hub.control.listeners.append(self._note_change)

    def _note_change(self) -> None:
        self._changed_at = self._hub.now()

    def price(self, exchange: Exchange) -> float | None:
        return self._prices(exchange)

    async def follow_config(self) -> None:
        async with self._follow_lock:
            config = self._hub.config
            if config is self._following:
                return
            tables, versions = config.scorers, registry.versions(config.scorers)
            if not self._hub.store.read_only:
                wanted = [
                    Sampling(name, versions[name], registry.share(name, tables), registry.finals_only(table))
                    for name, table in tables.items()
                ]
                await self._hub.store.write(score_queue.follow, wanted, self._changed_at)
            if self._following is None:
                self.runner.spends.update(await self._hub.store.read(load_spends))
            for task, item in list(self._running.items()):
                if tables.get(item.scorer) != self.runner.tables.get(item.scorer):
                    # Whatever is still wanted keeps its place in the queue, and starts again under the new settings.
                    task.cancel()
                    del self._running[task]
            self._following, self._versions, self._prices = config, versions, Prices(config.prices)
            await self.runner.use(tables)

    async def step(self) -> float:
        """Start what is due and store what has finished. Returns the seconds until it is worth doing again."""
        await self.follow_config()
        await self._start()
        if busy := bool(self._running):
            await asyncio.wait(self._running, timeout=GATHER_SECONDS)
        await self._store_finished()
        return 0 if busy else IDLE_SECONDS

    def _want(self, name: str, running: int) -> Want:
        match table := self.runner.tables[name]:
            case JudgeConfig():
                # Little more than the caps let through soon, or `POST /api/score` and live work would queue behind it.
                window = min(4 * table.concurrency, math.ceil(table.calls_per_minute / 30))
                used = self.runner.spends[name].today(self._hub.now()).used(table)
                return Want(name, window - running, past=used < PAST_BUDGET_SHARE)
            case CompositeConfig():
                return Want(name, WINDOW - running, past=True, after=registry.inputs(name, self.runner.tables))
            case CustomConfig():
                return Want(name, 32 * table.concurrency - running, past=True)
            case _:
                return Want(name, WINDOW - running, past=True)

    async def _start(self) -> None:
        async with self._follow_lock:
            running = {
                name: [item.ticket for item in self._running.values() if item.scorer == name] for name in self._versions
            }
            wants = [want for name in running if (want := self._want(name, len(running[name]))).room > 0]
            work = await self._hub.store.read(_fetch, wants, running, self._versions, self._hub.now()) if wants else []
            for item, material in work:
                self._running[asyncio.create_task(self._attempt(item, self._versions[item.scorer], material))] = item

    async def _attempt(self, item: QueueItem, version: str, material: Material) -> Finished:
        table = self.runner.tables[item.scorer]
        if isinstance(material, Mapping) and isinstance(table, CompositeConfig):
            return Finished(item, version, composite.combine(table, self.runner.tables, material))
        if not isinstance(material, Transcript):
            return Finished(item, version, Unscored("no_transcript"))
        result = await self.runner.score(item.scorer, material)
        failure = result.reason if isinstance(result, Unscored) and result.failed else None
        self.recent[item.scorer, version].append(failure)
        if failure:
            log.warning("score_failed", scorer=item.scorer, reason=failure)
        elif material.tool_calls and table.kind in registry.RULES and isinstance(result, Score) and result.value == 1:
            # A step counts only when it fails. Otherwise an arm could raise its mean just by calling more tools.
            return Finished(item, version, None)
        return Finished(item, version, result)

    async def _store_finished(self) -> None:
        done = [task for task in self._running if task.done()]
        spends = {name: copy(spend) for name, spend in self.runner.spends.items()}
        if done or spends != self._saved_spends:
            for task in done:
                del self._running[task]
            changed = spends if spends != self._saved_spends else None
            await self._hub.store.write(_save, [task.result() for task in done], changed, self._hub.now())
            self._saved_spends = spends

    async def close(self) -> None:
        """Unfinished work stays in the queue for the next start."""
        unfinished = [task for task in self._running if task.cancel()]
        for task in unfinished:
            del self._running[task]
        await asyncio.gather(*unfinished, return_exceptions=True)
        await self.runner.close()
        if not self._hub.store.read_only:
            await self._store_finished()
