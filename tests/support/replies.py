"""Replies in the APIs other than Chat, which `upstream` has, and a way to read any reply as the proxy would."""

import json
import struct
import zlib

from splitvane.protocols.reading import ReplyReader
from splitvane.records import Billing, Exchange


def text(words):
    return {"type": "text", "text": words}


def message(*content, **fields):
    head = {"id": "msg_1", "type": "message", "role": "assistant", "model": "mock", "stop_reason": "end_turn"}
    return head | {"content": list(content), "usage": {"input_tokens": 3, "output_tokens": 2}} | fields


def said(words, **fields):
    content = [{"type": "output_text", "text": words, "annotations": []}]
    return {"type": "message", "id": "m1", "role": "assistant", "status": "completed", "content": content} | fields


def response(*output, **fields):
    usage = {"input_tokens": 3, "output_tokens": 2, "total_tokens": 5}
    usage |= {"input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0}}
    usage |= {"output_tokens_details": {"reasoning_tokens": 0}}
    head = {"id": "resp_1", "object": "response", "model": "m", "status": "completed"}
    return head | {"output": list(output), "usage": usage} | fields


def gemini(*parts, reason="STOP", candidate=None, **fields):
    first = {"content": {"role": "model", "parts": list(parts)}} | ({"finishReason": reason} if reason else {})
    usage = {"promptTokenCount": 3, "candidatesTokenCount": 2}
    return {"candidates": [first | (candidate or {})], "usageMetadata": usage, "responseId": "r1"} | fields


def converse(*content, **fields):
    usage = {"inputTokens": 3, "outputTokens": 2, "totalTokens": 5}
    output = {"message": {"role": "assistant", "content": list(content)}}
    return {"output": output, "stopReason": "end_turn", "usage": usage, "metrics": {"latencyMs": 1}} | fields


def frame(name, payload, header=":event-type"):
    """One event of AWS's binary stream."""
    named = {header: name, ":content-type": "application/json", ":message-type": header[1:].removesuffix("-type")}
    headers = b"".join(
        bytes([len(key)]) + key.encode() + struct.pack(">BH", 7, len(value)) + value.encode()
        for key, value in named.items()
    )
    body = json.dumps(payload).encode()
    prelude = struct.pack(">II", 16 + len(headers) + len(body), len(headers))
    whole = prelude + struct.pack(">I", zlib.crc32(prelude)) + headers + body
    return whole + struct.pack(">I", zlib.crc32(whole))


def converse_stream(*words):
    return [
        frame("messageStart", {"role": "assistant"}),
        *(frame("contentBlockDelta", {"contentBlockIndex": 0, "delta": {"text": word}}) for word in words),
        frame("contentBlockStop", {"contentBlockIndex": 0}),
        frame("messageStop", {"stopReason": "end_turn"}),
        frame("metadata", {key: converse()[key] for key in ("usage", "metrics")}),
    ]


def read(api, reply, *, model=None, upstream="http://gateway", at=1_798_000_000):
    """The transcript and the record of a reply: bytes, a list of a stream's events, or an object."""
    reading = ReplyReader(api.reply())
    body = b"".join(reply) if type(reply) is list else reply
    reading.feed(body if type(body) is bytes else json.dumps(body).encode())
    reading.end()
    record = Exchange("x", at, "ok" if reading.reply.ok else "upstream_error", model=model, billing=Billing(upstream))
    reading.reply.fill(record)
    return reading.transcript(api, b'{"messages":[]}'), record
