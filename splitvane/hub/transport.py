"""Takes records from the bus into the store, and hands the plan down."""

from aiohttp import web

from splitvane.hub.context import Hub


class Transport:
    def __init__(self, hub: Hub) -> None:
        self._hub = hub

    def routes(self) -> list[web.AbstractRouteDef]:
        return []

    async def run(self) -> None:
        """Work until cancelled."""

    async def __aenter__(self) -> "Transport":
        return self

    async def __aexit__(self, *_: object) -> None:
        """Store what is left, and leave the bus."""
