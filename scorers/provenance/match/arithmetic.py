"""Arithmetic that an answer writes out, such as `(29 - 25) / 25 = 16%`."""

import ast
import operator
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise, product

from splitvane.scorers.provenance.match.matching import interval
from splitvane.scorers.provenance.parse import units
from splitvane.scorers.provenance.parse.prose import AnswerValue
from splitvane.scorers.provenance.parse.values import Quantity

MAX_OPERANDS = 40
CONSTANTS = frozenset((1, 2, 8, 12, 24, 60, 100, 365, 1000, 1024, 3600))
"""Numbers that belong to a formula, not to the data."""

_SIGNS = str.maketrans("×x÷–[]{}", "**/-()()")
_WORDS = {
    "plus": "+",
    "minus": "-",
    "times": "*",
    "multiplied by": "*",
    "divided by": "/",
    "加": "+",
    "减去": "-",
    "乘以": "*",
    "除以": "/",
}
_LATEX_SIGNS = {"\\times": "×", "\\cdot": "×", "\\div": "÷", "\\approx": "≈", "\\%": "%", "\\left": "", "\\right": ""}
_LATEX_SIGN = re.compile("|".join(map(re.escape, _LATEX_SIGNS)))
_FRACTION = re.compile(r"\\frac\{([^{}]{1,100})\}\{([^{}]{1,100})\}")
_OPERATOR_WORD = re.compile("|".join(_WORDS))
# Between two operands: a few words that say what the first is, then an operator among brackets and signs.
_LINK = re.compile(
    r"(?: \([A-Za-z][^()\d]{0,30}\)|(?:[ /](?!x )[A-Za-z]{1,15}){1,3}|[\u4e00-\u9fff]{1,3})?"
    r"([ )\]]{0,8}[-–+*/×x÷][-+ (\[]{0,10})[$€£¥]? {0,2}([(-]{0,2})"
)
_EQUALS = re.compile(
    r"(?i)[^\d=≈]{0,30}?(?:[=≈]|\bequals|\b(?:answer|result) is|等于|结果[是为]|答案[是为])[^\d\n]{0,16}"
)
_OPERATORS: dict[type, Callable[[float, float], float]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
}


@dataclass(frozen=True)
class Calculation:
    operands: tuple[Quantity, ...]
    results: tuple[float, ...]
    """What it comes to, under each way to read its units."""

    def gives(self, stated: AnswerValue) -> bool:
        figure = stated.value
        if not isinstance(figure, Quantity):
            return False
        low, high = interval(figure, stated.hedge)
        if figure.step == 1 and not figure.unit:
            low, high = min(low, figure.amount - 0.5), max(high, figure.amount + 0.5)
        sizes = [1, 1 / figure.scale, *(size for _, size in figure.unit), *[0.01] * (figure.dimension == units.PERCENT)]
        return any(low * size <= result <= high * size for result in self.results for size in sizes)

    def is_constant(self, operand: Quantity) -> bool:
        """Whether an operand needs no source: a constant, or the number of terms in an average."""
        return (operand.number in CONSTANTS and operand.dimension in ("", units.PERCENT)) or (
            not operand.unit and operand.number < len(self.operands)
        )


def without_latex(text: str) -> str:
    """Formulas in LaTeX as plain arithmetic, with the same length, so that spans still hold."""
    text = _LATEX_SIGN.sub(lambda sign: _LATEX_SIGNS[sign[0]].ljust(len(sign[0])), text)
    return _FRACTION.sub(_fraction, text)


def _fraction(match: re.Match[str]) -> str:
    """Brackets round both halves need one character more than there is between them, so the upper one moves left."""
    return f"    ({match[1]})/({match[2]})" if re.search("[-+×]", match[2]) else f"     ({match[1]})/{match[2]} "


def calculations(statements: list[AnswerValue], text: str) -> Iterator[tuple[Calculation, AnswerValue]]:
    """Each run of quantities joined by operators, with the figure that the answer says it comes to."""
    figures = [(stated, stated.value) for stated in statements if isinstance(stated.value, Quantity)]
    chains: list[tuple[list[tuple[AnswerValue, Quantity]], list[str]]] = []
    for stated, figure in figures:
        gap = text[chains[-1][0][-1][1].end : figure.start] if chains else ""
        link = len(gap) < 60 and _LINK.fullmatch(_OPERATOR_WORD.sub(lambda word: _WORDS[word[0]], gap))
        if link:
            chains[-1][0].append((stated, figure))
            chains[-1][1].append((link[1] + link[2]).translate(_SIGNS))
        else:
            chains.append(([(stated, figure)], []))
    for (chain, links), (following, more) in pairwise(chains):
        operands = tuple(figure for _, figure in chain)
        claimed, between = following[0][0], text[operands[-1].end : following[0][1].start]
        if not links or more or len(chain) > MAX_OPERANDS or len(between) > 70 or not _EQUALS.fullmatch(between):
            continue
        opening = re.split(r"[^-(\[ $]", chain[0][0].before)[-1].replace("$", "").translate(_SIGNS)
        if results := tuple(_results(opening, operands, links)):
            yield Calculation(operands, results), claimed


def _results(opening: str, operands: tuple[Quantity, ...], links: list[str]) -> Iterator[float]:
    def in_base(operand: Quantity, reading: int) -> float:
        size = operand.unit[reading][1] if operand.unit else 1
        return operand.amount * (size / 100 if operand.dimension == units.PERCENT else size)

    readings = {
        tuple(operand.amount for operand in operands),
        *(tuple(in_base(o, at) for o in operands) for at in (0, -1)),
    }
    # A dash before the first operand may be a bullet.
    for start, numbers in product({opening, opening.lstrip(" -")}, readings):
        formula = start + "".join(f"{number!r}{link}" for number, link in zip(numbers, [*links, ""], strict=True))
        unclosed = formula.count("(") - formula.count(")")
        formula = ("(" * -unclosed + formula + ")" * unclosed).strip()
        # Accountants write -110 as (110).
        for variant in {formula, re.sub(r"\(([\d.]+)\)", r"(-\1)", formula)}:
            with suppress(SyntaxError, ArithmeticError):
                yield abs(_evaluate(ast.parse(variant, mode="eval").body))


def _evaluate(node: ast.expr) -> float:
    match node:
        case ast.Constant(value=int(number) | float(number)):
            return number
        case ast.UnaryOp(op=sign, operand=operand):
            return -_evaluate(operand) if isinstance(sign, ast.USub) else _evaluate(operand)
        case ast.BinOp(left=left, op=sign, right=right) if type(sign) in _OPERATORS:
            return _OPERATORS[type(sign)](_evaluate(left), _evaluate(right))
    raise SyntaxError
