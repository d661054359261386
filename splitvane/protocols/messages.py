"""Anthropic's Messages."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from splitvane.protocols.api import ModelApi, Reply
from splitvane.protocols.body import objects, opened
from splitvane.protocols.history import Declaration, add_result, as_object, declared, numbered, speaker, text_of
from splitvane.protocols.prompt import SYSTEM_ROLES, Piece, pieces_at, pieces_in_turns
from splitvane.protocols.values import Json, cost, decode, identifier, table, tables, text, tokens, written
from splitvane.transcript import HistoryItem, Message, Source, Tool, ToolCall

THINKING_BLOCKS = ("thinking", "redacted_thinking")
_CALLER_RUN_TOOLS = ("custom", "bash_", "text_editor_", "computer_", "browser_", "memory_", "wait_")
_ERROR_TYPES = {400: "invalid_request_error", 401: "authentication_error", 413: "request_too_large"}


def _call(block: Json, arguments: str = "") -> ToolCall:
    return ToolCall(text(block.get("name")), arguments or written(block.get("input", {})), text(block.get("id")))


class MessagesReply(Reply):
    def __init__(self) -> None:
        super().__init__()
        self._usage: Json = {}
        self._calls: list[tuple[Json, list[str]]] = []
        self._arguments_at: dict[int, list[str]] = {}

    def read_whole(self, document: Any) -> None:
        message = table(document)
        self.id, self.model = identifier(message.get("id")), identifier(message.get("model"))
        self.complete = type(message.get("content")) is list
        for block in tables(message.get("content")):
            self._read_block(block, None)
        self._read_ending(message, message.get("usage"))

    def read_event(self, name: bytes, data: bytes) -> None:
        event = table(decode(data))
        kind, index = event.get("type"), event.get("index")
        if kind == "content_block_delta":
            self.started = True
            delta = table(event.get("delta"))
            if "text" in delta:
                self.say(text(delta["text"]))
            elif self.keeps_text and type(index) is int and index in self._arguments_at:
                self._arguments_at[index].append(text(delta.get("partial_json")))
        elif kind == "content_block_start":
            self._read_block(table(event.get("content_block")), index)
        elif kind == "message_start":
            self.read_whole(event.get("message"))
            # Its count of output is a placeholder, which would make a broken stream look cheap.
            self.complete, self.output_tokens = False, None
        elif kind == "message_delta":
            self._read_ending(table(event.get("delta")), event.get("usage"))
        elif kind == "message_stop":
            self.complete = True
        elif kind == "error" or event.get("error"):
            self.failed = True

    def tool_calls(self) -> Sequence[ToolCall]:
        return [_call(block, "".join(pieces)) for block, pieces in self._calls]

    def _read_block(self, block: Json, index: Any) -> None:
        kind = block.get("type")
        if kind == "text":
            self.say(text(block.get("text")))
        elif kind == "tool_use":
            self._calls.append((block, []))
            if type(index) is int:
                self._arguments_at[index] = self._calls[-1][1]
        elif kind not in THINKING_BLOCKS:
            self.unseen = True

    def _read_ending(self, ending: Json, usage: Any) -> None:
        self.finish_reason = identifier(ending.get("stop_reason")) or self.finish_reason
        self.waiting = self.finish_reason in ("pause_turn", "compaction")
        # A stream's counts are running totals, and a later event leaves out or nulls those that stand.
        self._usage |= {name: count for name, count in table(usage).items() if count is not None}
        totals = self._usage
        self.cached_tokens = tokens(totals.get("cache_read_input_tokens"))
        self.cache_write_tokens = tokens(totals.get("cache_creation_input_tokens"))
        if (uncached := tokens(totals.get("input_tokens"))) is not None:
            self.input_tokens = uncached + (self.cached_tokens or 0) + (self.cache_write_tokens or 0)
        self.output_tokens = tokens(totals.get("output_tokens"))
        self.reasoning_tokens = tokens(table(totals.get("output_tokens_details")).get("thinking_tokens"))
        self.cost_usd = cost(totals.get("cost"))


class Messages(ModelApi):
    name = "messages"
    # Other APIs have paths such as /threads/ID/messages.
    paths = re.compile(r"(?:^|/v1)/messages/?$")
    usual_path = "/v1/messages"
    key_header = "X-Api-Key"
    client_headers = {"anthropic-version": "2023-06-01"}
    required_fields = {"max_tokens": 4096}
    repairs = True

    def accepts(self, body: Json) -> bool:
        return "messages" in body and type(opened(body, "system")) in (str, list, type(None))

    def prompt(self, body: Json, *, leading: bool) -> list[Piece]:
        system = pieces_at(body, "system")
        return system if leading else system + pieces_in_turns(body, "messages", leading=False)

    def add_prompt(self, body: Json, text: str) -> None:
        blocks = opened(body, "system")
        body["system"] = [*blocks, {"type": "text", "text": text}] if blocks else text

    def declarations(self, body: Json) -> Iterator[Declaration]:
        return (Declaration(tool, ("input_schema",)) for tool in objects(body, "tools") if "name" in tool)

    def can_act(self, document: Json) -> bool:
        kinds = (text(tool.get("type")) or "custom" for tool in tables(document.get("tools")))
        return any(map(document.get, ("mcp_servers", "container", "thread"))) or not all(
            kind.startswith(_CALLER_RUN_TOOLS) for kind in kinds
        )

    def read_item(self, message: Any) -> HistoryItem:
        item = HistoryItem()
        if type(message) is not dict or message.get("role") in SYSTEM_ROLES:
            return item
        role, content = speaker(message.get("role")), message.get("content")
        for block in tables(content):
            if block.get("type") == "tool_result":
                result = _without_sources(block.get("content"), item)
                add_result(item, block.get("tool_use_id"), result, failed=block.get("is_error") is True)
            elif block.get("type") == "tool_use" and role == "assistant":
                item.calls.append(_call(block))
        item.text = text_of(_without_sources(content, item), item)
        item.role = role if role == "assistant" or item.text or not item.results else None
        return item

    def write_messages(self, messages: Sequence[Message]) -> list[Json]:
        turns: list[Json] = []
        for message, calls in numbered(messages):
            if not calls:
                turns.append({"role": speaker(message.role), "content": message.text})
                continue
            blocks: list[Json] = [{"type": "text", "text": message.text}] if message.text else []
            results = []
            for key, call in calls.items():
                arguments = as_object(call.arguments, "input")
                blocks.append({"type": "tool_use", "id": key, "name": call.name, "input": arguments})
                results.append({"type": "tool_result", "tool_use_id": key, "content": call.result})
            turns += [{"role": "assistant", "content": blocks}, {"role": "user", "content": results}]
        return turns

    def write_tool(self, tool: Tool) -> Json:
        return declared(tool, "input_schema")

    def repair(self, body: Json, refusal: bytes) -> bool:
        """Anthropic binds a thinking block to the prompt that it was written under, which an arm may have changed."""
        return b"bound to a different conversation" in refusal and _drop_thinking(body)

    def reply(self) -> Reply:
        return MessagesReply()

    def error(self, status: int, code: str, message: str) -> Json:
        return {"type": "error", "error": {"type": _ERROR_TYPES.get(status, "api_error"), "message": message}}


def _without_sources(content: Any, item: HistoryItem) -> Any:
    """Moves text documents and search results out of a list of blocks, and into the item's sources."""
    if type(content) is not list:
        return content
    rest = []
    for block in tables(content):
        source = table(block.get("source"))
        if block.get("type") == "search_result" or source.get("type") in ("text", "content"):
            found = block.get("content") or source.get("data") or source.get("content")
            item.sources.append(Source(text_of(found, item), text(block.get("title"))))
        else:
            rest.append(block)
    return rest


def _drop_thinking(body: Json) -> bool:
    """Take every thinking block out of a request, and say whether it had any."""
    turns, found = opened(body, "messages"), False
    for position in reversed(range(len(turns))) if type(turns) is list else ():
        turn = opened(turns, position)
        blocks = opened(turn, "content") if type(turn) is dict else None
        if type(blocks) is not list:
            continue
        every = [opened(blocks, index) for index in range(len(blocks))]
        kept = [block for block in every if opened(table(block), "type") not in THINKING_BLOCKS]
        if len(kept) < len(every):
            found, turn["content"] = True, kept
            if not kept:
                del turns[position]
    return found


MESSAGES = Messages()
