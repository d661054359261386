"""Alerts, the messages about them that wait to be sent, and the levels that operators have accepted."""

from collections.abc import Sequence
from typing import NamedTuple, TypeVar

import msgspec

from splitvane.store import state
from splitvane.store.database import Connection, as_table, column_types, columns_of

T = TypeVar("T")

RESOLVED_SHOWN = 50


class AlertRow(NamedTuple):
    id: str
    name: str
    fired_at: float
    resolved_at: float | None
    body: str


class OutboxMessage(NamedTuple):
    channel: str
    body: str
    created_at: float
    number: int = 0


class Acceptance(msgspec.Struct, frozen=True):
    at: float
    since: float
    """The new normal is learned from here on."""


def load(db: Connection, shape: type[T]) -> list[T]:
    """Open alerts and the latest resolved ones. Every degradation is among them, so that none is sent twice."""
    found = db.execute(
        f"""SELECT body FROM alerts QUALIFY resolved_at IS NULL OR name = 'degradation'
        OR row_number() OVER (ORDER BY resolved_at DESC NULLS LAST) <= {RESOLVED_SHOWN} ORDER BY fired_at"""
    )
    return [msgspec.json.decode(body, type=shape) for (body,) in found.fetchall()]


def save(db: Connection, rows: Sequence[AlertRow], messages: Sequence[OutboxMessage]) -> None:
    """Together, so that a crash can neither lose a message nor raise its alert a second time."""
    latest = {row.id: row for row in rows}.values()
    query, parameters = as_table(columns_of(latest, AlertRow._fields), column_types(db, "alerts"))
    db.execute(f"INSERT OR REPLACE INTO alerts {query}", parameters)
    for message in messages:
        db.execute("INSERT INTO outbox (channel, body, created_at) VALUES (?, ?, ?)", message[:3])


def next_messages(db: Connection) -> list[OutboxMessage]:
    """The oldest of each channel."""
    found = db.execute("SELECT DISTINCT ON (channel) channel, body, created_at, number FROM outbox ORDER BY number")
    return [OutboxMessage(*row) for row in found.fetchall()]


def waiting(db: Connection) -> dict[str, int]:
    return dict(db.execute("SELECT channel, count(*) FROM outbox GROUP BY channel").fetchall())


def note_attempt(db: Connection, message: OutboxMessage, result: str) -> None:
    """Count it as `webhook/CHANNEL/RESULT`. Only a message that `failed` is tried again."""
    state.count(db, {f"webhook/{message.channel}/{result}": 1})
    if result != "failed":
        db.execute("DELETE FROM outbox WHERE number = ?", [message.number])


def acceptances(db: Connection) -> dict[str, Acceptance]:
    """The latest of each metric, and of `probes`."""
    return state.load(db, "acceptances", dict[str, Acceptance], {})


def accept(db: Connection, new: dict[str, Acceptance]) -> None:
    state.save(db, "acceptances", acceptances(db) | new)
