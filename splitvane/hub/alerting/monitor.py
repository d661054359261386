"""Raises and resolves the alerts, at the end of each reporting pass."""

import asyncio
from collections.abc import Mapping, Sequence
from datetime import datetime

from aiohttp import web
from msgspec.structs import replace

from splitvane.analysis.degradation import incidents
from splitvane.analysis.degradation.alerts import Alert
from splitvane.analysis.degradation.monitor import DriftState
from splitvane.analysis.report import Report
from splitvane.clock import utc
from splitvane.hub.alerting import acceptance, conditions
from splitvane.hub.alerting.acceptance import Accepted, AcceptRequest
from splitvane.hub.alerting.alert_store import AlertStore
from splitvane.hub.alerting.conditions import AlertInputs, Losses
from splitvane.hub.alerting.context import described
from splitvane.hub.alerting.drift import REFRESH_SECONDS, DriftMonitor, MonitorInputs
from splitvane.hub.alerting.paced_read import PacedRead
from splitvane.hub.alerting.webhooks import Webhooks
from splitvane.hub.api.web import actor, route
from splitvane.hub.context import Hub, is_large
from splitvane.hub.explaining.service import Explainer
from splitvane.store import alerts, history, state
from splitvane.store.alerts import Acceptance
from splitvane.store.database import Connection
from splitvane.store.traffic_gaps import AbandonedCalls, TrafficGap, abandoned_calls, traffic_gap

CATCH_UP_SECONDS = 120
"""After a start, the journals may still hold the records that would end a silence."""


class Monitor:
    def __init__(self, hub: Hub, drift: DriftMonitor, explainer: Explainer) -> None:
        self._hub, self._started_at, self._lock = hub, hub.now(), asyncio.Lock()
        self.webhooks = Webhooks(hub, explainer.top_finding)
        self._drift, self._explainer, self._alert_store = drift, explainer, AlertStore(hub, self.webhooks)
        self._last_pass: datetime | None = None
        self._drift_read = PacedRead[DriftState](hub.store)
        self._traffic_read = PacedRead[tuple[dict[str | None, TrafficGap], AbandonedCalls]](hub.store)

    async def run(self) -> None:
        """Work until cancelled."""
        await self.webhooks.run()

    async def review(self, report: Report, *, fresh: bool = False) -> Report:
        """The report with its alerts, and the state of each monitored series."""
        async with self._lock:
            report = await self._review(report, fresh=fresh or self._hub.store.read_only or not is_large(report))
        report = await self._explainer.annotate(report)
        if self._hub.store.read_only:
            # A command that reads the store sends nothing, and its environment is not the hub's.
            return report
        return replace(report, notices=(*report.notices, *await self.webhooks.notices()))

    @route("POST /api/accept")
    async def accept(self, request: web.Request, body: AcceptRequest) -> Accepted:
        """Take today's level as the new normal, which resolves its degradation alerts."""
        hub = self._hub
        async with self._lock:
            were_open = {alert.id for alert in hub.report.alerts if not alert.resolved_at}
            names = await acceptance.accept(hub, body.metrics, actor(request))
            if hub.report.generated_at:
                after = await self._review(hub.report, fresh=True)
                hub.report = replace(hub.report, alerts=after.alerts, series=after.series)
        return Accepted(names, sum(alert.id in were_open for alert in hub.report.alerts if alert.resolved_at))

    async def _review(self, report: Report, *, fresh: bool) -> Report:
        """Unless it must be `fresh`, it goes by the latest that the slow reads have found."""
        hub, now, replicas = self._hub, self._hub.now(), list(self._hub.replicas.values())
        known, accepted = await self._alert_store.known(), await hub.store.read(alerts.acceptances)
        inputs = MonitorInputs(
            config=hub.config,
            plan=hub.control.plan,
            scorer_versions={name: scorer.version for name, scorer in report.scorers.items()},
            acceptances=accepted,
            backlog_seconds=max((each.oldest_waiting_seconds for each in replicas), default=0.0),
        )
        watched = self._may_be_silent(known, now)

        def read_traffic(db: Connection) -> tuple[dict[str | None, TrafficGap], AbandonedCalls]:
            return _silences(db, watched, accepted, now), abandoned_calls(db, now, conditions.LEAST_ABANDONED_SHARE / 2)

        traffic = await self._traffic_read.latest(read_traffic, accepted, fresh=fresh)
        silences, abandoned = traffic or await hub.store.read(read_traffic)
        settings = (inputs.config, inputs.plan, inputs.scorer_versions, accepted)
        falls, series = [each for each in known if each.drops], hub.report.series
        if found := await self._drift_read.latest(lambda db: self._drift.look(db, inputs, now), settings, fresh=fresh):
            falls, series = await hub.store.read(self._degradations, found, inputs, falls, now), tuple(found.series)
        report = replace(report, series=series)
        alert_inputs = AlertInputs(
            report=report,
            config=inputs.config.monitor,
            config_problem=hub.control.problem,
            outdated=hub.outdated,
            rolled_back=await hub.store.read(_rolled_back_by_hub, report),
            losses=await self._losses(report, now),
            shedding=sorted({each.shedding for each in replicas} - {"nothing"}),
            silences=silences,
            abandoned=abandoned,
            metric=self._drift.metric,
            now=now,
        )
        others = conditions.follow([each for each in known if not each.drops], alert_inputs)
        return replace(report, alerts=await self._alert_store.record([*falls, *others]))

    def _degradations(
        self, db: Connection, found: DriftState, inputs: MonitorInputs, known: Sequence[Alert], now: float
    ) -> list[Alert]:
        accepted = {name: utc(each.at) for name, each in inputs.acceptances.items()}
        falls = incidents.follow(known, found, accepted, utc(now), self._last_pass)
        refresh = not self._last_pass or self._last_pass.timestamp() // REFRESH_SECONDS != now // REFRESH_SECONDS
        self._last_pass, sizes = utc(now), {alert.id: len(alert.drops) for alert in known}
        for index, alert in enumerate(falls):
            if not alert.summary or (not alert.resolved_at and alert not in known):
                grown = len(alert.drops) != sizes.get(alert.id)
                falls[index] = described(db, alert, self._drift, find_examples=refresh or grown)
        return falls

    async def _losses(self, report: Report, now: float) -> Losses:
        store = self._hub.store
        seen = await store.read(state.load, "losses", Losses, Losses())
        if (losses := seen.after(report.events, now)) != seen and not store.read_only:
            await store.write(state.save, "losses", losses)
        return losses

    def _may_be_silent(self, known: Sequence[Alert], now: float) -> list[str | None]:
        if now >= self._started_at + CATCH_UP_SECONDS:
            return [None, *self._hub.config.feedback_metrics]
        stopped = ("traffic_stopped", "feedback_stopped")
        return [alert.metric for alert in known if alert.name in stopped and not alert.resolved_at]


def _rolled_back_by_hub(db: Connection, report: Report) -> list[str]:
    def latest_actor(name: str) -> str | None:
        return next((entry.actor for entry in history.audit(db, name) if entry.action == "rollback"), None)

    closed = (name for name, result in report.experiments.items() if result.state == "rolled_back")
    return [name for name in closed if latest_actor(name) == "splitvane"]


def _silences(
    db: Connection, names: Sequence[str | None], accepted: Mapping[str, Acceptance], now: float
) -> dict[str | None, TrafficGap]:
    """Less the silences that an operator has accepted."""
    found = {name: traffic_gap(db, name, now, 60 * conditions.SILENT_MINUTES) for name in names}
    return {
        name: each
        for name, each in found.items()
        if each and not (name and name in accepted and accepted[name].at > each.since)
    }
