"""Finds a fall in a fixed case set from its daily runs.

A CUSUM (Page 1954) weighs each case's result by how surprising it is for that case, so a stable case that breaks counts
for much and a flaky one for little. The usual pass rates are shrunk towards the set's by a beta-binomial fitted by
moments. Cases are taken to be independent. A case's repeats within a day need not be: how many independent attempts
they are worth is measured on the baseline.
"""

import math
from collections.abc import Iterable, Mapping
from statistics import fmean
from typing import NamedTuple

import msgspec

BREAK_CHANCE = 0.08
"""The fall that is looked for: each pass has this chance of turning into a failure."""
THRESHOLD = 6.0
MIN_RUNS = 3
"""A case is watched once it has this many runs behind it."""
BASELINE_RUNS = 14
"""A case's baseline is then frozen, so that a slow fall cannot become the norm."""
LAG_RUNS = 2
"""A run that looks like a fall waits this long to join the baseline. Any longer, and a lucky start is never mended."""
HALVING_ERROR = 0.015
"""Every run shares the baseline's error, so a lucky baseline would add up to an alarm. Earlier evidence therefore
fades with that error, and halves each run where it is this large. Set by simulation: see benchmarks/probes.py."""

Results = Mapping[str, float]
"""One run: the share of each case's attempts that passed. A case is keyed by its content, so an edited one is new."""


class CaseBaseline(NamedTuple):
    """One case's baseline: sums over runs of its share of passes, and of that share squared."""

    runs: int = 0
    passes: float = 0.0
    squares: float = 0.0

    @property
    def run_variance(self) -> float:
        return max(self.squares - self.passes**2 / self.runs, 0.0) / (self.runs - 1)

    @property
    def attempt_variance(self) -> float:
        """Unbiased for q (1 - q), however alike one day's attempts are."""
        rate = self.passes / self.runs
        return rate * (1 - rate) + self.run_variance / self.runs


class ProbeMemory(msgspec.Struct, frozen=True):
    baseline: dict[str, CaseBaseline] = {}
    evidence: float = 0.0
    suspect: tuple[dict[str, float], ...] = ()
    """The latest runs that left some evidence. An alarm keeps them out of the baseline."""
    since: float | None = None
    """The first run since the evidence was last 0."""
    firing: bool = False


class ProbeBaseline(NamedTuple):
    rates: dict[str, float]
    """The chance that each watched case passes on a normal day."""
    worth: float
    """How many independent attempts one run of a case amounts to."""
    error: float
    """The variance of a case's observed pass rate, on average."""


def normal(baseline: Mapping[str, CaseBaseline], cases: Iterable[str]) -> ProbeBaseline:
    watched = {case: baseline[case] for case in cases if baseline.get(case, CaseBaseline()).runs >= MIN_RUNS}
    if not watched:
        return ProbeBaseline({}, 1.0, 0.0)
    aggregates = watched.values()
    within = fmean(past.attempt_variance for past in aggregates)
    # One more coin-toss case draws the ratio towards 1 where the baseline is too steady to tell.
    prior_variance = 0.25 / len(aggregates)
    worth = (within + prior_variance) / (fmean(past.run_variance for past in aggregates) + prior_variance)
    # Half a pass and half a failure keep a spotless baseline from making one failure proof of a fall.
    mean = (sum(past.passes for past in aggregates) + 0.5) / (sum(past.runs for past in aggregates) + 1)
    strength = min(max(within / max(mean * (1 - mean) - within, 1e-6), 0.5), 200)
    rates = {
        case: min(max((worth * past.passes + strength * mean) / (worth * past.runs + strength), 0.01), 0.995)
        for case, past in watched.items()
    }
    return ProbeBaseline(rates, worth, fmean(past.run_variance / past.runs for past in aggregates))


def _surprise(usual: float, passed: float) -> float:
    """The log-likelihood ratio of a fall against a normal day, averaged over the case's attempts."""
    failure = math.log((1 - usual * (1 - BREAK_CHANCE)) / (1 - usual))
    return passed * math.log(1 - BREAK_CHANCE) + (1 - passed) * failure


def _learn(baseline: Mapping[str, CaseBaseline], runs: Iterable[Results]) -> dict[str, CaseBaseline]:
    learnt = dict(baseline)
    for results in runs:
        for case, passed in results.items():
            past = learnt.get(case, CaseBaseline())
            if past.runs < BASELINE_RUNS:
                learnt[case] = CaseBaseline(past.runs + 1, past.passes + passed, past.squares + passed**2)
    return learnt


def step(memory: ProbeMemory, results: Results, now: float) -> ProbeMemory:
    """Take in one run. A case with no known result is left out of `results`."""
    if not results:
        return memory
    rates, worth, error = normal(memory.baseline, results)
    surprise = worth * sum(_surprise(usual, results[case]) for case, usual in rates.items())
    carried = memory.evidence / (1 + error / HALVING_ERROR)
    # With none of the watched cases left in the set, nothing could ever bring the evidence down.
    evidence = min(max(carried + surprise, 0.0), THRESHOLD) if rates else 0.0
    if evidence == 0:
        return ProbeMemory(_learn(memory.baseline, (*memory.suspect, results)))
    firing = memory.firing or evidence >= THRESHOLD
    since = now if memory.since is None else memory.since
    if firing:
        return ProbeMemory(memory.baseline, evidence, (), since, firing)
    suspect = (*memory.suspect, dict(results))
    return ProbeMemory(_learn(memory.baseline, suspect[:-LAG_RUNS]), evidence, suspect[-LAG_RUNS:], since)
