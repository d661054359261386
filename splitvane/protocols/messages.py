"""Anthropic's Messages."""

from collections.abc import Sequence
from typing import Any

from splitvane.protocols.api import Api, Reply
from splitvane.protocols.body import opened
from splitvane.protocols.history import History
from splitvane.protocols.prompt import SYSTEM_ROLES, Piece, pieces_at, pieces_in_turns
from splitvane.protocols.values import Json, cost, decode, identifier, table, tables, text, tokens, written
from splitvane.transcript import Source, ToolCall

THINKING_BLOCKS = ("thinking", "redacted_thinking")
STALE_THINKING = b"bound to a different conversation"
"""In the 400 that answers a thinking block which was written under another prompt."""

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


class Messages(Api):
    name = "messages"
    key_header = "X-Api-Key"

    def accepts(self, body: Json) -> bool:
        return "messages" in body and type(opened(body, "system")) in (str, list, type(None))

    def prompt(self, body: Json, *, leading: bool) -> list[Piece]:
        system = pieces_at(body, "system")
        return system if leading else system + pieces_in_turns(body, "messages", leading=False)

    def add_prompt(self, body: Json, text: str) -> None:
        blocks = opened(body, "system")
        body["system"] = [*blocks, {"type": "text", "text": text}] if blocks else text

    def history(self, document: Json) -> History:
        history = History()
        for message in tables(document.get("messages")):
            role, content = message.get("role"), message.get("content")
            if role in SYSTEM_ROLES:
                continue
            blocks = tables(content)
            for block in blocks:
                if block.get("type") == "tool_result":
                    result = _without_sources(block.get("content"), history)
                    history.add_result(block.get("tool_use_id"), result, failed=block.get("is_error") is True)
            said = history.text_of(_without_sources(content, history))
            if role == "assistant":
                history.add("assistant", said)
                for block in blocks:
                    if block.get("type") == "tool_use":
                        history.add_call(_call(block))
            elif said or not any(block.get("type") == "tool_result" for block in blocks):
                history.add("user", said)
        for tool in tables(document.get("tools")):
            history.add_tool(tool, "input_schema")
        return history

    def reply(self) -> Reply:
        return MessagesReply()

    def error(self, status: int, code: str, message: str) -> Json:
        return {"type": "error", "error": {"type": _ERROR_TYPES.get(status, "api_error"), "message": message}}


def _without_sources(content: Any, history: History) -> Any:
    """Moves text documents and search results out of a list of blocks, and into the history's sources."""
    if type(content) is not list:
        return content
    rest = []
    for block in tables(content):
        source = table(block.get("source"))
        if block.get("type") == "search_result" or source.get("type") in ("text", "content"):
            found = block.get("content") or source.get("data") or source.get("content")
            history.sources.append(Source(history.text_of(found), text(block.get("title"))))
        else:
            rest.append(block)
    return rest


def drop_thinking(body: Json) -> bool:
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
