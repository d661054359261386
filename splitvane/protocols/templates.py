"""Finds a template's values in a rendered system prompt, and fills another template with them, in linear time."""

import json
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise

from splitvane.plan import Template
from splitvane.protocols import prompt
from splitvane.protocols.prompt import PromptPiece

Parts = tuple[str, ...]
"""Fixed texts and variables' names in turn, as in `Template`."""

QUOTED_CHARS = 40
_SEPARATORS = ("\n\n", "\n", "")
"""What a template's file may have where the app cuts its prompt into blocks."""


@dataclass(slots=True)
class Fit:
    values: dict[str, str]
    starts: dict[str, int]
    """Where each value first stands in the prompt."""
    trimmed: bool
    """The prompt lacks the template's outer white space, as Jinja drops a file's last newline."""
    pieces: list[PromptPiece] | None = None
    separator: str = ""


@dataclass(frozen=True, slots=True)
class Misfit:
    """Why a prompt does not fit. It quotes only the template, so it holds nothing of any user."""

    parts: Parts
    place: int
    """The fixed text at fault."""
    chars: int
    """How much of it was found."""
    ambiguous: bool = False
    beside_block: str | None = None
    """A variable that is either empty or the whole of the neighbouring block."""

    def __str__(self) -> str:
        if self.beside_block:
            return (
                f"one of its blocks fits with nothing for {self.beside_block}, so it is unclear whether the block "
                "beside it is that value (send the two as one block, or leave that variable in its place)"
            )
        before = self.parts[: self.place]
        line = 1 + sum(text.count("\n") for text in (*before, self.parts[self.place][: self.chars]))
        expected = json.dumps(self.parts[self.place][self.chars :][:QUOTED_CHARS], ensure_ascii=False)
        if self.ambiguous:
            return (
                f"it has the text {expected} of line {line} more than once, so the end of {before[-1]} is unclear "
                f'(if that value never holds this text, set short = ["{before[-1]}"])'
            )
        if self.chars == len(self.parts[self.place]):
            return f"it first differs on line {line}, where the template ends or a variable has a second value"
        return f"it first differs on line {line}, where the template goes on with {expected}"


def fit_text(parts: Parts, text: str, settled: tuple[int, ...] = ()) -> Fit | Misfit:
    """The one way in which `text` is `parts` filled in. `settled` is as in `Template`."""
    trimmed = not (text.startswith(parts[0]) and text.endswith(parts[-1])) or (len(parts) == 1 and text != parts[0])
    skipped = len(text) - len(text.lstrip()) if trimmed else 0
    found = _split(_trim(parts), text.strip(), settled) if trimmed else _split(parts, text, settled)
    if isinstance(found, Misfit):
        return found
    return Fit(found[0], {name: start + skipped for name, start in found[1].items()}, trimmed)


def _trim(parts: Parts) -> Parts:
    return (parts[0].strip(),) if len(parts) == 1 else (parts[0].lstrip(), *parts[1:-1], parts[-1].rstrip())


def _split(parts: Parts, text: str, settled: tuple[int, ...]) -> tuple[dict[str, str], dict[str, int]] | Misfit:
    if not text.startswith(parts[0]) or (len(parts) == 1 and text != parts[0]):
        return Misfit(parts, 0, _longest_start(parts[0], text[: len(parts[0])], 0, anchored=True))
    values, starts, found_at = dict[str, str](), dict[str, int](), dict[int, int]()
    cursor, last = len(parts[0]), len(parts) - 1
    for place in range(2, len(parts), 2):
        name, fixed = parts[place - 1], parts[place]
        if name in values:
            end = cursor + len(values[name]) if text.startswith(values[name] + fixed, cursor) else -1
        else:
            end = len(text) - len(fixed) if place == last else text.find(fixed, cursor)
        if end < cursor or (place == last and text[end:] != fixed):
            return Misfit(parts, place, _longest_start(fixed, text, cursor))
        if name not in values:
            values[name], starts[name] = text[cursor:end], cursor
        found_at[place], cursor = end, end + len(fixed)
    # Each fixed text was taken where it first occurs. Another split exists only if one occurs again before the next.
    limit = found_at.get(last, 0)
    for place in range(last - 2, 0, -2):
        if place not in settled:
            if text.find(parts[place], found_at[place] + 1, limit) >= 0:
                return Misfit(parts, place, 0, ambiguous=True)
            limit = found_at[place]
    return values, starts


def _longest_start(fixed: str, text: str, cursor: int, *, anchored: bool = False) -> int:
    """How much of the start of a fixed text is in the prompt."""

    def is_absent(length: int) -> bool:
        return not text.startswith(fixed[:length]) if anchored else text.find(fixed[:length], cursor) < 0

    return bisect_left(range(1, len(fixed) + 1), True, key=is_absent)


def fit(parts: Parts, pieces: list[PromptPiece], settled: tuple[int, ...] = ()) -> Fit | Misfit:
    """Fit one piece of the prompt, or else all of them together. Of several misfits, the one that got furthest."""
    tries = [([piece], "") for piece in pieces] or [([], "")]
    tries += [(pieces, separator) for separator in _SEPARATORS if len(pieces) > 1]
    misfits = []
    for chosen, separator in tries:
        found = fit_text(parts, separator.join([piece.text for piece in chosen]), settled)
        if isinstance(found, Fit):
            found.pieces, found.separator = chosen, separator
            return found
        misfits.append(found)
    return max(misfits, key=lambda each: (each.ambiguous, each.place, each.chars))


def fit_old(template: Template, pieces: list[PromptPiece]) -> Fit | Misfit:
    """Like `fit`, but refuses a prompt whose neighbouring block may be a value that the new template moves."""
    old, new, found = template.old, template.new, fit(template.old, pieces, template.settled)
    if isinstance(found, Misfit) or len(old) == 1 or not found.pieces:
        return found
    for edge, inner in ((0, 1), (-1, -2)):
        name = old[inner]
        is_open = not (old[edge] + found.values[name]).strip() and found.pieces[edge] is not pieces[edge]
        stays = new[1::2].count(name) == 1 and new[inner] == name and not new[edge].strip()
        if is_open and not stays:
            return Misfit(old, 0, 0, beside_block=name)
    return found


def filled(parts: Parts, values: dict[str, str]) -> str:
    return "".join([values[part] if place % 2 else part for place, part in enumerate(parts)])


def example_prompt(templates: Sequence[Template], passages: Iterable[str]) -> str:
    """A prompt that meets these conditions, with each variable's name for its value."""
    if not templates:
        return "\n\n".join(passages)
    old = templates[0].old
    return filled(old, {name: f"{{{name}}}" for name in old[1::2]})


def rewrite(template: Template, found: Fit) -> None:
    """Put the new template, filled, in the pieces that fitted the old one."""
    pieces, new = found.pieces or [], _trim(template.new) if found.trimmed else template.new
    text = filled(new, found.values)
    texts = _blocks(new, text, found) if len(pieces) > 1 else [text]
    if all(map(str.strip, texts)):
        for piece, own in zip(pieces, texts, strict=True):
            piece.text = own
    else:
        prompt.replace(pieces, text)


def _blocks(new: Parts, text: str, found: Fit) -> list[str]:
    """Cut the new prompt so that each block, with its cache marker, still ends before the values that followed it."""
    gap = len(found.separator)
    ends = accumulate(len(piece.text) + gap for piece in (found.pieces or [])[:-1])
    offsets = [0, *accumulate(len(found.values[part] if place % 2 else part) for place, part in enumerate(new))]
    cuts = [-gap]
    for end in ends:
        place = next((place for place in range(1, len(new), 2) if found.starts[new[place]] >= end), None)
        cut = -1 if place is None else text.rfind(found.separator, offsets[place - 1], offsets[place])
        cuts.append(max(cut, cuts[-1]))
    return [text[start + gap : max(end, 0)] for start, end in pairwise([*cuts, len(text)])]
