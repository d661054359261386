"""The pages."""

from aiohttp import web

from splitvane.hub.context import Hub


def routes(hub: Hub) -> list[web.AbstractRouteDef]:
    return []
