"""Reduces stored tasks to the traits by which `explain` groups them."""

import re
import sys
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cache
from typing import Any

from splitvane.analysis.explain.findings import ExplainedTask, GroupKind
from splitvane.scorers import signals
from splitvane.scorers.turns import parsed
from splitvane.store import rated_tasks, texts
from splitvane.store.database import Connection
from splitvane.store.rated_tasks import RatedTask
from splitvane.transcript import ToolCall, Transcript

_MOST_BYTES = 80 * 2**20
"""Of transcripts, for one side. The older tasks beyond it are compared on what is known without their text."""
_QUESTION_CHARS, _RESULT_CHARS, _PROMPT_CHARS = 400, 1000, 30_000
_SHORT_RESULT_CHARS = 300
_SENTENCE_END = re.compile(r"\n+|(?<=[.!?])\s+|(?<=[。！？])")
_DATE_OR_TIME = re.compile(
    r"\d{4}[-/年]\d\d?[-/月]\d\d?日?(?:T[\d:.+Z-]+)?|\d\d?[/.]\d\d?[/.]\d{2,4}|\d\d?:\d\d(?::\d\d)?(?: ?[ap]m)?"
    r"|\b(?:mon|tues|wednes|thurs|fri|satur|sun)day\b|(?:星期|周)[一二三四五六日天]"
    r"|\b(?:\d\d? )?(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.? \d{1,4}(?:st|nd|rd|th)?(?:, \d{4})?\b",
    re.IGNORECASE,
)
_NOTHING_FOUND = re.compile(
    r"(?i)\W*(?:$|(?:none|null)$|(?:no|0) (?:\w+ ){0,2}(?:results?|match|found|hits|documents|records|rows)"
    r"|(?:nothing|not) found|(?:未|没有)(?:找|查|搜索|检索)到)"
)

Labels = dict[tuple[GroupKind, str], Collection[str]]
Texts = dict[tuple[GroupKind, str], str]


def read(
    db: Connection, rated: Sequence[RatedTask], scorer_versions: Mapping[str, str], *, treated: bool, fixed_topic: bool
) -> list[ExplainedTask]:
    """With `fixed_topic`, a topic comes only from what the user said before any arm had answered."""
    by_id, sentences = {task.exchange_id: task for task in rated}, cache(fixed_sentences)
    comments, scores = rated_tasks.comments(db, rated), rated_tasks.score_details(db, list(by_id), scorer_versions)

    def one(task: RatedTask, transcript: Transcript | None) -> ExplainedTask:
        said = (comments.get(task.task_key, ""), scores.get(task.exchange_id, {}))
        return reduced(task, transcript, *said, treated=treated, fixed_topic=fixed_topic, sentences=sentences)

    sizes, total, affordable = texts.sizes(db, list(by_id)), 0, []
    for exchange_id in filter(sizes.__contains__, by_id):
        if (total := total + sizes[exchange_id]) <= _MOST_BYTES:
            affordable.append(exchange_id)
    tasks = {
        exchange_id: one(by_id[exchange_id], transcript)
        for some in texts.a_few_at_a_time(db, affordable)
        for exchange_id, transcript in some.items()
    }
    return [tasks.get(task.exchange_id) or one(task, None) for task in rated]


def fixed_sentences(prompt: str) -> tuple[str, ...]:
    """Dates and times are taken out. Whatever else varies between requests is too rare to make a group."""
    sentences = (sentence.strip() for sentence in _SENTENCE_END.split(prompt))
    undated = (_DATE_OR_TIME.sub("…", each) if re.search(r"\d|day|期|周", each) else each for each in sentences if each)
    return tuple(dict.fromkeys(map(sys.intern, undated)))


def reduced(
    task: RatedTask,
    transcript: Transcript | None,
    comment: str,
    scores: Mapping[str, Any],
    *,
    treated: bool,
    fixed_topic: bool,
    sentences: Callable[[str], tuple[str, ...]] = fixed_sentences,
) -> ExplainedTask:
    labels: Labels = {("segment", ""): [task.segment] if task.segment else []}
    labels["release", ""] = [task.release] if task.release else []
    found: Texts = {("comment", ""): comment[:_QUESTION_CHARS]} if comment else {}
    numbers: dict[GroupKind, float] = {} if task.answer_chars is None else {"length": task.answer_chars}
    if task.model:
        labels["model", ""] = [task.model]
    for scorer, score in scores.items():
        _add_score(scorer, score, labels, found)
    if transcript:
        prompt = transcript.prompt if transcript.caller_prompt is None else transcript.caller_prompt
        labels["prompt", ""] = sentences(prompt[:_PROMPT_CHARS])
        labels["reply", ""] = _reply(transcript, task.result)
        numbers["steps"] = 1 + sum(message.role == "assistant" for message in transcript.messages)
        found["topic", ""] = _question(transcript, first_only=fixed_topic or task.is_named)
        _add_tools(transcript, labels, found)
    return ExplainedTask(task.exchange_id, task.unit, task.value, treated, labels, numbers, found)


def _question(transcript: Transcript, *, first_only: bool) -> str:
    """In a conversation that is not cut into tasks, the rated answer is to the last question."""
    asked = [message.text for message in transcript.messages if message.role == "user"] or [""]
    if first_only or len(asked) == 1:
        return asked[0][:_QUESTION_CHARS]
    return f"{asked[0][: _QUESTION_CHARS // 2]} {asked[-1][: _QUESTION_CHARS // 2]}"


def _reply(transcript: Transcript, result: str) -> list[str]:
    traits = {
        "refuse": signals.refuses(transcript),
        "ask the user a question": signals.asks_back(transcript.answer),
        "are cut short": signals.is_cut(transcript),
        "are empty": not (transcript.answer.strip() or transcript.tool_calls or transcript.refusal or transcript.cut),
    }
    if result != "ok":
        return ["end in an error" if result == "upstream_error" else "the caller did not wait for"]
    return [trait for trait, holds in traits.items() if holds]


def _add_score(scorer: str, score: Mapping[str, Any], labels: Labels, found: Texts) -> None:
    """The empty label stands for any finding."""
    kinds = {finding["kind"] for finding in score.get("findings", ()) if finding["severity"] != "unverified"}
    labels["scorer", scorer] = kinds | {""} if kinds else ()
    found["judge_issue", scorer] = " ".join(score.get("issues", ()))[:_QUESTION_CHARS]


def _add_tools(transcript: Transcript, labels: Labels, found: Texts) -> None:
    calls = transcript.calls_made
    labels["tool_list", ""] = [tool.name for tool in transcript.tools]
    labels["tool_called", ""] = {call.name for call in (*calls, *transcript.tool_calls)}
    # A long result is no error message, and parsing it would take most of the time.
    short = [call for call in calls if call.result is not None and (call.failed or len(call.result) < 2000)]
    failed = labels["tool_failed", ""] = {call.name for call in short if signals.call_failed(call)}
    labels["tool_empty", ""] = {call.name for call in short if call.name not in failed and _is_empty(call)}
    for call in calls:
        if call.result and len(earlier := found.get(("tool_result", call.name), "")) < _RESULT_CHARS:
            found["tool_result", call.name] = f"{earlier}\n{call.result[:_RESULT_CHARS]}"


def _is_empty(call: ToolCall) -> bool:
    if len(call.result or "") > _SHORT_RESULT_CHARS:
        return False
    result = parsed(call.result or "")
    if isinstance(result, dict):
        lists = [value for value in result.values() if isinstance(value, list)]
        return not any(lists or result.values())
    return not result if isinstance(result, list) else bool(_NOTHING_FOUND.match(str(result)))
