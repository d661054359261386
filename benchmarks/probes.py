"""False alarms and power of the daily probe's detector and of the paired comparison, on simulated case sets.

Run: python -m benchmarks.probes [--trials N]
"""

import argparse
from typing import NamedTuple

import numpy as np

from splitvane.analysis.probes.detector import BASELINE_RUNS, MIN_RUNS, ProbeMemory, step
from splitvane.analysis.probes.results import compare

BROKEN_SHARE = 0.09
SLIDE = 0.05
"""The share of passes that every case loses alike."""
MOSTLY_STABLE = (0.45, 0.05)
MIXED = (0.85, 0.15)
FLAKY = (4.2, 0.8)


class Scenario(NamedTuple):
    name: str
    shape: tuple[float, float]
    """Each case's chance of passing is drawn from this Beta."""
    repeats: int
    """Independent attempts a day. 1 also stands for repeats that always agree."""
    learnt_runs: int = BASELINE_RUNS
    cases: int = 80


SCENARIOS = (
    Scenario("mostly stable, 1 attempt", MOSTLY_STABLE, 1),
    Scenario("mostly stable, 3 attempts", MOSTLY_STABLE, 3),
    Scenario("mixed, 1 attempt", MIXED, 1),
    Scenario("mixed, 3 attempts", MIXED, 3),
    Scenario("flaky, 3 attempts", FLAKY, 3),
    Scenario("mixed, 3 attempts, from day 4", MIXED, 3, MIN_RUNS),
    Scenario("mixed, 3 attempts, 20 cases", MIXED, 3, cases=20),
    Scenario("mixed, 1 attempt, 20 cases", MIXED, 1, cases=20),
)


def _run(rng: np.random.Generator, chances: np.ndarray, repeats: int) -> dict[str, float]:
    return {str(case): rate for case, rate in enumerate((rng.binomial(repeats, chances) / repeats).tolist())}


def _first_alarm(
    memory: ProbeMemory, rng: np.random.Generator, chances: np.ndarray, repeats: int, days: int
) -> int | None:
    for day in range(1, days + 1):
        memory = step(memory, _run(rng, chances, repeats), day)
        if memory.firing:
            return day
    return None


def detector(scenario: Scenario, trials: int, seed: int = 1) -> tuple[float, float, float, float]:
    """The share of months with a false alarm, of breaks caught on the first day and by the second, and of slides."""
    rng, false_alarms, slides, caught_on = np.random.default_rng(seed), 0, 0, []
    for _ in range(trials):
        chances, memory = rng.beta(*scenario.shape, scenario.cases), ProbeMemory()
        for day in range(scenario.learnt_runs):
            memory = step(memory, _run(rng, chances, scenario.repeats), day)
        false_alarms += _first_alarm(memory, rng, chances, scenario.repeats, 30) is not None
        slides += _first_alarm(memory, rng, chances * (1 - SLIDE), scenario.repeats, 14) is not None
        chances[rng.choice(scenario.cases, round(BROKEN_SHARE * scenario.cases), replace=False)] = 0
        caught_on.append(_first_alarm(memory, rng, chances, scenario.repeats, 2))
    return false_alarms / trials, caught_on.count(1) / trials, 1 - caught_on.count(None) / trials, slides / trials


def comparison(scenario: Scenario, broken: int, trials: int, seed: int = 1) -> float:
    """How often two arms are called different, when the second always fails `broken` of the cases."""
    rng, called = np.random.default_rng(seed), 0
    for _ in range(trials):
        chances = rng.beta(*scenario.shape, scenario.cases)
        control = _run(rng, chances, scenario.repeats)
        chances[:broken] = 0
        found = compare(control, _run(rng, chances, scenario.repeats))
        called += found is not None and found.verdict != "no_difference"
    return called / trials


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=1000)
    trials = parser.parse_args().trials
    print("| Daily probe | Months with a false alarm | 9% broken: caught on day 1 | by day 2 | Slide: by day 14 |")
    for scenario in SCENARIOS:
        print(f"| {scenario.name} |", *(f"{share:.1%} |" for share in detector(scenario, trials)), flush=True)
    print("\n| Comparison | Identical arms called different | 7 broken: found | 12 broken: found |")
    for scenario in SCENARIOS[:5]:
        print(f"| {scenario.name} |", *(f"{comparison(scenario, broken, trials):.1%} |" for broken in (0, 7, 12)))


if __name__ == "__main__":
    main()
