"""Totals over users, and how to replace some users' part in them without going back to the others."""

from itertools import zip_longest
from typing import Any, TypeVar

import msgspec
import numpy as np
from numpy.typing import NDArray

from splitvane.analysis.abtest.arrival import Delays
from splitvane.analysis.abtest.estimates import Moments, Summary
from splitvane.arrays import Floats

T = TypeVar("T")

_STEPS_A_DOUBLING = 8
_RESIDUE = 1e-11
"""What is left of a total, where less than this share of it is, is rounding."""
_TRUSTED = 1e-6
# Rounding in a spread that is no larger cannot hide that of the smallest real values, such as costs in dollars.
_HARMLESS_SPREAD = 1e3
_HARMLESS_TO_A_MEAN = 1e12


class PrecisionLostError(ArithmeticError):
    """An outlier was taken out, and its rounding error would outweigh the rest. The total must be counted anew."""


class PlaceTotals(msgspec.Struct, frozen=True):
    """Of one arm, or of one segment in it."""

    users: int = 0
    exchanges: int = 0
    metrics: dict[str, Summary] = {}


class ArmTotals(msgspec.Struct, frozen=True):
    whole: PlaceTotals = PlaceTotals()
    segments: dict[str, PlaceTotals] = {}
    activity: Moments = Moments()
    returning: Moments = Moments()
    cross_sums: tuple[float, ...] = ()
    """Row after row."""
    delays: dict[str, dict[int, int]] = {}
    """By metric: what `count_delays` gives."""


class Totals(msgspec.Struct, frozen=True):
    """Of one run. Every number in it adds up over users."""

    arms: dict[str, ArmTotals] = {}
    seconds_in: float = 0.0
    """The sum over exchanges of the time from the run's start to theirs."""
    in_other_segments: int = 0
    """Exchanges whose segment has no totals of its own."""
    beyond_unit_interval: dict[str, int] = {}
    """By metric: its values outside 0..1."""


def replaced(total: T, old: T, new: T) -> T:
    """The total with the part `old` taken out and `new` put in. Each is one of this file's types, or a piece of one."""
    return total if old == new else _replaced(total, old, new)


def _replaced(total: Any, old: Any, new: Any) -> Any:
    kind = type(total)
    if kind is Moments:
        return _without(total + new, old)
    if kind is int:
        return total + new - old
    if kind is float:
        left = total + new - old
        return left if abs(left) > _RESIDUE * abs(old) else 0.0
    if kind is dict:
        zeros = {key: type(value)() for key, value in (total | old | new).items()}
        return {
            key: replaced(total.get(key, zero), old.get(key, zero), new.get(key, zero)) for key, zero in zeros.items()
        }
    if kind is tuple:
        return tuple(replaced(*each) for each in zip_longest(total, old, new, fillvalue=0.0))
    return kind(*map(replaced, *map(msgspec.structs.astuple, (total, old, new))))


def _without(whole: Moments, part: Moments) -> Moments:
    """Taking users out is adding them with negative weights. If the rest all agree, no trace of variance is left."""
    if not part.users or whole.users == part.users:
        return Moments() if part.users else whole
    rest = whole + Moments(-part.users, -part.weight, part.mean, -part.weight_squared, -part.tilt, -part.spread)
    harmless = _HARMLESS_SPREAD if rest.users > 1 else _HARMLESS_TO_A_MEAN
    if whole.spread > harmless and rest.spread < _TRUSTED * whole.spread:
        raise PrecisionLostError
    if rest.users > 1 and rest.spread > _RESIDUE * whole.spread:
        return rest
    return Moments(rest.users, rest.weight, round(rest.mean, 11) + 0.0, rest.weight_squared)


def count_delays(seconds: Floats, is_high: NDArray[np.bool_]) -> dict[int, int]:
    """Each is rounded up by at most 9%, and values in the upper half of their range are counted apart."""
    steps = np.ceil(_STEPS_A_DOUBLING * np.log2(np.maximum(seconds / 60, 1))).astype(np.intp)
    counts = np.bincount(2 * steps + is_high)
    return {int(key): int(counts[key]) for key in counts.nonzero()[0]}


def delays_of(totals: Totals, metric: str) -> dict[tuple[str, bool], Delays]:
    """For `learn_arrival`."""
    found = {}
    for name, arm in totals.arms.items():
        for is_high in (False, True):
            counted = sorted(pair for pair in arm.delays.get(metric, {}).items() if pair[1] and pair[0] % 2 == is_high)
            if counted:
                keys, counts = np.array(counted).T
                found[name, is_high] = 60 * 2 ** (keys // 2 / _STEPS_A_DOUBLING), counts
    return found
