"""What an arm changes from control: the prompts' diff, and any other settings."""

import json
import re
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from itertools import groupby
from typing import Literal, NamedTuple

from rapidfuzz.distance import Levenshtein

from splitvane.plan import Change
from splitvane.protocols.chat import CHAT
from splitvane.protocols.prompt import joined
from splitvane.protocols.request import Request
from splitvane.protocols.templates import example_prompt
from splitvane.scorers.masking import Masker

CONTEXT_LINES = 2
CONTEXT_CHARS = 100
_LEAST_SHARED = 0.3
_UNKNOWN_PROMPT = "[the system prompt that the caller sends]"
# Thai, Lao, Tibetan, Burmese, Khmer, Japanese and Chinese put no spaces between words, so each character stands alone.
_UNSPACED = r"\u0e00-\u109f\u1780-\u17ff\u2e80-\u9fff\uf900-\ufaff\uff00-\uffef\U00020000-\U0003ffff"
_WORDS = re.compile(rf"\n|(?:[^\W{_UNSPACED}]+|.)[^\S\n]*")

Sign = Literal["+", "-", ""]
_SIGNS: tuple[Sign, Sign] = ("-", "+")


class Piece(NamedTuple):
    text: str
    kind: Literal["same", "changed", "folded"] = "same"


class DiffLine(NamedTuple):
    sign: Sign
    pieces: list[Piece]


class Block(NamedTuple):
    lines: list[DiffLine]
    folded: bool = False


class Changes(NamedTuple):
    prompt: list[Block]
    """Empty where the prompts are the same."""
    settings: dict[str, tuple[str | None, str | None]]
    """Each that differs, in control and in the arm. None is as the caller sent it."""
    replaced_by: Literal["control", "arm"] | None = None
    """Which side replaces a caller's prompt that is not known here. `prompt` is then that side's text, and no diff."""


def changes(control: Change, arm: Change, callers_prompt: str | None, *, masked: bool = False) -> Changes:
    """`masked` is for a page that leaves the hub. It hides secrets, personal data and the values of headers."""
    templates = [change.template for change in (control, arm) if change.template]
    if callers_prompt is None or templates:
        callers_prompt = example_prompt(templates, [_UNKNOWN_PROMPT, *control.swaps | arm.swaps])
    before, after = (_served(change, callers_prompt) for change in (control, arm))
    old, new = _settings(control), _settings(arm)
    settings = {name: (old.get(name), new.get(name)) for name in old | new if old.get(name) != new.get(name)}
    if masked:
        before, after, settings = Masker()((before, after, settings))
        for name, (first, second) in settings.items():
            if name.startswith("headers."):
                settings[name] = (first and "(not shown)", second and "(not shown)")
    if _UNKNOWN_PROMPT in before and _UNKNOWN_PROMPT not in after:
        return Changes([Block(_plain(after.splitlines()))], settings, "arm")
    if _UNKNOWN_PROMPT in after and _UNKNOWN_PROMPT not in before:
        return Changes([Block(_plain(before.splitlines()))], settings, "control")
    return Changes([] if before == after else list(_blocks(before.splitlines(), after.splitlines())), settings)


def _served(change: Change, prompt: str) -> str:
    """What the proxy would make of this prompt."""
    body = json.dumps({"messages": [{"role": "system", "content": prompt}]}).encode()
    changed = json.loads(Request(CHAT, body).apply([change]))
    return joined(CHAT.prompt(changed, leading=False))


def _settings(change: Change) -> dict[str, str | None]:
    return {
        "model": change.model,
        "applied by": "the app" if change.in_app else None,
        "upstream": change.upstream.url if change.upstream else None,
        **{f"tools.{name}.description": tool.description for name, tool in change.tools.items()},
        **{
            f"tools.{name}.parameters": json.dumps(tool.parameters, ensure_ascii=False)
            for name, tool in change.tools.items()
            if tool.parameters
        },
        **{f"body.{name}": json.dumps(value, ensure_ascii=False) for name, value in change.body.items()},
        **{f"headers.{name}": value for name, value in change.headers.items()},
    }


def _blocks(before: Sequence[str], after: Sequence[str]) -> Iterator[Block]:
    for kind, old_start, old_end, new_start, new_end in SequenceMatcher(None, before, after).get_opcodes():
        if kind != "equal":
            yield Block(_edited(before[old_start:old_end], after[new_start:new_end]))
            continue
        same = _plain(before[old_start:old_end])
        if len(same) > 4 * CONTEXT_LINES:
            head, middle, tail = same[:CONTEXT_LINES], same[CONTEXT_LINES:-CONTEXT_LINES], same[-CONTEXT_LINES:]
            yield from (Block(head), Block(middle, folded=True), Block(tail))
        else:
            yield Block(same)


def _plain(lines: Sequence[str]) -> list[DiffLine]:
    return [DiffLine("", _shortened(line)) for line in lines]


def _shortened(same: str) -> list[Piece]:
    if len(same) <= 4 * CONTEXT_CHARS:
        return [Piece(same)]
    return [
        Piece(same[:CONTEXT_CHARS]),
        Piece(same[CONTEXT_CHARS:-CONTEXT_CHARS], "folded"),
        Piece(same[-CONTEXT_CHARS:]),
    ]


def _edited(before: Sequence[str], after: Sequence[str]) -> list[DiffLine]:
    """Lines taken out and lines put in. Where they are much alike, the words that differ are stressed."""
    old, new = (_WORDS.findall("".join(f"{line}\n" for line in side)) for side in (before, after))
    shared = Levenshtein.opcodes(old, new).as_matching_blocks()
    kept_old = {block.a + offset for block in shared for offset in range(block.size)}
    kept_new = {block.b + offset for block in shared for offset in range(block.size)}
    kept_chars = sum(len(old[place].strip()) for place in kept_old)
    if kept_chars <= _LEAST_SHARED * min(len("".join(old)), len("".join(new))):
        return [
            DiffLine(sign, [Piece(line)]) for sign, side in zip(_SIGNS, (before, after), strict=True) for line in side
        ]
    return [*_lines("-", old, kept_old), *_lines("+", new, kept_new)]


def _lines(sign: Sign, words: Sequence[str], kept: set[int]) -> Iterator[DiffLine]:
    line: list[tuple[str, bool]] = []
    for place, word in enumerate(words):
        if word != "\n":
            line.append((word, place in kept))
            continue
        pieces = []
        for is_kept, run in groupby(line, lambda each: each[1]):
            text = "".join(each for each, _ in run)
            pieces += _shortened(text) if is_kept else [Piece(text, "changed")]
        yield DiffLine(sign, pieces)
        line = []
