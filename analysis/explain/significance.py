"""Tests many groups of tasks at once. Each test gives a z-score for each group, as if all tasks were independent, and
each task's influence on one group's score, from which `design_effect` corrects it for users with several tasks.
"""

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from scipy.special import xlogy

from splitvane.arrays import Floats, Integers, Mask

_LEAST_CELL = 15
"""Tasks of a group on each side, below which a normal approximation is too poor."""
_TINY = 1e-9


class GroupTest(Protocol):
    def z_scores(self, members: Any, among: Mask) -> Floats:
        """For each row of `members`, among these tasks. It is above 0 in the direction that is looked for."""

    def influence(self, inside: Mask, among: Mask) -> Floats:
        """Of each task, with residuals taken under the null hypothesis."""


def design_effect(influence: Floats, users: Integers) -> float:
    """The variance clustered by user over the plain one, and at least 1 (Rao and Scott, 1992)."""
    return max(1.0, float((np.bincount(users, influence) ** 2).sum() / max((influence**2).sum(), _TINY**2)))


def _log_likelihood(total: Floats | float, count: Floats | float) -> Any:
    rate = np.clip(total / np.maximum(count, 1), _TINY, 1 - _TINY)
    return xlogy(total, rate) + xlogy(count - total, 1 - rate)


@dataclass(frozen=True)
class Association:
    """Whether an outcome in 0..1 is higher in the group than outside it.

    It is the signed root of the quasi-binomial deviance. Unlike a Wald test, that holds its level far in the tail for
    small groups and rare outcomes, which a correction for thousands of groups needs.
    """

    outcome: Floats

    def z_scores(self, members: Any, among: Mask) -> Floats:
        seen = self.outcome[among]
        if not len(seen) or seen.var() < _TINY:
            return np.zeros(members.shape[0])
        count, total = members @ among.astype(float), members @ (self.outcome * among)
        split = _log_likelihood(total, count) + _log_likelihood(seen.sum() - total, len(seen) - count)
        dispersion = seen.var() / (seen.mean() * (1 - seen.mean()))
        deviance = 2 * np.maximum(split - _log_likelihood(seen.sum(), len(seen)), 0) / dispersion
        z_scores: Floats = np.sign(total - count * seen.mean()) * np.sqrt(deviance)
        return z_scores

    def influence(self, inside: Mask, among: Mask) -> Floats:
        influence: Floats = among * (inside - inside[among].mean()) * (self.outcome - self.outcome[among].mean())
        return influence


@dataclass(frozen=True)
class EffectWithin:
    """Whether treatment raises an outcome in the group or, `beyond_rest`, raises it by more than outside the group."""

    outcome: Floats
    treated: Mask
    beyond_rest: bool

    def z_scores(self, members: Any, among: Mask) -> Floats:
        sides = np.stack([among & self.treated, among & ~self.treated], axis=1)
        moments = [sides * self.outcome[:, None] ** power for power in range(3)]
        inside = [members @ moment for moment in moments]
        effect, variance = _effect(*inside)
        if self.beyond_rest:
            rest_effect, rest_variance = _effect(
                *(all_.sum(0) - own for all_, own in zip(moments, inside, strict=True))
            )
            effect, variance = effect - rest_effect, variance + rest_variance
        z_scores: Floats = effect / np.sqrt(variance)
        return z_scores

    def influence(self, inside: Mask, among: Mask) -> Floats:
        influence = np.zeros(len(inside))
        for part, sign in [(among & inside, 1), (among & ~inside, -1)][: 1 + self.beyond_rest]:
            treated, outcome = self.treated[part], self.outcome[part]
            weights = np.where(treated, 1 / treated.sum(), -1 / (~treated).sum())
            influence[part] = sign * weights * (outcome - outcome.mean())
        return influence


def _effect(counts: Floats, totals: Floats, squares: Floats) -> tuple[Floats, Floats]:
    """The first column's mean less the second's, and its variance: the larger of the pooled and the unpooled one."""
    enough, counts = counts.min(1) >= _LEAST_CELL, np.maximum(counts, 1)
    means = totals / counts
    pooled = squares.sum(1) / counts.sum(1) - (totals.sum(1) / counts.sum(1)) ** 2
    variance = np.maximum(pooled * (1 / counts).sum(1), ((squares / counts - means**2) / counts).sum(1))
    return means[:, 0] - means[:, 1], np.where(enough, np.maximum(variance, _TINY), np.inf)


def difference(values: Floats, first: Mask, second: Mask, users: Integers) -> tuple[float, float, float]:
    """The means of two sets of tasks, and the standard error of their difference, clustered by user."""
    means = [float(values[side].mean()) for side in (first, second)]
    influence = first * (values - means[0]) / first.sum() - second * (values - means[1]) / second.sum()
    # A side in which all values are equal still has an error. The pooled variance supplies it.
    plain = values[first | second].var() * (1 / first.sum() + 1 / second.sum())
    return means[0], means[1], float(np.sqrt(max((np.bincount(users, influence) ** 2).sum(), plain)))
