"""The pass: looks at every experiment, acts on its verdict, and replaces the hub's report."""

import asyncio
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass

import msgspec
from msgspec.structs import replace

from splitvane.analysis.abtest.comparison import decide
from splitvane.analysis.abtest.design import RunMemory
from splitvane.analysis.abtest.results import ExperimentResult
from splitvane.analysis.report import FeedbackCounts, Report, with_findings
from splitvane.clock import DAY, HOUR, utc
from splitvane.config.root import Config
from splitvane.errors import UserError
from splitvane.hub.alerting.daily_probes import Probing
from splitvane.hub.alerting.monitor import Monitor
from splitvane.hub.context import Hub, is_large
from splitvane.hub.control.runs import RunState
from splitvane.hub.ingest.service import Ingest
from splitvane.hub.reporting import archive
from splitvane.hub.reporting.counting import RunCounter
from splitvane.hub.reporting.notices import MONITOR_FAILING, RECENT, CountHistory, advance, notices, outdated, totals
from splitvane.hub.reporting.summaries import RunData, design_of
from splitvane.hub.scoring.pairs import Pairing
from splitvane.hub.scoring.service import Scoring
from splitvane.records import EVENTS
from splitvane.store import feedback_join, history, state, traffic
from splitvane.store.database import Connection
from splitvane.waiting import at_most

CORE_SHARE = 0.03
VERDICT_SECONDS = 9
"""In a large store, passes are spaced out to take that share of a core, but so that a vote counts within this time."""
SAVE_SECONDS = 300
"""In a large store, how often the report and results that decide nothing new are saved."""
FRESH_SECONDS = 10
"""In a large store, how long a reader waits for a fresh report. Only a recount or a rewrite takes so long."""
LOOK_SECONDS = HOUR
LOOK_GROWTH = 1.2
"""The goal's curve gains a point each hour, and whenever the users have grown by this factor."""


@dataclass
class _Run:
    """What is carried from one pass over a run to the next."""

    memory: RunMemory
    saved: ExperimentResult | None = None
    saved_at: float = 0.0
    saved_under: object = None
    """The rules and the state under which it was last saved."""
    reason: str = ""
    """As the last pass gave it, before a pause or a close reworded it."""
    plotted_at: float = 0.0
    plotted_users: int = 0


class Reporter:
    def __init__(
        self, hub: Hub, ingest: Ingest, scoring: Scoring, probing: Probing, pairing: Pairing, monitor: Monitor
    ) -> None:
        self._hub, self._ingest = hub, ingest
        self._scoring, self._probing, self._monitor = scoring, probing, monitor
        self._pairing = pairing
        self._runs: dict[str, _Run] = {}
        self._counter = RunCounter(hub.store)
        self._last_took = self._report_saved_at = 0.0
        self._passing, self._plan_changed = asyncio.Lock(), asyncio.Event()
        hub.control.listeners.append(self._follow_plan)

    async def run(self) -> None:
        await self._hub.repeat("report", self._step, retry_seconds=5)

    async def _step(self) -> float:
        self._plan_changed.clear()
        began = time.monotonic()
        if is_large(self._hub.report):
            await self._ingest.catch_up()
        await self.look()
        # One slow pass, such as a recount, says nothing of the next.
        took, self._last_took = min(spent := time.monotonic() - began, self._last_took), spent
        # A vote that just misses a pass waits for it to end, for the rest and for the next pass.
        saving_seconds = min(took / CORE_SHARE, VERDICT_SECONDS - spent - took) if is_large(self._hub.report) else 0
        rest_seconds = max(self._hub.config.monitor.interval_seconds - took, took / 2, saving_seconds)
        await at_most(rest_seconds, self._plan_changed.wait())
        return 0

    async def latest(self, *, fresh: bool = False) -> Report:
        hub = self._hub
        if hub.report.revision is None:
            await self._recall()
        if hub.report.revision is None or fresh:
            try:
                async with asyncio.timeout(FRESH_SECONDS if is_large(hub.report) else None):
                    await asyncio.shield(self._catch_up_and_look())
            except TimeoutError:
                return replace(hub.report, notices=(*hub.report.notices, outdated(hub.report)))
        return hub.report

    async def _catch_up_and_look(self) -> None:
        await self._ingest.catch_up()
        await self.look()

    async def _recall(self) -> None:
        """After a restart on a large store, show the last report until the first pass ends."""
        hub = self._hub
        # A report of another version is not worth a migration.
        with suppress(msgspec.ValidationError):
            last = await hub.store.read(state.load, "report", Report, Report())
            if is_large(last) and hub.report.revision is None:
                hub.report = replace(last, experiments=self._as_planned(last.experiments))

    async def look(self) -> None:
        hub = self._hub
        async with self._passing:
            now, config, run_states = hub.now(), hub.config, hub.control.runs
            if not hub.store.read_only:
                await hub.store.write(feedback_join.follow, config.feedback_metrics)
            final = await hub.store.read(archive.final_results, config, run_states, now)
            counted = {name: each for name, each in run_states.items() if name not in final}
            data = await self._counter.run_data(config, counted, now)
            await self._pairing.refresh()
            results = {name: await self._look_at(config, each, data[name], now) for name, each in counted.items()}
            self._runs = {each.planned.run: self._runs[each.planned.run] for each in counted.values()}
            if not hub.store.read_only:
                for name, result in results.items():
                    await self._act(config, name, result)
            counters = await hub.store.read(state.counters)
            report = Report(
                experiments=self._as_planned(results | final),
                scorers=await self._scoring.status(),
                probes=await self._probing.status(),
                feedback=FeedbackCounts(*await hub.store.read(feedback_join.counts)),
                exchanges=await hub.store.read(traffic.exchange_count),
                events={event: counters.get(event, 0) for event in EVENTS},
                revision=hub.control.plan.revision,
                generated_at=utc(now),
            )
            seen = {each.planned.run: data[name].requests_seen for name, each in counted.items()}
            recent = await hub.store.read(traffic.recent, report.exchanges, RECENT)
            last_day = await self._last_day(totals(report), now)
            report = replace(report, notices=notices(report, seen, recent, last_day, config, hub.control.problem))
            try:
                report = await self._monitor.review(report)
            except Exception:
                # Verdicts go on when the detector fails, and the stale time tells of the failure.
                hub.note_failure("report")
                last, told = hub.report, (*report.notices, MONITOR_FAILING)
                report = replace(
                    report, alerts=last.alerts, series=last.series, notices=told, generated_at=last.generated_at
                )
            hub.report = replace(
                report, experiments=self._as_planned(report.experiments), revision=hub.control.plan.revision
            )
            if is_large(report) and not hub.store.read_only and abs(now - self._report_saved_at) >= SAVE_SECONDS:
                self._report_saved_at = now
                await hub.store.write(state.save, "report", with_findings(report, {}))

    async def _last_day(self, counts: dict[str, int], now: float) -> Mapping[str, int]:
        store = self._hub.store
        saved = await store.read(state.load, "notice_counts", CountHistory, {})
        # An upgraded store cannot say when its totals grew.
        is_undated = not saved and any(run.started_at < now - DAY for run in await store.read(history.runs))
        kept, last_day = advance({0: counts} if is_undated else saved, counts, now)
        if kept != saved and not store.read_only:
            await store.write(state.save, "notice_counts", kept)
        return last_day

    async def _look_at(self, config: Config, run_state: RunState, data: RunData, now: float) -> ExperimentResult:
        store, key = self._hub.store, run_state.planned.run
        if key not in self._runs:
            self._runs[key] = _Run(await store.read(state.load, f"memory/{key}", RunMemory, RunMemory()))
        run = self._runs[key]
        result, memory = _decide(config, run_state, data, run.memory, now)
        if config is self._hub.config:
            # Saved with the run, replay and shadow results outlive the experiment's place in the config.
            result = self._pairing.attach(run_state.planned.name, result)
        is_same_verdict = run.saved is not None and run.saved.verdict == result.verdict
        can_wait = is_same_verdict and is_large(self._hub.report) and abs(now - run.saved_at) < SAVE_SECONDS
        has_news = (not can_wait or run_state.closed_at) and result.arms != (run.saved and run.saved.arms)
        rules = archive.rules_of(config, run_state.planned.name)
        if not store.read_only and (memory != run.memory or has_news or run.saved_under != (rules, run_state)):
            looks = _new_looks(run, result, min(now, run_state.closed_at or now))
            new_memory = None if memory == run.memory else memory
            await store.write(_save, replace(result, **_state_of(run_state)), rules, new_memory, looks)
            run.saved, run.saved_at, run.saved_under = result, now, (rules, run_state)
        run.memory, run.reason = memory, result.reason
        return result

    async def _act(self, config: Config, name: str, result: ExperimentResult) -> None:
        control, table = self._hub.control, config.experiments[name]
        # An operator may have got there first, or changed the terms of the verdict during this pass.
        if control.config is not config or control.runs[name].state != "running":
            return
        # A new run refuses it, and `Control.save` tries again what could not be stored.
        with suppress(UserError):
            if table.auto_promote and result.verdict == "ship" and result.winner:
                await control.act(name, "promote", "splitvane", arm=result.winner, reason=result.reason, run=result.run)
            elif table.auto_rollback and result.harmful:
                reason = result.arms[result.harmful[0]].reason
                await control.act(name, "rollback", "splitvane", reason=reason, run=result.run)

    def _as_planned(self, results: Mapping[str, ExperimentResult]) -> dict[str, ExperimentResult]:
        """The results under the plan as it is now. A run that has not been looked at yet has no data."""
        hub, current = self._hub, {}
        for name, run_state in hub.control.runs.items():
            result = results.get(name)
            if result is None or result.run != run_state.planned.run:
                result, _ = _decide(hub.config, run_state, RunData(), RunMemory(), hub.now())
            elif (run := self._runs.get(result.run)) and run.reason:
                result = replace(result, reason=run.reason)
            current[name] = self._pairing.attach(name, _with_state(result, run_state))
        return current

    def _follow_plan(self) -> None:
        hub = self._hub
        if hub.report.revision is not None:
            experiments = self._as_planned(hub.report.experiments)
            hub.report = replace(hub.report, experiments=experiments, revision=hub.control.plan.revision)
        self._plan_changed.set()


def _decide(
    config: Config, run_state: RunState, data: RunData, memory: RunMemory, now: float
) -> tuple[ExperimentResult, RunMemory]:
    now = min(now, run_state.closed_at or now)
    result, memory = decide(design_of(config, run_state, data, now), data.arms, memory, now)
    return replace(result, run=run_state.planned.run, outside=data.outside), memory


def _state_of(run_state: RunState) -> dict[str, object]:
    planned, closed_at = run_state.planned, run_state.closed_at
    is_decided = run_state.state in ("rolled_back", "promoted")
    return {
        "state": run_state.state,
        "started_at": utc(run_state.started_at),
        "closed_at": None if closed_at is None else utc(closed_at),
        "decided_at": utc(max(run_state.acted_at, closed_at)) if closed_at and is_decided else None,
        "traffic": planned.traffic,
        "serving": planned.held,
    }


def _with_state(result: ExperimentResult, run_state: RunState) -> ExperimentResult:
    result, planned = replace(result, **_state_of(run_state)), run_state.planned
    if result.closed_at:
        return archive.as_closed(result)
    if planned.held and result.verdict == "keep_running":
        reason = (
            f"There is no verdict, and everyone gets {planned.held} because the experiment is paused; "
            f"`splitvane resume {planned.name}` splits traffic again."
        )
        return replace(result, reason=reason, expected_at=None)
    return result


def _new_looks(run: _Run, result: ExperimentResult, now: float) -> list[history.Look]:
    users = sum(arm.users for arm in result.arms.values())
    decided = run.saved is not None and run.saved.verdict != result.verdict
    if not decided and now < run.plotted_at + LOOK_SECONDS and users < run.plotted_users * LOOK_GROWTH:
        return []
    goals = {name: arm.metrics[result.goal] for name, arm in result.arms.items()}
    looks = [
        history.Look(name, now, users, goal.difference, *goal.interval)
        for name, goal in goals.items()
        if goal.difference is not None and goal.interval
    ]
    if looks:
        run.plotted_at, run.plotted_users = now, users
    return looks


def _save(
    db: Connection, result: ExperimentResult, rules: str, memory: RunMemory | None, looks: list[history.Look]
) -> None:
    if memory is not None:
        state.save(db, f"memory/{result.run}", memory)
    archive.save(db, result, rules)
    history.add_looks(db, result.run, looks)
