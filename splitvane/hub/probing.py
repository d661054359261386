"""Runs the case set daily."""

from aiohttp import web

from splitvane.analysis.probes import ProbeStatus
from splitvane.hub.context import Hub


class Probing:
    def __init__(self, hub: Hub) -> None:
        self._hub = hub

    def routes(self) -> list[web.AbstractRouteDef]:
        return []

    async def run(self) -> None:
        """Work until cancelled."""

    async def status(self) -> tuple[ProbeStatus, ...]:
        return ()
