"""Finds conversations for people to read: by their text or ids, and by time, arm, feedback and scores."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Annotated, Any, Literal, NamedTuple

import msgspec

from splitvane.analysis.metrics import Metric
from splitvane.clock import utc
from splitvane.records import LAST_TIME, Result
from splitvane.store import search_filters, search_index, texts
from splitvane.store.database import Connection, literal, rows, scalar
from splitvane.store.exchanges import GivenFeedback
from splitvane.store.history import Run
from splitvane.store.scores import current as current_scores
from splitvane.store.search_filters import Period
from splitvane.store.user_rows import MEASURED_SQL

PAGE_SIZE = 25
MOST_SEGMENTS = 100
MAX_QUERY_CHARS = 500
RECENT_PERIODS = 50

_IS_ANSWER = "(final OR result <> 'ok')"

Finite = Annotated[float, msgspec.Meta(ge=-1e300, le=1e300)]


class AnswerFilter(msgspec.Struct, frozen=True, omit_defaults=True):
    """Which conversations to list. Every condition that is set must hold. `hub/api/search.py` describes each."""

    q: Annotated[str, msgspec.Meta(max_length=MAX_QUERY_CHARS)] | None = None
    user: str | None = None
    task: str | None = None
    arm: str | None = None
    run: str | None = None
    segment: str | None = None
    since: Finite | None = None
    until: Finite | None = None
    metric: str | None = None
    outcome: Literal["good", "bad", "comment"] | None = None
    below: Annotated[float, msgspec.Meta(ge=0, le=1)] | None = None
    finding: Literal["any", "hard", "soft", "unverified"] | None = None
    text: Literal["kept", "any"] | None = None
    order: Literal["worst", "newest"] | None = None
    count: Literal["all"] | None = None
    before: Finite | None = None
    before_id: str = ""
    before_value: Finite | None = None
    """With `before` and `before_id`, the last conversation of the page before."""


class ListedScore(msgspec.Struct, frozen=True):
    scorer: str
    value: float | None
    severity: str | None
    """Of its worst finding."""


class ListedAnswer(msgspec.Struct):
    id: str
    started_at: datetime
    result: Result
    user: str | None
    task: str | None
    segment: str | None
    arms: dict[str, str]
    feedback: list[GivenFeedback]
    """The values that count and all comments, oldest first."""
    scores: list[ListedScore]
    value: float | None = None
    """Of the metric that was asked for."""
    question: str | None = None
    """Null where no text is stored, as is `answer`. A long one lacks its middle."""
    answer: str | None = None
    tools_called: list[str] = []


class AnswerPage(NamedTuple):
    answers: list[ListedAnswer]
    total: int
    users: int
    without_text: int
    """How many more would be listed if their text had been kept."""
    is_exact: bool
    """Otherwise the counts are of recent exchanges alone, and there may be more."""
    next: AnswerFilter | None


class _Matches(NamedTuple):
    first: list[tuple[str, float, float | None]]
    """The id, time and value of one more than a page."""
    total: int
    users: int
    without_text: int


def page(
    db: Connection, selection: AnswerFilter, versions: Mapping[str, str], metrics: Mapping[str, Metric]
) -> AnswerPage:
    """Scores count at their scorer's version in `versions`. `metrics` defines all feedback, and the selected metric."""
    metric, current = metrics.get(selection.metric or ""), current_scores(versions)
    worse = -metric.sign if metric and selection.order != "newest" else 0
    periods = search_filters.candidates(db, search_index.terms(selection.q)) if selection.q else []
    periods = [(max(since, selection.since or 0), until) for since, until in periods if until > (selection.since or 0)]
    matches, is_exact = None, False
    # A common word fills its page from recent exchanges, and counting the rest would take many times as long.
    if len(periods) > 2 * RECENT_PERIODS and not (worse or selection.count):
        recent = msgspec.structs.replace(selection, since=periods[-RECENT_PERIODS][0])
        matches = _matches(db, selection, *_selected(db, recent, periods[-RECENT_PERIODS:], current, metrics), worse)
    if matches is None or len(matches.first) <= PAGE_SIZE:
        matches, is_exact = _matches(db, selection, *_selected(db, selection, periods, current, metrics), worse), True
    found, following = matches.first[:PAGE_SIZE], None
    if len(matches.first) > PAGE_SIZE:
        last_id, at, value = found[-1]
        following = msgspec.structs.replace(selection, before=at, before_id=last_id, before_value=value)
    ids = [row[0] for row in found]
    listed = described(db, ids, versions, with_task_feedback=True)
    for exchange_id, _, value in found:
        listed[exchange_id].value = value
    for part in texts.a_few_at_a_time(db, ids):
        for exchange_id, whole in part.items():
            each = listed[exchange_id]
            each.question, each.answer = map(search_index.shortened, (whole.question, whole.answer or whole.refusal))
            each.tools_called = [call.name for call in whole.tool_calls]
    counts = matches.total, matches.users, matches.without_text
    return AnswerPage([listed[each] for each in ids], *counts, is_exact, following)


def _matches(db: Connection, selection: AnswerFilter, source: str, is_listed: str, worse: int) -> _Matches:
    """Values times `worse` order the list before times do, the greatest first."""
    rank, is_on_page = f"{worse} * value" if worse else "0::DOUBLE", "is_listed"
    if selection.before is not None:
        last = f"{_double(worse * (selection.before_value or 0))}, {_double(selection.before)}"
        # Ids are read only for the few exchanges that reach the page.
        is_on_page += f""" AND ((rank, started_at) < ({last}) OR (rank, started_at) = ({last}) AND position IN (
            SELECT rowid FROM exchanges
            WHERE started_at = {_double(selection.before)} AND id < {literal(selection.before_id)}
        ))"""
    db.execute(
        f"""CREATE OR REPLACE TEMP TABLE selected AS
        SELECT position, started_at, user_key, value, {rank} AS rank, {is_listed} AS is_listed FROM {source}"""
    )
    total, users, without_text = db.execute(
        """SELECT count(*), count(DISTINCT user_key), (SELECT count(*) FROM selected WHERE NOT is_listed)
        FROM selected WHERE is_listed"""
    ).fetchall()[0]
    first = db.execute(
        f"""WITH later AS NOT MATERIALIZED (FROM selected WHERE {is_on_page}),
        top AS (SELECT DISTINCT * FROM (SELECT rank, started_at FROM later ORDER BY ALL DESC LIMIT {PAGE_SIZE + 1})),
        tied AS MATERIALIZED (FROM later SEMI JOIN top USING (rank, started_at))
        SELECT id, started_at, value FROM tied JOIN (
            SELECT rowid AS position, id FROM exchanges WHERE rowid IN (SELECT position FROM tied)
        ) USING (position) ORDER BY rank DESC, started_at DESC, id DESC LIMIT {PAGE_SIZE + 1}"""
    ).fetchall()
    return _Matches(first, total, users, without_text)


def _double(number: float) -> str:
    return f"{literal(number)}::DOUBLE"


def _selected(
    db: Connection, selection: AnswerFilter, periods: Sequence[Period], current: str, metrics: Mapping[str, Metric]
) -> tuple[str, str]:
    """SQL for the selected exchanges with the metric's `value`, and the condition for one of them to be listed."""
    conditions, among = _conditions(selection), _by_scores(selection, current, metrics)
    metric, outcome = metrics.get(selection.metric or ""), selection.outcome
    # What was said of a task is stored with its last exchange, and the words may be in any.
    widened = _across_tasks if selection.q else str
    source = "(SELECT *, rowid AS position, NULL::DOUBLE AS value FROM exchanges)"
    if metric and metric.source == "traffic":
        source = f"(SELECT *, rowid AS position, ({MEASURED_SQL[metric.name][0]})::DOUBLE AS value FROM exchanges)"
        conditions += ["value IS NOT NULL", _is_outcome(db, metric, outcome, source)]
    elif metric:
        table = "outcomes WHERE true" if metric.source == "people" else f"scores WHERE {current}"
        values = f"{table} AND metric = {literal(metric.name)} AND value IS NOT NULL"
        values += f" AND {_is_outcome(db, metric, outcome, values)}"
        worst = f"{'min' if metric.sign > 0 else 'max'}(value) AS value"
        values = widened(values) if metric.source == "people" else values
        source = f"""(SELECT *, rowid AS position FROM exchanges)
            JOIN (SELECT exchange_id AS id, {worst} FROM {values} GROUP BY ALL) USING (id)"""
    elif outcome in ("good", "bad"):
        either = []
        for each in metrics.values():
            is_named = f"metric = {literal(each.name)}"
            either.append(f"{is_named} AND {_is_outcome(db, each, outcome, f'outcomes WHERE {is_named}')}")
        among.append(widened(f"outcomes WHERE {' OR '.join(either)}"))
    if outcome == "comment":
        among.append(widened("feedback WHERE has_comment"))
    conditions += (f"id IN (SELECT exchange_id FROM {each})" for each in among)
    if selection.q:
        conditions.append(_by_query(db, selection.q, periods))
    elif not (among or selection.user or selection.task or (metric and metric.source != "traffic")):
        # A step that only calls a tool is repeated inside the conversation that ends with the answer.
        conditions.append(_IS_ANSWER)
    is_targeted = selection.q or selection.user or selection.task or outcome == "comment"
    text = selection.text or ("any" if is_targeted else "kept")
    return f"{source} WHERE {' AND '.join(conditions)}", "had_transcript" if text == "kept" else "true"


def _conditions(selection: AnswerFilter) -> list[str]:
    equal = {"user_id": selection.user, "task": selection.task, "segment": selection.segment}
    conditions = ["true", *(f"{column} = {literal(value)}" for column, value in equal.items() if value)]
    experiment, _, arm = (selection.arm or "").partition("=")
    served = f"runs[{literal(selection.run)}]" if selection.run else f"arms[{literal(experiment)}]"
    if selection.arm or selection.run:
        conditions.append(f"{served} = {literal(arm)}" if arm else f"{served} IS NOT NULL")
    if selection.since is not None:
        conditions.append(f"started_at >= {_double(selection.since)}")
    if selection.until is not None:
        conditions.append(f"started_at < {_double(selection.until)}")
    return conditions


def _by_query(db: Connection, query: str, periods: Sequence[Period]) -> str:
    name, hexadecimal = literal(query), literal(query.lower())

    def named(*conditions: str) -> str:
        return " UNION ALL ".join(f"SELECT id FROM exchanges WHERE {each}" for each in conditions)

    by_id = named(f"id IN ({name}, {hexadecimal})", f"trace_id = {hexadecimal}", f"response_id = {name}")
    # A user or a task may be named by a word that also occurs in text. These ids are not.
    if scalar(db, f"{by_id} LIMIT 1"):
        return f"id IN ({by_id})"
    by_text = search_index.matches(search_index.terms(query), periods)
    return f"id IN (FROM ({by_text}) UNION ALL {named(f'user_id = {name}', f'task = {name}')})"


def _across_tasks(feedback: str) -> str:
    """These rows of feedback, with those about a task repeated for each of its exchanges."""
    return f"""(WITH said AS (SELECT exchange_id, value, level, task_key FROM {feedback})
        SELECT exchange_id, value FROM said
        UNION ALL SELECT id, value FROM exchanges JOIN said USING (task_key) WHERE level = 'task')"""


def _is_outcome(db: Connection, metric: Metric, outcome: str | None, values: str) -> str:
    """A value is bad on the worse side of the middle of its range. With no range, the mean of `values` divides them."""
    if outcome not in ("good", "bad"):
        return "true"
    middle = sum(metric.bounds) / 2 if metric.bounds else scalar(db, f"SELECT coalesce(avg(value), 0) FROM {values}")
    return f"{metric.sign} * (value - {_double(middle)}) {'<' if outcome == 'bad' else '>='} 0"


def _by_scores(selection: AnswerFilter, current: str, metrics: Mapping[str, Metric]) -> list[str]:
    """For each condition on scores, the rows that meet it. A metric that is a scorer's narrows them to that."""
    metric = metrics.get(selection.metric or "")
    named = literal(metric.name) if metric and metric.source in ("judge", "rule") else "scorer"
    conditions = [] if selection.below is None else [f"value < {_double(selection.below)}"]
    if selection.finding:
        conditions.append("severity IS NOT NULL" if selection.finding == "any" else f"severity = '{selection.finding}'")
    return [f"scores WHERE {current} AND metric = {named} AND {each}" for each in conditions]


def described(
    db: Connection, ids: Sequence[str], versions: Mapping[str, str], *, with_task_feedback: bool
) -> dict[str, ListedAnswer]:
    """These exchanges without their text. Feedback on a task is given with its last exchange, or else with each."""
    listed = texts.one_of("exchange_id", ids)
    found = rows(
        db,
        f"""SELECT id, started_at, result, user_id AS user, task, segment, arms, task_key FROM exchanges
        WHERE rowid IN (SELECT rowid FROM exchanges WHERE {texts.one_of("id", ids)})""",
    )
    tasks = [str(each["task_key"]) for each in found if each["task"] and with_task_feedback]
    said = _feedback(db, f"{listed} OR level = 'task' AND task_key IN ({', '.join(tasks) or 'NULL'})")
    scores = defaultdict[str, list[ListedScore]](list)
    for exchange_id, *score in db.execute(
        f"""SELECT exchange_id, scorer, value, severity FROM scores
        WHERE {listed} AND {current_scores(versions)} AND metric = scorer ORDER BY scorer"""
    ).fetchall():
        scores[exchange_id].append(ListedScore(*score))

    def describe(task_key: int, started_at: float, **fields: Any) -> ListedAnswer:
        own = [given for anchor, task, given in said if anchor == fields["id"] or (tasks and task == task_key)]
        return ListedAnswer(**fields, started_at=utc(started_at), feedback=own, scores=scores[fields["id"]])

    return {each["id"]: describe(**each) for each in found}


def _feedback(db: Connection, condition: str) -> list[tuple[str, int | None, GivenFeedback]]:
    """Each with its exchange, and with its task if it is about the whole task. A replaced value leaves its comment."""
    found = db.execute(
        f"""SELECT id, exchange_id, if(level = 'task', task_key, NULL), metric, if(standing, value, NULL), observed_at
        FROM feedback LEFT JOIN (SELECT arrival, id FROM observations WHERE has_comment) USING (arrival)
        WHERE (standing OR has_comment) AND ({condition}) ORDER BY observed_at, arrival"""
    ).fetchall()
    comments = texts.comments(db, [row[0] for row in found if row[0]])
    return [
        (exchange_id, task_key, GivenFeedback(metric, value, False, comments.get(key), utc(at)))
        for key, exchange_id, task_key, metric, value, at in found
        if value is not None or key in comments
    ]


def in_unit_interval(db: Connection) -> dict[str, bool]:
    """For each metric that has feedback, whether all of its values lie in 0..1."""
    return dict(db.execute("SELECT metric, bool_and(value BETWEEN 0 AND 1) FROM outcomes GROUP BY ALL").fetchall())


def segments(db: Connection) -> list[str]:
    """The commonest segments, in alphabetical order."""
    query = "SELECT segment FROM exchanges WHERE segment IS NOT NULL GROUP BY ALL ORDER BY count(*) DESC LIMIT ?"
    return sorted(segment for (segment,) in db.execute(query, [MOST_SEGMENTS]).fetchall())


def callers_prompt(db: Connection, run: Run) -> str | None:
    """The system prompt as the caller sent it, in the latest sampled conversation that the run matched or replayed."""
    planned = run.planned
    matched = f"""arms[{literal(planned.name)}] IS NOT NULL
        AND started_at BETWEEN {_double(run.started_at)} AND {_double(run.closed_at or LAST_TIME)}"""
    replays = texts.one_of("comparison", [planned.comparison("replay", arm) for arm in planned.mirrored])
    query = "SELECT id FROM exchanges WHERE had_transcript AND {} ORDER BY started_at DESC LIMIT 1"
    latest = scalar(db, query.format(matched)) or scalar(
        db, query.format(f"id IN (SELECT exchange_id FROM pairs WHERE {replays})")
    )
    transcript = texts.transcripts(db, [latest]).get(latest) if latest else None
    if transcript is None:
        return None
    return transcript.prompt if transcript.caller_prompt is None else transcript.caller_prompt
