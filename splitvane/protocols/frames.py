"""Splits AWS's binary event stream, however its bytes were cut on the way.

A frame is its length, the length of its headers and a checksum, four bytes each; then the headers, the payload and
another checksum. The caller's client checks the checksums.
"""

import re
import struct

from splitvane.protocols.sse import SseEvent

_lengths = struct.Struct(">II").unpack_from
_PRELUDE_BYTES, _CHECKSUM_BYTES = 12, 4
# A header is its name after one byte of length, then 7 for a string, and the string after two bytes of length.
_EVENT_TYPE = re.compile(rb"\x0b:event-type\x07\x00(.)", re.DOTALL)


class FrameReader:
    """It has the interface of `sse.EventReader`. A frame with no event type is an exception, and is named `error`."""

    __slots__ = ("_headers", "_limit", "_name", "_rest", "dropped")

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._rest = bytearray()
        self._headers, self._name = b"", b"error"
        self.dropped = False
        """A frame was damaged, or longer than the limit. Nothing after it is read."""

    def feed(self, data: bytes) -> list[SseEvent]:
        if self.dropped:
            return []
        rest, start, events = self._rest, 0, []
        rest += data
        while len(rest) - start >= _PRELUDE_BYTES:
            length, headers_length = _lengths(rest, start)
            if not _PRELUDE_BYTES + headers_length + _CHECKSUM_BYTES <= length <= self._limit:
                self.dropped = True
                break
            if len(rest) - start < length:
                break
            payload = start + _PRELUDE_BYTES + headers_length
            if (headers := rest[start + _PRELUDE_BYTES : payload]) != self._headers:
                self._headers = bytes(headers)
                found = _EVENT_TYPE.search(self._headers)
                self._name = self._headers[found.end() : found.end() + ord(found[1])] if found else b"error"
            start += length
            events.append((self._name, bytes(rest[payload : start - _CHECKSUM_BYTES])))
        del rest[:start]
        return events

    def end(self) -> list[SseEvent]:
        return []
