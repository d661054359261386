"""Keeps the alerts across passes and restarts, and queues a message when one fires, changes its arms or resolves."""

from collections.abc import Sequence

import msgspec
import structlog
from msgspec.structs import replace

from splitvane.analysis.degradation.alerts import Alert
from splitvane.clock import DAY, utc
from splitvane.hub.alerting.webhooks import Webhooks
from splitvane.hub.context import Hub
from splitvane.store import alerts
from splitvane.store.alerts import AlertRow

log = structlog.get_logger()


class AlertStore:
    def __init__(self, hub: Hub, webhooks: Webhooks) -> None:
        self._hub, self._webhooks = hub, webhooks
        self._known: list[Alert] | None = None

    async def known(self) -> list[Alert]:
        if self._known is None:
            self._known = await self._hub.store.read(alerts.load, Alert)
        return self._known

    async def record(self, latest: Sequence[Alert]) -> tuple[Alert, ...]:
        """Store what changed, and return the alerts to show: open ones and then resolved ones, each newest first."""
        before = {alert.id: alert for alert in await self.known()}
        latest = [_counting_updates(before.get(alert.id), alert) for alert in latest]
        changed = [alert for alert in latest if alert != before.get(alert.id)]
        if changed and not self._hub.store.read_only:
            announced = [
                each for alert in changed for each in _to_announce(before.get(alert.id), alert, self._hub.now())
            ]
            await self._hub.store.write(alerts.save, list(map(_row, changed)), self._webhooks.messages(announced))
            for alert in announced:
                log.info("alert_resolved" if alert.resolved_at else "alert_fired", alert=alert.id)
                self._webhooks.queued.set()
        ranked = sorted(
            latest, key=lambda alert: (not alert.resolved_at, alert.resolved_at or alert.fired_at), reverse=True
        )
        shown = sum(not alert.resolved_at for alert in ranked) + alerts.RESOLVED_SHOWN
        self._known = [*ranked[:shown], *(alert for alert in ranked[shown:] if alert.drops)]
        return tuple(ranked[:shown])


def _counting_updates(before: Alert | None, alert: Alert) -> Alert:
    renamed = before and alert.drops and not alert.resolved_at and alert.arms != before.arms
    return replace(alert, update=alert.update + 1) if renamed else alert


def _to_announce(before: Alert | None, alert: Alert, now: float) -> list[Alert]:
    """What to send. An incident that came and went while the hub was down is sent whole, unless it is long past."""
    if before:
        return [alert] if (alert.resolved_at and not before.resolved_at) or alert.update > before.update else []
    if not alert.resolved_at:
        return [alert]
    return [replace(alert, resolved_at=None, resolution=None), alert] if alert.resolved_at > utc(now - DAY) else []


def _row(alert: Alert) -> AlertRow:
    resolved_at = alert.resolved_at.timestamp() if alert.resolved_at else None
    return AlertRow(alert.id, alert.name, alert.fired_at.timestamp(), resolved_at, msgspec.json.encode(alert).decode())
