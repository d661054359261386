"""The evidence for an answer: the values in tool results, sources, the user's messages and the prompt.

Each text is parsed and indexed once, as an `IndexedText`. The `EvidenceIndex` of an answer only joins those indexes,
so a long conversation costs little more than its newest tool result.
"""

import re
from array import array
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from datetime import UTC, date, datetime
from functools import cached_property
from itertools import chain, count, islice, pairwise, product, starmap
from operator import itemgetter
from typing import Any, NamedTuple, TypeVar

import msgspec

from splitvane.scorers.provenance.parse import units
from splitvane.scorers.provenance.parse.mentions import Mention, Mentions
from splitvane.scorers.provenance.parse.reading import is_range, narrow
from splitvane.scorers.provenance.parse.values import Clock, Day, Identifier, Quantity, parts
from splitvane.transcript import Transcript

T = TypeVar("T")
DayKey = tuple[int | None, int | None, int | None]

BARE, FACE = units.COUNT, "face"
"""Two indexes beside those by dimension: numbers with no unit, and the others by the number as it was written."""

MAX_MENTIONS = 200
"""Looked at for one value, so that a long answer and a long context do not multiply."""
SEARCHES_BEFORE_MERGING = 30
"""A short answer searches each text's own index. For a long one, it is cheaper to merge them."""
MAX_CACHED_CHARS = 2_000_000
"""Their indexes take up to 40 bytes a character."""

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
        for call in message.tool_calls:
            if call.result is not None:
                yield f"tool:{call.name}", call.result
    for source in transcript.sources:
        yield f"source:{source.id}" if source.id else "source", source.text
    yield from (("user", message.text) for message in reversed(transcript.messages) if message.role == "user")
    yield "prompt", transcript.prompt
    yield from (("prompt", tool.description) for tool in transcript.served_tools)


def arguments(transcript: Transcript) -> Iterator[tuple[str, str]]:
    return ((f"tool:{call.name}", call.arguments or "") for call in transcript.calls_made)


class ParseCache:
    """What was made of the most recently used texts."""

    def __init__(self) -> None:
        self._numbers = count()
        self._made: dict[tuple[object, ...], tuple[Any, int]] = {}
        self._chars = 0

    def get(self, make: Callable[..., T], *texts: str) -> T:
        key = make, *texts
        if (entry := self._made.pop(key, None)) is None:
            entry = make(*texts), sum(map(len, texts)) + 200  # Even an empty index takes room.
            self._chars += entry[1]
        self._made[key] = entry
        while self._chars > MAX_CACHED_CHARS:
            self._chars -= self._made.pop(next(iter(self._made)))[1]
        made: T = entry[0]
        return made

    def index(self, source: str, text: str) -> "IndexedText":
        return IndexedText(source, text, next(self._numbers))


class _BySize(NamedTuple):
    sizes: "array[float]"
    mentions: tuple[Mention, ...]

    @classmethod
    def of(cls, sized: Iterable[tuple[float, Mention]]) -> "_BySize":
        sizes, mentions = zip(*sorted(sized, key=itemgetter(0)), strict=True)
        return cls(array("d", sizes), mentions)


class IndexedText(Mentions):
    """One text's indexes, each built when it is first needed."""

    @cached_property
    def derived(self) -> dict[object, Any]:
        """The results of `EvidenceIndex.each`."""
        return {}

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
        labels, aggregates = set(filter(units.is_label, fields)), set(filter(units.is_count_field, fields))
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
    def sizes(self) -> dict[str, _BySize]:
        """The quantities of each dimension, by size in its base unit."""
        sizes = defaultdict(list)
        for quantity, mention in self.quantities:
            sizes[FACE if quantity.unit else BARE].append((quantity.amount, mention))
            for dimension, size in quantity.unit:
                sizes[dimension].append((quantity.amount * size, mention))
        return {dimension: _BySize.of(found) for dimension, found in sizes.items()}

    @cached_property
    def by_record(self) -> dict[int, list[Mention]]:
        mentions = defaultdict(list)
        for mention in self.mentions:
            mentions[mention.record].append(mention)
        return mentions

    @cached_property
    def range_ends(self) -> set[tuple[str, str, float]]:
        """The `low` and `high` ends of ranges such as "5-7 days", each with its dimension."""
        return {
            end
            for (low, first), (high, second) in pairwise(self.quantities)
            if first.line is second.line and is_range(low, high, first.line)
            for end in (("low", high.dimension, low.amount), ("high", high.dimension, high.amount))
        }

    @cached_property
    def header_scales(self) -> set[float]:
        """Scales that a table may state once for all its numbers, as in "(in millions)"."""
        text = narrow(self.text).lower()
        return {scale for header, scale in _HEADER_SCALES.items() if header in text}

    @cached_property
    def moments(self) -> list[tuple[Day | Clock, Mention]]:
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
    def days(self) -> dict[DayKey, Mention]:
        """Dates by (year, month, day). 0 stands for any, and None for a part that the evidence leaves out."""
        days: dict[DayKey, Mention] = {}
        for value, mention in self.moments:
            for year, month, day in value.readings if isinstance(value, Day) else ():
                for key in (*product((year, 0), (month,), (day, 0)), (0, 0, day), (year, 0, 0)):
                    days.setdefault(key, mention)
        return days

    @cached_property
    def clocks(self) -> dict[tuple[int, int | None], list[Mention]]:
        """Times by minute of the day and second. A second of None stands for any."""
        clocks = defaultdict(list)
        for value, mention in self.moments:
            if isinstance(value, Clock):
                for minute in value.readings:
                    for second in {None, value.second or 0}:
                        clocks[minute, second].append(mention)
        return dict(clocks)

    @cached_property
    def identifiers(self) -> dict[tuple[str, ...], list[Mention]]:
        identifiers = defaultdict(list)
        for mention in self.mentions:
            if isinstance(mention.value, Identifier):
                identifiers[parts(mention.value.text)].append(mention)
        return dict(identifiers)

    @cached_property
    def words(self) -> str:
        """Its runs of letters and of digits, between spaces. An escaped line break would join its `n` to a word."""
        return _spaced(parts(narrow(self.text).replace("\\n", " ").replace("\\t", " ")))

    @cached_property
    def identifier_words(self) -> str:
        return _spaced(chain.from_iterable(self.identifiers))

    @cached_property
    def shortened(self) -> set[str]:
        """Hashes by their first characters, and long numbers by their last four."""
        tokens = re.findall(r"[0-9a-f]{5,}", self.text.lower())
        return {short for token in tokens for short in (token[-4:], *(token[:length] for length in range(6, 13)))}


def _spaced(words: Iterable[str]) -> str:
    return f" {' '.join(words)} "


class EvidenceIndex:
    """The values in some named texts. Where several have a value, the first text comes first."""

    def __init__(self, texts: Iterable[tuple[str, str]], cache: ParseCache) -> None:
        self.cache = cache
        self.texts = [cache.get(cache.index, *named) for named in dict.fromkeys(texts)]
        self._sizes: dict[str, list[_BySize]] = {}
        self._searches = Counter[str]()

    def each(self, derive: Callable[[IndexedText], T]) -> Iterator[T]:
        """What a function makes of each text, which it is given only once."""
        for text in self.texts:
            if derive not in text.derived:
                text.derived[derive] = derive(text)
            yield text.derived[derive]

    def between(self, dimension: str, low: float, high: float) -> list[Mention]:
        """The smallest first."""
        if (indexes := self._sizes.get(dimension)) is None:
            indexes = self._sizes[dimension] = [text.sizes[dimension] for text in self.texts if dimension in text.sizes]
        self._searches[dimension] += 1
        if self._searches[dimension] == SEARCHES_BEFORE_MERGING and indexes:
            indexes[:] = [_BySize.of(chain(*starmap(zip, indexes)))]
        found: list[tuple[float, Mention]] = []
        for sizes, mentions in indexes:
            if (first := bisect_left(sizes, low)) < len(sizes) and sizes[first] < high:
                kept = slice(first, min(bisect_left(sizes, high, first), first + MAX_MENTIONS))
                found += zip(sizes[kept], mentions[kept], strict=True)
        return [mention for _, mention in sorted(found, key=itemgetter(0))[:MAX_MENTIONS]]

    def clocks(self, minute: int, second: int | None) -> list[Mention]:
        return list(islice(chain(*(text.clocks.get((minute, second), ()) for text in self.texts)), MAX_MENTIONS))

    def identifiers(self, run: tuple[str, ...]) -> list[Mention]:
        return list(islice(chain(*[found[run] for found in self._identifiers if run in found]), MAX_MENTIONS))

    def source_of(self, run: tuple[str, ...], *, in_identifier: bool = False) -> str | None:
        """The text in which these runs of letters and digits follow each other, whatever separates them."""
        wanted = _spaced(run)
        found = (text for text in self.texts if wanted in (text.identifier_words if in_identifier else text.words))
        return next((text.source for text in found), None) if run else None

    def source_of_shortened(self, written: str) -> str | None:
        return next((text.source for text in self.texts if written.lower() in text.shortened), None)

    @cached_property
    def _identifiers(self) -> list[dict[tuple[str, ...], list[Mention]]]:
        return [text.identifiers for text in self.texts]

    @cached_property
    def quantity_count(self) -> int:
        return sum(len(text.quantities) for text in self.texts)

    @cached_property
    def amounts(self) -> list[tuple[Quantity, Mention]]:
        return list(chain(*(text.amounts for text in self.texts)))

    @cached_property
    def moments(self) -> list[tuple[Day | Clock, Mention]]:
        return list(chain(*(text.moments for text in self.texts)))

    @cached_property
    def days(self) -> dict[DayKey, Mention]:
        return dict(chain(*(text.days.items() for text in reversed(self.texts))))

    @cached_property
    def timelines(self) -> tuple[list[Quantity], ...]:
        """The times and the dates, each as seconds from an arbitrary start."""
        times, dates = [], []
        midnight, dated_line = 0, None
        for value, mention in self.moments[:MAX_MENTIONS]:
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
