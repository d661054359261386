"""Scores sampled exchanges."""

from aiohttp import web

from splitvane.analysis.report import ScorerStatus
from splitvane.hub.context import Hub


class Scoring:
    def __init__(self, hub: Hub) -> None:
        self._hub = hub

    def routes(self) -> list[web.AbstractRouteDef]:
        return []

    async def run(self) -> None:
        """Work until cancelled."""

    async def status(self) -> dict[str, ScorerStatus]:
        return {}
