"""OpenAI's Responses."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from splitvane.protocols.api import ModelApi, Reply
from splitvane.protocols.body import objects, opened
from splitvane.protocols.history import Declaration, add_result, declared, numbered, speaker, text_of
from splitvane.protocols.prompt import SYSTEM_ROLES, Piece, pieces_at, pieces_in_turns
from splitvane.protocols.values import Json, cost, decode, identifier, table, tables, text, tokens, written
from splitvane.transcript import HistoryItem, Message, Tool, ToolCall

# The items that ask the caller to act, each with the field that holds its arguments.
_CALLS = {
    "function_call": "arguments",
    "custom_tool_call": "input",
    "computer_call": "action",
    "local_shell_call": "action",
    "shell_call": "action",
    "apply_patch_call": "operation",
    "mcp_approval_request": "arguments",
}
_CALLER_TOOLS = (
    "function",
    "custom",
    "namespace",
    "computer",
    "computer_use_preview",
    "local_shell",
    "apply_patch",
)
_LAST_EVENTS = ("response.completed", "response.incomplete", "response.failed", "response.done")


def _call(item: Json) -> ToolCall:
    name = text(item.get("name")) or item["type"].removesuffix("_call")
    return ToolCall(name, written(item.get(_CALLS[item["type"]])), text(item.get("call_id") or item.get("id")))


def _declarations(holder: Json) -> Iterator[Declaration]:
    for tool in objects(holder, "tools"):
        yield from map(Declaration, list(objects(tool, "tools")) or [tool])  # A namespace holds several.


def _is_run_by_caller(tool: Json) -> bool:
    return (
        tool.get("type") in _CALLER_TOOLS
        or tool.get("execution") == "client"
        or table(tool.get("environment")).get("type") == "local"
    )


class ResponsesReply(Reply):
    def __init__(self) -> None:
        super().__init__()
        self._calls: list[ToolCall] = []

    def read_whole(self, document: Any) -> None:
        response = table(document)
        self._read_names(response)
        status = response.get("status")
        self.complete = "output" in response or status is not None
        self.failed |= bool(response.get("error")) or status in ("failed", "cancelled")
        self.waiting = status in ("queued", "in_progress")
        self.finish_reason = identifier(table(response.get("incomplete_details")).get("reason") or status)
        # Some servers leave the output out of the last event, and then the earlier events stand.
        if output := tables(response.get("output")):
            self.unsay()
            self._calls, self.refusal = [], ""
            for item in output:
                self._read_item(item, with_text=True)
        usage = table(response.get("usage"))
        details = table(usage.get("input_tokens_details"))
        self.input_tokens = tokens(usage.get("input_tokens"))
        self.cached_tokens = tokens(details.get("cached_tokens"))
        self.cache_write_tokens = tokens(details.get("cache_write_tokens"))
        self.output_tokens = tokens(usage.get("output_tokens"))
        self.reasoning_tokens = tokens(table(usage.get("output_tokens_details")).get("reasoning_tokens"))
        self.cost_usd = cost(usage.get("cost"))

    def read_event(self, name: bytes, data: bytes) -> None:
        event = table(decode(data))
        kind = text(event.get("type"))
        if kind.endswith(".delta"):
            self.started = True
            if kind == "response.output_text.delta":
                self.say(text(event.get("delta")))
        elif kind == "response.output_item.done":
            self._read_item(table(event.get("item")), with_text=not self.answer_chars)
        elif kind in _LAST_EVENTS:
            self.read_whole(event.get("response"))
            self.complete = True
            self.failed |= kind == "response.failed"
        elif kind == "error" or event.get("error"):
            self.failed = True
        elif "response" in event:
            self._read_names(table(event["response"]))

    def tool_calls(self) -> Sequence[ToolCall]:
        return self._calls

    def _read_names(self, response: Json) -> None:
        self.id = identifier(response.get("id")) or self.id
        self.model = identifier(response.get("model")) or self.model

    def _read_item(self, item: Json, *, with_text: bool) -> None:
        kind = text(item.get("type"))
        if kind == "message":
            for part in tables(item.get("content")):
                if with_text and part.get("type") == "output_text":
                    self.say(text(part.get("text")))
                self.refusal += text(part.get("refusal"))
        elif kind in _CALLS:
            self._calls.append(_call(item))
        elif kind != "reasoning":
            self.unseen = True
            # A hosted shell's call comes with its output, and so is not the caller's to run.
            if kind.endswith("_output"):
                self._calls = [call for call in self._calls if call.id != item.get("call_id")]


class Responses(ModelApi):
    name = "responses"
    paths = re.compile(r"(?:/deployments/(?P<model>[^/]+))?/responses/?$")
    usual_path = "/v1/responses"
    history_field = "input"

    def accepts(self, body: Json) -> bool:
        return type(opened(body, "instructions")) in (str, list, type(None))

    def prompt(self, body: Json, *, leading: bool) -> list[Piece]:
        instructions = pieces_at(body, "instructions")
        # Where the server holds the earlier turns, this turn's first items stand in the middle of the conversation.
        if leading and self.continues(body):
            return instructions
        return instructions + pieces_in_turns(body, "input", leading=leading)

    def add_prompt(self, body: Json, text: str) -> None:
        body["instructions"] = text

    def declarations(self, body: Json) -> Iterator[Declaration]:
        return _declarations(body)

    def continues(self, body: Json) -> str | None:
        held = opened(body, "previous_response_id") or opened(body, "conversation")
        return identifier(opened(held, "id") if type(held) is dict else held)

    def can_act(self, document: Json) -> bool:
        holders = [document, *tables(document.get("input"))]
        return any(map(document.get, ("previous_response_id", "conversation", "background", "prompt"))) or not all(
            _is_run_by_caller(tool) for holder in holders for tool in tables(holder.get("tools"))
        )

    def items(self, body: Json) -> list[Any]:
        given = opened(body, "input")
        return [{"role": "user", "content": given}] if type(given) is str else super().items(body)

    def read_item(self, given: Any) -> HistoryItem:
        item, given = HistoryItem(), table(given)
        kind, role = text(given.get("type")), given.get("role")
        if role in SYSTEM_ROLES:
            item.tools = [declaration.tool() for declaration in _declarations(given)]
        elif role:
            item.role, item.text = speaker(role), text_of(given.get("content"), item)
        elif kind in _CALLS:
            item.calls.append(_call(given))
        elif kind.endswith("_call_output"):
            add_result(item, given.get("call_id"), given.get("output"))
            item.unseen |= kind == "computer_call_output"
        elif kind != "reasoning":
            item.unseen = True
        return item

    def write_messages(self, messages: Sequence[Message]) -> list[Json]:
        items: list[Json] = []
        for message, calls in numbered(messages):
            if message.text:
                items.append({"role": speaker(message.role), "content": message.text})
            items += (
                {"type": "function_call", "call_id": key, "name": call.name, "arguments": call.arguments or "{}"}
                for key, call in calls.items()
            )
            items += (
                {"type": "function_call_output", "call_id": key, "output": call.result} for key, call in calls.items()
            )
        return items

    def write_tool(self, tool: Tool) -> Json:
        # Unlike Chat Completions, Responses takes a schema as strict unless it is told otherwise.
        return declared(tool) | {"type": "function", "strict": False}

    def reply(self) -> Reply:
        return ResponsesReply()


RESPONSES = Responses()
