"""False positives and power of the verdict, on simulated traffic with a look every hour.

    python -m benchmarks.verdicts [--runs 1000] [CASE...]

Each run goes through the product's own estimates and its own `look`. GrowthBook's side is its published sequential
boundary, with its default tuning of 5,000, on the delta-method ratio of sums.
"""

import argparse
import math
import time
import zlib
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from benchmarks.verdicts_cumulative import CumulativeSums
from benchmarks.verdicts_traffic import HOURS, Latency, Rate, Traffic, arm_sums
from splitvane.analysis.abtest.boundaries import closing_information, z_above
from splitvane.analysis.abtest.comparison import look
from splitvane.analysis.abtest.design import ALPHA, ArmData, ArmMemory, Design
from splitvane.analysis.abtest.estimates import RHO, Moments, Summary
from splitvane.analysis.metrics import Metric

VOTES, EVERY_RESPONSE = Traffic(), Traffic(votes=False)
TUNING = 5000


@dataclass(frozen=True)
class Case:
    title: str
    traffic: Traffic
    control: Rate | Latency
    challenger: Rate | Latency
    mde: float
    users: tuple[int, ...]
    """Over both arms. Each size holds the one before, so a whole power curve costs only its largest size."""
    share: float = 0.5
    """The challenger's."""

    @property
    def design(self):
        metric = Metric("goal", bounds=None if isinstance(self.control, Latency) else (0, 1))
        weights = {"a": 1 - self.share, "b": self.share}
        return Design(control="a", weights=weights, metrics={"goal": metric}, goal="goal", mde=self.mde)


def _same(title, traffic, source, mde=0.05, users=20_000, share=0.5):
    return Case(title, traffic, source, source, mde, (users,), share)


IDENTICAL = {
    "thumbs": _same("thumbs", VOTES, Rate(0.2)),
    "ramp": _same("a ramp from 5% to 25% to 100%", Traffic(ramp=True), Rate(0.2)),
    "rare": _same("a 1% event on a 90/10 split", EVERY_RESPONSE, Rate(0.01), mde=0.01, users=6_000, share=0.1),
    "latency": _same("heavy-tailed latency", EVERY_RESPONSE, Latency(), mde=0.2, users=3_000),
    "latency-90": _same("the same on a 90/10 split", EVERY_RESPONSE, Latency(), mde=0.2, users=3_000, share=0.1),
}
DIFFERENT = {
    "five": Case(
        "thumbs-down 20 → 25%", VOTES, Rate(0.2), Rate(0.25), 0.05, (5_500, 7_000, 9_000, 16_000, 22_000, 30_000)
    ),
    "success": Case(
        "task success 84 → 79%", EVERY_RESPONSE, Rate(0.84), Rate(0.79), 0.05, (700, 900, 1_200, 2_400, 5_000, 7_500)
    ),
    "light": Case(
        "20 → 25%, light tails",
        Traffic(tail=0.5),
        Rate(0.2),
        Rate(0.25),
        0.05,
        (10_000, 13_000, 16_000, 20_000, 25_000, 32_000),
    ),
    "large": Case(
        "20 → 42.5%, 4.5 times mde", VOTES, Rate(0.2), Rate(0.425), 0.05, (400, 600, 800, 1_100, 1_500, 2_000, 3_000)
    ),
    "heavy": Case(
        "84 → 74%, heavy users alone",
        EVERY_RESPONSE,
        Rate(0.84),
        Rate(0.84, 0.74),
        0.05,
        (1_500, 2_500, 4_000, 6_000, 9_000),
    ),
    "one": Case("thumbs-down 20 → 21.1%", VOTES, Rate(0.2), Rate(0.211), 0.011, (115_000, 145_000, 500_000, 700_000)),
}


def _differences(control, challenger):
    """At each look: the difference, the arms' own variance of it, and the users with data."""
    with np.errstate(divide="ignore", invalid="ignore"):
        arms = [CumulativeSums(sums).columns() for sums in (control, challenger)]
        variance = sum(users / (users - 1) * spread / weight**2 for users, weight, *_, spread in arms)
    return arms[1][2] - arms[0][2], variance, arms[0][0], arms[1][0]


def watch(design, control, challenger, *, every_look=False):
    """The side on which the product first calls a difference: 1, -1, or 0 for never.

    Looks that can change nothing are skipped. The product's variance is never below the arms' own, and its boundary
    never below one look's, so only a look beyond those can cross; and only one with enough information can close.
    """
    difference, variance, *_ = _differences(control, challenger)
    may_cross = difference**2 > z_above(design.alpha / 2) ** 2 * variance
    may_close = design.mde**2 >= closing_information(design.alpha) * variance
    bounded = design.metrics["goal"].bounds is not None
    hours = np.flatnonzero(may_cross | (may_close & bounded) | every_look)
    controls, challengers = (CumulativeSums(sums).columns()[:, hours].T.tolist() for sums in (control, challenger))
    memory = ArmMemory()
    for hour, *arms in zip(hours.tolist(), controls, challengers, strict=True):
        if memory.closed and not (may_cross[hour] or every_look):
            continue
        groups = (ArmData(metrics={"goal": Summary(Moments(round(users), *rest))}) for users, *rest in arms)
        arm = look(design, "b", *groups, memory, hour * 3600.0)
        if arm.goal.outcome:
            return arm.goal.outcome
        memory = arm.memory
    return 0


def _first_side(difference, reach, *users):
    crossed = np.flatnonzero((np.abs(difference) > reach) & (reach > 0) & (np.minimum(*users) >= 30))
    return int(np.sign(difference[crossed[0]])) if len(crossed) else 0


def growthbook_boundary(enrolled):
    """Waudby-Smith et al. (2021), theorem 2.2, as GrowthBook tunes it."""
    scaled = enrolled * (-2 * math.log(ALPHA) + math.log(1 - 2 * math.log(ALPHA))) / TUNING
    return np.sqrt(2 * (scaled + 1) * np.log(np.sqrt(scaled + 1) / ALPHA) / scaled)


def growthbook(control, challenger, enrolled):
    """It is given our minimum sample."""
    difference, variance, *users = _differences(control, challenger)
    return _first_side(difference, growthbook_boundary(enrolled) * np.sqrt(variance), *users)


def z_test(control, challenger):
    """The usual test at every look: on responses, as if each came from a new user."""
    with np.errstate(divide="ignore", invalid="ignore"):
        rates = [sums[2] / sums[1] for sums in (control, challenger)]
        variance = sum(rate * (1 - rate) / sums[1] for rate, sums in zip(rates, (control, challenger), strict=True))
        return _first_side(rates[1] - rates[0], z_above(ALPHA / 2) * np.sqrt(variance), control[0], challenger[0])


def runs_of(case, runs, seed=0):
    """For each run, and each size in it: both arms' running sums, under our weights and as a ratio of sums."""
    rng = np.random.default_rng([seed, zlib.crc32(case.title.encode())])
    for _ in range(runs):
        sums = np.zeros((2, 2, 6, HOURS))
        for size, added in enumerate(np.diff(case.users, prepend=0)):
            treated = rng.binomial(added, case.share)
            for arm, (source, users) in enumerate(((case.control, added - treated), (case.challenger, treated))):
                sums[:, arm] += arm_sums(rng, case.traffic, source, users, (RHO, 0.0))
            yield size, sums[0], sums[1]


def calls(case, runs):
    """For each method and size, the share of runs that called a difference; for unlike arms, on the right side."""
    design, counts = case.design, np.zeros((3, len(case.users)))
    truth = (
        0
        if case.control == case.challenger
        else np.sign((case.challenger.heavy_mean or case.challenger.mean) - case.control.mean)
    )
    for size, ours, ratio in runs_of(case, runs):
        sides = np.array(
            [watch(design, *ours), growthbook(*ratio, case.users[size] * case.traffic.enrolled[1:]), z_test(*ratio)]
        )
        counts[:, size] += sides == truth if truth else sides != 0
    return dict(zip(("splitvane", "growthbook", "z-test"), counts / runs, strict=True))


def users_for_power(sizes, powers, wanted=0.8):
    """In words. Between the two sizes around it, the probit of power is near linear in the root of the users."""
    reached = np.flatnonzero(powers >= wanted)
    if not len(reached) or reached[0] == 0:
        return f"under {sizes[0]:,}" if len(reached) else f"over {sizes[-1]:,}"
    around = slice(reached[0] - 1, reached[0] + 1)
    probits = [NormalDist().inv_cdf(power) for power in np.clip(powers[around], 1e-3, 1 - 1e-3)]
    return f"{np.interp(NormalDist().inv_cdf(wanted), probits, np.sqrt(sizes[around])) ** 2:,.0f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(IDENTICAL | DIFFERENT))
    parser.add_argument("--runs", type=int, default=1000)
    arguments = parser.parse_args()
    for name in arguments.cases or IDENTICAL | DIFFERENT:
        case, began = (IDENTICAL | DIFFERENT)[name], time.process_time()
        shares = calls(case, arguments.runs)
        print(f"{name}: {case.title}; {arguments.runs:,} runs in {time.process_time() - began:.0f} CPU-seconds")
        for method, share in shares.items():
            if name in DIFFERENT and method != "z-test":
                curve = ", ".join(f"{power:.0%} at {users:,}" for users, power in zip(case.users, share, strict=True))
                print(f"  {method}: {users_for_power(case.users, share)} users for 80% power ({curve})", flush=True)
            elif name in IDENTICAL and not (method == "z-test" and isinstance(case.control, Latency)):
                error = math.sqrt(share[0] * (1 - share[0]) / arguments.runs)
                print(f"  {method}: {share[0]:.1%} ± {error:.1%} false positives", flush=True)


if __name__ == "__main__":
    main()
