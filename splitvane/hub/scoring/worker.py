"""Moves work from the queue to the scorers, and their results to the store.

Each scorer has a window of its own, in exchanges and in bytes, so that a slow or failing one holds up no other.
"""

import asyncio
import math
from collections import Counter, defaultdict, deque
from collections.abc import Mapping, Sequence
from copy import copy
from functools import cache
from typing import NamedTuple

import structlog
from msgspec.structs import replace

from splitvane.config.root import Config
from splitvane.config.scorers import CompositeConfig, CustomConfig, JudgeConfig
from splitvane.hub.context import Hub
from splitvane.hub.scoring import results
from splitvane.hub.scoring.results import Finished
from splitvane.pricing import Prices
from splitvane.records import Exchange
from splitvane.scorers import registry
from splitvane.scorers.contract import MAX_TRANSCRIPT_BYTES, TOO_LARGE, Score, ScoreResult, Unscored
from splitvane.scorers.judge.budget import Spend
from splitvane.scorers.runner import ScorerRunner
from splitvane.store import score_queue, scoring_history, state
from splitvane.store.database import Connection
from splitvane.store.score_queue import QueueItem, Sampling, Want
from splitvane.store.scoring_history import Loaded
from splitvane.transcript import Transcript

log = structlog.get_logger()

IDLE_SECONDS = 0.5
GATHER_SECONDS = 0.25
WINDOW = 256
BYTES_PER_SCORER = 8 * 2**20
"""A scorer takes more work only while it holds less than this, and takes about this much at most."""
RECENT_ATTEMPTS = 20
PAST_BUDGET_SHARE = 0.5
"""Rescoring stops for the day once this share of a judge's budget is gone, and leaves the rest to live traffic."""
SPEND_KEY = "judge_spend"
FAILING_KEY = "failing_scorers"


class _Work(NamedTuple):
    item: QueueItem
    loaded: Loaded
    dimensions: Mapping[str, ScoreResult] | None = None
    """A composite works on these, and needs no transcript."""


class _Saved(NamedTuple):
    """What must outlive a restart, by scorer."""

    spends: dict[str, Spend]
    failing: dict[str, str]


def _fetch(
    db: Connection, wants: Sequence[Want], running: Mapping[str, list[int]], tables: registry.Tables, now: float
) -> list[_Work]:
    @cache  # Scorers that keep pace with each other want the same exchanges.
    def load(*exchange_ids: str) -> dict[str, Loaded]:
        return scoring_history.load(db, exchange_ids, BYTES_PER_SCORER, MAX_TRANSCRIPT_BYTES)

    due, work = score_queue.due(db, now), list[_Work]()
    for want in wants:
        items = score_queue.take(db, want, running[want.scorer], now) if want.scorer in due else []
        if not (ids := [item.exchange_id for item in items]):
            continue
        if want.after:
            dimensions = results.stored(db, ids, registry.versions(tables))
            work += (_Work(item, Loaded(0, Transcript()), dimensions[item.exchange_id]) for item in items)
        else:
            loaded = _with_resends(db, load(*ids)) if tables[want.scorer].kind == "signals" else load(*ids)
            work += (_Work(item, loaded[item.exchange_id]) for item in items if item.exchange_id in loaded)
    return work


def _with_resends(db: Connection, loaded: dict[str, Loaded]) -> dict[str, Loaded]:
    found = {key: each.transcript for key, each in loaded.items() if each.transcript}
    resent = scoring_history.resent(db, found, BYTES_PER_SCORER, MAX_TRANSCRIPT_BYTES)
    return loaded | {key: loaded[key]._replace(transcript=replace(found[key], resent=resent[key])) for key in resent}


def _load_saved(db: Connection) -> _Saved:
    return _Saved(state.load(db, SPEND_KEY, dict[str, Spend], {}), state.load(db, FAILING_KEY, dict[str, str], {}))


def _save(db: Connection, finished: Sequence[Finished], changed: _Saved | None, now: float) -> None:
    results.settle(db, finished, now)
    if changed:
        state.save(db, SPEND_KEY, changed.spends)
        state.save(db, FAILING_KEY, changed.failing)


class ScoringWorker:
    def __init__(self, hub: Hub) -> None:
        self._hub = hub
        self._prices = Prices(hub.config.prices)
        self.runner = ScorerRunner(hub.config.scorers, self.price, hub.now)
        self._recent = defaultdict[str, deque[str | None]](lambda: deque(maxlen=RECENT_ATTEMPTS))
        """By scorer: why each of its latest answers failed, and None for those that were scored."""
        self._following: Config | None = None
        self._follow_lock = asyncio.Lock()
        self._versions: dict[str, str] = {}
        self._changed_at = hub.now()
        self._running: dict[asyncio.Task[Finished], _Work] = {}
        self._saved = _Saved({}, {})
        hub.control.listeners.append(self._note_change)

    def _note_change(self) -> None:
        self._changed_at = self._hub.now()

    def price(self, exchange: Exchange) -> float | None:
        return self._prices(exchange)

    def failing(self, name: str) -> str | None:
        """The commonest reason, if most of the scorer's latest answers failed."""
        counts = Counter(self._recent[name])
        passed = counts.pop(None, 0)
        return counts.most_common(1)[0][0] if counts.total() > passed else None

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
                self._saved = await self._hub.store.read(_load_saved)
                self.runner.spends.update({name: copy(spend) for name, spend in self._saved.spends.items()})
            # A failure stands across a restart or a new config, until the scorer's next success.
            self._recent.clear()
            for name in self._saved.failing.keys() & tables.keys():
                self._recent[name].append(self._saved.failing[name])
            for task, work in list(self._running.items()):
                if tables.get(work.item.scorer) != self.runner.tables.get(work.item.scorer):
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
            running, held = {name: list[int]() for name in self._versions}, Counter[str]()
            for item, loaded, _ in self._running.values():
                running[item.scorer].append(item.ticket)
                held[item.scorer] += loaded.size
            wants = [self._want(name, len(running[name])) for name in running if held[name] < BYTES_PER_SCORER]
            if wants := [want for want in wants if want.room > 0]:
                for work in await self._hub.store.read(_fetch, wants, running, self.runner.tables, self._hub.now()):
                    self._running[asyncio.create_task(self._score(work))] = work

    async def _score(self, work: _Work) -> Finished:
        item, (size, transcript), dimensions = work
        kind, version = self.runner.tables[item.scorer].kind, self._versions[item.scorer]
        if transcript is None:
            return Finished(item, version, TOO_LARGE if size else Unscored("no_transcript"))
        result = await self.runner.score(item.scorer, transcript, retry=True, dimensions=dimensions)
        if isinstance(result, Unscored) and result.failed:
            if dimensions is None:
                self._recent[item.scorer].append(result.reason)
                log.warning("score_failed", scorer=item.scorer, reason=result.reason)
        elif isinstance(result, Score) or kind != "judge":  # A rubric that does not apply tells nothing of its judge.
            self._recent[item.scorer].append(None)
        if transcript.tool_calls and kind in registry.RULES and isinstance(result, Score) and result.value == 1:
            # A step counts only when it fails. Otherwise an arm could raise its mean just by calling more tools.
            return Finished(item, version, None)
        return Finished(item, version, result)

    async def _store_finished(self) -> None:
        done = [task for task in self._running if task.done()]
        spends = {name: copy(spend) for name, spend in self.runner.spends.items()}
        latest = _Saved(spends, {name: reason for name in self._versions if (reason := self.failing(name))})
        if done or latest != self._saved:
            for task in done:
                del self._running[task]
            changed = latest if latest != self._saved else None
            await self._hub.store.write(_save, [task.result() for task in done], changed, self._hub.now())
            self._saved = latest

    async def close(self) -> None:
        """Unfinished work stays in the queue for the next start."""
        unfinished = [task for task in self._running if task.cancel()]
        for task in unfinished:
            del self._running[task]
        await asyncio.gather(*unfinished, return_exceptions=True)
        await self.runner.close()
        if not self._hub.store.read_only:
            await self._store_finished()
