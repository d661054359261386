"""Cuts an answer into pieces, so that findings can be marked in it though they overlap."""

from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import NamedTuple

STRENGTH = ("hard", "soft", "unverified", "supported")


class Span(NamedTuple):
    kind: str
    """One of `STRENGTH`."""
    start: int
    end: int
    note: str
    number: int | None = None
    """Its place in the list of findings."""


class MarkedText(NamedTuple):
    text: str
    span: Span | None
    """The strongest that covers it."""
    ends: list[int]
    """The numbers of the findings that end here."""


def pieces(text: str, spans: Iterable[Span]) -> Iterator[MarkedText]:
    """Pieces that join to `text`. A span that is empty, or lies outside the text, marks nothing."""
    waiting = sorted((span for span in spans if 0 <= span.start < span.end <= len(text)), key=lambda span: -span.start)
    cuts = sorted({0, len(text), *(edge for span in waiting for edge in (span.start, span.end))})
    covering: list[Span] = []
    for start, end in pairwise(cuts):
        covering = [span for span in covering if span.end > start]
        while waiting and waiting[-1].start == start:
            covering.append(waiting.pop())
        strongest = min(covering, key=lambda span: STRENGTH.index(span.kind), default=None)
        yield MarkedText(text[start:end], strongest, sorted(s.number for s in covering if s.number and s.end == end))
