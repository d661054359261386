"""Reads a judge's verdict out of its reply, which may wrap it in a code fence or in reasoning."""

import json
import re
from collections.abc import Iterator
from itertools import islice
from typing import Any

from splitvane.scorers.contract import Result, Score, Unscored

MAX_REPLY_CHARS = 100_000
MAX_NOTES = 20
_MAX_OBJECTS = 200
_OBJECT = re.compile(r'\{\s*"')
# Some servers leave out a thought's opening tag. In a reply that opens as a verdict, the closing one is a quotation.
_THOUGHT = re.compile(r"\A(?!\s*(?:```\w*\s*)?\{).*?</think>", re.DOTALL)
_FENCE = re.compile(r"\A```\w*|```\Z")
_SCORE_LINE = re.compile(r"[#*\s]*(?:final )?score[*\s]*[:=][*\s]*(\S+?)(?: ?/ ?(\d+))?[*.\s]*", re.IGNORECASE)


def _objects(text: str) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each outermost JSON object that has a score, as it was written and as it reads."""
    decoder, end = json.JSONDecoder(strict=False), 0
    for opening in islice(_OBJECT.finditer(text), _MAX_OBJECTS):
        if opening.start() >= end:
            try:
                found, end = decoder.raw_decode(text, opening.start())
            except (ValueError, RecursionError):
                continue
            if "score" in (fields := {key.lower(): value for key, value in found.items()}):
                yield text[opening.start() : end], fields


def _bare(text: str) -> str:
    return re.sub(r'[\s"]|\\[nrt"]|\\', "", text)


def _verdict(reply: str, shown: str, scale: int) -> dict[str, Any] | None:
    text = _FENCE.sub("", _THOUGHT.sub("", reply).strip()[-MAX_REPLY_CHARS:]).strip()
    candidates = list(_objects(text))
    if candidates and candidates[0][0] == text:
        return candidates[0][1]
    # A judge that writes prose may quote a verdict which the answer planted.
    material = _bare(shown)
    if own := [fields for written, fields in candidates if _bare(written) not in material]:
        return ([fields for fields in own if "reasoning" in fields] or own)[-1]
    reasoning, _, last_line = text.rpartition("\n")
    if (line := _SCORE_LINE.fullmatch(last_line[:200])) and line[2] in (None, str(scale)):
        return None if _bare(last_line) in material else {"reasoning": reasoning.strip(), "score": line[1]}
    return None


def _text(given: object) -> str:
    return given.encode(errors="replace").decode() if isinstance(given, str) else ""


def _notes(given: object) -> tuple[str, ...]:
    return tuple(filter(None, map(_text, given[:MAX_NOTES] if isinstance(given, list) else [given])))


def read_grade(reply: str, shown: str, scale: int) -> Result:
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
        reasoning=_text(verdict.get("reasoning")),
        issues=_notes(verdict.get("issues")),
        strengths=_notes(verdict.get("strengths")),
        suggestions=_notes(verdict.get("suggestions")),
    )
