"""The mock model. It speaks just enough HTTP to cost far less than any proxy before it."""

import asyncio
import re
import ssl
import sys
from contextlib import suppress
from functools import cache
from typing import Any

import trustme
import uvloop

from benchmarks.peers.workloads import CHUNK_SECONDS, CHUNKS, HOLD, PATHS, answer_pieces, encode
from tests.support.replies import converse, converse_stream

_LENGTH = re.compile(rb"(?i)\r\ncontent-length: *(\d+)")
_VERSION = re.compile(rb"prompt-version-(.)")
_STREAM = re.compile(rb'"stream": ?true')
_STREAM_HEAD = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"

Replies = tuple[dict[str, Any], list[Any], list[Any], list[Any]]
"""A whole reply, and a stream's events: before the answer, of the answer, and after it."""


def _chat(pieces: list[str]) -> Replies:
    head = {"id": "chatcmpl-0123456789abcdefghijklmnopqrs", "created": 1_800_000_000, "model": "mock"}
    usage = {"usage": {"prompt_tokens": 250, "completion_tokens": len(pieces), "total_tokens": 250 + len(pieces)}}

    def chunk(delta: dict[str, str], finish: str | None = None) -> dict[str, Any]:
        choice = {"index": 0, "delta": delta, "logprobs": None, "finish_reason": finish}
        return head | {"object": "chat.completion.chunk", "choices": [choice]}

    choice = {"index": 0, "message": {"role": "assistant", "content": "".join(pieces)}, "finish_reason": "stop"}
    whole = head | {"object": "chat.completion", "choices": [choice]} | usage
    deltas = [chunk({"content": piece}) for piece in pieces]
    return whole, [chunk({"role": "assistant"})], deltas, [chunk({}, "stop") | usage, "[DONE]"]


def _responses(pieces: list[str]) -> Replies:
    head = {"id": "resp_0123456789abcdef", "object": "response", "model": "mock", "status": "in_progress"}
    item = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "".join(pieces)}]}
    usage = {"input_tokens": 250, "output_tokens": len(pieces)}
    whole = head | {"status": "completed", "output": [item], "usage": usage}
    delta = {"type": "response.output_text.delta", "item_id": "msg_0123456789", "output_index": 0, "content_index": 0}
    deltas = [delta | {"delta": piece, "sequence_number": number} for number, piece in enumerate(pieces)]
    first, last = {"type": "response.created", "response": head}, {"type": "response.completed", "response": whole}
    return whole, [first], deltas, [last]


def _messages(pieces: list[str]) -> Replies:
    head = {"id": "msg_0123456789abcdef", "type": "message", "role": "assistant", "model": "mock", "content": []}
    usage = {"usage": {"input_tokens": 250, "output_tokens": len(pieces)}}
    whole = head | {"content": [{"type": "text", "text": "".join(pieces)}], "stop_reason": "end_turn"} | usage
    block = {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}}
    delta = {"type": "content_block_delta", "index": 0}
    deltas = [delta | {"delta": {"type": "text_delta", "text": piece}} for piece in pieces]
    ending = [{"type": "message_delta", "delta": {"stop_reason": "end_turn"}} | usage, {"type": "message_stop"}]
    return whole, [{"type": "message_start", "message": head}, block], deltas, ending


def _gemini(pieces: list[str]) -> Replies:
    def chunk(text: str, **ending: str) -> dict[str, Any]:
        usage = {"promptTokenCount": 250, "candidatesTokenCount": len(pieces), "totalTokenCount": 250 + len(pieces)}
        candidate = {"content": {"parts": [{"text": text}], "role": "model"}, "index": 0} | ending
        return {"candidates": [candidate], "usageMetadata": usage, "modelVersion": "mock", "responseId": "0123456789"}

    return chunk("".join(pieces), finishReason="STOP"), [], list(map(chunk, pieces)), [chunk("", finishReason="STOP")]


def _converse(pieces: list[str]) -> Replies:
    first, *deltas = converse_stream(*pieces)
    return converse({"text": "".join(pieces)}), [first], deltas[: len(pieces)], deltas[len(pieces) :]


_WRITERS = {"chat": _chat, "responses": _responses, "messages": _messages, "gemini": _gemini, "converse": _converse}
_APIS = {path: _WRITERS[api] for api, paths in PATHS.items() for path in paths}


def _plain(body: bytes) -> bytes:
    return b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n%b" % (len(body), body)


def _framed(event: Any) -> bytes:
    data = event  # Converse's events come framed.
    if not isinstance(event, bytes):
        name = b"event: %b\n" % event["type"].encode() if "type" in event else b""
        data = b"%bdata: %b\n\n" % (name, event.encode() if isinstance(event, str) else encode(event))
    return b"%x\r\n%b\r\n" % (len(data), data)


@cache
def _writes(path: str, version: str, stream: bool) -> list[bytes]:
    whole, before, deltas, after = _APIS[path](answer_pieces(version, stream=stream))
    if not stream:
        return [_plain(encode(whole))]
    writes = [_framed(delta) for delta in deltas]
    writes[0] = _STREAM_HEAD + b"".join(map(_framed, before)) + writes[0]
    writes[-1] += b"".join(map(_framed, after)) + b"0\r\n\r\n"
    return writes


async def _serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with suppress(asyncio.IncompleteReadError, ConnectionError):
        while True:
            head = await reader.readuntil(b"\r\n\r\n")
            body = await reader.readexactly(int(length[1]) if (length := _LENGTH.search(head)) else 0)
            path, version = head.split(b" ", 2)[1].decode(), _VERSION.search(body)
            if path not in _APIS or not version:
                writer.write(_plain(b"{}"))  # A health check.
                continue
            first, *rest = _writes(path, version[1].decode(), "stream" in path or bool(_STREAM.search(body)))
            writer.write(first)
            if rest and HOLD.encode() in body:
                del body
                writer.writelines(rest[: CHUNKS // 2])
                await reader.read()
                break
            for piece in rest:
                await asyncio.sleep(CHUNK_SECONDS)
                if writer.is_closing():
                    return
                writer.write(piece)
    writer.close()


async def main(port: int, tls_port: int) -> None:
    """The authority to trust on the second port is left in `ca.pem`, in the working folder."""
    authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.cert_pem.write_to_path("ca.pem")
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    async with await asyncio.start_server(_serve, "127.0.0.1", tls_port, ssl=tls, backlog=4096, limit=2**20):
        server = await asyncio.start_server(_serve, "127.0.0.1", port, backlog=4096, limit=2**20)
        await server.serve_forever()


if __name__ == "__main__":
    uvloop.run(main(*map(int, sys.argv[1:])))
