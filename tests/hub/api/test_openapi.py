import asyncio
import json
import re
from pathlib import Path

import jsonschema
import msgspec
import pytest
from openapi_spec_validator import validate

from splitvane.routes import FLAGS
from tests.support.hub import TWO_ARMS, local_hub
from tests.support.judge import mock_judge
from tests.support.serving import serving
from tests.support.upstream import mock_upstream
from tests.support.votes import add_votes, conversation

FOR_BROWSERS = {
    "/",
    "/experiments/{name}",
    "/health",
    "/answers",
    "/answers/{id}",
    "/labelling",
    "/experiments/{name}/pairs",
    "/explain",
    "/{kind}",
    "/favicon.ico",
}


async def description(hub):
    return await (await hub.client.get("/api/openapi.json")).json()


def operations(described, tag):
    return {
        (method.upper(), path): operation
        for path, methods in described["paths"].items()
        for method, operation in methods.items()
        if tag in operation["tags"]
    }


def check(described, content, instance):
    jsonschema.validate(instance, content["application/json"]["schema"] | {"components": described["components"]})


async def call(described, operation, session, method, url, body):
    """Make a request that the description allows, and hold the answer to the description."""
    if "requestBody" in operation:
        check(described, operation["requestBody"]["content"], body)
    async with session.request(method, url, json=body) as response:
        assert response.ok, (url, await response.text())
        content = operation["responses"][str(response.status)]["content"]
        assert response.content_type in content, url
        if response.content_type == "application/json":
            check(described, content, await response.json())


async def test_the_description_is_valid_and_covers_every_route(tmp_path):
    async with local_hub(tmp_path) as hub:
        described = await description(hub)
        routes = {(route.method, route.resource.canonical) for route in hub.client.app.router.routes()}
    await asyncio.to_thread(validate, described)
    assert operations(described, "admin").keys() == {
        (method, path)
        for method, path in routes
        if method != "HEAD" and path not in FOR_BROWSERS and not path.startswith("/static/")
    }
    assert [key for key, operation in operations(described, "admin").items() if not operation["summary"]] == []


async def test_the_manual_lists_every_route_and_no_other(tmp_path):
    async with local_hub(tmp_path) as hub:
        described = await description(hub)
    manual = (Path(__file__).parents[3] / "docs/reference/api.md").read_text()
    assert set(re.findall(r"`(GET|POST) (/[^`]*)`", manual)) == {
        *operations(described, "admin"),
        *operations(described, "feedback"),
    }


async def test_every_admin_route_answers_as_described(tmp_path):
    async with mock_judge() as judge, local_hub(tmp_path, TWO_ARMS + judge.table()) as hub:
        await hub.look()
        await hub.add(exchange := hub.exchange("ada", "current", transcript=conversation()))
        await hub.service.scoring.drain()
        await add_votes(hub, current=0.6, candidate=0.8)
        planned = hub.hub.control.run_of("tone").planned
        key = {"id": exchange.id, "comparison": planned.comparison("replay", planned.arm("candidate"))}
        pairs = {"pairs": [key | {"figures": {"baseline": {}, "challenger": {}}}]}
        await hub.client.post("/api/replay/pairs", json=pairs)
        bodies = {
            "pairs": pairs,
            "ratings": key | {"rater": "rater-1", "choice": "a"},
            "sample": {"experiment": json.loads(msgspec.json.encode(planned))},
            "ramp": {"share": 0.5},
            "promote": {"arm": "candidate"},
            "score": {"scorer": "quality", "messages": [{"role": "user", "content": "Hi"}], "answer": "Hello."},
            "rescore": {"scorer": "quality"},
            "labels": {"labels": [{"id": exchange.id, "rater": "rater-1", "score": 3}]},
            "cases": {"id": exchange.id},
            "several": {"ids": [exchange.id]},
            "forget": {"user": "ada"},
        }
        described = await description(hub)
        for (method, path), operation in operations(described, "admin").items():
            url = path.format(name="tone", id=exchange.id) + ("?rater=rater-1" if path.endswith("/next") else "")
            body = bodies.get(path.rpartition("/")[2], {}) if method == "POST" else None
            await call(described, operation, hub.client, method, url, body)


async def test_every_route_of_the_proxy_answers_as_described(tmp_path):
    async with mock_upstream() as upstream, serving(tmp_path, upstream.url) as served:
        described, key = await served.api("/api/openapi.json"), (await served.chat("ada")).headers["X-Splitvane-Id"]
        bodies = {
            "/splitvane/feedback": [{"id": key, "metric": "thumbs", "value": "down", "comment": "Too long."}],
            "/splitvane/evidence": {"id": key, "tool_calls": [{"name": "df", "result": {"used": 7}}], "sources": ["a"]},
        }
        bodies |= {path: {"context": {"targetingKey": "ada"}} for path in (FLAGS, FLAGS + "/{experiment}")}
        on_listen = operations(described, "feedback")
        for (method, path), operation in on_listen.items():
            await call(
                described,
                operation,
                served.http,
                method,
                operation["servers"][0]["url"] + path.format(experiment="tone"),
                bodies.get(path),
            )
        # The answer to an unknown path lists those that exist.
        refusal = await (await served.http.get(f"{served.listen}/splitvane/{'z' * 60}")).json()
    assert set(re.findall(r"/splitvane/[\w/{}]+(?:\.js)?", refusal["error"])) == {path for _, path in on_listen}


async def test_the_description_refuses_what_the_routes_refuse(tmp_path):
    async with local_hub(tmp_path) as hub:
        described, path = await description(hub), "/api/experiments/{name}/ramp"
        operation, refusal = (
            described["paths"][path]["post"],
            await hub.client.post(path.format(name="tone"), json={"share": 2}),
        )
        check(described, operation["responses"]["default"]["content"], await refusal.json())
    with pytest.raises(jsonschema.ValidationError):
        check(described, operation["requestBody"]["content"], {"share": 2})
