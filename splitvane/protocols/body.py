"""A JSON object that is decoded only where it is touched. All else is written back with the value it came with."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec
from msgspec import Raw

from splitvane.protocols.values import Json

_FIELDS = msgspec.json.Decoder(dict[str, Raw])
_OPENED_FIELDS = msgspec.json.Decoder(dict[str, list[Raw] | dict[str, Raw] | str | int | float | bool | None])
_FLOAT = re.compile(rb"\s*:\s*(-?(?:0|[1-9]\d*)(?=[.eE])(?:\.\d+)?(?:[eE][+-]?\d+)?)")
_MOST_SEARCHES = 64
_ITEMS = msgspec.json.Decoder(list[Raw])
_VALUE = msgspec.json.Decoder(float_hook=Raw)
_OBJECT, _ARRAY = b"{["


def fields(data: bytes) -> Json:
    """A whole body. Its own values are opened in the same pass, which spares reading a long conversation twice."""
    try:
        body: Json = _OPENED_FIELDS.decode(data)
    except msgspec.ValidationError:  # A number out of a float's range.
        return _FIELDS.decode(data)
    for key, value in body.items():
        if type(value) is float:
            # A float may hold fewer digits than the caller wrote, so their own spelling is what goes on.
            # The search may find a deeper field of this name instead, which is taken only if it is the same float.
            name = f'"{key}"'.encode()
            spelt = _FLOAT.match(data, data.rfind(name) + len(name)) if len(body) <= _MOST_SEARCHES else None
            if not spelt or float(spelt[1]) != value:
                return _FIELDS.decode(data)
            body[key] = Raw(spelt[1])
    return body


def opened(holder: Any, key: str | int) -> Any:
    """What a decoded object or array has at `key`, itself decoded one level deep and left in place to be changed."""
    value = holder.get(key) if type(holder) is dict else holder[key]
    if type(value) is not Raw:
        return value
    first = memoryview(value)[0]
    decoder = _FIELDS if first == _OBJECT else _ITEMS if first == _ARRAY else _VALUE
    holder[key] = value = decoder.decode(value)
    return value


def objects(holder: Json, key: str) -> Iterator[Json]:
    """The objects in the array at `key`, each opened as it is reached."""
    items = opened(holder, key)
    for index, item in enumerate(items) if type(items) is list else ():
        if type(item) is dict or type(item := opened(items, index)) is dict:
            yield item


def nested(path: Sequence[str], value: Any) -> Json:
    """An object that holds only this value, at a path of keys."""
    return {path[0]: nested(path[1:], value) if path[1:] else value}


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
