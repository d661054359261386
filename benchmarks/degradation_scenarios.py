"""Traffic that misleads a drift detector, through the store's queries: `python -m benchmarks.degradation_scenarios`.

Each run is stored as exchanges and feedback, joined and read back as the hub does it. The hub's monitor then makes a
pass every 29 hours, on the values that had arrived by then.
"""

import argparse
import asyncio
import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from benchmarks.degradation_traffic import Traffic, degraded
from benchmarks.misleading_store import scratch_store
from splitvane.analysis.degradation.alerts import Alert, SeriesStatus
from splitvane.analysis.degradation.backtest import passes
from splitvane.analysis.degradation.monitor import MetricMonitor, SeriesObservations
from splitvane.analysis.degradation.series import LossScale, Series
from splitvane.arrays import Floats
from splitvane.clock import DAY, HOUR
from splitvane.config.metrics import MetricConfig
from splitvane.store import feedback_join
from splitvane.store import series as store_series
from splitvane.store.database import Connection
from splitvane.store.keys import TASK_KEY, USER_KEY
from splitvane.store.series import SeriesSource

Random = np.random.Generator
Change = Callable[[Series, Random], Series]

PASS_SECONDS = 29 * HOUR
"""It shares no factor with a day, so the passes come at every hour in turn."""
SUBJECTS = {"": SeriesStatus(metric="task_success", primary=True)}


def day_of(series: Series) -> Floats:
    return (series.times - series.times[0]) / DAY


def late(value: int, hours: float, *, fixed: bool = False) -> Change:
    """Outcomes with this value are reported after an exponential delay with this mean, or exactly this late."""

    def change(series: Series, rng: Random) -> Series:
        delays = hours * HOUR * (1 if fixed else rng.exponential(size=len(series)))
        return replace(series, reported=series.times + delays * (series.values == value))

    return change


def nightly(series: Series, _: Random) -> Series:
    """Failures are reported at once, and a job reports each day's successes at 2:00."""
    return replace(series, reported=np.where(series.values, (series.times // DAY + 1) * DAY + 2 * HOUR, series.times))


def weekly_review(series: Series, rng: Random) -> Series:
    """A third of the failures are found by a reviewer, who reports them once a week."""
    found = (series.values == 0) & (rng.random(len(series)) < 1 / 3)
    return replace(series, reported=np.where(found, np.ceil(series.times / (7 * DAY)) * 7 * DAY, series.times))


def unnamed(series: Series, _: Random) -> Series:
    return replace(series, units=-1 - np.arange(len(series)))


def better(first_day: float, last_day: float, share: float) -> Change:
    """Between these days, a share of the failures succeed."""

    def change(series: Series, rng: Random) -> Series:
        days = day_of(series)
        mended = (days >= first_day) & (days < last_day) & (rng.random(len(series)) < share)
        return replace(series, values=np.maximum(series.values, mended))

    return change


def fall(day: float) -> Change:
    """From 84% to 60%."""
    return lambda series, rng: degraded(series, series.times[0] + day * DAY, 1 - 60 / 84, rng)


@dataclass(frozen=True)
class Scenario:
    name: str
    changes: tuple[Change, ...]
    days: float = 30
    failure: float = 0.16
    onset_day: float | None = None
    """Where quality truly falls. From then on, 40 passes are made."""

    def sample(self, daily: int, rng: Random) -> Series:
        series = Traffic(daily, self.failure, office_hours=True).sample(self.days, rng)
        for change in self.changes:
            series = change(series, rng)
        return series

    def alerts(self, series: Series) -> list[Alert]:
        start = float(series.times[0])
        end = start + self.days * DAY
        times = np.arange(end, start, -PASS_SECONDS)[::-1]
        if self.onset_day:
            onset = start + self.onset_day * DAY
            times = np.r_[onset, np.arange(onset + HOUR, end, (end - onset) / 40)]
        history = SeriesObservations(series, np.ones((len(series), 1), bool))
        for _, alerts in passes(MetricMonitor(LossScale(), [""]), history, SUBJECTS, times.tolist()):
            if self.onset_day and alerts and alerts[-1].fired_at.timestamp() > times[0]:
                break
        return alerts


STEADY = (
    Scenario("All outcomes are reported at once", ()),
    Scenario("No request names its user", (unnamed,)),
    Scenario("Failures are reported a mean of 2 hours late", (late(0, 2),)),
    Scenario("Failures are reported exactly 24 hours late", (late(0, 24, fixed=True),)),
    Scenario("Successes are reported a mean of 12 hours late", (late(1, 12),)),
    Scenario("A nightly job reports the successes", (nightly,)),
    Scenario("A weekly review reports a third of the failures", (weekly_review,)),
    Scenario("Three days at 95%, then back to normal", (better(17, 20, 0.7),)),
)
FALLS = (
    Scenario("84% to 60%, reported at once", (fall(16),), 21, onset_day=16),
    Scenario("84% to 60%, with failures a mean of 6 hours late", (fall(16), late(0, 6)), 21, onset_day=16),
    Scenario("78% to 86% for three weeks, then back to 78%", (better(16, 37, 8 / 22),), 52, 0.22, onset_day=37),
)


def _round_trip(db: Connection, runs: Sequence[Series]) -> list[Series]:
    """Store these runs, each as a segment, and read them back. The store is left empty."""
    segments = [str(number) for number in range(len(runs))]
    run = np.repeat(np.arange(len(runs)), list(map(len, runs)))
    db.register("drawn", vars(Series.joined(*runs)) | {"run": run, "number": np.arange(len(run))})
    db.execute(
        f"""SET threads = 1;
        INSERT INTO exchanges BY NAME SELECT *, {USER_KEY} AS user_key, {TASK_KEY} AS task_key FROM (
            SELECT number::VARCHAR AS id, times AS started_at, if(units < 0, NULL, units::VARCHAR) AS user_id,
                NULL::VARCHAR AS task, run AS segment,
                'ok' AS result, true AS final, map() AS arms, map() AS runs, [] AS versions, 0 AS draw,
                'chat' AS protocol, false AS had_transcript FROM drawn);
        INSERT INTO observations BY NAME SELECT number AS id, 'task_success' AS metric, 'id' AS target_kind,
            number AS target, "values" AS value, reported AS observed_at, reported AS accepted_at, true AS has_value,
            false AS has_comment FROM drawn"""
    )
    feedback_join.follow(db, {"task_success": MetricConfig()})
    source = SeriesSource("task_success", MetricConfig())
    read = Series(*store_series.read(db, source, [(-math.inf, math.inf)], [], segments))
    db.rollback().begin()
    return [read[read.strata == 1 + number].unstratified() for number in range(len(runs))]


def stored(runs: Iterator[Series]) -> Iterator[Series]:
    with ExitStack() as stack:
        store = scratch_store(stack)
        while batch := list(islice(runs, 10)):
            yield from asyncio.run(store.write(_round_trip, batch))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=500)
    parser.add_argument("--daily", type=int, default=200, help="outcomes a day")
    parser.add_argument("--only", default="", help="only the scenarios whose name holds this text")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    rng = np.random.default_rng(options.seed)

    def runs(scenario: Scenario) -> Iterator[Series]:
        return stored(scenario.sample(options.daily, rng) for _ in range(options.runs))

    print("| Steady quality | False alarms per 30 days |\n| --- | --- |")
    for scenario in (each for each in STEADY if options.only in each.name):
        alarms = sum(len(scenario.alerts(series)) for series in runs(scenario))
        print(f"| {scenario.name} | {alarms / options.runs:.3f} ± {math.sqrt(alarms) / options.runs:.3f} |", flush=True)
    print("\n| A fall | Caught | Median exchanges until the alert |\n| --- | --- | --- |")
    for scenario in (each for each in FALLS if options.only in each.name):
        delays = []
        for series in runs(scenario):
            onset = series.times[0] + (scenario.onset_day or 0) * DAY
            fired = [at for alert in scenario.alerts(series) if (at := alert.fired_at.timestamp()) >= onset]
            delays.append(len(series.since(onset).before(fired[0] + 1e-3)) if fired else math.inf)
        days = scenario.days - (scenario.onset_day or 0)
        print(f"| {scenario.name} | {np.isfinite(delays).mean():.0%} in {days:g} days | {np.median(delays):,.0f} |")
    print(f"\n{options.runs} runs each, in {time.process_time():.0f} CPU-seconds.")


if __name__ == "__main__":
    main()
