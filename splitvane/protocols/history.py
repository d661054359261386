"""What the adapters share for reading a conversation out of a request, and for writing one into it."""

from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple

from splitvane.protocols.body import opened
from splitvane.protocols.values import Json, decode, text, written
from splitvane.transcript import HistoryItem, Message, Tool, ToolCall, ToolResult

_TEXT_PARTS = ("text", "input_text", "output_text")
# The model wrote these itself, or they only adjust its tools. They hide nothing that an answer could rest on.
_IDLE_PARTS = ("thinking", "redacted_thinking", "reasoning", "refusal", "tool_use", "tool_result", "tool_reference")
_NO_ARGUMENTS = {"type": "object", "properties": {}}


class Declaration(NamedTuple):
    """The object in a request that declares one tool, and the path from there to the JSON Schema of its arguments."""

    fields: Json
    schema_path: tuple[str, ...] = ("parameters",)

    @property
    def name(self) -> str:
        return text(opened(self.fields, "name"))

    def tool(self) -> Tool:
        """For a request that is decoded whole. A built-in tool with no name is named after its type."""
        schema: Any = self.fields
        for key in self.schema_path:
            schema = schema.get(key) if type(schema) is dict else None
        name = self.name or text(self.fields.get("type"))
        return Tool(name, text(self.fields.get("description")), schema if type(schema) is dict else None)


def text_of(content: Any, item: HistoryItem) -> str:
    """The text of a string or a list of typed parts. A part that is not text marks the item as unseen."""
    if type(content) is str:
        return content
    if type(content) is not list or not all(type(part) is dict and "type" in part for part in content):
        return written(content) or ""
    said = []
    for part in content:
        if part["type"] in _TEXT_PARTS:
            said.append(text(part.get("text")))
        elif part["type"] not in _IDLE_PARTS:
            item.unseen = True
    return "\n".join(said)


def add_result(item: HistoryItem, call_id: Any, content: Any, *, failed: bool = False) -> None:
    item.results.append(ToolResult(text(call_id), text_of(content, item), failed))


def speaker(role: Any) -> Literal["user", "assistant"]:
    return "assistant" if role == "assistant" else "user"


def numbered(messages: Sequence[Message]) -> Iterator[tuple[Message, dict[str, ToolCall]]]:
    """Each turn to write, with its answered calls by fresh ids, since recorded ones may be empty or repeated."""
    for turn, message in enumerate(messages):
        calls = {f"call_{turn}_{n}": call for n, call in enumerate(message.tool_calls) if call.result is not None}
        if message.text or calls:
            yield message, calls


def as_object(value: str | None, key: str) -> Json:
    """Arguments or a result for an API that takes only objects. Any other value goes under `key`."""
    found = decode((value or "{}").encode())
    return found if type(found) is dict else {key: value if found is None else found}


def schema_of(tool: Tool) -> Json:
    return tool.parameters or _NO_ARGUMENTS


def declared(tool: Tool, schema_key: str = "parameters") -> Json:
    return {"name": tool.name, "description": tool.description, schema_key: schema_of(tool)}
