"""What the rule scorers read off a transcript: the calls of this turn, their arguments, and runs of words."""

import re
from collections.abc import Iterator, Sequence
from itertools import takewhile

import msgspec

from splitvane.transcript import ToolCall, Transcript

HAN = "\u4e00-\u9fff"
"""Chinese characters, as the inside of a character class."""
WORD = re.compile(rf"[{HAN}]|[^\W_{HAN}]+")
"""Chinese has no spaces, so each of its characters counts as a word."""
_QUOTATION = re.compile(
    r'(?<![A-Za-z\d=])"[^"\n]{1,1000}+"|“[^“”]{1,1000}+”|「[^「」]{1,1000}+」|(?m:^ {0,3}>.*)'
    r"|(?<!\w)['‘](?:[^'‘’\n]|['’](?=[a-z])){1,1000}+['’]"
)


def calls_this_turn(transcript: Transcript) -> list[ToolCall]:
    """The calls made since the user last spoke, oldest first."""
    turn = list(takewhile(lambda message: message.role != "user" or not message.text, reversed(transcript.messages)))
    return [call for message in reversed(turn) for call in message.tool_calls]


def parsed(text: str) -> object:
    """The JSON value in `text`, or else the text itself."""
    try:
        return msgspec.json.decode(text)
    except (ValueError, RecursionError):
        return text


def leaves(value: object) -> Iterator[tuple[str, object]]:
    """Each scalar in a JSON value, in order, with the name of the field that holds it."""
    pending = [("", value)]
    while pending:
        name, item = pending.pop()
        if isinstance(item, dict):
            pending.extend(reversed(item.items()))
        elif isinstance(item, list):
            pending.extend((name, element) for element in reversed(item))
        else:
            yield name, item


def runs(words: Sequence[str], length: int) -> Iterator[tuple[str, ...]]:
    """Every run of `length` consecutive words."""
    return zip(*(words[offset:] for offset in range(length)), strict=False)


def quotations(text: str) -> list[tuple[int, int]]:
    """The spans of quoted speech and block quotes, which are not the writer's own words."""
    return [match.span() for match in _QUOTATION.finditer(text)]
