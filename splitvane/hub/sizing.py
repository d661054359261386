"""How many users and days a test needs, from stored traffic."""

from aiohttp import web

from splitvane.hub.context import Hub


def routes(hub: Hub) -> list[web.AbstractRouteDef]:
    return []
