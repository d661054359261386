"""Runs the case set once a day against each arm that is being served, and keeps what it finds."""

import asyncio
from collections.abc import Mapping, Sequence

import msgspec
import structlog
from msgspec.structs import replace

from splitvane.analysis.probes.results import CaseRun, failures
from splitvane.analysis.probes.status import FailedCase, ProbeHistory, ProbePoint, ProbeStatus
from splitvane.clock import utc
from splitvane.config.probes import ProbesConfig
from splitvane.errors import UserError
from splitvane.hub.api.web import route
from splitvane.hub.context import Hub
from splitvane.plan import Experiment
from splitvane.pricing import Prices
from splitvane.probes import daily
from splitvane.probes.daily import ProbeSeries
from splitvane.probes.runner import AS_IT_IS, Prober
from splitvane.scorers.runner import ScorerRunner
from splitvane.store import alerts, probes, state
from splitvane.store.database import Connection
from splitvane.store.probes import ProbeRun

log = structlog.get_logger()

POLL_SECONDS = 15


def _served(hub: Hub) -> list[Experiment]:
    """Each experiment with the arms to probe. Once its run is closed, only the arm that everyone gets is left."""
    if not (hub.config.probes and hub.config.probes.daily):
        return []
    return [
        run.planned
        if run.closed_at is None or run.planned.held is None
        else replace(run.planned, arms=(run.planned.arm(run.planned.held),))
        for run in hub.control.runs.values()
    ] or [AS_IT_IS]


def _load(db: Connection, experiment: str, arm: str) -> ProbeSeries:
    series = state.load(db, f"probes/{experiment}={arm}", ProbeSeries, daily.new_series(experiment, arm))
    accepted = alerts.acceptances(db).get("probes")
    return daily.accept(series, accepted.at) if accepted else series


def _load_all(db: Connection, experiments: Sequence[Experiment]) -> list[ProbeSeries]:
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
    for series in _load_all(db, [experiment]):
        if series.status.problem != problem:
            _save(db, replace(series, status=replace(series.status, problem=problem)))


def _history(db: Connection, status: ProbeStatus) -> ProbeHistory:
    runs = probes.runs(db, status.experiment, status.arm)
    return ProbeHistory(
        status,
        tuple(ProbePoint(utc(run.ran_at), *run[1:]) for run in runs),
        msgspec.json.decode(probes.last_failures(db, status.experiment, status.arm), type=tuple[FailedCase, ...]),
    )


@route("GET /api/probes")
async def history(hub: Hub) -> list[ProbeHistory]:
    """Each probed arm's daily pass rates, and the failing cases of its last run."""
    served = _served(hub)
    return await hub.store.read(lambda db: [_history(db, series.status) for series in _load_all(db, served)])


class Probing:
    def __init__(self, hub: Hub) -> None:
        self._hub = hub

    async def status(self) -> tuple[ProbeStatus, ...]:
        served = _served(self._hub)
        return tuple(series.status for series in await self._hub.store.read(_load_all, served)) if served else ()

    async def run(self) -> None:
        """Work until cancelled."""
        await self._hub.repeat("probes", self.run_due, retry_seconds=daily.RETRY_SECONDS)

    async def run_due(self) -> float:
        """Probe the arms whose day has come, and return the seconds until the next look."""
        hub = self._hub
        for experiment in _served(hub):
            series = await hub.store.read(_load_all, [experiment])
            due = tuple(experiment.arm(each.status.arm) for each in series if each.due_at <= hub.now())
            if due and hub.config.probes:
                await self._probe(replace(experiment, arms=due), hub.config.probes)
        return POLL_SECONDS

    async def _probe(self, experiment: Experiment, settings: ProbesConfig) -> None:
        hub, started_at = self._hub, self._hub.now()
        try:
            prober = await asyncio.to_thread(Prober, hub.config, settings)
            selection = await asyncio.to_thread(prober.select, experiment)
            async with ScorerRunner(hub.config.scorers, Prices(hub.config.prices), hub.now, retry=True) as runner:
                arms = await prober.run(experiment.arms, selection.cases, runner, experiment=experiment.name)
        except UserError as error:
            await hub.store.write(_note_problem, experiment, str(error))
            return
        await hub.store.write(record, experiment.name, arms, started_at)
        log.info("probe_ran", experiment=experiment.name, arms=list(arms), cases=len(selection.cases))
