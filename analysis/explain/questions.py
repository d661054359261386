"""The three questions: which groups and tests answer each, in what order, and in what words."""

import math
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from typing import Literal, get_args

import msgspec
import numpy as np
from threadpoolctl import threadpool_limits

from splitvane.analysis import wording
from splitvane.analysis.degradation.series import LossScale
from splitvane.analysis.explain import groups
from splitvane.analysis.explain.findings import Claim, ExplainedTask, Explanation, GroupFinding, GroupKind, QuestionKind
from splitvane.analysis.explain.groups import Masking
from splitvane.analysis.explain.search import Candidate, distinct, significant
from splitvane.analysis.explain.significance import Association, EffectWithin, GroupTest, difference
from splitvane.analysis.metrics import Metric
from splitvane.arrays import Floats, Mask

ALPHA = 0.05
EXAMPLES = 10
_MOST_DIFF_LINES = 20
_MAIN_SHARE = 0.35
"""A change that accounts for less of a fall than this is listed last."""

_SETUP: set[GroupKind] = {"prompt", "model", "release", "tool_list"}
_FIXED: set[GroupKind] = {"segment", "topic"}
"""Settled before an arm acts, so that arms may be compared within them."""
_TOOL_TROUBLE: set[GroupKind] = {"tool_failed", "tool_empty"}
_BEHAVIOUR: set[GroupKind] = {"tool_called", "reply", "steps", "length", "scorer"}
_REMARKS: set[GroupKind] = {"comment", "judge_issue"}
"""These restate a failure more than they explain it, so they come after the rest."""
_PREFERENCE: dict[GroupKind, float] = {"tool_failed": 0.95, "tool_empty": 0.95, "tool_result": 0.75}
"""What a tool returns also changes with the questions. Where both fit about as well, the questions are the cause."""
_WHOLE: dict[Claim, str] = {
    "worse": "the bad outcomes",
    **dict.fromkeys(("harmed", "larger_effect", "behaviour"), "the gap between the arms"),
    **dict.fromkeys(("changed", "concentrated"), "the fall"),
}


class Analysis:
    """Some tasks, with their candidate groups. Call one of `failures`, `experiment` and `change`."""

    def __init__(self, tasks: Sequence[ExplainedTask], metric: Metric, mask: Masking) -> None:
        self._tasks, self._metric, self._mask = tasks, metric, mask
        self._values = np.array([task.value for task in tasks], float)
        self._treated = np.array([task.treated for task in tasks], bool)
        self._users = np.unique([task.user for task in tasks], return_inverse=True)[1]
        better: Literal["higher", "lower"] = "higher" if metric.sign > 0 else "lower"
        scale = LossScale(*metric.bounds, better) if metric.bounds else LossScale.inferred(self._values, better)
        self._losses = scale.losses(self._values)
        self._families: list[groups.Family] = []
        self._sides = ("", "")
        self._arm: str | None = None

    def failures(self) -> Explanation:
        """The groups in which the metric is worse."""
        self._prepare(set(get_args(GroupKind)) - {"tool_result"})
        found = self._significant(get_args(GroupKind), Association(self._losses), ALPHA)
        # A scorer's finding is one more report of the same failure, and would otherwise hide what led to it.
        reports = _REMARKS | {"scorer"}
        found.sort(key=lambda each: each.family.kind in reports)
        kept = distinct(found, self._users, lambda *pair: len({each.family.kind in reports for each in pair}) == 1)
        level = self._level(self._values.mean())
        summary = f"In the latest {wording.count(len(self._tasks), 'task')}, {self._metric.label} is {level}."
        return self._explanation("failures", summary, self._findings("worse", kept))

    def experiment(self, arm: str, control: str, alpha: float = ALPHA) -> Explanation:
        """Where the arm's effect is reversed or larger, and then how it behaves differently."""
        self._sides, self._arm = (f"in {arm}", f"in {control}"), arm
        self._prepare(_FIXED | _TOOL_TROUBLE | _BEHAVIOUR | _REMARKS)
        gains = self._gap(np.ones_like(self._treated)) <= 0
        harm_test = EffectWithin(self._losses, self._treated, False)
        harm = self._significant(_FIXED, harm_test, alpha / 3)
        # An arm that is worse everywhere harms every group, which says nothing of any one of them.
        harm = [each for each in harm if self._gap(each.family.known & ~each.inside) <= 0]
        toward_gap = 1 - self._losses if gains else self._losses
        larger = self._significant(_FIXED, EffectWithin(toward_gap, self._treated, True), alpha / 3)
        places = distinct([*harm, *larger], self._users, lambda *_: True)
        shifts = self._shifts(_TOOL_TROUBLE | _BEHAVIOUR | _REMARKS, alpha / 3)
        shifts.sort(key=lambda each: (each.family.kind in _REMARKS, -round(self._mix_share(each) or 0, 1)))
        findings = [
            self._finding("harmed" if self._gap(each.inside) > 0 else "larger_effect", each)
            for each in places
            if each.test is harm_test or (self._gap(each.inside) <= 0) == gains
        ]
        findings += self._findings("behaviour", distinct(shifts, self._users, _same_family))
        return self._explanation("experiment", self._overall(), findings)

    def change(self) -> Explanation:
        """What differs since the onset and accounts for the fall, then where the fall is, and then its symptoms."""
        self._sides = ("since the drop began", "before")
        self._prepare(get_args(GroupKind))
        inputs: set[GroupKind] = {*_SETUP, *_FIXED, *_TOOL_TROUBLE, "tool_result"}
        risen = self._significant(inputs, Association(self._treated.astype(float)), ALPHA / 2)
        main = [each for each in risen if self._accounts_for_fall(each)]
        changes = distinct(sorted(main, key=lambda each: -self._fit(each)), self._users, _same_family)
        changes = sorted(_united(changes), key=lambda each: -self._fit(each))
        changes = [each for each in changes if (self._mix_share(each) or 0) >= _MAIN_SHARE]
        within = self._significant(_FIXED | {"tool_called"}, EffectWithin(self._losses, self._treated, True), ALPHA / 4)
        # Where the change lies is already said.
        unexplained = ~np.any(
            [np.zeros_like(self._treated), *(each.inside for each in changes if each.family.kind not in _SETUP)], axis=0
        )
        within = [
            each
            for each in within
            if self._gap(each.inside) > 0 and _mean(unexplained, each.inside & self._treated) > 0.5
        ]
        places = distinct(within, self._users, lambda *_: True)
        lesser = [each for each in risen if each.family.kind in _SETUP | _TOOL_TROUBLE and not _listed(each, changes)]
        symptoms = self._shifts(_BEHAVIOUR | _REMARKS, ALPHA / 4)
        symptoms.sort(key=lambda each: -(self._mix_share(each) or 0))
        findings = [
            *self._findings("changed", changes),
            *self._findings("concentrated", places),
            *self._findings("changed", distinct([*lesser, *symptoms], self._users, _same_family)),
        ]
        mix = sum(self._mix_share(each) or 0 for each in changes if each.family.kind in _FIXED)
        source = "mostly comes from the mix of topics or segments" if mix >= 0.5 else "is within topics and segments"
        knows_mix = any(family.kind in _FIXED and family.names for family in self._families)
        return self._explanation("change", self._overall() + f" The fall {source}." * knows_mix, findings)

    def _prepare(self, kinds: Collection[GroupKind]) -> None:
        # The hub shares its machine with the proxy, and matrices of this size gain nothing from more threads.
        with threadpool_limits(1):
            self._families = list(groups.families(self._tasks, kinds))

    def _significant(self, kinds: Collection[GroupKind], test: GroupTest, alpha: float) -> list[Candidate]:
        return significant([family for family in self._families if family.kind in kinds], test, self._users, alpha)

    def _shifts(self, kinds: Collection[GroupKind], alpha: float) -> list[Candidate]:
        """The groups that are more common on either side."""
        sides = (Association(side.astype(float)) for side in (self._treated, ~self._treated))
        return sorted(
            (each for test in sides for each in self._significant(kinds, test, alpha / 2)), key=lambda c: -c.z
        )

    def _gap(self, among: Mask) -> float:
        """How much more loss the treated side has."""
        return _mean(self._losses, among & self._treated) - _mean(self._losses, among & ~self._treated)

    def _part_of_gap(self, amount: float, among: Mask) -> float | None:
        """None where the two sides do not clearly differ, so that there is no gap to account for."""
        treated, untreated, error = difference(self._losses, among & self._treated, among & ~self._treated, self._users)
        return (
            min(max(float(amount) / (treated - untreated), 0.0), 1.0) if abs(treated - untreated) > 2 * error else None
        )

    def _mix_share(self, candidate: Candidate) -> float | None:
        """The part of the gap that follows from the group being more common on one side (Kitagawa, 1955)."""
        inside, known = candidate.inside, candidate.family.known
        shift = _mean(inside, known & self._treated) - _mean(inside, known & ~self._treated)
        return self._part_of_gap(shift * (_mean(self._losses, inside) - _mean(self._losses, known & ~inside)), known)

    def _accounts_for_fall(self, candidate: Candidate) -> bool:
        # A tool's new results may each be rare. They are united before they are held to the full share.
        least = _MAIN_SHARE / 4 if candidate.family.kind == "tool_result" else _MAIN_SHARE
        return (self._mix_share(candidate) or 0) >= least

    def _fit(self, candidate: Candidate) -> float:
        """How well the losses are explained if just this group's tasks since the onset were affected."""
        affected = (candidate.inside & self._treated)[None].astype(float)
        z = Association(self._losses).z_scores(affected, candidate.family.known)[0]
        return float(z / np.sqrt(candidate.family.known.mean())) * _PREFERENCE.get(candidate.family.kind, 1)

    def _level(self, level: float) -> str:
        return wording.value(self._metric, float(level))

    def _overall(self) -> str:
        treated, untreated = (self._level(_mean(self._values, side)) for side in (self._treated, ~self._treated))
        return (
            f"In {wording.count(len(self._tasks), 'task')}, {self._metric.label} is {treated} {self._sides[0]}, "
            f"against {untreated} {self._sides[1]}."
        )

    def _explanation(self, question: QuestionKind, summary: str, findings: Iterable[GroupFinding]) -> Explanation:
        found = Explanation.of(question, self._metric.name, summary, self._tasks)
        return msgspec.structs.replace(found, findings=tuple(findings))

    def _findings(self, claim: Claim, candidates: Iterable[Candidate]) -> list[GroupFinding]:
        return [self._finding(claim, candidate) for candidate in candidates]

    def _title(self, candidate: Candidate) -> str:
        return groups.title(candidate.family, candidate.rows, candidate.inside, self._tasks, self._mask)

    def _finding(self, claim: Claim, candidate: Candidate) -> GroupFinding:
        inside, known, treated, label = candidate.inside, candidate.family.known, self._treated, self._metric.label
        title, (side, other_side) = self._title(candidate), self._sides
        outside = self._level(_mean(self._values, known & ~inside))
        in_group = f"{label} is {self._level(_mean(self._values, inside))} in these, against {outside} in the rest"
        share: float | None
        if claim == "worse":
            rate, other, error = difference(self._values, inside, known & ~inside, self._users)
            share, figures = float(self._losses[inside].sum() / self._losses[known].sum()), in_group
        elif claim in ("behaviour", "changed"):
            rate, other, error = difference(inside.astype(float), known & treated, known & ~treated, self._users)
            share = self._mix_share(candidate)
            figures = f"{wording.percent(rate)} of tasks {side}, against {wording.percent(other)} {other_side}"
            figures += f"; {in_group}" * bool(share and share >= _MAIN_SHARE)
        else:
            rate, other, error = difference(self._values, inside & treated, inside & ~treated, self._users)
            share = self._part_of_gap(self._gap(inside) * inside.sum() / known.sum(), known)
            rest = _mean(self._values, known & ~inside & treated) - _mean(self._values, known & ~inside & ~treated)
            figures = (
                f"{label} is {self._level(rate)} {side}, against {self._level(other)} {other_side}; in the rest, the "
                f"difference is {wording.difference(self._metric, rest)}"
            )
        together = [each for each in (candidate, *candidate.also) if each.family.kind in _SETUP and claim == "changed"]
        at_once = "".join(f" The same goes for: {self._title(each)}." for each in together if each is not candidate)
        prompts = (
            each.family.names[each.rows[0]] for each in (candidate, *candidate.also) if each.family.kind == "prompt"
        )
        ids = [self._tasks[place].exchange_id for place in self._typical(claim, candidate)]
        unit = Metric("share") if claim in ("behaviour", "changed") else self._metric
        users, most = len(np.unique(self._users[inside])), unit.span if unit.bounds else math.inf
        interval = (max(rate - other - 1.96 * error, -most), min(rate - other + 1.96 * error, most))
        details = (
            f"{wording.count(len(ids), 'task')} from {wording.count(users, 'user')}. The difference is "
            f"{wording.difference(unit, rate - other)} (95% interval {wording.interval(unit, interval)})."
        )
        if share:
            details += f" It {'holds' if claim == 'worse' else 'accounts for'} {share:.0%} of {_WHOLE[claim]}."
        return GroupFinding(
            title=title,
            summary=f"{title}: {figures}.{at_once}",
            details=details,
            kind=candidate.family.kind,
            claim=claim,
            size=len(ids),
            users=users,
            rate=rate,
            other_rate=other,
            interval=interval,
            share=share,
            examples=tuple(ids[:EXAMPLES]),
            exchanges=tuple(ids),
            also=tuple(map(self._title, candidate.also)),
            diff=tuple(line[:2] + self._mask(line[2:]) for lines in prompts for line in lines[:_MOST_DIFF_LINES]),
            arm=self._arm,
        )

    def _typical(self, claim: Claim, candidate: Candidate) -> list[int]:
        """The group's tasks. First come those that show the claim, and among them those nearest the topic's centre."""
        places, points = np.flatnonzero(candidate.inside), candidate.family.points
        losses, treated = self._losses[places], self._treated[places]
        shows = losses <= losses.mean() if claim == "larger_effect" else losses >= losses.mean()
        on_side = treated if claim != "behaviour" or treated.mean() > self._treated.mean() else ~treated
        central = -np.arange(len(places)) if points is None else points[places] @ points[places].mean(0)
        readable = np.array([task.has_text for task in self._tasks])[places]
        ordered: list[int] = places[np.lexsort((central, shows, on_side, readable))[::-1]].tolist()
        return ordered


def _mean(values: Floats | Mask, among: Mask) -> float:
    return float(values[among].sum() / max(among.sum(), 1))


def _same_family(first: Candidate, second: Candidate) -> bool:
    return first.family is second.family


def _listed(candidate: Candidate, among: Iterable[Candidate]) -> bool:
    return any(_same_family(candidate, each) for top in among for each in (top, *top.also))


def _united(candidates: Sequence[Candidate]) -> list[Candidate]:
    """One tool's different new results are one change."""
    united: list[Candidate] = []
    for candidate in candidates:
        same = [each for each in united if _same_family(each, candidate) and each.family.kind == "tool_result"]
        if same:
            same[0].rows, same[0].inside = same[0].rows + candidate.rows, same[0].inside | candidate.inside
        else:
            united.append(replace(candidate))
    return united
