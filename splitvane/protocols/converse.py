"""Amazon Bedrock's Converse and ConverseStream. The model is named in the path."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec

from splitvane.protocols.api import ModelApi
from splitvane.protocols.body import objects, opened
from splitvane.protocols.history import Declaration, as_object, numbered, schema_of, speaker
from splitvane.protocols.prompt import PromptPiece, pieces_at, pieces_in_turns
from splitvane.protocols.reply import Reply
from splitvane.protocols.values import UNREADABLE, Json, decode, identifier, table, tables, text, tokens, written
from splitvane.transcript import HistoryItem, Message, Source, Tool, ToolCall, ToolResult

_IDLE_BLOCKS = {"cachePoint", "reasoningContent", "toolUse", "toolResult", "toolAddition", "toolRemoval"}
_ERROR_TYPES = {
    401: "UnrecognizedClientException",
    403: "AccessDeniedException",
    504: "ModelTimeoutException",
}


def _call(use: Json, arguments: str = "") -> ToolCall:
    return ToolCall(text(use.get("name")), arguments or written(use.get("input", {})), text(use.get("toolUseId")))


def _guarded(block: Json) -> Json:
    """The object that holds the text of a block that is marked for a guardrail."""
    return table(opened(table(opened(block, "guardContent")), "text"))


def _text_of(blocks: Any, item: HistoryItem) -> str:
    """The text of some blocks. Their text documents and search results become the item's sources."""
    said = []
    for block in tables(blocks):
        document, found = table(block.get("document")), table(block.get("searchResult"))
        source = table(document.get("source"))
        if "text" in block or "json" in block:
            said.append(written(block.get("text", block.get("json"))) or "")
        elif guarded := _guarded(block):
            said.append(text(guarded.get("text")))
        elif cited := table(block.get("citationsContent")):
            said.append(_text_of(cited.get("content"), item))
        elif found or "text" in source or "content" in source:
            given = text(source.get("text")) or _text_of((found or source).get("content"), item)
            item.sources.append(Source(given, text(found.get("title") or document.get("name"))))
        elif not block.keys() <= _IDLE_BLOCKS:
            item.unseen = True
    return "\n".join(said)


class _Text(msgspec.Struct, gc=False):
    text: str


class _TextDelta(msgspec.Struct, gc=False):
    """Nearly every event of a stream. Any other fails to decode."""

    delta: _Text


_decode_text_delta = msgspec.json.Decoder(_TextDelta).decode


class ConverseReply(Reply):
    def __init__(self) -> None:
        super().__init__()
        self.usage.provider = "aws"
        self._calls: list[tuple[Json, list[str]]] = []
        self._arguments_at: dict[int, list[str]] = {}

    def read_whole(self, document: Any) -> None:
        reply = table(document)
        message = table(table(reply.get("output")).get("message"))
        for block in tables(message.get("content")):
            self._read_block(block, None)
        self._read_ending(reply)
        self.complete = bool(message)

    def read_event(self, name: bytes, data: bytes) -> None:
        if name == b"contentBlockDelta":
            self.started = True
            try:
                self.say(_decode_text_delta(data).delta.text)
                return
            except UNREADABLE:
                pass
        event = table(decode(data))
        index = event.get("contentBlockIndex")
        if name == b"contentBlockDelta":
            delta = table(event.get("delta"))
            self.say(text(delta.get("text")))
            if self.keeps_text and type(index) is int and index in self._arguments_at:
                self._arguments_at[index].append(text(table(delta.get("toolUse")).get("input")))
        elif name == b"contentBlockStart":
            self._read_block(table(event.get("start")), index)
        elif name == b"contentBlockStop":
            self.end_block()
        elif name in (b"messageStop", b"metadata"):
            self._read_ending(event)
            self.complete |= name == b"messageStop"
        elif name.endswith(b"Exception"):
            self.failed = True

    def calls(self) -> Sequence[ToolCall]:
        return [_call(use, "".join(pieces)) for use, pieces in self._calls]

    def _read_block(self, block: Json, index: Any) -> None:
        use = table(block.get("toolUse"))
        if "text" in block or "citationsContent" in block:
            for part in tables(table(block.get("citationsContent")).get("content")) or [block]:
                self.say(text(part.get("text")))
            self.end_block()
        elif block:
            self.end_passage()
            if use and use.get("type") != "server_tool_use":
                self._calls.append((use, []))
                if type(index) is int:
                    self._arguments_at[index] = self._calls[-1][1]
            elif "reasoningContent" not in block:
                self.unseen = True
                if use:
                    searches = use.get("name") == "nova_grounding"
                    self.usage.add("web_searches" if searches else "code_executions")

    def _read_ending(self, ending: Json) -> None:
        """A stream has the stop reason in one event and the rest in the next."""
        self.finish_reason = identifier(ending.get("stopReason")) or self.finish_reason
        self.failed |= self.finish_reason in ("malformed_model_output", "malformed_tool_use")
        if routed := table(table(ending.get("trace")).get("promptRouter")).get("invokedModelId"):
            self.model = identifier(routed)
        given, usage = table(ending.get("usage")), self.usage
        if (uncached := tokens(given.get("inputTokens"))) is not None:
            usage.cached_tokens = tokens(given.get("cacheReadInputTokens"))
            usage.cache_write_tokens = tokens(given.get("cacheWriteInputTokens"))
            usage.input_tokens = uncached + (usage.cached_tokens or 0) + (usage.cache_write_tokens or 0)
            usage.output_tokens = tokens(given.get("outputTokens"))
            for part in tables(given.get("cacheDetails")):
                if part.get("ttl") == "1h":
                    usage.extra("cache_write_1h_tokens", part.get("inputTokens"))
        usage.term("service_tier", table(ending.get("serviceTier")).get("type"))
        usage.term("latency", table(ending.get("performanceConfig")).get("latency"))


class Converse(ModelApi):
    name = "converse"
    paths = (re.compile(r"/model/(?P<model>.+)/converse(?:-stream)?$"),)
    count_paths = (re.compile(r"/model/(?P<model>.+)/count-tokens$"),)
    usual_path = "/model/{model}/converse"
    upstreams = "bedrock-runtime(?!.*/openai)"
    key_variable = "AWS_BEARER_TOKEN_BEDROCK"
    signed = True
    tool_fields = ("toolConfig",)

    def accepts(self, body: Json) -> bool:
        return ("messages" in body or "promptVariables" in body) and type(opened(body, "system")) in (list, type(None))

    def counted(self, body: Json, path: str) -> Json:
        return table(opened(table(opened(body, "input")), "converse"))

    def takes_prompt(self, body: Json) -> bool:
        return "promptVariables" not in body  # A managed prompt, beside which a request may have none of its own.

    def prompt(self, body: Json, *, leading: bool) -> list[PromptPiece]:
        pieces = []
        for block in objects(body, "system"):
            if type(opened(block, "text")) is str:
                pieces.append(PromptPiece(body, "system", block))
            else:
                pieces += pieces_at(_guarded(block), "text")
        return pieces if leading else pieces + pieces_in_turns(body, "messages", leading=False)

    def add_prompt(self, body: Json, text: str) -> None:
        body["system"] = [{"text": text}, *objects(body, "system")]

    def tidy_prompt(self, body: Json) -> None:
        """Bedrock refuses a guardrail's block with no text, and a cache point with nothing new before it."""
        kept: list[Json] = []
        for block in objects(body, "system"):
            is_empty = "text" in table(block.get("guardContent")) and not _guarded(block).get("text")
            if not (is_empty or ("cachePoint" in block and (not kept or "cachePoint" in kept[-1]))):
                kept.append(block)
        if "system" in body:
            body["system"] = kept

    def declarations(self, body: Json) -> Iterator[Declaration]:
        for tool in objects(table(opened(body, "toolConfig")), "tools"):
            if spec := table(opened(tool, "toolSpec") or opened(tool, "systemTool")):
                yield Declaration(spec, ("inputSchema", "json"))

    def can_act(self, document: Json) -> bool:
        tools = tables(table(document.get("toolConfig")).get("tools"))
        return not all(tool.keys() <= {"toolSpec", "cachePoint"} for tool in tools)

    def read_item(self, message: Any) -> HistoryItem:
        item = HistoryItem()
        if type(message) is not dict or message.get("role") == "system":
            return item
        role = speaker(message.get("role"))
        for block in tables(message.get("content")):
            if result := table(block.get("toolResult")):
                said, failed = _text_of(result.get("content"), item), result.get("status") == "error"
                item.results.append(ToolResult(text(result.get("toolUseId")), said, failed))
            elif role == "assistant" and (use := table(block.get("toolUse"))):
                item.calls.append(_call(use))
        if role == "assistant" and item.results:  # The server ran these, and hides what they gave.
            ran = {result.call_id for result in item.results}
            item.calls, item.results, item.unseen = [call for call in item.calls if call.id not in ran], [], True
        item.text = _text_of(message.get("content"), item)
        item.role = role if item.text or not item.results else None
        return item

    def write_messages(self, messages: Sequence[Message]) -> list[Json]:
        turns: list[Json] = []

        def add(role: str, block: Json) -> None:
            if not turns or turns[-1]["role"] != role:  # Bedrock needs the roles to alternate.
                turns.append({"role": role, "content": []})
            turns[-1]["content"].append(block)

        for message, calls in numbered(messages):
            if message.text:
                add(speaker(message.role), {"text": message.text})
            for key, call in calls.items():
                arguments = as_object(call.arguments, "input")
                add("assistant", {"toolUse": {"toolUseId": key, "name": call.name, "input": arguments}})
            for key, call in calls.items():
                add("user", {"toolResult": {"toolUseId": key, "content": [{"text": call.result}]}})
        return turns

    def write_tool(self, tool: Tool) -> Json:
        described = {"description": tool.description} if tool.description else {}  # An empty one is refused.
        return {"toolSpec": {"name": tool.name, **described, "inputSchema": {"json": schema_of(tool)}}}

    def write(self, model: str | None, messages: list[Json], tools: list[Json]) -> Json:
        return super().write(model, messages, []) | ({"toolConfig": {"tools": tools}} if tools else {})

    def reply(self) -> Reply:
        return ConverseReply()

    def error(self, status: int, code: str, message: str) -> Json:
        usual = "ValidationException" if status < 500 else "ServiceUnavailableException"
        return {"__type": _ERROR_TYPES.get(status, usual), "message": message}


CONVERSE = Converse()
