"""The daily probe: runs the case set against the arms whose day has come, and stores what it finds."""

import asyncio
from collections.abc import Callable, Mapping, Sequence

import msgspec
import structlog
from msgspec.structs import replace

from splitvane.analysis.probes import daily
from splitvane.analysis.probes.daily import ProbeSeries
from splitvane.analysis.probes.results import CaseRun, failures
from splitvane.analysis.probes.status import FailedCase, ProbeHistory, ProbePoint, ProbeStatus
from splitvane.clock import utc
from splitvane.config.root import Config
from splitvane.errors import UserError
from splitvane.plan import Experiment
from splitvane.pricing import Prices
from splitvane.probes.runner import Prober
from splitvane.scorers.runner import ScorerRunner
from splitvane.store import alerts, probes, state
from splitvane.store.database import Connection, Store
from splitvane.store.probes import ProbeRun

log = structlog.get_logger()


def _load(db: Connection, experiment: str, arm: str) -> ProbeSeries:
    series = state.load(db, f"probes/{experiment}={arm}", ProbeSeries, daily.new_series(experiment, arm))
    accepted = alerts.acceptances(db).get("probes")
    return daily.accept(series, accepted.at) if accepted else series


def load_all(db: Connection, experiments: Sequence[Experiment]) -> list[ProbeSeries]:
    return [_load(db, experiment.name, arm.name) for experiment in experiments for arm in experiment.arms]


def _save(db: Connection, series: ProbeSeries) -> None:
    state.save(db, f"probes/{series.status.experiment}={series.status.arm}", series)


def record(db: Connection, experiment: str, arms: Mapping[str, Sequence[CaseRun]], now: float) -> None:
    """Store a run together with the time of the next, so that a restart neither repeats it nor skips one."""
    for arm, runs in arms.items():
        series = daily.advance(_load(db, experiment, arm), runs, now)
        status = series.status
        _save(db, series)
        point = ProbeRun(now, status.pass_rate, status.baseline, status.state == "firing")
        probes.add_run(db, experiment, arm, point, failures(runs))


def _note_problem(db: Connection, experiment: Experiment, problem: str) -> None:
    for series in load_all(db, [experiment]):
        if series.status.problem != problem:
            _save(db, replace(series, status=replace(series.status, problem=problem)))


def history(db: Connection, status: ProbeStatus) -> ProbeHistory:
    runs = probes.runs(db, status.experiment, status.arm)
    return ProbeHistory(
        status,
        tuple(ProbePoint(utc(run.ran_at), *run[1:]) for run in runs),
        msgspec.json.decode(probes.last_failures(db, status.experiment, status.arm), type=tuple[FailedCase, ...]),
    )


async def run_if_due(store: Store, config: Config, experiment: Experiment, now: Callable[[], float]) -> None:
    series, started_at = await store.read(load_all, [experiment]), now()
    due = tuple(experiment.arm(each.status.arm) for each in series if each.due_at <= started_at)
    if not (due and config.probes):
        return
    experiment = replace(experiment, arms=due)
    try:
        prober = await asyncio.to_thread(Prober, config, config.probes)
        selection = await asyncio.to_thread(prober.select, experiment)
        async with ScorerRunner(config.scorers, Prices(config.prices), now, retry=True) as runner:
            arms = await prober.run(due, selection.cases, runner, experiment=experiment.name)
    except UserError as error:
        await store.write(_note_problem, experiment, str(error))
        return
    await store.write(record, experiment.name, arms, started_at)
    log.info("probe_ran", experiment=experiment.name, arms=list(arms), cases=len(selection.cases))
