"""Lets a search skip the periods whose text cannot hold its words.

A period is about 2,048 searchable copies, by their time. Its Bloom filter has a bit set for each run of five bytes in
their words. A filter may be missing, as for the newest copies, and its period is then scanned. It is deleted when its
period gains a copy, and before the rewrite that removes the bytes of one that it has lost.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from splitvane.records import LAST_TIME
from splitvane.store.database import Connection, literal, scalar

PERIOD_COPIES = 2048
GRAM_BYTES = 5
HASH_BITS = 22
MOST_FILLED = 0.25
"""A filter is halved while no more than this share of its bits are set."""

Period = tuple[float, float]
"""From its first time, and up to but not including its second."""

_COPIES = "texts WHERE kind = 'search'"


def within(period: Period) -> str:
    return f"created_at >= {literal(period[0])}::DOUBLE AND created_at < {literal(period[1])}::DOUBLE"


def _hashes(text: str) -> NDArray[np.uint64]:
    """Of each run of `GRAM_BYTES` within a word. Stored filters depend on it, so a change needs a migration."""
    data = text.encode()
    count = max(0, len(data) - GRAM_BYTES + 1)
    is_letter = np.frombuffer(data, np.uint8) > ord(" ")
    in_word = np.logical_and.reduce([is_letter[shift : shift + count] for shift in range(GRAM_BYTES)])
    grams = np.ndarray(count, "<u8", data + bytes(8), strides=(1,))[in_word] & np.uint64(256**GRAM_BYTES - 1)
    # Multiplicative hashing, by 2**64 over the golden ratio (Knuth, The Art of Computer Programming, section 6.4).
    hashes: NDArray[np.uint64] = grams * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(64 - HASH_BITS)
    return hashes


def _unfiltered(db: Connection) -> Iterator[Period]:
    filtered = db.execute("SELECT since, until FROM search_filters ORDER BY since").fetchall()
    for (_, since), (until, _) in pairwise([(0, 0.0), *filtered, (LAST_TIME, math.inf)]):
        if since < until:
            yield since, until


def add_next(db: Connection) -> bool:
    """Make the earliest filter that is missing. False if there is none to make."""
    since, until = next(_unfiltered(db))
    times = f"SELECT created_at FROM {_COPIES} AND {within((since, until))} AND created_at > ? ORDER BY created_at"
    until = scalar(db, f"{times} LIMIT 1 OFFSET {PERIOD_COPIES - 1}", [since]) or until
    if until == LAST_TIME:
        return False
    bits, copies = np.zeros(2**HASH_BITS, bool), 0
    db.execute(f"SELECT searchable FROM {_COPIES} AND {within((since, until))}")
    while some := db.fetchmany(64):
        bits[_hashes(" ".join(text for (text,) in some))] = True
        copies += len(some)
    while len(bits) > 8 and np.count_nonzero(bits) <= MOST_FILLED * len(bits):
        bits = np.logical_or(*np.split(bits, 2))
    db.execute("INSERT INTO search_filters VALUES (?, ?, ?, ?)", [since, until, copies, np.packbits(bits).tobytes()])
    return True


def candidates(db: Connection, terms: Sequence[str]) -> list[Period]:
    """The periods that may hold all of these terms, earliest first."""
    found, hashes = list(_unfiltered(db)), _hashes(" ".join(terms)).astype(np.int64)
    db.execute("SELECT since, until, bits FROM search_filters")
    while row := db.fetchone():
        bits = np.frombuffer(row[2], np.uint8)
        if np.all(bits[hashes // 8 % len(bits)] & 128 >> hashes % 8):
            found.append(row[:2])
    return sorted(found)


def delete_at(db: Connection, times: str) -> None:
    """Delete the filters whose periods hold any `created_at` of this table."""
    db.execute(f"DELETE FROM search_filters USING {times} WHERE created_at >= since AND created_at < until")


def delete_stale(db: Connection) -> None:
    """A filter could confirm a guess at the words of a text that has been erased or has expired."""
    db.execute(
        f"""DELETE FROM search_filters WHERE (since, copies) NOT IN (
            SELECT (since, count(*)) FROM (SELECT created_at FROM {_COPIES})
            JOIN (SELECT since, until FROM search_filters) ON created_at >= since AND created_at < until GROUP BY since
        )"""
    )
