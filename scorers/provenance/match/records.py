"""Values of the wrong record: the answer describes one host, item or order, and gives it the value of another.

A record is a JSON object, a row or a line. Its traits are the names and figures that it holds, and it is described
by its own traits and by those of the records above and below it.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property

from splitvane.scorers.provenance.match.evidence import EvidenceIndex, IndexedText
from splitvane.scorers.provenance.parse.mentions import RECORDS_A_TEXT, Mention
from splitvane.scorers.provenance.parse.prose import AnswerValue
from splitvane.scorers.provenance.parse.subjects import VAGUE_WORD
from splitvane.scorers.provenance.parse.units import field_words
from splitvane.scorers.provenance.parse.values import Day, Identifier, Quantity
from splitvane.scorers.turns import HAN

MAX_PLACES = 30
"""Records looked at for one trait, and values for one record."""
MAX_TRAIT_WORDS = 8
MAX_DEPTH = 4
ITEM_CHARS = 400

Trait = tuple[str, ...]

_WORD = re.compile(rf"[a-z]+|\d+(?:\.\d+)*|[{HAN}]")
_IDLE = re.compile(r",(?<=\d,)(?=\d{3})|\.0+\b|0(?<=\.\d0)\b|s(?<=[a-z]s)(?![a-z])")
"""Separators, trailing zeros and plurals, which two spellings of one trait may differ in."""
_PLAIN_NUMBER = re.compile(r"\d+(?:\.\d*[1-9])?")
_COMPARES = re.compile(
    r"(?i)\b(?:than|others?|rest|versus|vs|compared|instead|not|all|both|respectively|differen\w+)\b|n't|其[他余]|比|分别"
)
_COMMON_WORDS = re.compile("[a-z _]+")
_CONJUNCTION = re.compile(r"(?i), |\b(?:and|while|whereas|but|against)\b|[，、而]")
_DETAIL = re.compile(r"( *)(?:[-*•] )?[^:\n]{1,40}:[* ]{0,4}[#$]?")
"""The start of a line such as "- Price: "."""


class Records:
    def __init__(self, evidence: EvidenceIndex, answer: str) -> None:
        self._evidence = evidence
        self._answer = answer
        self._texts = {text.number: text for text in evidence.texts}

    def has_rival(self, stated: AnswerValue, found: list[Mention]) -> bool:
        """Whether the answer describes, better than any record with this value, a record with another in its place."""
        slotted = [(mention, _slot(mention)) for mention in found]
        places = [mention for mention, slot in slotted if slot and mention.record >= 0]
        is_loose = any(not slot and mention.source != "prompt" for mention, slot in slotted)
        if not places or is_loose or not _can_be_placed(stated):
            return False
        passage = _passage(stated, self._answer)
        if _COMPARES.search(passage):
            return False
        words = _words(passage)
        distinctive = {words[at : at + n] for n in self._trait_lengths for at in range(len(words) - n + 1)}
        distinctive.discard(_words(stated.written))
        if isinstance(stated.value, Identifier) and not stated.caption:
            # Where a name and a figure disagree, it is the figure that is reported.
            distinctive = {trait for trait in distinctive if not trait[0][0].isdigit()}
        described = self._described(distinctive)
        _, proper_names = self._holders
        slots = {slot for mention, slot in slotted if slot and mention.record >= 0}
        for record in described:
            rivals = [other for other in self._mentions(record) if _slot(other) in slots]
            if rivals and not any(_is_in(_words(_written(other)), words) for other in rivals):
                theirs = self._traits(record, described)
                # A record of another kind, or one that only a passing word points to, needs a clearer lead.
                alike = any(self._fields(record) == self._fields(mention.record) for mention in places)
                named = len(theirs) > 1 or any(trait in proper_names or _opens(trait, words) for trait in theirs)
                ours = (self._traits(mention.record, described) for mention in places)
                if all(traits < theirs and len(theirs - traits) >= (1 if alike and named else 2) for traits in ours):
                    return True
        return False

    def is_in_another_field(self, stated: AnswerValue, found: list[Mention]) -> bool:
        """As in "Item ID: 974", where 974 is the `product_id` of a record that has an `item_id` too."""
        name = field_words(stated.caption)
        return bool(name) and all(
            m.field and not {*name} <= {*field_words(m.field)} and name in map(field_words, self._fields(m.record))
            for m in found
        )

    def _mentions(self, record: int) -> list[Mention]:
        """A JSON object's keys are in no record, and are all filed under -1."""
        text = self._texts[record // RECORDS_A_TEXT] if record >= 0 else self._last_with_keys
        return text.by_record.get(record, [])[:MAX_PLACES]

    @cached_property
    def _last_with_keys(self) -> IndexedText:
        return max(reversed(self._evidence.texts), key=lambda text: -1 in text.by_record)

    @cached_property
    def _trait_lengths(self) -> set[int]:
        return {len(trait) for trait in self._holders[0] if len(trait) <= MAX_TRAIT_WORDS}

    @cached_property
    def _holders(self) -> tuple[dict[Trait, list[int]], set[Trait]]:
        """The records that hold each trait of the answer, and the traits that are more than a common word."""
        said = set(_words(self._answer))
        holders: dict[Trait, list[int]] = defaultdict(list)
        proper_names = set()
        for names in self._evidence.each(_names_by_last_word):
            for word in names.keys() & said:
                for trait, name, records in names[word]:
                    if said.issuperset(trait):
                        holders[trait] += records[:MAX_PLACES]
                        if not _COMMON_WORDS.fullmatch(name):
                            proper_names.add(trait)
        return holders, proper_names

    def _fields(self, record: int) -> set[str]:
        return {mention.field for mention in self._mentions(record) if mention.field}

    def _lineage(self, record: int) -> Iterator[int]:
        enclosing = self._texts[record // RECORDS_A_TEXT].enclosing if record >= 0 else {}
        for _ in range(MAX_DEPTH):
            yield record
            if (record := enclosing.get(record, -1)) < 0:
                break

    def _described(self, said: set[Trait]) -> dict[int, tuple[set[Trait], set[Trait]]]:
        """The records that the passage speaks of, each with the traits that it holds, and that it or its parts do."""
        described: dict[int, tuple[set[Trait], set[Trait]]] = defaultdict(lambda: (set(), set()))
        holders, _ = self._holders
        for trait in filter(_is_distinctive, said & holders.keys()):
            for record in holders[trait][:MAX_PLACES]:
                described[record][0].add(trait)
                for holder in self._lineage(record):
                    described[holder][1].add(trait)
        return dict(described)

    def _traits(self, record: int, described: dict[int, tuple[set[Trait], set[Trait]]]) -> set[Trait]:
        above = (described[holder][0] for holder in self._lineage(record) if holder in described)
        return set().union(*above, described[record][1] if record in described else ())


def _is_in(trait: Trait, words: Trait) -> bool:
    return 0 < len(trait) <= MAX_TRAIT_WORDS and f" {' '.join(trait)} " in f" {' '.join(words)} "


def _names_by_last_word(text: IndexedText) -> dict[str, list[tuple[Trait, str, list[int]]]]:
    names = defaultdict(list)
    for name, records in text.names.items():
        if trait := _words(name):
            names[trait[-1]].append((trait, name, records))
    return names


def _can_be_placed(stated: AnswerValue) -> bool:
    """Not a date, which is indexed once; a small count, which may be the answer's own; or an end of a change."""
    is_small_count = stated.written.isdigit() and len(stated.written) == 1 and not stated.caption
    return not (
        isinstance(stated.value, Day) or is_small_count or stated.before.endswith(("from ", " to ", "从", "到"))
    )


def _is_distinctive(trait: Trait) -> bool:
    return len("".join(trait)) > 1 and not VAGUE_WORD.fullmatch(" ".join(trait))


def _opens(trait: Trait, words: Trait) -> bool:
    return trait in (words[: len(trait)], words[1 : len(trait) + 1] if words[0] == "the" else ())


def _passage(stated: AnswerValue, answer: str) -> str:
    """The words that say whose value it is: its item of a list, or its part of a sentence."""
    start, end = stated.value.start, stated.value.end
    *earlier, lead = answer[max(start - ITEM_CHARS, 0) : start].split("\n")
    rest, *later = answer[end : end + ITEM_CHARS].split("\n")
    if detail := _DETAIL.fullmatch(lead):
        above, below = _details(earlier[::-1], detail[1]), _details(later, detail[1])
        title = earlier[-len(above) - 1 :][:1] if len(earlier) > len(above) else []
        return " ".join([*title, *above, lead, rest, *below])
    before, after = stated.before, stated.after
    # Another value of the same form, beyond a conjunction, has words of its own.
    like = re.compile(re.sub(r"(?:\d|\\\.|,)+", r"[\\d.,]*\\d", re.escape(stated.written)))
    if (other := [*like.finditer(before)][-1:]) and (cut := _CONJUNCTION.search(before, other[0].end())):
        before = before[cut.end() :]
    if (following := like.search(after)) and (cuts := [*_CONJUNCTION.finditer(after, 0, following.start())]):
        after = after[: cuts[-1].start()]
    return f"{before} ; {after}"


def _details(lines: list[str], indent: str) -> list[str]:
    """The first lines that are details at the same depth."""
    for index, line in enumerate(lines):
        if not (detail := _DETAIL.match(line)) or detail[1] != indent or line.rstrip("* ").endswith(":"):
            return lines[:index]
    return lines


def _words(text: str) -> Trait:
    return (text,) if _PLAIN_NUMBER.fullmatch(text) else tuple(_WORD.findall(_IDLE.sub("", text.lower())))


def _written(mention: Mention) -> str:
    value = mention.value
    return (
        f"{value.number:.15g}"
        if isinstance(value, Quantity) and not mention.line
        else mention.line[value.start : value.end]
    )


def _slot(mention: Mention) -> tuple[type, str] | None:
    """What makes the values of different records comparable: their field, or else their unit."""
    value = mention.value
    name = mention.field or (
        value.dimension if isinstance(value, Quantity) and mention.source.startswith("tool") else ""
    )
    return (type(value), name) if name else None
