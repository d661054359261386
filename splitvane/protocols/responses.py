"""OpenAI's Responses."""

from collections.abc import Sequence
from typing import Any

from splitvane.protocols.api import Api, Reply
from splitvane.protocols.body import opened
from splitvane.protocols.history import History
from splitvane.protocols.prompt import SYSTEM_ROLES, Piece, pieces_at, pieces_in_turns
from splitvane.protocols.values import Json, cost, decode, identifier, table, tables, text, tokens, written
from splitvane.transcript import ToolCall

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
_LAST_EVENTS = ("response.completed", "response.incomplete", "response.failed", "response.done")


def _call(item: Json) -> ToolCall:
    name = text(item.get("name")) or item["type"].removesuffix("_call")
    return ToolCall(name, written(item.get(_CALLS[item["type"]])), text(item.get("call_id") or item.get("id")))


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


class Responses(Api):
    name = "responses"

    def accepts(self, body: Json) -> bool:
        return type(opened(body, "instructions")) in (str, list, type(None))

    def prompt(self, body: Json, *, leading: bool) -> list[Piece]:
        instructions = pieces_at(body, "instructions")
        # Where the server holds the earlier turns, this turn's first items stand in the middle of the conversation.
        if leading and (opened(body, "previous_response_id") or opened(body, "conversation")):
            return instructions
        return instructions + pieces_in_turns(body, "input", leading=leading)

    def add_prompt(self, body: Json, text: str) -> None:
        body["instructions"] = text

    def history(self, document: Json) -> History:
        history = History()
        held = document.get("previous_response_id") or document.get("conversation")
        history.continues = identifier(table(held).get("id", held))
        if type(document.get("input")) is str:
            history.add("user", document["input"])
        declared = tables(document.get("tools"))
        for item in tables(document.get("input")):
            kind, role = text(item.get("type")), item.get("role")
            if role in SYSTEM_ROLES:
                declared += tables(item.get("tools"))
            elif role:
                history.add("assistant" if role == "assistant" else "user", history.text_of(item.get("content")))
            elif kind in _CALLS:
                history.add_call(_call(item))
            elif kind.endswith("_call_output"):
                history.add_result(item.get("call_id"), item.get("output"))
                history.unseen |= kind == "computer_call_output"
            elif kind != "reasoning":
                history.unseen = True
        for tool in declared:
            for inner in tables(tool.get("tools")) or [tool]:
                history.add_tool({"name": inner.get("type")} | inner)
        return history

    def reply(self) -> Reply:
        return ResponsesReply()


RESPONSES = Responses()
