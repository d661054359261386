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


_WITHHELD = Piece("[…] ", "changed")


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
    withholds: bool = False
    """Some of the caller's prompt is left out of the diff."""


def changes(control: Change, arm: Change, callers_prompt: str | None, *, masked: bool = False) -> Changes:
    """`masked` is for a page that leaves the hub. It hides secrets, personal data, the values of headers, and all
    words that come from the caller's prompt alone, which may hold a user's data.
    """
    templates = [change.template for change in (control, arm) if change.template]
    unknown = example_prompt(templates, [_UNKNOWN_PROMPT, *control.swaps | arm.swaps])
    before, after = _served(control, unknown), _served(arm, unknown)
    keeps_callers = [sign for sign, prompt in zip(_SIGNS, (before, after), strict=True) if _UNKNOWN_PROMPT in prompt]
    is_replaced = len(keeps_callers) == 1
    if callers_prompt is not None and not templates and (is_replaced or not masked):
        before, after = _served(control, callers_prompt), _served(arm, callers_prompt)
    old, new = _settings(control), _settings(arm)
    settings = {name: (old.get(name), new.get(name)) for name in old | new if old.get(name) != new.get(name)}
    if masked:
        before, after, settings = Masker()((before, after, settings))
        for name, (first, second) in settings.items():
            if name.startswith("headers."):
                settings[name] = (first and "(not shown)", second and "(not shown)")
    if is_replaced and callers_prompt is None:
        written = after if keeps_callers == ["-"] else before
        return Changes([Block(_plain(written.splitlines()))], settings, "arm" if keeps_callers == ["-"] else "control")
    private = keeps_callers[0] if masked and is_replaced else None
    blocks = [] if before == after else list(_blocks(before.splitlines(), after.splitlines(), private))
    withholds = any(_WITHHELD in line.pieces for block in blocks for line in block.lines)
    return Changes(blocks, settings, withholds=withholds)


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


def _blocks(before: Sequence[str], after: Sequence[str], private: Sign | None) -> Iterator[Block]:
    """What only the `private` side has is withheld."""
    for kind, old_start, old_end, new_start, new_end in SequenceMatcher(None, before, after).get_opcodes():
        if kind != "equal":
            yield Block(_edited(before[old_start:old_end], after[new_start:new_end], private))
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


def _edited(before: Sequence[str], after: Sequence[str], private: Sign | None) -> list[DiffLine]:
    """Lines taken out and lines put in. Where they are much alike, the words that differ are stressed."""
    old, new = (_WORDS.findall("".join(f"{line}\n" for line in side)) for side in (before, after))
    shared = Levenshtein.opcodes(old, new).as_matching_blocks()
    kept_old = {block.a + offset for block in shared for offset in range(block.size)}
    kept_new = {block.b + offset for block in shared for offset in range(block.size)}
    kept_chars = sum(len(old[place].strip()) for place in kept_old)
    if kept_chars <= _LEAST_SHARED * min(len("".join(old)), len("".join(new))):
        return [
            DiffLine(sign, [_WITHHELD if sign == private else Piece(line)])
            for sign, side in zip(_SIGNS, (before, after), strict=True)
            for line in side[: 1 if sign == private else None]
        ]
    return [*_lines("-", old, kept_old, private), *_lines("+", new, kept_new, private)]


def _lines(sign: Sign, words: Sequence[str], kept: set[int], private: Sign | None) -> Iterator[DiffLine]:
    line: list[tuple[str, bool]] = []
    for place, word in enumerate(words):
        if word != "\n":
            line.append((word, place in kept))
            continue
        pieces = []
        for is_kept, run in groupby(line, lambda each: each[1]):
            text = "".join(each for each, _ in run)
            pieces += _shortened(text) if is_kept else [_WITHHELD if sign == private else Piece(text, "changed")]
        yield DiffLine(sign, pieces)
        line = []
