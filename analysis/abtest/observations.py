"""Rows of observations, summed up by user as they stood at any time, which is what the store does for a live run."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from msgspec.structs import replace

from splitvane.analysis.abtest import covariates, user_sums
from splitvane.analysis.abtest.arrival import Arrival, Delays, learn_arrival, run_age
from splitvane.analysis.abtest.covariates import Column
from splitvane.analysis.abtest.design import NOVELTY_SECONDS, ArmData, Design
from splitvane.analysis.abtest.estimates import Groups, Moments
from splitvane.analysis.metrics import RATE, Metric
from splitvane.arrays import Floats, Integers, Mask


@dataclass(frozen=True)
class Observations:
    """The rows of one arm, or of one segment in it, in order of time."""

    users: Integers
    """Numbered from 0 in order of first appearance, so that an early look costs little."""
    times: Floats
    tasks: Floats
    """1 on one row of each task, and 0 on its others."""
    values: Mapping[str, Floats]
    """Of the metrics and the covariates. NaN is none."""
    reported: Mapping[str, Floats]
    """When each value arrived, for the metrics where that is known."""
    segments: Mapping[str, "Observations"] = field(default_factory=dict)

    @classmethod
    def of(
        cls,
        users: Integers,
        times: Floats,
        tasks: Floats,
        values: Mapping[str, Floats],
        reported: Mapping[str, Floats],
        chosen: Mask,
    ) -> "Observations":
        """The `chosen` rows of these columns."""
        rows = np.flatnonzero(chosen)
        rows = rows[np.argsort(times[rows], kind="stable")]
        _, first, codes = np.unique(users[rows], return_index=True, return_inverse=True)
        values, reported = ({name: column[rows] for name, column in each.items()} for each in (values, reported))
        return cls(first.argsort().argsort()[codes], times[rows], tasks[rows], values, reported)

    def until(self, now: float) -> int:
        """How many rows there were."""
        return int(self.times.searchsorted(now, "right"))

    @cached_property
    def _returning(self) -> Mask:
        entered_at = self.times[np.unique(self.users, return_index=True)[1]]
        return self.times >= entered_at[self.users] + NOVELTY_SECONDS

    @cached_property
    def _by_delay(self) -> dict[str, tuple[Floats, Floats, Floats]]:
        """The delay, the time of arrival and the value of each report, quickest first."""
        found = {}
        for name, arrived in self.reported.items():
            rows = np.flatnonzero(~np.isnan(self.values[name]))
            rows = rows[np.argsort((arrived - self.times)[rows])]
            found[name] = (arrived - self.times)[rows], arrived[rows], self.values[name][rows]
        return found

    def delays(self, metric: Metric, now: float) -> Iterator[tuple[bool, Delays]]:
        delays, arrived, values = self._by_delay[metric.name]
        for high in (False, True):
            chosen = delays[(arrived <= now) & ((values > sum(metric.bounds or RATE) / 2) == high)]
            yield high, (chosen, np.ones_like(chosen))

    def summed(
        self, design: Design, rho: float, now: float, history_means: Mapping[str, float] | None = None
    ) -> ArmData:
        """`history_means` is left out for a segment, which has no covariates."""
        rows = self.until(now)
        users = self.users[:rows]
        size = int(users.max(initial=-1)) + 1

        def by_user(column: Floats | Mask) -> Floats:
            return np.bincount(users[: len(column)], column, size).astype(np.float64, copy=False)

        def column(name: str, counted: Mask) -> Column:
            values = self.values[name][: len(counted)]
            counted = counted & ~np.isnan(values)
            return by_user(counted), by_user(np.where(counted, values, 0))

        tasks, everything = by_user(self.tasks[:rows]), np.ones(rows, np.bool_)
        data = ArmData(size, rows, {}, activity=user_sums.activity(tasks))
        for name, metric in design.metrics.items():
            due = self.until(now - design.arrival(name).wait_seconds)
            arrived = self.reported[name][:due] <= now if name in self.reported else everything[:due]
            counts, sums = column(name, arrived)
            per_task = metric.per == "task" and not metric.summed_over_calls
            targets = by_user(self.tasks[:due] if per_task else everything[:due])
            (data.metrics[name],) = user_sums.summarise_metric(
                metric, counts, sums, targets, tasks, rho, Groups([size])
            )
            if name != design.goal:
                continue
            derived = user_sums.derived_summaries(metric, counts, sums, targets, tasks, rho)
            data.metrics.update({each: derived[each] for each in derived.keys() - design.metrics.keys()})
            if not metric.summed_over_calls:
                data = replace(data, returning=Moments.of(*column(name, arrived & self._returning[:due]), rho))
            if design.covariates and history_means is not None:
                columns, has_outcome = [(counts, sums)], arrived & ~np.isnan(self.values[name][:due])
                for each, kind in design.covariates.items():
                    if kind == "score":
                        columns += [column(each, has_outcome), column(each, everything[:due])]
                    else:
                        known, total = column(each, everything)
                        columns.append((counts, counts * (total - history_means[each] * known) / np.maximum(known, 1)))
                data = replace(data, cross_sums=covariates.cross_sums(columns, rho))
        segments = {name: each.summed(design, rho, now) for name, each in self.segments.items()}
        return replace(data, segments=segments)


def as_of(
    design: Design, arms: Mapping[str, Observations], rho: float, now: float
) -> tuple[Design, dict[str, ArmData]]:
    """What a look at this time would have been given."""
    control, arrivals = arms[design.control], dict[str, Arrival]()
    for name in design.metrics.keys() & control.reported.keys():
        times = np.concatenate([arm.times[: arm.until(now)] for arm in arms.values()])
        delays = {
            (arm, high): each for arm, rows in arms.items() for high, each in rows.delays(design.metrics[name], now)
        }
        arrivals[name] = learn_arrival(delays, arms, run_age(now, design.started_at, float(times.mean())))
    design = replace(design, arrivals=arrivals)
    histories = (name for name, kind in design.covariates.items() if kind == "history")
    means = {name: _mean(np.concatenate([arm.values[name] for arm in arms.values()])) for name in histories}
    return design, {name: arm.summed(design, rho, now, means) for name, arm in arms.items()}


def _mean(values: Floats) -> float:
    return 0.0 if np.isnan(values).all() else float(np.nanmean(values))
