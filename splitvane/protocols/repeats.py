"""Sending a request again, for replay and shadow: whether that is safe, and its reply apart from the shared history.

The calls that an agent ran inside itself, and the sources that it names, are a part of its reply.
"""

from msgspec.structs import replace

from splitvane.protocols.agent import AgentApi
from splitvane.protocols.api import Api
from splitvane.protocols.request import can_act
from splitvane.transcript import Transcript


def can_repeat(api: Api, data: bytes) -> bool:
    """Whether this body would do nothing but answer. An agent must have opted in."""
    return api.agent.repeatable if isinstance(api, AgentApi) else not can_act(api, data)


def reply_only(transcript: Transcript, *, is_agent: bool) -> Transcript:
    """The reply and the prompt that gave it."""
    own = tuple(turn for turn in transcript.messages[-1:] if is_agent and turn.tool_calls)
    sources = transcript.sources if is_agent else ()
    return replace(transcript, messages=own, sources=sources, tools=(), caller_prompt=None)


def without_reply(transcript: Transcript, *, is_agent: bool) -> Transcript:
    """What every arm was given."""
    messages = transcript.messages
    while is_agent and messages and messages[-1].role != "user":
        messages = messages[:-1]
    sources = () if is_agent else transcript.sources
    return replace(transcript, answer="", refusal="", tool_calls=(), messages=messages, sources=sources)


def with_reply(served: Transcript, reply: Transcript, *, is_agent: bool) -> Transcript:
    """Put what `reply_only` kept back into its conversation."""
    given = without_reply(served, is_agent=is_agent)
    messages, sources = (*given.messages, *reply.messages), (*given.sources, *reply.sources)
    return replace(reply, messages=messages, sources=sources, tools=given.tools)
