"""Takes today's level as the new normal: which metrics that covers, and from when each is learned again."""

from collections.abc import Sequence

import msgspec

from splitvane.analysis import wording
from splitvane.analysis.degradation.detector import LEARNING_DAYS
from splitvane.analysis.metrics import parent_of
from splitvane.analysis.report import Report
from splitvane.clock import DAY
from splitvane.config.root import Config
from splitvane.errors import NotFoundError, choices
from splitvane.hub.api.web import Body
from splitvane.hub.context import Hub
from splitvane.store import alerts, history
from splitvane.store.alerts import Acceptance
from splitvane.store.database import Connection
from splitvane.store.history import AuditEntry

_ENOUGH_OBSERVATIONS = 1000


class AcceptRequest(Body):
    metrics: list[str] = []
    """A scorer's name covers its parts, and `probes` is the daily probe. The default is everything."""


class Accepted(msgspec.Struct, frozen=True):
    accepted: list[str]
    resolved: int
    """How many alerts this ended."""


async def accept(hub: Hub, given: Sequence[str], actor: str) -> list[str]:
    """Record the acceptance, and return the names that it covers."""
    names, now = _covered(hub.config, hub.report, given), hub.now()
    new = {name: Acceptance(now, _new_normal_since(hub.report, name, now)) for name in names}
    detail = f"Today's level is the new normal for {wording.listing(names) if given else 'every metric'}."

    def save(db: Connection) -> None:
        alerts.accept(db, new)
        history.add_audit(db, [AuditEntry(now, actor, "accept", detail)], hub.control.plan.revision)

    await hub.store.write(save)
    return names


def _covered(config: Config, report: Report, given: Sequence[str]) -> list[str]:
    known = {*config.feedback_metrics, *config.scorers, *(status.metric for status in report.series)}
    if config.probes:
        known.add("probes")
    for name in given:
        if name not in known:
            raise NotFoundError(f'"{name}" is not monitored. {choices(name, known)}')
    return [name for name in sorted(known) if not given or name in given or parent_of(name, given)]


def _new_normal_since(report: Report, metric: str, now: float) -> float:
    """The last day, or more where traffic is thin, but never from before the fall."""
    daily = sum(status.count for status in report.series if status.metric == metric and status.segment is None)
    days = min(max(1, _ENOUGH_OBSERVATIONS / max(daily, 1)), LEARNING_DAYS)
    falls = [drop for alert in report.alerts for drop in alert.drops if not drop.resolved_at]
    own = [drop for drop in falls if drop.metric == metric]
    return max([now - days * DAY, *(drop.onset.timestamp() for drop in own or falls)])
