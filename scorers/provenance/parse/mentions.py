"""Collects the values in JSON, tables and lines of text, each with the field and the record that it belongs to."""

import re
from collections import defaultdict
from itertools import count
from typing import Any

import msgspec

from splitvane.scorers import columns
from splitvane.scorers.provenance.parse.reading import narrow, read, whole_durations
from splitvane.scorers.provenance.parse.values import Identifier, ParsedValue, Quantity
from splitvane.scorers.turns import parsed

MAX_NAME_CHARS = 60
RECORDS_A_TEXT = 2**32

_NUMBERS = (int, float)
_KEY_BACKWARDS = re.compile(r"""[-+]?["'$]? ?[:=] ?["']?((?:\)\w{1,8}\( ?|%)?[\w-]*[^\W\d][\w-]*)""")
"""The `name: ` or `name (unit)=` before a value. Matching the reversed text spares a search for where it starts."""
_PROSE = re.compile(r"。|[a-z]{2}\. [A-Z]")


class Mention(msgspec.Struct, frozen=True, gc=False):
    """A value in the evidence."""

    value: ParsedValue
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


class Mentions:
    """The values in one named text. Its records are numbered from `number * RECORDS_A_TEXT`."""

    def __init__(self, source: str, text: str, number: int) -> None:
        self.source, self.text, self.number = source, text, number
        self.mentions: list[Mention] = []
        self.longest_list = 0
        self.names: dict[str, list[int]] = defaultdict(list)
        """The short texts and the figures that tell records apart, each with its records."""
        self.enclosing: dict[int, int] = {}
        """The record that each JSON object is part of."""
        self._records = count(number * RECORDS_A_TEXT)
        self._add_json(parsed(text))

    def _add_json(self, document: object) -> None:
        pending: list[tuple[Any, str, str, int, bool]] = [(document, "", "", next(self._records), False)]
        keys: dict[str, object] = {}
        while pending:
            item, field, parent, record, is_listed = pending.pop()
            kind = type(item)
            if kind in _NUMBERS:
                self._add_number(item, field, parent, record)
            elif kind is str:
                # Tool results often wrap JSON in a string.
                if item[:1] in ("{", "[") and not isinstance(inner := parsed(item), str):
                    pending.append((inner, field, parent, record, is_listed))
                else:
                    self._add_text(item, field, parent, record)
            elif kind is dict:
                kinds = set(map(type, item.values()))
                # An object of plain numbers, such as `"prices": {...}`, is part of the record that holds it.
                if is_listed or not field or not kinds <= {bool, *_NUMBERS}:
                    outer, record = record, next(self._records)
                    self.enclosing[record] = outer
                if kinds == {dict}:
                    self._add_list(len(item))
                keys |= item
                pending += [
                    (inner, key, field, record, False) for key, inner in reversed(_with_named_rows(item).items())
                ]
            elif kind is list:
                self._add_list(len(item))
                pending += [(inner, field, parent, record, True) for inner in reversed(item)]
        for key in keys:
            if not key.replace("_", "").isalpha():  # Ids and dates are used as keys too.
                self._add_text(key, "id", "", -1)

    def _add_number(self, number: float, field: str, parent: str, record: int) -> None:
        size = abs(number)
        value = Quantity(0, 0, size, sign=-(number < 0)) if size < 1e15 else Identifier(0, 0, str(number))
        self.mentions.append(Mention(value, self.source, "", field, parent, record))
        if size >= 100 or size % 1:
            self.names[str(number)].append(record)

    def _add_list(self, length: int) -> None:
        self.longest_list = max(self.longest_list, length)

    def _add_text(self, text: str, field: str, parent: str, record: int) -> None:
        lines = narrow(text).splitlines()
        if len(lines) == 1:
            self._add_line(lines[0], [], field, parent, record)
            return
        if self.source.startswith("tool"):
            # Lines of output list things. Paragraphs do not.
            paragraphs = sum(len(line) > 30 and line.rstrip().endswith((".", "。", "”")) for line in lines)
            self._add_list(len(lines) if paragraphs < len(lines) / 5 else 0)
        for line, row in zip(lines, columns.rows(lines), strict=True):
            self._add_line(line, row, "", parent, next(self._records))

    def _add_line(self, line: str, row: list[columns.Cell], field: str, parent: str, record: int) -> None:
        if row and line.startswith(",", row[0].end):  # The commas between cells are no part of a number.
            line = "|".join(line[cell.start : cell.end] for cell in row)
        values = read(line)
        if row:
            names = [line[cell.start : cell.end] for cell in row]
        else:
            names = [line] if field else [value.text for value in values if isinstance(value, Identifier)]
        for name in names:
            if len(name) < MAX_NAME_CHARS:
                self.names[name].append(record)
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
            self.mentions.append(Mention(value, self.source, line, name, parent, record))


def _with_named_rows(item: dict[str, object]) -> dict[str, object]:
    """A query's result, such as `{"columns": ["a"], "rows": [[1]]}`, with an object for each row."""
    header = item.get("columns") or item.get("headers")
    if not isinstance(header, list):
        return item
    names = dict.fromkeys(str(column.get("name") if isinstance(column, dict) else column) for column in header)

    def named(row: object) -> object:
        return dict(zip(names, row, strict=True)) if isinstance(row, list) and len(row) == len(names) else row

    return {key: list(map(named, rows)) if isinstance(rows, list) else rows for key, rows in item.items()}
