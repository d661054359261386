"""Gathers the Explain page: the findings, each with its conversations, and for an alert all of its bad answers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from splitvane.analysis.degradation.alerts import Alert
from splitvane.analysis.explain.findings import Explanation
from splitvane.analysis.metrics import MEASURED
from splitvane.hub.alerting.context import fall_scope
from splitvane.hub.context import Hub
from splitvane.hub.explaining.service import Explainer, Question, find_alert
from splitvane.store import series, texts
from splitvane.store.database import Connection

SHOWN, MOST_LISTED = 10, 1000
_SHOWN_CHARS = 240


class Excerpt(NamedTuple):
    id: str
    question: str | None
    """None where no transcript is stored."""
    answer: str = ""


@dataclass(frozen=True)
class ExplainView:
    question: Question
    explanation: Explanation
    metrics: list[str]
    alert: Alert | None
    lists: dict[str, list[Excerpt]]
    """By a finding's number from 1, and under `bad` the alert's bad answers."""
    totals: dict[str, int]
    expanded: str | None
    """The one of `lists` that is shown in full."""


async def explain_view(hub: Hub, explainer: Explainer, query: Mapping[str, str]) -> ExplainView:
    question, expanded = Question.of(query), query.get("list")
    explanation = await explainer.explain(question, hub.report)
    ids: dict[str, Sequence[str]] = {str(place): each.exchanges for place, each in enumerate(explanation.findings, 1)}
    alert = find_alert(hub.report, question.alert) if question.alert else None
    if alert and (source := explainer.drift.source(alert.metric or "")):
        ids["bad"] = await hub.store.read(series.worst, fall_scope(alert, source), MOST_LISTED, each_user_once=False)
    lists = {
        key: await hub.store.read(_excerpts, each[: MOST_LISTED if key == expanded else SHOWN])
        for key, each in ids.items()
    }
    metrics = [*hub.config.feedback_metrics, *hub.config.scorers, *MEASURED]
    return ExplainView(question, explanation, metrics, alert, lists, {key: len(ids[key]) for key in ids}, expanded)


def _excerpts(db: Connection, ids: Sequence[str]) -> list[Excerpt]:
    found = {
        key: Excerpt(key, each.question[:_SHOWN_CHARS], (each.answer or each.refusal)[:_SHOWN_CHARS])
        for some in texts.a_few_at_a_time(db, ids)
        for key, each in some.items()
    }
    return [found.get(key, Excerpt(key, None)) for key in ids]
