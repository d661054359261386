"""Outgoing HTTP: the authorities that are trusted, the forward proxy that is used, and the one session factory.

Everything but relayed traffic uses `client_session`. The relay's own pool follows the same two rules.
"""

import ssl
import urllib.request
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import aiohttp
from yarl import URL

from splitvane.config.http import MAX_HEADER_BYTES, MAX_HEADERS, HttpConfig


@cache
def tls_context(ca_file: Path | None) -> ssl.SSLContext:
    """Trusts the system's authorities, and those in the file. Cached, as loading them takes tens of milliseconds."""
    context = ssl.create_default_context()
    if ca_file:
        context.load_verify_locations(ca_file)
    return context


def forward_proxy(url: URL) -> URL | None:
    """The proxy that `HTTP_PROXY` or `HTTPS_PROXY` names for an address, unless `NO_PROXY` exempts it."""
    proxy = urllib.request.getproxies().get("https" if url.scheme in ("https", "wss") else "http")
    if not proxy or urllib.request.proxy_bypass(url.raw_authority):
        return None
    return URL(proxy if "://" in proxy else f"http://{proxy}")


async def _use_forward_proxy(request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType) -> aiohttp.ClientResponse:
    # aiohttp's own `trust_env` would also add passwords from ~/.netrc.
    request.proxy = forward_proxy(request.url)
    return await send(request)


def client_session(
    http: HttpConfig | None = None,
    timeout_seconds: float | None = None,
    *,
    direct: bool = False,
    middlewares: Sequence[aiohttp.ClientMiddlewareType] = (),
    **options: Any,
) -> aiohttp.ClientSession:
    """A session that keeps no cookies and queues no request. `options` are aiohttp's.

    `timeout_seconds` covers a whole call. `direct` ignores forward proxies, for calls to splitvane's own ports.
    """
    http = http or HttpConfig()
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0, ssl=tls_context(http.ca_file)),
        cookie_jar=aiohttp.DummyCookieJar(),
        timeout=aiohttp.ClientTimeout(timeout_seconds, connect=http.connect_timeout_seconds),
        middlewares=middlewares if direct else (_use_forward_proxy, *middlewares),
        max_line_size=MAX_HEADER_BYTES,
        max_field_size=MAX_HEADER_BYTES,
        max_headers=MAX_HEADERS,
        **options,
    )
