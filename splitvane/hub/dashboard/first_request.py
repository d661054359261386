"""Commands for a new user to copy: a request that the first experiment matches, and a vote on its answer."""

import json
import os
import re
import shlex
from fnmatch import fnmatchcase
from typing import Any

from splitvane.config.root import API_KEY_VARIABLE, Config
from splitvane.plan import Agent, Match, Plan
from splitvane.protocols.body import merge
from splitvane.protocols.templates import example_prompt

QUESTION = "Hello! What can you do?"


def request_command(config: Config, plan: Plan) -> str:
    match = plan.experiments[0].match if plan.experiments else Match()
    prompt = example_prompt(plan.experiments[0].templates if plan.experiments else (), match.passages)
    prompt = prompt or "You are a helpful assistant."
    model = _example(match.models[0]) if match.models else "YOUR-MODEL"
    turns = [{"role": "user", "content": QUESTION}]
    headers = {"X-Splitvane-User": "ada", **{name: _example(pattern) for name, pattern in match.headers.items()}}
    if match.segments:
        headers["X-Splitvane-Segment"] = match.segments[0]

    body: Any
    if agent := next((agent for agent in plan.agents if _takes_part(agent, match)), None):
        path, key, body = _example(agent.path), None, _nested(agent.question, QUESTION)
        if agent.prompt and isinstance(body, dict):
            merge(body, _nested(agent.prompt, prompt))
    elif "anthropic" in config.upstream or any(path.endswith("/messages") for path in match.paths):
        path, key = "/v1/messages", "X-Api-Key: $ANTHROPIC_API_KEY"
        headers["Anthropic-Version"] = "2023-06-01"
        body = {"model": model, "max_tokens": 200, "system": prompt, "messages": turns}
    elif any(path.endswith("/responses") for path in match.paths):
        path, key = "/v1/responses", "Authorization: Bearer $OPENAI_API_KEY"
        body = {"model": model, "instructions": prompt, "input": QUESTION}
    else:
        path, key = "/v1/chat/completions", "Authorization: Bearer $OPENAI_API_KEY"
        body = {"model": model, "messages": [{"role": "system", "content": prompt}, *turns]}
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
