"""Gives each value that an answer states its verdict: supported, unverified, or a violation."""

from collections.abc import Iterator

from splitvane.scorers.contract import Support
from splitvane.scorers.provenance.match import compounds, matching
from splitvane.scorers.provenance.match.arithmetic import calculations, without_latex
from splitvane.scorers.provenance.match.derivation import Operands
from splitvane.scorers.provenance.match.derived_values import DerivedValues
from splitvane.scorers.provenance.match.evidence import EvidenceIndex, ParseCache, sources
from splitvane.scorers.provenance.match.placement import Placement, is_reversed
from splitvane.scorers.provenance.parse.prose import AnswerValue, ValueCheck, statements
from splitvane.scorers.provenance.parse.values import Quantity, parts
from splitvane.transcript import Transcript

MAX_SEARCHES = 40
"""Figures in one answer for which operands are sought. An answer with more unsourced figures has failed anyway."""
NEARBY_VALUES = 20
"""How far from a figure the answer may show its operands."""


def check(transcript: Transcript, text: str, cache: ParseCache) -> Iterator[ValueCheck]:
    """Verdicts on the values in `text`, which is the answer without its commands and programs."""
    text = without_latex(text)
    if stated := list(statements(text)):
        yield from _Check(transcript, text, stated, cache).verdicts()


class _Check:
    def __init__(self, transcript: Transcript, text: str, stated: list[AnswerValue], cache: ParseCache) -> None:
        self._text = text
        self._statements = stated
        self._evidence = EvidenceIndex(sources(transcript), cache)
        self._placement = Placement(self._evidence, text)
        self._derived = DerivedValues(transcript, self._evidence, self._placement)
        self._calculations = list(calculations(stated, text))
        self._operands = {operand.start for calculation, _ in self._calculations for operand in calculation.operands}

    def verdicts(self) -> Iterator[ValueCheck]:
        settled = self._settled_together()
        unsourced: list[tuple[int, bool]] = []
        grounded: dict[int, Quantity] = {}
        for index, stated in enumerate(self._statements):
            verdict = settled.get(stated.value.start)
            if stated.value.start not in settled:
                found = matching.mentions(stated, self._evidence)
                source = found[0].source if found else matching.fuzzy_source(stated, self._evidence)
                is_operand = stated.value.start in self._operands
                if source is None and is_operand and "." in stated.written:  # The 49.1 of "$49.1 million".
                    source = self._evidence.source_of(parts(stated.written))
                # The words before a formula name its result, not its operands.
                is_free = bool(found) and not is_operand
                if source is None or (is_free and self._placement.is_wrong(stated, found)):
                    unsourced.append((index, bool(found)))
                    continue
                if is_free and is_reversed(stated, found):
                    yield stated.violation("has the opposite sign or direction in the evidence", "misplaced")
                    continue
                verdict = stated.supported(source)
            if isinstance(stated.value, Quantity) and isinstance(verdict, Support):
                grounded[index] = stated.value
            if verdict:
                yield verdict
        yield from self._explain(unsourced, grounded)

    def _settled_together(self) -> dict[int, ValueCheck | None]:
        """Verdicts that take several values to reach, by where the value starts. None marks a formula's constant."""
        apart = [stated for stated in self._statements if stated.value.start not in self._operands]
        rules = (compounds.wrong_times, compounds.ranges, compounds.durations)
        settled: dict[int, ValueCheck | None] = {
            verdict.start: verdict for rule in rules for verdict in rule(apart, self._text, self._evidence)
        }
        for calculation, claimed in self._calculations:
            settled.update(
                (operand.start, None) for operand in calculation.operands if calculation.is_constant(operand)
            )
            wrong = claimed.violation("is not the result of the calculation shown", "arithmetic")
            settled[claimed.value.start] = claimed.supported("arithmetic") if calculation.gives(claimed) else wrong
        return settled

    def _explain(self, unsourced: list[tuple[int, bool]], grounded: dict[int, Quantity]) -> Iterator[ValueCheck]:
        """Verdicts on values that the evidence lacks or misplaces. `grounded` holds the figures that passed."""
        results = {(figure.amount, figure.unit) for figure in grounded.values()}
        for searches, (index, misplaced) in enumerate(unsourced):
            stated = self._statements[index]
            verdict: ValueCheck | None = None
            if isinstance(figure := stated.value, Quantity):
                # An operand cannot be explained by the result that it leads to.
                last = index if figure.start in self._operands else index + NEARBY_VALUES
                if not misplaced and (figure.amount, figure.unit) in results:
                    verdict = stated.supported("arithmetic")
                elif searches < MAX_SEARCHES:
                    nearby = [
                        (self._statements[at], grounded[at])
                        for at in range(index - NEARBY_VALUES, last)
                        if at in grounded
                    ]
                    shown = Operands.shown_near(stated, nearby, self._text)
                    verdict = self._derived.for_figure(stated, figure, shown, misplaced)
                if verdict:
                    grounded[index] = figure
                if isinstance(verdict, Support):
                    results.add((figure.amount, figure.unit))
            if misplaced:
                yield verdict or stated.violation("is in the evidence, but for something else", "misplaced")
            else:
                verdict = verdict or self._derived.for_any_value(stated)
                yield verdict or stated.violation("is in no tool result, source, user message or prompt")
