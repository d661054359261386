"""Scoring as the hub holds it: the background work, its status and its routes."""

import asyncio
from contextlib import aclosing

import msgspec
from aiohttp import web
from pydantic import Field

from splitvane.analysis.report import ScorerStatus
from splitvane.bus.redis_client import redis_client
from splitvane.clock import DAY
from splitvane.config.base import Positive
from splitvane.errors import BusyError, NotFoundError, UserError, choices
from splitvane.hub.api.web import Body, route
from splitvane.hub.context import Hub
from splitvane.hub.scoring import rescore
from splitvane.hub.scoring.submissions import ScoredSubmission, Submission, scored
from splitvane.hub.scoring.worker import ScoringWorker
from splitvane.scorers import registry
from splitvane.scorers.remote import RemoteScorers
from splitvane.scorers.runner import ScorerRunner
from splitvane.store import score_queue, scores
from splitvane.store.score_queue import ScoringBacklog

MAX_REQUESTS = 256
MAX_REQUEST_BYTES = 32 * 2**20

_CAUSES = {
    "over_budget": "Its budget for today is spent. Lower `sample`, or raise `usd_per_day` and `calls_per_day`.",
    "judge_unreachable": "Its server cannot be reached. Check `base_url`.",
    "judge_timeout": "Its server does not answer in time. Raise `timeout_seconds`, or lower `concurrency`.",
    "judge_filtered": "Its server's content filter blocks most answers. Use a deployment that only annotates them.",
    "judge_context_exceeded": "Conversations are too long for its model. Lower `max_context_chars`.",
    "judge_http_401": "Its server refuses the key. Check `api_key_env`, and that the hub has that variable.",
    "judge_http_404": "Its server answers 404. Check `model`, and `base_url`, which usually ends in /v1.",
    "judge_http_429": "Its server limits the rate. Lower `calls_per_minute`, or check the account's quota.",
}


class ScoreRequest(Submission, Body):
    """An answer to score now. Nothing of it is stored."""

    scorer: str
    """A configured scorer, or `provenance`, `safety` or `signals`."""


class RescoreRequest(Body):
    scorer: str
    days: Positive | None = None
    """How far back to go. By default, to the oldest stored transcript."""
    confirm: bool = Field(False, strict=True)
    """Queue the work. Otherwise only its cost is estimated."""


class Rescoring(msgspec.Struct, frozen=True):
    queued: bool
    costs: list[rescore.Cost]
    """For the scorer, and for the dimensions of a composite."""


def _explained(reason: str | None) -> str | None:
    return reason and _CAUSES.get(
        reason, f"Most attempts end in {reason}. Run `splitvane score` on an answer to see why."
    )


class Scoring:
    def __init__(self, hub: Hub) -> None:
        self._hub, self._worker = hub, ScoringWorker(hub)
        self._request_sizes: list[int] = []
        """Of the answers that `/api/score` is working on."""
        self._results = scores.ResultCounts()

    async def run(self) -> None:
        """Work until cancelled."""
        try:
            async with asyncio.TaskGroup() as tasks:
                if self._hub.config.redis:
                    tasks.create_task(self._use_scorer_nodes())
                await self._hub.repeat("scoring", self._worker.step)
        finally:
            await self.close()

    async def _use_scorer_nodes(self) -> None:
        async with aclosing(redis_client(self._hub.config)) as redis:
            self._worker.runner.remote = RemoteScorers(redis)
            await self._worker.runner.remote.run()

    async def drain(self) -> None:
        """In place of `run`: do all the work that is due now."""
        while not await self._worker.step():
            pass

    async def close(self) -> None:
        await self._worker.close()

    async def runner(self) -> ScorerRunner:
        """The one that scores live answers, so that other work counts against the same budgets."""
        await self._worker.follow_config()
        return self._worker.runner

    async def status(self) -> dict[str, ScorerStatus]:
        await self._worker.follow_config()
        store, tables, now = self._hub.store, self._hub.config.scorers, self._hub.now()
        versions = registry.versions(tables)
        self._results = await store.read(scores.count_results, self._results)
        backlogs, statuses = await store.read(score_queue.backlogs), {}
        for name, table in tables.items():
            counts, backlog = self._results.of(name, versions[name]), backlogs.get(name, ScoringBacklog())
            spend = self._worker.runner.spends[name].today(now) if table.kind == "judge" else None
            statuses[name] = ScorerStatus(
                kind=table.kind,
                version=versions[name],
                scored=counts.get(None, 0),
                unscored={reason: count for reason, count in counts.items() if reason},
                waiting=backlog.waiting,
                lag_seconds=max(0.0, now - (backlog.oldest_live_at or now)),
                failing=_explained(self._worker.failing(name)),
                spent_today_usd=spend.usd if spend and (spend.priced_calls or not spend.calls) else None,
                nodes=remote.nodes((name, versions[name])) if (remote := self._worker.runner.remote) else 0,
            )
        return statuses

    @route("POST /api/score")
    async def _score(self, body: ScoreRequest, request: web.Request) -> ScoredSubmission:
        """Score one answer now, for an agent's own check-and-retry loop."""
        sizes = self._request_sizes
        if len(sizes) >= MAX_REQUESTS or sum(sizes) >= MAX_REQUEST_BYTES:
            raise BusyError(f"{len(sizes)} answers are being scored already. Try again shortly.")
        sizes.append(size := request.content.total_bytes)
        try:
            await self._worker.follow_config()
            transcript = await asyncio.to_thread(body.transcript)
            return scored(body.id, await self._worker.runner.score(body.scorer, transcript))
        finally:
            sizes.remove(size)

    @route("POST /api/rescore")
    async def _rescore(self, body: RescoreRequest) -> Rescoring:
        """Estimate, and with `confirm` start, the scoring of stored transcripts by a scorer's current version."""
        await self._worker.follow_config()
        store, tables, now = self._hub.store, self._hub.config.scorers, self._hub.now()
        if body.scorer not in tables:
            raise NotFoundError(f'The config has no scorer "{body.scorer}". {choices(body.scorer, tables)}')
        if not registry.share(body.scorer, tables):
            raise UserError(f"scorers.{body.scorer}.sample is 0, so there is nothing to score. Raise it.")
        names = list(dict.fromkeys([*registry.inputs(body.scorer, tables), body.scorer]))
        since = now - body.days * DAY if body.days else 0.0
        costs = [await store.read(rescore.estimate, name, tables, since, self._worker.price, now) for name in names]
        if body.confirm:
            await store.write(score_queue.add_stored, names, since)
        return Rescoring(body.confirm, costs)
