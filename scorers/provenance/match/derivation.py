"""Whether a figure could have been worked out from other numbers, when no formula is written.

Given enough operands, some sum or ratio hits any figure. So only the calculations that the figure's own words name
are tried, and a hit counts only if the same search would miss most of the figure's neighbours.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import cache, cached_property
from itertools import chain, islice, zip_longest
from typing import Any, Self

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from splitvane.scorers.provenance.match.evidence import MAX_MENTIONS, EvidenceIndex, IndexedText
from splitvane.scorers.provenance.match.matching import interval, significant_digits
from splitvane.scorers.provenance.parse import units
from splitvane.scorers.provenance.parse.prose import AnswerValue
from splitvane.scorers.provenance.parse.values import Quantity

MAX_OPERANDS = 60
MAX_GROUPS = 20
CHANCE_NAMED = 0.25
"""How likely a hit by chance may be, where the figure's words name the calculation."""

_CALCULATIONS = {
    name: re.compile(rf"(?i)\b(?:{english})\b|{chinese}")
    for name, english, chinese in (
        (
            "total",
            r"(?:sub)?total\w*|\d+ (?:out )?of(?= +$| {2})|sum|combined"
            r"|altogether|together|in all|comes? to|across|each|refund\w*",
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
        ("pace", r"(?:per|an?) (?:second|minute|hour|day)|\w+/(?:s|sec|min|h)|[qrt]ps", "每(?:秒|分钟|小时|天)"),
        (
            "ratio",
            r"ratio|rate|share|proportion|percentage|margin|times|x|per|each|full"
            r"|used|usage|utili[sz]ation|of",
            "占|率|倍",
        ),
    )
}

_TIME_FACTORS = (24, 60, 1440, 3600, 86400)

Numbers = NDArray[np.float64]


def calculations_named(words: str) -> frozenset[str]:
    return frozenset(name for name, pattern in _CALCULATIONS.items() if pattern.search(words))


class Operands:
    """Groups of quantities that belong together, and what one step of arithmetic makes of each group."""

    def __init__(self, *groups: list[Quantity]) -> None:
        self._groups = [group for group in groups if group]
        self._results: dict[tuple[str, str], list[Numbers]] = {}

    @classmethod
    def shown_near(cls, stated: AnswerValue, nearby: list[tuple[AnswerValue, Quantity]], text: str) -> Self:
        """The figures around a value in the answer, and among them those of its line and those of its column."""
        start = stated.value.start
        line = [
            figure for _, figure in nearby if "\n" not in text[min(figure.end, start) : max(figure.start, start)][:500]
        ]
        # The column of a list is the figures that end its lines.
        column = [
            figure
            for other, figure in nearby
            if other.heading == stated.heading and (other.heading or not re.search(r"\d", other.after))
        ]
        everything = [figure for _, figure in nearby]
        return cls(*([line, column] if stated.heading else [everything, column]))

    @classmethod
    def related_in(cls, evidence: EvidenceIndex) -> Self:
        """Amounts belong together if they share a field, a record, or a unit within one source.

        Those of running prose do not: a report has many percentages, and no two need be about one thing.
        """
        fields, paths, records = joined = [defaultdict[Any, list[Quantity]](list) for _ in range(3)]
        for groupings in evidence.each(_groupings):
            for into, groups in zip(joined, groupings, strict=True):
                for key, group in groups.items():
                    into[key] += group
        # `seats.economy` and `prices.economy` are two series as well as one.
        narrower = [group for (_, field), group in paths.items() if len(group) < len(fields.get(field, ()))]
        kinds = (fields.values(), narrower, records.values(), [list(chain(*evidence.each(_line_totals)))])
        return cls(*(group for groups in kinds for group in [group for group in groups if group[1:]][:MAX_GROUPS]))

    def with_sums(self, evidence: EvidenceIndex) -> "Operands":
        """One group of all that the evidence has, and of each group's sum: what a second step could start from."""
        sums = (replace(group[0], number=sum(q.amount for q in group), scale=1) for group in self._groups)
        return Operands(list(islice(chain((quantity for quantity, _ in evidence.amounts), sums), MAX_OPERANDS)))

    def beside(self, figure: Quantity, hedge: str, evidence: EvidenceIndex, chance: float) -> bool:
        """Whether `figure` is the sum or the difference of one of these operands and one in the evidence."""
        groups = list(chain(*self._groups)), [quantity for quantity, _ in evidence.amounts[:MAX_MENTIONS]]
        ours, theirs = (np.unique(_in_base_unit(figure.dimension, group, _rows(group))) for group in groups)
        results = _joined(np.add.outer(ours, theirs), np.subtract.outer(ours, theirs))
        return _beats_chance(figure, hedge, lambda _: [np.sort(np.abs(results))], chance)

    def give(self, figure: Quantity, hedge: str, calculations: Iterable[str], chance: float) -> bool:
        """Whether the calculations hit `figure`, and at most the share `chance` of its neighbours."""
        names = sorted(calculations)
        return bool(names) and _beats_chance(
            figure, hedge, lambda dimension: (tier for name in names for tier in self._tiers(name, dimension)), chance
        )

    @cached_property
    def _by_form(self) -> list[tuple[list[Quantity], Numbers]]:
        """Groups of one form, such as the records of a list, are calculated together as the rows of an array."""
        forms = defaultdict(list)
        for group in (group[:MAX_OPERANDS] for group in self._groups):
            forms[*((q.unit, q.number > 0, _may_be_how_many(q)) for q in group)].append(group)
        return [(groups[0], _rows(*groups)) for groups in forms.values()]

    def _tiers(self, calculation: str, dimension: str) -> list[Numbers]:
        """Sorted results, from the likeliest form of the calculation to the least likely."""
        if (calculation, dimension) not in self._results:
            by_group = (_results(calculation, dimension, *form) for form in self._by_form)
            tiers = zip_longest(*by_group, fillvalue=np.empty(0))
            self._results[calculation, dimension] = [np.sort(np.abs(_joined(*tier))) for tier in tiers]
        return self._results[calculation, dimension]


def _beats_chance(figure: Quantity, hedge: str, tiers: Callable[[str], Iterable[Numbers]], chance: float) -> bool:
    low, high = interval(figure, hedge)
    reach = 50 if significant_digits(figure) > 2 else 10
    shifts = np.arange(-reach, reach + 1) * max(high - low, figure.step * figure.scale)
    shifts = shifts[high + shifts > 0]
    own, lows, highs = int(shifts.searchsorted(0)), low + shifts, high + shifts
    for dimension, size in figure.unit or (("", 1),):
        # Operands with no unit may be in the figure's own unit, or lack its scale.
        for factor in {size, 1, 1 / figure.scale}:
            hits = np.zeros(len(shifts), dtype=bool)
            for results in tiers(dimension):
                hits |= results.searchsorted(highs * factor) > results.searchsorted(lows * factor)
                if np.count_nonzero(hits) - hits[own] > chance * (len(hits) - 1):
                    break
                if hits[own]:
                    return True
    return False


def _groupings(text: IndexedText) -> list[dict[Any, list[Quantity]]]:
    """A text's amounts by field, by field and parent, and by record."""
    fields, paths, records = (defaultdict[Any, list[Quantity]](list) for _ in range(3))
    for quantity, mention in text.amounts:
        if not mention.is_in_prose:
            records[mention.record].append(quantity)
            if mention.field or quantity.unit:
                fields[mention.field or (mention.source, quantity.dimension)].append(quantity)
                paths[mention.parent, mention.field].append(quantity)
    return [fields, paths, dict(islice(((key, group) for key, group in records.items() if group[1:]), MAX_GROUPS))]


def _line_totals(text: IndexedText) -> list[Quantity]:
    """Each price times the quantity in its record."""
    fields = {mention.field for _, mention in text.amounts}
    counts, prices = set(filter(units.is_count_field, fields)), set(filter(units.is_money, fields))
    quantities = {mention.record: count.amount for count, mention in text.amounts if mention.field in counts}
    return [
        replace(price, number=price.number * quantities[mention.record])
        for price, mention in text.amounts
        if mention.field in prices and mention.record in quantities
    ]


def may_be_elapsed(figure: Quantity, evidence: EvidenceIndex) -> bool:
    """Whether it is a length of time that lies between two of the evidence's times, or two of its dates."""
    return units.SECONDS in dict(figure.unit) and any(
        Operands(points).give(figure, "", ("difference",), CHANCE_NAMED) for points in evidence.timelines
    )


def _results(calculation: str, dimension: str, group: list[Quantity], amounts: Numbers) -> Iterator[Numbers]:
    """`amounts` has a row for each group that has the form of `group`."""
    like = _in_base_unit(dimension, group, amounts)
    is_share = dimension == units.PERCENT
    percentages = np.array([quantity.dimension == units.PERCENT for quantity in group])
    if calculation == "total":
        yield _joined(like[:, 1:] + like[:, :-1], like.sum(1) if like.shape[1] > 2 else like[:, :0])
        yield np.add(*_pairs(like))
        running = np.hstack([np.zeros((len(like), 1)), like.cumsum(1)])
        yield np.subtract(*_pairs(running, apart=3))  # Every longer run of operands.
        if not is_share:
            yield like[:, :, None] * amounts[:, None, [_may_be_how_many(quantity) for quantity in group]]
    elif calculation == "complement":
        yield 100 - like
        yield 100 - 100 * like[like < 1]
    elif calculation == "pace":
        yield _joined(like[..., None] / _TIME_FACTORS, like[..., None] * _TIME_FACTORS)
    elif calculation == "average" and like.shape[1] > 1:
        yield like.mean(1)
        if like.shape[1] <= 12:
            yield np.add(*_pairs(like)) / 2
    elif calculation == "difference":
        yield np.subtract(*_pairs(like))
        if is_share:
            yield 100 - like
            first, second = _pairs(_in_base_unit(None, group, amounts))
            yield 100 * _joined(first / second, second / first) - 100
    elif calculation == "ratio":
        first, second = _pairs(_in_base_unit(None, group, amounts * ~percentages))
        yield _joined(first / second, second / first) * (100 if is_share else 1)
        if is_share:
            yield 100 * like / like.sum(1, keepdims=True)  # Each one's share of all.
            yield 100 * np.array([first, second]) / (first + second)
    if not is_share and calculation != "average" and percentages.any():
        yield like[:, :, None] * amounts[:, None, percentages] / 100


def _may_be_how_many(quantity: Quantity) -> bool:
    return not quantity.dimension and quantity.amount < 100 and quantity.amount % 1 == 0


def _in_base_unit(dimension: str | None, group: list[Quantity], amounts: Numbers) -> Numbers:
    """The operands that have this dimension or none, in its base unit. None takes every operand.

    So does a figure that has no unit itself, at their face value.
    """
    sizes = {
        unit: dict(unit).get(dimension or unit[0][0], 0) if unit and dimension != "" else 1
        for unit in {quantity.unit for quantity in group}
    }
    scaled = amounts * [sizes[quantity.unit] for quantity in group]
    kept: Numbers = scaled[:, scaled.min(0) > 1e-12]  # Smaller ones would overflow a ratio.
    return kept


def _rows(*groups: list[Quantity]) -> Numbers:
    return np.array([[quantity.amount for quantity in group] for group in groups], dtype=np.float64)


def _joined(*arrays: Numbers) -> Numbers:
    return np.concatenate(arrays, axis=None)


_pair_indexes = cache(np.tril_indices)


def _pairs(numbers: Numbers, apart: int = 1) -> tuple[Numbers, Numbers]:
    later, earlier = _pair_indexes(numbers.shape[1], -apart)
    return numbers[:, later], numbers[:, earlier]
