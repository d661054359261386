"""Writes a case as the request that the user's own agent would send, in whichever API the upstream speaks."""

import json
import re
import secrets
from collections.abc import Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass
from typing import Any, Self

import jmespath

from splitvane.config.probes import ProbesConfig
from splitvane.config.root import Config
from splitvane.errors import UserError, choices
from splitvane.plan import Agent
from splitvane.probes.cases import Case
from splitvane.protocols.agent import AgentApi
from splitvane.protocols.api import Api
from splitvane.protocols.body import merge
from splitvane.protocols.chat import CHAT, transcript_of
from splitvane.protocols.messages import MESSAGES
from splitvane.protocols.responses import RESPONSES
from splitvane.protocols.values import Json
from splitvane.scorers.turns import parsed
from splitvane.transcript import Message, Tool, ToolCall

MODEL_APIS = {
    "chat": (CHAT, "/v1/chat/completions"),
    "responses": (RESPONSES, "/v1/responses"),
    "messages": (MESSAGES, "/v1/messages"),
}
MAX_TOKENS = 4096
"""Messages requires a limit. `probes.body` may set another."""
_NO_ARGUMENTS = {"type": "object", "properties": {}}
_DOTTED = re.compile(r"\w+(?:\.\w+)*")


def _numbered(messages: Sequence[Message]) -> Iterator[tuple[Message, dict[str, ToolCall]]]:
    """Each turn with its answered calls by fresh ids, since recorded ones may be empty or repeated."""
    for turn, message in enumerate(messages):
        calls = {f"call_{turn}_{n}": call for n, call in enumerate(message.tool_calls) if call.result is not None}
        if message.text or calls:
            yield message, calls


def _role(message: Message) -> str:
    return "assistant" if message.role == "assistant" else "user"


def chat_messages(messages: Sequence[Message]) -> list[Json]:
    written: list[Json] = []
    for message, calls in _numbered(messages):
        asked = [
            {"id": key, "type": "function", "function": {"name": call.name, "arguments": call.arguments or "{}"}}
            for key, call in calls.items()
        ]
        written.append(
            {"role": _role(message), "content": message.text or None} | ({"tool_calls": asked} if asked else {})
        )
        written += ({"role": "tool", "tool_call_id": key, "content": call.result} for key, call in calls.items())
    return written


def _responses_input(messages: Sequence[Message]) -> list[Json]:
    items: list[Json] = []
    for message, calls in _numbered(messages):
        if message.text:
            items.append({"role": _role(message), "content": message.text})
        for key, call in calls.items():
            items.append(
                {"type": "function_call", "call_id": key, "name": call.name, "arguments": call.arguments or "{}"}
            )
        items += (
            {"type": "function_call_output", "call_id": key, "output": call.result} for key, call in calls.items()
        )
    return items


def _messages_turns(messages: Sequence[Message]) -> list[Json]:
    turns: list[Json] = []
    for message, calls in _numbered(messages):
        if not calls:
            turns.append({"role": _role(message), "content": message.text})
            continue
        blocks: list[Json] = [{"type": "text", "text": message.text}] if message.text else []
        for key, call in calls.items():
            given = parsed(call.arguments or "{}")
            arguments = given if isinstance(given, dict) else {"input": given}
            blocks.append({"type": "tool_use", "id": key, "name": call.name, "input": arguments})
        results = [{"type": "tool_result", "tool_use_id": key, "content": call.result} for key, call in calls.items()]
        turns += [{"role": "assistant", "content": blocks}, {"role": "user", "content": results}]
    return turns


def _declared(tool: Tool, schema_key: str = "parameters") -> Json:
    return {"name": tool.name, "description": tool.description, schema_key: tool.parameters or _NO_ARGUMENTS}


def chat_tool(tool: Tool) -> Json:
    return {"type": "function", "function": _declared(tool)}


def _tool_for(api: Api, given: Json) -> Json:
    """A tool in this API's form. One that is already in it, or that the provider runs, is sent as it is."""
    inner = given["function"] if isinstance(given.get("function"), dict) else given
    form = "chat" if inner is not given else "messages" if "input_schema" in given else "responses"
    if (form == api.name and "type" in given) or given.get("type", "function") != "function" or "name" not in inner:
        return given
    tool = Tool(inner["name"], inner.get("description", ""), inner.get("parameters") or inner.get("input_schema"))
    if api is CHAT:
        return chat_tool(tool)
    # Unlike Chat Completions, Responses takes a schema as strict unless it is told otherwise.
    strict = {"type": "function", "strict": inner.get("strict", False)}
    return _declared(tool, "input_schema") if api is MESSAGES else _declared(tool) | strict


def _at(path: str, value: object) -> Json:
    first, _, rest = path.partition(".")
    return {first: _at(rest, value) if rest else value}


def _agent_body(agent: Agent, case: Case, question: str) -> Json:
    """A plain path takes the question. One into a list, such as `messages[-1].content`, takes the messages."""
    place = _DOTTED.match(agent.question)
    body = _at(place[0], question if place[0] == agent.question else case.messages) if place else {}
    merge(body, deepcopy(case.body))
    if not jmespath.search(agent.question, body):
        raise UserError(
            f'Case "{case.id}" cannot be put where the agent reads its question, `{agent.question}`. '
            'Give the case the whole request as its "body".'
        )
    return body


@dataclass(frozen=True)
class Dialect:
    api: Api
    path: str
    settings: ProbesConfig

    @classmethod
    def of(cls, config: Config, settings: ProbesConfig) -> Self:
        agents = dict(zip(config.agents, config.planned().agents, strict=True))
        known: dict[str, tuple[Api, str]] = {**MODEL_APIS, **{n: (AgentApi(a), a.path) for n, a in agents.items()}}
        name = settings.api or (next(iter(agents)) if len(agents) == 1 else "chat")
        if name not in known:
            raise UserError(f'probes.api is "{name}", which is no API or agent. {choices(name, known)}')
        api, path = known[name]
        if settings.path is None and re.search(r"[*?\[]", path):
            raise UserError(f'agents.{name}.path is the pattern "{path}". Set probes.path to the one path to call.')
        return cls(api, settings.path or path, settings)

    def prompt(self, case: Case) -> str | None:
        """The system prompt that the agent would send. None where nobody has said."""
        own = transcript_of(case.messages, "").prompt or case.prompt
        return self.settings.system_prompt if own is None else own

    def request(self, case: Case) -> bytes:
        """The body before any arm changes it."""
        said, prompt = transcript_of(case.messages, ""), self.prompt(case)
        body: dict[str, Any] = {"max_tokens": MAX_TOKENS} if self.api is MESSAGES else {}
        merge(body, deepcopy(self.settings.body))
        if isinstance(self.api, AgentApi):
            merge(body, _agent_body(self.api.agent, case, said.question))
        else:
            if said.unseen and self.api is not CHAT:
                raise UserError(f'Case "{case.id}" holds more than text, which can be sent only with api = "chat".')
            body |= self._conversation(case, said.messages)
            merge(body, deepcopy(case.body))
        if prompt and not self.api.prompt(body, leading=False):
            self.api.add_prompt(body, prompt)
        return json.dumps(body).encode()

    def _conversation(self, case: Case, messages: Sequence[Message]) -> Json:
        tools = self.settings.tools if case.tools is None else case.tools
        fields: Json = {"model": case.model or self.settings.model, "tools": [_tool_for(self.api, t) for t in tools]}
        if self.api is CHAT:
            fields["messages"] = list(case.messages)
        elif self.api is RESPONSES:
            fields["input"] = _responses_input(messages)
        else:
            fields["messages"] = _messages_turns(messages)
        return {key: value for key, value in fields.items() if value}

    def afresh(self, data: bytes) -> bytes:
        """The request in a conversation of its own, so that an agent does not remember one attempt in the next."""
        place = self.api.agent.task if isinstance(self.api, AgentApi) else None
        if not place or not _DOTTED.fullmatch(place) or jmespath.search(place, body := json.loads(data)):
            return data
        merge(body, _at(place, f"probe-{secrets.token_hex(8)}"))
        return json.dumps(body).encode()
