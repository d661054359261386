"""A mock model server on a real socket. It notes each request, and answers as the test tells it to."""

import asyncio
import json
from collections import deque
from contextlib import asynccontextmanager
from dataclasses import dataclass

from aiohttp import web
from multidict import CIMultiDictProxy

USAGE = {"prompt_tokens": 12, "completion_tokens": 5, "total_tokens": 17}


def sse(*events):
    """Each event as bytes: a dict as JSON, named after its `type` if it has one, and a string as it stands."""
    return [_event(event).encode() for event in events]


def _event(event):
    if isinstance(event, str):
        return f"data: {event}\n\n"
    name = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name}data: {json.dumps(event, ensure_ascii=False)}\n\n"


def completion(text="Hello.", *, tool_calls=(), id="chatcmpl-1", usage=USAGE):
    """A Chat reply. Each tool call is (name, arguments)."""
    message = {"role": "assistant", "content": text}
    if tool_calls:
        message["tool_calls"] = [
            {"id": f"call_{number}", "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
            for number, (name, arguments) in enumerate(tool_calls)
        ]
    choice = {"index": 0, "message": message, "finish_reason": "tool_calls" if tool_calls else "stop"}
    return {"id": id, "object": "chat.completion", "created": 1, "model": "mock", "choices": [choice], "usage": usage}


def chunk(finish_reason=None, *, id="chatcmpl-1", **delta):
    choice = {"index": 0, "delta": delta, "finish_reason": finish_reason}
    return {"id": id, "object": "chat.completion.chunk", "created": 1, "model": "mock", "choices": [choice]}


def chat_stream(*words, id="chatcmpl-1"):
    pieces = [chunk(role="assistant", id=id), *(chunk(content=word, id=id) for word in words)]
    return sse(*pieces, chunk("stop", id=id) | {"usage": USAGE}, "[DONE]")


@dataclass
class Seen:
    method: str
    target: str
    headers: CIMultiDictProxy
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)

    @property
    def prompt(self):
        """The text of the Chat request's system messages."""
        return "\n".join(turn["content"] for turn in self.json["messages"] if turn["role"] == "system")


class Upstream:
    """Queued replies are used first, one a request. After them comes `answer(seen)`, in a Chat reply."""

    def __init__(self):
        self.url = ""
        self.seen = []
        self.left = 0
        """How many callers hung up before their reply ended."""
        self.answer = lambda seen: "Hello."
        self._queue = deque()

    def reply(self, body, *, status=200, headers=None):
        """Queue a plain reply: a dict or bytes as the body, or a string as a Chat answer."""
        body = completion(body) if isinstance(body, str) else body
        body = body if isinstance(body, bytes) else json.dumps(body).encode()

        async def send(request):
            return web.Response(
                status=status, body=body, headers={"Content-Type": "application/json"} | (headers or {})
            )

        self.handle(send)

    def stream(self, pieces, *, status=200, headers=None, reset=False):
        """Queue a streamed reply. A piece is bytes to write, seconds to wait, or an asyncio.Event to wait for."""
        self.handle(lambda request: _stream(request, pieces, status, headers, reset))

    def handle(self, handler):
        """Queue an aiohttp handler. The request's body has been read."""
        self._queue.append(handler)

    async def __call__(self, request):
        seen = Seen(request.method, request.raw_path, request.headers, await request.content.read())
        self.seen.append(seen)
        try:
            if self._queue:
                return await self._queue.popleft()(request)
            text, reply_id = self.answer(seen), f"chatcmpl-{len(self.seen)}"
            if b'"stream":true' in seen.body.replace(b" ", b""):
                return await _stream(request, chat_stream(text[:3], text[3:], id=reply_id))
            return web.json_response(completion(text, id=reply_id))
        except asyncio.CancelledError:
            self.left += 1
            raise


async def _stream(request, pieces, status=200, headers=None, reset=False):
    response = web.StreamResponse(status=status, headers={"Content-Type": "text/event-stream"} | (headers or {}))
    await response.prepare(request)
    for piece in pieces:
        if isinstance(piece, bytes):
            await response.write(piece)
        else:
            await (piece.wait() if isinstance(piece, asyncio.Event) else asyncio.sleep(piece))
    if reset:
        request.transport.abort()
    return response


@asynccontextmanager
async def serve(handler, *, ssl=None, **options):
    """Run any aiohttp handler on a free loopback port, and give its URL."""
    options = {"handler_cancellation": True, "auto_decompress": False, "max_field_size": 2**16} | options
    runner = web.ServerRunner(web.Server(handler, **options), shutdown_timeout=0.05)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=ssl, backlog=1024).start()
        yield f"{'https' if ssl else 'http'}://127.0.0.1:{runner.addresses[0][1]}"
    finally:
        await runner.cleanup()


@asynccontextmanager
async def mock_upstream(**options):
    upstream = Upstream()
    async with serve(upstream, **options) as upstream.url:
        yield upstream
