"""Writing down what was decided about a value."""

from splitvane.scorers.contract import Finding, Support
from splitvane.scorers.provenance.prose import Stated
from splitvane.scorers.provenance.values import Clock, Day, Identifier, Quantity

Verdict = Finding | Support

ARITHMETIC = "arithmetic"
"""The source of a figure that follows from others in the answer, and the kind of finding where it does not."""
MISPLACED = "misplaced"
MAY_BE_DERIVED = "may be derived from the evidence, but no working is shown"

_KINDS = {Quantity: "number", Day: "date", Clock: "time", Identifier: "identifier"}


def supported(stated: Stated, source: str) -> Support:
    return Support(stated.value.start, stated.value.end, source)


def violation(stated: Stated, problem: str, kind: str = "") -> Finding:
    value = stated.value
    return Finding("soft", kind or _KINDS[type(value)], value.start, value.end, f"{stated.written} {problem}.")


def unverified(stated: Stated, doubt: str = MAY_BE_DERIVED) -> Finding:
    value = stated.value
    return Finding("unverified", _KINDS[type(value)], value.start, value.end, f"{stated.written} {doubt}.")
