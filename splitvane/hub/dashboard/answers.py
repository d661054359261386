"""Gathers the Answers pages: the filters of the list, and one answer with its findings marked."""

from collections.abc import Mapping
from dataclasses import dataclass

import msgspec

from splitvane.errors import UserError
from splitvane.hub.dashboard.marking import MarkedText, Span, pieces
from splitvane.scorers.contract import Finding, Score
from splitvane.store.answers import AnswerFilter
from splitvane.store.exchanges import ExchangeDetail


def read_selection(query: Mapping[str, str]) -> AnswerFilter:
    """A form sends its blank fields too."""
    try:
        return msgspec.convert({key: value for key, value in query.items() if value}, AnswerFilter, strict=False)
    except msgspec.ValidationError as error:
        raise UserError(f"The address holds a filter that cannot be read: {error}. Choose it from the list.") from None


@dataclass(frozen=True)
class AnswerView:
    exchange: ExchangeDetail
    details: dict[str, Score]
    """Of each score that has findings or reasoning."""
    findings: list[tuple[str, Finding]]
    """With the scorer of each, in the order that numbers them."""
    pieces: list[MarkedText]


def answer_view(exchange: ExchangeDetail) -> AnswerView:
    details = {name: msgspec.convert(score.detail, Score) for name, score in exchange.scores.items() if score.detail}
    findings = sorted(
        ((name, finding) for name, score in details.items() for finding in score.findings),
        key=lambda pair: (pair[1].start == pair[1].end, pair[1].start),
    )
    spans = [
        Span(finding.severity, finding.start, finding.end, finding.message, number)
        for number, (_, finding) in enumerate(findings, 1)
    ]
    spans += (
        Span("supported", value.start, value.end, f"Supported by {value.source}")
        for score in details.values()
        for value in score.supported
    )
    return AnswerView(exchange, details, findings, list(pieces(exchange.answer or "", spans)))
