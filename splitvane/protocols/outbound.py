"""Addresses a request to an upstream: its URL, and whose key it carries."""

import os
import re
from functools import lru_cache
from urllib.parse import unquote, urlsplit

from multidict import CIMultiDict

from splitvane.errors import UserError
from splitvane.plan import Upstream
from splitvane.protocols.api import Api

_KEY_HEADERS = ("Authorization", "X-Api-Key", "Api-Key", "X-Goog-Api-Key")
_ACCOUNT_HEADERS = ("Cookie", "OpenAI-Organization", "OpenAI-Project", "X-Amz-Security-Token", "X-Goog-User-Project")
# The endings of base URLs that OpenAI's SDK is given, such as /v1, /api/paas/v4 and /v1beta/openai.
_VERSIONED = re.compile(r"/v\d\w*(?:(?:/.+)?/(?:openai|openapi|compat))?$|/openai/deployments/[^/]+$")
_KEY_PARAMETERS = ("key", "api-key", "api_key", "access_token")
# Browsers cannot set headers on a WebSocket, so OpenAI takes the key among its subprotocols.
_KEY_SUBPROTOCOL = "openai-insecure-api-key."


def url_for(upstream: Upstream, target: str) -> str:
    """The upstream's URL for a path and its query."""
    base = upstream.url
    if repeated := _repeated_prefix(base):
        target = repeated.sub("", target)
    if upstream.api_key_env and "?" in target:
        path, _, query = target.partition("?")
        kept = [pair for pair in query.split("&") if unquote(pair.partition("=")[0]).lower() not in _KEY_PARAMETERS]
        target = f"{path}?{'&'.join(kept)}" if kept else path
    return base + target


@lru_cache(256)
def _repeated_prefix(base: str) -> re.Pattern[str] | None:
    """Where a base URL holds the API's version, this finds the start of a caller's path that would say it again."""
    path = urlsplit(base).path
    if not _VERSIONED.search(path):
        return None
    return re.compile(rf"^(?:{re.escape(path)}|/v1)(?=[/?]|$)")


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
