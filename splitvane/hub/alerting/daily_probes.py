"""Gives the daily probe the arms that are being served, and shows its results."""

from msgspec.structs import replace

from splitvane.analysis.probes.daily import RETRY_SECONDS
from splitvane.analysis.probes.status import ProbeHistory, ProbeStatus
from splitvane.hub.api.web import route
from splitvane.hub.context import Hub
from splitvane.plan import Experiment
from splitvane.probes import daily
from splitvane.probes.runner import AS_IT_IS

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


@route("GET /api/probes")
async def history(hub: Hub) -> list[ProbeHistory]:
    """Each probed arm's daily pass rates, and the failing cases of its last run."""
    served = _served(hub)
    return await hub.store.read(lambda db: [daily.history(db, series.status) for series in daily.load_all(db, served)])


class Probing:
    def __init__(self, hub: Hub) -> None:
        self._hub = hub

    async def status(self) -> tuple[ProbeStatus, ...]:
        served = _served(self._hub)
        return tuple(series.status for series in await self._hub.store.read(daily.load_all, served)) if served else ()

    async def run(self) -> None:
        """Work until cancelled."""
        await self._hub.repeat("probes", self.run_due, retry_seconds=RETRY_SECONDS)

    async def run_due(self) -> float:
        """Probe the arms whose day has come, and return the seconds until the next look."""
        for experiment in _served(self._hub):
            await daily.run_if_due(self._hub.store, self._hub.config, experiment, self._hub.now)
        return POLL_SECONDS
