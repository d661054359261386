"""A JSON object that is decoded only where it is touched. Everything else is written back byte for byte."""

from collections.abc import Sequence
from typing import Any

import msgspec
from msgspec import Raw

from splitvane.protocols.values import Json

_FIELDS = msgspec.json.Decoder(dict[str, Raw])
_ITEMS = msgspec.json.Decoder(list[Raw])
_VALUE = msgspec.json.Decoder(float_hook=Raw)
_OBJECT, _ARRAY = b"{["


def fields(data: bytes | Raw) -> Json:
    return _FIELDS.decode(data)


def opened(holder: Any, key: str | int) -> Any:
    """What a decoded object or array has at `key`, itself decoded one level deep and left in place to be changed."""
    value = holder.get(key) if type(holder) is dict else holder[key]
    if type(value) is not Raw:
        return value
    first = memoryview(value)[0]
    decoder = _FIELDS if first == _OBJECT else _ITEMS if first == _ARRAY else _VALUE
    holder[key] = value = decoder.decode(value)
    return value


def lookup(body: Json, path: Sequence[str]) -> Any:
    """The value at a path of keys, or None."""
    value: Any = body
    for key in path:
        if type(value) is not dict or key not in value:
            return None
        value = opened(value, key)
    return value


def merge(body: Json, changes: Json) -> None:
    """Set fields. Where both sides have an object, the caller's other fields in it stay."""
    for key, value in changes.items():
        if type(value) is dict:
            if type(opened(body, key)) is not dict:
                body[key] = {}
            merge(body[key], value)
        else:
            body[key] = value
