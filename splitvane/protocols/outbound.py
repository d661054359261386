"""Addresses a request to an upstream: its URL, and whose key it carries."""

import os
from urllib.parse import unquote

from multidict import CIMultiDict

from splitvane.errors import UserError
from splitvane.plan import Upstream
from splitvane.protocols.api import Api

_KEY_HEADERS = ("Authorization", "X-Api-Key", "Api-Key", "X-Goog-Api-Key")
_ACCOUNT_HEADERS = ("Cookie", "OpenAI-Organization", "OpenAI-Project")
_KEY_PARAMETERS = ("key", "api-key", "api_key", "access_token")
# Browsers cannot set headers on a WebSocket, so OpenAI takes the key among its subprotocols.
_KEY_SUBPROTOCOL = "openai-insecure-api-key."


def address(
    upstream: Upstream, api: Api | None, method: str, target: str, headers: CIMultiDict[str], body: bytes | None
) -> str:
    """Give a request, whose headers and body are final, the right key. Returns its URL."""
    authorize(headers, upstream, api)
    return url_for(upstream, target)


def url_for(upstream: Upstream, target: str) -> str:
    """The upstream's URL for a path and its query."""
    base = upstream.url
    if base.endswith("/v1") and target.startswith("/v1") and target[3:4] in ("", "/", "?"):
        base = base[:-3]
    if upstream.api_key_env and "?" in target:
        path, _, query = target.partition("?")
        kept = [pair for pair in query.split("&") if unquote(pair.partition("=")[0]).lower() not in _KEY_PARAMETERS]
        target = f"{path}?{'&'.join(kept)}" if kept else path
    return base + target


def authorize(headers: CIMultiDict[str], upstream: Upstream, api: Api | None) -> None:
    """Where the upstream has a key of its own, put it where the caller put theirs, and withhold the caller's."""
    if not upstream.api_key_env:
        return
    key = os.environ.get(upstream.api_key_env, "").strip()
    if not key:
        raise UserError(f"The upstream's key is missing. Set {upstream.api_key_env} where splitvane runs.")
    places = [name for name in _KEY_HEADERS if name in headers] or [api.key_header if api else "Authorization"]
    for name in _KEY_HEADERS + _ACCOUNT_HEADERS:
        headers.popall(name, None)
    for name in places:
        headers[name] = f"Bearer {key}" if name == "Authorization" else key
    offered = ",".join(headers.popall("Sec-WebSocket-Protocol", ())).split(",")
    if kept := [name.strip() for name in offered if name and _KEY_SUBPROTOCOL not in name]:
        headers["Sec-WebSocket-Protocol"] = ", ".join(kept)
