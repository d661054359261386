"""False alarms and delays of the degradation detector on simulated traffic: `python -m benchmarks.degradation`."""

import argparse
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from benchmarks.degradation_traffic import Traffic, degraded
from splitvane.analysis.degradation.detector import Detector
from splitvane.analysis.degradation.series import LossScale, Series
from splitvane.clock import DAY

SLIDE, FALL = 0.09, 1 - 60 / 84
"""The shares of successes that are lost when 84% becomes 76.4% and 60%."""
LEARNING, MONTH = 16, 30
RUNS = {200: 1500, 2_000: 800, 20_000: 250}
WINDOWS = (100, 200, 400, 800, 1600, 3200, 6400, 12800)


def delay(detector: Detector, series: Series, onset: float) -> float:
    """Observations from the onset to the alert. NaN where a false alarm was already open."""
    return _delay_in(detector.after(series), series, onset)


def _delay_in(detector: Detector, series: Series, onset: float) -> float:
    for incident in detector.incidents:
        if incident.fired_at >= onset:
            return float(np.count_nonzero((series.times >= onset) & (series.times <= incident.fired_at)))
        if incident.resolved_at is None or incident.resolved_at >= onset:
            return math.nan
    return math.inf


@dataclass
class Study:
    """Each run learns, then lives a quiet month, and lives its start again with each incident."""

    runs: int = 0
    learning_alarms: int = 0
    alarms: int = 0
    resolved_early: int = 0
    delays: dict[float, list[float]] = field(default_factory=lambda: {SLIDE: [], FALL: []})

    def add(self, traffic: Traffic, series: Series, rng: np.random.Generator, among: int = 1) -> None:
        detector, frozen_at = Detector(LossScale(), int(series.strata.max()) + 1, among=among), learned_by(series)
        days = list(detector.day_by_day(series))
        fired = [each.fired_at for each in days[-1].incidents]
        self.runs += 1
        self.learning_alarms += sum(time < frozen_at for time in fired)
        self.alarms += sum(time >= frozen_at for time in fired)

        onset = frozen_at + rng.uniform(0, 7) * DAY
        detector = [day for day in days if day.until <= onset][-1]
        around = series.since(onset - DAY).before(onset + horizon(traffic))
        for share, delays in self.delays.items():
            worse = degraded(around, onset, share, rng, evenly=traffic.continuous)
            after = detector.after(worse)
            delays.append(_delay_in(after, worse, onset))
            if share == SLIDE:
                self.resolved_early += any(each.fired_at >= onset for each in after.resolved)

    def row(self, name: str) -> str:
        rate, error = self.alarms / self.runs, math.sqrt(self.alarms) / self.runs
        slide, fall = (f"{np.nanmedian(delays):,.0f}".replace("inf", "missed") for delays in self.delays.values())
        return (
            f"| {name} | {self.runs} | {rate:.3f} ± {error:.3f} | {self.learning_alarms / self.runs:.3f} "
            f"| {slide} | {fall} | {self.resolved_early / self.runs:.0%} |"
        )


def learned_by(series: Series) -> float:
    return float(series.times[0]) + LEARNING * DAY


def horizon(traffic: Traffic) -> float:
    return max(5, 4000 / traffic.daily) * DAY


def months(traffic: Traffic, runs: int, rng: np.random.Generator, earlier_days: int = 0) -> Iterator[Series]:
    return (traffic.sample(earlier_days + LEARNING + MONTH, rng) for _ in range(runs))


def study(traffic: Traffic, runs: int, rng: np.random.Generator, among: int = 1) -> Study:
    found = Study()
    for series in months(traffic, runs, rng):
        found.add(traffic, series, rng, among)
    return found


def heading(title: str) -> None:
    print(f"\n| {title} | runs | false alarms per 30 days | while learning | to 76.4% | to 60% | resolved early |")
    print("| --- " * 7 + "|")


def primary(scale: float, rng: np.random.Generator) -> None:
    heading("Observations a day")
    for daily, runs in RUNS.items():
        print(study(Traffic(daily), int(runs * scale), rng).row(f"{daily:,}"), flush=True)


def first_days(scale: float, rng: np.random.Generator) -> None:
    print()
    for daily, hours in ((2000, 6), (2000, 24), (200, 24)):
        delays = []
        for _ in range(int(1000 * scale)):
            series = Traffic(daily).sample(1 + 4000 / daily, rng)
            onset = float(series.times[0]) + hours * 3600
            delays.append(delay(Detector(LossScale()), degraded(series, onset, FALL, rng), onset))
        print(
            f"With {hours} hours of history at {daily:,} a day, a fall to 60% takes {np.nanmedian(delays):.0f}, "
            f"and is missed in {np.isinf(delays).mean():.0%} of runs."
        )


def install(scale: float, rng: np.random.Generator) -> None:
    """Two versions, each with task success, thumbs on a tenth, a scorer on a twentieth, and seven signals on all."""
    signals = [(1, failure) for failure in (0.1, 0.05, 0.03, 0.01, 0.01, 0.002, 0.0)]
    monitors, runs = [(1, 0.16), (0.1, 0.2), (0.05, 0.08), *signals] * 2, int(150 * scale)
    alarms = 0
    for number, (share, failure) in enumerate(monitors):
        traffic = Traffic(int(1000 * share), failure, daily_sd=failure / 32)
        for series in months(traffic, runs, rng):
            alarms += len(Detector(LossScale(), among=len(monitors) if number else 1).after(series).incidents)
    rate = alarms / runs * MONTH / (LEARNING + MONTH)
    print(f"\n{len(monitors)} monitors, from their first day: {rate:.3f} false alarms per 30 days ({runs} runs).")


def hard_cases(scale: float, rng: np.random.Generator) -> None:
    heading("Other traffic")
    for name, traffic, runs, among in (
        ("2,000 a day, one of 30 monitors", Traffic(2000), 200, 30),
        ("2,000 a day, continuous scores", Traffic(2000, continuous=True), 200, 1),
        ("2,000 a day, 99% success", Traffic(2000, 0.01, daily_sd=0.0003), 200, 1),
        ("30 a day", Traffic(30), 400, 1),
        ("20,000 a day, 1.5-point daily standard deviation", Traffic(20_000, daily_sd=0.015), 100, 1),
    ):
        print(study(traffic, int(runs * scale), rng, among).row(name), flush=True)


def anonymous(scale: float, rng: np.random.Generator) -> None:
    heading("Observations a day, with no user named")
    for daily, runs in RUNS.items():
        print(study(Traffic(daily, anonymous=True), int(runs * scale), rng).row(f"{daily:,}"), flush=True)


def by_record(series: Series, days: int) -> Series:
    """After the first `days`, with users in five strata by their failures within those days."""
    record = series.before(series.times[0] + days * DAY)
    size, overall = int(series.units.max()) + 1, 1 - record.values.mean()
    failures, counts = np.bincount(record.units, 1 - record.values, size), np.bincount(record.units, minlength=size)
    strata = np.digitize((failures + 10 * overall) / (counts + 10) / overall, [0.5, 0.8, 1.2, 1.8])
    return replace(series, strata=strata[series.units])[len(record) :]


def ideas(scale: float, rng: np.random.Generator) -> None:
    """Each idea gives the detector strata, and is set beside the same traffic without them."""
    heading("2,000 a day")
    trials: tuple[tuple[str, Traffic, int, Callable[[Series], Series]], ...] = (
        ("a level by the user's record", Traffic(2000), 14, lambda series: by_record(series, 14)),
        ("a level by segment", Traffic(2000, hard_share=0.3), 0, lambda series: series),
    )
    for name, traffic, earlier_days, stratify in trials:
        without, with_it = Study(), Study()
        for series in map(stratify, months(traffic, int(300 * scale), rng, earlier_days)):
            seed = rng.integers(2**32)
            without.add(traffic, series.unstratified(), np.random.default_rng(seed))
            with_it.add(traffic, series, np.random.default_rng(seed))
        print(without.row(f"without {name}"), with_it.row(f"with {name}"), sep="\n", flush=True)

    alarms, runs = np.zeros(2), int(100 * scale)
    for series in months(Traffic(4000, hard_share=0.3), runs, rng):
        shifted = series[(series.times < learned_by(series)) | (series.strata == 1) | (series.units % 4 == 0)]
        alarms[0] += bool(Detector(LossScale()).after(shifted.unstratified()).incidents)
        alarms[1] += bool(Detector(LossScale(), 2).after(shifted).incidents)
    print("\nThe easy segment shrinks to a quarter: {:.0%} of runs alarm without, {:.0%} with.".format(*alarms / runs))


def rolling_windows(scale: float, rng: np.random.Generator) -> None:
    """The usual alternative, with its size and threshold chosen in hindsight for an alarm in 8% of quiet months."""
    print()
    for daily, runs in RUNS.items():
        traffic, worst, lows = Traffic(daily), [], []
        windows = [window for window in WINDOWS if window <= 8 * daily]
        for series in months(traffic, int(runs * scale / 3), rng):
            learned = len(series.before(learned_by(series)))
            onset = learned + int(rng.integers(7 * daily))
            worse = degraded(series, series.times[onset], SLIDE, rng)
            quiet, failing = ((each.values - series.values[:learned].mean()).cumsum() for each in (series, worse))
            worst.append([(quiet[learned:] - quiet[learned - size : -size]).min() for size in windows])
            after = np.arange(onset, min(onset + 12_000, len(series)))
            lows.append([np.minimum.accumulate(failing[after] - failing[after - size])[::10] for size in windows])
        thresholds = np.quantile(worst, 0.08, axis=0)
        delays = np.median([10 * (np.array(low) >= thresholds[:, None]).sum(axis=1) for low in lows], axis=0)
        print(f"At {daily:,} a day the best window is {windows[delays.argmin()]:,}, and takes {delays.min():,.0f}.")


PARTS = {part.__name__: part for part in (primary, anonymous, first_days, install, hard_cases, ideas, rolling_windows)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--part", choices=PARTS, action="append", help="run only this part")
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the number of runs")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    for name in options.part or PARTS:
        PARTS[name](options.scale, np.random.default_rng(options.seed))


if __name__ == "__main__":
    main()
