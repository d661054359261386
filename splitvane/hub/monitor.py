"""Watches quality, and raises and resolves alerts."""

from aiohttp import web

from splitvane.analysis.report import Report
from splitvane.hub.context import Hub


class Monitor:
    def __init__(self, hub: Hub) -> None:
        self._hub = hub

    def routes(self) -> list[web.AbstractRouteDef]:
        return []

    async def run(self) -> None:
        """Work until cancelled."""

    async def review(self, report: Report) -> Report:
        """The report with its alerts and watches."""
        return report
