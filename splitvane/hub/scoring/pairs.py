"""Replay and shadow as the hub holds them: the background work, the results for the report, and the routes."""

import asyncio
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, get_args

import msgspec
from aiohttp import web
from msgspec.structs import replace
from pydantic import Field

from splitvane.analysis.abtest.results import ExperimentResult
from splitvane.analysis.probes.pairs import PairedResult
from splitvane.clock import DAY
from splitvane.config.root import Config
from splitvane.errors import NotFoundError, UserError, choices
from splitvane.hub.api.web import Body, route
from splitvane.hub.context import Hub
from splitvane.hub.scoring.service import Scoring
from splitvane.plan import Experiment, PairSource
from splitvane.probes import comparisons, samples
from splitvane.probes.comparisons import BlindPair, Choice, Comparison
from splitvane.probes.replay import ReplayedPair
from splitvane.probes.samples import MAX_REQUESTS, ReplaySample
from splitvane.records import EVENTS
from splitvane.store import pairs
from splitvane.store.pairs import NewPair
from splitvane.transcript import pack

POLL_SECONDS = 1
REST_SECONDS_PER_1000_PAIRS = 1
WHICH_PAIRS = {
    "arm": "The challenger. By default, the first that has pairs.",
    "source": "`shadow` or `replay`. By default, the first that has pairs.",
}


class SampleBody(Body):
    experiment: dict[str, Any]
    """As the plan has it. It need not be in the hub's config."""
    size: int = Field(200, ge=1, le=MAX_REQUESTS)
    days: float | None = Field(None, gt=0)
    seed: int = 0
    first: list[str] = []
    """Exchanges to take before any others."""


class ReplayedBody(Body):
    pairs: list[dict[str, Any]]


class RatingBody(Body):
    id: str
    comparison: str
    rater: str = Field(min_length=1, max_length=100)
    choice: Choice | None
    """The better answer, or null to pass over the pair."""


class StoredCount(msgspec.Struct, frozen=True):
    stored: int


def _converted(given: object, shape: type[Any], name: str) -> Any:
    try:
        return msgspec.convert(given, shape)
    except msgspec.ValidationError as error:
        raise UserError(f"{name} cannot be read: {error}. Use the hub's own version of splitvane.") from None


class _Kept(NamedTuple):
    result: PairedResult
    stamp: int
    config: Config
    at: float

    def is_stale(self, stamp: int, config: Config, now: float) -> bool:
        rest_seconds = self.result.pairs // 1000 * REST_SECONDS_PER_1000_PAIRS
        return config is not self.config or (stamp != self.stamp and not self.at <= now < self.at + rest_seconds)


def _next_step(name: str, result: ExperimentResult) -> str:
    """The headline while nobody is enrolled."""
    found = [paired for arm in result.arms.values() for paired in (arm.shadow, arm.replay) if paired and paired.pairs]
    step = f"`splitvane ramp {name} 10%` starts the live test."
    if not found:
        step = f"`splitvane replay {name}` compares the arms on stored requests, and {step}"
    step = next((paired.summary for paired in found if paired.finding == "worse"), step)
    return f"Keep running: nobody is served a challenger yet. {step}"


class Pairing:
    def __init__(self, hub: Hub, scoring: Scoring) -> None:
        self._hub, self._scoring = hub, scoring
        self._results: dict[str, _Kept] = {}
        self._has_waiting = False

    async def run(self) -> None:
        """Work until cancelled. The caps are a job of their own, so that a slow judge cannot delay them."""
        await asyncio.gather(self._hub.repeat("shadow_caps", self.apply_caps), self._hub.repeat("pairs", self.score))

    async def apply_caps(self) -> float:
        hub = self._hub
        planned = {name: run.planned for name, run in hub.control.runs.items() if run.planned.shadow}
        days = await hub.store.read(comparisons.capped_days, planned, hub.now()) if planned else {}
        await hub.control.cap_shadows(days)
        return POLL_SECONDS

    async def score(self) -> float:
        hub = self._hub
        if not (self._has_waiting or any(run.planned.shadow for run in hub.control.runs.values())):
            return POLL_SECONDS
        scored = await comparisons.score_waiting(hub.store, hub.config, await self._scoring.runner(), hub.now())
        return 0 if scored == comparisons.SCORED_AT_ONCE else POLL_SECONDS

    def _comparisons(self, name: str) -> list[Comparison]:
        planned = self._hub.control.run_of(name).planned
        return [Comparison(planned, arm, source) for source in get_args(PairSource) for arm in planned.mirrored]

    async def refresh(self) -> None:
        """Work out again the results whose pairs have changed. One of very many pairs is left for a while."""
        hub, config, results = self._hub, self._hub.config, dict[str, _Kept]()
        stamps = await hub.store.read(pairs.stamps)
        self._has_waiting = any(waiting for _, waiting in stamps.values())
        for comparison in [each for name in hub.control.runs for each in self._comparisons(name)]:
            key = comparison.key
            if key in stamps or (comparison.source == "shadow" and comparison.experiment.shadow):
                (stamp, waiting), kept = stamps.get(key, (0, 0)), self._results.get(key)
                if kept is None or kept.is_stale(stamp, config, hub.now()):
                    kept = _Kept(await hub.store.read(comparisons.result, config, comparison), stamp, config, hub.now())
                results[key] = kept._replace(result=replace(kept.result, waiting=waiting))
        self._results = results

    def _shadow_notes(self, name: str, result: PairedResult) -> Iterator[str]:
        if name in self._hub.control.plan.capped_shadows:
            yield "The shadow has reached `shadow_usd_per_day` or `shadow_calls_per_day`, and goes on at midnight UTC."
        elif not result.pairs + result.waiting:
            for event in ("shadow_unsafe", "shadow_yielded"):
                if number := self._hub.report.events.get(event):
                    yield f"So far there were {number:,} {EVENTS[event]}."

    def attach(self, name: str, result: ExperimentResult) -> ExperimentResult:
        """Give each challenger its paired results. They never change the verdict."""
        arms = dict(result.arms)
        for each in self._comparisons(name):
            if each.key in self._results and each.arm.name in arms:
                found, arm = self._results[each.key].result, arms[each.arm.name]
                if each.source == "shadow":
                    found = replace(found, notes=(*found.notes, *self._shadow_notes(name, found)))
                arms[each.arm.name] = replace(arm, **{each.source: found})
        result = replace(result, arms=arms)
        if result.state == "running" and not result.traffic and not any(arm.users for arm in arms.values()):
            return replace(result, reason=_next_step(name, result))
        return result

    async def chosen(self, name: str, query: Mapping[str, str]) -> tuple[Comparison, PairedResult]:
        await self.refresh()
        known = self._comparisons(name)
        for key, values in (("arm", {each.arm.name for each in known}), ("source", set(get_args(PairSource)))):
            if query.get(key) and query[key] not in values:
                raise NotFoundError(f'{name} has no pairs with the {key} "{query[key]}". {choices(query[key], values)}')
        found = [
            (each, self._results[each.key].result)
            for each in known
            if each.key in self._results
            and (query.get("arm") or each.arm.name, query.get("source") or each.source) == (each.arm.name, each.source)
        ]
        if not found:
            raise NotFoundError(f"{name} has no such pairs yet. Run `splitvane replay {name}`, or set `shadow`.")
        return max(found, key=lambda each: each[1].pairs > 0)

    @route("GET /api/experiments/{name}/pairs/next", query=WHICH_PAIRS | {"rater": "Who is rating."})
    async def next_to_rate(self, name: str, request: web.Request) -> BlindPair | None:
        """A pair to rate, without its arms. Null when none is left."""
        comparison, store = (await self.chosen(name, request.query))[0], self._hub.store
        rater = request.query.get("rater", "").strip().casefold()
        return await store.read(comparisons.next_to_rate, store.secret, comparison, rater)

    @route("POST /api/pairs/ratings")
    async def _rate(self, body: RatingBody) -> StoredCount:
        """Store a person's blind choice between two answers."""
        store = self._hub.store
        side = comparisons.challenger_side(store.secret, body.id, body.comparison)
        value = None if body.choice is None else 0.0 if body.choice == "tie" else 1.0 if body.choice == side else -1.0
        if not await store.write(pairs.rate, body.id, body.comparison, body.rater.strip().casefold(), value):
            raise NotFoundError("There is no such pair. Its user may have been erased.")
        return StoredCount(1)

    @route("POST /api/replay/sample")
    async def _sample(self, hub: Hub, body: SampleBody) -> ReplaySample:
        """Draw stored requests that an experiment matches, for `splitvane replay`. They are not masked."""
        experiment = _converted(body.experiment, Experiment, "experiment")
        since = hub.now() - body.days * DAY if body.days else 0.0
        return await hub.store.read(samples.draw, hub.config, experiment, body.size, since, body.seed, body.first)

    @route("POST /api/replay/pairs")
    async def _store_replayed(self, hub: Hub, body: ReplayedBody) -> StoredCount:
        """Store the pairs that `splitvane replay` has made."""
        new = [
            NewPair(
                each.id, each.comparison, msgspec.json.encode(each.figures).decode(), each.texts and pack(each.texts)
            )
            for each in _converted(body.pairs, list[ReplayedPair], "pairs")
        ]
        return StoredCount(await hub.store.write(pairs.add_replayed, new))
