"""Who may use the proxy's port: to be relayed, and to send feedback."""

import ipaddress
import time
from collections.abc import Callable
from typing import NamedTuple

from aiohttp import web

from splitvane import callers
from splitvane.config import secrets
from splitvane.config.root import API_KEY_VARIABLE, Config, is_loopback
from splitvane.plan import Plan
from splitvane.protocols.signing import is_signed

KEY_HEADER = "X-Splitvane-Key"
BURST_SECONDS = 20
MAX_ADDRESSES = 20_000


class Refusal(NamedTuple):
    status: int
    message: str


class Access:
    def __init__(self, config: Config) -> None:
        self._key = secrets.secret_in(API_KEY_VARIABLE)
        self._on_loopback = is_loopback(config.listen_address.host)
        self._adds_key = secrets.adds_key(config.planned())

    def use(self, plan: Plan) -> None:
        self._adds_key = secrets.adds_key(plan)

    def distrust(self, request: web.BaseRequest) -> Refusal | None:
        """Why this caller is not trusted, if it is not. With no key set, only programs on this machine are."""
        if self._key:
            if callers.is_secret(request.headers.get(KEY_HEADER, ""), self._key):
                return None
            fault = "wrong" if KEY_HEADER in request.headers else "missing"
            return Refusal(401, f"The {KEY_HEADER} header is {fault}. Send the proxy's {API_KEY_VARIABLE} in it.")
        if self._on_loopback and callers.is_direct(request) and not callers.is_from_page(request):
            return None
        return Refusal(
            403 if callers.is_from_page(request) else 401,
            f"This needs a key when it comes from another machine, a reverse proxy or a web page. "
            f"Start the proxy with {API_KEY_VARIABLE} set, and send that in the {KEY_HEADER} header.",
        )

    def admit(self, request: web.BaseRequest) -> Refusal | None:
        """Why this request may not be relayed, if it may not."""
        # A call to Bedrock is signed anew with our own credentials, whoever signed it first.
        return self.distrust(request) if self._key or self._adds_key or is_signed(request.headers) else None

    def has_wrong_key(self, request: web.BaseRequest) -> bool:
        return bool(self._key and KEY_HEADER in request.headers and self.distrust(request))


def client_address(request: web.BaseRequest) -> str:
    """The peer or, where that is a reverse proxy on a private network, the address that it saw."""
    peer = request.remote or "127.0.0.1"
    forwarded = request.headers.getall("X-Forwarded-For", ())
    if forwarded and ipaddress.ip_address(peer).is_private:
        return forwarded[-1].rpartition(",")[2].strip()[:64]
    return peer


class RateLimit:
    """A token bucket for each caller. The one heard from longest ago is forgotten when there are too many."""

    def __init__(self, per_second: float, clock: Callable[[], float] = time.monotonic) -> None:
        self._per_second, self._clock = per_second, clock
        self._full_at: dict[str, float] = {}

    def wait_seconds(self, caller: str) -> float:
        """How long this caller must wait before it may send more."""
        return max(0.0, self._full_at.get(caller, 0.0) - self._clock() - BURST_SECONDS)

    def spend(self, caller: str, items: int) -> None:
        self._full_at[caller] = max(self._full_at.pop(caller, 0.0), self._clock()) + items / self._per_second
        if len(self._full_at) > MAX_ADDRESSES:
            del self._full_at[next(iter(self._full_at))]
