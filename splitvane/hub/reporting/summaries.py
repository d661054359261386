"""What a run's users add up to, and what the analysis is given from those totals."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field

import msgspec
import numpy as np
from msgspec.structs import replace

from splitvane.analysis.abtest import covariates, user_sums
from splitvane.analysis.abtest.arrival import Arrival
from splitvane.analysis.abtest.covariates import HISTORY_DAYS, Column, CovariateKind
from splitvane.analysis.abtest.design import NOVELTY_SECONDS, ArmData, Design
from splitvane.analysis.abtest.estimates import Groups, Moments, Summary
from splitvane.analysis.abtest.totals import ArmTotals, PlaceTotals, Totals, count_delays
from splitvane.analysis.metrics import DERIVED, MEASURED, RATE, Metric, MetricSource, inferred_bounds
from splitvane.analysis.wording import label
from splitvane.clock import DAY
from splitvane.config.experiments import digest
from splitvane.config.root import Config
from splitvane.config.scorers import scorer_of
from splitvane.hub.control.runs import RunState
from splitvane.hub.reporting.aggregates import Due, RunAggregates, UserSums
from splitvane.records import LAST_TIME
from splitvane.scorers import registry
from splitvane.store.user_rows import UserRows

_FEW_ENTRIES = 4000


@dataclass(frozen=True)
class RunData:
    arms: dict[str, ArmData] = field(default_factory=dict)
    metrics: dict[str, Metric] = field(default_factory=dict)
    first_at: float | None = None
    outside: dict[str, int] = field(default_factory=dict)
    requests_seen: int = 0
    """Exchanges of any kind since the run began."""
    arrivals: dict[str, Arrival] = field(default_factory=dict)
    covariates: dict[str, CovariateKind] = field(default_factory=dict)


def metric_of(config: Config, name: str, in_unit_interval: bool = True) -> Metric:
    """A metric's definition under this config. One with no declared range is a rate if its values all lie in 0..1."""
    if table := config.feedback_metrics.get(name):
        bounds = table.range or inferred_bounds(name, in_unit_interval and 0 <= (table.missing or 0) <= 1)
        version = digest([table.per, table.missing, table.window_hours])
        return Metric(name, "people", table.better, bounds, version, table.per, label=label(name))
    if scorer := scorer_of(name, config.scorers):
        source: MetricSource = "judge" if registry.from_judge(name, config.scorers) else "rule"
        version = registry.version(scorer, config.scorers)
        return Metric(name, source, version=version, parent=None if name == scorer else scorer)
    # The goal of a closed run may since have left the config.
    return MEASURED.get(name) or Metric(name)


class Rules(msgspec.Struct, frozen=True):
    """What a run's totals depend on, beside the config and the users' rows."""

    segments: tuple[str, ...] = ()
    is_goal_a_rate: bool = True
    history_mean: float | None = None
    """Of the goal, over all traffic before the run."""
    due: dict[str, Due] = {}
    closed_at: float = LAST_TIME


def add_up(rows: UserRows, numbers: Mapping[str, int], config: Config, run_state: RunState, rules: Rules) -> Totals:
    """The totals of the run's users in `rows`. `numbers` gives each segment's number there."""
    planned, goal, rho = run_state.planned, run_state.test.goal, run_state.test.rho
    arms, tables = [arm.name for arm in planned.compared], config.feedback_metrics
    run = RunAggregates(rows, planned.run, arms, {name: numbers[name] for name in rules.segments}, run_state.started_at)
    values = {name: run.values(name, table) for name, table in tables.items()}
    sums = {name: run.feedback(name, tables[name], values[name], rules.due[name], rules.closed_at) for name in tables}
    scores = {name: run.scores(name) for name in (*config.scorers, *rows.scores)}
    sums |= scores | run.measured()
    summaries = _summarise(sums, run, rho)
    for name in scores:
        summaries[name] = [replace(each, unscored=round(each.targets - each.count)) for each in summaries[name]]
    sizes = zip(run.groups.sizes.tolist(), run.groups.sums(run.exchanges).astype(int).tolist(), strict=True)
    places = {
        place: PlaceTotals(users, exchanges, dict(zip(summaries, own, strict=True)))
        for place, (users, exchanges), *own in zip(run.places, sizes, *summaries.values(), strict=True)
    }

    table, due, columns, returning = tables.get(goal), rules.due.get(goal, Due()), list[Column](), None
    for name, kind in _covariates(config, run_state, rules, config.scorers).items():
        if kind == "score":
            columns += run.scores_beside(name, values[goal], due)
        elif goal in sums and rules.history_mean is not None:
            earlier = run.history(goal, run_state.started_at - HISTORY_DAYS * DAY)
            columns.append(covariates.history_column(sums[goal].counts[: len(earlier[0])], earlier, rules.history_mean))
    if scorer_of(goal, config.scorers) or (table and table.missing is None):
        returning = run.returning(goal, values.get(goal), due, NOVELTY_SECONDS)
    goal_metric = metric_of(config, goal, rules.is_goal_a_rate)

    def arm_totals(number: int, arm: str) -> ArmTotals:
        own, whole, cross_sums = run.of_arms[number], places[arm, None], tuple[float, ...]()
        if goal in sums:
            of_goal = UserSums._make(each[own] for each in sums[goal])
            whole.metrics.update(
                user_sums.derived_summaries(goal_metric, *of_goal, run.tasks[own], rho) | whole.metrics
            )
            if columns:
                theirs = [(counts[own], amounts[own]) for counts, amounts in columns]
                cross_sums = tuple(covariates.cross_sums([of_goal[:2], *theirs], rho).ravel().tolist())
        delays = {}
        for name, each in values.items():
            theirs_too, middle = run.arm_of(each) == number, sum(tables[name].range or RATE) / 2
            delays[name] = count_delays((each.accepted_at - each.ended_at)[theirs_too], each.value[theirs_too] > middle)
        return ArmTotals(
            whole,
            {segment: places[arm, segment] for segment in rules.segments},
            user_sums.activity(run.tasks[own]),
            Moments.of(returning[0][own], returning[1][own], rho) if returning else Moments(),
            cross_sums,
            delays,
        )

    return Totals(
        {arm: arm_totals(number, arm) for number, arm in enumerate(arms)},
        float((run.times - run_state.started_at).sum()),
        run.in_other_segments,
        {name: run.beyond_unit_interval(name) for name in config.metrics},
    )


def _summarise(sums: Mapping[str, UserSums], run: RunAggregates, rho: float) -> dict[str, list[Summary]]:
    """Each metric in each place. With few users the cost is in the calls, so like metrics are laid end to end."""
    kinds, found = defaultdict[object, list[Metric]](list), dict[str, list[Summary]]()
    size, places = len(run.tasks), len(run.places)
    for name in sums:
        metric = MEASURED.get(name) or Metric(name)
        kinds[name if size > _FEW_ENTRIES else (metric.summed_over_calls, metric.ratio_of_sums)].append(metric)
    for metrics in kinds.values():
        counts, amounts, targets = map(np.concatenate, zip(*(sums[each.name] for each in metrics), strict=True))
        groups = Groups(np.add.outer(size * np.arange(len(metrics)), run.groups.ends).ravel())
        tasks = np.tile(run.tasks, len(metrics))
        together = user_sums.summarise_metric(metrics[0], counts, amounts, targets, tasks, rho, groups)
        found |= {each.name: together[n * places : (n + 1) * places] for n, each in enumerate(metrics)}
    return {name: found[name] for name in sums}


def _covariates(config: Config, run_state: RunState, rules: Rules, scorers: Iterable[str]) -> dict[str, CovariateKind]:
    """What may adjust a goal that is feedback or a score."""
    goal, table = run_state.test.goal, config.feedback_metrics.get(run_state.test.goal)
    found: dict[str, CovariateKind] = {} if rules.history_mean is None else {f"{goal} before the run": "history"}
    # A score stands in for the outcomes that are missing, so it has nothing to add where none can be.
    if table and table.missing is None and table.per != "user":
        found |= dict.fromkeys(scorers, "score")
    return found


def without_scores(
    totals: Totals, config: Config, run_state: RunState, rules: Rules, before: Iterable[str], edited: Collection[str]
) -> Totals | None:
    """Totals that were counted with the scorers `before`, as they are if the `edited` ones have no results.

    None where only a recount can tell.
    """

    def is_kept(metric: str) -> bool:
        return metric.partition(".")[0] not in edited

    def terms(scorers: Iterable[str]) -> list[tuple[str, int]]:
        """Of `cross_sums`, less the first, which is 1."""
        kinds = {"": "goal", **_covariates(config, run_state, rules, scorers)}
        columns = [(name, n) for name, kind in kinds.items() for n in range(2 if kind == "score" else 1)]
        return [(name, 2 * n + half) for half in (0, 1) for name, n in columns] if len(kinds) > 1 else []

    old, new = terms(before), terms(config.scorers)
    if not is_kept(run_state.test.goal) or (new and not old):
        return None
    # A row and a column of zeros are added at the end, for the terms that start from nothing.
    sources = [0, *(1 + old.index(term) if is_kept(term[0]) else -1 for term in new)]

    def place(given: PlaceTotals) -> PlaceTotals:
        return replace(given, metrics={name: each for name, each in given.metrics.items() if is_kept(name)})

    def arm(given: ArmTotals) -> ArmTotals:
        side = math.isqrt(len(given.cross_sums))
        padded = np.pad(np.reshape(given.cross_sums, (side, side)), (0, 1))
        cross_sums = tuple(padded[np.ix_(sources, sources)].ravel().tolist()) if new and side else ()
        segments = {name: place(each) for name, each in given.segments.items()}
        return replace(given, whole=place(given.whole), segments=segments, cross_sums=cross_sums)

    return replace(totals, arms={name: arm(each) for name, each in totals.arms.items()})


def run_data(config: Config, run_state: RunState, rules: Rules, totals: Totals) -> RunData:
    """Without what is not a total over users: the time of the first, the traffic outside, and the delays."""
    arms = totals.arms.values()
    has_results = {name for arm in arms for name, summary in arm.whole.metrics.items() if summary.targets}
    scored = sorted({*config.scorers, *(name for name in has_results if scorer_of(name, config.scorers))})
    metrics = {
        name: metric_of(config, name, not totals.beyond_unit_interval.get(name))
        for name in (*config.feedback_metrics, *scored, *MEASURED)
    }
    declared = config.experiments[run_state.planned.name].segments
    sizes = {name: sum(arm.segments.get(name, PlaceTotals()).exchanges for arm in arms) for name in rules.segments}
    busiest = sorted((name for name in sizes if sizes[name] and name not in declared), key=lambda n: (-sizes[n], n))

    nothing = Summary()

    def data(place: PlaceTotals) -> ArmData:
        shown = (*(name for name in place.metrics if name in DERIVED), *metrics)
        return ArmData(place.users, place.exchanges, {name: place.metrics.get(name, nothing) for name in shown})

    def arm_data(arm: ArmTotals) -> ArmData:
        side = math.isqrt(len(arm.cross_sums))
        return replace(
            data(arm.whole),
            segments={name: data(arm.segments.get(name, PlaceTotals())) for name in (*declared, *busiest)},
            activity=arm.activity,
            returning=arm.returning,
            cross_sums=np.reshape(arm.cross_sums, (side, side)) if side else None,
        )

    adjusted = _covariates(config, run_state, rules, config.scorers) if any(arm.cross_sums for arm in arms) else {}
    return RunData({name: arm_data(arm) for name, arm in totals.arms.items()}, metrics, covariates=adjusted)


def _metric_names(config: Config, run_state: RunState, data: RunData) -> Iterator[str]:
    yield run_state.test.goal
    yield from (*config.feedback_metrics, *data.metrics, *config.scorers, *MEASURED)
    table = config.experiments[run_state.planned.name]
    yield from (*table.margins, *table.harm_only)


def design_of(config: Config, run_state: RunState, data: RunData, now: float) -> Design:
    planned, test = run_state.planned, run_state.test
    table = config.experiments[planned.name]
    weights = {arm.name: arm.weight for arm in planned.arms}
    compared = sum(arm.exchanges for arm in data.arms.values())
    return Design(
        control=planned.control,
        weights={name: weights[name] for name in (*table.arms, *weights) if name in weights},
        metrics={
            name: data.metrics.get(name) or metric_of(config, name) for name in _metric_names(config, run_state, data)
        },
        inferred=tuple(name for name, metric in config.metrics.items() if not metric.range),
        goal=test.goal,
        mde=test.mde,
        alpha=test.alpha,
        guardrails={name: margin for name, margin in table.margins.items() if name != test.goal},
        harm_only=tuple(name for name in table.harm_only if name != test.goal),
        segments=table.segments,
        segment_margin=table.segment_margin,
        min_days=table.min_days,
        started_at=now if data.first_at is None else data.first_at,
        traffic=planned.traffic if run_state.state == "running" else 0.0,
        arrivals=data.arrivals,
        covariates=data.covariates,
        compared_share=compared / (compared + sum(data.outside.values())) if compared else None,
    )
