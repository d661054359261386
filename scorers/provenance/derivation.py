"""Whether a figure could have been worked out from other numbers, when no formula is written.

Given enough operands, some sum or ratio hits any figure. So only the calculations that the figure's own words name
are tried, and a hit counts only if the same search would miss most of the figure's neighbours.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import zip_longest
from typing import Self

import numpy as np
from numpy.typing import NDArray

from splitvane.scorers.provenance import units
from splitvane.scorers.provenance.evidence import Evidence
from splitvane.scorers.provenance.matching import interval, significant_digits
from splitvane.scorers.provenance.values import Quantity

MAX_OPERANDS = 60
MAX_GROUPS = 20
CHANCE_NAMED = 0.25
"""How likely a hit by chance may be, where the figure's words name the calculation."""

_CALCULATIONS = {
    name: re.compile(rf"(?i)\b(?:{english})\b|{chinese}")
    for name, english, chinese in (
        (
            "total",
            r"total\w*|sum|combined|altogether|together|in all|comes? to|across|each|refund\w*",
            "共|总|合计|累计",
        ),
        (
            "difference",
            r"differen\w+|change\w*|increas\w+|decreas\w+|gr[eo]w\w*|rose|fell|drop\w*|up|down"
            r"|more(?! than)|less(?! than)"
            r"|fewer|higher|lower|faster|slower|cheaper|sav\w+|remain\w*|left|leav\w+|free\w*|available|extra|additional"
            r"|refund\w*|net|headroom|by",
            "差|[增减][加少长幅]|上[升涨]|下[降跌]|提[高升]|降低|剩|还有|可用|释放|[多少高低快慢]了",
        ),
        ("average", r"averag\w+|mean", "平均|均值"),
        (
            "ratio",
            r"ratio|rate|share|proportion|percentage|margin|times|x|per|each|full"
            r"|used|usage|utili[sz]ation|of (?:the|all|total)",
            "占|率|倍",
        ),
    )
}

Numbers = NDArray[np.float64]


def calculations_named(words: str) -> frozenset[str]:
    return frozenset(name for name, pattern in _CALCULATIONS.items() if pattern.search(words))


class Operands:
    """Groups of quantities that belong together, and what one step of arithmetic makes of each group."""

    def __init__(self, *groups: list[Quantity]) -> None:
        self._groups = [group for group in groups if group]
        self._results: dict[tuple[str, str], list[Numbers]] = {}

    @classmethod
    def related_in(cls, evidence: Evidence) -> Self:
        """Amounts belong together if they share a field, a record, or a unit within one source."""
        fields, paths, records = defaultdict(list), defaultdict(list), defaultdict(list)
        for quantity, mention in evidence.amounts:
            records[mention.record].append(quantity)
            if mention.field or quantity.unit:
                fields[mention.field or (mention.source, quantity.dimension)].append(quantity)
                paths[mention.parent, mention.field].append(quantity)
        # `seats.economy` and `prices.economy` are two series as well as one.
        narrower = [group for (_, field), group in paths.items() if len(group) < len(fields.get(field, ()))]
        kinds = (fields.values(), narrower, records.values())
        return cls(*(group for groups in kinds for group in [group for group in groups if group[1:]][:MAX_GROUPS]))

    def give(self, figure: Quantity, hedge: str, calculations: Iterable[str], chance: float) -> bool:
        """Whether the calculations hit `figure`, and at most the share `chance` of its neighbours."""
        low, high = interval(figure, hedge)
        reach = 25 if significant_digits(figure) > 2 else 10
        shifts = np.arange(-reach, reach + 1) * max(high - low, figure.step * figure.scale)
        shifts = shifts[high + shifts > 0]
        for dimension, size in figure.unit or (("", 1),):
            # Operands with no unit may be in the figure's own unit, or lack its scale.
            for factor in {size, 1, 1 / figure.scale}:
                hits = np.zeros(len(shifts), dtype=bool)
                for results in (tier for name in sorted(calculations) for tier in self._tiers(name, dimension)):
                    hits |= results.searchsorted((high + shifts) * factor) > results.searchsorted(
                        (low + shifts) * factor
                    )
                    if hits[shifts == 0].any() and hits[shifts != 0].mean() <= chance:
                        return True
        return False

    def _tiers(self, calculation: str, dimension: str) -> list[Numbers]:
        """Sorted results, from the likeliest form of the calculation to the least likely."""
        if (calculation, dimension) not in self._results:
            by_group = (_results(calculation, dimension, group[:MAX_OPERANDS]) for group in self._groups)
            tiers = zip_longest(*by_group, fillvalue=np.empty(0))
            self._results[calculation, dimension] = [np.sort(np.abs(np.concatenate(tier))) for tier in tiers]
        return self._results[calculation, dimension]


def may_be_elapsed(figure: Quantity, evidence: Evidence) -> bool:
    """Whether it is a length of time that lies between two of the evidence's times, or two of its dates."""
    return units.SECONDS in dict(figure.unit) and any(
        Operands(points).give(figure, "", ("difference",), CHANCE_NAMED) for points in evidence.timelines
    )


def _results(calculation: str, dimension: str, group: list[Quantity]) -> Iterator[Numbers]:
    like = _amounts(group, dimension)
    is_share = dimension == units.PERCENT
    if calculation == "total":
        yield np.append(like[1:] + like[:-1], [like.sum()] * (len(like) > 2))
        yield np.add(*_pairs(like))
        yield np.subtract(*_pairs(np.concatenate([[0], like.cumsum()]), apart=3))  # Every longer run of operands.
        if not is_share:
            yield np.multiply(*_pairs(like))
    elif calculation == "complement":
        yield 100 - like
    elif calculation == "average" and len(like) > 1:
        yield np.array([like.mean()])
        if len(like) <= 12:
            yield np.add(*_pairs(like)) / 2
    elif calculation == "difference":
        yield np.subtract(*_pairs(like))
        if is_share:
            yield 100 - like
            first, second = _pairs(_amounts(group, None))
            yield 100 * np.concatenate([first / second, second / first]) - 100
    elif calculation == "ratio":
        first, second = _pairs(_amounts([quantity for quantity in group if quantity.dimension != units.PERCENT], None))
        yield np.concatenate([first / second, second / first]) * (100 if is_share else 1)
        if is_share:
            yield 100 * np.concatenate([first, second]) / np.tile(first + second, 2)
    if (
        not is_share
        and calculation != "average"
        and (shares := [q.amount for q in group if q.dimension == units.PERCENT])
    ):
        yield np.outer(like, shares).ravel() / 100


def _amounts(group: list[Quantity], dimension: str | None) -> Numbers:
    """The operands that have this dimension or none, in its base unit. None takes every operand."""
    sizes = (
        dict(quantity.unit).get(quantity.dimension if dimension is None else dimension, 0) if quantity.unit else 1
        for quantity in group
    )
    amounts = np.array([quantity.amount * size for quantity, size in zip(group, sizes, strict=True)], dtype=np.float64)
    return amounts[amounts > 1e-12]  # Smaller ones would overflow a ratio.


def _pairs(numbers: Numbers, apart: int = 1) -> tuple[Numbers, Numbers]:
    later, earlier = np.nonzero(np.tri(len(numbers), k=-apart, dtype=bool))
    return numbers[later], numbers[earlier]
