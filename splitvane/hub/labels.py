"""People's labels, and the calibration of judges against them."""

from aiohttp import web

from splitvane.hub.context import Hub


def routes(hub: Hub) -> list[web.AbstractRouteDef]:
    return []
