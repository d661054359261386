"""Google's generateContent, on the Gemini API and on Vertex AI. The model is named in the path."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, Literal

import msgspec
from msgspec.structs import replace

from splitvane.protocols.api import ModelApi
from splitvane.protocols.body import objects, opened
from splitvane.protocols.history import Declaration, as_object, declared, numbered
from splitvane.protocols.prompt import PromptPiece, pieces_at
from splitvane.protocols.reply import Reply
from splitvane.protocols.values import UNREADABLE, Json, decode, identifier, table, tables, text, tokens, written
from splitvane.transcript import HistoryItem, Message, Tool, ToolCall, ToolResult

_FAILURES = (
    "MALFORMED_FUNCTION_CALL",
    "MALFORMED_RESPONSE",
    "UNEXPECTED_TOOL_CALL",
    "TOO_MANY_TOOL_CALLS",
    "MISSING_THOUGHT_SIGNATURE",
    "PUP_LIMITED_DISABLED",
)
_CALLER_TOOLS = {"functionDeclarations", "function_declarations", "computerUse", "computer_use"}
_SCHEMA_FIELDS = ("parametersJsonSchema", "parameters_json_schema", "parameters")
_IDLE_FIELDS = {"text", "thought", "thoughtSignature", "thought_signature"}
_BILLED_BY_MODALITY = {
    "promptTokensDetails": "input_{}_tokens",
    "toolUsePromptTokensDetails": "input_{}_tokens",
    "cacheTokensDetails": "cache_{}_read_tokens",
    "candidatesTokensDetails": "output_{}_tokens",
}
_MODALITIES = {"AUDIO": "audio", "IMAGE": "image", "DOCUMENT": "image", "VIDEO": "video"}
_STATUSES = {400: "INVALID_ARGUMENT", 401: "UNAUTHENTICATED", 403: "PERMISSION_DENIED", 504: "DEADLINE_EXCEEDED"}


def _spelt(holder: Json, camel: str, snake: str) -> str:
    """A request may name each field either way. This is the name that it uses."""
    return snake if snake in holder and camel not in holder else camel


def _listed(value: Any) -> list[Json]:
    """A request may give one object in place of a list."""
    return [value] if type(value) is dict else tables(value)


def _opened_list(holder: Json, key: str) -> Iterator[Json]:
    return iter([holder[key]]) if type(opened(holder, key)) is dict else objects(holder, key)


def _json_schema(schema: Any) -> Any:
    """Google's own `Schema` has its types in capitals, and `nullable` beside them."""
    if type(schema) is not dict:
        return schema
    plain = dict(schema)
    if kind := text(schema.get("type")).lower():
        plain["type"] = [kind, "null"] if schema.get("nullable") else kind
    if "items" in schema:
        plain["items"] = _json_schema(schema["items"])
    if "properties" in schema:
        plain["properties"] = {name: _json_schema(inner) for name, inner in table(schema["properties"]).items()}
    if "anyOf" in schema:
        plain["anyOf"] = list(map(_json_schema, tables(schema["anyOf"])))
    return plain


class _TextPart(msgspec.Struct, gc=False, forbid_unknown_fields=True):
    text: str


class _TextContent(msgspec.Struct, gc=False):
    parts: tuple[_TextPart]


class _TextCandidate(msgspec.Struct, gc=False, rename="camel"):
    content: _TextContent
    index: Literal[0] = 0
    finish_reason: None = None
    grounding_metadata: None = None
    url_context_metadata: None = None


class _TextChunk(msgspec.Struct, gc=False):
    """Nearly every chunk of a stream: more text, and usage that the last chunk repeats. Any other fails to decode."""

    candidates: tuple[_TextCandidate]
    error: None = None


_decode_text_chunk = msgspec.json.Decoder(_TextChunk).decode


class GeminiReply(Reply):
    """Of several candidates, the first is read."""

    def __init__(self) -> None:
        super().__init__()
        self._calls: list[ToolCall] = []

    def read_whole(self, document: Any) -> None:
        # Without `alt=sse`, a stream comes as one JSON array of its chunks.
        for chunk in _listed(document):
            self._read(chunk)
        self.complete |= bool(tables(table(document).get("candidates")))

    def read_event(self, name: bytes, data: bytes) -> None:
        if self.started and not self.complete:
            try:
                self.say(_decode_text_chunk(data).candidates[0].content.parts[0].text)
                return
            except UNREADABLE:
                pass
        self._read(table(decode(data)))

    def calls(self) -> Sequence[ToolCall]:
        return self._calls

    def _read(self, chunk: Json) -> None:
        self.id = self.id or identifier(chunk.get("responseId"))
        self.model = self.model or identifier(chunk.get("modelVersion"))
        self.failed |= bool(chunk.get("error"))
        if table(chunk.get("promptFeedback")).get("blockReason"):
            self.finish_reason, self.complete = "content_filter", True
        for candidate in tables(chunk.get("candidates")):
            if not candidate.get("index"):
                self._read_candidate(candidate)
                break
        # Counts are running totals, and those of a stream that broke would make it look cheap.
        if self.complete and "promptTokenCount" in (usage := table(chunk.get("usageMetadata"))):
            self._read_usage(usage)

    def _read_candidate(self, candidate: Json) -> None:
        for position, part in enumerate(tables(table(candidate.get("content")).get("parts"))):
            self.started = True
            if position:
                self.end_block()
            if part.keys() <= _IDLE_FIELDS or "text" in part:
                self.say("" if part.get("thought") else text(part.get("text")))
                continue
            self.end_passage()
            if "functionCall" not in part:
                self.unseen = True
            elif name := text((call := table(part["functionCall"])).get("name")):
                # Arguments that come in pieces (`partialArgs`) are not put together, and so are unknown.
                arguments = None if call.get("willContinue") else written(call.get("args", {}))
                self._calls.append(ToolCall(name, arguments, text(call.get("id"))))
        grounding = table(candidate.get("groundingMetadata"))
        self.unseen |= bool(grounding or candidate.get("urlContextMetadata"))
        if type(queries := grounding.get("webSearchQueries")) is list and queries:
            # Gemini 2 is billed for each prompt that searches, and later models for each query.
            self.usage.extra("web_searches", 1 if "gemini-2" in (self.model or "") else len(queries))
        if reason := identifier(candidate.get("finishReason")):
            self.finish_reason, self.complete = reason, True
            self.failed |= reason in _FAILURES
            self.waiting = reason == "CONTINUATION"

    def _read_usage(self, given: Json) -> None:
        usage = self.usage
        usage.cached_tokens = tokens(given.get("cachedContentTokenCount"))
        usage.reasoning_tokens = tokens(given.get("thoughtsTokenCount"))
        if (prompt := tokens(given["promptTokenCount"])) is not None:
            # A count of zero is left out.
            usage.input_tokens = prompt + (tokens(given.get("toolUsePromptTokenCount")) or 0)
            usage.output_tokens = (tokens(given.get("candidatesTokenCount")) or 0) + (usage.reasoning_tokens or 0)
        usage.term("service_tier", given.get("serviceTier") or text(given.get("trafficType")).replace("ON_DEMAND_", ""))
        parts = [
            (name.format(modality), tokens(part.get("tokenCount")) or 0)
            for field, name in _BILLED_BY_MODALITY.items()
            if field in given
            for part in tables(given[field])
            if (modality := _MODALITIES.get(text(part.get("modality"))))
        ]
        if parts:
            usage.extras |= sum((Counter({name: count}) for name, count in parts), Counter[str]())


class Gemini(ModelApi):
    name = "gemini"
    paths = (re.compile(r"/(?:models|tunedModels|endpoints)/(?P<model>[^/:]+)(?::|%3A)(?:g|streamG)enerateContent$"),)
    count_paths = (re.compile(r"/(?:models|tunedModels|endpoints)/(?P<model>[^/:]+)(?::|%3A)countTokens$"),)
    usual_path = "/v1beta/models/{model}:generateContent"
    upstreams = r"generativelanguage\.googleapis\.com(?!.*/openai)"
    key_variable = "GEMINI_API_KEY"
    key_header = "X-Goog-Api-Key"
    history_field = "contents"

    def accepts(self, body: Json) -> bool:
        return "contents" in body and type(opened(body, self._prompt_field(body))) in (dict, type(None))

    def counted(self, body: Json, path: str) -> Json:
        if "/publishers/" in path or "/endpoints/" in path:
            return body
        # The Gemini API takes a system prompt only within a whole request, and otherwise counts bare contents.
        return table(opened(body, _spelt(body, "generateContentRequest", "generate_content_request")))

    def takes_prompt(self, body: Json) -> bool:
        return not self.continues(body)  # A cache holds the prompt and the tools, and a request may not repeat them.

    def prompt(self, body: Json, *, leading: bool) -> list[PromptPiece]:
        instruction = table(opened(body, self._prompt_field(body)))
        if type(opened(instruction, "parts")) is dict:
            instruction["parts"] = [instruction["parts"]]
        return pieces_at(instruction, "parts")

    def add_prompt(self, body: Json, text: str) -> None:
        field = self._prompt_field(body)
        instruction = body[field] = table(opened(body, field))
        instruction["parts"] = [*objects(instruction, "parts"), {"text": text}]

    def tidy_prompt(self, body: Json) -> None:
        if "parts" not in table(opened(body, field := self._prompt_field(body))):
            body.pop(field, None)

    @staticmethod
    def _prompt_field(body: Json) -> str:
        return _spelt(body, "systemInstruction", "system_instruction")

    def declarations(self, body: Json) -> Iterator[Declaration]:
        for group in _opened_list(body, "tools"):
            for tool in _opened_list(group, _spelt(group, "functionDeclarations", "function_declarations")):
                yield Declaration(tool, (next((key for key in _SCHEMA_FIELDS if key in tool), "parameters"),))

    def set_schema(self, declaration: Declaration, schema: Json) -> None:
        for key in _SCHEMA_FIELDS:
            declaration.fields.pop(key, None)
        declaration.fields["parametersJsonSchema"] = schema

    def tools(self, document: Json) -> list[Tool]:
        tools = []
        for declaration in self.declarations(document):
            tool = declaration.tool()
            if declaration.schema_path == ("parameters",):
                tool = replace(tool, parameters=_json_schema(tool.parameters))
            tools.append(tool)
        return [tool for tool in tools if tool.name]

    def continues(self, body: Json) -> str | None:
        return identifier(opened(body, _spelt(body, "cachedContent", "cached_content")))

    def can_act(self, document: Json) -> bool:
        return not all(tool.keys() <= _CALLER_TOOLS for tool in _listed(document.get("tools")))

    def items(self, body: Json) -> list[Any]:
        return [body["contents"]] if type(opened(body, "contents")) is dict else super().items(body)

    def read_item(self, content: Any) -> HistoryItem:
        item, said = HistoryItem(), []
        for part in _listed(table(content).get("parts")):
            # Ids are optional, and clients send one with the call or the result alone, so the name stands for it.
            if call := table(part.get("functionCall") or part.get("function_call")):
                item.calls.append(ToolCall(name := text(call.get("name")), written(call.get("args", {})), name))
            elif result := table(part.get("functionResponse") or part.get("function_response")):
                response = result.get("response")
                failed = table(response).keys() == {"error"}
                item.results.append(ToolResult(text(result.get("name")), written(response) or "", failed))
                item.unseen |= bool(result.get("parts"))
            elif not part.keys() <= _IDLE_FIELDS and "text" not in part:
                item.unseen = True
            elif text(part.get("text")) and not part.get("thought"):
                said.append(part["text"])
        item.text = "\n".join(said)
        if table(content).get("role") == "model":
            item.role = "assistant"
        elif said or not item.results:
            item.role, item.calls = "user", []
        return item

    def write_messages(self, messages: Sequence[Message]) -> list[Json]:
        contents: list[Json] = []
        for message, calls in numbered(messages):
            parts: list[Json] = [{"text": message.text}] if message.text else []
            results = []
            for call in calls.values():
                asked = {"name": call.name, "args": as_object(call.arguments, "input")}
                # Gemini 3 refuses a call that it has not signed, unless it has this documented stand-in.
                parts.append({"functionCall": asked, "thoughtSignature": "skip_thought_signature_validator"})
                results.append({"functionResponse": {"name": call.name, "response": as_object(call.result, "output")}})
            contents.append({"role": "model" if message.role == "assistant" else "user", "parts": parts})
            if results:
                contents.append({"role": "user", "parts": results})
        return contents

    def write_tool(self, tool: Tool) -> Json:
        return {"functionDeclarations": [declared(tool, "parametersJsonSchema")]}

    def write(self, model: str | None, messages: list[Json], tools: list[Json]) -> Json:
        functions = [each for tool in tools for each in tool.get("functionDeclarations", ())]
        others = [tool for tool in tools if "functionDeclarations" not in tool]
        return super().write(model, messages, [{"functionDeclarations": functions}, *others] if functions else others)

    def reply(self) -> Reply:
        return GeminiReply()

    def error(self, status: int, code: str, message: str) -> Json:
        named = _STATUSES.get(status, "UNAVAILABLE" if status >= 500 else _STATUSES[400])
        return {"error": {"code": status, "message": message, "status": named}}


GEMINI = Gemini()
