"""How a route of the admin port is declared, with JSON in and out, and errors as `{"error": "..."}`."""

import inspect
from collections.abc import Awaitable, Callable, Iterator, Mapping
from http import HTTPStatus
from typing import Any, TypeVar, get_type_hints
from urllib.parse import urlsplit

import msgspec
import structlog
from aiohttp import web
from aiohttp.typedefs import Handler, Middleware
from pydantic import BaseModel, ConfigDict, ValidationError

from splitvane.config.loading import describe
from splitvane.config.root import HOME_HEADER
from splitvane.errors import UserError
from splitvane.hub.context import Hub
from splitvane.routes import Route

log = structlog.get_logger()


class Body(BaseModel):
    """The base of every request body."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True)


B = TypeVar("B", bound=BaseModel)
F = TypeVar("F", bound=Callable[..., Awaitable[Any]])


def route(
    method_and_path: str,
    *,
    reply: Any = None,
    query: Mapping[str, str] | None = None,
    refusals: Mapping[int, str] | None = None,
) -> Callable[[F], F]:
    """Declare a function or method as a route, as in `@route("POST /api/size")`. The OpenAPI document follows.

    The handler names the parameters that it needs: `body`, which is checked against its annotation, `request`, `hub`,
    and those of the path. Its docstring is the summary, and what it returns is sent as JSON of the annotated type. One
    that returns a response of its own gives that response's JSON type or media type as `reply`.
    """

    def declare(handler: F) -> F:
        (method, path), hints = method_and_path.split(), get_type_hints(handler)
        summary = " ".join((handler.__doc__ or "").split())
        vars(handler)["route"] = Route(
            method, path, summary, reply or hints["return"], hints.get("body"), query or {}, refusals=refusals or {}
        )
        return handler

    return declare


def declared_routes(part: object, hub: Hub) -> Iterator[tuple[Route, Handler]]:
    """The routes of a module or an object, in the order in which they are written."""
    for name, member in vars(part if inspect.ismodule(part) else type(part)).items():
        if inspect.isfunction(member) and (declared := vars(member).get("route")):
            yield declared, _as_handler(declared, getattr(part, name), hub)


def _as_handler(declared: Route, function: Callable[..., Awaitable[object]], hub: Hub) -> Handler:
    wanted = inspect.signature(function).parameters

    async def handle(request: web.Request) -> web.StreamResponse:
        body = await read_body(request, declared.body) if declared.body else None
        offered = {"request": request, "hub": hub, "body": body, **request.match_info}
        result = await function(**{name: offered[name] for name in wanted})
        return result if isinstance(result, web.StreamResponse) else reply(result)

    return handle


def reply(content: object, status: int = 200) -> web.Response:
    body = msgspec.json.encode(content, enc_hook=BaseModel.model_dump)
    return web.Response(body=body, status=status, content_type="application/json")


async def read_body(request: web.Request, model: type[B]) -> B:
    try:
        return model.model_validate_json(await request.read() or b"{}")
    except ValidationError as error:
        fault = error.errors()[0]
        if not fault["loc"] and fault["type"] != "value_error":
            raise UserError(f"The body must be a JSON object. {fault['msg']}.") from None
        raise UserError(describe(model, fault).strip()) from None


def actor(request: web.Request) -> str:
    """Who is acting, for the audit trail."""
    return request.headers.get("X-Splitvane-Actor", "api").encode(errors="replace").decode()[:64]


@web.middleware
async def errors(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except UserError as error:
        return reply({"error": str(error)}, error.http_status)
    except (web.HTTPException, ConnectionError):
        raise
    except Exception as error:
        log.exception("request_failed", job=getattr(request.match_info.route.resource, "canonical", None))
        return reply({"error": f"The hub failed ({type(error).__name__}). Check its disk and log, and try again."}, 500)


def own_project(hub: Hub) -> Middleware:
    """Refuses a command that was meant for another project on this machine with the same admin address."""

    @web.middleware
    async def guard(request: web.Request, handler: Handler) -> web.StreamResponse:
        config, theirs = hub.config, request.headers.get(HOME_HEADER, "")
        if urlsplit(theirs).netloc == urlsplit(config.home).netloc and theirs not in (config.home, hub.next_home):
            message = (
                f"The hub at {config.admin} is another project's: its data is in {config.data}. Nothing was changed. "
                "Name that project's config with -c, or give this one another `admin` port and `splitvane serve` it."
            )
            return reply({"error": message}, HTTPStatus.MISDIRECTED_REQUEST)
        return await handler(request)

    return guard
