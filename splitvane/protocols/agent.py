"""Any other HTTP agent that answers in JSON or server-sent events. Its config says where things are."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import jmespath
from jmespath.exceptions import JMESPathError

from splitvane.plan import Agent
from splitvane.protocols.api import Api
from splitvane.protocols.body import lookup, merge, nested
from splitvane.protocols.history import Declaration
from splitvane.protocols.prompt import PromptPiece, pieces_at
from splitvane.protocols.reply import Reply
from splitvane.protocols.values import Json, decode, identifier, table, tables, text, tokens, written
from splitvane.transcript import HistoryItem, Source, ToolCall


def _find(expression: str | None, document: Any) -> Any:
    if expression:
        # An expression can fail on data of another type than its author had in mind.
        with suppress(JMESPathError, TypeError, ArithmeticError, RecursionError):
            return jmespath.search(expression, document)
    return None


def _listed(found: Any) -> list[Any]:
    return found if type(found) is list else [found] if found else []


def _words(found: Any, separator: str) -> str:
    """What an expression found, as text. False is what `condition && value` gives when the condition fails."""
    if type(found) is list and all(type(item) is str for item in found):
        return separator.join(found)
    return "" if found is False else written(found) or ""


def _source(found: Any) -> Source:
    if said := text(table(found).get("text")):
        return Source(said, identifier(found.get("id")) or "")
    return Source(written(found) or "")


def _call(found: Json) -> ToolCall:
    arguments, result = written(found.get("arguments")), written(found.get("result"))
    return ToolCall(text(found.get("name")), arguments, identifier(found.get("id")) or "", result)


class AgentReply(Reply):
    calls_run: list[ToolCall]
    sources: list[Source]
    waiting = True  # Until something is read, no answer is known to have come.

    def __init__(self, agent: Agent) -> None:
        super().__init__()
        self._agent = agent
        self.calls_run, self.sources = [], []
        self.complete = self.ends_with_connection = agent.done is None

    def read_whole(self, document: Any) -> None:
        self.complete = True
        if document is not None:
            self._read(document)

    def read_event(self, name: bytes, data: bytes) -> None:
        event = decode(data)
        if type(event) is not dict:
            event = {"_data": text(event) or data.decode(errors="replace")}
        event.setdefault("_event", name.decode(errors="replace") or "message")
        if _find(self._agent.done, event):
            self.complete = True
        if data != b"[DONE]":
            self._read(event)

    def calls(self) -> Sequence[ToolCall]:
        return ()

    def _read(self, document: Any) -> None:
        agent = self._agent
        self.waiting = False
        if said := _words(_find(agent.answer, document), ""):
            self.started = True
            self.say(said)
        if _find(agent.error, document):
            self.failed = True
        if self.keeps_text:
            self.sources += map(_source, _listed(_find(agent.sources, document)))
        self.calls_run += map(_call, tables(_listed(_find(agent.tool_calls, document))))
        if (count := tokens(_find(agent.input_tokens, document))) is not None:
            self.usage.input_tokens = count
        if (count := tokens(_find(agent.output_tokens, document))) is not None:
            self.usage.output_tokens = count


class AgentApi(Api):
    name = "agent"
    tool_fields = ()

    def __init__(self, agent: Agent) -> None:
        self.agent, self.usual_path = agent, agent.path
        *self._prompt_parents, self._prompt_key = (agent.prompt or "").split(".")

    def accepts(self, body: Json) -> bool:
        return True

    def takes_prompt(self, body: Json) -> bool:
        return self.agent.prompt is not None

    def prompt(self, body: Json, *, leading: bool) -> list[PromptPiece]:
        owner = lookup(body, self._prompt_parents)
        return pieces_at(owner, self._prompt_key) if self.agent.prompt and type(owner) is dict else []

    def add_prompt(self, body: Json, text: str) -> None:
        if self.agent.prompt:
            merge(body, nested([*self._prompt_parents, self._prompt_key], text))

    def declarations(self, body: Json) -> Iterator[Declaration]:
        return iter(())

    def can_act(self, document: Json) -> bool:
        return True  # It may have sent the refund before its connection broke.

    def items(self, body: Json) -> list[Any]:
        return [body]

    def read_item(self, document: Any) -> HistoryItem:
        return HistoryItem("user", _words(_find(self.agent.question, document), "\n"))

    def reply(self) -> Reply:
        return AgentReply(self.agent)

    def caller(self, data: bytes) -> tuple[Any, Any]:
        document = decode(data) if self.agent.user or self.agent.task else None
        return _find(self.agent.user, document), _find(self.agent.task, document)
