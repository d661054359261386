"""Values that the evidence lacks, but that may be derived from it: by arithmetic, a count or another time zone."""

import re
from functools import cached_property

from splitvane.scorers.contract import Finding
from splitvane.scorers.provenance.match import matching
from splitvane.scorers.provenance.match.derivation import CHANCE_NAMED, Operands, calculations_named, may_be_elapsed
from splitvane.scorers.provenance.match.evidence import MAX_MENTIONS, EvidenceIndex, arguments
from splitvane.scorers.provenance.match.placement import Placement
from splitvane.scorers.provenance.parse import units
from splitvane.scorers.provenance.parse.prose import MEASURE_WORDS, AnswerValue, ValueCheck
from splitvane.scorers.provenance.parse.values import Clock, Day, Quantity, parts
from splitvane.transcript import Transcript

CHANCE_UNNAMED = 0.05
"""How likely a hit by chance may be where no word names a calculation."""
CHANCE_REMOTE = 0.02
"""The same, where the operands are not shown either, or have nothing to do with each other."""
CHANCE_EXPECTED = 0.6
"""The same, where the calculation is named and its operands are shown, or the user asked for just that calculation."""
BARE_ANSWER_CHARS = 80

_COUNTED = re.compile(
    rf" (?:of|out of|are|were|\w+ed)\b|/\d|(?: [A-Za-z-]+){{0,2}} [a-z]+[^s\W]s\b| ?[{MEASURE_WORDS}]"
)
_COUNT_OF = re.compile(r"(?i)(?: of |/|(?:[^s\W]s|count|数量?)[*:]{1,3} ?\**)$")
_ELAPSED = re.compile(
    r"(?i)\b(?:ago|lasted|took|takes?|between|until|duration|for|after|later|within|in)\b|持续|[历耗用]时|前|后"
)
_OTHER_ZONE = re.compile(r"\b(?:(?:UTC|GMT)(?= ?[-+]\d)|local time|your time|[A-Z][a-z]+ [Tt]ime)\b|北京时间|当地时间")
_ZONE = re.compile(r" ?\(?([A-Z]{1,2}[SDE]T|UTC|GMT)\b")
_RELATIVE_DAY = re.compile(
    r"(?i)\b(?:tomorrow|yesterday|(?:next|following|previous) (?:day|week)|days? (?:later|from|after|before|ago)"
    r"|(?:with)?in \d+ days)\b|[明昨后前]天|次日|天后"
)
_OWN_DOING = re.compile(
    r"(?i)(?:\b(?:I|we|been)\b|我|已)(?:(?!\b(?:is|are|was|that|and)\b|[,，是]|发现).)*$"
    r"|(?:\b(?:last|past|top|first|latest) |最近|过去) ?$"
)


class DerivedValues:
    def __init__(self, transcript: Transcript, evidence: EvidenceIndex, placement: Placement) -> None:
        self._transcript = transcript
        self._evidence = evidence
        self._placement = placement
        self._question = transcript.question[-300:]

    @cached_property
    def _arguments(self) -> EvidenceIndex:
        return EvidenceIndex(arguments(self._transcript), self._evidence.cache)

    @cached_property
    def _related(self) -> Operands:
        return Operands.related_in(self._evidence)

    @cached_property
    def _everything(self) -> Operands:
        return self._related.with_sums(self._evidence)

    def for_figure(self, stated: AnswerValue, figure: Quantity, shown: Operands, misplaced: bool) -> ValueCheck | None:
        """Supported if it follows from the operands `shown`, and unverified if it may follow from the evidence."""
        if figure.may_be_a_year and not _COUNTED.match(stated.after):
            return None
        named = calculations_named(stated.clause) | ({"difference"} if figure.sign else set())
        unnamed = _unnamed_calculations(stated, figure)
        if any(
            shown.give(figure, stated.hedge, *search)
            for search in ((named, CHANCE_EXPECTED), (unnamed, CHANCE_UNNAMED))
        ):
            return stated.supported("arithmetic")
        # A figure from the wrong record would be explained by that record's own arithmetic.
        if self._may_be_a_count(stated, figure) or (
            not misplaced and self._may_be_derived(stated, figure, named, shown)
        ):
            return stated.unverified()
        return None

    def _may_be_a_count(self, stated: AnswerValue, figure: Quantity) -> bool:
        """Whether it may count some of the items of a list."""
        counts = _COUNTED.match(stated.after) or _COUNT_OF.search(stated.before)
        longest = max(text.longest_list for text in self._evidence.texts)
        fits = bool(counts) and not figure.unit and figure.step == 1 and figure.amount <= longest
        return fits and not self._placement.has_own_phrase(stated)

    def _may_be_derived(self, stated: AnswerValue, figure: Quantity, named: frozenset[str], shown: Operands) -> bool:
        unnamed = _unnamed_calculations(stated, figure)
        if figure.dimension == units.PERCENT:
            if self._placement.has_own_percentage(stated):
                named -= {"ratio"}
            elif self._related.give(figure, stated.hedge, unnamed, CHANCE_UNNAMED):
                return True
        # There are only a hundred whole percentages, and they are what agents most often invent.
        is_coarse = figure.dimension == units.PERCENT and figure.step >= 1
        if self._related.give(figure, stated.hedge, named, CHANCE_NAMED / 2 if is_coarse else CHANCE_NAMED):
            return True
        is_timed = _ELAPSED.search(stated.clause) or re.search(r"\d:\d\d", stated.before)
        if is_timed and may_be_elapsed(figure, self._evidence):
            return True
        if unnamed and len(re.sub(r"\D", "", stated.written).strip("0")) > 2:
            chance = CHANCE_NAMED if named & {"total", "difference"} else CHANCE_UNNAMED
            if figure.dimension != units.PERCENT and shown.beside(figure, "", self._evidence, chance):
                return True
            if any(
                pool.give(figure, "", named or unnamed, CHANCE_REMOTE) for pool in (self._related, self._everything)
            ):
                return True
        # A bare answer takes its meaning from the question.
        if len(self._transcript.answer) >= BARE_ANSWER_CHARS or not (asked := calculations_named(self._question)):
            return False
        return any(
            pool.give(figure, stated.hedge, asked, CHANCE_EXPECTED) for pool in (self._related, self._everything)
        )

    def for_any_value(self, stated: AnswerValue) -> Finding | None:
        if self._may_be_shifted(stated):
            return stated.unverified("may be worked out from another date or time zone")
        # What the agent asked a tool for is a fact about its own doing, and no more than that.
        if (not isinstance(stated.value, Quantity) or _OWN_DOING.search(stated.before)) and (
            matching.mentions(stated, self._arguments) or matching.fuzzy_source(stated, self._arguments)
        ):
            return stated.unverified("comes only from the agent's own tool call")
        return None

    def _may_be_shifted(self, stated: AnswerValue) -> bool:
        value, sentence = stated.value, f"{stated.before} {stated.after}"
        if isinstance(value, Clock):
            zone = _ZONE.match(stated.after)
            converted = _OTHER_ZONE.search(sentence) or (zone and not self._is_in_zone(zone[1]))
            shifted = ((value.readings[0] + 60 * hours) % 1440 for hours in range(24))
            return bool(converted) and any(self._evidence.clocks(minute, value.second) for minute in shifted)
        return isinstance(value, Day) and bool(self._evidence.days and _RELATIVE_DAY.search(sentence + self._question))

    def _is_in_zone(self, zone: str) -> bool:
        """Whether the evidence already gives its times in this zone."""
        ends = (mention.line[: mention.value.end] for _, mention in self._evidence.moments[:MAX_MENTIONS])
        in_utc = zone in ("UTC", "GMT") and any(end.endswith("Z") for end in ends)
        return in_utc or self._evidence.source_of(parts(zone)) is not None


def _unnamed_calculations(stated: AnswerValue, figure: Quantity) -> tuple[str, ...]:
    """What is worth trying where no word names a calculation.

    Short and hedged figures would be hit too often by chance, and plain digits that count nothing are a name.
    """
    if stated.hedge in ("over", "under") or (stated.written.isdigit() and not _COUNTED.match(stated.after)):
        return ()
    if figure.dimension == units.PERCENT:
        return ("ratio", "complement") if figure.step < 1 else ("ratio",)
    return ("total", "difference", "ratio") if figure.number >= 10 or figure.step < 1 else ()
