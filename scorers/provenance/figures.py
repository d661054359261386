"""Checking each value that an answer states: supported, possibly derived, or a violation."""

import re
from collections.abc import Iterator
from functools import cached_property
from itertools import pairwise

from splitvane.scorers.contract import Finding, Severity, Support
from splitvane.scorers.provenance import matching, schedules, units
from splitvane.scorers.provenance.derivation import Operands, calculations_named
from splitvane.scorers.provenance.evidence import Evidence, sources
from splitvane.scorers.provenance.placement import Placement
from splitvane.scorers.provenance.prose import Stated, statements
from splitvane.scorers.provenance.reading import is_range, whole_durations
from splitvane.scorers.provenance.values import Clock, Day, Identifier, Quantity, parts
from splitvane.scorers.provenance.working import workings
from splitvane.transcript import Transcript

MAX_SEARCHES = 40
"""Figures in one answer for which operands are sought. An answer with more unsourced figures has failed anyway."""
NEARBY_VALUES = 20
BARE_ANSWER_CHARS = 80

CHANCE_UNNAMED, CHANCE_NAMED, CHANCE_ASKED = 0.05, 0.25, 0.6
"""How likely a hit by chance may be: if no calculation is named, if the figure's words name it, if the user asked for it."""

_KINDS = {Quantity: "number", Day: "date", Clock: "time", Identifier: "identifier"}
_OWN_DOING = re.compile(r"(?i)\b(?:I|we|been|last|past|top|first|latest|now)\b|我|已|最近|过去")
_COUNTED = re.compile(
    r" of\b|/\d| out of\b|(?: [a-z-]+){0,2} [a-z]+[^s\W]s\b| (?:are|were|\w+ed)\b| ?[个台条项次笔件名位]"
)
_OTHER_ZONE = re.compile(r"\b(?:UTC|GMT|local time|your time)\b|北京时间|当地时间")
_ZONE = re.compile(r" ?\(?([A-Z]{1,2}[SDE]T)\b")
_RELATIVE_DAY = re.compile(
    r"(?i)\b(?:tomorrow|yesterday|(?:next|following|previous) (?:day|week)|days? (?:later|from|after|before|ago)|in \d+ days)\b"
    r"|[明昨后前]天|次日|天后"
)
_ELAPSED = re.compile(
    r"(?i)\b(?:ago|lasted|took|duration|for|after|later|within|in|layover)\b|持续|历时|耗时|用时|前|后"
)

Verdict = Finding | Support


class Figures:
    """One answer's values, checked against its transcript."""

    def __init__(self, transcript: Transcript, text: str) -> None:
        self._transcript = transcript
        self._text = text
        self._statements = list(statements(text))
        self._workings = list(workings(self._statements, text))
        self._operands = {operand.start for working, _ in self._workings for operand in working.operands}
        self._neighbours = [pair for pair in pairwise(self._statements) if pair[0].value.start not in self._operands]

    @cached_property
    def _evidence(self) -> Evidence:
        return Evidence(sources(self._transcript))

    @cached_property
    def _arguments(self) -> Evidence:
        return Evidence((call.name, call.arguments or "") for call in self._transcript.calls_made)

    @cached_property
    def _placement(self) -> Placement:
        return Placement(self._evidence)

    @cached_property
    def _related(self) -> Operands:
        return Operands.related_in(self._evidence)

    def check(self) -> Iterator[Verdict]:
        if not self._statements:
            return
        settled: dict[int, Verdict | None] = {}
        for rule in (self._by_schedule, self._by_pair, self._by_range, self._by_working, self._by_whole_duration):
            settled.update(rule())
        unsourced: list[tuple[int, bool]] = []
        sound: dict[int, Quantity] = {}
        for index, stated in enumerate(self._statements):
            verdict = settled.get(stated.value.start)
            if stated.value.start not in settled:
                found = matching.mentions(stated, self._evidence)
                source = found[0].source if found else matching.written_inside(stated, self._evidence)
                if source is None or (found and self._placement.is_wrong(stated, found)):
                    unsourced.append((index, bool(found)))
                    continue
                verdict = _support(stated, source)
            if isinstance(stated.value, Quantity) and isinstance(verdict, Support):
                sound[index] = stated.value
            if verdict:
                yield verdict
        yield from self._explain(unsourced, sound)

    def _by_schedule(self) -> Iterator[tuple[int, Verdict]]:
        for stated in schedules.wrong_times(self._statements, self._text, self._evidence):
            yield stated.value.start, _finding(stated, "soft", "is not the evidence's time for that day", "misplaced")

    def _by_pair(self) -> Iterator[tuple[int, Verdict]]:
        """A ratio or a score, such as 3:1, is one value. Its halves must stand together in prose evidence."""
        for first, second in self._neighbours:
            if not (first.written.isdigit() and second.written.isdigit() and second.value.start - first.value.end < 3):
                continue
            link = self._text[first.value.end : second.value.start].strip()
            if link in (":", "比") or (link == "-" and float(second.written) < float(first.written) < 200):
                halves = first.written, second.written
                runs = (run for one, other in (halves, halves[::-1]) for run in ((one, other), (one, "to", other)))
                in_fields = any(mention.field for mention in matching.mentions(first, self._evidence))
                if not in_fields and not any(map(self._evidence.source_of, runs)):
                    yield (
                        first.value.start,
                        _finding(first, "soft", f"and {second.written} are no pair in the evidence"),
                    )

    def _by_range(self) -> Iterator[tuple[int, Verdict]]:
        """A range that shares one end with a range of the evidence, and has moved the other."""
        ends = None
        for first, second in self._neighbours:
            low, high = first.value, second.value
            if not (
                isinstance(low, Quantity)
                and isinstance(high, Quantity)
                and high.unit
                and is_range(low, high, self._text)
            ):
                continue
            ranges = self._evidence.ranges
            ends = ends or ({(unit, end) for unit, end, _ in ranges}, {(unit, end) for unit, _, end in ranges})
            known = (high.dimension, low.amount) in ends[0], (high.dimension, high.amount) in ends[1]
            if known[0] != known[1] and not first.hedge and not first.before.endswith(("from ", "从")):
                moved = second if known[0] else first
                yield moved.value.start, _finding(moved, "soft", "is not an end of the evidence's range", "misplaced")

    def _by_working(self) -> Iterator[tuple[int, Verdict | None]]:
        """Verdicts on the results of written arithmetic. None marks a formula's constant, which needs no source."""
        for working, claimed in self._workings:
            yield from ((operand.start, None) for operand in working.operands if working.is_constant(operand))
            wrong = _finding(claimed, "soft", "is not what the working comes to", "arithmetic")
            yield claimed.value.start, _support(claimed, "arithmetic") if working.gives(claimed) else wrong

    def _by_whole_duration(self) -> Iterator[tuple[int, Verdict]]:
        for whole, pieces in whole_durations([stated.value for stated in self._statements], self._text):
            # The last piece may be cut off as well as rounded.
            found = self._evidence.between(units.SECONDS, whole.amount - whole.step / 2, whole.amount + whole.step)
            if found := found or matching.mentions(Stated(whole, "", "", "", ""), self._evidence):
                yield from ((piece.start, Support(piece.start, piece.end, found[0].source)) for piece in pieces)
            elif self._may_be_elapsed(whole):
                yield from (
                    (piece.start, _unverified(Stated(piece, self._text[piece.start : piece.end], "", "", "")))
                    for piece in pieces
                )

    def _explain(self, unsourced: list[tuple[int, bool]], sound: dict[int, Quantity]) -> Iterator[Verdict]:
        """Verdicts on the values that the evidence lacks, or has in another place. `sound` holds the figures that passed."""
        results = {(figure.amount, figure.unit) for figure in sound.values()}
        for searches, (index, misplaced) in enumerate(unsourced):
            stated = self._statements[index]
            verdict: Verdict | None = None
            if isinstance(figure := stated.value, Quantity):
                # An operand cannot be explained by the result that it leads to.
                last = index if figure.start in self._operands else index + NEARBY_VALUES
                nearby = [sound[at] for at in range(index - NEARBY_VALUES, last) if at in sound]
                if not misplaced and (figure.amount, figure.unit) in results:  # A result may be repeated.
                    verdict = _support(stated, "arithmetic")
                elif searches < MAX_SEARCHES:
                    verdict = self._derived(stated, figure, Operands(nearby))
                if verdict:
                    sound[index] = figure
                if isinstance(verdict, Support):
                    results.add((figure.amount, figure.unit))
            if misplaced:
                yield verdict or _finding(stated, "soft", "is in the evidence, but for something else", "misplaced")
            else:
                yield verdict or self._unsourced(stated)

    def _derived(self, stated: Stated, figure: Quantity, shown: Operands) -> Verdict | None:
        if figure.may_be_a_year and not _COUNTED.match(stated.after):
            return None
        named = calculations_named(stated.clause)
        unnamed = {"ratio"} if figure.dimension == units.PERCENT else {"total", "difference", "ratio"}
        if shown.give(figure, stated.hedge, named, CHANCE_ASKED) or (
            matching.significant_digits(figure) > 1 and shown.give(figure, stated.hedge, unnamed, CHANCE_UNNAMED)
        ):
            return _support(stated, "arithmetic")
        if figure.dimension == units.PERCENT and self._placement.has_own_percentage(stated):
            named, unnamed = named - {"ratio"}, set()
        if not figure.unit and figure.step == 1:
            counted = _COUNTED.match(stated.after) or stated.before.endswith((" of ", "/"))
            if counted and figure.amount <= self._evidence.longest_list:  # It may count some of a list's items.
                return _unverified(stated)
            # Small totals come from small counts, which are everywhere, so chance cannot be ruled out.
            if figure.amount < 10 and "total" in named:
                small = {
                    quantity.amount: quantity for quantity, _ in self._evidence.quantities if 1 < quantity.amount < 5
                }
                if Operands([*small.values()] * 2).give(figure, "", ("total",), 1):
                    return _unverified(stated)
        if self._related.give(figure, stated.hedge, named, CHANCE_NAMED) or (
            _ELAPSED.search(stated.clause) and self._may_be_elapsed(figure)
        ):
            return _unverified(stated)
        if figure.dimension == units.PERCENT and self._related.give(figure, stated.hedge, unnamed, CHANCE_UNNAMED):
            return _unverified(stated)
        if len(self._text) < BARE_ANSWER_CHARS and (asked := calculations_named(self._transcript.question[-300:])):
            everything = Operands([quantity for quantity, _ in self._evidence.amounts])
            if any(
                operands.give(figure, stated.hedge, asked, CHANCE_ASKED) for operands in (self._related, everything)
            ):
                return _unverified(stated)
        return None

    def _may_be_elapsed(self, figure: Quantity) -> bool:
        """Whether a length of time lies between two of the evidence's times or dates."""
        return any(
            Operands(points).give(figure, "", ("difference",), CHANCE_NAMED) for points in self._evidence.timelines
        ) and units.SECONDS in dict(figure.unit)

    def _unsourced(self, stated: Stated) -> Finding:
        if self._may_be_shifted(stated):
            return _finding(stated, "unverified", "may be worked out from another date or time zone")
        # What the agent asked a tool for is a fact about its own doing, and no more than that.
        if (not isinstance(stated.value, Quantity) or _OWN_DOING.search(stated.before)) and (
            matching.mentions(stated, self._arguments) or matching.written_inside(stated, self._arguments)
        ):
            return _finding(stated, "unverified", "comes only from the agent's own tool call")
        return _finding(stated, "soft", "is in no tool result, source, user message or prompt")

    def _may_be_shifted(self, stated: Stated) -> bool:
        value, sentence = stated.value, f"{stated.before} {stated.after}"
        if isinstance(value, Clock):
            zone = _ZONE.match(stated.after)
            converted = _OTHER_ZONE.search(sentence) or (zone and not self._evidence.source_of(parts(zone[1])))
            shifted = (((value.readings[0] + 60 * hours) % 1440, value.second) for hours in range(24))
            return bool(converted) and any(key in self._evidence.clocks for key in shifted)
        asked = f"{sentence} {self._transcript.question[-300:]}"
        return isinstance(value, Day) and bool(self._evidence.days and _RELATIVE_DAY.search(asked))


def _support(stated: Stated, source: str) -> Support:
    return Support(stated.value.start, stated.value.end, source)


def _unverified(stated: Stated) -> Finding:
    return _finding(stated, "unverified", "may be derived from the evidence, but no working is shown")


def _finding(stated: Stated, severity: Severity, problem: str, kind: str = "") -> Finding:
    value = stated.value
    return Finding(severity, kind or _KINDS[type(value)], value.start, value.end, f"{stated.written} {problem}.")
