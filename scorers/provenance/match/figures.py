"""Giving each value that an answer states its verdict: supported, unverified, or a violation."""

from collections.abc import Iterator

from splitvane.scorers.contract import Support
from splitvane.scorers.provenance.match import compounds, fuzzy_match, matching, schedules, signs
from splitvane.scorers.provenance.match.arithmetic import calculations, without_latex
from splitvane.scorers.provenance.match.derivation import Operands
from splitvane.scorers.provenance.match.derived_values import DerivedValues
from splitvane.scorers.provenance.match.evidence import EvidenceIndex, sources
from splitvane.scorers.provenance.match.placement import Placement
from splitvane.scorers.provenance.match.verdicts import ARITHMETIC, MISPLACED, Verdict, supported, violation
from splitvane.scorers.provenance.parse.prose import AnswerValue, statements
from splitvane.scorers.provenance.parse.values import Quantity, parts
from splitvane.transcript import Transcript

MAX_SEARCHES = 40
"""Figures in one answer for which operands are sought. An answer with more unsourced figures has failed anyway."""
NEARBY_VALUES = 20
"""How far from a figure the answer may show its operands."""


def check(transcript: Transcript, text: str) -> Iterator[Verdict]:
    """Verdicts on the values in `text`, which is the answer without its commands and programs."""
    text = without_latex(text)
    if stated := list(statements(text)):
        yield from _Check(transcript, text, stated).verdicts()


class _Check:
    def __init__(self, transcript: Transcript, text: str, stated: list[AnswerValue]) -> None:
        self._text = text
        self._statements = stated
        self._evidence = EvidenceIndex(sources(transcript))
        self._placement = Placement(self._evidence, text)
        self._excuses = DerivedValues(transcript, self._evidence, self._placement)
        self._workings = list(calculations(stated, text))
        self._operands = {operand.start for working, _ in self._workings for operand in working.operands}

    def verdicts(self) -> Iterator[Verdict]:
        settled = self._settled_together()
        unsourced: list[tuple[int, bool]] = []
        sound: dict[int, Quantity] = {}
        for index, stated in enumerate(self._statements):
            verdict = settled.get(stated.value.start)
            if stated.value.start not in settled:
                found = matching.mentions(stated, self._evidence)
                source = found[0].source if found else fuzzy_match.source(stated, self._evidence)
                is_operand = stated.value.start in self._operands
                if source is None and is_operand and "." in stated.written:  # The 49.1 of "$49.1 million".
                    source = self._evidence.words.source_of(parts(stated.written))
                # The words before a formula name its result, not its operands.
                is_free = bool(found) and not is_operand
                if source is None or (is_free and self._placement.is_wrong(stated, found)):
                    unsourced.append((index, bool(found)))
                    continue
                if is_free and signs.is_reversed(stated, found):
                    yield violation(stated, "has the opposite sign or direction in the evidence", MISPLACED)
                    continue
                verdict = supported(stated, source)
            if isinstance(stated.value, Quantity) and isinstance(verdict, Support):
                sound[index] = stated.value
            if verdict:
                yield verdict
        yield from self._explain(unsourced, sound)

    def _settled_together(self) -> dict[int, Verdict | None]:
        """Verdicts that take several values to reach, by where the value starts. None marks a formula's constant."""
        apart = [stated for stated in self._statements if stated.value.start not in self._operands]
        rules = (schedules.wrong_times, compounds.ranges, compounds.durations)
        settled: dict[int, Verdict | None] = {
            verdict.start: verdict for rule in rules for verdict in rule(apart, self._text, self._evidence)
        }
        for working, claimed in self._workings:
            settled.update((operand.start, None) for operand in working.operands if working.is_constant(operand))
            wrong = violation(claimed, "is not what the working comes to", ARITHMETIC)
            settled[claimed.value.start] = supported(claimed, ARITHMETIC) if working.gives(claimed) else wrong
        return settled

    def _explain(self, unsourced: list[tuple[int, bool]], sound: dict[int, Quantity]) -> Iterator[Verdict]:
        """Verdicts on values that the evidence lacks or has in another place. `sound` holds the figures that passed."""
        results = {(figure.amount, figure.unit) for figure in sound.values()}
        for searches, (index, misplaced) in enumerate(unsourced):
            stated = self._statements[index]
            verdict: Verdict | None = None
            if isinstance(figure := stated.value, Quantity):
                # An operand cannot be explained by the result that it leads to.
                last = index if figure.start in self._operands else index + NEARBY_VALUES
                is_repeated = not misplaced and (figure.amount, figure.unit) in results
                if is_repeated or _is_true_bound(stated, figure, sound.get(index - 1)):
                    verdict = supported(stated, ARITHMETIC)
                elif searches < MAX_SEARCHES:
                    nearby = [
                        (self._statements[at], sound[at]) for at in range(index - NEARBY_VALUES, last) if at in sound
                    ]
                    shown = Operands.shown_near(stated, nearby, self._text)
                    verdict = self._excuses.for_figure(stated, figure, shown, misplaced)
                if verdict:
                    sound[index] = figure
                if isinstance(verdict, Support):
                    results.add((figure.amount, figure.unit))
            if misplaced:
                yield verdict or violation(stated, "is in the evidence, but for something else", MISPLACED)
            else:
                verdict = verdict or self._excuses.for_any_value(stated)
                yield verdict or violation(stated, "is in no tool result, source, user message or prompt")


def _is_true_bound(stated: AnswerValue, bound: Quantity, figure: Quantity | None) -> bool:
    """As the 80% of "CPU is at 23%, well below 80%" is."""
    if not (figure and bound.unit and figure.unit == bound.unit):
        return False
    follows = bound.start - figure.end <= min(len(stated.before), 20)
    return follows and stated.hedge == ("under" if figure.amount < bound.amount else "over")
