"""The system prompt as pieces of text inside a request, each changed where it stands."""

import re
from typing import Any

import msgspec

from splitvane.protocols.body import objects, opened
from splitvane.protocols.values import Json

SYSTEM_ROLES = ("system", "developer")
# Claude Code's first block tells the API who is calling. It has to stay first, and whole.
_ATTRIBUTION = "x-anthropic-billing-header:"


class PromptPiece(msgspec.Struct):
    """One string of the prompt: `owner[key]`, or the text of one of the blocks there."""

    owner: Json
    key: str
    block: Json | None = None
    turns: list[Any] | None = None
    """The conversation, where `owner` is one of its messages."""

    @property
    def text(self) -> str:
        found: str = self.block["text"] if self.block else self.owner[self.key]
        return found

    @text.setter
    def text(self, text: str) -> None:
        if self.block:
            self.block["text"] = text
        else:
            self.owner[self.key] = text

    @property
    def marked(self) -> bool:
        """Whether it carries more than text, such as a cache marker."""
        return bool(self.block and self.block.keys() - {"type", "text"})


def pieces_at(owner: Json, key: str, turns: list[Any] | None = None) -> list[PromptPiece]:
    """The pieces of a field that holds a string, or blocks."""
    if type(opened(owner, key)) is str:
        return [PromptPiece(owner, key, None, turns)]
    return [
        PromptPiece(owner, key, block, turns)
        for block in objects(owner, key)
        if type(text := opened(block, "text")) is str and not text.startswith(_ATTRIBUTION)
    ]


def pieces_in_turns(body: Json, key: str, *, leading: bool) -> list[PromptPiece]:
    """The pieces of a conversation's system messages: all of them, or those before its first other turn."""
    pieces: list[PromptPiece] = []
    turns = opened(body, key)
    for index, turn in enumerate(turns) if type(turns) is list else ():
        if type(turn) is dict or type(turn := opened(turns, index)) is dict:
            if opened(turn, "role") in SYSTEM_ROLES:
                pieces += pieces_at(turn, "content", turns)
            elif leading:
                break
    return pieces


def paragraphs(*texts: str | None) -> str:
    return "\n\n".join(filter(None, texts))


def joined(pieces: list[PromptPiece]) -> str:
    return pieces[0].text if len(pieces) == 1 else paragraphs(*[piece.text for piece in pieces])


def replace(pieces: list[PromptPiece], text: str) -> None:
    # The last cache marker covered the whole prompt, and so it will again.
    kept = pieces[0]
    if len(pieces) > 1:
        kept = next((piece for piece in reversed(pieces) if piece.marked), kept)
        _remove([piece for piece in pieces if piece is not kept])
    kept.text = text


def swap(pieces: list[PromptPiece], swaps: dict[str, str]) -> None:
    """All at once, so that no swap acts on what another has put in."""
    passages = re.compile("|".join(map(re.escape, swaps)))
    swapped = [piece for piece in pieces if any(passage in piece.text for passage in swaps)]
    for piece in swapped:
        piece.text = passages.sub(lambda found: swaps[found[0]], piece.text)
    _remove([piece for piece in swapped if piece.block and not piece.text.strip()])  # The APIs refuse an empty block.


def _remove(pieces: list[PromptPiece]) -> None:
    """Take pieces out, and with them each message that is left with nothing to say."""
    gone = {id(piece.block) for piece in pieces if piece.block}
    turns: list[Any] = []
    for piece in {id(piece.owner): piece for piece in pieces}.values():
        owner = piece.owner
        if piece.block and (blocks := [block for block in owner[piece.key] if id(block) not in gone]):
            owner[piece.key] = blocks
            continue
        del owner[piece.key]
        if piece.turns is not None and "tools" not in owner:
            gone.add(id(owner))
            turns = piece.turns
    turns[:] = [turn for turn in turns if id(turn) not in gone]
