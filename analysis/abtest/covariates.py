"""Variance reduction for the goal by control variates: each user's history (CUPED), and scores on all answers.

A control variate is a quantity whose difference between the arms is expected to be 0 whatever the prompt does, so the
part of the goal's difference that goes with it is luck, and is taken out (Deng et al. 2013, equation 4). For a score it
is the mean on the answers that have an outcome, less the mean on all answers (after Angelopoulos et al. 2023). A
judge's liking for one arm is in both means, and cancels.
"""

from collections.abc import Iterable, Sequence
from typing import Literal

import numpy as np
from msgspec.structs import replace

from splitvane.analysis.abtest.estimates import Contrast, weights
from splitvane.arrays import Floats

CovariateKind = Literal["history", "score"]
Column = tuple[Floats, Floats]
"""A count and a sum for each user."""

HISTORY_DAYS = 28
_HISTORY_PRIOR = 4
# A covariate is used once its correlation with the goal is 3 standard errors from 0, so a useless one costs nothing.
_EVIDENCE = 9
_ROUNDING = 1e-9


def history_column(counts: Floats, earlier: Column, overall_mean: float) -> Column:
    """Each user's earlier mean, shrunk towards everyone's, weighted as their `counts` of the goal are."""
    earlier_counts, earlier_sums = earlier
    return counts, counts * (earlier_sums - overall_mean * earlier_counts) / (earlier_counts + _HISTORY_PRIOR)


def cross_sums(columns: Sequence[Column], rho: float) -> Floats:
    """The sums over one arm's users of the products of 1, each column's w m, and each column's w.

    The goal's column comes first. A history adds one, and a score two: on answers with an outcome, and then on all.
    """
    counts, sums = (np.stack(each) for each in zip(*columns, strict=True))
    weight = weights(counts, rho)
    terms = np.concatenate([np.ones((1, counts.shape[1])), weight * sums / np.maximum(counts, _ROUNDING), weight])
    return np.asarray(terms @ terms.T)


def adjust(pair: Contrast, control: Floats, challenger: Floats, kinds: Iterable[CovariateKind]) -> Contrast:
    """The goal's contrast with the luck that the covariates show taken out, from two arms' `cross_sums`."""
    (means_a, weights_a, own_a), (means_b, weights_b, own_b) = _errors(control), _errors(challenger)
    _, weight, pooled = _errors(control + challenger)
    present = (weights_a > 0) & (weights_b > 0)
    scale = np.sqrt(weight * present * (1 / np.maximum(weights_a, _ROUNDING) + 1 / np.maximum(weights_b, _ROUNDING)))
    variates = _variates(kinds, len(weight))
    own, pooled = (variates @ each @ variates.T for each in (own_a + own_b, pooled * np.outer(scale, scale)))

    # Where every answer has an outcome a score's two means are the same, and only rounding is left of its variance.
    noise = _ROUNDING * np.abs(variates) @ ((means_a**2 + 1) / np.maximum(weights_a, 1))
    varies = (np.diag(own) > noise) & ~(np.abs(variates) @ ~present).astype(bool)
    used = varies & (pair.users * own[0] ** 2 > _EVIDENCE * own[0, 0] * np.diag(own))
    used[0] = False
    if not used.any() or pair.users <= 10 * used.sum():
        return pair
    mix = np.zeros(len(used))
    mix[0], mix[used] = 1, -np.linalg.pinv(own[np.ix_(used, used)], _ROUNDING, hermitian=True) @ own[0, used]
    variance = float(max(mix @ own @ mix, mix @ pooled @ mix) * pair.users / (pair.users - 1 - used.sum()))
    if not _ROUNDING * pair.variance < variance < pair.variance:
        return pair
    return replace(pair, difference=float(mix @ variates @ (means_b - means_a)), variance=variance)


def _errors(sums: Floats) -> tuple[Floats, Floats, Floats]:
    """Each column's mean and weight, and the covariances of those means."""
    totals, weight = np.split(sums[0, 1:], 2)
    per_weight = np.divide(1, weight, out=np.zeros_like(weight), where=weight > 0)
    means = totals * per_weight
    errors = np.hstack([np.diag(per_weight), np.diag(-means * per_weight)])
    return means, weight, errors @ sums[1:, 1:] @ errors.T


def _variates(kinds: Iterable[CovariateKind], columns: int) -> Floats:
    """The goal and each control variate, as a row of signs over the columns."""
    each = iter(np.eye(columns))
    return np.stack([next(each), *(next(each) if kind == "history" else next(each) - next(each) for kind in kinds)])
