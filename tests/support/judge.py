"""A judge's server on loopback, whose verdicts the test decides."""

import inspect
import json
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from aiohttp import web
from aiohttp.test_utils import TestServer


def verdict(score, **more):
    return json.dumps({"reasoning": "It is fine.", "score": score, **more})


def completion(content, finish_reason="stop"):
    choice = {"index": 0, "message": {"role": "assistant", "content": content}, "finish_reason": finish_reason}
    return web.json_response({"choices": [choice], "usage": {"prompt_tokens": 1000, "completion_tokens": 100}})


@dataclass
class MockJudge:
    answer: object
    """From a request's body to a score, the text of a reply, or a whole response. It may be async."""
    url: str = ""
    bodies: list = field(default_factory=list)
    headers: list = field(default_factory=list)
    targets: list = field(default_factory=list)

    def table(self, name="quality", more=""):
        return f'[scorers.{name}]\nkind = "judge"\nbase_url = "{self.url}"\nmodel = "m"\nsample = 1.0\n{more}\n'

    @property
    def records(self):
        return [record(body) for body in self.bodies]

    async def handle(self, request):
        self.bodies.append(body := await request.json())
        self.headers.append(request.headers)
        self.targets.append(request.path_qs)
        given = self.answer(body)
        if inspect.isawaitable(given):
            given = await given
        if isinstance(given, web.Response):
            return given
        return completion(given if isinstance(given, str) else verdict(given))


def record(body):
    return json.loads(body["messages"][-1]["content"])


@asynccontextmanager
async def mock_judge(answer=lambda body: 3):
    judge, app = MockJudge(answer), web.Application()
    app.router.add_post("/v1/chat/completions", judge.handle)
    async with TestServer(app) as server:
        judge.url = str(server.make_url("/v1"))
        yield judge
