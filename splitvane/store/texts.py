"""Free text: writing it, and reading transcripts back with their evidence."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Literal, NamedTuple

import msgspec
import numpy as np

from splitvane.records import Evidence
from splitvane.store.database import Connection, literal
from splitvane.transcript import Message, Transcript, unpack, zstd

Kind = Literal["transcript", "evidence", "comment", "score", "probe"]


class Text(NamedTuple):
    kind: Kind
    exchange_id: str | None
    ref: str | None
    created_at: float
    body: bytes
    """From `transcript.pack`."""


def add(db: Connection, texts: Sequence[Text]) -> None:
    if not texts:
        return
    # DuckDB reads arrays where they lie, and would copy a parameter a dozen times. It guesses a column's type from a
    # sample, so none may hold None.
    kinds, exchange_ids, refs, times, bodies = zip(*texts, strict=True)
    new_texts = {  # noqa: F841 - DuckDB finds it by its name.
        "kind": np.array(kinds, object),
        "exchange_id": np.array([each or "" for each in exchange_ids], object),
        "ref": np.array([each or "" for each in refs], object),
        "created_at": np.array(times, float),
        "body": np.array(bodies, object),
    }
    db.execute(
        """INSERT INTO texts
        SELECT kind, nullif(exchange_id, ''), nullif(ref, ''), created_at, octet_length(body), body FROM new_texts"""
    )


def one_of(column: str, values: Sequence[str]) -> str:
    """A condition on constants. The range lets DuckDB skip blocks, and the other columns of rows outside it."""
    if not values:
        return "false"
    span = f"{column} BETWEEN {literal(min(values))} AND {literal(max(values))}"
    return f"({span} AND {column} IN ({', '.join(map(literal, values))}))"


def with_evidence(transcript: Transcript, evidence: Iterable[Evidence]) -> Transcript:
    """The transcript with what the agent ran and recalled inside. What was posted twice appears once."""
    posts = dict.fromkeys((post.tool_calls, post.sources) for post in evidence)
    turns = (Message("assistant", tool_calls=calls) for calls, _ in posts if calls)
    sources = (source for _, posted in posts for source in posted)
    return msgspec.structs.replace(
        transcript, messages=(*transcript.messages, *turns), sources=(*transcript.sources, *sources)
    )


def transcripts(db: Connection, exchange_ids: Sequence[str]) -> dict[str, Transcript]:
    """Those of these exchanges' transcripts that are still stored."""
    found: dict[str, Transcript] = {}
    evidence = defaultdict[str, list[Evidence]](list)
    for exchange_id, kind, body in db.execute(
        f"""SELECT exchange_id, kind, body FROM texts
        WHERE {one_of("exchange_id", exchange_ids)} AND kind IN ('transcript', 'evidence') ORDER BY created_at"""
    ).fetchall():
        if kind == "transcript":
            found[exchange_id] = msgspec.json.decode(unpack(body), type=Transcript)
        else:
            evidence[exchange_id].append(msgspec.json.decode(unpack(body), type=Evidence))
    return {key: with_evidence(transcript, evidence[key]) for key, transcript in found.items()}


def sizes(db: Connection, exchange_ids: Sequence[str]) -> dict[str, int]:
    """The uncompressed bytes of each stored transcript with its evidence, which its frames' headers give."""
    found = defaultdict[str, int](int)
    query = f"""SELECT exchange_id, body[:18] FROM texts
        WHERE {one_of("exchange_id", exchange_ids)} AND kind IN ('transcript', 'evidence')"""
    for exchange_id, header in db.execute(query).fetchall():
        with suppress(zstd.ZstdError):
            found[exchange_id] += zstd.get_frame_info(header).decompressed_size or 0
    return dict(found)
