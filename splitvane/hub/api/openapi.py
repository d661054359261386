"""Writes the OpenAPI description from the models that the routes really use, and serves it."""

import re
from collections.abc import Mapping
from importlib.metadata import version
from typing import Any

import msgspec
from aiohttp import web
from pydantic import TypeAdapter

from splitvane.config.root import ADMIN_TOKEN_VARIABLE, API_KEY_VARIABLE
from splitvane.hub.api.access import OPEN_PATHS
from splitvane.hub.api.operations import ADMIN, LISTEN, Operation, Problem
from splitvane.hub.api.web import reply
from splitvane.hub.context import Hub

Json = dict[str, Any]

_REFERENCE = "#/components/schemas/{name}"
_SECURITY = {
    "token": {"type": "http", "scheme": "bearer", "description": f"{ADMIN_TOKEN_VARIABLE}, where the hub has one."},
    "key": {"type": "apiKey", "in": "header", "name": "X-Splitvane-Key", "description": f"{API_KEY_VARIABLE}, if set."},
}


def routes(hub: Hub) -> list[web.AbstractRouteDef]:
    async def describe(request: web.Request) -> web.Response:
        """This description."""
        return reply(document(request.app, hub.config.listen_address.url))

    return [web.get("/api/openapi.json", describe)]


def document(admin: web.Application, listen_url: str) -> Json:
    """An operation on the admin port that has no summary of its own takes its handler's docstring."""
    docstrings = {
        f"{route.method} {route.resource.canonical}": route.handler.__doc__
        for route in admin.router.routes()
        if route.resource
    }
    operations = LISTEN | ADMIN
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
        method, path = key.split()
        described = {
            "operationId": "_".join([method.lower(), *re.findall(r"[a-z]+", path)]),
            "summary": " ".join((operation.summary or docstrings[key] or "").split()),
            "parameters": _parameters(path, operation.query),
            "responses": _responses(operation, reply_shapes.get(key), problem),
        }
        if body := bodies.get((key, "validation")):
            described["requestBody"] = {"required": True, "content": _as_json(body)}
        paths.setdefault(path, {})[method.lower()] = described | _place(path, key in LISTEN, listen_url)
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


def _responses(operation: Operation, shape: Json | None, problem: Json) -> Json:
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
