"""Learns how late good and bad outcomes are reported, so that recent exchanges are judged for their age.

If successes are reported later than failures, the latest hours always look bad, and the limit on their loss is raised
by the share of successes that may still be missing. If failures come later, those hours look good: they can show a
drop, but no recovery. Where both come equally soon or late, nothing changes and nothing waits.
"""

import math
from dataclasses import dataclass, field
from typing import Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from splitvane.analysis.degradation.baseline import BIN
from splitvane.analysis.degradation.series import LossScale, Series
from splitvane.arrays import Floats, Integers, Mask
from splitvane.clock import DAY

AGES = 1.25 ** np.arange(66)
"""In seconds, from 1 to 23 days. Delays are counted in the bins that end at these."""
_LEARNING_SECONDS = 21 * DAY
_BLOCK = 20
_USUAL_SHARE = 0.97
_Z, _LEAST_GAP = 2.5, 0.02
"""A difference between the shares of good and bad outcomes that have arrived counts when it exceeds both of these."""
_MATURE_RATIO = 0.9
_WAIT_RATIO = 0.5
"""With fewer of the good outcomes in than this, an exchange is not judged at all."""
_BATCH_BINS = 10
"""Outcomes that come in batches, as from a nightly job, can be much later for one exchange than on average. So an
exchange is allowed the worst lag of any age down to an eighth of its own."""


def _age_bins(seconds: Floats) -> Integers:
    bins: Integers = AGES[:-1].searchsorted(seconds)
    return bins


@dataclass(frozen=True)
class Maturity:
    """How complete the outcomes of recent exchanges are at one moment."""

    now: float = math.inf
    unbiased_before: float = math.inf
    """Later exchanges may look worse than they will end."""
    mature_before: float = math.inf
    """Later exchanges may look much better or worse than they will end."""
    good_ratios: Floats = field(default_factory=lambda: np.ones(len(AGES)))
    """For each of `AGES`, the share of good outcomes that have arrived, over the share of bad ones."""

    @classmethod
    def learned(cls, sums: Floats, now: float) -> Self:
        """From the sums that `DelayCounts` keeps."""
        counts, losses, residuals, information = sums
        if information.sum() <= 0:
            return cls()
        all_in, mean = np.minimum(counts.cumsum() / counts.sum(), 1), losses.sum() / counts.sum()
        # By each age, the share of bad outcomes that have arrived less that of good ones (Mantel and Haenszel, 1959).
        gap, std_error = residuals.cumsum() / information.sum(), np.sqrt(all_in * (1 - all_in) / information.sum())
        good_in, bad_in = (all_in - gap * mean).clip(0, 1), (all_in + gap * (1 - mean)).clip(0, 1)
        differs = abs(gap) > np.maximum(_Z * std_error, _LEAST_GAP)
        ratios = np.where(differs, np.minimum(good_in, bad_in) / np.maximum(np.maximum(good_in, bad_in), 1e-9), 1)
        good_ratios = np.where(good_in < bad_in, ratios, 1)
        worst = sliding_window_view(np.pad(good_ratios, (_BATCH_BINS, 0), constant_values=1), _BATCH_BINS + 1).min(1)

        def before(lagging: Mask) -> float:
            # The lag ends within the next bin, and one more is a margin.
            return now - float(AGES[np.flatnonzero(lagging)[-1]]) * 1.25**2 if lagging.any() else math.inf

        return cls(now, before(good_ratios < 1), before(ratios < _MATURE_RATIO), worst * (worst >= _WAIT_RATIO))

    @property
    def complete_before(self) -> float:
        return min(self.unbiased_before, self.mature_before)

    def limits(self, limits: Floats, times: Floats) -> Floats:
        """The normal loss at each exchange's age. A success that is missing may stand as a failure until it comes."""
        ratios = self.good_ratios[_age_bins(self.now - times)]
        return np.where(times < self.unbiased_before, limits, np.maximum(limits, 1 - (1 - limits) * ratios))


COMPLETE = Maturity()
"""Every outcome has arrived."""


class DelayCounts:
    """Sums of the outcomes that had each delay, for each four hours of the last three weeks' exchanges.

    An outcome is compared only with those of neighbouring exchanges. Otherwise, when a batch ends with a true fall, its
    failures would seem to be reported sooner than its successes. A score of 0.7 is 0.7 good and 0.3 bad.
    """

    def __init__(self) -> None:
        self._counts: dict[float, Floats] = {}
        self._totals = np.zeros((4, len(AGES)))

    def recount(self, series: Series, scale: LossScale, changed_from: float, now: float) -> None:
        """`series` is whole from the start of the four hours in which the change lies."""
        oldest = int((now - _LEARNING_SECONDS) // BIN)
        first = max(oldest, changed_from / BIN - 1)
        self._counts = {period: counts for period, counts in self._counts.items() if oldest < period <= first}
        if len(series := series.since((first // 1 + 1) * BIN if first < math.inf else first)):
            periods, firsts, places = np.unique(series.times // BIN, return_index=True, return_inverse=True)
            blocks, losses = (
                ((np.arange(len(series)) - firsts[places]) % _BLOCK == 0).cumsum() - 1,
                scale.losses(series.values),
            )
            local = (np.bincount(blocks, losses) / np.bincount(blocks))[blocks]
            places = places * len(AGES) + _age_bins(series.reported - series.times)
            amounts = (np.ones(len(series)), losses, losses - local, local * (1 - local))
            counts = [np.bincount(places, each, len(periods) * len(AGES)).reshape(-1, len(AGES)) for each in amounts]
            self._counts.update(zip(periods.tolist(), np.stack(counts, axis=1), strict=True))
        self._totals = sum(self._counts.values(), np.zeros((4, len(AGES))))

    def maturity(self, now: float) -> Maturity:
        return Maturity.learned(self._totals, now)

    @property
    def usual_seconds(self) -> float:
        """The delay within which nearly all outcomes arrive."""
        arrived = self._totals[0].cumsum()
        return float(AGES[arrived.searchsorted(_USUAL_SHARE * arrived[-1])])
