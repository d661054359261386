"""Splits a stream of server-sent events, however its bytes were cut on the way."""

from itertools import repeat

SseEvent = tuple[bytes, bytes]
"""An event's name, which is often empty, and its data."""


class EventReader:
    __slots__ = ("_after_cr", "_limit", "_rest", "_skipping", "dropped")

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._rest = bytearray()
        self._after_cr = False
        self._skipping = False
        self.dropped = False
        """An event was longer than the limit, and was left out."""

    def feed(self, data: bytes) -> list[SseEvent]:
        """The events that these bytes complete."""
        if not data:
            return []
        if self._after_cr:
            data = data.removeprefix(b"\n")
        self._after_cr = data.endswith(b"\r")
        if b"\r" in data:
            data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        rest = self._rest
        searched = max(len(rest) - 1, 0)
        rest += data
        events: list[SseEvent] = []
        if (end := rest.rfind(b"\n\n", searched)) >= 0:
            whole = bytes(rest[:end])
            events = _events(whole.partition(b"\n\n")[2] if self._skipping else whole)
            self._rest = rest = rest[end + 2 :]
            self._skipping = False
        if len(rest) > self._limit:
            self._skipping = self.dropped = True
            del rest[:-1]
        return events

    def end(self) -> list[SseEvent]:
        """A last event that lacks its blank line."""
        return self.feed(b"\n\n\n")


def _events(text: bytes) -> list[SseEvent]:
    # Most streams are nothing but events of one data line each.
    if text[:6] == b"data: " and b"\n" not in b"".join(lines := text[6:].split(b"\n\ndata: ")):
        return list(zip(repeat(b""), lines))
    return list(filter(None, map(_event, text.split(b"\n\n"))))


def _event(block: bytes) -> SseEvent | None:
    name, lines = b"", []
    for line in block.split(b"\n"):
        field, _, value = line.partition(b":")
        if field == b"data":
            lines.append(value.removeprefix(b" "))
        elif field == b"event":
            name = value.removeprefix(b" ")
        elif field == b"error":  # Not in the standard, but it is how llama.cpp's relatives report a failure.
            return b"error", value
    return (name, b"\n".join(lines)) if lines or name else None
