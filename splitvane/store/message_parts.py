"""The messages, system prompts and tool lists of transcripts, each stored once and kept while a transcript has it."""

from collections.abc import Collection, Iterator, Mapping, Sequence

import msgspec
import numpy as np
from msgspec.structs import replace

from splitvane.store import salvage
from splitvane.store.database import Connection, as_table, scalar
from splitvane.transcript import ANSWER_NEXT, UNREADABLE, HistoryItem, Part, Transcript, join_parts, unpack

ROW_BYTES = 16
"""About what a part takes beside its body and members."""

StoredParts = Mapping[int, HistoryItem | list[int]]
"""By key: a part, or the keys of a group's members."""


def _among(keys: Collection[int]) -> tuple[str, list[str]]:
    query, parameters = as_table({"key": list(keys)}, {"key": "UBIGINT"})
    return f"key IN ({query})", parameters


def add(db: Connection, parts: Sequence[Part]) -> None:
    """Store those that are new. Another worker, or this one before a restart, may have sent them already."""
    new = {part.key: part for part in parts}
    if new:
        condition, parameters = _among(new)
        for (key,) in db.execute(f"SELECT key FROM message_parts WHERE {condition}", parameters).fetchall():
            del new[key]
    if not new:
        return
    new_parts = {  # noqa: F841 - DuckDB finds it by its name.
        "key": np.array(list(new), np.uint64),
        "members": np.array([str(part.members) for part in new.values()], object),
        "body": np.array([part.body for part in new.values()], object),
    }
    db.execute(
        f"""INSERT INTO message_parts
        SELECT key, members::UBIGINT[] AS keys, {ROW_BYTES} + 8 * len(keys) + octet_length(body), body FROM new_parts"""
    )


def read(db: Connection, keys: Collection[int]) -> StoredParts:
    """Those of these parts, and of their members, that are stored and can be read."""
    found: dict[int, HistoryItem | list[int]] = {}
    while keys:
        condition, parameters = _among(keys)
        query = f"""SELECT key, members, body FROM message_parts
            WHERE rowid IN (SELECT rowid FROM message_parts WHERE {condition})"""
        members = set[int]()
        for key, group, body in db.execute(query, parameters).fetchall():
            members.update(group)
            try:
                found[key] = group or msgspec.json.decode(unpack(body), type=HistoryItem)
            except UNREADABLE as error:
                salvage.report_damaged_text(db, error, f"message_parts WHERE key = {key}")
        keys = members - found.keys()
    return found


def whole(own: Transcript, keys: Sequence[int], stored: StoredParts) -> Transcript | None:
    """A split transcript with its parts. None if its answer has been lost, as it would be scored as an empty one."""
    if len(keys) > 1 and keys[-2] == ANSWER_NEXT:
        keys, (answer,) = keys[:-2], _in_order(keys[-1:], stored)
        if answer is None:
            return None
        own = replace(own, answer=answer.text)
    return join_parts(own, _in_order(keys, stored))


def _in_order(keys: Sequence[int], stored: StoredParts) -> Iterator[HistoryItem | None]:
    """The parts that a transcript lists, with None for each that is missing."""
    for key in keys:
        part = stored.get(key)
        yield from _in_order(part, stored) if isinstance(part, list) else [part]


def needed_by(listed: str) -> str:
    """SQL that adds its groups' members to a query for `key` and `rank`. Each key comes once, with its least rank."""
    return f"""WITH listed AS MATERIALIZED (SELECT key, min(rank) AS rank FROM ({listed}) GROUP BY key)
        SELECT key, min(rank) AS rank FROM (
            FROM listed UNION ALL SELECT unnest(members), rank FROM message_parts JOIN listed USING (key)
        ) GROUP BY key"""


def delete_unused(db: Connection) -> int:
    """Delete the parts that no transcript has any longer, and return their number. It reads every transcript's keys."""
    needed = needed_by("SELECT unnest(part_keys) AS key, 0 AS rank FROM texts")
    return int(scalar(db, f"DELETE FROM message_parts WHERE key NOT IN (SELECT key FROM ({needed}))"))


def any_stored(db: Connection) -> bool:
    return bool(scalar(db, "SELECT true FROM message_parts LIMIT 1"))
