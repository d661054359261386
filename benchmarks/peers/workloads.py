"""The requests that are sent, the mock's replies, and how a reply's answer is read back, for each API."""

import random
import secrets
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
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
CALLS = 25
"""In an agent's conversation. Each adds a tool result of 6 KB, so that they average 100 KB."""
ROWS = 31
_NAME = "<conversation>"
_GAP = "<text of its own>"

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

    def forms(self, model: str) -> list[list[bytes]]:
        """Each call of a conversation, cut at the places for its question and its tool results."""
        named = {"model": model, "stream": self.stream} if len(set(PATHS[self.api])) == 1 else {}
        steps = [CALLS // 2 + 1] if self.hold else range(1, CALLS + 1) if self.large else [0]
        bodies = (named | _REQUESTS[self.api](f"{HOLD} " * self.hold + _GAP, count) for count in steps)
        return [encode(body).split(_GAP.encode()) for body in bodies]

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


@cache
def _sentences() -> list[bytes]:
    text = prose("sentences", 170 * 5000).encode()
    return [text[start : start + 170] for start in range(0, len(text), 170)]


def conversation(forms: list[list[bytes]]) -> Iterator[bytes]:
    """The bodies of a new conversation. No message in it but the system prompt has been sent before."""
    name = secrets.token_hex(8).encode()
    texts = [b"Ticket %b: %b %b" % (name, *random.choices(_sentences(), k=2))]
    for form in forms:
        while len(texts) < len(form) - 1:
            notes = enumerate(random.choices(_sentences(), k=ROWS))
            texts.append(b"[%b]" % b",".join([rb"{\"id\":%d,\"note\":\"%b\"}" % row for row in notes]))
        named = (part.replace(_NAME.encode(), name) for part in form)
        yield b"".join([part for pair in zip(named, [*texts, b""], strict=True) for part in pair])


def _steps(count: int) -> list[tuple[str, str, dict[str, Any], str]]:
    """An agent's earlier tool calls: id, name, arguments and result."""
    return [(f"call_{step}_{_NAME}", f"tool_{step % 20}", {"field_0": prose(step, 60)}, _GAP) for step in range(count)]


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
