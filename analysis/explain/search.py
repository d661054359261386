"""Keeps the groups that are significant after the correction for their number, and merges those that overlap."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from statistics import NormalDist

import numpy as np

from splitvane.analysis.explain.groups import Family
from splitvane.analysis.explain.significance import GroupTest, design_effect
from splitvane.arrays import Integers, Mask

LEAST_USERS = 5
_MOST_TRIED = 150
"""Of one family's significant groups. The weaker ones are variations of these."""
_MOST_KEPT = 6
_SAME_TASKS = 0.5
"""Two groups with at least this Jaccard index are one finding."""
_TOPIC_WEIGHT = 4
_RELATED, _JOINING_Z, _MOST_JOINED = 0.3, 3.0, 4


@dataclass
class Candidate:
    family: Family
    rows: list[int]
    inside: Mask
    test: GroupTest
    z: float
    threshold: float
    also: list["Candidate"] = field(default_factory=list)

    def holds_among(self, among: Mask, users: Integers) -> bool:
        z = self.test.z_scores(self.family.members[self.rows[:1]], among)[0]
        return bool(z > self.threshold and _corrected(z, self.test, self.inside, among, users) > self.threshold)


def _corrected(z: float, test: GroupTest, inside: Mask, among: Mask, users: Integers) -> float:
    if len(np.unique(users[inside & among])) < LEAST_USERS:
        return 0.0
    return float(z / np.sqrt(design_effect(test.influence(inside, among), users)))


def significant(families: Sequence[Family], test: GroupTest, users: Integers, alpha: float) -> list[Candidate]:
    """Strongest first. With no true effect, the chance of any is at most `alpha`, by a weighted Bonferroni correction.

    Each kind of group has an equal part of `alpha`, and topics a larger one, so that thousands of candidates of one
    kind do not hide a plain finding of another.
    """
    tried = Counter[str]()
    for family in families:
        tried[family.kind] += len(family.names)
    weights = {kind: _TOPIC_WEIGHT if kind == "topic" else 1 for kind in +tried}
    found = []
    for family in (family for family in families if family.names):
        threshold = -NormalDist().inv_cdf(alpha * weights[family.kind] / sum(weights.values()) / tried[family.kind])
        z_scores = test.z_scores(family.members, family.known)
        for row in np.argsort(-z_scores, kind="stable")[: min(_MOST_TRIED, int((z_scores > threshold).sum()))].tolist():
            inside = family.group(row)
            if (z := _corrected(z_scores[row], test, inside, family.known, users)) > threshold:
                found.append(Candidate(family, [row], inside, test, z, threshold))
    return sorted(found, key=lambda candidate: -candidate.z)


def distinct(
    ranked: Iterable[Candidate], users: Integers, accounts_for: Callable[[Candidate, Candidate], bool]
) -> list[Candidate]:
    """In order, each group that adds something to those before it.

    One that holds much the same tasks as an earlier one is noted there. Any other must still be significant without
    the tasks of the earlier groups that may account for it.
    """
    kept: list[Candidate] = []
    for candidate in ranked:
        twin = next((each for each in kept if _overlap(each, candidate) >= _SAME_TASKS), None)
        if twin:
            if all(each.family is not candidate.family for each in (twin, *twin.also)):
                twin.also.append(candidate)
            continue
        among = candidate.family.known.copy()
        for each in kept:
            among &= ~(each.inside & accounts_for(each, candidate))
        if len(kept) < _MOST_KEPT and candidate.holds_among(among, users):
            kept.append(_grown(candidate, among, users))
    return kept


def _grown(candidate: Candidate, among: Mask, users: Integers) -> Candidate:
    """A topic that is already significant, with the related ones that show the same among the remaining tasks.

    One intent has several wordings, which may fall into separate clusters.
    """
    family, test = candidate.family, candidate.test
    if family.points is None:
        return candidate
    centres = family.members @ (family.points - family.points[family.known].mean(0))
    centres /= np.maximum(np.linalg.norm(centres, axis=1, keepdims=True), 1e-9)
    related = centres @ centres[candidate.rows[0]] > _RELATED
    for _ in range(_MOST_JOINED):
        rest = among & ~candidate.inside
        z_scores = test.z_scores(family.members, rest) * related
        row = int(z_scores.argmax())
        grown = candidate.inside | (family.group(row) & among)
        before, after = test.z_scores(np.stack([candidate.inside, grown]).astype(float), among)
        if after <= before or _corrected(z_scores[row], test, family.group(row), rest, users) < _JOINING_Z:
            break
        candidate = replace(candidate, inside=grown)
    return candidate


def _overlap(first: Candidate, second: Candidate) -> float:
    both_known = first.family.known & second.family.known
    return float((first.inside & second.inside).sum() / max(((first.inside | second.inside) & both_known).sum(), 1))
