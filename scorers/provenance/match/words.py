"""The evidence as plain runs of letters and digits, for values that stand inside something longer."""

import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property

from splitvane.scorers.provenance.parse.reading import narrow
from splitvane.scorers.provenance.parse.values import parts

MAX_PLACES = 200


class Words:
    """Indexes of named texts, each built when it is first needed."""

    def __init__(self, texts: Sequence[tuple[str, str]]) -> None:
        self._texts = texts

    @cached_property
    def _index(self) -> tuple[list[str], list[tuple[int, str]], dict[str, list[int]]]:
        words: list[str] = []
        ends = []
        for source, text in self._texts:
            # An escaped line break would glue its `n` to the next word.
            words += parts(narrow(text).replace("\\n", " ").replace("\\t", " "))
            ends.append((len(words), source))
        places = defaultdict(list)
        for place, word in enumerate(words):
            places[word].append(place)
        return words, ends, dict(places)

    def source_of(self, run: tuple[str, ...]) -> str | None:
        """The text in which these runs of letters and digits follow each other, whatever separates them."""
        words, ends, places = self._index
        rarest = min(range(len(run)), key=lambda index: len(places.get(run[index], ())), default=None)
        if rarest is None:
            return None
        for place in places.get(run[rarest], [])[:MAX_PLACES]:
            if tuple(words[place - rarest : place - rarest + len(run)]) == run:
                return ends[bisect_left(ends, (place + 1, ""))][1]
        return None

    @cached_property
    def abbreviations(self) -> dict[str, str]:
        """The sources of hashes by their first characters, and of long numbers by their last four."""
        short: dict[str, str] = {}
        for source, text in self._texts:
            for token in re.findall(r"[0-9a-f]{5,}", text.lower()):
                short |= {token[:length]: source for length in range(6, 13)} | {token[-4:]: source}
        return short
