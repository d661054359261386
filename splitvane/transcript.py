"""The neutral transcript: one exchange as scorers and people read it, whichever API carried it."""

import sys
import threading
from collections import deque
from collections.abc import Iterable
from typing import Any, Literal

import msgspec

if sys.version_info >= (3, 14):
    from compression import zstd as zstd
else:
    from backports import zstd as zstd


# Finish reasons, in the words of every API that has its own.
CUT_SHORT = frozenset(
    {"length", "model_length", "max_tokens", "MAX_TOKENS", "max_output_tokens", "model_context_window_exceeded"}
    | {"incomplete", "max_messages", "reasoning_deadline_exceeded", "server_timeout", "OTHER", "LANGUAGE"}
)
FILTERED = frozenset(
    {"refusal", "content_filter", "content_filtered", "guardrail_intervened", "sensitive"}
    | {"SAFETY", "RECITATION", "BLOCKLIST", "PROHIBITED_CONTENT", "SPII", "MODEL_ARMOR", "ESCALATION"}
    | {"IMAGE_SAFETY", "IMAGE_PROHIBITED_CONTENT", "IMAGE_RECITATION"}
)


class ToolCall(msgspec.Struct, frozen=True, omit_defaults=True):
    name: str
    arguments: str | None = None
    """As the model wrote them: usually JSON, but not always."""
    id: str = ""
    result: str | None = None
    """None while the call is pending."""
    failed: bool = False
    """The protocol marked the result as an error."""


class Message(msgspec.Struct, frozen=True, omit_defaults=True):
    """One turn. A tool's result is held by the call that asked for it; `tool` is a result whose call is not seen."""

    role: Literal["user", "assistant", "tool"]
    text: str = ""
    tool_calls: tuple[ToolCall, ...] = ()


class Tool(msgspec.Struct, frozen=True, omit_defaults=True):
    name: str
    description: str = ""
    parameters: dict[str, Any] | None = None
    """A JSON Schema."""


class Source(msgspec.Struct, frozen=True, omit_defaults=True):
    """Retrieved text or recalled memory."""

    text: str
    id: str = ""


class Transcript(msgspec.Struct, frozen=True, omit_defaults=True):
    answer: str = ""
    messages: tuple[Message, ...] = ()
    """All that came before the answer, without system messages. Calls that the agent ran inside itself come last."""
    prompt: str = ""
    """The system prompt as served, so it reveals the arm."""
    caller_prompt: str | None = None
    """The system prompt as the caller sent it, where an arm changed it."""
    tool_calls: tuple[ToolCall, ...] = ()
    """Calls in the reply that the caller has yet to run."""
    tools: tuple[Tool, ...] = ()
    sources: tuple[Source, ...] = ()
    refusal: str = ""
    finish_reason: str | None = None
    continues: str | None = None
    """The provider's id of the reply or conversation that holds history which `messages` lacks."""
    unseen: bool = False
    """The model read something that is not here: an image, a file, or the result of a tool that its server ran."""
    cut: bool = False
    """Part of the request or reply was too large to keep."""
    resent: bool | None = None
    """The user had just had an answer to this same request. Only the hub can tell, and only for the signals scorer."""
    tool_changes: tuple[Tool, ...] = ()
    """Each description and schema that an arm put in place of the caller's, which `tools` holds."""
    error: str = ""
    """Why the call failed, in the words of the provider or the proxy. It is short, and holds no credentials."""

    @property
    def served_tools(self) -> tuple[Tool, ...]:
        """The tools as the model read them."""
        served = self.tools
        for new in self.tool_changes:
            served = tuple(
                Tool(old.name, new.description or old.description, new.parameters or old.parameters)
                if old.name == new.name
                else old
                for old in served
            )
        return served

    @property
    def calls_made(self) -> tuple[ToolCall, ...]:
        return tuple(call for message in self.messages for call in message.tool_calls)

    @property
    def question(self) -> str:
        return next((message.text for message in reversed(self.messages) if message.role == "user"), "")


class ToolResult(msgspec.Struct, frozen=True, omit_defaults=True):
    call_id: str
    text: str
    failed: bool = False


class HistoryItem(msgspec.Struct, omit_defaults=True):
    """One element of a request's conversation, read without its neighbours. `join_history` puts them together."""

    role: Literal["user", "assistant"] | None = None
    """None where it starts no turn: a system message, tool results, or a call of the assistant's current turn."""
    text: str = ""
    calls: list[ToolCall] = []
    results: list[ToolResult] = []
    sources: list[Source] = []
    tools: list[Tool] = []
    unseen: bool = False
    prompt: str = ""
    """Only in the stored part that holds the system prompt, as is the next."""
    caller_prompt: str | None = None


def join_history(items: Iterable[HistoryItem]) -> Transcript:
    """The conversation, with each tool result given to the call that asked for it."""
    turns: list[tuple[Literal["user", "assistant", "tool"], str, list[ToolCall]]] = []
    unanswered: dict[str, deque[tuple[list[ToolCall], int]]] = {}
    sources: list[Source] = []
    tools: list[Tool] = []
    unseen = False
    for item in items:
        for result in item.results:
            if waiting := unanswered.get(result.call_id):
                calls, index = waiting.popleft()
                calls[index] = msgspec.structs.replace(calls[index], result=result.text, failed=result.failed)
            else:
                turns.append(("tool", result.text, []))
        if item.role or (item.calls and not (turns and turns[-1][0] == "assistant")):
            turns.append((item.role or "assistant", item.text, []))
        for call in item.calls:
            calls = turns[-1][2]
            # Some servers give every call the same id, or none. Within a turn, results then come in the calls' order.
            waiting = unanswered.get(call.id)
            if not waiting or waiting[-1][0] is not calls:
                waiting = unanswered[call.id] = deque()
            waiting.append((calls, len(calls)))
            calls.append(call)
        sources += item.sources
        tools += item.tools
        unseen |= item.unseen
    messages = tuple([Message(role, text, tuple(calls)) for role, text, calls in turns])
    return Transcript(messages=messages, tools=tuple(tools), sources=tuple(sources), unseen=unseen)


class Part(msgspec.Struct, array_like=True, gc=False):
    """A packed `HistoryItem`, or a group of them."""

    key: int
    body: bytes
    members: list[int] = []


class SplitTranscript(msgspec.Struct, array_like=True, gc=False):
    """A transcript as a worker sends it, with the keys of its prompts, tools, messages and answer."""

    body: bytes
    """A packed `Transcript` that lacks the parts."""
    part_keys: list[int] = []
    part_bytes: int = 0
    """Uncompressed."""
    new_parts: list[Part] = []
    losses_seen: int | None = None
    """Where it relies on parts that were sent before: how often the worker had lost some by then."""


ANSWER_NEXT = 0
"""Among a transcript's part keys, it says that the last part is the answer."""

_ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
_decode_split = msgspec.msgpack.Decoder(SplitTranscript).decode


def read_split(packed: bytes) -> SplitTranscript:
    """Any packed text. One that is whole, or too damaged to tell, has no parts."""
    try:
        return SplitTranscript(packed) if packed[:4] == _ZSTD_MAGIC else _decode_split(packed)
    except msgspec.DecodeError:
        return SplitTranscript(packed)


def join_parts(own: Transcript, parts: Iterable[HistoryItem | None]) -> Transcript:
    """The whole of a split transcript. None is a part that has been lost."""
    listed = list(parts)
    found = list(filter(None, listed))
    history, is_whole = join_history(found), len(found) == len(listed)
    prompts = found[0] if found else HistoryItem()
    return msgspec.structs.replace(
        own,
        messages=(*history.messages, *own.messages),
        prompt=prompts.prompt,
        caller_prompt=prompts.caller_prompt,
        tools=history.tools,
        sources=(*history.sources, *own.sources),
        unseen=own.unseen or history.unseen or not is_whole,
        cut=own.cut or not is_whole,
    )


UNREADABLE = (zstd.ZstdError, msgspec.DecodeError, UnicodeDecodeError)
"""What unpacking and decoding a damaged text may raise."""


class _PerThread(threading.local):
    """Making a compressor costs as much as using it on a short text."""

    def __init__(self) -> None:
        self.compress = zstd.ZstdCompressor(1).compress


_PER_THREAD = _PerThread()


def compress(data: bytes) -> bytes:
    return _PER_THREAD.compress(data, zstd.ZstdCompressor.FLUSH_FRAME)


def pack(text: object) -> bytes:
    """Free text as it is journalled and stored: compressed JSON."""
    return compress(msgspec.json.encode(text))


def unpacked_bytes(header: bytes) -> int:
    """From the first 18 bytes of a packed text."""
    return zstd.get_frame_info(header).decompressed_size or 0


def unpack(packed: bytes) -> bytes:
    """The JSON that `pack` compressed."""
    return zstd.decompress(packed)
