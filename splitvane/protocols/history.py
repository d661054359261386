"""Collects a request's conversation, and gives each tool result to the call that asked for it."""

from collections import deque
from dataclasses import dataclass, field
from typing import Any, Literal

from msgspec.structs import replace

from splitvane.protocols.values import Json, tables, text, written
from splitvane.transcript import Message, Source, Tool, ToolCall

Role = Literal["user", "assistant", "tool"]

_TEXT_PARTS = ("text", "input_text", "output_text")
# The model wrote these itself, or they only adjust its tools. They hide nothing that an answer could rest on.
_IDLE_PARTS = ("thinking", "redacted_thinking", "reasoning", "refusal", "tool_use", "tool_result", "tool_reference")


@dataclass(slots=True)
class _Turn:
    role: Role
    text: str
    calls: list[ToolCall] = field(default_factory=list)


class History:
    def __init__(self) -> None:
        self.tools: list[Tool] = []
        self.sources: list[Source] = []
        self.continues: str | None = None
        self.unseen = False
        self._turns: list[_Turn] = []
        self._unanswered: dict[str, deque[tuple[_Turn, int]]] = {}

    @property
    def messages(self) -> tuple[Message, ...]:
        return tuple(Message(turn.role, turn.text, tuple(turn.calls)) for turn in self._turns)

    def add(self, role: Role, said: str) -> None:
        self._turns.append(_Turn(role, said))

    def add_call(self, call: ToolCall) -> None:
        if not self._turns or self._turns[-1].role != "assistant":
            self.add("assistant", "")
        turn = self._turns[-1]
        # Some servers give every call the same id, or none. Within a turn, results then come in the calls' order.
        waiting = self._unanswered.get(call.id)
        if not waiting or waiting[-1][0] is not turn:
            waiting = self._unanswered[call.id] = deque()
        waiting.append((turn, len(turn.calls)))
        turn.calls.append(call)

    def add_result(self, call_id: Any, content: Any, *, failed: bool = False) -> None:
        result = self.text_of(content)
        if waiting := self._unanswered.get(text(call_id)):
            turn, index = waiting.popleft()
            turn.calls[index] = replace(turn.calls[index], result=result, failed=failed)
        else:
            self.add("tool", result)

    def add_tool(self, declared: Json, schema_key: str = "parameters") -> None:
        if name := text(declared.get("name")):
            schema = declared.get(schema_key)
            self.tools.append(Tool(name, text(declared.get("description")), schema if type(schema) is dict else None))

    def text_of(self, content: Any) -> str:
        """The text of a string or a list of parts. A part that is not text is noted as unseen."""
        if type(content) is not list or not all(type(part) is dict and "type" in part for part in content):
            return written(content) or ""
        said = []
        for part in tables(content):
            if part["type"] in _TEXT_PARTS:
                said.append(text(part.get("text")))
            elif part["type"] not in _IDLE_PARTS:
                self.unseen = True
        return "\n".join(said)
