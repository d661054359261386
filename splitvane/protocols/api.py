"""What an adapter provides: all that is particular to one API, from its paths to how its replies read."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence, Sized
from typing import Any

from msgspec.structs import replace

from splitvane.protocols.body import opened
from splitvane.protocols.history import Declaration
from splitvane.protocols.prompt import Piece
from splitvane.protocols.values import Json
from splitvane.transcript import HistoryItem, Message, Source, Tool, ToolCall, Transcript, join_history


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
    usual_path: str
    """Where a request that splitvane writes itself is sent."""
    key_header = "Authorization"
    """Where an upstream's own key goes, unless the caller's key shows another place."""
    client_headers: Mapping[str, str] = {}
    """What every client of this API must send."""
    required_fields: Mapping[str, Any] = {}
    """Settings that a request must have, with a default for each."""
    history_field = "messages"
    tool_fields: tuple[str, ...] = ("tools",)
    has_prompt = True
    repairs = False
    """Whether `repair` can ever succeed."""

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
    def declarations(self, body: Json) -> Iterator[Declaration]:
        """The tools that are declared in `tool_fields`."""

    @abstractmethod
    def can_act(self, document: Json) -> bool:
        """Whether the server would do more than answer: run tools of its own, or add to a stored conversation."""

    @abstractmethod
    def read_item(self, item: Any, /) -> HistoryItem:
        """Read one of `items`, decoded whole."""

    @abstractmethod
    def reply(self) -> Reply: ...

    def items(self, body: Json) -> list[Any]:
        """The elements of the conversation, as far decoded as they were."""
        found = opened(body, self.history_field)
        return found if type(found) is list else []

    def tools(self, document: Json) -> list[Tool]:
        return [tool for declaration in self.declarations(document) if (tool := declaration.tool()).name]

    def continues(self, body: Json) -> str | None:
        """The provider's id of the reply or conversation that holds the earlier turns."""
        return None

    def history(self, document: Json) -> Transcript:
        """All that the request gives the model to read, apart from the system prompt."""
        items = [HistoryItem(tools=self.tools(document)), *map(self.read_item, self.items(document))]
        return replace(join_history(items), continues=self.continues(document))

    def model_span(self, target: str) -> slice | None:
        """Where the path names the model, if it does."""
        return None

    def repair(self, body: Json, refusal: bytes) -> bool:
        """Change a body that was refused with status 400, and say whether it is worth sending once more."""
        return False

    def caller(self, data: bytes) -> tuple[Any, Any]:
        """The user and the task, where this API has places of its own for them."""
        return None, None

    def error(self, status: int, code: str, message: str) -> Json:
        """The body of an error, as this API's clients expect it."""
        kind = "invalid_request_error" if status < 500 else "server_error"
        return {"error": {"message": message, "type": kind, "param": None, "code": code}}


class ModelApi(Api):
    """A provider's API. Unlike an agent's, its paths are known, and splitvane can write its requests."""

    paths: re.Pattern[str]
    """Found in the path of a call. A group named `model` holds the model."""

    @abstractmethod
    def write_messages(self, messages: Sequence[Message]) -> list[Json]: ...

    @abstractmethod
    def write_tool(self, tool: Tool) -> Json: ...

    def write(self, model: str | None, messages: list[Json], tools: list[Json]) -> Json:
        """A body from what the other two wrote. It has no system prompt yet, nor the `required_fields`."""
        fields = {"model": model, "tools": tools, self.history_field: messages}
        return {key: value for key, value in fields.items() if value}

    def model_span(self, target: str) -> slice | None:
        found = self.paths.search(target.partition("?")[0])
        return slice(*found.span("model")) if found and found.groupdict().get("model") else None
