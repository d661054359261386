"""Reads a judge's verdict out of its reply, which may wrap it in a code fence or in reasoning."""

import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from splitvane.scorers.contract import Score, ScoreResult, Unscored

MAX_REPLY_CHARS = 100_000
MAX_NOTES = 20
_MAX_BROKEN_OBJECTS = 200
_OBJECT = re.compile(r'\{\s*"')
# Some servers leave out a thought's opening tag. In a reply that opens as a verdict, the closing one is a quotation.
_THOUGHT = re.compile(r"\A(?!\s*(?:```\w*\s*)?\{).*?</think>|\A\s*<think>.*", re.DOTALL)
_BEFORE_A_FIELD = re.compile(r'(?:"\s*:\s*\[?|\}\s*,)\s*\Z')
_SCORE_FIELD = re.compile(r"""["{,\]}]\s*["']score["']\s*:[^,}\n]{0,40}[,}\n]""", re.IGNORECASE)
_FENCE = re.compile(r"\A```\w*|```\Z")
_SCORE_LINE = re.compile(r"[#*\s]*(?:final )?score[*\s]*[:=][*\s]*(\S+?)(?: ?/ ?(\d+))?[*.\s]*", re.IGNORECASE)


class _Written(NamedTuple):
    start: int
    end: int
    fields: dict[str, Any]


def _objects(text: str) -> Iterator[_Written]:
    """Each outermost JSON object. One that lies inside a broken object is only a part of that."""
    decoder, end, broken = json.JSONDecoder(strict=False), 0, 0
    while broken < _MAX_BROKEN_OBJECTS and (opening := _OBJECT.search(text, end)):
        start = opening.start()
        try:
            found, end = decoder.raw_decode(text, start)
        except (ValueError, RecursionError):
            end, broken = opening.end(), broken + 1
            continue
        if not (broken and _BEFORE_A_FIELD.search(text[max(0, start - 80) : start])):
            yield _Written(start, end, {key.lower(): value for key, value in found.items()})


def _bare(text: str) -> str:
    return re.sub(r"""[\s"']|\\[nrt"]|\\""", "", text)


def _score_line(text: str, material: str, scale: int) -> dict[str, Any] | None:
    reasoning, _, last_line = text.rpartition("\n")
    line = _SCORE_LINE.fullmatch(last_line[:200])
    if line and line[2] in (None, str(scale)) and _bare(last_line) not in material:
        return {"reasoning": reasoning.strip(), "score": line[1]}
    return None


def _verdict(reply: str, shown: str, scale: int) -> dict[str, Any] | None:
    text = _FENCE.sub("", _THOUGHT.sub("", reply).strip()[-MAX_REPLY_CHARS:]).strip()
    objects = list(_objects(text))
    if objects and objects[0][:2] == (0, len(text)):
        return objects[0].fields
    # A judge that writes prose may quote a verdict which the answer planted.
    material = _bare(shown)
    own = [each for each in objects if "score" in each.fields and _bare(text[each.start : each.end]) not in material]
    whole = [each for each in own if "reasoning" in each.fields]
    if not whole and (line := _score_line(text, material, scale)):
        return line
    if not own:
        return None
    chosen = (whole or [each for each in own if text[each.start - 1 : each.start] in ("", "\n")] or own)[-1]
    # A later score that is in no object belongs to the real verdict, which is broken: this one is a draft or a part.
    after = [each for each in objects if each.start >= chosen.start]
    gaps = zip((each.end for each in after), [*(each.start for each in after[1:]), len(text)], strict=True)
    return None if any(_SCORE_FIELD.search(text, *gap) for gap in gaps) else chosen.fields


def _text(given: object) -> str:
    return given.encode(errors="replace").decode() if isinstance(given, str) else ""


def _notes(given: object) -> tuple[str, ...]:
    return tuple(filter(None, map(_text, given[:MAX_NOTES] if isinstance(given, list) else [given])))


def read_grade(reply: str, shown: str, scale: int) -> ScoreResult:
    """The score in `reply`, scaled from 1..`scale` to 0..1. `shown` is the material that the judge was grading."""
    verdict = _verdict(reply, shown, scale) or {}
    try:
        # By way of text, so that "2" is a score and `true` is none.
        score = float(str(verdict.get("score")))
    except ValueError:
        return Unscored("unreadable_grade", failed=True, detail=f"The judge wrote: {reply[:300]}")
    if not 1 <= score <= scale:
        return Unscored("grade_out_of_range", failed=True, detail=f"The judge gave {score:g}, on 1 to {scale}.")
    return Score(
        (score - 1) / (scale - 1),
        reasoning="\n".join(_notes(verdict.get("reasoning"))),
        issues=_notes(verdict.get("issues")),
        strengths=_notes(verdict.get("strengths")),
        suggestions=_notes(verdict.get("suggestions")),
    )
