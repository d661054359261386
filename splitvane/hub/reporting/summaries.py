"""Turns one run's stored records into the summaries that the analysis compares."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain

from splitvane.analysis.abtest.design import ArmData, Design
from splitvane.analysis.abtest.estimates import Summary, summarise
from splitvane.analysis.metrics import MEASURED, Metric, MetricSource, inferred_bounds
from splitvane.analysis.wording import label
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
    planned = run_state.planned
    arms = [arm.name for arm in planned.arms]
    segments = config.experiments[planned.name].segments
    scope = aggregates.Scope(planned.run, arms, run_state.started_at, run_state.closed_at, segments)
    run = aggregates.RunAggregates(db, scope)
    sizes = run.sizes()
    feedback = ((name, run.feedback(name, table, now)) for name, table in config.feedback_metrics.items())
    scores = run.scores(registry.versions(config.scorers))
    summaries = defaultdict[aggregates.Place, dict[str, Summary]](dict)
    metrics = {}
    for name, groups in chain(feedback, scores, run.measured()):
        metrics[name] = metric_of(config, name, name not in config.metrics or run.in_unit_interval(name))
        for arm, segment, (counts, sums, targets, unscored) in groups:
            summary = summarise(counts, sums, targets, rho=run_state.test.rho, unscored=int(unscored.sum()))
            summaries[arm, segment][name] = summary

    def group(arm: str, segment: str | None, segments: dict[str, ArmData]) -> ArmData:
        return ArmData(*sizes[arm, segment], summaries[arm, segment], segments)

    return RunData(
        {arm: group(arm, None, {segment: group(arm, segment, {}) for segment in run.segments}) for arm in arms},
        metrics,
        run.first_at,
        aggregates.outside(db, planned.name, scope),
        aggregates.exchanges_since(db, run_state.started_at),
    )


def _metric_names(config: Config, run_state: RunState, data: RunData) -> Iterator[str]:
    yield run_state.test.goal
    yield from (*config.feedback_metrics, *data.metrics, *config.scorers, *MEASURED)
    yield from config.experiments[run_state.planned.name].margins


def design_of(config: Config, run_state: RunState, data: RunData, now: float) -> Design:
    planned, test = run_state.planned, run_state.test
    table = config.experiments[planned.name]
    weights = {arm.name: arm.weight for arm in planned.compared}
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
        segments=table.segments,
        segment_margin=table.segment_margin,
        min_days=table.min_days,
        started_at=now if data.first_at is None else data.first_at,
        traffic=planned.traffic if run_state.state == "running" else 0.0,
    )
