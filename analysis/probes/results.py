"""Sums up attempts at a case set: by arm and category, and each challenger against control."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean, median
from typing import Literal

import msgspec

from splitvane.analysis.probes.differences import paired_difference
from splitvane.analysis.probes.status import FailedCase
from splitvane.analysis.wording import count, listing, percent


@dataclass(frozen=True)
class Checked:
    """An answer that came, and was checked."""

    score: float
    """The share of the case's expectations that it met."""
    reasons: tuple[str, ...]
    """Those that it missed."""
    answer: str
    seconds: float


@dataclass(frozen=True)
class Unknown:
    """The call or the check failed, which says nothing about the answer."""

    problem: str


@dataclass(frozen=True)
class CaseRun:
    """One arm's attempts at one case."""

    id: str
    key: str
    """A hash of what was asked and expected."""
    category: str
    question: str
    attempts: tuple[Checked | Unknown, ...]

    @property
    def checked(self) -> list[Checked]:
        return [attempt for attempt in self.attempts if isinstance(attempt, Checked)]

    @property
    def pass_rate(self) -> float | None:
        return _mean(not attempt.reasons for attempt in self.checked)


class ProbeSummary(msgspec.Struct, frozen=True):
    """Every case weighs the same. None is unknown."""

    cases: int
    attempts: int
    unknown: int
    pass_rate: float | None
    score: float | None
    median_seconds: float | None
    stability: float | None
    """The share of cases whose repeats all passed or all failed."""


class PairedComparison(msgspec.Struct, frozen=True):
    """This arm's pass rate less control's, on the cases that have a result in both."""

    verdict: Literal["better", "worse", "no_difference"]
    cases: int
    difference: float
    interval: tuple[float, float]
    better_on: tuple[str, ...]
    worse_on: tuple[str, ...]


class ArmProbe(ProbeSummary, frozen=True):
    categories: dict[str, ProbeSummary]
    failures: tuple[FailedCase, ...]
    problems: dict[str, int]
    """Why attempts are unknown, and how many."""
    below_floor: bool
    comparison: PairedComparison | None


class ExperimentProbe(msgspec.Struct, frozen=True):
    control: str
    cases: int
    """Those that were run."""
    unmatched: int
    """Cases whose prompt the experiment does not apply to."""
    without_expectations: int
    arms: dict[str, ArmProbe]
    without_prompt: int = 0
    """Cases that ran without the prompt that the agent sends, so that an arm was not as it is live."""
    only_rejected_answer: int = 0
    """Cases that can fail only by repeating their rejected answer, as there is no judge."""


class ProbeReport(msgspec.Struct, frozen=True):
    exit_status: int
    reason: str
    cases: int
    """In the set, before sampling."""
    repeats: int
    seed: int
    key_points_checked_by: str
    """`text`, or `judge:NAME`."""
    experiments: dict[str, ExperimentProbe]
    """With no experiment there is one entry, whose name and whose arm's name are empty."""
    overridden: int = 0
    """Cases whose own prompt, model or tools gave way to the ones under test."""


def _mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if known else None


def summarise(runs: Sequence[CaseRun]) -> ProbeSummary:
    seconds = [attempt.seconds for run in runs for attempt in run.checked]
    attempts = sum(len(run.attempts) for run in runs)
    return ProbeSummary(
        cases=len(runs),
        attempts=attempts,
        unknown=attempts - len(seconds),
        pass_rate=_mean(run.pass_rate for run in runs),
        score=_mean(_mean(attempt.score for attempt in run.checked) for run in runs),
        median_seconds=median(seconds) if seconds else None,
        stability=_mean(run.pass_rate in (0, 1) for run in runs if len(run.checked) > 1),
    )


def failures(runs: Iterable[CaseRun]) -> tuple[FailedCase, ...]:
    """Those that failed most often come first."""
    found = []
    for run in runs:
        if failed := [attempt for attempt in run.checked if attempt.reasons]:
            worst = min(failed, key=lambda attempt: attempt.score)
            found.append(
                FailedCase(
                    run.id, run.category, run.question, worst.answer, worst.reasons, len(failed), len(run.checked)
                )
            )
    return tuple(sorted(found, key=lambda case: -case.failed / case.attempts))


def problems(runs: Iterable[CaseRun]) -> dict[str, int]:
    found = Counter(attempt.problem for run in runs for attempt in run.attempts if isinstance(attempt, Unknown))
    return dict(found.most_common())


def compare(
    control: Mapping[str, float], challenger: Mapping[str, float], alpha: float = 0.05
) -> PairedComparison | None:
    """Compare pass rates case by case. The case is the unit, as its repeats are far from independent."""
    gaps = {case: challenger[case] - passed for case, passed in control.items() if case in challenger}
    if not gaps:
        return None
    passes = [[rates[case] for case in gaps] for rates in (control, challenger)]
    found = paired_difference(range(len(gaps)), passes[0], passes[1], rho=0)
    low, high = found.interval(alpha, one_look=True)
    return PairedComparison(
        verdict="better" if low > 0 else "worse" if high < 0 else "no_difference",
        cases=len(gaps),
        difference=fmean(gaps.values()),
        interval=(max(low, -1.0), min(high, 1.0)),
        better_on=tuple(case for case, gap in gaps.items() if gap > 0),
        worse_on=tuple(case for case, gap in gaps.items() if gap < 0),
    )


def _best_pass_rate(runs: Sequence[CaseRun]) -> float:
    """The pass rate if every unknown attempt would have passed."""
    return fmean(1 - sum(bool(attempt.reasons) for attempt in run.checked) / len(run.attempts) for run in runs)


def assess(arms: Mapping[str, Sequence[CaseRun]], control: str, floor: float, alpha: float) -> dict[str, ArmProbe]:
    """Each arm's results. The challengers share `alpha`."""
    rates = {arm: {run.id: rate for run in runs if (rate := run.pass_rate) is not None} for arm, runs in arms.items()}
    assessed = {}
    for arm, runs in arms.items():
        categories = defaultdict[str, list[CaseRun]](list)
        for run in runs:
            categories[run.category].append(run)
        assessed[arm] = ArmProbe(
            **msgspec.structs.asdict(summarise(runs)),
            categories={name: summarise(categories[name]) for name in sorted(categories)},
            failures=failures(runs),
            problems=problems(runs),
            below_floor=_best_pass_rate(runs) < floor - 1e-9,
            comparison=None if arm == control else compare(rates[control], rates[arm], alpha / (len(arms) - 1)),
        )
    return assessed


def conclude(experiments: Mapping[str, ExperimentProbe], floor: float) -> tuple[int, str]:
    """The exit status and its reason. What is proven comes before what is unknown."""
    arms = {
        f"{name}={arm}" if name else "the agent": result
        for name, experiment in experiments.items()
        for arm, result in experiment.arms.items()
    }
    worse = [name for name, arm in arms.items() if arm.comparison and arm.comparison.verdict == "worse"]
    low = [name for name, arm in arms.items() if arm.below_floor]
    none = [name for name, arm in arms.items() if arm.pass_rate == 0 and not arm.unknown and name not in worse + low]
    faults = [
        *([f"{listing(none)} passed no case"] if none else []),
        *([f"{listing(worse)} did worse than control"] if worse else []),
        *([f"{listing(low)} passed less than the floor of {percent(floor)}"] if low else []),
    ]
    if faults:
        return 1, f"Failed: {', and '.join(faults)}."
    if unknown := sum(arm.unknown for arm in arms.values()):
        attempts = count(sum(arm.attempts for arm in arms.values()), "attempt")
        return 2, f"Incomplete: {unknown:,} of {attempts} gave no result. Fix that, and run it again."
    held = [
        *(["no arm is shown to be worse than control"] if any(arm.comparison for arm in arms.values()) else []),
        *([f"every pass rate is at least {percent(floor)}"] if floor else []),
    ]
    return 0, f"Passed: {', and '.join(held)}." if held else "It ran. To fail on a low pass rate, set --min-pass-rate."
