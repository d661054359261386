"""What an answer may rest on: the values in tool results, sources, the user's messages and the prompt."""

import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import UTC, date, datetime
from functools import cached_property
from itertools import count, pairwise

import msgspec

from splitvane.scorers.provenance import columns, units
from splitvane.scorers.provenance.reading import is_range, narrow, read, whole_durations
from splitvane.scorers.provenance.values import Clock, Day, Identifier, Quantity, Value, parts
from splitvane.scorers.provenance.words import Words
from splitvane.scorers.turns import parsed
from splitvane.transcript import Transcript

BARE, FACE = units.COUNT, "face"
"""Two shelves beside the dimensions: numbers with no unit, and the others by the number as it was written."""

MAX_NAME_CHARS = 60
MAX_MENTIONS = 200
"""Looked at for one value, so that a long answer and a long context do not multiply."""

_KEY_BACKWARDS = re.compile(r"""[-+]?["'$]? ?[:=] ?["']?((?:\)\w{1,8}\( ?|%)?[\w-]*[^\W\d][\w-]*)""")
"""The `name: ` or `name (unit)=` before a value. Matching the reversed text spares a search for where it starts."""
_HEADER_SCALES = {
    "thousands": 1e3,
    "'000": 1e3,
    "$000": 1e3,
    "millions": 1e6,
    "billions": 1e9,
    **{opening + word: units.SCALES[word] for opening in "(:" for word in ("千", "万", "百万", "亿")},
}
_PROSE = re.compile(r"。|[a-z]{2}\. [A-Z]")
_EPOCH_SECONDS = (1e9, 2.2e9)


class Mention(msgspec.Struct, frozen=True, gc=False):
    """A value in the evidence."""

    value: Value
    source: str
    line: str
    field: str
    """The name that it is filed under, in JSON or as `name: value`."""
    parent: str
    """The name of the JSON object that holds the field."""
    record: int
    """Shared by the values of one JSON object or one line."""

    @property
    def is_in_prose(self) -> bool:
        return not self.field and bool(_PROSE.search(self.line, max(self.value.start - 150, 0), self.value.end + 150))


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


class Evidence:
    """The values in some texts, indexed for look-up."""

    def __init__(self, texts: Iterable[tuple[str, str]]) -> None:
        self.texts = list(texts)
        self.words = Words(self.texts)
        self.mentions: list[Mention] = []
        self.longest_list = 0
        self.names: list[tuple[str, int]] = []
        """The short texts and the figures that tell records apart, each with its record."""
        self.enclosing: dict[int, int] = {}
        """The record that each JSON object is part of."""
        self._records = count()
        for source, text in self.texts:
            self._add_json(source, parsed(text))

    def _add_json(self, source: str, document: object) -> None:
        pending = [(document, "", "", next(self._records), False)]
        while pending:
            item, field, parent, record, is_listed = pending.pop()
            if isinstance(item, str):
                # Tool results often wrap JSON in a string.
                if item[:1] in ("{", "[") and not isinstance(inner := parsed(item), str):
                    pending.append((inner, field, parent, record, is_listed))
                else:
                    self._add_text(source, item, field, parent, record)
            elif isinstance(item, dict):
                # An object of plain numbers, such as `"prices": {...}`, is part of the record that holds it.
                if is_listed or not field or not all(isinstance(inner, int | float) for inner in item.values()):
                    outer, record = record, next(self._records)
                    self.enclosing[record] = outer
                for key, inner in reversed(item.items()):
                    pending.append((inner, key, field, record, False))
                    if not key.replace("_", "").isalpha():  # Ids and dates are used as keys too.
                        self._add_text(source, key, "id", "", -1)
                if all(isinstance(inner, dict) for inner in item.values()):
                    self._add_list(len(item))
            elif isinstance(item, list):
                self._add_list(len(item))
                pending.extend((inner, field, parent, record, True) for inner in reversed(item))
            elif isinstance(item, int | float) and not isinstance(item, bool):
                value = Quantity(0, 0, abs(item), sign=-(item < 0)) if abs(item) < 1e15 else Identifier(0, 0, str(item))
                self.mentions.append(Mention(value, source, "", field, parent, record))
                if abs(item) >= 100 or item % 1:
                    self.names.append((str(item), record))

    def _add_list(self, length: int) -> None:
        self.longest_list = max(self.longest_list, length)

    def _add_text(self, source: str, text: str, field: str, parent: str, record: int) -> None:
        lines = narrow(text).splitlines()
        if len(lines) == 1:
            self._add_line(source, lines[0], [], field, parent, record)
            return
        if source.startswith("tool"):
            # Lines of output list things. Paragraphs do not.
            paragraphs = sum(len(line) > 30 and line.rstrip().endswith((".", "。", "”")) for line in lines)
            self._add_list(len(lines) if paragraphs < len(lines) / 5 else 0)
        for line, row in zip(lines, columns.rows(lines), strict=True):
            self._add_line(source, line, row, "", parent, next(self._records))

    def _add_line(self, source: str, line: str, row: list[columns.Cell], field: str, parent: str, record: int) -> None:
        if row and line.startswith(",", row[0].end):  # The commas between cells are no part of a number.
            line = "|".join(line[cell.start : cell.end] for cell in row)
        values = read(line)
        if row:
            names = [line[cell.start : cell.end] for cell in row]
        else:
            names = [line] if field else [value.text for value in values if isinstance(value, Identifier)]
        self.names += ((name, record) for name in names if len(name) < MAX_NAME_CHARS)
        # A field names a value that fills it or has a word or two with it, not a number in the text that it holds.
        fills = (
            values
            and len(line) < MAX_NAME_CHARS
            and (line.count(" ") < 3 or values[0].start + len(line) - values[-1].end < 4)
        )
        if len(values) > 1:
            values += [whole for whole, _ in whole_durations(values, line)]
        for value in values:
            name = columns.heading_at(value.start, row) if row else field if fills else ""
            near = line[max(value.start - 3, 0) : value.start]
            if ":" in near or "=" in near:
                key = _KEY_BACKWARDS.match(line[max(value.start - 50, 0) : value.start][::-1])
                name = key[1][::-1] if key else name
            self.mentions.append(Mention(value, source, line, name, parent, record))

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
        labels, tallies = set(filter(units.is_label, fields)), set(filter(units.is_tally, fields))
        return [
            (
                msgspec.structs.replace(quantity, unit=((units.COUNT, 1),)) if mention.field in tallies else quantity,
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
            if quantity.unit:
                for dimension, size in quantity.unit:
                    shelves[dimension].append((quantity.amount * size, mention))
            elif "," in mention.line:
                shelves[BARE] += ((cell, mention) for cell in _csv_cells(quantity, mention.line))
        for shelf in shelves.values():
            shelf.sort(key=lambda entry: entry[0])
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
        """The times of day and the dates, each as seconds from an arbitrary start."""
        times, dates = [], []
        for value, _ in self._moments[:MAX_MENTIONS]:
            if isinstance(value, Clock):
                times.append(value.readings[0] * 60 + (value.second or 0) + 1)
                continue
            year, month, day = value.readings[0]
            with suppress(ValueError):
                dates.append(date(year or 2000, month or 0, day or 0).toordinal() * 86400)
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


def _csv_cells(quantity: Quantity, line: str) -> list[float]:
    """In a row of CSV, what was read as 120,340 is two numbers."""
    written, start = line[quantity.start : quantity.end], line[:200]
    if "," not in written or ", " in start or start.count(",") <= written.count(","):
        return []
    return [float(cell) for cell in re.findall(r"\d+(?:\.\d+)?", written)]
