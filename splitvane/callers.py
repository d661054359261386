"""What a request's headers say about who sent it. Both ports' access rules build on these."""

import hmac
from urllib.parse import urlsplit

from aiohttp import web

from splitvane.config.root import is_loopback

_FORWARDING_HEADERS = (
    "Forwarded",
    "Via",
    "X-Forwarded-For",
    "X-Forwarded-Host",
    "X-Forwarded-Proto",
    "X-Real-IP",
    "CF-Connecting-IP",
    "True-Client-IP",
)


def is_secret(given: str, secret: str) -> bool:
    return hmac.compare_digest(given.encode(errors="surrogateescape"), secret.encode(errors="surrogateescape"))


def is_direct(request: web.BaseRequest) -> bool:
    """Whether a request to a loopback port was made on this machine, for this machine.

    A reverse proxy makes remote callers look local, and so does a site whose name was pointed at 127.0.0.1.
    """
    if any(name in request.headers for name in _FORWARDING_HEADERS):
        return False
    try:
        host = urlsplit("//" + request.headers.get("Host", "localhost")).hostname or ""
    except ValueError:
        return False
    return is_loopback(host) or host.endswith(".localhost")


def is_from_page(request: web.BaseRequest) -> bool:
    """Whether a web page had a browser send it. Pages can neither set nor remove these headers."""
    return "Origin" in request.headers or request.headers.get("Sec-Fetch-Site", "none") != "none"


def is_cross_origin(request: web.BaseRequest) -> bool:
    """Whether it names an origin other than the one that it was sent to."""
    headers = request.headers
    if "Origin" not in headers or headers.get("Sec-Fetch-Site") == "same-origin":
        return False
    sent_to = headers.get("X-Forwarded-Host", headers.get("Host", ""))
    return headers["Origin"].partition("://")[2].lower() != sent_to.lower()
