"""The statistics of trusting a judge: agreement, bias towards length, and a mean corrected by people's labels."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

MIN_LENGTH_SPREAD = 0.25
"""In doublings, as a standard deviation. Lengths that are more alike cannot show what twice the length is worth."""


class Estimate(NamedTuple):
    value: float
    variance: float


class UnlabelledScores(NamedTuple):
    """The judge's scores of the answers that nobody labelled."""

    size: int = 0
    mean: float = 0.0
    variance: float = 0.0

    @classmethod
    def of(cls, values: Sequence[float]) -> "UnlabelledScores":
        return cls(len(values), float(np.mean(values)), float(np.var(values))) if values else cls()


def alphas(items: Iterable[Iterable[float]]) -> dict[str, float]:
    """Krippendorff's alpha at each level of measurement, from the labels of each item.

    Krippendorff (2011), "Computing Krippendorff's Alpha-Reliability". An item with one label tells nothing, and
    alpha is undefined, so left out, when all labels are the same.
    """
    shared = [counts for counts in map(Counter, items) if counts.total() > 1]
    levels = sorted({value for counts in shared for value in counts})
    if len(levels) < 2:
        return {}
    position = {value: index for index, value in enumerate(levels)}
    coincidences = np.zeros((len(levels), len(levels)))
    for counts in shared:
        for first, second in product(counts, repeat=2):
            pairs = counts[first] * (counts[second] - (first == second))
            coincidences[position[first], position[second]] += pairs / (counts.total() - 1)
    values, totals = np.array(levels), coincidences.sum(axis=0)
    ranks = totals.cumsum() - totals / 2
    gaps = np.subtract.outer(values, values)
    distances = {"nominal": gaps != 0, "ordinal": np.subtract.outer(ranks, ranks) ** 2, "interval": gaps**2}
    if levels[0] >= 0:
        distances["ratio"] = (gaps / np.where(gaps != 0, np.add.outer(values, values), 1)) ** 2
    expected = np.outer(totals, totals) / (totals.sum() - 1)
    return {level: float(1 - (coincidences * d).sum() / (expected * d).sum()) for level, d in distances.items()}


def kappa(pairs: Mapping[tuple[float, float], float]) -> float | None:
    """Cohen's kappa, from how often each pair of verdicts came. None where chance alone explains all agreement."""
    firsts, seconds = defaultdict[float, float](float), defaultdict[float, float](float)
    for (first, second), count in pairs.items():
        firsts[first] += count
        seconds[second] += count
    if len(firsts.keys() | seconds.keys()) < 2:
        return None
    total = sum(pairs.values())
    observed = sum(count for (first, second), count in pairs.items() if first == second) / total
    by_chance = sum(count * seconds[verdict] for verdict, count in firsts.items()) / total**2
    return (observed - by_chance) / (1 - by_chance)


def length_bias(people: Sequence[float], judge: Sequence[float], chars: Sequence[float]) -> Estimate | None:
    """What doubling an answer's length adds to the judge's score, among answers that people score alike.

    None where the lengths are too alike.
    Least squares with White's (1980) standard errors, as scores on a short scale vary unevenly.
    """
    doublings = np.log2(np.maximum(chars, 1))
    controls = np.column_stack([np.ones(len(people)), people])
    own_length, own_score = (
        column - controls @ np.linalg.lstsq(controls, column, rcond=None)[0] for column in (doublings, np.array(judge))
    )
    spread = own_length @ own_length
    if len(people) <= 3 or spread < len(people) * MIN_LENGTH_SPREAD**2:
        return None
    slope = own_length @ own_score / spread
    residuals = own_score - slope * own_length
    variance = ((own_length * residuals) ** 2).sum() / spread**2 * len(people) / (len(people) - 3)
    return Estimate(round(float(slope), 12), round(float(variance), 24))


def corrected_mean(people: Sequence[float], judge: Sequence[float], others: UnlabelledScores) -> Estimate:
    """The mean that people would give all the answers, from scores in 0..1.

    Angelopoulos, Duchi and Zrnic (2023), "PPI++". It assumes that the labelled answers are a random sample, and
    that no two answers share a user.
    """
    y, f, n = np.array(people), np.array(judge), len(people)
    weight = 0.0
    if others.size > 1:
        share = n / (n + others.size)
        pooled = share * f.var() + (1 - share) * (others.variance + share * (f.mean() - others.mean) ** 2)
        if pooled > 0:
            covariance = np.mean((y - y.mean()) * (f - f.mean()))
            weight = float(np.clip(covariance / ((1 + n / others.size) * pooled), 0, 1))
    # Labels that all match the judge, or each other, do not prove that the next one will: the rule of three.
    unexplained = max(float(np.var(y - weight * f, ddof=1)), (3 / 1.96) ** 2 / n)
    variance = unexplained / n + weight**2 * others.variance / max(others.size, 1)
    return Estimate(float(y.mean() + weight * (others.mean - f.mean())), variance)


def interval(estimate: Estimate, lowest: float = -math.inf, highest: float = math.inf) -> tuple[float, float]:
    """At 95%, for one look."""
    margin = 1.959964 * math.sqrt(estimate.variance)
    return max(lowest, estimate.value - margin), min(highest, estimate.value + margin)
