"""Verdicts on traffic that misleads, and on honest traffic, under default settings.

    python -m benchmarks.misleading [--runs 500] [--store] [SCENARIO...]

A run is looked at every 12 hours, and less often after ten days, until it has a verdict. Looks go through the product's
own decision, on sums taken as `analyze` takes them. With `--store`, each run is also written to a store, and the look
that ends it is counted by the live report's queries: their verdict is the one that is tallied. GrowthBook's side is its
sequential boundary on the ratio of sums, given our minimum sample and `min_days`, and no other check.
"""

import argparse
import time
import zlib
from collections import Counter
from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from benchmarks.misleading_traffic import SCENARIOS, START, Scenario, voting
from benchmarks.verdicts import growthbook_boundary
from splitvane.analysis.abtest import verdict
from splitvane.analysis.abtest.comparison import decide, look
from splitvane.analysis.abtest.covariates import history_column
from splitvane.analysis.abtest.design import ArmMemory, Design, RunMemory
from splitvane.analysis.abtest.estimates import MIN_USERS, RHO, Moments
from splitvane.analysis.abtest.observations import Observations, as_of
from splitvane.analysis.metrics import BUILT_IN
from splitvane.clock import DAY
from splitvane.config.experiments import DEFAULT_GUARDRAILS

ARMS = ("a", "b")
MIN_DAYS = 7


def look_times(days):
    at = 0.5
    while at < days:
        yield START + at * DAY
        at += max(0.5, at // 10 / 2 + (at >= 10) / 2)
    yield START + days * DAY


def observations(scenario, tasks):
    """One row a task. `errors` is left out, as there are none and `gave_up_waiting` clears at the same look."""
    outcome = np.where(tasks.reported, tasks.success, np.nan)
    values = {scenario.goal: outcome, "gave_up_waiting": tasks.hung * 1.0, "cost_usd": tasks.cost * tasks.calls}
    values["judge"] = tasks.score
    if scenario.history_days:
        earlier, size = tasks.reported & (tasks.time < 0), tasks.user.max() + 1
        before = tuple(np.bincount(tasks.user[earlier], each[earlier], size) for each in (np.ones(len(tasks)), outcome))
        values["history"] = history_column(np.ones(size), before, 0.8)[1][tasks.user]
    times = START + tasks.time
    reported = {scenario.goal: times + tasks.delay} if tasks.delay.any() else {}
    return Observations.of(tasks.user, times, np.ones(len(tasks)), values, reported, tasks.time >= 0)


def design_of(scenario, arms):
    guardrails = {"gave_up_waiting": DEFAULT_GUARDRAILS["gave_up_waiting"]} | scenario.guardrails
    covariates = {"history": "history"} if scenario.history_days else {}
    return Design(
        control="a",
        weights=dict.fromkeys(ARMS, 1),
        metrics={name: BUILT_IN[name] for name in (scenario.goal, *guardrails)},
        goal=scenario.goal,
        mde=scenario.mde,
        guardrails=guardrails,
        min_days=MIN_DAYS,
        started_at=min(arm.times[0] for arm in arms.values()),
        covariates=covariates | ({} if np.isnan(arms["a"].values["judge"][0]) else {"judge": "score"}),
    )


@dataclass(frozen=True)
class Ending:
    verdict: str
    at: float
    memory: ArmMemory | None = None
    """From before the last look."""
    caveat: bool = False
    """Whether it says that it cannot tell this from a change in who reports."""


def watch(design, arms, days):
    memory = ArmMemory()
    for now in look_times(days):
        then, groups = as_of(design, arms, RHO, now)
        arm = look(then, "b", groups["a"], groups["b"], memory, now)
        ruling = verdict.rule(then, arm, now)
        ending, memory = Ending(ruling.verdict, now, memory, bool(ruling.caveat)), arm.memory
        if ending.verdict != "keep_running":
            break
    return ending


def growthbook(design, arms, days):
    for now in look_times(days):
        sums, enrolled = [], 0
        for arm in arms.values():
            rows = arm.until(now)
            users, values = arm.users[:rows], arm.values[design.goal][:rows]
            seen = ~np.isnan(values) & (arm.reported.get(design.goal, arm.times)[:rows] <= now)
            sums.append(Moments.of(np.bincount(users, seen), np.bincount(users, np.where(seen, values, 0)), 0))
            enrolled += users.max(initial=-1) + 1
        difference, error = sums[1].mean - sums[0].mean, np.sqrt(sums[0].variance + sums[1].variance)
        may_act = min(each.users for each in sums) >= MIN_USERS and (difference < 0 or now >= design.earliest_ship_at)
        if may_act and abs(difference) > growthbook_boundary(enrolled) * error > 0:
            return Ending("roll_back" if difference < 0 else "ship", now)
    return Ending("keep_running", now)


def endings(name, runs, recount=None):
    """For each run: ours, GrowthBook's, and whether the store agreed."""
    scenario, rng = SCENARIOS[name], np.random.default_rng(zlib.crc32(name.encode()))
    for _ in range(runs):
        tasks = dict(zip(ARMS, scenario.draw(rng), strict=True))
        arms = {arm: observations(scenario, each) for arm, each in tasks.items()}
        design = design_of(scenario, arms)
        ours = watch(design, arms, scenario.days)
        stored = recount(scenario, tasks, ours) if recount else ours
        yield stored, growthbook(design, arms, scenario.days), stored.verdict == ours.verdict


def _summary(scenario, found):
    shares = Counter(each.verdict for each in found)
    days = np.median([np.inf if each.verdict == "keep_running" else (each.at - START) / DAY for each in found])
    parts = [f"{name} {count / len(found):.1%}" for name, count in shares.most_common()]
    wrong, caveats = sum(shares[name] for name in scenario.wrong) / len(found), sum(each.caveat for each in found)
    return f"wrong {wrong:.1%}; {', '.join(parts)}; median day {days:g}" + f"; {caveats} with a caveat" * bool(caveats)


def forecasts(runs, pool_days, votes, mde, days=400):
    """The share of runs whose range on day 3 holds the day on which the data is complete, and the medians."""
    scenario = Scenario("", (), both=(voting(votes),) * (votes < 1), sessions_per_day=200, pool_days=pool_days, mde=mde)
    scenario, rng, found = Scenario(**vars(scenario) | {"days": days}), np.random.default_rng(0), []
    for _ in range(runs):
        arms = {arm: observations(scenario, tasks) for arm, tasks in zip(ARMS, scenario.draw(rng), strict=True)}
        design, memory = replace(design_of(scenario, arms), min_days=0), RunMemory()
        for now in design.started_at + DAY * np.arange(0.25, 3.1, 0.25):
            result, memory = decide(*as_of(design, arms, RHO, now), memory, now)
        if result.forecast:
            low, high = 3.0, float(days)
            while high > 1.03 * low:
                middle = np.sqrt(low * high)
                then, groups = as_of(design, arms, RHO, START + middle * DAY)
                done = look(then, "b", groups["a"], groups["b"], ArmMemory(), START).goal.progress >= 1
                low, high = (low, middle) if done else (middle, high)
            dates = (result.forecast.earliest, result.forecast.expected_at, result.forecast.latest)
            found.append([high, *((each.timestamp() - START) / DAY if each else np.inf for each in dates)])
    truth, earliest, _, latest = np.array(found).T
    return np.mean((earliest <= truth) & (truth <= latest)), np.median(found, axis=0), len(found)


FORECASTS = {
    "most users return": (5, 0.3, 0.057, 200),
    "some return": (20, 0.1, 0.055, 120),
    "nearly all are new": (300, 1, 0.025, 60),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", metavar="SCENARIO", help=", ".join([*SCENARIOS, "dates"]))
    parser.add_argument("--runs", type=int, default=500)
    parser.add_argument("--store", action="store_true")
    arguments, recount = parser.parse_args(), None
    if arguments.store:
        from benchmarks.misleading_store import Recount

        recount = Recount()
    for name in arguments.names or [*SCENARIOS, "dates"]:
        if name == "dates":
            for title, settings in FORECASTS.items():
                share, (truth, *days), given = forecasts(arguments.runs, *settings)
                said = "day {1:.0f} ({0:.0f} to {2:.0f})".format(*days)
                print(f"dates, {title}: held in {share:.0%} of {given} runs; {said} for day {truth:.0f}", flush=True)
            continue
        scenario, began = SCENARIOS[name], time.process_time()
        ours, theirs, agreed = zip(*endings(name, arguments.runs, recount), strict=True)
        print(f"{name}: {scenario.title}; {arguments.runs} runs in {time.process_time() - began:.0f} CPU-seconds")
        print(f"  splitvane: {_summary(scenario, ours)}" + f"; the store agreed in {sum(agreed)}" * bool(recount))
        print(f"  growthbook: {_summary(scenario, theirs)}", flush=True)


if __name__ == "__main__":
    main()
