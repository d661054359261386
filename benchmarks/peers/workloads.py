"""The requests that are sent, the mock's replies, and how a reply's answer is read back, for each API."""

import random
from dataclasses import dataclass
from typing import Any

import msgspec

from splitvane.protocols.frames import FrameReader

encode, decode = msgspec.json.encode, msgspec.json.decode

CHUNKS = 200
CHUNK_SECONDS = 0.01
PATHS = {
    "chat": ("/v1/chat/completions",) * 2,
    "responses": ("/v1/responses",) * 2,
    "messages": ("/v1/messages",) * 2,
    "gemini": ("/v1beta/models/mock:generateContent", "/v1beta/models/mock:streamGenerateContent?alt=sse"),
    "converse": ("/model/mock/converse", "/model/mock/converse-stream"),
}
"""For a plain reply, and for a stream."""
OTHER_APIS = list(PATHS)[1:]
HOLD = "keep-this-stream-open"

_VOCABULARY = """order refund account invoice shipped pending customer address payment status delivery balance ticket
policy return warehouse item quantity total approved the of and to for with your has been was is on"""
_WORDS = _VOCABULARY.split()


def prose(seed: object, chars: int) -> str:
    chance = random.Random(str(seed))
    words = (str(chance.randrange(9999)) if chance.random() < 0.1 else chance.choice(_WORDS) for _ in range(chars // 3))
    return " ".join(words)[:chars]


OPENING = "You are the support assistant."
PROMPTS = {version: f"{OPENING} prompt-version-{version} {prose(version, 400)}" for version in "0AB"}
"""The caller's prompt, and the two that replace it. The mock begins its answer with the version that it was sent."""


def answer_pieces(version: str, *, stream: bool) -> list[str]:
    words = prose("answer", 2000).split()
    return [version, *(f" {word}" for word in words[: CHUNKS - 1 if stream else 100])]


@dataclass(frozen=True)
class Workload:
    name: str
    large: bool = False
    stream: bool = False
    api: str = "chat"
    hold: bool = False

    @property
    def label(self) -> str:
        return self.name if self.api == "chat" else f"{self.name}/{self.api}"

    def body(self, model: str) -> bytes:
        question = f"{HOLD} " * self.hold + prose("question", 400)
        named = {"model": model, "stream": self.stream} if len(set(PATHS[self.api])) == 1 else {}
        return encode(named | _REQUESTS[self.api](question, 19 if self.large else 0))

    def answer_in(self, body: bytes) -> str:
        if not self.stream:
            return _WHOLE_ANSWER[self.api](decode(body))
        if self.api == "converse":
            events = [decode(payload) for _, payload in FrameReader(len(body)).feed(body)]
        else:
            events = [decode(line[5:]) for line in body.splitlines() if line.startswith((b"data: {", b"data:{"))]
        return "".join(_ANSWER_PIECE[self.api](event) or "" for event in events)


WORKLOADS = (Workload("small"), Workload("agent", large=True), Workload("stream", stream=True))
OPEN_STREAMS = Workload("open", large=True, stream=True, hold=True)


def _steps(count: int) -> list[tuple[str, str, dict[str, Any], str]]:
    """An agent's earlier tool calls: id, name, arguments and result."""
    return [
        (
            f"call_{step}",
            f"tool_{step}",
            {"field_0": prose(step, 60)},
            encode([{"id": row, "note": prose((step, row), 170)} for row in range(20)]).decode(),
        )
        for step in range(count)
    ]


def _tools(steps: int, schema_key: str = "parameters") -> list[dict[str, Any]]:
    fields = {f"field_{n}": {"type": "string", "description": prose(n, 80)} for n in range(5)}
    schema = {"type": "object", "properties": fields, "required": ["field_0"]}
    return [{"name": f"tool_{n}", "description": prose(n, 200), schema_key: schema} for n in range(steps and 20)]


def _chat_request(question: str, steps: int) -> dict[str, Any]:
    turns: list[Any] = [{"role": "system", "content": PROMPTS["0"]}, {"role": "user", "content": question}]
    for call_id, name, arguments, result in _steps(steps):
        call = {"id": call_id, "type": "function", "function": {"name": name, "arguments": encode(arguments).decode()}}
        turns += [
            {"role": "assistant", "tool_calls": [call]},
            {"role": "tool", "tool_call_id": call_id, "content": result},
        ]
    tools = [{"type": "function", "function": tool} for tool in _tools(steps)]
    return {"messages": turns} | ({"tools": tools} if tools else {})


def _responses_request(question: str, steps: int) -> dict[str, Any]:
    items: list[Any] = [{"role": "user", "content": question}]
    for call_id, name, arguments, result in _steps(steps):
        items += [
            {"type": "function_call", "call_id": call_id, "name": name, "arguments": encode(arguments).decode()},
            {"type": "function_call_output", "call_id": call_id, "output": result},
        ]
    return {"instructions": PROMPTS["0"], "input": items, "tools": [{"type": "function"} | t for t in _tools(steps)]}


def _messages_request(question: str, steps: int) -> dict[str, Any]:
    turns: list[Any] = [{"role": "user", "content": question}]
    for call_id, name, arguments, result in _steps(steps):
        turns += [
            {"role": "assistant", "content": [{"type": "tool_use", "id": call_id, "name": name, "input": arguments}]},
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": call_id, "content": result}]},
        ]
    return {"max_tokens": 1024, "system": PROMPTS["0"], "messages": turns, "tools": _tools(steps, "input_schema")}


def _gemini_request(question: str, steps: int) -> dict[str, Any]:
    turns: list[Any] = [{"role": "user", "parts": [{"text": question}]}]
    for _, name, arguments, result in _steps(steps):
        turns += [
            {"role": "model", "parts": [{"functionCall": {"name": name, "args": arguments}}]},
            {"role": "user", "parts": [{"functionResponse": {"name": name, "response": {"output": result}}}]},
        ]
    tools = {"tools": [{"functionDeclarations": _tools(steps, "parametersJsonSchema")}]} if steps else {}
    return {"systemInstruction": {"parts": [{"text": PROMPTS["0"]}]}, "contents": turns} | tools


def _converse_request(question: str, steps: int) -> dict[str, Any]:
    turns: list[Any] = [{"role": "user", "content": [{"text": question}]}]
    for call_id, name, arguments, result in _steps(steps):
        turns += [
            {"role": "assistant", "content": [{"toolUse": {"toolUseId": call_id, "name": name, "input": arguments}}]},
            {"role": "user", "content": [{"toolResult": {"toolUseId": call_id, "content": [{"text": result}]}}]},
        ]
    tools = [{"toolSpec": t | {"inputSchema": {"json": t["inputSchema"]}}} for t in _tools(steps, "inputSchema")]
    return {"system": [{"text": PROMPTS["0"]}], "messages": turns} | ({"toolConfig": {"tools": tools}} if tools else {})


_REQUESTS = {
    "chat": _chat_request,
    "responses": _responses_request,
    "messages": _messages_request,
    "gemini": _gemini_request,
    "converse": _converse_request,
}
_WHOLE_ANSWER = {
    "chat": lambda reply: reply["choices"][0]["message"]["content"],
    "responses": lambda reply: reply["output"][0]["content"][0]["text"],
    "messages": lambda reply: reply["content"][0]["text"],
    "gemini": lambda reply: reply["candidates"][0]["content"]["parts"][0]["text"],
    "converse": lambda reply: reply["output"]["message"]["content"][0]["text"],
}
_ANSWER_PIECE = {
    "chat": lambda event: event["choices"] and event["choices"][0]["delta"].get("content"),
    "responses": lambda event: event.get("delta"),
    "messages": lambda event: event.get("delta", {}).get("text"),
    "gemini": _WHOLE_ANSWER["gemini"],
    "converse": lambda event: event.get("delta", {}).get("text"),
}
