"""Who sent a request, by its headers, and the secrets to compare with. Both ports' access rules build on these."""

import hmac
import os
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from splitvane.config.root import ADMIN_TOKEN_VARIABLE, Config, is_loopback
from splitvane.errors import UserError
from splitvane.plan import Plan

if TYPE_CHECKING:
    from aiohttp import web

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


def secret_in(variable: str) -> str:
    """The variable's value, or empty. Secrets that are mounted from files often end in a newline."""
    return os.environ.get(variable, "").strip()


def admin_token(config: Config) -> str:
    """The admin port's token. It may be empty only on loopback."""
    token = secret_in(ADMIN_TOKEN_VARIABLE)
    if not token and not is_loopback(config.admin_address.host):
        raise UserError(
            f'admin is "{config.admin}", which other machines can reach, but {ADMIN_TOKEN_VARIABLE} is not set. '
            'Set it to a long random token, or set admin to "127.0.0.1:8081".'
        )
    return token


def adds_key(plan: Plan) -> bool:
    """Whether a relayed request may spend a key of ours."""
    arms = (arm for experiment in plan.experiments for arm in experiment.arms)
    return any(upstream and upstream.api_key_env for upstream in (plan.upstream, *(a.change.upstream for a in arms)))


def is_secret(given: str, secret: str) -> bool:
    return hmac.compare_digest(given.encode(errors="surrogateescape"), secret.encode(errors="surrogateescape"))


def is_direct(request: "web.BaseRequest") -> bool:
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


def is_from_page(request: "web.BaseRequest") -> bool:
    """Whether a web page had a browser send it. Pages can neither set nor remove these headers."""
    return "Origin" in request.headers or request.headers.get("Sec-Fetch-Site", "none") != "none"


def is_cross_origin(request: "web.BaseRequest") -> bool:
    """Whether it names an origin other than the one that it was sent to."""
    headers = request.headers
    if "Origin" not in headers or headers.get("Sec-Fetch-Site") == "same-origin":
        return False
    sent_to = headers.get("X-Forwarded-Host", headers.get("Host", ""))
    return headers["Origin"].partition("://")[2].lower() != sent_to.lower()
