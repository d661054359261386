"""The system prompt as pieces of text inside a request, each changed where it stands."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from splitvane.protocols.body import opened
from splitvane.protocols.values import Json

SYSTEM_ROLES = ("system", "developer")
# Claude Code's first block tells the API who is calling. It has to stay first, and whole.
_ATTRIBUTION = "x-anthropic-billing-header:"


@dataclass(slots=True)
class Piece:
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

    def remove(self) -> None:
        """Take it out, and with it a message that is left with nothing to say."""
        if self.block:
            self.owner[self.key][:] = (block for block in self.owner[self.key] if block is not self.block)
            if self.owner[self.key]:
                return
        del self.owner[self.key]
        if self.turns is not None and "tools" not in self.owner:
            self.turns[:] = (turn for turn in self.turns if turn is not self.owner)


def pieces_at(owner: Json, key: str, turns: list[Any] | None = None) -> list[Piece]:
    """The pieces of a field that holds a string, or blocks."""
    content = opened(owner, key)
    if type(content) is str:
        return [Piece(owner, key, None, turns)]
    if type(content) is not list:
        return []
    return [
        Piece(owner, key, block, turns)
        for block in _objects(content)
        if type(text := opened(block, "text")) is str and not text.startswith(_ATTRIBUTION)
    ]


def pieces_in_turns(body: Json, key: str, *, leading: bool) -> list[Piece]:
    """The pieces of a conversation's system messages: all of them, or those before its first other turn."""
    turns = opened(body, key)
    pieces = []
    for turn in _objects(turns) if type(turns) is list else ():
        if opened(turn, "role") in SYSTEM_ROLES:
            pieces += pieces_at(turn, "content", turns)
        elif leading:
            break
    return pieces


def _objects(items: list[Any]) -> Iterator[Json]:
    for index in range(len(items)):
        if type(item := opened(items, index)) is dict:
            yield item


def paragraphs(*texts: str | None) -> str:
    return "\n\n".join(filter(None, texts))


def joined(pieces: list[Piece]) -> str:
    return paragraphs(*(piece.text for piece in pieces))


def replace(pieces: list[Piece], text: str) -> None:
    # The last cache marker covered the whole prompt, and so it will again.
    kept = next((piece for piece in reversed(pieces) if piece.marked), pieces[0])
    kept.text = text
    for piece in pieces:
        if piece is not kept:
            piece.remove()


def swap(pieces: list[Piece], old: str, new: str) -> None:
    for piece in pieces:
        if old in piece.text:
            piece.text = piece.text.replace(old, new)
            if piece.block and not piece.text.strip():  # The APIs refuse an empty block.
                piece.remove()
