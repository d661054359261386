"""Gathers the Answers pages: the search and its results, a user's or a task's timeline, and one answer."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import msgspec

from splitvane.analysis import wording
from splitvane.analysis.metrics import MEASURED
from splitvane.clock import utc
from splitvane.errors import NotFoundError
from splitvane.hub.api.search import Search, read_selection
from splitvane.hub.context import Hub
from splitvane.hub.dashboard.marking import MarkedText, Span, pieces
from splitvane.protocols.values import identifier
from splitvane.scorers.contract import Finding, Score
from splitvane.store import answers, history, search_index, timeline
from splitvane.store.exchanges import ExchangeDetail
from splitvane.store.search_index import fold

EXCERPT_CHARS = 240
LEAD_CHARS = 30
"""How much of an excerpt comes before the first match."""


async def search_view(hub: Hub, search: Search, query: Mapping[str, str]) -> dict[str, object]:
    selection = read_selection(query)
    metrics = await search.metrics(selection.metric)
    filters = msgspec.to_builtins(msgspec.structs.replace(selection, before=None, before_id="", before_value=None))
    # As a date field takes them.
    filters |= {name: utc(filters[name]).isoformat()[:19] for name in ("since", "until") if name in filters}
    runs = await hub.store.read(history.runs)
    arms = [f"{planned.name}={arm.name}" for planned in hub.control.plan.experiments for arm in planned.arms]
    measured = (name for name in MEASURED if name != "calls_per_task")
    return {
        "found": await search.find(selection, metrics),
        "filters": filters,
        "paged": selection.before is not None,
        "excerpt": partial(excerpt, search_index.terms(selection.q or "")),
        "arms": {arm: arm.replace("=", ": ") for arm in filter(None, (*arms, selection.arm))},
        "runs": {
            run.planned.run: f"Started {utc(run.started_at):%-d %b %Y, %H:%M}"
            for run in runs
            if run.planned.run == selection.run
        },
        "segments": await hub.store.read(answers.segments),
        "metrics": metrics,
        "metric_names": {
            name: wording.label(name).removesuffix(" per task") for name in (*metrics, *search.versions, *measured)
        },
    }


def excerpt(terms: Sequence[str], text: str) -> Iterator[tuple[str, bool]]:
    """The pieces of a line of text around its first match, and whether each is a match."""
    text, pattern = (
        search_index.shortened(text),
        "|".join(map(re.escape, sorted(terms, key=len, reverse=True))) or "(?!)",
    )

    def matches(within: str) -> Iterator[tuple[int, int]]:
        # Folding can change a text's length, so each place is found again in the original.
        places, folded_length = range(len(within) + 1), lambda end: len(fold(within[:end]))
        for match in re.finditer(pattern, fold(within)):
            start = bisect_right(places, match.start(), key=folded_length) - 1
            yield start, bisect_left(places, match.end(), key=folded_length)

    first, _ = next(matches(text), (0, 0))
    if first > 2 * LEAD_CHARS:
        text = "…" + text[first - LEAD_CHARS :]
    text, done = text if len(text) <= EXCERPT_CHARS else text[:EXCERPT_CHARS] + "…", 0
    for start, end in matches(text):
        yield from ((text[done:start], False), (text[max(start, done) : end], True))
        done = end
    yield text[done:], False


async def timeline_view(hub: Hub, search: Search, kind: str, query: Mapping[str, str]) -> dict[str, object]:
    """`kind` is user or task, and `id` names one. A task's `user` tells apart users whose tasks share a name."""
    name, offset = identifier(query.get("id")), offset_in(query)
    user, task = (name, None) if kind == "user" else (identifier(query.get("user")), name)
    found = await hub.store.read(timeline.read, user, task, offset, search.versions) if name else None
    if found is None:
        raise NotFoundError(f"No stored exchange has that {kind}. It may be too new, or have been erased.")
    return {
        "timeline": found,
        "kind": kind,
        "address": {"id": name} | ({"user": user} if user and task else {}),
        "offset": offset,
        "page_size": timeline.PAGE_SIZE,
        "metrics": await search.metrics(),
    }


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


def offset_in(query: Mapping[str, str]) -> int:
    given = query.get("offset", "")[:9]
    return int(given) if given.isdecimal() else 0
