"""Turns one run's stored records into the summaries that the analysis compares."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain

import numpy as np
from msgspec.structs import replace

from splitvane.analysis.abtest import covariates, user_sums
from splitvane.analysis.abtest.arrival import Arrival, Delays, learn_arrival, run_age
from splitvane.analysis.abtest.covariates import HISTORY_DAYS, Column, CovariateKind
from splitvane.analysis.abtest.design import NOVELTY_SECONDS, ArmData, Design
from splitvane.analysis.abtest.estimates import Groups, Moments, Summary
from splitvane.analysis.metrics import MEASURED, Metric, MetricSource, inferred_bounds
from splitvane.analysis.wording import label
from splitvane.clock import DAY
from splitvane.config.experiments import digest
from splitvane.config.root import Config
from splitvane.config.scorers import scorer_of
from splitvane.hub.control.runs import RunState
from splitvane.scorers import registry
from splitvane.store import aggregates
from splitvane.store.database import Connection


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


def summarise_run(db: Connection, config: Config, run_state: RunState, now: float) -> RunData:
    planned, goal, rho = run_state.planned, run_state.test.goal, run_state.test.rho
    arms = [arm.name for arm in planned.compared]
    segments = config.experiments[planned.name].segments
    scope = aggregates.Scope(planned.run, arms, run_state.started_at, run_state.closed_at, segments)
    run = aggregates.RunAggregates(db, scope)
    sizes, tasks, first_at = run.sizes(), run.tasks(), run.first_at
    exchanges = sum(sizes[arm, None][1] for arm in arms)
    age = run_age(now, first_at or now, scope.started_at + run.seconds_in / max(exchanges, 1))
    arrivals = {name: _arrival(run.delays(name, table), arms, age) for name, table in config.feedback_metrics.items()}
    ended_by = {name: now - each.wait_seconds if each.wait_seconds else None for name, each in arrivals.items()}

    feedback = ((name, run.feedback(name, each, now, ended_by[name])) for name, each in config.feedback_metrics.items())
    summaries = defaultdict[aggregates.Place, dict[str, Summary]](dict)
    metrics, goal_columns = {}, dict[str, Column]()
    for name, groups in chain(feedback, run.scores(registry.versions(config.scorers)), run.measured()):
        metric = metrics[name] = metric_of(config, name, name not in config.metrics or run.in_unit_interval(name))
        for arm, segment, (counts, sums, targets, unscored) in groups:
            own = (metric, counts, sums, targets, tasks[arm, segment], rho)
            summaries[arm, segment][name] = replace(
                user_sums.summarise_metric(*own, Groups([len(counts)]))[0], unscored=int(unscored.sum())
            )
            if name == goal and segment is None:
                goal_columns[arm] = counts, sums
                summaries[arm, None] = user_sums.derived_summaries(*own) | summaries[arm, None]
    found = list(_covariates(db, config, run, run_state, goal_columns, now, ended_by.get(goal)))
    table, returning = config.feedback_metrics.get(goal), {}
    if scorer_of(goal, config.scorers) or (table and table.missing is None):
        returning = _by_arm(run.returning(goal, table, now, ended_by.get(goal), NOVELTY_SECONDS))

    def group(arm: str) -> ArmData:
        parts = {segment: ArmData(*sizes[arm, segment], summaries[arm, segment]) for segment in run.segments}
        columns = [each[arm] for _, _, own in found for each in own]
        cross_sums = covariates.cross_sums([goal_columns[arm], *columns], rho) if found else None
        return ArmData(
            *sizes[arm, None],
            summaries[arm, None],
            parts,
            user_sums.activity(tasks[arm, None]),
            Moments.of(*returning[arm], rho) if returning else Moments(),
            cross_sums,
        )

    return RunData(
        {arm: group(arm) for arm in arms},
        metrics,
        first_at,
        aggregates.outside(db, planned.name, scope),
        aggregates.exchanges_since(db, run_state.started_at),
        arrivals,
        {name: kind for name, kind, _ in found},
    )


def _by_arm(groups: Iterable[aggregates.UserSums]) -> dict[str, Column]:
    return {arm: (tally.counts, tally.sums) for arm, segment, tally in groups if segment is None}


def _arrival(counts: Iterable[aggregates.DelayCount], arms: list[str], age_seconds: float) -> Arrival:
    groups = defaultdict[tuple[str, bool], list[tuple[float, int]]](list)
    for each in counts:
        groups[each.arm, each.high].append((each.seconds, each.values))
    delays: dict[tuple[str, bool], Delays] = {group: tuple(np.array(each).T) for group, each in groups.items()}
    return learn_arrival(delays, arms, age_seconds)


def _covariates(
    db: Connection,
    config: Config,
    run: aggregates.RunAggregates,
    run_state: RunState,
    goal_columns: dict[str, Column],
    now: float,
    ended_by: float | None,
) -> Iterator[tuple[str, CovariateKind, list[dict[str, Column]]]]:
    """What may adjust a goal that is feedback or a score, each with its columns by arm."""

    goal, began = run_state.test.goal, run_state.started_at
    table = config.feedback_metrics.get(goal)
    if goal in MEASURED or not goal_columns:
        return
    versions = None if table else registry.versions(config.scorers)
    earlier = aggregates.earlier_values(goal, versions, began - HISTORY_DAYS * DAY, began)
    if (mean := aggregates.mean_value(db, earlier)) is not None:
        before = _by_arm(run.history(earlier))
        yield (
            f"{goal} before the run",
            "history",
            [{arm: covariates.history_column(goal_columns[arm][0], before[arm], mean) for arm in before}],
        )
    # A score stands in for the outcomes that are missing, so it has nothing to add where none can be.
    if table and table.missing is None and table.per != "user":
        for scorer in config.scorers:
            yield scorer, "score", [_by_arm(each) for each in run.scores_beside(scorer, goal, table, now, ended_by)]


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
