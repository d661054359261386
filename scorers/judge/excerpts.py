"""Cuts texts to a shared budget, keeping the passages that bear on an answer."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby

GAP = "[…]"
PASSAGE_CHARS = 300
# What a kept passage costs beside its own text: a gap mark, and the keys of the turn that holds it.
_OVERHEAD_CHARS = 60
_PASSAGE = re.compile(rf".{{1,{PASSAGE_CHARS}}}(?:\Z|[\s。，；]|,(?!\d))|.{{1,{PASSAGE_CHARS}}}", re.DOTALL)
_TERM = re.compile(r"\d(?:[\d,.]*\d)?|[^\W\d\u3400-\u9fff]{3,}")
_HAN_PAIR = re.compile(r"(?=([\u3400-\u9fff]{2}))")

PassagePosition = tuple[int, int]
"""A text's position, and a passage's position in it."""


def _terms(text: str) -> set[str]:
    """Numbers, words, and pairs of Chinese characters."""
    pairs = () if text.isascii() else _HAN_PAIR.findall(text)
    return {*" ".join(_TERM.findall(text.casefold())).replace(",", "").split(), *pairs}


def ends(text: str, limit: int) -> str:
    """The start and the end of a text that is over the limit."""
    return text if len(text) <= limit else text[: limit * 2 // 3] + GAP + text[len(text) - limit // 3 :]


def _by_worth(passages: Sequence[Sequence[str]], answer: str) -> Iterator[PassagePosition]:
    """Every passage, the most needed first. Some come more than once."""
    wanted, holders = _terms(answer), defaultdict[str, list[PassagePosition]](list)
    latest_first = range(len(passages) - 1, -1, -1)
    for text in latest_first:
        for number, passage in enumerate(passages[text]):
            for term in wanted & _terms(passage):
                holders[term].append((text, number))
    # A term that few passages hold points to the evidence, and a common one to nothing in particular.
    rarest_first = sorted(holders, key=lambda term: (len(holders[term]), not term[0].isdigit(), term))
    for term in rarest_first:
        yield from holders[term][:2]
    for text in latest_first:
        if passages[text]:
            yield from ((text, 0), (text, len(passages[text]) - 1))
    for text in latest_first:
        yield from ((text, number) for number in range(len(passages[text])))


def fit(texts: Sequence[str], answer: str, budget: int) -> list[str]:
    """The texts, oldest first, within about `budget` characters. One of which nothing is kept becomes `GAP`."""
    if sum(len(text) + _OVERHEAD_CHARS for text in texts if text) <= budget:
        return list(texts)
    passages = [_PASSAGE.findall(text) for text in texts]
    kept: set[PassagePosition] = set()
    for text, number in _by_worth(passages, answer):
        cost = len(passages[text][number]) + _OVERHEAD_CHARS
        if (text, number) not in kept and cost <= budget:
            kept.add((text, number))
            budget -= cost
    return [
        "".join(
            "".join(passage for _, passage in run) if shown else GAP
            for shown, run in groupby(enumerate(own), key=lambda numbered: (text, numbered[0]) in kept)
        )
        for text, own in enumerate(passages)
    ]
