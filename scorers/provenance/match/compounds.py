"""Values that only mean something together: a range, and a length of time written in pieces."""

from collections.abc import Iterator
from itertools import pairwise

from splitvane.scorers.provenance.match import matching
from splitvane.scorers.provenance.match.derivation import may_be_elapsed
from splitvane.scorers.provenance.match.evidence import EvidenceIndex
from splitvane.scorers.provenance.match.verdicts import MISPLACED, Verdict, supported, unverified, violation
from splitvane.scorers.provenance.parse import units
from splitvane.scorers.provenance.parse.prose import AnswerValue
from splitvane.scorers.provenance.parse.reading import is_range, whole_durations
from splitvane.scorers.provenance.parse.values import Quantity


def ranges(statements: list[AnswerValue], text: str, evidence: EvidenceIndex) -> Iterator[Verdict]:
    """A range must not keep one end of a range in the evidence and move the other."""
    for first, second in pairwise(statements):
        low, high = first.value, second.value
        if not (isinstance(low, Quantity) and isinstance(high, Quantity) and high.unit and is_range(low, high, text)):
            continue
        lows, highs = evidence.range_ends
        kept_low, kept_high = (high.dimension, low.amount) in lows, (high.dimension, high.amount) in highs
        is_change = first.before.endswith(("from ", "从"))
        if kept_low != kept_high and not first.hedge and not is_change:
            yield violation(second if kept_low else first, "is not an end of the evidence's range", MISPLACED)


def durations(statements: list[AnswerValue], text: str, evidence: EvidenceIndex) -> Iterator[Verdict]:
    """The pieces of "2 hours 5 minutes" need no source if their sum has one."""
    by_start = {stated.value.start: stated for stated in statements}
    for whole, pieces in whole_durations([stated.value for stated in statements], text):
        # The last piece may be cut off as well as rounded.
        found = evidence.between(units.SECONDS, whole.amount - whole.step / 2, whole.amount + whole.step)
        if found := found or matching.amounts(whole, "", evidence):
            yield from (supported(by_start[piece.start], found[0].source) for piece in pieces)
        elif may_be_elapsed(whole, evidence):
            yield from (unverified(by_start[piece.start]) for piece in pieces)
