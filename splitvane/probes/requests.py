"""Writes a case as the request that the user's own agent would send, in whichever API the upstream speaks."""

import json
import re
import secrets
from copy import deepcopy
from typing import Any

import jmespath

from splitvane.config.probes import ProbesConfig
from splitvane.config.root import Config
from splitvane.errors import UserError, choices
from splitvane.plan import Agent, Experiment
from splitvane.probes.cases import Case
from splitvane.protocols.agent import AgentApi
from splitvane.protocols.api import Api, ModelApi
from splitvane.protocols.apis import MODEL_APIS
from splitvane.protocols.body import merge, nested
from splitvane.protocols.chat import CHAT, transcript_of
from splitvane.protocols.request import Request
from splitvane.protocols.values import Json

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


class RequestWriter:
    def __init__(self, config: Config, settings: ProbesConfig) -> None:
        self.settings = settings
        agents = dict(zip(config.agents, config.planned().agents, strict=True))
        self._apis = MODEL_APIS | {name: AgentApi(agent) for name, agent in agents.items()}
        self._default = next(iter(agents)) if len(agents) == 1 else "chat"

    def api(self, case: Case) -> Api:
        name = self.settings.api or case.api or self._default
        if name not in self._apis:
            key = "probes.api" if self.settings.api else f'The api of case "{case.id}"'
            raise UserError(f'{key} is "{name}", which is no API or agent. {choices(name, self._apis)}')
        return self._apis[name]

    def path(self, case: Case) -> str:
        path = self.api(case).usual_path
        if self.settings.path is None and re.search(r"[*?\[]", path):
            raise UserError(f'The agent\'s path is the pattern "{path}". Set probes.path to the one path to call.')
        return self.settings.path or path

    def prompt(self, case: Case) -> str | None:
        """The system prompt that the agent would send. None where nobody has said."""
        own = transcript_of(case.messages, "").prompt or case.prompt
        return self.settings.system_prompt if own is None else own

    def request(self, case: Case) -> Request:
        """The request before any arm changes it."""
        api, said, prompt = self.api(case), transcript_of(case.messages, ""), self.prompt(case)
        body: dict[str, Any] = dict(api.required_fields)
        merge(body, deepcopy(self.settings.body))
        if isinstance(api, AgentApi):
            merge(body, _agent_body(api.agent, case, said.question))
        elif isinstance(api, ModelApi):
            if said.unseen and api is not CHAT:
                raise UserError(f'Case "{case.id}" holds more than text, which can be sent only with api = "chat".')
            tools = [_tool_for(api, tool) for tool in (self.settings.tools if case.tools is None else case.tools)]
            turns = list(case.messages) if api is CHAT else api.write_messages(said.messages)
            body |= api.write(case.model or self.settings.model, turns, tools)
            merge(body, deepcopy(case.body))
        if prompt and not api.prompt(body, leading=False):
            api.add_prompt(body, prompt)
        path = api.aim(body, self.path(case)) if isinstance(api, ModelApi) else self.path(case)
        return Request(api, json.dumps(body).encode(), path)

    def fits(self, case: Case, experiment: Experiment) -> bool:
        """Whether its prompt and tools are ones that the experiment applies to."""
        request = self.request(case)
        holds = all(map(request.prompt_holds, experiment.match.passages)) and request.declares(experiment.match.tools)
        return holds and not any(map(request.misfit, experiment.templates))


def with_new_task(api: Api, data: bytes) -> bytes:
    """The request in a conversation of its own, so that an agent does not remember one attempt in the next."""
    place = api.agent.task if isinstance(api, AgentApi) else None
    if not place or not _DOTTED.fullmatch(place) or jmespath.search(place, body := json.loads(data)):
        return data
    merge(body, nested(place.split("."), f"probe-{secrets.token_hex(8)}"))
    return json.dumps(body).encode()
