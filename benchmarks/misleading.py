"""Verdicts on traffic that misleads, and on honest traffic, under default settings.

    python -m benchmarks.misleading [--runs 500] [--store] [SCENARIO...]

A run is looked at every 12 hours, daily from day 3 and less often from day 14, until it has a verdict. Looks go through
the product's own decision, on sums taken as `analyze` takes them. With `--store`, each run is also written to a store,
and the look that ends it is counted by the live report's queries: their verdict is the one that is tallied.
GrowthBook's side is its sequential boundary on the ratio of sums, with our minimum sample and `min_days`.
"""

import argparse
import dataclasses
import time
import zlib
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from benchmarks.misleading_store import recount, scratch_store
from benchmarks.misleading_traffic import SCENARIOS, START, Scenario, voting
from benchmarks.verdicts import growthbook_boundary
from splitvane.analysis.abtest import verdict
from splitvane.analysis.abtest.comparison import decide, look
from splitvane.analysis.abtest.covariates import history_column
from splitvane.analysis.abtest.design import ArmMemory, RunMemory
from splitvane.analysis.abtest.estimates import MIN_USERS, RHO, Moments
from splitvane.analysis.abtest.observations import Observations, as_of
from splitvane.clock import DAY
from splitvane.config.loading import validate
from splitvane.config.root import Config
from splitvane.hub.control import runs
from splitvane.hub.reporting.summaries import RunData, design_of

ARMS = ("a", "b")


def look_times(days):
    at = 0.5
    while at < days:
        yield START + at * DAY
        at += 0.5 if at < 3 else 1 if at < 14 else max(2, at // 14)
    yield START + days * DAY


def observations(scenario, tasks, late=False):
    """One row a task."""
    outcome = np.where(tasks.reported, tasks.success, np.nan)
    values = {scenario.goal: outcome, "gave_up_waiting": tasks.hung * 1.0, "cost_usd": tasks.cost * tasks.calls}
    values["judge"] = tasks.score
    if scenario.history_days:
        earlier, size = tasks.reported & (tasks.time < 0), tasks.user.max() + 1
        before = tuple(np.bincount(tasks.user[earlier], each[earlier], size) for each in (np.ones(len(tasks)), outcome))
        values["history"] = history_column(np.ones(size), before, 0.8)[1][tasks.user]
    times = START + tasks.time
    reported = {scenario.goal: times + tasks.delay} if late else {}
    return Observations.of(tasks.user, times, np.ones(len(tasks)), values, reported, tasks.time >= 0)


def experiment(scenario):
    """Its config, its run, and the design that the hub would make of them, cut down to the metrics that decide."""
    settings = {name: getattr(scenario, name) for name in ("goal", "mde", "guardrails", "min_days")}
    tables = {"upstream": "http://127.0.0.1:9", "experiments": {"e": settings | {"arms": {"a": {}, "b": {}}}}}
    judge = {"judge": {"kind": "judge", "base_url": "http://127.0.0.1:9", "model": "never-called"}}
    config = validate(Config, tables | {"scorers": judge if scenario.judged else {}}, Path("splitvane.toml"))
    run = runs.follow(None, "e", config.experiments["e"], START)
    design = design_of(config, run, RunData(), START)
    # There are no errors, and where nothing hangs the default guardrails have cleared long before `min_days`.
    idle = {"errors"} | ({"gave_up_waiting"} if scenario.min_days and not scenario.hangs else set())
    guardrails = {name: margin for name, margin in design.guardrails.items() if name not in idle}
    covariates = {"history": "history"} if scenario.history_days else {}
    covariates |= {"judge": "score"} if scenario.judged else {}
    metrics = {name: design.metrics[name] for name in (design.goal, *guardrails)}
    return config, run, replace(design, metrics=metrics, guardrails=guardrails, covariates=covariates)


def _begun(design, arms):
    return replace(design, started_at=min(arm.times[0] for arm in arms.values()))


@dataclasses.dataclass(frozen=True)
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


def endings(name, count, store=None):
    """For each run: ours, GrowthBook's, and whether the store agreed."""
    scenario, rng = SCENARIOS[name], np.random.default_rng(zlib.crc32(name.encode()))
    config, run, design = experiment(scenario)
    for _ in range(count):
        tasks = dict(zip(ARMS, scenario.draw(rng), strict=True))
        late = any(each.delay.any() for each in tasks.values())
        arms = {arm: observations(scenario, each, late) for arm, each in tasks.items()}
        ours = watch(_begun(design, arms), arms, scenario.days)
        stored = recount(config, run, tasks, ours.at, ours.memory, store).verdict if store else ours.verdict
        theirs = growthbook(_begun(design, arms), arms, scenario.days)
        yield dataclasses.replace(ours, verdict=stored), theirs, stored == ours.verdict


def _summary(scenario, found):
    shares = Counter(each.verdict for each in found)
    days = np.median([np.inf if each.verdict == "keep_running" else (each.at - START) / DAY for each in found])
    parts = [f"{name} {count / len(found):.1%}" for name, count in shares.most_common()]
    wrong, caveats = sum(shares[name] for name in scenario.wrong) / len(found), sum(each.caveat for each in found)
    return f"wrong {wrong:.1%}; {', '.join(parts)}; median day {days:g}" + f"; {caveats} with a caveat" * bool(caveats)


def forecasts(count, pool_days, votes, mde, days):
    """The share of runs whose range on day 3 holds the day on which the data is complete, and the median days."""
    traffic = {"both": (voting(votes),) * (votes < 1), "sessions_per_day": 200, "pool_days": pool_days, "days": days}
    scenario, rng, found = Scenario("", (), mde=mde, min_days=0, **traffic), np.random.default_rng(0), []
    planned = experiment(scenario)[2]
    for _ in range(count):
        arms = {arm: observations(scenario, tasks) for arm, tasks in zip(ARMS, scenario.draw(rng), strict=True)}
        design, memory = _begun(planned, arms), RunMemory()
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
    "most users return": (5, 0.3, 0.057, 250),
    "some return": (20, 0.1, 0.055, 120),
    "nearly all are new": (300, 1, 0.025, 60),
}


def report(name, count, store):
    if name == "dates":
        for title, settings in FORECASTS.items():
            share, (truth, *days), given = forecasts(count, *settings)
            said = "day {1:.0f} ({0:.0f} to {2:.0f})".format(*days)
            print(f"dates, {title}: held in {share:.0%} of {given} runs; {said} for day {truth:.0f}", flush=True)
        return
    scenario, began = SCENARIOS[name], time.process_time()
    ours, theirs, agreed = zip(*endings(name, count, store), strict=True)
    print(f"{name}: {scenario.title}; {count} runs in {time.process_time() - began:.0f} CPU-seconds")
    print(f"  splitvane: {_summary(scenario, ours)}" + f"; the store agreed in {sum(agreed)}" * bool(store))
    print(f"  growthbook: {_summary(scenario, theirs)}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", metavar="SCENARIO", help=", ".join([*SCENARIOS, "dates"]))
    parser.add_argument("--runs", type=int, default=500)
    parser.add_argument("--store", action="store_true")
    arguments = parser.parse_args()
    with ExitStack() as stack:
        store = scratch_store(stack) if arguments.store else None
        for name in arguments.names or [*SCENARIOS, "dates"]:
            report(name, arguments.runs, store)


if __name__ == "__main__":
    main()
