"""Each user's counts and sums of every metric in one run, from their rows. This is where the counting rules are."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import msgspec
import numpy as np

from splitvane.analysis.abtest.covariates import Column
from splitvane.analysis.abtest.estimates import Groups
from splitvane.arrays import Floats, Integers, Mask
from splitvane.config.metrics import MetricConfig
from splitvane.records import LAST_TIME
from splitvane.store.user_rows import MEASURED_SQL, Scores, UserRows

Place = tuple[str, str | None]
"""An arm and a segment, or None for all traffic."""

_NO_SCORES = Scores(np.zeros(0, np.intp), np.zeros(0))


class Due(msgspec.Struct, frozen=True):
    """Which of a metric's targets are old enough to count. This is all that the counts know of the clock."""

    started_by: float = LAST_TIME
    ended_by: float = LAST_TIME
    entered_by: float = LAST_TIME
    """For a whole user."""

    def holds(self, started_at: Floats, ended_at: Floats) -> Mask:
        return (started_at <= self.started_by) & (ended_at <= self.ended_by)


class UserSums(NamedTuple):
    """One metric, with an entry for each user in each of the run's `places`."""

    counts: Floats
    sums: Floats
    targets: Floats


class Values(NamedTuple):
    """A metric's values on a run's exchanges and tasks."""

    row: Integers
    """Of the exchange, or of the task's first."""
    on_task: Mask
    value: Floats
    accepted_at: Floats
    started_at: Floats
    ended_at: Floats


class RunAggregates:
    """A unit is one user in one segment, or in none. Rows outside the run belong to one more unit, which is dropped.

    Calls that name no task make one task for each final answer, and one more if the last of them led to none. That
    counts a user's concurrent tasks rightly, with no need to know which step belongs to which.
    """

    def __init__(
        self, rows: UserRows, run: str, arms: Sequence[str], segments: Mapping[str, int], started_at: float
    ) -> None:
        """`segments` gives each one's number in `rows`."""
        self._rows, self._started_at, self._arm = rows, started_at, rows.arms[run]
        self._in_run = self._arm >= 0
        self._own = own = np.flatnonzero(self._in_run)
        self.places: list[Place] = [(arm, None) for arm in arms] + [(arm, name) for name in segments for arm in arms]
        self._number_units(len(arms), list(segments.values()))
        self.times = rows.started_at[own]
        self._counted = {
            "exchanges": self._by_unit(),
            "ok": self._by_unit(rows.ok),
            "answers": self._by_unit(rows.final),
        }
        self._find_tasks()
        self._task_counts = self._by_unit(rows=self._task_rows)
        self.tasks, self.exchanges = self._spread(self._task_counts), self._spread(self._counted["exchanges"])

    def _number_units(self, arms: int, segments: list[int]) -> None:
        """Users are numbered in order of arm, and units in order of segment and arm, so each place's are together."""
        rows, own = self._rows, self._own
        users = rows.user[own]
        is_first = np.diff(users, prepend=-1) > 0
        firsts, seen = own[is_first], np.cumsum(is_first) - 1
        order = np.argsort(self._arm[firsts], kind="stable")
        self._firsts, self._users = firsts[order], len(order)
        self._user = np.full(int(rows.user.max(initial=-1)) + 1, self._users)
        self._user[rows.user[self._firsts]] = np.arange(self._users)

        place_of = np.full(max([*segments, int(rows.segment.max(initial=0))]) + 2, len(segments))
        place_of[segments] = np.arange(len(segments))
        segment = place_of[rows.segment[own]]
        self.in_other_segments = int(np.count_nonzero(rows.has_segment[own] & (segment == len(segments))))
        cell = segment * self._users + order.argsort()[seen]
        is_unit = np.bincount(cell, minlength=(len(segments) + 1) * self._users) > 0
        cells = np.flatnonzero(is_unit)
        self._unit = np.full(len(rows.user), len(cells))
        self._unit[own] = (np.cumsum(is_unit) - 1)[cell]
        self._unit_user = cells % max(self._users, 1)

        arm_ends = self._arm[self._firsts].searchsorted(np.arange(arms), "right")
        unit_ends = cells.searchsorted(np.add.outer(np.arange(len(segments)) * self._users, arm_ends).ravel())
        self._segment_units = int(unit_ends.max(initial=0))
        self.groups = Groups(np.append(arm_ends, self._users + unit_ends))
        self.of_arms = [slice(end - size, end) for end, size in zip(arm_ends, self.groups.sizes, strict=False)]

    def _find_tasks(self) -> None:
        """Each task's first row and its end: the named ones by their number, and then all."""
        rows, own = self._rows, self._own
        named, unnamed = own[rows.task[own] >= 0], own[rows.task[own] < 0]
        size = int(rows.task.max(initial=-1)) + 2
        self._first_of, last_of = np.full(size, len(rows.user)), np.full(size, -1)
        np.minimum.at(self._first_of, rows.task[named], named)
        np.maximum.at(last_of, rows.task[named], named)
        self._end_of = np.append(rows.started_at, np.nan)[last_of]
        last_unnamed = np.full(len(self._unit_user), -1)
        np.maximum.at(last_unnamed, self._unit[unnamed], unnamed)
        last_unnamed = last_unnamed[last_unnamed >= 0]
        self._unnamed_answers = unnamed[rows.final[unnamed]]
        alone = np.append(self._unnamed_answers, last_unnamed[~rows.final[last_unnamed]])
        self._task_rows = np.append(self._first_of[last_of >= 0], alone)
        self._task_ends = np.append(self._end_of[last_of >= 0], rows.started_at[alone])

    def _by_unit(self, amounts: Floats | Mask | None = None, rows: Integers | None = None) -> Floats:
        """The sum of an amount, or the count, over these rows or all."""
        units = len(self._unit_user)
        found = np.bincount(self._unit if rows is None else self._unit[rows], amounts, units + 1)
        return found[:units].astype(np.float64, copy=False)

    def _spread(self, by_unit: Floats, by_user: Floats | None = None) -> Floats:
        """An entry for each user in each place. What is known of a whole user counts in each of their segments."""
        whole = np.bincount(self._unit_user, by_unit, self._users).astype(np.float64, copy=False)
        parts = by_unit[: self._segment_units]
        if by_user is not None:
            whole, parts = whole + by_user, parts + by_user[self._unit_user[: self._segment_units]]
        return np.concatenate([whole, parts])

    def _column(self, rows: Integers, values: Floats, chosen: Mask) -> Column:
        """Each user's count and sum of the chosen values, which need not be in the run."""
        chosen = chosen & ~np.isnan(values)
        users, size = self._user[self._rows.user[rows[chosen]]], self._users + 1
        counts, sums = (np.bincount(users, each, size)[:-1].astype(np.float64) for each in (None, values[chosen]))
        return counts, sums

    def measured(self) -> dict[str, UserSums]:
        targets = {name: self._spread(each) for name, each in self._counted.items()}
        found = {}
        for name, (known, values) in self._rows.measured.items():
            counts = self.exchanges if known is None else self._spread(self._by_unit(known))
            found[name] = UserSums(counts, self._spread(self._by_unit(values)), targets[MEASURED_SQL[name][1]])
        return found

    def scores(self, name: str) -> UserSums:
        """Its targets are the exchanges that were tried."""
        rows, values = self._rows.scores.get(name, _NO_SCORES)
        scored = ~np.isnan(values)
        by_unit = (self._by_unit(each, rows) for each in (scored, np.where(scored, values, 0), None))
        return UserSums._make(map(self._spread, by_unit))

    def values(self, name: str, metric: MetricConfig) -> Values:
        rows, given = self._rows, self._rows.feedback[name]
        on_exchange = given.on_exchange & self._in_run[given.row]
        if metric.per == "task":
            on_exchange &= ~self._is_answered_step(given.row, on_exchange)
        task = rows.task[given.row]
        # A task id may be used again in a later run, which must not inherit its outcome.
        on_task = given.on_task & (self._first_of[task] < len(rows.user)) & (given.accepted_at >= self._started_at)
        chosen = on_exchange | on_task
        row = np.where(on_task, self._first_of[task], given.row)[chosen]
        ended_at = np.where(on_task, self._end_of[task], rows.started_at[given.row])[chosen]
        value, accepted_at = given.value[chosen], given.accepted_at[chosen]
        return Values(row, on_task[chosen], value, accepted_at, rows.started_at[row], ended_at)

    def _is_answered_step(self, said_of: Integers, counts: Mask) -> Mask:
        """What was said of a step yields to what was said of the answer that it led to."""
        rows, answers = self._rows, self._unnamed_answers
        if not len(answers):
            return np.zeros(len(said_of), np.bool_)
        answer = answers[answers.searchsorted(said_of).clip(max=len(answers) - 1)]
        is_step = rows.ok[said_of] & (rows.task[said_of] < 0) & (answer > said_of)
        return np.asarray(is_step & (rows.user[answer] == rows.user[said_of]) & np.isin(answer, said_of[counts]))

    def arm_of(self, values: Values) -> Integers:
        return self._arm[values.row]

    def beyond_unit_interval(self, name: str) -> int:
        """How many of a metric's values in this run lie outside 0..1."""
        given = self._rows.feedback[name]
        counts = given.standing & self._in_run[given.row] & (given.accepted_at >= self._started_at)
        return int(np.count_nonzero(counts & ((given.value < 0) | (given.value > 1))))

    def feedback(self, name: str, metric: MetricConfig, values: Values, due: Due, closed_at: float) -> UserSums:
        counted = due.holds(values.started_at, values.ended_at)
        rows, of_users = values.row[counted], self._user_feedback(name, metric, due, closed_at)
        by_unit = (self._by_unit(rows=rows), self._by_unit(values.value[counted], rows), self._targets(metric, due))
        counts, sums, targets = map(self._spread, by_unit, of_users or [None] * 3)
        # Feedback may address something that was not counted as a target, such as a reply that failed.
        targets = np.maximum(targets, counts)
        if metric.missing is None:
            return UserSums(counts, sums, targets)
        return UserSums(targets, sums + metric.missing * (targets - counts), targets)

    def _targets(self, metric: MetricConfig, due: Due) -> Floats:
        times = self._rows.started_at
        if metric.per == "user":
            return np.zeros(len(self._unit_user))
        if due == Due():
            return self._counted["answers"] if metric.per == "exchange" else self._task_counts
        if metric.per == "exchange":
            return self._by_unit(self._rows.final & due.holds(times, times))
        return self._by_unit(due.holds(times[self._task_rows], self._task_ends), self._task_rows)

    def _user_feedback(self, name: str, metric: MetricConfig, due: Due, closed_at: float) -> UserSums | None:
        """By user: the last word on each as a whole, from their entry until the run closed.

        After that everyone gets one arm, so what they say no longer tells the arms apart.
        """
        given = self._rows.feedback[name]
        said = np.flatnonzero(~given.on_exchange & ~given.on_task & (given.observed_at <= closed_at))
        if not len(said) and metric.per != "user":
            return None
        last = np.full(self._users + 1, -1)
        np.maximum.at(last, self._user[self._rows.user[given.row[said]]], said)
        value, observed_at = (np.append(each, np.nan)[last[:-1]] for each in (given.value, given.observed_at))
        entered_at = self._rows.started_at[self._firsts]
        is_due = entered_at <= due.entered_by
        counted = is_due & (observed_at >= entered_at) & ~np.isnan(value)
        return UserSums(1.0 * counted, np.where(counted, value, 0), np.where(is_due, float(metric.per == "user"), 0.0))

    def scores_beside(self, scorer: str, values: Values, due: Due) -> list[Column]:
        """By user: a scorer's results on the answers that have one of these values, and then on all."""
        rows, (scored, scores) = self._rows, self._rows.scores.get(scorer, _NO_SCORES)
        counted = due.holds(values.started_at, values.ended_at)
        has_value = np.isin(scored, values.row[counted & ~values.on_task])
        has_value |= np.isin(rows.task[scored], rows.task[values.row[counted & values.on_task]])
        is_due = self._in_run[scored] & due.holds(rows.started_at[scored], rows.started_at[scored])
        return [self._column(scored, scores, is_due & has_value), self._column(scored, scores, is_due)]

    def returning(self, name: str, values: Values | None, due: Due, after_seconds: float) -> Column:
        """By user: the values on what came so long after they entered. With no `values`, a score's."""
        rows, given = (values.row, values.value) if values else self._rows.scores.get(name, _NO_SCORES)
        counted = due.holds(values.started_at, values.ended_at) if values else self._in_run[rows]
        times = self._rows.started_at
        entered_at = np.append(times[self._firsts], np.inf)[self._user[self._rows.user[rows]]]
        return self._column(rows, given, counted & (times[rows] >= entered_at + after_seconds))

    def history(self, name: str, since: float) -> Column:
        """By user: a metric's values from then until the run began."""
        if given := self._rows.feedback.get(name):
            rows, values, counted = given.row, given.value, given.standing & (given.accepted_at < self._started_at)
        else:
            rows, values = self._rows.scores.get(name, _NO_SCORES)
            counted = np.ones(len(rows), np.bool_)
        times = self._rows.started_at[rows]
        return self._column(rows, values, counted & (times >= since) & (times < self._started_at))
