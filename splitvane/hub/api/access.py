"""Who may use the admin port."""

import base64
from contextlib import suppress

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

from splitvane import callers
from splitvane.config import secrets
from splitvane.config.root import ADMIN_TOKEN_VARIABLE, METRICS_TOKEN_VARIABLE, Config
from splitvane.hub.api.web import reply

OPEN_PATHS = frozenset(("/-/healthy", "/-/ready"))


def middlewares(config: Config) -> list[Middleware]:
    token, metrics_token = secrets.admin_token(config), secrets.secret_in(METRICS_TOKEN_VARIABLE)

    @web.middleware
    async def guard(request: web.Request, handler: Handler) -> web.StreamResponse:
        is_scrape = (
            request.path == "/metrics" and metrics_token and callers.is_secret(_given_token(request), metrics_token)
        )
        refusal = None if is_scrape or request.path in OPEN_PATHS else _refusal(request, token)
        return await handler(request) if refusal is None else refusal

    return [guard]


def _refusal(request: web.Request, token: str) -> web.Response | None:
    # A browser sends a remembered password with any page's request, so the token does not excuse this check.
    if callers.is_cross_origin(request) or _is_embedded(request):
        return reply({"error": "Pages of other sites may not use the admin port."}, 403)
    if not token:
        if callers.is_direct(request):
            return None
        how = f"To use it by another name or through a reverse proxy, start the hub with {ADMIN_TOKEN_VARIABLE} set."
        return reply({"error": f"The admin port answers only this machine. {how}"}, 403)
    if callers.is_secret(_given_token(request), token):
        return None
    how = "Send it as a Bearer token, set it for the command line, or give it as the password in a browser."
    if request.path == "/metrics":
        how = f"Send it, or the hub's read-only {METRICS_TOKEN_VARIABLE}, as a Bearer token."
    refusal = reply({"error": f"The hub's {ADMIN_TOKEN_VARIABLE} is missing or wrong. {how}"}, 401)
    refusal.headers["WWW-Authenticate"] = 'Basic realm="splitvane", charset="UTF-8"'
    return refusal


def _is_embedded(request: web.Request) -> bool:
    """Whether another site's page made the request, other than by a link that opens the dashboard."""
    followed_link = request.method == "GET" and request.headers.get("Sec-Fetch-Dest") == "document"
    return request.headers.get("Sec-Fetch-Site") in ("cross-site", "same-site") and not followed_link


def _given_token(request: web.Request) -> str:
    scheme, _, credentials = request.headers.get("Authorization", "").partition(" ")
    if scheme.lower() == "basic":
        with suppress(ValueError):
            return base64.b64decode(credentials).decode().partition(":")[2]
    return credentials.strip() if scheme.lower() == "bearer" else ""
