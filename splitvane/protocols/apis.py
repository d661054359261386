"""Picks the adapter for a request's path."""

from collections.abc import Iterable
from fnmatch import fnmatchcase

from splitvane.plan import Agent
from splitvane.protocols.agent import AgentApi
from splitvane.protocols.api import Api
from splitvane.protocols.chat import CHAT
from splitvane.protocols.messages import MESSAGES
from splitvane.protocols.responses import RESPONSES


def api_for(path: str, agents: Iterable[Agent] = ()) -> Api | None:
    """The API that a POST to this path calls, under any prefix. None for any other operation."""
    path = path.partition("?")[0]
    for agent in agents:
        if fnmatchcase(path, agent.path):
            return AgentApi(agent)
    path = path.rstrip("/")
    if path.endswith("/chat/completions"):
        return CHAT
    if path.endswith("/responses"):
        return RESPONSES
    # Other APIs have paths such as /threads/ID/messages.
    if path.endswith("/v1/messages") or path == "/messages":
        return MESSAGES
    return None
