"""Who may use the admin port."""

from aiohttp.typedefs import Middleware

from splitvane.config.root import Config


def middlewares(config: Config) -> list[Middleware]:
    return []
