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

_CHANGES_SHOWN = 3
_NOT_OF_THE_PLAN = ("accept", "forget")


def explained(db: Connection, alert: Alert, watching: DriftMonitor, now: float) -> Alert:
    drop = incidents.leading(alert.drops, alert.metric)
    onset, fired_at = drop.onset.timestamp(), alert.fired_at.timestamp()
    # The onset is about as uncertain as the alert was slow. What came before any traffic changed nothing.
    earliest = max(onset - max(HOUR, fired_at - onset), series.extent(db).first_at)
    changes = tuple(
        f"{wording.moment(utc(entry.at))}, {entry.action} of {entry.experiment or 'the config'}: {entry.detail}"
        for entry in reversed(history.audit(db))
        if earliest < entry.at <= max(onset, fired_at) and entry.action not in _NOT_OF_THE_PLAN
    )[:_CHANGES_SHOWN]
    plan = (
        f"The plan changed near the onset. {' '.join(changes)}"
        if changes
        else "The plan did not change near the onset."
    )

    examples = alert.examples
    if (source := watching.source(drop.metric)) and not (examples and drop.resolved_at):
        end = drop.resolved_at.timestamp() if drop.resolved_at else math.inf
        for since in (max(onset, min(end, now) - DAY), onset):
            if examples := tuple(series.worst(db, source, since, end, drop.version, drop.segment)):
                break
    summary = f"{incidents.summary(alert, watching.metric(drop.metric))} {plan}"
    return replace(alert, summary=summary, plan_changes=changes, examples=examples)
