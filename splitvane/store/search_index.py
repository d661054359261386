"""Keeps a searchable copy of each exchange's question and reply, and of each comment.

A copy is a row of `texts` with the kind `search`, and with the exchange, `ref` and time of the text that it was made
from. It therefore expires, counts towards the cap and is erased together with that text. DuckDB compresses the copies
2,048 at a time and a search scans them, so any part of a word is found, in any language. `search_filters` spares it
most of the scan.

Copies are made after ingest: `next_batch` reads, which takes most of the time, and `add` writes.
"""

import re
import unicodedata
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from splitvane.store import search_filters, state, texts
from splitvane.store.database import Connection, literal, scalar
from splitvane.store.search_filters import Period
from splitvane.transcript import Transcript, compress

BATCH_ROWS = 2048
BATCH_BYTES = 64 * 2**20
"""Of whole transcripts."""
END_CHARS = 8000
"""Of a longer question, reply or comment, this much of each end is searched. It bounds the memory of a scan."""
MOST_SCANS = 100
FILTER_SHARE = 0.1
"""About what the Bloom filters add to the size of the copies."""

_POSITION = "search_position"
_ACCENTS = re.compile("[\u0300-\u036f]+")
_TERM = re.compile(r'"([^"]*)"|([^\s"]+)')
_QUOTES = {"\u2018": "'", "\u2019": "'", "\u201c": '"', "\u201d": '"'}


class IndexPosition(NamedTuple):
    """The last exchange and the last observation that have been copied."""

    revision: int = 0
    arrival: int = 0


class IndexBatch(NamedTuple):
    start: IndexPosition
    end: IndexPosition
    exchanges: dict[str, str]
    comments: dict[str, str]
    """By the observation's id."""


def fold(text: str) -> str:
    """Text as it is compared: without letter case, accents, full-width forms or curly quotes."""
    if not text.isascii():
        text = unicodedata.normalize("NFC", _ACCENTS.sub("", unicodedata.normalize("NFKD", text)))
        for curly, straight in _QUOTES.items():
            text = text.replace(curly, straight)
    return text.casefold()


def terms(query: str) -> list[str]:
    """The words of a query, and its phrases in double quotes."""
    found = (" ".join((phrase or word).split()) for phrase, word in _TERM.findall(fold(query)))
    return list(dict.fromkeys(filter(None, found)))


def shortened(text: str) -> str:
    """The part of a text that is searched, on one line."""
    return " ".join((text if len(text) <= 2 * END_CHARS else f"{text[:END_CHARS]} … {text[-END_CHARS:]}").split())


def matches(wanted: Sequence[str], periods: Sequence[Period]) -> str:
    """SQL for the `exchange_id` of each exchange whose text or comment, in these periods, holds all of these terms."""
    holds = " AND ".join(f"contains(searchable, {literal(term)})" for term in wanted) or "false"
    # DuckDB skips blocks by one range of times and not by several, so each has a scan. The nearest are joined.
    gaps = sorted(((after[0] - before[1], before[1], after[0]) for before, after in pairwise(periods)), reverse=True)
    edges = sorted(edge for length, *ends in gaps[: MOST_SCANS - 1] if length for edge in ends)
    edges = [periods[0][0], *edges, periods[-1][1]] if periods else [0, 0]
    scans = (
        f"SELECT exchange_id, ref FROM texts WHERE {search_filters.within(period)} AND {holds}"
        for period in zip(edges[::2], edges[1::2], strict=True)
    )
    return f"""WITH found AS MATERIALIZED ({" UNION ALL ".join(scans)})
        SELECT exchange_id FROM found WHERE ref IS NULL
        UNION ALL SELECT exchange_id FROM feedback WHERE has_comment AND arrival IN (
            SELECT arrival FROM observations WHERE has_comment AND id IN (SELECT ref FROM found WHERE ref IS NOT NULL)
        )"""


def _position(db: Connection) -> IndexPosition:
    return state.load(db, _POSITION, IndexPosition, IndexPosition())


def _waiting(position: IndexPosition) -> tuple[str, str]:
    return (
        f"exchanges WHERE revision > {position.revision} AND had_transcript",
        f"observations WHERE arrival > {position.arrival} AND has_comment",
    )


def newest(db: Connection) -> IndexPosition:
    """The position at which all that is now stored has been copied."""
    each = zip(IndexPosition._fields, _waiting(position := _position(db)), position, strict=True)
    return IndexPosition(*(scalar(db, f"SELECT max({column}) FROM {rows}") or done for column, rows, done in each))


def backlog(db: Connection, through: IndexPosition | None = None) -> int:
    """How many exchanges and comments are yet to be copied, in all or up to a position."""
    each = zip(IndexPosition._fields, _waiting(_position(db)), through or newest(db), strict=True)
    return sum(scalar(db, f"SELECT count(*) FROM {rows} AND {column} <= {last}") for column, rows, last in each)


def next_batch(db: Connection) -> IndexBatch | None:
    start = _position(db)
    new_exchanges, new_comments = _waiting(start)
    first = f"SELECT revision FROM {new_exchanges} ORDER BY revision LIMIT {BATCH_ROWS}"
    last = scalar(db, f"SELECT coalesce(max(revision), 0) FROM ({first})")
    exchanges = db.execute(
        f"SELECT id, revision, final OR result <> 'ok' FROM {new_exchanges} AND revision <= {last} ORDER BY revision"
    ).fetchall()
    comments = dict(
        db.execute(f"SELECT id, arrival FROM {new_comments} ORDER BY arrival LIMIT {BATCH_ROWS}").fetchall()
    )
    if not (exchanges or comments):
        return None
    sizes, total, revision = texts.sizes(db, [row[0] for row in exchanges]), 0, start.revision
    ends_turn: dict[str, bool] = {}
    for exchange_id, revision, ends in exchanges:  # noqa: B007 - The last revision is the new position.
        ends_turn[exchange_id] = ends
        if (total := total + sizes.get(exchange_id, 0)) > BATCH_BYTES:
            break
    return IndexBatch(
        start,
        IndexPosition(revision, max(comments.values(), default=start.arrival)),
        {
            key: _searchable(transcript, ends_turn[key])
            for part in texts.a_few_at_a_time(db, list(ends_turn))
            for key, transcript in part.items()
        },
        {key: fold(shortened(text)) for key, text in texts.comments(db, list(comments)).items()},
    )


def _searchable(transcript: Transcript, ends_turn: bool) -> str:
    """Each of an agent's steps repeats the question. Only the first step and the answer are found by it."""
    is_first = bool(transcript.messages) and transcript.messages[-1].role == "user"
    question = transcript.question if ends_turn or is_first else ""
    return fold(f"{shortened(question)}\n{shortened(transcript.answer or transcript.refusal)}")


def add(db: Connection, batch: IndexBatch) -> None:
    if _position(db) != batch.start:
        return
    state.save(db, _POSITION, batch.end)
    for kind, key, copies in (("transcript", "exchange_id", batch.exchanges), ("comment", "ref", batch.comments)):
        if not copies:
            continue
        encoded = [text.encode() for text in copies.values()]
        lengths = np.array(list(map(len, encoded)))
        # DuckDB does not tell what a row takes, so each is charged its share of the batch, compressed alike.
        ratio = (1 + FILTER_SHARE) * len(compress(b"".join(encoded))) / max(1, lengths.sum())
        new_copies = {  # noqa: F841 - DuckDB finds it by its name.
            key: np.array(list(copies), object),
            "searchable": np.array(list(copies.values()), object),
            "size": np.ceil(lengths * ratio).astype(np.int64),
        }
        which = f"{key} BETWEEN {literal(min(copies))} AND {literal(max(copies))}"
        # A background job's exchange comes again with its answer.
        db.execute(f"DELETE FROM texts WHERE kind = 'search' AND {which} AND {key} IN (SELECT {key} FROM new_copies)")
        # The join leaves out what has expired or been erased since it was read.
        db.execute(
            f"""CREATE OR REPLACE TEMP TABLE dated AS FROM new_copies JOIN (
                SELECT {key}, min(created_at) AS created_at FROM texts WHERE kind = '{kind}' AND {which} GROUP BY ALL
            ) USING ({key});
            INSERT INTO texts BY NAME SELECT 'search' AS kind, ''::BLOB AS body, * FROM dated ORDER BY created_at"""
        )
        search_filters.delete_at(db, "dated")
