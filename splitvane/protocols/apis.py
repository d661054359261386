"""The list of model APIs, and which of them a request's path calls."""

from collections.abc import Iterable
from fnmatch import fnmatchcase
from functools import lru_cache

from splitvane.plan import Agent
from splitvane.protocols.agent import AgentApi
from splitvane.protocols.api import Api, ModelApi
from splitvane.protocols.chat import CHAT
from splitvane.protocols.messages import MESSAGES
from splitvane.protocols.responses import RESPONSES

MODEL_APIS: dict[str, ModelApi] = {api.name: api for api in (CHAT, RESPONSES, MESSAGES)}


def api_for(target: str, agents: Iterable[Agent] = ()) -> Api | None:
    """The API that a POST to this path calls, under any prefix. None for any other operation."""
    path = target.partition("?")[0]
    for agent in agents:
        if fnmatchcase(path, agent.path):
            return AgentApi(agent)
    return _model_api(path)


@lru_cache(256)
def _model_api(path: str) -> Api | None:
    return next((api for api in MODEL_APIS.values() if api.paths.search(path)), None)
