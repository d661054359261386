"""Free text: writing it, and reading transcripts back with their evidence."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Literal, NamedTuple

import msgspec
import numpy as np

from splitvane.records import Evidence
from splitvane.store import message_parts, salvage
from splitvane.store.database import Connection, literal
from splitvane.transcript import UNREADABLE, Message, Transcript, read_split, unpack, unpacked_bytes

TextKind = Literal["transcript", "evidence", "comment", "score", "probe", "pair"]

PART_BYTES = 4 * 2**20
"""Of uncompressed transcripts, read at once by whatever goes through many."""
MOST_CONSTANTS = 100
"""A longer list is far quicker for DuckDB to parse as JSON."""


class TextRow(NamedTuple):
    kind: TextKind
    exchange_id: str | None
    ref: str | None
    created_at: float
    body: bytes
    """From `transcript.pack`, or an encoded `SplitTranscript`."""


def add(db: Connection, texts: Sequence[TextRow]) -> None:
    if not texts:
        return
    kinds, exchange_ids, refs, times, packed = zip(*texts, strict=True)
    splits = list(map(read_split, packed))
    message_parts.add(db, [part for each in splits for part in each.new_parts])
    # DuckDB reads arrays where they lie, and would copy a parameter a dozen times. It guesses a column's type from a
    # sample, so none may hold None.
    new_texts = {  # noqa: F841 - DuckDB finds it by its name.
        "kind": np.array(kinds, object),
        "exchange_id": np.array([each or "" for each in exchange_ids], object),
        "ref": np.array([each or "" for each in refs], object),
        "created_at": np.array(times, float),
        "body": np.array([each.body for each in splits], object),
        "part_keys": np.array([msgspec.json.encode(each.part_keys).decode() for each in splits], object),
        "part_bytes": np.array([each.part_bytes for each in splits], np.int64),
    }
    db.execute(
        """INSERT INTO texts BY NAME SELECT kind, nullif(exchange_id, '') AS exchange_id, nullif(ref, '') AS ref,
            created_at, body, new_texts.part_keys::UBIGINT[] AS part_keys, part_bytes,
            octet_length(body) + 8 * len(new_texts.part_keys::UBIGINT[]) AS size
        FROM new_texts"""
    )


def one_of(column: str, values: Sequence[str]) -> str:
    """A condition on constants. The range lets DuckDB skip blocks, and the other columns of rows outside it."""
    if not values:
        return "false"
    span = f"{column} BETWEEN {literal(min(values))} AND {literal(max(values))}"
    if len(values) > MOST_CONSTANTS:
        return f"""({span} AND {column} IN (SELECT unnest(from_json({literal(json.dumps(values))}, '["VARCHAR"]'))))"""
    return f"({span} AND {column} IN ({', '.join(map(literal, values))}))"


def with_evidence(transcript: Transcript, evidence: Iterable[Evidence]) -> Transcript:
    """The transcript with what the agent ran and recalled inside. What was posted twice appears once."""
    posts = dict.fromkeys((post.tool_calls, post.sources) for post in evidence)
    turns = (Message("assistant", tool_calls=calls) for calls, _ in posts if calls)
    sources = (source for _, posted in posts for source in posted)
    return msgspec.structs.replace(
        transcript, messages=(*transcript.messages, *turns), sources=(*transcript.sources, *sources)
    )


def _of_exchanges(columns: str, exchange_ids: Sequence[str]) -> str:
    which = f"{one_of('exchange_id', exchange_ids)} AND kind IN ('transcript', 'evidence')"
    return f"SELECT {columns} FROM texts WHERE rowid IN (SELECT rowid FROM texts WHERE {which})"


def transcripts(db: Connection, exchange_ids: Sequence[str]) -> dict[str, Transcript]:
    """Those of these exchanges' transcripts that are still stored, whole. One that is damaged counts as missing."""
    query = _of_exchanges("created_at, exchange_id, kind, body, part_keys", exchange_ids)
    stored = sorted(db.execute(query).fetchall(), key=lambda row: row[0])
    parts = message_parts.read(db, {key for *_, keys in stored for key in keys or ()})
    found: dict[str, Transcript] = {}
    evidence, damaged = defaultdict[str, list[Evidence]](list), set[str]()
    for _, exchange_id, kind, body, keys in stored:
        try:
            if kind == "transcript":
                own = msgspec.json.decode(unpack(body), type=Transcript)
                if whole := message_parts.whole(own, keys, parts) if keys else own:
                    found[exchange_id] = whole
            else:
                evidence[exchange_id].append(msgspec.json.decode(unpack(body), type=Evidence))
        except UNREADABLE as error:
            damaged.add(exchange_id)
            rows = f"texts WHERE exchange_id = {literal(exchange_id)} AND kind = {literal(kind)}"
            salvage.report_damaged_text(db, error, rows)
    return {key: with_evidence(each, evidence[key]) for key, each in found.items() if key not in damaged}


def sizes(db: Connection, exchange_ids: Sequence[str]) -> dict[str, int]:
    """About the uncompressed bytes of each stored transcript with its evidence."""
    found = defaultdict[str, int](int)
    query = _of_exchanges("exchange_id, body[:18], coalesce(part_bytes, 0)", exchange_ids)
    for exchange_id, header, part_bytes in db.execute(query).fetchall():
        with suppress(*UNREADABLE):
            found[exchange_id] += unpacked_bytes(header) + part_bytes
    return dict(found)


def a_few_at_a_time(db: Connection, exchange_ids: Sequence[str]) -> Iterator[dict[str, Transcript]]:
    """Like `transcripts`, in bounded memory: each dictionary holds one, or several that total under `PART_BYTES`."""
    known, ids, total = sizes(db, exchange_ids), list[str](), 0
    for exchange_id in filter(known.__contains__, exchange_ids):
        if ids and total + known[exchange_id] > PART_BYTES:
            yield transcripts(db, ids)
            ids, total = [], 0
        ids.append(exchange_id)
        total += known[exchange_id]
    if ids:
        yield transcripts(db, ids)


def comments(db: Connection, observation_ids: Sequence[str]) -> dict[str, str]:
    """Those of these observations' comments that are still stored. One that is damaged counts as missing."""
    which, found = f"{one_of('ref', observation_ids)} AND kind = 'comment'", {}
    query = f"SELECT ref, body FROM texts WHERE rowid IN (SELECT rowid FROM texts WHERE {which})"
    for ref, body in db.execute(query).fetchall():
        with suppress(*UNREADABLE):
            found[ref] = msgspec.json.decode(unpack(body), type=str)
    return found
