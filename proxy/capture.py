"""Watches one exchange pass, and completes its record."""

import time
from collections.abc import Sequence

import structlog

from splitvane.plan import Change
from splitvane.protocols.api import Api
from splitvane.protocols.reading import ReplyReader
from splitvane.proxy.memory import BASE_BYTES, Reservation
from splitvane.records import Exchange, Result
from splitvane.transcript import pack

log = structlog.get_logger()

# After its first token a stream is read this much at a time, which costs far less than event by event.
BATCH_BYTES = 8192


class Capture:
    __slots__ = ("_api", "_changes", "_limit", "_memory", "_reading", "_request", "_started", "_unread", "record")

    def __init__(self, api: Api, record: Exchange, limit: int, memory: Reservation) -> None:
        self.record = record
        self._api = api
        self._limit = limit
        self._memory = memory
        self._started = time.perf_counter()
        self._request: bytes | None = None
        self._changes: Sequence[Change] = ()
        self._reading: ReplyReader | None = None
        self._unread = bytearray()

    def keep(self, request: bytes, changes: Sequence[Change]) -> None:
        """Make a transcript too."""
        self._request, self._changes = request, changes

    def begin(self, status: int, coding: str | None) -> None:
        self.record.status = status
        self._reading = ReplyReader(self._api.reply(), coding, self._limit)
        self._reading.reply.keeps_text = self._request is not None
        self._memory.try_resize(BASE_BYTES + len(self._request or b""))

    def passed(self, piece: bytes) -> None:
        reading = self._reading
        assert reading is not None
        if reading.reply.started:
            self._unread += piece
            if len(self._unread) >= BATCH_BYTES:
                _read(reading, bytes(self._unread))
                self._unread.clear()
                self._reserve(reading)
        else:
            _read(reading, piece)
            self._reserve(reading)
            if reading.reply.started:
                self.record.first_token_seconds = time.perf_counter() - self._started

    def _reserve(self, reading: ReplyReader) -> None:
        """A reply is never held up for memory. Where there is none for its copy, the transcript is cut."""
        if reading.kept_bytes > BATCH_BYTES and not self._memory.try_resize(
            BASE_BYTES + len(self._request or b"") + reading.kept_bytes
        ):
            reading.keep_no_more()

    def stop(self, ending: Result) -> None:
        """Note how the connections ended. What the reply itself says may yet overrule that."""
        self.record.result = ending
        self.record.latency_seconds = time.perf_counter() - self._started

    @property
    def unparsed_bytes(self) -> int:
        """How much is left for `finish` to decode."""
        return len(self._request or b"") + (self._reading.unparsed_bytes if self._reading else 0)

    def finish(self) -> Exchange:
        record = self.record
        reading = self._reading or ReplyReader(self._api.reply(), None, self._limit)
        _read(reading, bytes(self._unread), last=True)
        reply = reading.reply
        record.result = _result(record.result, record.status, reading)
        record.response_id, record.model = reply.id, reply.model or record.model
        record.input_tokens, record.output_tokens = reply.input_tokens, reply.output_tokens
        record.cached_tokens, record.cache_write_tokens = reply.cached_tokens, reply.cache_write_tokens
        record.reasoning_tokens, record.cost_usd = reply.reasoning_tokens, reply.cost_usd
        record.finish_reason = reply.finish_reason
        if record.result == "ok" and reply.ok and not reading.lost:
            record.tool_calls = reply.pending_calls + len(reply.calls_run)
            record.final = reply.final
            record.answer_chars = reply.answer_chars if record.final else None
        if self._request is not None:
            try:
                record.transcript = pack(reading.transcript(self._api, self._request, self._changes))
            except Exception:
                log.exception("transcript_failed")
        return record


def _read(reading: ReplyReader, data: bytes, *, last: bool = False) -> None:
    """A fault in reading a reply must neither stop it nor lose its record."""
    try:
        reading.feed(data)
        if last:
            reading.end()
    except Exception:
        log.exception("reply_unreadable")
        reading.lost = True


def _result(ending: Result, status: int | None, reading: ReplyReader) -> Result:
    reply = reading.reply
    if reply.failed or (status is not None and not 200 <= status < 300):
        return "upstream_error"
    if ending == "cancelled":
        # Many clients hang up at the last event, without waiting for the end of the body.
        return "ok" if reply.complete and not reply.ends_with_connection else "cancelled"
    return ending if reply.complete or reading.lost else "upstream_error"
