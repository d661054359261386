"""OpenAI's Chat Completions, and the many servers that copy it."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Literal

import msgspec
from msgspec.structs import replace

from splitvane.protocols.api import ModelApi
from splitvane.protocols.body import objects, opened
from splitvane.protocols.history import Declaration, add_result, declared, numbered, speaker, text_of
from splitvane.protocols.prompt import SYSTEM_ROLES, PromptPiece, joined, pieces_in_turns
from splitvane.protocols.reply import Reply
from splitvane.protocols.sse import SseEvent
from splitvane.protocols.values import UNREADABLE, Json, decode, identifier, table, tables, text, written
from splitvane.transcript import HistoryItem, Message, Tool, ToolCall, Transcript, join_history

_FAILURES = ("error", "abort", "insufficient_system_resource", "network_error", "malformed_function_call")
_REASONING = ("reasoning", "reasoning_content", "reasoning_details", "audio")
_SERVER_TOOL_FIELDS = ("web_search_options", "search_parameters", "plugins", "mcp_servers", "tool_ids", "agent_id")
_STORED_CONVERSATION_FIELDS = ("conversation_id", "chat_id", "chatId", "thread_id")


def _calls(message: Json) -> Iterator[tuple[Any, ToolCall]]:
    """The calls, or pieces of calls, in a message or a delta, each with its index."""
    for call in tables(message.get("tool_calls")):
        inner = table(call.get("custom" if call.get("type") == "custom" else "function") or call.get("custom"))
        arguments = written(inner.get("arguments", inner.get("input")))
        yield call.get("index"), ToolCall(text(inner.get("name")), arguments, text(call.get("id")))
    # Snowflake fills this field with empty strings when there is no call.
    if any((legacy := table(message.get("function_call"))).values()):
        yield None, ToolCall(text(legacy.get("name")), written(legacy.get("arguments")))


class _TextDelta(msgspec.Struct, gc=False):
    content: str | None = None
    refusal: None = None
    tool_calls: None = None
    function_call: None = None
    audio: None = None
    annotations: None = None
    executed_tools: None = None


class _TextChoice(msgspec.Struct, gc=False):
    delta: _TextDelta
    index: Literal[0] = 0
    finish_reason: None = None


class _TextChunk(msgspec.Struct, gc=False):
    """Nearly every chunk of a stream: more text, and nothing else that is read. Any other chunk fails to decode."""

    choices: tuple[_TextChoice]
    usage: None = None
    error: None = None
    citations: None = None
    x_groq: None = None


_decode_text_chunk = msgspec.json.Decoder(_TextChunk).decode


@dataclass(slots=True)
class _GrowingCall:
    id: str
    name: str = ""
    arguments: list[str] = field(default_factory=list)


class ChatReply(Reply):
    """Of several choices, the first is read."""

    def __init__(self) -> None:
        super().__init__()
        self._calls: list[_GrowingCall] = []
        self._at_index: dict[int | None, _GrowingCall] = {}

    def read_whole(self, document: Any) -> None:
        if type(document) is dict:
            self.complete = self._read(document, "message")

    def read_events(self, events: Sequence[SseEvent]) -> None:
        said = []
        if self.started and not self._calls:
            with suppress(*UNREADABLE):
                for name, data in events:
                    if name == b"error":
                        break
                    said.append(_decode_text_chunk(data).choices[0].delta.content or "")
            self.say("".join(said))
        super().read_events(events[len(said) :])

    def read_event(self, name: bytes, data: bytes) -> None:
        if data.startswith(b"[DONE]"):
            self.complete = True
        elif type(chunk := decode(data)) is dict:
            self._read(chunk, "delta")

    def calls(self) -> Sequence[ToolCall]:
        return [
            ToolCall(call.name, "".join(call.arguments) if call.arguments else None, call.id) for call in self._calls
        ]

    def _read(self, chunk: Json, key: str) -> bool:
        """Say whether it has any choice."""
        if not (self.id and self.model):
            self.id = self.id or identifier(chunk.get("id"))
            self.model = self.model or identifier(chunk.get("model"))
        if chunk.get("error"):
            self.failed = True
        if chunk.get("citations"):
            self.unseen = True
        usage = chunk.get("usage")
        if "x_groq" in chunk:
            self.usage.provider, usage = "groq", usage or table(chunk["x_groq"]).get("usage")
        if usage and type(usage) is dict:
            self.usage.read_openai(usage, "prompt", "completion")
        if "service_tier" in chunk:
            self.usage.term("service_tier", chunk["service_tier"])
        for choice in (choices := tables(chunk.get("choices"))):
            if not choice.get("index"):
                self._read_message(table(choice.get(key)), whole=key == "message")
                if reason := choice.get("finish_reason"):
                    self.finish_reason = identifier(reason)
                    self.complete = True
                    self.failed |= reason in _FAILURES
                break
        return bool(choices)

    def _read_message(self, message: Json, *, whole: bool) -> None:
        if content := message.get("content"):
            self.started = True
            self._read_content(content, whole=whole)
        if audio := message.get("audio"):
            self.say(text(table(audio).get("transcript")))
        if refusal := message.get("refusal"):
            self.refusal += text(refusal)
        if message.get("tool_calls") or message.get("function_call"):
            for index, piece in _calls(message):
                self._grow(index if type(index) is int else None, piece, whole=whole)
        if message.get("annotations") or message.get("executed_tools"):
            self.unseen = True
        if not self.started:
            self.started = bool(self.refusal or self._calls or any(map(message.get, _REASONING)))

    def _read_content(self, content: Any, *, whole: bool) -> None:
        if type(content) is str:
            self.say(content)
            return
        for part in tables(content):
            if part.get("type") in ("text", "output_text", None):
                self.say(text(part.get("text")))
            if whole:
                self.end_block()

    def _grow(self, index: int | None, piece: ToolCall, *, whole: bool) -> None:
        call = self._at_index.get(index)
        if whole or call is None or _starts_another(call, piece):
            if not (piece.id or piece.name or piece.arguments):
                return
            self._calls.append(call := _GrowingCall(piece.id))
        self._at_index[index] = self._at_index[None] = call
        call.id, call.name = call.id or piece.id, call.name or piece.name
        if piece.arguments is not None and (self.keeps_text or not call.arguments):
            call.arguments.append(piece.arguments)


def _starts_another(call: _GrowingCall, piece: ToolCall) -> bool:
    """Whether a piece is a new call, though its index is that of `call`. Some servers give all calls one index."""
    if not (piece.name and call.name):
        return False
    if piece.id and call.id:
        return piece.id != call.id
    if piece.name != call.name:
        return True
    return (piece.arguments or "").startswith("{") and type(decode("".join(call.arguments).encode())) is dict


class Chat(ModelApi):
    name = "chat"
    paths = (re.compile(r"(?:/deployments/(?P<model>[^/]+))?/chat/completions/?$"),)
    usual_path = "/v1/chat/completions"
    tool_fields = ("tools", "functions")

    def accepts(self, body: Json) -> bool:
        return type(opened(body, "messages")) is list

    def prompt(self, body: Json, *, leading: bool) -> list[PromptPiece]:
        return pieces_in_turns(body, "messages", leading=leading)

    def add_prompt(self, body: Json, text: str) -> None:
        first = table(opened(body["messages"], 0)) if body["messages"] else {}
        if opened(first, "role") in SYSTEM_ROLES and not opened(first, "content"):
            first["content"] = text
        else:
            body["messages"].insert(0, {"role": "system", "content": text})

    def declarations(self, body: Json) -> Iterator[Declaration]:
        for tool in (*objects(body, "tools"), *objects(body, "functions")):
            found = Declaration(table(opened(tool, "function") or opened(tool, "custom")) or tool)
            if found.name:
                yield found

    def can_act(self, document: Json) -> bool:
        return (
            any(document.get(key) not in (None, "", []) for key in _SERVER_TOOL_FIELDS + _STORED_CONVERSATION_FIELDS)
            or any(tool.get("type") not in (None, "function", "custom") for tool in tables(document.get("tools")))
            or "compound" in text(document.get("model"))  # Groq's models with tools of their own.
        )

    def read_item(self, message: Any) -> HistoryItem:
        item, role = HistoryItem(), message.get("role") if type(message) is dict else "system"
        if role in ("tool", "function"):
            add_result(item, message.get("tool_call_id"), message.get("content"))
        elif role not in SYSTEM_ROLES:
            item.role, item.text = speaker(role), text_of(message.get("content"), item)
            if role == "assistant":
                item.calls = [call for _, call in _calls(message)]
        return item

    def write_messages(self, messages: Sequence[Message]) -> list[Json]:
        turns: list[Json] = []
        for message, calls in numbered(messages):
            turns.append({"role": speaker(message.role), "content": message.text or None})
            for key, call in calls.items():
                asked = {"name": call.name, "arguments": call.arguments or "{}"}
                turns[-1].setdefault("tool_calls", []).append({"id": key, "type": "function", "function": asked})
            turns += ({"role": "tool", "tool_call_id": key, "content": call.result} for key, call in calls.items())
        return turns

    def write_tool(self, tool: Tool) -> Json:
        return {"type": "function", "function": declared(tool)}

    def reply(self) -> Reply:
        return ChatReply()


CHAT = Chat()


def transcript_of(messages: Sequence[Any], answer: str, tools: Sequence[Any] = ()) -> Transcript:
    """The transcript of a conversation that is written as Chat Completions `messages` and `tools`."""
    document = {"messages": list(messages), "tools": list(tools)}
    return replace(
        join_history(CHAT.history(document)), answer=answer, prompt=joined(CHAT.prompt(document, leading=False))
    )
