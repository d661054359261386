"""JSON in and out of the admin API, with errors as `{"error": "..."}`."""

from typing import TypeVar

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler
from pydantic import BaseModel, ConfigDict, ValidationError

from splitvane.config.loading import describe
from splitvane.errors import NotFoundError, UserError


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
