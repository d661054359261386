"""OpenAI's Responses."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from splitvane.protocols.api import ModelApi
from splitvane.protocols.body import lookup, objects, opened
from splitvane.protocols.history import Declaration, add_result, declared, numbered, speaker, text_of
from splitvane.protocols.prompt import SYSTEM_ROLES, PromptPiece, pieces_at, pieces_in_turns
from splitvane.protocols.reply import Reply
from splitvane.protocols.values import Json, decode, identifier, table, tables, text, written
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
    "tool_search_call": "arguments",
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
# Calls that the server runs and bills by number, under the names that genai-prices gives them.
_BILLED_CALLS = {
    "web_search_call": "web_searches",
    "file_search_call": "storage_searches",
    "code_interpreter_call": "code_executions",
    "image_generation_call": "image_generations",
}
# Where the path of a call to a model server usually begins. Under any other prefix, the body must show what it is.
_USUAL_PREFIX = re.compile(r"(?:^|/v1|/openai|/deployments/[^/]+)/responses")
_REQUEST_FIELDS = ("input", "previous_response_id", "conversation", "prompt")
_LAST_EVENTS = ("response.completed", "response.incomplete", "response.failed", "response.done")


def _call(item: Json) -> ToolCall:
    name = text(item.get("name")) or item["type"].removesuffix("_call")
    arguments = item.get(_CALLS[item["type"]]) or item.get("actions", item.get(_CALLS[item["type"]]))
    return ToolCall(name, written(arguments), text(item.get("call_id") or item.get("id")))


def _is_call(item: Json) -> bool:
    """Whether the caller is to run it. Either side may run a tool search, and the server does unless it says so."""
    kind = text(item.get("type"))
    return kind in _CALLS and (kind != "tool_search_call" or item.get("execution") == "client")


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
        self._done: list[Json] = []
        """The items that a stream has completed."""

    def read_whole(self, document: Any) -> None:
        response = table(document)
        self._read_names(response)
        status = response.get("status")
        self.complete = "output" in response or status is not None
        self.failed |= bool(response.get("error")) or status in ("failed", "cancelled")
        self.finish_reason = identifier(table(response.get("incomplete_details")).get("reason") or status)
        self.waiting = self.finish_reason in ("queued", "in_progress", "steered")
        # Some servers leave the output out of the last event, and then the earlier events stand.
        self._read_output(tables(response.get("output")) or self._done)
        self.usage.read_openai(table(response.get("usage")), "input", "output")
        self.usage.term("service_tier", response.get("service_tier"))
        searches = table(table(response.get("tool_usage")).get("web_search"))
        if "num_requests" in searches:
            self.usage.extras.pop("web_searches", None)
            self.usage.extra("web_searches", searches["num_requests"])

    def read_event(self, name: bytes, data: bytes) -> None:
        event = table(decode(data))
        kind = text(event.get("type"))
        if kind.endswith(".delta"):
            self.started = True
            if kind == "response.output_text.delta":
                self.say(text(event.get("delta")))
        elif kind == "response.output_item.done":
            self.end_passage()
            if self.keeps_text or _is_call(table(event.get("item"))):
                self._done.append(table(event.get("item")))
        elif kind in _LAST_EVENTS:
            self.read_whole(event.get("response"))
            self.complete = True
            self.failed |= kind == "response.failed"
        elif kind == "error" or event.get("error"):
            self.failed = True
        elif "response" in event:
            self._read_names(table(event["response"]))

    def calls(self) -> Sequence[ToolCall]:
        return self._calls if self.complete else [_call(item) for item in self._done if _is_call(item)]

    def _read_names(self, response: Json) -> None:
        self.id = identifier(response.get("id")) or self.id
        self.model = identifier(response.get("model")) or self.model

    def _read_output(self, items: list[Json]) -> None:
        self._calls, self.refusal = [], ""
        self.usage.extras.clear()
        messages = []
        for item in items:
            kind = text(item.get("type"))
            if kind == "message":
                messages.append(item)
            elif _is_call(item):
                self._calls.append(_call(item))
            elif kind != "reasoning":
                self.unseen = True
                # A hosted shell's call comes with its output, and so is not the caller's to run.
                if kind.endswith("_output"):
                    self._calls = [call for call in self._calls if call.id != item.get("call_id")]
                # Opening a page that a search found is not another search.
                elif kind in _BILLED_CALLS and table(item.get("action")).get("type") in ("search", None):
                    self.usage.add(_BILLED_CALLS[kind])
        # Commentary tells the user what the model is about to do, and is no part of its answer.
        answers = [message for message in messages if message.get("phase") != "commentary"]
        self.waiting |= bool(messages and not answers and self.finish_reason == "completed")
        if any(message.get("content") for message in messages):
            self.unsay()
        for message in answers or messages:
            self.end_passage()
            for part in tables(message.get("content")):
                self.say(text(part.get("text")) if part.get("type") == "output_text" else "")
                self.end_block()
                self.refusal += text(part.get("refusal"))


class Responses(ModelApi):
    name = "responses"
    paths = (re.compile(r"(?:/deployments/(?P<model>[^/]+))?/responses/?$"),)
    count_paths = (re.compile(r"/responses/input_tokens$"),)
    stored_paths = (re.compile(r"(?:/v1/responses/(?!compact$)|/responses/resp_)[^/]+(?:/cancel|/input_items)?$"),)
    usual_path = "/v1/responses"
    history_field = "input"

    def accepts(self, body: Json) -> bool:
        has_request = any(field in body for field in (*_REQUEST_FIELDS, "model"))
        return has_request and type(opened(body, "instructions")) in (str, list, type(None))

    def expects(self, body: Json, path: str) -> bool:
        if "model" in body and any(field in body for field in _REQUEST_FIELDS):
            return True
        return not path or bool(_USUAL_PREFIX.search(path))

    def warms_cache(self, body: Json) -> bool:
        return lookup(body, ("prompt_cache_options", "prewarm")) is True or opened(body, "generate") is False

    def price_terms(self, body: Json) -> dict[str, str]:
        window = text(lookup(body, ("background_options", "completion_window")))
        return {"completion_window": window[:64]} if window not in ("", "soonest") else {}

    def prompt(self, body: Json, *, leading: bool) -> list[PromptPiece]:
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
        elif _is_call(given):
            item.calls.append(_call(given))
        elif kind.endswith("_call_output"):
            add_result(item, given.get("call_id"), given.get("output"))
            item.unseen |= kind == "computer_call_output"
        elif kind == "tool_search_output":
            item.tools = [declaration.tool() for declaration in _declarations(given)]
            if given.get("execution") == "client":
                add_result(item, given.get("call_id"), ", ".join(tool.name for tool in item.tools))
        elif kind not in ("reasoning", "tool_search_call"):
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
