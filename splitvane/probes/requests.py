"""Writes a case as the request that the user's own agent would send, in whichever API the upstream speaks."""

import json
import re
import secrets
from collections.abc import Sequence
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
from splitvane.protocols.api import Api, ModelApi
from splitvane.protocols.apis import MODEL_APIS
from splitvane.protocols.body import merge, nested
from splitvane.protocols.chat import CHAT, transcript_of
from splitvane.protocols.values import Json
from splitvane.transcript import Message

_DOTTED = re.compile(r"\w+(?:\.\w+)*")


def _tool_for(api: ModelApi, given: Json) -> Json:
    """A tool in this API's form. One that is already in it, or that the provider runs, is sent as it is."""
    inner = given["function"] if isinstance(given.get("function"), dict) else given
    if given.get("type", "function") != "function" or "name" not in inner:
        return given
    form = "chat" if inner is not given else "messages" if "input_schema" in given else "responses"
    if form == api.name and "type" in given:
        return given
    written = api.write_tool(MODEL_APIS[form].tools({"tools": [given]})[0])
    return written | {"strict": inner["strict"]} if "strict" in written and "strict" in inner else written


def _agent_body(agent: Agent, case: Case, question: str) -> Json:
    """A plain path takes the question. One into a list, such as `messages[-1].content`, takes the messages."""
    place = _DOTTED.match(agent.question)
    body = nested(place[0].split("."), question if place[0] == agent.question else case.messages) if place else {}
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
        known = MODEL_APIS | {name: AgentApi(agent) for name, agent in agents.items()}
        name = settings.api or (next(iter(agents)) if len(agents) == 1 else "chat")
        if name not in known:
            raise UserError(f'probes.api is "{name}", which is no API or agent. {choices(name, known)}')
        api = known[name]
        path = api.usual_path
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
        body: dict[str, Any] = dict(self.api.required_fields)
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
        api, tools = self.api, self.settings.tools if case.tools is None else case.tools
        assert isinstance(api, ModelApi)
        turns = list(case.messages) if api is CHAT else api.write_messages(messages)
        return api.write(case.model or self.settings.model, turns, [_tool_for(api, tool) for tool in tools])

    def afresh(self, data: bytes) -> bytes:
        """The request in a conversation of its own, so that an agent does not remember one attempt in the next."""
        place = self.api.agent.task if isinstance(self.api, AgentApi) else None
        if not place or not _DOTTED.fullmatch(place) or jmespath.search(place, body := json.loads(data)):
            return data
        merge(body, nested(place.split("."), f"probe-{secrets.token_hex(8)}"))
        return json.dumps(body).encode()
