"""Searches conversations, for the API and the dashboard, and keeps their searchable copies up to date."""

import asyncio
import time
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from urllib.parse import urlencode

import msgspec
from aiohttp import web

from splitvane.analysis.metrics import DERIVED, Metric
from splitvane.errors import UserError
from splitvane.hub.api.web import route
from splitvane.hub.context import Hub
from splitvane.hub.reporting.summaries import metric_of
from splitvane.protocols.values import identifier
from splitvane.store import answers, search_filters, search_index
from splitvane.store.answers import AnswerFilter, ListedAnswer

POLL_SECONDS = 10
CORE_SHARE = 0.03
"""What copying may take while nobody searches. A search has all that is waiting copied at full speed."""
CATCH_UP_SECONDS = 3
"""How long a search waits for copies that are not made yet."""

PARAMETERS = {
    "q": "Words or a quoted phrase in a question, answer or comment; or a user, task, exchange, response or trace id.",
    "user": "One user.",
    "task": "One task.",
    "arm": "As EXPERIMENT=ARM.",
    "run": "One run of an experiment.",
    "segment": "One segment.",
    "since": "From this time, in ISO 8601 or in seconds since the epoch. The default zone is UTC.",
    "until": "Before this time.",
    "metric": "Only those with a value of this metric, worst first.",
    "outcome": "good or bad, of the metric or else of any feedback; or comment.",
    "below": "A score under this level, from 0 to 1.",
    "finding": "any, hard, soft or unverified.",
    "text": "kept, or any to include exchanges whose text was not kept.",
    "order": "newest, in place of worst first.",
    "count": "all, to count every match of a common word.",
}
_VOTES = {"up": "good", "down": "bad"}


class SearchResult(msgspec.Struct):
    exchanges: list[ListedAnswer]
    total: int
    """On all pages."""
    users: int
    without_text: int
    """How many more `text=any` would list."""
    is_exact: bool
    """False for a common word in a large store. The counts are then of recent exchanges, and there may be more."""
    unsearched: int
    """Exchanges and comments whose text cannot be searched yet. Ask again shortly."""
    next: str | None
    """The query string of the next page."""


def read_selection(query: Mapping[str, str]) -> AnswerFilter:
    """Blank and unknown parameters are ignored: a form sends the first kind, and a link may gain the second."""
    given: dict[str, object] = {key: text for key, value in query.items() if (text := value.replace("\0", " ").strip())}
    if scorer := given.get("scorer"):
        given.setdefault("metric", scorer)
    if vote := given.get("vote"):
        if vote not in (*_VOTES, "comment"):
            raise UserError(f'vote is "{vote}". Give up, down or comment.')
        given |= {"metric": "thumbs", "outcome": _VOTES[vote]} if vote in _VOTES else {"outcome": vote}
    if given.get("metric") in DERIVED:
        # These describe users, and no conversation has a value.
        del given["metric"]
    given |= {name: identifier(given[name]) for name in ("user", "task") if name in given}
    given |= {name: _seconds(name, str(given[name])) for name in ("since", "until") if name in given}
    try:
        return msgspec.convert(given, AnswerFilter, strict=False)
    except msgspec.ValidationError as error:
        raise UserError(f"The address holds a filter that cannot be read: {error}. Correct or remove it.") from None


def _seconds(name: str, text: str) -> float:
    with suppress(ValueError, OverflowError, OSError):
        return datetime.fromtimestamp(float(text), UTC).timestamp()
    with suppress(ValueError, OverflowError):
        given = datetime.fromisoformat(text)
        return given.replace(tzinfo=given.tzinfo or UTC).astimezone(UTC).timestamp()
    raise UserError(f'{name} is "{text}", which is not a time. Write it as 2026-03-14 or 2026-03-14T09:30.')


class Search:
    def __init__(self, hub: Hub) -> None:
        self._hub = hub
        self._copying: asyncio.Task[None] | None = None

    async def run(self) -> None:
        try:
            await self._hub.repeat("search", self._keep_up, POLL_SECONDS)
        finally:
            if self._copying:
                self._copying.cancel()

    async def _keep_up(self) -> float:
        store, began = self._hub.store, time.monotonic()
        is_catching_up = self._copying and not self._copying.done()
        # A search copies the last few itself. Small batches would cost more for each exchange.
        if not is_catching_up and await store.read(search_index.backlog) >= search_index.BATCH_ROWS:
            if batch := await store.read(search_index.next_batch):
                await store.write(search_index.add, batch)
            await store.write(search_filters.add_next)
        return min(max(POLL_SECONDS, (time.monotonic() - began) / CORE_SHARE), 6 * POLL_SECONDS)

    def _catching_up(self) -> asyncio.Task[None]:
        if self._copying is None or self._copying.done():
            self._copying = asyncio.create_task(self.catch_up())
        return self._copying

    async def catch_up(self) -> None:
        """Copy all that is waiting now."""
        store, target = self._hub.store, await self._hub.store.read(search_index.newest)
        try:
            while batch := await store.read(search_index.next_batch):
                await store.write(search_index.add, batch)
                if batch.end.revision >= target.revision and batch.end.arrival >= target.arrival:
                    break
            while await store.write(search_filters.add_next):
                pass
        except Exception:
            # What has been copied can still be searched, as on a full disk.
            self._hub.note_failure("search")

    async def _unsearched(self) -> int:
        """Wait a little for the copies of all that is stored, and return how many are still lacking."""
        store = self._hub.store
        if not await store.read(search_index.backlog):
            return 0
        target = await store.read(search_index.newest)
        if not store.read_only:
            await asyncio.wait([self._catching_up()], timeout=CATCH_UP_SECONDS)
        return await store.read(search_index.backlog, target)

    @property
    def versions(self) -> dict[str, str]:
        return {name: scorer.version for name, scorer in self._hub.report.scorers.items()}

    async def metrics(self, *others: str | None) -> dict[str, Metric]:
        """The definitions of all feedback, and of these other metrics."""
        config, is_rate = self._hub.config, await self._hub.store.read(answers.in_unit_interval)
        names = filter(None, (*config.feedback_metrics, *is_rate, *others))
        return {name: metric_of(config, name, is_rate.get(name, True)) for name in names}

    async def find(self, selection: AnswerFilter, metrics: Mapping[str, Metric]) -> SearchResult:
        unsearched = await self._unsearched() if selection.q else 0
        page = await self._hub.store.read(answers.page, selection, self.versions, metrics)
        following = urlencode(msgspec.to_builtins(page.next)) if page.next else None
        counts = page.total, page.users, page.without_text
        return SearchResult(page.answers, *counts, page.is_exact, unsearched, following)

    @route("GET /api/exchanges", query=PARAMETERS)
    async def _exchanges(self, request: web.Request) -> SearchResult:
        """Search exchanges by text, id, time, arm, feedback and scores, 25 to a page."""
        selection = read_selection(request.query)
        return await self.find(selection, await self.metrics(selection.metric))
