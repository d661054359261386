"""JSON in and out of the admin API, with errors as `{"error": "..."}`."""

from http import HTTPStatus
from typing import TypeVar

import msgspec
import structlog
from aiohttp import web
from aiohttp.typedefs import Handler, Middleware
from pydantic import BaseModel, ConfigDict, ValidationError

from splitvane.config.loading import describe
from splitvane.config.root import HOME_HEADER, Config
from splitvane.errors import NotFoundError, UserError

log = structlog.get_logger()


class Body(BaseModel):
    """The base of every request body."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True)


B = TypeVar("B", bound=BaseModel)


def reply(content: object, status: int = 200) -> web.Response:
    return web.Response(body=msgspec.json.encode(content), status=status, content_type="application/json")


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
        return reply({"error": str(error)}, 404 if isinstance(error, NotFoundError) else 400)
    except (web.HTTPException, ConnectionError):
        raise
    except Exception as error:
        log.exception("request_failed", job=getattr(request.match_info.route.resource, "canonical", None))
        return reply({"error": f"The hub failed ({type(error).__name__}). Check its disk and log, and try again."}, 500)


def own_project(config: Config) -> Middleware:
    """Refuses a command that was meant for another project on this machine with the same admin address."""
    machine, _, folder = config.home.removeprefix("file://").partition("/")

    @web.middleware
    async def guard(request: web.Request, handler: Handler) -> web.StreamResponse:
        their_machine, _, their_folder = request.headers.get(HOME_HEADER, "").removeprefix("file://").partition("/")
        if their_machine == machine and their_folder != folder:
            message = (
                f"The hub at {config.admin} is another project's: its data is in {config.data}. Nothing was changed. "
                "Name that project's config with -c, or give this one another `admin` port and `splitvane serve` it."
            )
            return reply({"error": message}, HTTPStatus.MISDIRECTED_REQUEST)
        return await handler(request)

    return guard
