"""The difference between two arms that answered the same requests. Probes, replay and shadow all use it."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from splitvane.analysis.abtest.boundaries import mixture, z_above
from splitvane.analysis.metrics import Interval

TUNING = 0.08
"""The always-valid interval is tightest for a difference of about this share of the scale."""


class PairedDifference(NamedTuple):
    users: int
    baseline: float
    challenger: float
    centre: float
    """The difference, drawn a little towards 0. The interval is around this."""
    variance: float
    scale: float

    def interval(self, alpha: float, *, one_look: bool = False) -> Interval:
        """Unless it is for `one_look`, it holds however often it is looked at."""
        if not self.variance:
            return self.centre, self.centre
        errors = z_above(alpha / 2) if one_look else mixture((TUNING * self.scale) ** 2 / self.variance, alpha)
        margin = errors * math.sqrt(self.variance)
        return self.centre - margin, self.centre + margin


def paired_difference(
    users: ArrayLike, baseline: ArrayLike, challenger: ArrayLike, *, rho: float, scale: float | None = 1.0
) -> PairedDifference:
    """From a row for each pair, clustered by user, with the weights of the live comparison.

    `scale` is the largest possible difference, and None takes the arms' level for it. Two users are added, one of them
    with a difference of that size, which keeps the interval honest when few pairs differ. With one pair a user, this is
    the interval for matched proportions of Agresti and Min (2005).
    """
    _, codes, counts = np.unique(users, return_inverse=True, return_counts=True)
    weights = counts / (1 + rho * (counts - 1))
    weights = weights / weights.mean()
    before, after = (np.bincount(codes, np.asarray(values, float)) / counts for values in (baseline, challenger))
    levels = [float(np.average(means, weights=weights)) for means in (before, after)]
    scale = max(map(abs, levels)) if scale is None else scale
    size = len(counts) + 2
    centre = float(weights @ (after - before)) / size
    # A heavy user pulls the mean towards their own difference, which hides their residual (MacKinnon and White 1985).
    leverage = (size - 1) / (size - weights)
    squares = float(np.sum((weights * leverage * (after - before - centre)) ** 2)) + scale**2 + 2 * centre**2
    return PairedDifference(len(counts), levels[0], levels[1], centre, squares / size**2, scale)
