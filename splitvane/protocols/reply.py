"""What has been read of one reply, whichever API carried it: its answer, its calls and its usage."""

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

from splitvane.protocols.sse import SseEvent
from splitvane.protocols.usage import Usage
from splitvane.protocols.values import decode
from splitvane.records import Exchange
from splitvane.transcript import CUT_SHORT, Source, ToolCall

CACHE_WARMING = "cache_warming"
"""The finish reason of a request that only fills the prompt cache, and so expects no answer."""

# Agent frameworks get a structured answer as the arguments of a tool, which they never run.
_ANSWER_TOOL = re.compile(r"final_result(_\w+)?|final_answer|set_model_response|StructuredOutput|json")
_OPENS_REASONING = re.compile(r"\s*(?:<(think|thinking|thought|reasoning)>|\[THINK\]|◁think▷)")
# Where the model's chat template writes the opening tag itself, only the closing one comes, at the end of a line.
_LONE_CLOSING = re.compile(r"</think>[ \t]*\n|^</think>", re.MULTILINE)
_RUN_TOGETHER = re.compile(r"[A-Za-z0-9]{2}|[.!?:。！？]\w")


class Reply(ABC):
    """Each adapter has its own kind, which overrides these defaults as it reads."""

    id: str | None = None
    model: str | None = None
    finish_reason: str | None = None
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
    failure = b""
    """The body or event that says why."""
    waiting = False
    """It is complete, but the answer is yet to come: the job is queued, or the turn paused."""
    lost = False
    """Some of it could not be read at all."""
    keeps_text = True
    """When false, more text is only measured."""
    answer = ""
    """It is set by `finish`."""
    answer_chars = 0
    _pending: Sequence[ToolCall] = ()
    _break: str | None = None

    def __init__(self) -> None:
        self.usage = Usage()
        self._said: list[str] = []

    @abstractmethod
    def read_whole(self, document: Any) -> None:
        """Read a reply that is one JSON value."""

    @abstractmethod
    def read_event(self, name: bytes, data: bytes) -> None:
        """Read the next event of a stream."""

    @abstractmethod
    def calls(self) -> Sequence[ToolCall]:
        """The calls that have been read, apart from those that the server runs."""

    def read_events(self, events: Sequence[SseEvent]) -> None:
        for name, data in events:
            if name == b"error":
                self.failed = True
            self.read_event(name, data)
            if self.failed and not self.failure:
                self.failure = data

    def say(self, text: str) -> None:
        """Add to the answer."""
        if self._break and text:
            joint = (self._said[-1][-1] if self._said else " ") + text[0]
            if len(joint.strip()) == 2 and (self._break == "passage" or _RUN_TOGETHER.match(joint)):
                text = "\n\n" + text
            self._break = None
        self.answer_chars += len(text)
        if self.keeps_text and text:
            self._said.append(text)

    def end_passage(self) -> None:
        """Something other than text has come, so further text is kept apart."""
        self._break = "passage"

    def end_block(self) -> None:
        """Citations cut one sentence into blocks, so the next is kept apart only if words would run together."""
        self._break = self._break or "block"

    def unsay(self) -> None:
        self.answer_chars = 0
        self._said.clear()

    def finish(self) -> None:
        """Settle the answer and the calls, once all has been read."""
        self.answer, self._pending = "".join(self._said), self.calls()
        unkept = self.answer_chars - len(self.answer)
        if not self._pending:
            self.answer = without_reasoning(self.answer, cut_short=self.finish_reason in CUT_SHORT or not self.complete)
        elif given := next((call for call in self._pending if _ANSWER_TOOL.fullmatch(call.name)), None):
            # The run ends here, so no later request shows the calls beside it.
            self.calls_run = [call for call in self._pending if not _ANSWER_TOOL.fullmatch(call.name)]
            self.answer, self._pending = _structured_answer(given.arguments or ""), ()
        self.answer_chars = len(self.answer) + unkept

    def tool_calls(self) -> Sequence[ToolCall]:
        """After `finish`, the calls that the caller has yet to run."""
        return self._pending

    @property
    def ok(self) -> bool:
        return self.complete and not self.failed

    @property
    def final(self) -> bool:
        return self.ok and not self.waiting and not self._pending

    def fill(self, record: Exchange) -> None:
        """Put what the reply says into its exchange's record, once that has its `result`."""
        self.usage.fill(record)
        record.response_id, record.model = self.id, self.model or record.model
        warming = record.finish_reason == CACHE_WARMING
        if not warming:
            record.finish_reason = self.finish_reason
        if record.result == "ok" and self.ok and not self.lost:
            record.tool_calls = len(self._pending) + len(self.calls_run)
            record.final = self.final and not warming
            record.answer_chars = self.answer_chars if record.final else None


def without_reasoning(answer: str, *, cut_short: bool) -> str:
    """An answer without the reasoning that some servers leave before it, in tags."""
    start = 0
    while opened := _OPENS_REASONING.match(answer, start):
        closing = f"</{opened[1]}>" if opened[1] else "[/THINK]" if "[" in opened[0] else "◁/think▷"
        if (end := answer.find(closing, opened.end())) < 0:
            return "" if cut_short else answer[start:]
        start = end + len(closing)
    if not start and "</think>" in answer and "<think>" not in answer and (lone := _LONE_CLOSING.search(answer)):
        start = lone.end()
    return answer[start:].lstrip() if start else answer


def _structured_answer(arguments: str) -> str:
    """Frameworks wrap a plain answer in an object of one field. Any other stays JSON."""
    match decode(arguments.encode()):
        case {"response": str(plain), **rest} | {"answer": str(plain), **rest} if not rest:
            return plain
    return arguments
