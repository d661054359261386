"""Adds the current task's headers to requests that go to the proxy, whichever SDK sends them.

Agent frameworks make model calls far from the code that knows the user. So, as tracing libraries do, this wraps the
method by which each HTTP library sends. A request outside a task, or to any other address, is left as it is.
"""

from collections.abc import Callable, Mapping
from contextlib import suppress
from contextvars import ContextVar
from functools import cache, wraps
from importlib import import_module
from typing import Any, NamedTuple
from urllib.parse import urlsplit

HostAndPort = tuple[str | None, int]

_LOOPBACK = ("localhost", "127.0.0.1", "::1")


class Marks(NamedTuple):
    proxy: HostAndPort
    headers: Mapping[str, str]


current: ContextVar[Marks | None] = ContextVar("splitvane_task", default=None)


def address(url: object) -> HostAndPort:
    parts = urlsplit(str(url))
    return _host(parts.hostname), parts.port or (443 if parts.scheme == "https" else 80)


def _host(name: str | None) -> str | None:
    return "localhost" if name in _LOOPBACK else name


def _wrap_httpx(transport: type, name: str) -> None:
    """The transport gets a marked copy, since the client builds a redirect or a retry from the request's headers."""
    send = getattr(transport, name)

    @wraps(send)
    def marked(self: object, request: Any) -> Any:
        if (marks := current.get()) and address(request.url) == marks.proxy:
            # As bytes, since httpx would refuse text that is not ASCII.
            added = [(name, value.encode()) for name, value in marks.headers.items() if name not in request.headers]
            parts = {"stream": request.stream, "extensions": request.extensions}
            request = type(request)(request.method, request.url, headers=[*request.headers.raw, *added], **parts)
        return send(self, request)

    setattr(transport, name, marked)


def _mark_aiohttp(marks: Marks, request: Any, *_: object, **__: object) -> None:
    if address(request.url) == marks.proxy:
        request.headers.update({name: value for name, value in marks.headers.items() if name not in request.headers})


def _mark_connection(marks: Marks, connection: Any, *_: object, **__: object) -> None:
    # These come after the caller's own, and the proxy reads the first of each name.
    if (_host(connection.host), connection.port) == marks.proxy:
        for name, value in marks.headers.items():
            connection.putheader(name, value.encode())


def _wrap(owner: type, name: str, mark: Callable[..., None]) -> None:
    send = getattr(owner, name)

    @wraps(send)
    def marked(*arguments: Any, **options: Any) -> Any:
        if marks := current.get():
            mark(marks, *arguments, **options)
        return send(*arguments, **options)

    setattr(owner, name, marked)


@cache
def install() -> None:
    # urllib, requests and botocore all send through this one.
    _wrap(import_module("http.client").HTTPConnection, "endheaders", _mark_connection)
    with suppress(ImportError):
        _wrap(import_module("aiohttp").ClientRequest, "send", _mark_aiohttp)
    for library in ("httpx", "httpx2"):
        with suppress(ImportError):
            module = import_module(library)
            _wrap_httpx(module.HTTPTransport, "handle_request")
            _wrap_httpx(module.AsyncHTTPTransport, "handle_async_request")
