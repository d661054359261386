"""Writing down what was decided about a value."""

from splitvane.scorers.contract import Finding, Support
from splitvane.scorers.provenance.parse.prose import AnswerValue
from splitvane.scorers.provenance.parse.values import Clock, Day, Identifier, Quantity

Verdict = Finding | Support

ARITHMETIC = "arithmetic"
"""The source of a figure that follows from others in the answer, and the kind of finding where it does not."""
MISPLACED = "misplaced"
MAY_BE_DERIVED = "may be derived from the evidence, but no working is shown"

_KINDS = {Quantity: "number", Day: "date", Clock: "time", Identifier: "identifier"}


def supported(stated: AnswerValue, source: str) -> Support:
    return Support(stated.value.start, stated.value.end, source)


def violation(stated: AnswerValue, problem: str, kind: str = "") -> Finding:
    value = stated.value
    return Finding("soft", kind or _KINDS[type(value)], value.start, value.end, f"{stated.written} {problem}.")


def unverified(stated: AnswerValue, doubt: str = MAY_BE_DERIVED) -> Finding:
    value = stated.value
    return Finding("unverified", _KINDS[type(value)], value.start, value.end, f"{stated.written} {doubt}.")
