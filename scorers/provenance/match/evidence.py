"""What an answer may rest on: the values in tool results, sources, the user's messages and the prompt."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import UTC, date, datetime
from functools import cached_property
from itertools import pairwise
from operator import itemgetter

import msgspec

from splitvane.scorers.provenance.match.words import Words
from splitvane.scorers.provenance.parse import units
from splitvane.scorers.provenance.parse.mentions import Mention, Mentions
from splitvane.scorers.provenance.parse.reading import is_range, narrow
from splitvane.scorers.provenance.parse.values import Clock, Day, Identifier, Quantity, parts
from splitvane.transcript import Transcript

BARE, FACE = units.COUNT, "face"
"""Two shelves beside the dimensions: numbers with no unit, and the others by the number as it was written."""

MAX_MENTIONS = 200
"""Looked at for one value, so that a long answer and a long context do not multiply."""

_HEADER_SCALES = {
    "thousands": 1e3,
    "'000": 1e3,
    "$000": 1e3,
    "millions": 1e6,
    "billions": 1e9,
    **{opening + word: units.SCALES[word] for opening in "(:" for word in ("千", "万", "百万", "亿")},
}
_EPOCH_SECONDS = (1e9, 2.2e9)


def sources(transcript: Transcript) -> Iterator[tuple[str, str]]:
    """Each text that counts as evidence, with its name. What the agent itself wrote earlier is not among them."""
    for message in reversed(transcript.messages):
        if message.role == "tool":
            yield "tool", message.text
        yield from ((f"tool:{call.name}", call.result) for call in message.tool_calls if call.result is not None)
    for source in transcript.sources:
        yield f"source:{source.id}" if source.id else "source", source.text
    yield from (("user", message.text) for message in reversed(transcript.messages) if message.role == "user")
    yield "prompt", transcript.prompt
    yield from (("prompt", tool.description) for tool in transcript.tools)


class EvidenceIndex(Mentions):
    """The values in some texts, indexed for look-up."""

    def __init__(self, texts: Iterable[tuple[str, str]]) -> None:
        self.texts = list(texts)
        self.words = Words(self.texts)
        super().__init__(self.texts)

    @cached_property
    def quantities(self) -> list[tuple[Quantity, Mention]]:
        """Each quantity, with the unit that its field's name gives it where it has none of its own."""
        field_units = {field: units.field_unit(field) for field in {mention.field for mention in self.mentions}}
        found = []
        for mention in self.mentions:
            if isinstance(value := mention.value, Quantity):
                if not value.unit and (unit := field_units[mention.field]):
                    value = msgspec.structs.replace(value, unit=unit)
                found.append((value, mention))
        return found

    @cached_property
    def amounts(self) -> list[tuple[Quantity, Mention]]:
        """The quantities that can be calculated with: no ids, ports or number words."""
        fields = {mention.field for mention in self.mentions}
        labels, aggregates = set(filter(units.is_label, fields)), set(filter(units.is_tally, fields))
        return [
            (
                msgspec.structs.replace(quantity, unit=((units.COUNT, 1),))
                if mention.field in aggregates
                else quantity,
                mention,
            )
            for quantity, mention in self.quantities
            if mention.field not in labels and not quantity.spelled
        ]

    @cached_property
    def _shelves(self) -> dict[str, tuple[list[float], list[Mention]]]:
        shelves: dict[str, list[tuple[float, Mention]]] = defaultdict(list)
        for quantity, mention in self.quantities:
            shelves[FACE if quantity.unit else BARE].append((quantity.amount, mention))
            for dimension, size in quantity.unit:
                shelves[dimension].append((quantity.amount * size, mention))
        for shelf in shelves.values():
            shelf.sort(key=itemgetter(0))
        return {
            name: ([size for size, _ in shelf], [mention for _, mention in shelf]) for name, shelf in shelves.items()
        }

    def between(self, shelf: str, low: float, high: float) -> list[Mention]:
        sizes, mentions = self._shelves.get(shelf, ([], []))
        first = bisect_left(sizes, low)
        return mentions[first : min(bisect_left(sizes, high, first), first + MAX_MENTIONS)]

    @cached_property
    def range_ends(self) -> tuple[set[tuple[str, float]], set[tuple[str, float]]]:
        """The lower and the upper ends of ranges such as "5-7 days", each with its dimension."""
        lows, highs = set(), set()
        for (low, first), (high, second) in pairwise(self.quantities):
            if first.line is second.line and is_range(low, high, first.line):
                lows.add((high.dimension, low.amount))
                highs.add((high.dimension, high.amount))
        return lows, highs

    @cached_property
    def header_scales(self) -> set[float]:
        """Scales that a table may state once for all its numbers, as in "(in millions)"."""
        text = narrow(" ".join(text for _, text in self.texts)).lower()
        return {scale for header, scale in _HEADER_SCALES.items() if header in text}

    @cached_property
    def _moments(self) -> list[tuple[Day | Clock, Mention]]:
        """Dates and times, among them Unix times in seconds or milliseconds, read as UTC."""
        moments: list[tuple[Day | Clock, Mention]] = []
        for mention in self.mentions:
            if isinstance(value := mention.value, Day | Clock):
                moments.append((value, mention))
            elif isinstance(value, Quantity) and value.number >= _EPOCH_SECONDS[0]:
                for seconds in (value.number, value.number / 1000):
                    if _EPOCH_SECONDS[0] <= seconds < _EPOCH_SECONDS[1]:
                        at = datetime.fromtimestamp(seconds, UTC)
                        moments.append((Day(0, 0, ((at.year, at.month, at.day),)), mention))
                        moments.append((Clock(0, 0, (at.hour * 60 + at.minute,), at.second), mention))
        return moments

    @cached_property
    def days(self) -> dict[tuple[int | None, int | None, int | None], Mention]:
        """Dates by (year, month, day). 0 stands for any, and None for a part that the evidence leaves out."""
        days: dict[tuple[int | None, int | None, int | None], Mention] = {}
        for value, mention in self._moments:
            for year, month, day in value.readings if isinstance(value, Day) else ():
                for key in (
                    (year, month, day),
                    (0, month, day),
                    (0, 0, day),
                    (year, month, 0),
                    (0, month, 0),
                    (year, 0, 0),
                ):
                    days.setdefault(key, mention)
        return days

    @cached_property
    def clocks(self) -> dict[tuple[int, int | None], list[Mention]]:
        """Times by minute of the day and second. A second of None stands for any."""
        clocks = defaultdict(list)
        for value, mention in self._moments:
            if isinstance(value, Clock):
                for minute in value.readings:
                    for second in {None, value.second or 0}:
                        clocks[minute, second].append(mention)
        return dict(clocks)

    @cached_property
    def timelines(self) -> tuple[list[Quantity], ...]:
        """The times and the dates, each as seconds from an arbitrary start."""
        times, dates = [], []
        midnight, dated_line = 0, None
        for value, mention in self._moments[:MAX_MENTIONS]:
            if isinstance(value, Clock):
                of_day = value.readings[0] * 60 + (value.second or 0) + 1
                times.append(of_day + (midnight if mention.line is dated_line else 0))
                continue
            year, month, day = value.readings[0]
            with suppress(ValueError):
                midnight, dated_line = date(year or 2000, month or 0, day or 0).toordinal() * 86400, mention.line
                dates.append(midnight)
        return tuple(
            [Quantity(0, 0, point, unit=units.UNITS["s"]) for point in dict.fromkeys(points)]
            for points in (times, dates)
        )

    @cached_property
    def identifiers(self) -> dict[tuple[str, ...], list[Mention]]:
        identifiers = defaultdict(list)
        for mention in self.mentions:
            if isinstance(mention.value, Identifier):
                identifiers[parts(mention.value.text)].append(mention)
        return dict(identifiers)

    @cached_property
    def identifier_words(self) -> Words:
        return Words([(m.source, m.value.text) for m in self.mentions if isinstance(m.value, Identifier)])
