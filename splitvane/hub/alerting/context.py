"""Adds to a degradation alert what a responder asks next: whether the plan changed, and what bad answers look like."""

import math

from msgspec.structs import replace

from splitvane.analysis import wording
from splitvane.analysis.degradation import incidents
from splitvane.analysis.degradation.alerts import Alert
from splitvane.clock import DAY, HOUR, utc
from splitvane.hub.alerting.drift import DriftMonitor
from splitvane.store import history, series
from splitvane.store.database import Connection
from splitvane.store.series import FallScope, SeriesSource

EXAMPLES = 5
_CHANGES_SHOWN = 3
_NOT_OF_THE_PLAN = ("accept", "forget")


def fall_scope(alert: Alert, source: SeriesSource) -> FallScope:
    drop = incidents.leading(alert.drops, alert.metric)
    versions = sorted({each.version for each in alert.drops if each.metric == drop.metric})
    until = drop.resolved_at.timestamp() if drop.resolved_at else math.inf
    # A datetime is rounded to microseconds, which could put the onset after the exchange that it came from.
    return FallScope(source, drop.onset.timestamp() - 1e-6, until, versions, drop.baseline, drop.current)


def described(db: Connection, alert: Alert, drift: DriftMonitor, *, find_examples: bool) -> Alert:
    drop = incidents.leading(alert.drops, alert.metric)
    onset, fired_at = drop.onset.timestamp(), alert.fired_at.timestamp()
    # The onset is about as uncertain as the alert was slow. What came before any traffic changed nothing.
    earliest = max(onset - max(HOUR, min(fired_at - onset, 7 * DAY)), drift.stored.first_at)
    changes = tuple(
        f"{wording.moment(utc(entry.at))}, {entry.action} of {entry.experiment or 'the config'}: {entry.detail}"
        for entry in reversed(history.audit(db))
        if earliest < entry.at <= max(onset, fired_at) and entry.action not in _NOT_OF_THE_PLAN
    )[:_CHANGES_SHOWN]
    plan = (
        f"The plan changed around when this began. {' '.join(changes)}"
        if changes
        else "The plan did not change around when this began."
    )
    examples = alert.examples
    if (source := drift.source(drop.metric)) and (find_examples or len(examples) < EXAMPLES):
        examples = tuple(series.worst(db, fall_scope(alert, source), EXAMPLES, each_user_once=True))
    summary = f"{incidents.summary(alert, drift.metric(drop.metric))} {plan}"
    return replace(alert, summary=summary, plan_changes=changes, examples=examples)
