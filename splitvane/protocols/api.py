"""What an adapter provides: all that is particular to one API, from its paths to how its replies read."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any
from urllib.parse import quote

from splitvane.errors import UserError
from splitvane.protocols.body import opened
from splitvane.protocols.history import Declaration
from splitvane.protocols.prompt import PromptPiece
from splitvane.protocols.reply import Reply
from splitvane.protocols.values import Json, table, text
from splitvane.transcript import HistoryItem, Message, Tool


class Api(ABC):
    """A `body` is as `protocols.body` leaves it, decoded in part. A `document` is decoded whole."""

    name: str
    usual_path: str
    """Where a request that splitvane writes itself is sent. `{model}` stands for the model."""
    key_header = "Authorization"
    """Where an upstream's own key goes, unless the caller's key shows another place."""
    signed = False
    """Whether a client with no key signs its requests with AWS credentials."""
    client_headers: Mapping[str, str] = {}
    """What every client of this API must send."""
    required_fields: Mapping[str, Any] = {}
    """Settings that a request must have, with a default for each."""
    history_field = "messages"
    tool_fields: tuple[str, ...] = ("tools",)
    repairs = False
    """Whether `repair` can ever succeed."""

    @abstractmethod
    def accepts(self, body: Json) -> bool:
        """Whether the body has the shape that the other methods rely on."""

    @abstractmethod
    def prompt(self, body: Json, *, leading: bool) -> list[PromptPiece]:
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

    def expects(self, body: Json, path: str) -> bool:
        """False where the path only looks like one of this API's, and the body shows that it is another service's."""
        return True

    def takes_prompt(self, body: Json) -> bool:
        """Whether an arm's prompt can reach the model through this request."""
        return True

    def inherits_prompt(self, body: Json) -> bool:
        """Whether the server reuses the prompt and the tools of an earlier request, and refuses them in this one."""
        return False

    def tidy_prompt(self, body: Json) -> None:  # noqa: B027
        """After pieces of the prompt were taken out, remove whatever they leave behind that the API would refuse."""

    def set_schema(self, declaration: Declaration, schema: Json) -> None:
        holder = declaration.fields
        for key in declaration.schema_path[:-1]:
            inner = holder[key] = table(opened(holder, key))
            holder = inner
        holder[declaration.schema_path[-1]] = schema

    def warms_cache(self, body: Json) -> bool:
        """Whether the request only fills the prompt cache, and asks for no answer."""
        return False

    def price_terms(self, body: Json) -> dict[str, str]:
        """Settings that change the price, where the reply does not repeat them."""
        return {}

    def counts_tokens(self, path: str) -> bool:
        """Whether this path only counts the tokens of a request."""
        return False

    def counted(self, body: Json, path: str) -> Json:
        """The request within the body of a call that counts its tokens."""
        return body

    def items(self, body: Json) -> list[Any]:
        """The elements of the conversation, as far decoded as they were."""
        found = opened(body, self.history_field)
        return found if type(found) is list else []

    def tools(self, document: Json) -> list[Tool]:
        return [tool for declaration in self.declarations(document) if (tool := declaration.tool()).name]

    def continues(self, body: Json) -> str | None:
        """The provider's id of the reply or conversation that holds the earlier turns."""
        return None

    def history(self, document: Json) -> list[HistoryItem]:
        """All that the request gives the model to read, apart from the system prompt."""
        tools = [] if document.keys().isdisjoint(self.tool_fields) else [HistoryItem(tools=self.tools(document))]
        return [*tools, *map(self.read_item, self.items(document))]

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

    paths: Sequence[re.Pattern[str]]
    """One is found in the path of a call. A group named `model` holds the model."""
    upstreams: str = "(?!)"
    """A pattern that is found in the address of an upstream which speaks this API and no other."""
    key_variable = "OPENAI_API_KEY"
    """Where its clients look for their key."""
    count_paths: Sequence[re.Pattern[str]] = ()
    """The same for the call that counts a request's tokens."""
    stored_paths: Sequence[re.Pattern[str]] = ()
    """The same for the calls that fetch, cancel or delete a reply that the server has stored."""

    @abstractmethod
    def write_messages(self, messages: Sequence[Message]) -> list[Json]: ...

    @abstractmethod
    def write_tool(self, tool: Tool) -> Json: ...

    def write(self, model: str | None, messages: list[Json], tools: list[Json]) -> Json:
        """A body from what the other two wrote. It has no system prompt yet, nor the `required_fields`."""
        fields = {"model": model, "tools": tools, self.history_field: messages}
        return {key: value for key, value in fields.items() if value}

    def aim(self, body: Json, path: str) -> str:
        """Fit a written body to the path that it goes to, and return that with the model in place of `{model}`."""
        if "{model}" in path:
            if not (model := text(body.get("model"))):
                raise UserError(f"The path {path} needs a model. Set probes.model, or give each case a model.")
            path = path.replace("{model}", quote(model.removeprefix("models/"), safe="@"))
        if self.model_span(path) and "/deployments/" not in path:
            body.pop("model", None)
        return path

    def counts_tokens(self, path: str) -> bool:
        return _read_path(self, path)[0]

    def model_span(self, target: str) -> slice | None:
        return _read_path(self, target.partition("?")[0])[1]


@lru_cache(256)
def _read_path(api: ModelApi, path: str) -> tuple[bool, slice | None]:
    for pattern in (*api.count_paths, *api.paths):
        if found := pattern.search(path):
            return pattern in api.count_paths, slice(*found.span("model")) if found.groupdict().get("model") else None
    return False, None
