"""Helpers for an application behind the proxy: name the user, ask for their arm, and send feedback.

It uses the standard library alone, so that importing it costs an application next to nothing. `propagation` puts a
task's headers on the calls of other HTTP libraries.
"""

import json
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from datetime import datetime
from typing import Any, Literal, NamedTuple, TypedDict, Unpack
from urllib.parse import quote, urlsplit

from splitvane.client import propagation

Value = float | bool | Literal["up", "down"] | None


class Served(NamedTuple):
    """How the proxy served one reply."""

    id: str
    arms: dict[str, str]
    """The arm of each experiment that applied."""

    @property
    def arm(self) -> str | None:
        """The arm, or None where no experiment applied. With several experiments, read `arms`."""
        if len(self.arms) > 1:
            raise ValueError(f"Several experiments applied: {', '.join(self.arms)}. Read `arms` by name.")
        return next(iter(self.arms.values()), None)


def served(reply: object) -> Served:
    """Read an OpenAI or Anthropic SDK's raw response, stream or status error, or any HTTP response or its headers."""
    headers = reply if isinstance(reply, Mapping) else getattr(getattr(reply, "response", reply), "headers", None)
    if headers is None:
        raise ValueError(
            f"A {type(reply).__name__} has no headers. Call `.with_raw_response.create(...)` and pass its result, "
            "or make the call inside `with client.task(user) as task`, and send feedback with `task=task.id`."
        )
    found = {name.lower(): value for name, value in headers.items()}
    if "x-splitvane-id" not in found:
        raise ValueError("The reply has no X-Splitvane-Id. Check that the SDK's base URL is the proxy's address.")
    pairs = (pair.strip().partition("=") for pair in found.get("x-splitvane-arm", "").split(","))
    return Served(found["x-splitvane-id"], {experiment: arm for experiment, _, arm in pairs if arm})


class Task(NamedTuple):
    """Keep both to report on the task later: `feedback(metric, value, task=task.id, user=task.user)`."""

    id: str
    user: str


class Details(TypedDict, total=False):
    """What feedback is about: one of `id`, `response_id`, `trace_id`, `task` (with its `user`) or `user`."""

    id: str
    response_id: str
    trace_id: str
    task: str
    user: str
    comment: str | None
    at: datetime | None
    """When it happened. For one target and metric, the latest wins."""


def observation(metric: str, value: Value, **details: Unpack[Details]) -> dict[str, Any]:
    """One piece of feedback, for `send`. A `value` of None withdraws an earlier one."""
    given = {key: detail for key, detail in details.items() if detail is not None}
    if at := details.get("at"):
        given["at"] = at.astimezone().isoformat()
    return {"metric": metric, "value": value, **given}


class FeedbackError(Exception):
    """The proxy did not acknowledge it. `status` is its HTTP status, or None when no answer came."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class Client:
    """Each call returns once the proxy has the feedback on disk, or raises `FeedbackError`. Threads may share one."""

    def __init__(
        self, url: object = "http://127.0.0.1:8080", *, api_key: str | None = None, timeout_seconds: float = 10
    ) -> None:
        """`url` is the proxy's address, or an SDK's `base_url`. The key defaults to `SPLITVANE_API_KEY`."""
        if urlsplit(str(url)).scheme not in ("http", "https"):
            raise ValueError(f'"{url}" is not an HTTP address. Write it like "http://127.0.0.1:8080".')
        self._url = str(url).rstrip("/").removesuffix("/v1")
        self._timeout_seconds = timeout_seconds
        self._headers = {"Content-Type": "application/json"}
        if key := api_key or os.environ.get("SPLITVANE_API_KEY"):
            self._headers["X-Splitvane-Key"] = key

    @contextmanager
    def task(self, user: object, id: object = None, *, segment: str | None = None) -> Iterator[Task]:
        """Name the user and the task on every call to the proxy that is made inside the block, by any SDK or sub-agent.

        With no `id` it starts a new task, unless it is inside a task of the same user.
        """
        if user is None or not str(user).strip():
            raise ValueError("The user is empty. Give the id by which they are to be assigned to an arm.")
        outer = marks.headers if (marks := propagation.current.get()) else {}
        inherited = dict(outer) if outer.get("X-Splitvane-User") == str(user).strip() else {}
        given = {"User": user, "Task": id, "Segment": segment, "Key": self._headers.get("X-Splitvane-Key")}
        headers = {"X-Splitvane-Task": os.urandom(16).hex()} | inherited
        headers |= {f"X-Splitvane-{name}": str(value).strip() for name, value in given.items() if value is not None}
        if any("\r" in value or "\n" in value or "\0" in value for value in headers.values()):
            raise ValueError("The user, task and segment go into headers, so each must be one line of text.")
        propagation.install()
        token = propagation.current.set(propagation.Marks(propagation.address(self._url), headers))
        try:
            yield Task(headers["X-Splitvane-Task"], headers["X-Splitvane-User"])
        finally:
            propagation.current.reset(token)

    def arm(self, experiment: str, user: object, *, default: str | None = None) -> str:
        """The user's arm now, for a change that the app applies itself. `default` stands in when there is no answer."""
        try:
            path = f"ofrep/v1/evaluate/flags/{quote(experiment, safe='')}"
            return str(json.loads(self._post(path, {"context": {"targetingKey": user}}, 200))["value"])
        except FeedbackError:
            if default is None:
                raise
            return default

    def feedback(self, metric: str, value: Value, **details: Unpack[Details]) -> None:
        """Report a vote, an outcome or a declared metric: `feedback("thumbs", "down", id=..., comment="too long")`."""
        self._post("feedback", observation(metric, value, **details))

    def send(self, observations: Iterable[Mapping[str, Any]]) -> None:
        """Send several results of `observation` in one request."""
        if batch := list(observations):
            self._post("feedback", batch)

    def evidence(self, id: str, *, tool_calls: Iterable[Mapping[str, Any]] = (), sources: Iterable[str] = ()) -> None:
        """Report what an agent ran (`{"name", "arguments", "result"}`) and recalled inside one exchange."""
        texts = [sources] if isinstance(sources, str) else list(sources)
        self._post("evidence", {"id": id, "tool_calls": list(tool_calls), "sources": texts})

    def _post(self, path: str, content: object, expected: int = 202) -> bytes:
        # These take longer to import than all the rest, and an application may only ever call `served`.
        from http.client import HTTPException
        from urllib.request import HTTPHandler, HTTPSHandler, OpenerDirector, Request

        # With no other handlers, a redirect cannot turn the POST into a GET or carry the key elsewhere.
        opener = OpenerDirector()
        opener.add_handler(HTTPSHandler() if self._url.startswith("https") else HTTPHandler())
        request = Request(f"{self._url}/splitvane/{path}", json.dumps(content, default=str).encode(), self._headers)
        try:
            with opener.open(request, timeout=self._timeout_seconds) as response:
                status, body = response.status, response.read(4096)
        except (OSError, HTTPException) as error:
            raise FeedbackError(f"No answer from {self._url}: {getattr(error, 'reason', error)}") from error
        if status != expected:
            raise FeedbackError(_complaint(body) or f"{self._url} answered {status}. Is it the proxy?", status)
        return bytes(body)


def _complaint(body: bytes) -> str | None:
    try:
        error = json.loads(body)["error"]
        return str(error["message"] if isinstance(error, dict) else error)
    except (ValueError, KeyError, TypeError):
        return None


class AsyncClient:
    """`Client` for asyncio. It holds no connection, so there is nothing to close."""

    def __init__(
        self, url: object = "http://127.0.0.1:8080", *, api_key: str | None = None, timeout_seconds: float = 10
    ) -> None:
        from asyncio import to_thread

        self._client, self._run = Client(url, api_key=api_key, timeout_seconds=timeout_seconds), to_thread

    def task(self, user: object, id: object = None, *, segment: str | None = None) -> AbstractContextManager[Task]:
        return self._client.task(user, id, segment=segment)

    async def arm(self, experiment: str, user: object, *, default: str | None = None) -> str:
        return await self._run(self._client.arm, experiment, user, default=default)

    async def feedback(self, metric: str, value: Value, **details: Unpack[Details]) -> None:
        await self._run(self._client.feedback, metric, value, **details)

    async def send(self, observations: Iterable[Mapping[str, Any]]) -> None:
        await self._run(self._client.send, observations)

    async def evidence(
        self, id: str, *, tool_calls: Iterable[Mapping[str, Any]] = (), sources: Iterable[str] = ()
    ) -> None:
        await self._run(self._client.evidence, id, tool_calls=tool_calls, sources=sources)
