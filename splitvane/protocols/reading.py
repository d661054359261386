"""Follows a reply's bytes as they pass, in bounded memory, and joins it with its request into a transcript."""

from collections.abc import Sequence

from msgspec.structs import replace

from splitvane.plan import Change
from splitvane.protocols.api import Api
from splitvane.protocols.codings import CodingError, Inflater, TooLargeError
from splitvane.protocols.frames import FrameReader
from splitvane.protocols.prompt import joined
from splitvane.protocols.reply import Reply
from splitvane.protocols.request import change_prompt
from splitvane.protocols.sse import EventReader
from splitvane.protocols.values import Json, decode, table
from splitvane.transcript import HistoryItem, Message, Tool, Transcript, join_parts

DEFAULT_LIMIT = 16 * 2**20
_ERROR_PAGE_BYTES = 16_384
_BLANK = b"\xef\xbb\xbf \t\r\n"


class ReplyReader:
    """Past `limit` bytes a stream is still read for its facts, but no more of its text is kept."""

    __slots__ = ("_events", "_inflater", "_limit", "_size", "_whole", "error", "is_error_page", "lost", "reply")

    def __init__(self, reply: Reply, coding: str | None = None, limit: int = DEFAULT_LIMIT) -> None:
        self.reply = reply
        self.is_error_page = False
        """Its status is not 2xx, so the body says why, in whatever form."""
        self.error = ""
        """For the transcript. Only the sender can set it, who knows which credentials to take out."""
        self.lost = False
        """Some of the reply could not be read at all, so its having no proper end means nothing."""
        self._limit = limit
        self._size = 0
        self._whole: list[bytes] = []
        self._events: EventReader | FrameReader | None = None
        self._inflater: Inflater | None = None
        if coding and coding != "identity":
            try:
                self._inflater = Inflater(coding)
            except CodingError:
                self.lost = True

    @property
    def unparsed_bytes(self) -> int:
        """How much is left for `end` to decode."""
        return self._size if self._whole else 0

    @property
    def cut(self) -> bool:
        return self.lost or not self.reply.keeps_text

    @property
    def kept_bytes(self) -> int:
        return min(self._size, self._limit) if self.reply.keeps_text else 0

    def __getstate__(self) -> tuple[None, dict[str, object]]:
        """A copy in another process can end the reply, but be fed no more of it."""
        return None, {name: getattr(self, name) for name in self.__slots__} | {"_inflater": None}

    def keep_no_more(self) -> None:
        """Act as if past the limit from now on."""
        self.reply.keeps_text = False
        if self._whole:
            self.lost = True
            self._whole.clear()

    def feed(self, data: bytes) -> None:
        if self.lost or not data:
            return
        if self._inflater:
            try:
                data = self._inflater.feed(data, self._limit)
            except (CodingError, TooLargeError):
                self.lost = True
                return
        if not self._size:
            # The first byte tells JSON from a stream. Content types do not: servers get them wrong.
            if not (data := data.lstrip(_BLANK)):
                return
            if data[0] not in b'{["':
                self._events = (EventReader if data[0] > 1 else FrameReader)(self._limit)
        self._size += len(data)
        if self.is_error_page and self._size - len(data) < _ERROR_PAGE_BYTES:
            self.reply.failure += data[:_ERROR_PAGE_BYTES]
        if self._events:
            self.reply.read_events(self._events.feed(data))
            if self._size > self._limit:
                self.reply.keeps_text = False
        elif self._size <= self._limit:
            self._whole.append(data)
        else:
            self.lost = True
            self._whole.clear()

    def end(self) -> None:
        if self._events and not self.lost:
            self.reply.read_events(self._events.end())
            self.lost = self._events.dropped
        elif not self.lost:
            whole, self._whole = b"".join(self._whole), []
            self.reply.read_whole(decode(whole))
            if self.reply.failed and not self.is_error_page:
                self.reply.failure = whole[:_ERROR_PAGE_BYTES]
        self.reply.lost = self.lost
        self.reply.finish()

    def transcript(self, api: Api, request: bytes, changes: Sequence[Change] = ()) -> Transcript:
        """The exchange, from the caller's request and the changes that were made to it."""
        document = table(decode(request))
        history, continues = api.history(document), api.continues(document)
        prompts = read_prompts(api, document, changes, self._limit)
        own = self.without_request(changes, continues, is_cut=not document or len(prompts.prompt) == self._limit)
        whole = join_parts(own, [prompts, *history])
        if len(request) > self._limit and len(kept := _latest(whole.messages, self._limit)) < len(whole.messages):
            return replace(whole, messages=kept or own.messages, cut=True)
        return whole

    def without_request(self, changes: Sequence[Change], continues: str | None, *, is_cut: bool) -> Transcript:
        """The transcript, less the prompts, tools and conversation that `join_parts` adds."""
        reply = self.reply
        return Transcript(
            answer=reply.answer,
            messages=(Message("assistant", tool_calls=tuple(reply.calls_run)),) if reply.calls_run else (),
            tool_calls=tuple(reply.tool_calls()),
            tool_changes=tuple(
                [
                    Tool(name, new.description or "", new.parameters)
                    for change in changes
                    for name, new in change.tools.items()
                ]
            ),
            sources=tuple(reply.sources),
            refusal=reply.refusal,
            finish_reason=reply.finish_reason,
            continues=continues,
            unseen=reply.unseen,
            cut=is_cut or self.cut,
            error=self.error,
        )


def read_prompts(api: Api, document: Json, changes: Sequence[Change], most_chars: int) -> HistoryItem:
    """The system prompt as the caller sent it and as it was served. The document is changed."""
    prompt = caller_prompt = joined(api.prompt(document, leading=False))
    if document and change_prompt(api, document, changes):
        prompt = joined(api.prompt(document, leading=False))
    return HistoryItem(
        prompt=prompt[:most_chars], caller_prompt=None if caller_prompt == prompt else caller_prompt[:most_chars]
    )


def _latest(messages: Sequence[Message], chars: int) -> tuple[Message, ...]:
    """As many of the last messages as fit."""
    start = len(messages)
    for message in reversed(messages):
        chars -= len(message.text) + sum(
            len(call.arguments or "") + len(call.result or "") for call in message.tool_calls
        )
        if chars < 0:
            break
        start -= 1
    return tuple(messages[start:])
