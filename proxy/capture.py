"""Watches one exchange pass, and completes its record."""

from collections.abc import Callable, Mapping
from time import perf_counter
from urllib.parse import parse_qsl

import structlog

from splitvane.protocols.api import Api
from splitvane.protocols.failures import credentials, error_text
from splitvane.protocols.reading import ReplyReader
from splitvane.proxy.memory import BASE_BYTES, Reservation
from splitvane.proxy.messages import MessageCache
from splitvane.proxy.offload import HUGE_BYTES, LARGE_BYTES, TooCostlyError, is_huge
from splitvane.proxy.routing import RoutedRequest
from splitvane.records import Exchange, Result
from splitvane.transcript import pack

log = structlog.get_logger()

# After its first token a stream is read this much at a time, which costs far less than event by event.
BATCH_BYTES = 8192


class Capture:
    """`save` keeps the record as it stands where it outlives this process.

    It is called before the caller can learn either of the exchange's ids, since a vote on it may then be acknowledged.
    """

    own_error = b""
    """The body that the proxy answered with, where the upstream gave no whole reply."""

    def __init__(
        self, api: Api, record: Exchange, limit: int, memory: Reservation, save: Callable[[Exchange], None]
    ) -> None:
        self.record, self.memory = record, memory
        self._api, self._limit, self._save = api, limit, save
        self._started = self._heard = perf_counter()
        self._request: bytes | None = None
        self._reading: ReplyReader | None = None
        self._unread, self._read_at_bytes = bytearray(), 0
        self._is_stopped = self._has_facts = self._awaits_facts = False
        record.result = "cancelled"  # What it is, should this process die before `stop`.

    def keep(
        self, request: bytes, route: RoutedRequest, messages: MessageCache, headers: Mapping[str, str] | None = None
    ) -> None:
        """Make a transcript too. It says why a call failed only given the `headers` sent, to take their secrets out."""
        self._headers, self._target = headers, route.target
        self._request, self._messages, self._changes, self._to_split = request, messages, route.changes, route.request

    def begin(self, status: int, coding: str | None, *, is_whole: bool) -> None:
        """The reply's head has come. One that `is_whole` is saved only once, with its facts."""
        self.record.status = status
        self._reading = ReplyReader(self._api.reply(), coding, self._limit)
        self._reading.is_error_page = status >= 300
        self.memory.try_resize(BASE_BYTES + len(self._request or b""))
        if not is_whole:
            self._heard = perf_counter()
            self._save(self.record)

    def passing(self, piece: bytes) -> None:
        """This piece of the reply is about to go to the caller."""
        self._heard = perf_counter()
        self._unread += piece
        if len(self._unread) >= self._read_at_bytes:
            self._read_unread()

    def _read_unread(self) -> None:
        reading, record = self._reading, self.record
        assert reading is not None
        _read(reading, bytes(self._unread))
        self._unread.clear()
        if not self._read_at_bytes and ((reply := reading.reply).started or reply.id != record.response_id):
            if reply.started:
                record.first_token_seconds, self._read_at_bytes = self._heard - self._started, BATCH_BYTES
            record.response_id = reply.id
            self._save(record)
        # A reply is never held up for memory. Where there is none for its copy, the transcript is cut.
        if reading.kept_bytes > BATCH_BYTES:
            held_bytes = BASE_BYTES + len(self._request or b"") + reading.kept_bytes
            if not self.memory.try_resize(held_bytes):
                reading.keep_no_more()

    def stop(self, ending: Result) -> None:
        """Note how the connections ended, the first time. What the reply itself says may yet overrule that."""
        if not self._is_stopped:
            self._is_stopped, self.record.result = True, ending
            now = perf_counter()
            self.record.latency_seconds = now - self._started
            if ending == "cancelled":
                self.record.idle_seconds = now - self._heard

    @property
    def has_large_reply(self) -> bool:
        """Whether `read_facts` should be left to `read_large_facts`."""
        return self._awaits_facts or (self._reading is not None and self._reading.unparsed_bytes > LARGE_BYTES)

    @property
    def is_large(self) -> bool:
        """Whether `finish` should be left to `finish_large`."""
        return self._awaits_facts or self._text_bytes() > LARGE_BYTES

    def _text_bytes(self) -> int:
        reply_bytes = self._reading.unparsed_bytes + self._reading.reply.answer_chars if self._reading else 0
        return len(self._request or b"") + reply_bytes

    async def read_large_facts(self) -> None:
        assert self._reading is not None
        huge = self._reading.unparsed_bytes > HUGE_BYTES
        self._awaits_facts = True  # It stays so if the caller leaves meanwhile, when the thread may still be at work.
        try:
            self.record, self._reading = await self.memory.budget.offload.run(self._with_facts, huge=huge)
            self._has_facts = True
        except TooCostlyError:
            self._reading.keep_no_more()
        self._awaits_facts = False

    def _with_facts(self) -> tuple[Exchange, ReplyReader]:
        return self.record, self.read_facts()

    async def finish_large(self) -> Exchange:
        if self.has_large_reply:
            await self.read_large_facts()
        self.read_facts()
        huge = self._text_bytes() > HUGE_BYTES or is_huge(self._request or b"")
        try:
            return await self.memory.budget.offload.run(self.finish, huge=huge)
        except TooCostlyError:
            return self.record

    @property
    def makes_transcript(self) -> bool:
        return self._request is not None

    def __getstate__(self) -> dict[str, object]:
        """What the helper process gets. It knows of no earlier messages, so its transcript is a whole one."""
        return self.__dict__ | dict.fromkeys(("memory", "_save", "_messages", "_to_split"))

    def read_facts(self) -> ReplyReader:
        """After `stop`: fill in all of the record but its transcript. Any thread may do this, and `finish`."""
        reading = self._reading = self._reading or ReplyReader(self._api.reply(), None, self._limit)
        if not self._has_facts:
            self._has_facts, record = True, self.record
            _read(reading, bytes(self._unread), last=True)
            record.result = _result(record.result, record.status, reading)
            if record.result != "cancelled":
                record.idle_seconds = None
            reading.reply.fill(record)
        return reading

    def finish(self) -> Exchange:
        record, reading = self.record, self.read_facts()
        if self._request is not None:
            try:
                if record.result == "upstream_error" and self._headers is not None:
                    reading.error = error_text(reading.reply.failure or self.own_error, self._secrets(self._headers))
                if self._to_split:
                    record.transcript = self._messages.split(
                        record, self._to_split, self._changes, reading, self._limit
                    )
                else:
                    record.transcript = pack(reading.transcript(self._api, self._request, self._changes))
            except Exception:
                log.exception("transcript_failed")
        return record

    def _secrets(self, headers: Mapping[str, str]) -> list[str]:
        sent = [*headers.items(), *parse_qsl(self._target.partition("?")[2])]
        return [*credentials(sent), *(value for change in self._changes for value in change.headers.values())]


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
