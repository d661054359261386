"""Small documents and lifetime counters that outlive a restart."""

from collections.abc import Mapping
from typing import TypeVar

import msgspec

from splitvane.store.database import Connection, as_table, scalar

T = TypeVar("T")


def load(db: Connection, key: str, shape: type[T], default: T) -> T:
    stored = scalar(db, "SELECT value FROM state WHERE key = ?", [key])
    return default if stored is None else msgspec.json.decode(stored, type=shape)


def save(db: Connection, key: str, value: object) -> None:
    row = [key, msgspec.json.encode(value).decode()]
    # An upsert takes three times as long.
    if not scalar(db, "UPDATE state SET value = $2 WHERE key = $1", row):
        db.execute("INSERT INTO state VALUES (?, ?)", row)


def count(db: Connection, increments: Mapping[str, int]) -> None:
    if increments:
        query, parameters = as_table(
            {"name": list(increments), "value": list(increments.values())}, {"name": "VARCHAR", "value": "BIGINT"}
        )
        db.execute(f"INSERT INTO counters {query} ON CONFLICT DO UPDATE SET value = value + excluded.value", parameters)


def counters(db: Connection) -> dict[str, int]:
    """Totals of `records.EVENTS` by name, and of exchanges as `exchanges/EXPERIMENT/ARM/RESULT`.

    An exchange in no experiment has an empty experiment and arm. `exchanges` counts each exchange once.
    """
    return dict(db.execute("SELECT name, value FROM counters").fetchall())
