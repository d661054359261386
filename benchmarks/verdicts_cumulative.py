"""The estimate as it stood at each of many looks, from one pass over the observations."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from splitvane.analysis.abtest.estimates import Moments, weights
from splitvane.arrays import Floats

Integers = NDArray[np.intp]

# Running sums lose this much, relative to the terms that were subtracted.
_ROUNDING = 1e-10


@dataclass(frozen=True)
class CumulativeSums:
    """For each look, the sums over users of 1, w, w m, w², w² m and w² m², with m measured from `origin`.

    The sums of separate sets of users add up, given one origin.
    """

    sums: Floats
    origin: float = 0.0

    def columns(self) -> Floats:
        """The fields of `Moments`, a row each, with a column for each look."""
        users, weight, first, weight_squared, second, third = self.sums
        mean = np.divide(first, weight, out=np.zeros_like(first), where=users > 0)
        tilt = second - mean * weight_squared
        spread = third - mean * (second + tilt)
        spread[spread < _ROUNDING * third] = 0.0
        return np.stack([users, weight, mean + self.origin, weight_squared, tilt, spread])

    def moments(self, looks: Integers | slice = slice(None)) -> list[Moments]:
        return [Moments(round(users), *rest) for users, *rest in self.columns()[:, looks].T.tolist()]


def accumulate(
    users: Integers, values: Floats, seen_at: Integers, looks: int, rho: float, origin: float = 0.0
) -> CumulativeSums:
    """Each user's observations must lie together, in order of time. `seen_at` is the first look that includes each."""
    size = len(users)
    sums = np.zeros((6, looks))
    if not size:
        return CumulativeSums(sums, origin)
    starts = np.flatnonzero(np.concatenate(([True], users[1:] != users[:-1])))
    lengths = np.diff(starts, append=size)
    counts = np.arange(1.0, size + 1) - np.repeat(starts, lengths)
    centred = values - origin
    totals = np.cumsum(centred)
    totals -= np.repeat(totals[starts] - centred[starts], lengths)
    weight = weights(counts, rho)
    weighted = weight * totals / counts

    sums[0] = np.bincount(seen_at[starts], minlength=looks)
    for row, term in enumerate((weight, weighted, weight * weight, weight * weighted, weighted * weighted), 1):
        # Each observation replaces what its user had added before.
        step = np.diff(term, prepend=0.0)
        step[starts] = term[starts]
        sums[row] = np.bincount(seen_at, step, looks)
    return CumulativeSums(sums.cumsum(axis=1), origin)
