"""Finds sampled conversations for people to read."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, NamedTuple

import msgspec

from splitvane.clock import HOUR
from splitvane.records import Result
from splitvane.store import texts
from splitvane.store.database import Connection, literal, scalar
from splitvane.store.scores import current as current_scores
from splitvane.transcript import Message, ToolCall, Transcript

PAGE_SIZE = 25
PREVIEW_CHARS = 1000
MOST_SEGMENTS = 100
RECENT_SECONDS = 6 * HOUR

_VOTES = "outcomes WHERE metric = 'thumbs'"
_COMMENTS = "feedback WHERE has_comment"


class AnswerFilter(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """Which conversations to list. Every condition that is set must hold."""

    arm: str | None = None
    """As `experiment=arm`."""
    segment: str | None = None
    vote: Literal["up", "down", "comment"] | None = None
    scorer: str | None = None
    """A scorer, or one part of it as `scorer.part`."""
    below: Annotated[float, msgspec.Meta(ge=0, le=1)] | None = None
    finding: Literal["any", "hard", "soft", "unverified"] | None = None
    before: float | None = None
    before_id: str = ""
    """With `before`, the last conversation of the page before."""


class ListedScore(NamedTuple):
    scorer: str
    value: float | None
    severity: str | None
    """Of its worst finding."""


class Listed(NamedTuple):
    id: str
    started_at: float
    result: Result
    arms: dict[str, str]
    segment: str | None
    transcript: Transcript | None
    """The beginnings of its question and its reply. None once it has expired."""
    thumbs: float | None
    commented: bool
    scores: list[ListedScore]


class Page(NamedTuple):
    answers: list[Listed]
    more: bool


def page(db: Connection, selection: AnswerFilter, versions: Mapping[str, str]) -> Page:
    """The newest selected conversations. Scores count at the version that `versions` gives for their scorer."""
    current = current_scores(versions)
    found = _newest(db, _conditions(selection, current), selection.before)
    ids = [row[0] for row in found[:PAGE_SIZE]]
    listed = texts.one_of("exchange_id", ids)
    transcripts = {key: _preview(each) for part in texts.a_few_at_a_time(db, ids) for key, each in part.items()}
    scores = _scores(db, f"{listed} AND {current}")
    thumbs = dict(db.execute(f"SELECT exchange_id, value FROM {_VOTES} AND {listed} ORDER BY observed_at").fetchall())
    commented = {key for (key,) in db.execute(f"SELECT exchange_id FROM {_COMMENTS} AND {listed}").fetchall()}
    return Page(
        [
            Listed(key, at, result, arms, segment, transcripts.get(key), thumbs.get(key), key in commented, scores[key])
            for key, at, result, arms, segment in found[:PAGE_SIZE]
        ],
        len(found) > PAGE_SIZE,
    )


def _preview(whole: Transcript) -> Transcript:
    return Transcript(
        answer=whole.answer[:PREVIEW_CHARS],
        messages=(Message("user", whole.question[:PREVIEW_CHARS]),),
        tool_calls=tuple(ToolCall(call.name) for call in whole.tool_calls),
        refusal=whole.refusal[:PREVIEW_CHARS],
    )


def _newest(db: Connection, conditions: Sequence[str], before: float | None) -> list[tuple[Any, ...]]:
    """One more than a page. A common condition fills it from the last hours, which spares a join with the rest."""
    latest = before or scalar(db, "SELECT max(started_at) FROM exchanges") or 0
    query = f"""SELECT id, started_at, result, arms, segment FROM exchanges
        WHERE started_at >= ? AND {" AND ".join(conditions)} ORDER BY started_at DESC, id DESC LIMIT {PAGE_SIZE + 1}"""
    recent = db.execute(query, [latest - RECENT_SECONDS]).fetchall()
    return recent if len(recent) > PAGE_SIZE else db.execute(query, [0]).fetchall()


def _conditions(selection: AnswerFilter, current: str) -> list[str]:
    conditions = ["had_transcript"]
    if selection.arm:
        experiment, _, arm = selection.arm.partition("=")
        conditions.append(f"arms[{literal(experiment)}] = {literal(arm)}")
    if selection.segment:
        conditions.append(f"segment = {literal(selection.segment)}")
    if selection.before is not None:
        before = f"{literal(selection.before)}::DOUBLE"
        conditions.append(f"started_at <= {before} AND (started_at < {before} OR id < {literal(selection.before_id)})")
    among = _among(selection, current)
    conditions += (f"id IN (SELECT exchange_id FROM {source})" for source in among)
    if not among:
        # A step that only calls a tool is repeated inside the conversation that ends with the answer.
        conditions.append("(final OR result <> 'ok')")
    return conditions


def _among(selection: AnswerFilter, current: str) -> Sequence[str]:
    """For each condition on feedback or scores, the rows that meet it."""
    votes = {"up": f"{_VOTES} AND value >= 0.5", "down": f"{_VOTES} AND value < 0.5", "comment": _COMMENTS}
    sources = [votes[selection.vote]] if selection.vote else []
    scores = f"scores WHERE {current} AND metric = {literal(selection.scorer) if selection.scorer else 'scorer'}"
    if selection.below is not None:
        sources.append(f"{scores} AND value < {selection.below}::DOUBLE")
    if selection.finding:
        severity = "IS NOT NULL" if selection.finding == "any" else f"= {literal(selection.finding)}"
        sources.append(f"{scores} AND severity {severity}")
    elif selection.scorer and selection.below is None:
        sources.append(f"{scores} AND value IS NOT NULL")
    return sources


def _scores(db: Connection, condition: str) -> Mapping[str, list[ListedScore]]:
    found = defaultdict[str, list[ListedScore]](list)
    for exchange_id, *score in db.execute(
        f"SELECT exchange_id, scorer, value, severity FROM scores WHERE {condition} AND metric = scorer ORDER BY scorer"
    ).fetchall():
        found[exchange_id].append(ListedScore(*score))
    return found


def segments(db: Connection) -> list[str]:
    """The commonest segments, in alphabetical order."""
    query = "SELECT segment FROM exchanges WHERE segment IS NOT NULL GROUP BY ALL ORDER BY count(*) DESC LIMIT ?"
    return sorted(segment for (segment,) in db.execute(query, [MOST_SEGMENTS]).fetchall())


def callers_prompt(db: Connection, run: str) -> str | None:
    """The system prompt as the caller sent it, in the run's latest sampled conversation."""
    latest = scalar(
        db,
        "SELECT id FROM exchanges WHERE had_transcript AND runs[?] IS NOT NULL ORDER BY started_at DESC LIMIT 1",
        [run],
    )
    transcript = texts.transcripts(db, [latest]).get(latest) if latest else None
    if transcript is None:
        return None
    return transcript.prompt if transcript.caller_prompt is None else transcript.caller_prompt
