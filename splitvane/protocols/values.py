"""Values out of JSON that anyone may have written. A value of the wrong type reads as absent, and never raises."""

import hashlib
import json
import re
from typing import Any

import msgspec

Json = dict[str, Any]

MAX_IDENTIFIER_CHARS = 512
MAX_TOKENS = 10**9
MAX_COST_USD = 10**6

UNREADABLE = (ValueError, RecursionError)
"""What decoding raises on text that is not JSON, or is nested too deeply."""

# Other escapes and whole pairs are consumed first, so that only half of a pair reaches the group.
_ESCAPE = re.compile(rb"\\(?:\\|ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}|u(d[89a-f][0-9a-f]{2}))", re.IGNORECASE)
_decode = msgspec.json.Decoder().decode
_MASK = "\ufdd0".encode()  # A noncharacter: Unicode reserves it for a program's own use.
_MASKED = re.compile(_MASK + rb"(d[89a-f][0-9a-f]{2})", re.IGNORECASE)


def mask_surrogates(data: bytes) -> bytes:
    """JSON that msgspec accepts, from JSON with half an emoji in it, as JavaScript's `slice` leaves behind."""
    return _ESCAPE.sub(lambda found: _MASK + found[1] if found[1] else found[0], data)


def unmask_surrogates(data: bytes) -> bytes:
    return _MASKED.sub(rb"\\u\1", data)


def decode(data: bytes | msgspec.Raw) -> Any:
    """The JSON value, with U+FFFD for whatever is not Unicode. None where there is no JSON."""
    try:
        return _decode(data)
    except UNREADABLE:
        pass
    try:
        mended = _ESCAPE.sub(lambda found: rb"\ufffd" if found[1] else found[0], bytes(data))
        # The SDKs read with this, and so take the NaN and Infinity that servers in Python write.
        return json.loads(mended.decode("utf-8-sig", "replace"))
    except UNREADABLE:
        return None


def table(value: Any) -> Json:
    return value if type(value) is dict else {}


def tables(value: Any) -> list[Json]:
    return [item for item in value if type(item) is dict] if type(value) is list else []


def text(value: Any) -> str:
    return value if type(value) is str else ""


def written(value: Any) -> str | None:
    """Text as it is, and any other value as JSON."""
    return value if value is None or type(value) is str else msgspec.json.encode(value).decode()


def tokens(value: Any) -> int | None:
    if type(value) is float and value.is_integer():
        value = int(value)
    return value if type(value) is int and 0 <= value <= MAX_TOKENS else None


def cost(value: Any) -> float | None:
    return float(value) if type(value) in (int, float) and 0 <= value <= MAX_COST_USD else None


def header_text(value: str) -> str:
    """A header that is not UTF-8 is Latin-1, which is what browsers and Python's http.client send."""
    sent = value.encode(errors="surrogateescape")
    try:
        return sent.decode()
    except UnicodeDecodeError:
        return sent.decode("latin-1")


def identifier(value: Any) -> str | None:
    """A user, task, model or reply id in its one stored form, whether it came in a header or a body."""
    if type(value) is not str:
        is_whole = value is not None and (type(value) is int or (type(value) is float and value.is_integer()))
        return identifier(str(int(value))) if is_whole else None
    name = (value if value.isascii() else header_text(value)).strip()
    if len(name) > MAX_IDENTIFIER_CHARS:
        return f"{name[:64]}#{hashlib.sha256(name.encode()).hexdigest()}"
    return name or None
