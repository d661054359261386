"""What an adapter provides: where a request keeps its prompt and history, and how its reply reads."""

from abc import ABC, abstractmethod
from collections.abc import Sequence, Sized
from typing import Any

from splitvane.protocols.history import History
from splitvane.protocols.prompt import Piece
from splitvane.protocols.values import Json
from splitvane.transcript import Source, ToolCall


class Reply(ABC):
    """What has been read of one reply. Each adapter has its own kind, which overrides these defaults as it reads."""

    id: str | None = None
    model: str | None = None
    finish_reason: str | None = None
    input_tokens: int | None = None
    cached_tokens: int | None = None
    cache_write_tokens: int | None = None
    output_tokens: int | None = None
    reasoning_tokens: int | None = None
    cost_usd: float | None = None
    refusal = ""
    calls_run: Sequence[ToolCall] = ()
    """Calls that an agent ran inside itself."""
    sources: Sequence[Source] = ()
    unseen = False
    """The server ran a tool, whose result the model read."""
    started = False
    """The first token has come."""
    complete = False
    """It reached the end that its protocol defines."""
    ends_with_connection = False
    """Its protocol defines no end, so `complete` does not show that the caller has had all of it."""
    failed = False
    waiting = False
    """It is complete, but the answer is yet to come: the job is queued, or the turn paused."""
    keeps_text = True
    """When false, the answer is only measured."""
    answer_chars = 0
    _calls: Sized = ()
    """The calls that the caller has yet to run, in whatever form the adapter gathers them."""

    def __init__(self) -> None:
        self._said: list[str] = []

    @abstractmethod
    def read_whole(self, document: Any) -> None:
        """Read a reply that is one JSON value."""

    @abstractmethod
    def read_event(self, name: bytes, data: bytes) -> None:
        """Read the next event of a stream."""

    @abstractmethod
    def tool_calls(self) -> Sequence[ToolCall]:
        """The calls that the caller has yet to run."""

    def say(self, text: str) -> None:
        """Add to the answer."""
        self.answer_chars += len(text)
        if self.keeps_text:
            self._said.append(text)

    def unsay(self) -> None:
        self.answer_chars = 0
        self._said.clear()

    @property
    def answer(self) -> str:
        return "".join(self._said)

    @property
    def pending_calls(self) -> int:
        return len(self._calls)

    @property
    def ok(self) -> bool:
        return self.complete and not self.failed

    @property
    def final(self) -> bool:
        return self.ok and not self.waiting and not self._calls


class Api(ABC):
    """A `body` is as `protocols.body` leaves it, decoded in part. A `document` is decoded whole."""

    name: str
    key_header = "Authorization"
    """Where an upstream's own key goes, unless the caller's key shows another place."""
    has_prompt = True
    repeatable = True
    """Whether a call that reached the upstream twice would do no more harm than cost."""

    @abstractmethod
    def accepts(self, body: Json) -> bool:
        """Whether the body has the shape that the other methods rely on."""

    @abstractmethod
    def prompt(self, body: Json, *, leading: bool) -> list[Piece]:
        """The system prompt: all of it, or only what comes before the conversation."""

    @abstractmethod
    def add_prompt(self, body: Json, text: str) -> None:
        """Give a prompt to a request that has none."""

    @abstractmethod
    def history(self, document: Json) -> History: ...

    @abstractmethod
    def reply(self) -> Reply: ...

    def caller(self, data: bytes) -> tuple[Any, Any]:
        """The user and the task, where this API has places of its own for them."""
        return None, None

    def error(self, status: int, code: str, message: str) -> Json:
        """The body of an error, as this API's clients expect it."""
        kind = "invalid_request_error" if status < 500 else "server_error"
        return {"error": {"message": message, "type": kind, "param": None, "code": code}}
