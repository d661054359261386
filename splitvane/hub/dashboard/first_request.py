"""For a new user: a request that the first experiment matches, a vote on its answer, and why a request failed."""

import json
import os
import re
import shlex
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from splitvane.config.root import API_KEY_VARIABLE, Config
from splitvane.plan import Agent, Match, Plan
from splitvane.protocols.api import ModelApi
from splitvane.protocols.apis import MODEL_APIS, api_for
from splitvane.protocols.body import merge
from splitvane.protocols.chat import CHAT
from splitvane.protocols.templates import example_prompt
from splitvane.store import exchanges
from splitvane.store.database import Connection
from splitvane.transcript import Message, Tool

QUESTION = "Hello! What can you do?"
_REFUSED_KEY = "The provider refused the key. Check the key that the request or the config gives."
_ADVICE = {
    400: "The provider could not use the request. Check the model's name, and the settings that the arm changes.",
    401: _REFUSED_KEY,
    403: _REFUSED_KEY,
    404: "The provider knows no such model or path. Check the model's name, and `upstream` in the config.",
    429: "The provider's rate limit or quota has been reached.",
    500: "The provider is down, overloaded or out of reach. Check `upstream` in the config.",
}
_NO_REPLY = "The provider could not be reached, or broke off. Check `upstream` in the config."


class Failure(NamedTuple):
    id: str
    status: int | None
    arms: list[str]
    advice: str
    error: str
    """Empty where the text was not kept."""


def first_failure(db: Connection) -> Failure | None:
    """The latest request, until one has succeeded."""
    latest = exchanges.latest_before_any_success(db)
    if not (exchange := latest and exchanges.describe(db, latest)):
        return None
    status = exchange.status if exchange.status != 200 else None
    advice = _ADVICE.get(status, _ADVICE[500 if status >= 500 else 400]) if status else _NO_REPLY
    if exchange.result == "cancelled":
        advice = "The caller left before the reply had ended."
    arms = [f"{name}={arm}" for name, arm in exchange.arms.items()]
    return Failure(exchange.id, status, arms, advice, exchange.transcript.error if exchange.transcript else "")


def request_command(config: Config, plan: Plan) -> str:
    match = plan.experiments[0].match if plan.experiments else Match()
    prompt = example_prompt(plan.experiments[0].templates if plan.experiments else (), match.passages)
    prompt = prompt or "You are a helpful assistant."
    model = _example(match.models[0]) if match.models else "YOUR-MODEL"
    headers = {"X-Splitvane-User": "ada", **{name: _example(pattern) for name, pattern in match.headers.items()}}
    if match.segments:
        headers["X-Splitvane-Segment"] = match.segments[0]

    body: Any
    if agent := next((agent for agent in plan.agents if _takes_part(agent, match)), None):
        path, key, body = _example(agent.path), None, _nested(agent.question, QUESTION)
        if agent.prompt and isinstance(body, dict):
            merge(body, _nested(agent.prompt, prompt))
    else:
        api, path = _model_api(config.upstream, match)
        tools = [api.write_tool(Tool(name)) for name in match.tools]
        body = api.write(model, api.write_messages([Message("user", QUESTION)]), tools) | dict(api.required_fields)
        api.add_prompt(body, prompt)
        path = api.aim(body, path)
        headers |= api.client_headers
        key = f"{api.key_header}: {'Bearer ' * (api.key_header == 'Authorization')}${api.key_variable}"
    return _curl(config, path, headers, body, None if config.api_key_env else key)


def feedback_command(config: Config) -> str:
    return _curl(config, "/splitvane/feedback", {}, {"id": "THE-X-SPLITVANE-ID", "metric": "thumbs", "value": "up"})


def _takes_part(agent: Agent, match: Match) -> bool:
    on_path = not match.paths or any(fnmatchcase(_example(agent.path), pattern) for pattern in match.paths)
    return on_path and not match.models and (agent.prompt is not None or not match.passages)


def _nested(expression: str, text: str) -> Any:
    """A document in which a path such as `turns[-1].text` finds `text`."""
    document: Any = text
    for step in reversed(re.findall(r"\[[^]]*\]|\w+", expression)):
        document = [document] if step.startswith("[") else {step: document}
    return document


def _model_api(upstream: str, match: Match) -> tuple[ModelApi, str]:
    """The API and the path to call: those that the experiment names, or else those that the upstream is known for."""
    for pattern in match.paths:
        for api in MODEL_APIS.values():
            if fnmatchcase(api.usual_path, pattern):
                return api, api.usual_path
        if isinstance(named := api_for(_example(pattern)), ModelApi):
            return named, _example(pattern)
    api = next((each for each in MODEL_APIS.values() if re.search(each.upstreams, upstream)), CHAT)
    return api, api.usual_path


def _example(pattern: str) -> str:
    """Text that a shell-style pattern matches."""
    return pattern.replace("*", "").replace("?", "x")


def _curl(config: Config, path: str, headers: dict[str, str], body: object, key: str | None = None) -> str:
    """`key` is a header that names a variable, for the shell to fill in."""
    keys = [key, f"X-Splitvane-Key: ${API_KEY_VARIABLE}" if os.environ.get(API_KEY_VARIABLE) else None]
    plain = {"Content-Type": "application/json"} | headers
    lines = [
        f"curl -i {shlex.quote(config.listen_address.url + path)}",
        *(f'-H "{header}"' for header in keys if header),
        *(f"-H {shlex.quote(f'{name}: {value}')}" for name, value in plain.items()),
        f"-d {shlex.quote(json.dumps(body, ensure_ascii=False))}",
    ]
    return " \\\n  ".join(lines)
