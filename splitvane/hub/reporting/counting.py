"""Keeps every run's totals up to date, reading only the users whom new records, or the passing of time, have touched.

For each of those, what they added before is taken out of the totals, and what they add now is put in. A run is counted
from all its users only when it is new, or the definition of what is counted has changed.
"""

import dataclasses
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from importlib.metadata import version

import msgspec
import numpy as np
from msgspec.structs import astuple, replace

from splitvane.analysis.abtest.arrival import Arrival, learn_arrival, run_age
from splitvane.analysis.abtest.covariates import HISTORY_DAYS
from splitvane.analysis.abtest.totals import PlaceTotals, PrecisionLostError, Totals, delays_of, replaced
from splitvane.analysis.metrics import MEASURED
from splitvane.clock import DAY, HOUR
from splitvane.config.experiments import digest
from splitvane.config.root import Config
from splitvane.hub.control.runs import RunState
from splitvane.hub.reporting.aggregates import Due
from splitvane.hub.reporting.summaries import Rules, RunData, add_up, run_data, without_scores
from splitvane.records import LAST_TIME
from splitvane.scorers import registry
from splitvane.store import changes, erasure, scores, state, traffic, user_rows
from splitvane.store.database import Connection, Store
from splitvane.store.user_rows import UserRows, Wanted

MAX_EXPLORATORY_SEGMENTS = 12
SEGMENT_REVIEW_GROWTH = 0.1
"""Where a run has more segments than are shown, the busiest are chosen again after it has grown by this share."""
ALWAYS_REVIEW_EXCHANGES = 100_000
SAVE_SECONDS = 600

_VERSION = version("splitvane")


class RunCount(msgspec.Struct, frozen=True):
    definition: str
    """A hash of the settings that it was counted under."""
    rules: Rules
    totals: Totals = Totals()
    arrivals: dict[str, Arrival] = {}
    first_at: float | None = None
    traffic: dict[str, int] = {}
    """From `traffic.since_start`."""
    reviewed_at: int = 0
    """The run's number of exchanges when its segments were chosen."""
    scorers: dict[str, str] | None = None
    """The versions that it was counted under."""

    @property
    def exchanges(self) -> int:
        return sum(arm.whole.exchanges for arm in self.totals.arms.values())


class Counts(msgspec.Struct, frozen=True):
    """Of every run, as of one revision of the store."""

    revision: int = 0
    runs: dict[str, RunCount] = {}


def update(db: Connection, counts: Counts, config: Config, run_states: Sequence[RunState], now: float) -> Counts:
    return _Update(db, counts, config, run_states, now).run()


def data_of(counts: Counts, config: Config, run_state: RunState) -> RunData:
    count = counts.runs[run_state.planned.run]
    return dataclasses.replace(
        run_data(config, run_state, count.rules, count.totals),
        first_at=_first_at(count, run_state),
        outside={cause: count.traffic[cause] for cause in traffic.OUTSIDE_CAUSES if count.traffic.get(cause)},
        requests_seen=count.traffic.get(traffic.SEEN, 0),
        arrivals=count.arrivals,
    )


def summarise_run(db: Connection, config: Config, run_state: RunState, now: float) -> RunData:
    """Count one run from all its users."""
    return data_of(update(db, Counts(), config, [run_state], now), config, run_state)


def _first_at(count: RunCount, run_state: RunState) -> float | None:
    """A replica whose clock is behind cannot make the first user's entry come before the run's start."""
    return None if count.first_at is None else max(count.first_at, run_state.started_at)


class _Update:
    def __init__(
        self, db: Connection, before: Counts, config: Config, run_states: Sequence[RunState], now: float
    ) -> None:
        self._db, self._config, self._now = db, config, now
        self._states = {each.planned.run: each for each in run_states}
        self._versions = registry.versions(config.scorers)
        self._since, self._revision = before.revision, changes.latest(db, before.revision)
        self._tables = {name: each.model_dump() for name, each in config.feedback_metrics.items()}
        # Rows that damage took leave no copy from which to correct the totals.
        self._rows_lost = state.counters(db).get("rows_lost", 0)
        usable = before.runs if changes.purged_through(db) <= before.revision else {}
        self._counts = {run: count for run in self._states if run in usable and (count := self._kept(run, usable[run]))}

    def _definition(self, run: str, scorers: Mapping[str, str]) -> str:
        each = self._states[run]
        arms = [arm.name for arm in each.planned.compared]
        shared = digest([_VERSION, self._tables, list(scorers.items()), self._rows_lost])
        return digest([shared, each.started_at, each.test, arms, self._declared(run)])

    def _kept(self, run: str, count: RunCount) -> RunCount | None:
        """The count under the present settings, or None where that takes a recount."""
        versions, definition = self._versions, self._definition(run, self._versions)
        if count.definition == definition:
            return replace(count, scorers=versions)
        if count.scorers is None or count.definition != self._definition(run, count.scorers):
            return None
        # Only scorers have been edited. A new version has no results yet, unless it is an old one that has come back.
        edited = {name for name, _ in versions.items() ^ count.scorers.items()}
        if scores.had_results(self._db, {name: versions[name] for name in edited & versions.keys()}, self._since):
            return None
        totals = without_scores(count.totals, self._config, self._states[run], count.rules, count.scorers, edited)
        return None if totals is None else replace(count, definition=definition, totals=totals, scorers=versions)

    def _declared(self, run: str) -> tuple[str, ...]:
        return tuple(self._config.experiments[self._states[run].planned.name].segments)

    def run(self) -> Counts:
        if self._counts and self._revision != self._since:
            self._follow_traffic()
            self._advance(self._since)
            self._counts = {run: count for run in list(self._counts) if (count := self._reviewed(run))}
        self._recount({})
        # How long outcomes take is learnt from the totals, and in turn says which targets count.
        arrivals = {run: self._learn_arrivals(run) for run in self._states}
        self._counts = {run: replace(count, arrivals=arrivals[run]) for run, count in self._counts.items()}
        self._advance(self._revision)
        self._recount(arrivals)
        return Counts(self._revision, self._counts)

    def _timed(self, run: str, rules: Rules, arrivals: Mapping[str, Arrival]) -> Rules:
        """The rules at this time."""
        now, closed_at, due = self._now, self._states[run].closed_at, {}
        for name, table in self._config.feedback_metrics.items():
            wait = arrivals.get(name, Arrival()).wait_seconds
            due[name] = Due(ended_by=now - wait) if wait else Due()
            if table.missing is not None:
                window = table.window_hours * HOUR
                due[name] = replace(due[name], started_by=now - window, entered_by=(closed_at or now) - window)
        return replace(rules, due=due, closed_at=closed_at or LAST_TIME)

    def _learn_arrivals(self, run: str) -> dict[str, Arrival]:
        count, run_state = self._counts[run], self._states[run]
        mean_at = run_state.started_at + count.totals.seconds_in / max(count.exchanges, 1)
        age = run_age(self._now, _first_at(count, run_state) or self._now, mean_at)
        arms = list(count.totals.arms)
        return {name: learn_arrival(delays_of(count.totals, name), arms, age) for name in self._config.feedback_metrics}

    def _start(self, run: str) -> traffic.RunStart:
        return traffic.RunStart(run, self._states[run].planned.name, self._states[run].started_at)

    def _wanted(self, rules: Mapping[str, Rules]) -> tuple[Wanted, dict[str, int]]:
        """And each segment's number."""
        arms = {run: [arm.name for arm in self._states[run].planned.compared] for run in rules}
        segments = sorted({name for each in rules.values() for name in each.segments})
        wanted = Wanted(arms, segments, list(self._config.feedback_metrics), self._versions)
        return wanted, {name: number for number, name in enumerate(segments)}

    def _segments(self, runs: Sequence[str], since: int | None = None) -> dict[str, tuple[str, ...]]:
        """By run, the declared segments and then the busiest others."""
        if since is None and (few := traffic.all_segments(self._db, MAX_EXPLORATORY_SEGMENTS)) is not None:
            return {run: self._within_limit(run, few) for run in runs}
        most = MAX_EXPLORATORY_SEGMENTS + max(len(self._declared(run)) for run in runs)
        found = traffic.busiest_segments(self._db, runs, most, since)
        return {run: self._within_limit(run, found[run]) for run in runs}

    def _within_limit(self, run: str, segments: Sequence[str]) -> tuple[str, ...]:
        declared = self._declared(run)
        return tuple(dict.fromkeys((*declared, *segments)))[: len(declared) + MAX_EXPLORATORY_SEGMENTS]

    def _history_mean(self, run: str) -> float | None:
        goal, began = self._states[run].test.goal, self._states[run].started_at
        versions = None if goal in self._config.feedback_metrics else self._versions
        return (
            None
            if goal in MEASURED
            else traffic.mean_value(self._db, goal, versions, began - HISTORY_DAYS * DAY, began)
        )

    def _recount(self, arrivals: Mapping[str, dict[str, Arrival]]) -> None:
        """Count the runs that have no totals."""
        if not (runs := [run for run in self._states if run not in self._counts]):
            return
        segments, seen = self._segments(runs), traffic.since_start(self._db, list(map(self._start, runs)), None)
        for run in runs:
            is_rate = traffic.is_rate(self._db, self._start(run), self._states[run].test.goal)
            waits = arrivals.get(run, {})
            rules = self._timed(run, Rules(segments[run], is_rate, self._history_mean(run)), waits)
            count = RunCount(self._definition(run, self._versions), rules, arrivals=waits, scorers=self._versions)
            self._counts[run] = replace(count, traffic=dict(seen[run]))
        wanted, numbers = self._wanted({run: self._counts[run].rules for run in runs})
        for rows in user_rows.of_runs(self._db, wanted):
            for run in runs:
                count = self._counts[run]
                part = add_up(rows, numbers, self._config, self._states[run], count.rules)
                totals = replaced(count.totals, Totals(), part) if count.totals.arms else part
                count = replace(count, totals=totals, first_at=_earliest(count.first_at, _entry(rows, run)))
                self._counts[run] = replace(count, reviewed_at=count.exchanges)

    def _follow_traffic(self) -> None:
        """Count the new exchanges outside each run, and make room for segments that are new."""
        runs = list(self._counts)
        seen = traffic.since_start(self._db, list(map(self._start, runs)), self._since)
        for run, segments in self._segments(runs, self._since).items():
            count = self._counts[run]
            seen[run].update(count.traffic)
            # A segment that is new to the list has no earlier exchanges, unless some were left out.
            new = () if count.totals.in_other_segments else segments
            rules = replace(count.rules, segments=self._within_limit(run, (*count.rules.segments, *new)))
            self._counts[run] = replace(count, rules=rules, traffic=dict(seen[run]))

    def _advance(self, since: int) -> None:
        """Bring the totals from a revision, and from the time of their rules, to the present."""
        rules = {run: self._timed(run, count.rules, count.arrivals) for run, count in self._counts.items()}
        touched = {query for run in rules for query in _touched_by_time(self._counts[run].rules, rules[run])}
        if since != self._revision:
            touched.add(user_rows.changed_users(since))
        else:
            rules = {run: each for run, each in rules.items() if each != self._counts[run].rules}
        if not (rules and touched):
            return
        wanted, numbers = self._wanted(rules)
        for then, now in user_rows.before_and_after(self._db, wanted, " UNION ALL ".join(touched), since):
            for run in rules.keys() & self._counts.keys():
                try:
                    self._counts[run] = self._moved(run, then, now, numbers, rules[run])
                except PrecisionLostError:
                    del self._counts[run]
        for run in rules.keys() & self._counts.keys():
            self._counts[run] = replace(self._counts[run], rules=rules[run])

    def _moved(self, run: str, then: UserRows, now: UserRows, numbers: Mapping[str, int], rules: Rules) -> RunCount:
        count, entered, enters = self._counts[run], _entry(then, run), _entry(now, run)
        if entered is None and enters is None:
            return count
        old = add_up(then, numbers, self._config, self._states[run], count.rules)
        new = add_up(now, numbers, self._config, self._states[run], rules)
        has_lost_first = entered is not None and entered == count.first_at and (enters is None or enters > entered)
        first_at = traffic.first_at(self._db, run) if has_lost_first else _earliest(count.first_at, enters)
        return replace(count, totals=replaced(count.totals, old, new), first_at=first_at)

    def _reviewed(self, run: str) -> RunCount | None:
        """The count, without segments that have emptied. None where its rules no longer suit the data."""
        count, goal = self._counts[run], self._states[run].test.goal
        rules, arms = count.rules, count.totals.arms
        if goal in self._config.metrics and rules.is_goal_a_rate == bool(count.totals.beyond_unit_interval.get(goal)):
            return None
        if rules.history_mean is None and self._touches_history(run) and self._history_mean(run) is not None:
            return None
        # A segment's name may be all that is left of an erased user.
        used = {name for arm in arms.values() for name, each in arm.segments.items() if each.users}
        kept = tuple(name for name in rules.segments if name in used or name in self._declared(run))
        if kept != rules.segments:
            arms = {name: replace(arm, segments=_only(arm.segments, kept)) for name, arm in arms.items()}
            count = replace(count, rules=replace(rules, segments=kept), totals=replace(count.totals, arms=arms))
        if not count.totals.in_other_segments:
            return count
        has_grown = abs(count.exchanges - count.reviewed_at) > SEGMENT_REVIEW_GROWTH * count.reviewed_at
        if not has_grown and traffic.exchange_count(self._db) > ALWAYS_REVIEW_EXCHANGES:
            return count
        return replace(count, reviewed_at=count.exchanges) if {*self._segments([run])[run]} == {*kept} else None

    def _touches_history(self, run: str) -> bool:
        return self._earliest_change < self._states[run].started_at

    @cached_property
    def _earliest_change(self) -> float:
        return min(changes.touched_hours(self._db, self._since), default=LAST_TIME) * HOUR


def _only(by_name: Mapping[str, PlaceTotals], names: Sequence[str]) -> dict[str, PlaceTotals]:
    return {name: each for name, each in by_name.items() if name in names}


def _touched_by_time(before: Rules, after: Rules) -> Iterator[str]:
    """Queries for the users who may count differently under the two."""
    for name, due in after.due.items():
        for times in zip(astuple(before.due[name]), astuple(due), strict=True):
            if times[0] != times[1]:
                yield user_rows.users_active(*sorted(times))
    if before.closed_at != after.closed_at:
        yield user_rows.users_spoken_of(min(before.closed_at, after.closed_at))


def _entry(rows: UserRows, run: str) -> float | None:
    times = rows.started_at[rows.arms[run] >= 0]
    return float(np.min(times)) if len(times) else None


def _earliest(*times: float | None) -> float | None:
    return min((each for each in times if each is not None), default=None)


class RunCounter:
    """Holds the counts between passes, and saves them now and then, so that a restart goes on from there."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._counts: Counts | None = None
        self._saved, self._saved_at = Counts(), 0.0

    async def run_data(self, config: Config, run_states: Mapping[str, RunState], now: float) -> dict[str, RunData]:
        """Each experiment's, as of now."""
        store = self._store
        if self._counts is None:
            # Counts of another version are counted again.
            with suppress(msgspec.ValidationError):
                self._saved = await store.read(state.load, "counts", Counts, Counts())
        before = self._counts or self._saved
        self._counts = counts = await store.read(update, before, config, list(run_states.values()), now)
        if not store.read_only and await self._needs_saving(counts):
            await store.write(_save, counts)
            self._saved, self._saved_at = counts, time.monotonic()
        return {name: data_of(counts, config, each) for name, each in run_states.items()}

    async def _needs_saving(self, counts: Counts) -> bool:
        definitions = [{count.definition for count in each.runs.values()} for each in (counts, self._saved)]
        is_old = counts.revision != self._saved.revision and time.monotonic() - self._saved_at > SAVE_SECONDS
        # An erased user's rows are kept until saved counts no longer need them.
        has_erasure = await self._store.read(erasure.last_revision) > self._saved.revision
        return is_old or has_erasure or definitions[0] != definitions[1]


def _save(db: Connection, counts: Counts) -> None:
    state.save(db, "counts", counts)
    changes.purge(db, counts.revision)
