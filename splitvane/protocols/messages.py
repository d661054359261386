"""Anthropic's Messages, on its own API, on Vertex AI and on Bedrock."""

import re
from base64 import b64decode
from collections.abc import Iterator, Sequence
from typing import Any

from splitvane.protocols.api import ModelApi
from splitvane.protocols.body import lookup, objects, opened
from splitvane.protocols.history import Declaration, add_result, as_object, declared, numbered, speaker, text_of
from splitvane.protocols.prompt import SYSTEM_ROLES, PromptPiece, pieces_at, pieces_in_turns
from splitvane.protocols.reply import Reply
from splitvane.protocols.usage import Usage, stated_cost
from splitvane.protocols.values import Json, decode, identifier, table, tables, text, tokens, written
from splitvane.transcript import HistoryItem, Message, Source, Tool, ToolCall

THINKING_BLOCKS = ("thinking", "redacted_thinking")
_CALLER_RUN_TOOLS = ("custom", "bash_", "text_editor_", "computer_", "browser_", "memory_", "wait_")
_ERROR_TYPES = {400: "invalid_request_error", 401: "authentication_error", 413: "request_too_large"}


def _call(block: Json, arguments: str = "") -> ToolCall:
    return ToolCall(text(block.get("name")), arguments or written(block.get("input", {})), text(block.get("id")))


def _read_tokens(given: Json, usage: Usage) -> Usage:
    usage.cached_tokens = tokens(given.get("cache_read_input_tokens"))
    usage.cache_write_tokens = tokens(given.get("cache_creation_input_tokens"))
    if (uncached := tokens(given.get("input_tokens"))) is not None:
        usage.input_tokens = uncached + (usage.cached_tokens or 0) + (usage.cache_write_tokens or 0)
    usage.output_tokens = tokens(given.get("output_tokens"))
    usage.extra("cache_write_1h_tokens", table(given.get("cache_creation")).get("ephemeral_1h_input_tokens"))
    return usage


def _read_usage(given: Json, usage: Usage) -> None:
    _read_tokens(given, usage)
    usage.reasoning_tokens = tokens(table(given.get("output_tokens_details")).get("thinking_tokens"))
    usage.cost_usd = stated_cost(given)
    usage.extra("web_searches", table(given.get("server_tool_use")).get("web_search_requests"))
    for name in ("service_tier", "speed", "inference_geo"):
        usage.term(name, given.get(name))
    iterations = tables(given.get("iterations"))
    if any(each.get("type") != "message" for each in iterations):
        # The totals leave out compaction, an advisor, and a model that declined before its fallback answered.
        for each in iterations:
            part = _read_tokens(each, Usage())
            usage.iterations.append((identifier(each.get("model")), part.counts()))
            if each.get("type") == "compaction":
                usage.add_tokens(part)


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
        if name == b"chunk":  # Bedrock wraps each event.
            data = b64decode(text(table(decode(data)).get("bytes")))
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
            self.complete = False
            self._usage.pop("output_tokens", None)
        elif kind == "message_delta":
            self._read_ending(table(event.get("delta")), event.get("usage"))
        elif kind == "message_stop":
            self.complete = True
        elif kind == "error" or event.get("error"):
            self.failed = True

    def calls(self) -> Sequence[ToolCall]:
        return [_call(block, "".join(pieces)) for block, pieces in self._calls]

    def _read_block(self, block: Json, index: Any) -> None:
        kind = block.get("type")
        if kind == "text":
            self.end_block()
            self.say(text(block.get("text")))
            return
        if kind == "fallback":  # Another model carries on from where this one stopped.
            return
        self.end_passage()
        if kind == "tool_use":
            self._calls.append((block, []))
            if type(index) is int:
                self._arguments_at[index] = self._calls[-1][1]
        elif kind not in THINKING_BLOCKS:
            self.unseen = True

    def _read_ending(self, ending: Json, usage: Any) -> None:
        self.finish_reason = identifier(ending.get("stop_reason")) or self.finish_reason
        resumption = table(table(ending.get("stop_details")).get("resumption"))
        timed_out = self.finish_reason == "server_timeout" and resumption.get("type") != "unavailable"
        self.waiting = timed_out or self.finish_reason in ("pause_turn", "compaction")
        self.failed |= self.finish_reason == "schema_enforcement_failed"  # The caller is told to discard the reply.
        # A stream's counts are running totals, and a later event leaves out or nulls those that stand.
        self._usage |= {name: count for name, count in table(usage).items() if count is not None}

    def finish(self) -> None:
        super().finish()
        _read_usage(self._usage, self.usage)


class Messages(ModelApi):
    name = "messages"
    paths = (
        re.compile(r"(?:^|/v1)/messages/?$"),  # Other APIs have paths such as /threads/ID/messages.
        re.compile(r"/publishers/anthropic/models/(?P<model>[^/:]+)(?::|%3A)(?:r|streamR)awPredict$"),
        re.compile(r"/model/(?P<model>[^/]*anthropic\.[^/]+)/invoke(?:-with-response-stream)?$"),
    )
    count_paths = (re.compile(r"(?:^|/v1)/messages/count_tokens$|/anthropic/models/count-tokens(?::|%3A)rawPredict$"),)
    usual_path = "/v1/messages"
    upstreams = "anthropic"
    key_variable = "ANTHROPIC_API_KEY"
    key_header = "X-Api-Key"
    client_headers = {"anthropic-version": "2023-06-01"}
    required_fields = {"max_tokens": 4096}
    repairs = True

    def accepts(self, body: Json) -> bool:
        return "messages" in body and type(opened(body, "system")) in (str, list, type(None))

    def expects(self, body: Json, path: str) -> bool:
        return path.rstrip("/") != "/messages" or "messages" in body

    def inherits_prompt(self, body: Json) -> bool:
        return "thread" in body and self.continues(body) is not None

    def continues(self, body: Json) -> str | None:
        return identifier(lookup(body, ("thread", "previous_message_id")))

    def warms_cache(self, body: Json) -> bool:
        return bool(opened(body, "max_tokens") == 0)

    def prompt(self, body: Json, *, leading: bool) -> list[PromptPiece]:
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

    def aim(self, body: Json, path: str) -> str:
        path = super().aim(body, path)
        if self.model_span(path):
            body.setdefault(
                "anthropic_version", "vertex-2023-10-16" if "/publishers/" in path else "bedrock-2023-05-31"
            )
        return path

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
