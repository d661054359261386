"""The list of model APIs, and which of them a request's path calls."""

import re
from collections.abc import Iterable
from fnmatch import fnmatchcase
from functools import lru_cache

from splitvane.plan import Agent
from splitvane.protocols.agent import AgentApi
from splitvane.protocols.api import Api, ModelApi
from splitvane.protocols.chat import CHAT
from splitvane.protocols.converse import CONVERSE
from splitvane.protocols.gemini import GEMINI
from splitvane.protocols.messages import MESSAGES
from splitvane.protocols.responses import RESPONSES

MODEL_APIS: dict[str, ModelApi] = {api.name: api for api in (CHAT, RESPONSES, MESSAGES, GEMINI, CONVERSE)}

# Calls that ask a model for an answer in a form that no adapter reads: legacy completions, batches, assistants and
# stored agents, and the native APIs of Ollama, Cohere, text-generation servers, DashScope, Bedrock and Vertex AI.
_UNREAD_CALLS = re.compile(
    r"(?:/completions?|/v1/complete|/batches|/threads(?:/[^/]+)?/runs|/interactions|/v1/conversations(?:/[^/]+)?"
    r"|/(?:api|v[12])/(?:chat|generate)|/generate_stream|-generation/generation|/invocations(?:-response-stream)?"
    r"|/model/.+/invoke(?:-with-[a-z-]+)?|/agentAliases/.+/text|/retrieveAndGenerate(?:Stream)?"
    r"|:(?:batchGenerateContent|generateAnswer|predict|rawPredict|streamRawPredict|serverStreamingPredict))/?$"
)


def api_for(target: str, agents: Iterable[Agent] = ()) -> Api | None:
    """The API that a POST to this path calls, under any prefix. None for any other operation."""
    path = target.partition("?")[0]
    for agent in agents:
        if fnmatchcase(path, agent.path):
            return AgentApi(agent)
    return _model_api(path)


def is_unread_call(target: str) -> bool:
    """Whether a POST for which `api_for` found nothing is model traffic all the same."""
    path = target.partition("?")[0]
    return bool(_UNREAD_CALLS.search(path)) and "embed" not in path


def api_that_stored(target: str) -> ModelApi | None:
    """The API of the stored reply that this path fetches, cancels or deletes."""
    path = target.partition("?")[0]
    return next((api for api in MODEL_APIS.values() if any(each.search(path) for each in api.stored_paths)), None)


@lru_cache(256)
def _model_api(path: str) -> Api | None:
    for api in MODEL_APIS.values():
        if any(each.search(path) for each in (*api.paths, *api.count_paths)):
            return api
    return None
