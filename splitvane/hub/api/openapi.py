"""Writes the OpenAPI document from the declared routes, and serves it."""

import re
from collections.abc import Mapping, Sequence
from importlib.metadata import version

import msgspec
from aiohttp import web
from pydantic import TypeAdapter

from splitvane.config.root import ADMIN_TOKEN_VARIABLE, API_KEY_VARIABLE
from splitvane.hub.api.access import OPEN_PATHS
from splitvane.hub.api.web import route
from splitvane.hub.context import Hub
from splitvane.protocols.values import Json
from splitvane.routes import PROXY_ROUTES, Route

ADMIN_ROUTES = web.AppKey("routes", list[Route])


_REFERENCE = "#/components/schemas/{name}"
_SECURITY = {
    "token": {"type": "http", "scheme": "bearer", "description": f"{ADMIN_TOKEN_VARIABLE}, where the hub has one."},
    "key": {"type": "apiKey", "in": "header", "name": "X-Splitvane-Key", "description": f"{API_KEY_VARIABLE}, if set."},
}


class Problem(msgspec.Struct):
    """For feedback, `field` is the one at fault and `index` its item's place in the list."""

    error: str
    field: str | None = None
    index: int | None = None


@route("GET /api/openapi.json")
async def describe(hub: Hub, request: web.Request) -> Json:
    """This description."""
    return document(request.app[ADMIN_ROUTES], hub.config.listen_address.url)


def document(admin: Sequence[Route], listen_url: str) -> Json:
    operations = dict(enumerate([*PROXY_ROUTES.values(), *admin]))
    bodies, body_schemas = TypeAdapter.json_schemas(
        [(key, "validation", TypeAdapter(each.body)) for key, each in operations.items() if each.body],
        ref_template=_REFERENCE.format(name="{model}"),
    )
    replies = {key: each.reply for key, each in operations.items() if not isinstance(each.reply, str)}
    (problem, *shapes), reply_schemas = msgspec.json.schema_components(
        [Problem, *replies.values()], ref_template=_REFERENCE, schema_hook=_schema_of_model
    )
    reply_shapes = dict(zip(replies, shapes, strict=True))

    paths: dict[str, Json] = {}
    for key, operation in operations.items():
        method, path = operation.method, operation.path
        described = {
            "operationId": "_".join([method.lower(), *re.findall(r"[a-z]+", path)]),
            "summary": operation.summary,
            "parameters": _parameters(path, operation.query),
            "responses": _responses(operation, reply_shapes.get(key), problem),
        }
        if body := bodies.get((key, "validation")):
            described["requestBody"] = {"required": True, "content": _as_json(body)}
        paths.setdefault(path, {})[method.lower()] = described | _place(path, operation not in admin, listen_url)
    return {
        "openapi": "3.1.0",
        "info": {
            "title": "splitvane",
            "version": version("splitvane"),
            "description": "Feedback goes to the proxy's address, and all else to the admin port. Null is unknown.",
        },
        "servers": [{"url": "/", "description": "The admin port."}],
        "paths": paths,
        "components": {"schemas": body_schemas["$defs"] | reply_schemas, "securitySchemes": _SECURITY},
    }


def _schema_of_model(model: type) -> Json:
    """For a pydantic model inside a reply."""
    return TypeAdapter(model).json_schema(mode="serialization")


def _as_json(schema: Json) -> Json:
    return {"application/json": {"schema": schema}}


def _parameters(path: str, query: Mapping[str, str]) -> list[Json]:
    in_path = [{"name": name, "in": "path", "required": True} for name in re.findall(r"\{(\w+)\}", path)]
    in_query = [{"name": name, "in": "query", "description": meaning} for name, meaning in query.items()]
    return [parameter | {"schema": {"type": "string"}} for parameter in (*in_path, *in_query)]


def _responses(operation: Route, shape: Json | None, problem: Json) -> Json:
    content = {str(operation.reply): {}} if shape is None else _as_json(shape)
    return {
        str(operation.status): {"description": "Done.", "content": content},
        **{str(status): {"description": meaning} for status, meaning in operation.refusals.items()},
        "default": {"description": "Refused. `error` says why, and what to do.", "content": _as_json(problem)},
    }


def _place(path: str, on_listen: bool, listen_url: str) -> Json:
    """Where an operation is served, and what it asks of a caller. An empty requirement makes the secret optional."""
    if on_listen:
        servers = [{"url": listen_url, "description": "The proxy."}]
        return {"tags": ["feedback"], "servers": servers, "security": [{"key": []}, {}]}
    return {"tags": ["admin"], "security": [] if path in OPEN_PATHS else [{"token": []}, {}]}
