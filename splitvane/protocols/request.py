"""A caller's request: what it says, and what arms make of it."""

from collections.abc import Sequence
from typing import Any
from urllib.parse import quote, unquote

import msgspec

from splitvane.plan import Change
from splitvane.protocols import prompt
from splitvane.protocols.api import Api
from splitvane.protocols.body import fields, lookup, merge, opened
from splitvane.protocols.prompt import Piece
from splitvane.protocols.values import UNREADABLE, Json, decode, identifier, mask_surrogates, unmask_surrogates

_encode = msgspec.json.Encoder().encode


class Request:
    """A body is decoded as it is used, so any method may raise `values.UNREADABLE`."""

    __slots__ = ("_data", "_leading", "_masked", "_texts", "api", "body", "target")

    def __init__(self, api: Api, data: bytes, target: str = "") -> None:
        self.api, self._data = api, data
        self.target = target
        """The path and query. `apply` changes it where the path names the model."""
        self._masked = False
        self._leading: list[Piece] | None = None
        self._texts: list[str] | None = None
        try:
            self.body = fields(data)
        except UNREADABLE:
            self._masked = True
            self.body = fields(mask_surrogates(data.removeprefix(b"\xef\xbb\xbf")))
        if not api.accepts(self.body):
            raise ValueError(f"not a {api.name} request")

    @property
    def model(self) -> str | None:
        """The model that the caller asked for. Azure's clients name a deployment in the path, and that one answers."""
        in_path = self.api.model_span(self.target)
        return identifier(unquote(self.target[in_path]) if in_path else opened(self.body, "model"))

    def name_at(self, path: Sequence[str]) -> str | None:
        """The id at a path of keys."""
        found: Any = lookup(self.body, path)
        return identifier(msgspec.json.decode(found) if type(found) is msgspec.Raw else found)

    def has_prompt_place(self) -> bool:
        """Whether an arm could change the prompt. One that cannot be read raises here, and so for every arm alike."""
        self._leading_pieces()
        return self.api.has_prompt

    def prompt_holds(self, passage: str) -> bool:
        # The leading pieces are looked at first, as finding the others means opening every message.
        for piece in self._leading_pieces():
            if passage in piece.text:
                return True
        if self._texts is None:
            self._texts = [piece.text for piece in self.api.prompt(self.body, leading=False)]
        return any(passage in text for text in self._texts)

    def items(self) -> list[bytes]:
        """The JSON of each item of the conversation, for `Api.read_item`. On a new request, none has been parsed."""
        return [self._json(item) for item in self.api.items(self.body)]

    def tools(self) -> bytes:
        """A JSON object with just the fields that declare tools, for `Api.tools`."""
        return self._json({key: self.body[key] for key in self.api.tool_fields if key in self.body})

    def apply(self, changes: Sequence[Change]) -> bytes:
        """The body with these changes made. Where they leave it alone, it is the very bytes that came."""
        changed = change_prompt(self.api, self.body, changes, self._leading)
        self._leading = self._texts = None
        for change in changes:
            if change.body:
                merge(self.body, change.body)
                changed = True
            if change.model:
                changed |= self._set_model(change.model)
        return self.encode() if changed else self._data

    def encode(self) -> bytes:
        return self._json(self.body)

    def _json(self, value: Any) -> bytes:
        data = _encode(value)
        return unmask_surrogates(data) if self._masked else data

    def _set_model(self, model: str) -> bool:
        """Say whether the body changed."""
        if in_path := self.api.model_span(self.target):
            self.target = self.target[: in_path.start] + quote(model, safe="@") + self.target[in_path.stop :]
            if "model" not in self.body:
                return False
        self.body["model"] = model
        return True

    def _leading_pieces(self) -> list[Piece]:
        if self._leading is None:
            self._leading = self.api.prompt(self.body, leading=True)
        return self._leading


def can_act(api: Api, data: bytes) -> bool:
    """Whether sending this body twice could do more harm than cost. One that cannot be read might."""
    document = decode(data)
    return type(document) is not dict or api.can_act(document)


def repaired(api: Api, data: bytes, refusal: bytes) -> bytes | None:
    """The body to send once more after this reply with status 400, if the adapter can remove the cause."""
    try:
        request = Request(api, data)
        return request.encode() if api.repair(request.body, refusal) else None
    except UNREADABLE:
        return None


def changes_prompt(change: Change) -> bool:
    return bool(change.prompt or change.prepend or change.append or change.swap)


def change_prompt(api: Api, body: Json, changes: Sequence[Change], leading: list[Piece] | None = None) -> bool:
    """Make the changes to the system prompt, and say whether there were any. `leading` spares a search."""
    changed = False
    # Swaps go first, so that they act on the caller's words and never on what another arm added.
    for change in changes:
        if change.swap:
            prompt.swap(api.prompt(body, leading=False), *change.swap)
            changed = True
    for change in changes:
        if change.prompt or change.prepend or change.append:
            _write_prompt(api, body, change, api.prompt(body, leading=True) if changed or not leading else leading)
            changed = True
    return changed


def _write_prompt(api: Api, body: Json, change: Change, pieces: list[Piece]) -> None:
    if change.prompt and not pieces:
        # With nothing before the conversation, its first system message is the prompt, wherever that stands.
        pieces = api.prompt(body, leading=False)[:1]
    if not pieces:
        api.add_prompt(body, prompt.paragraphs(change.prepend, change.prompt, change.append))
    elif change.prompt:
        prompt.replace(pieces, prompt.paragraphs(change.prepend, change.prompt, change.append))
    else:
        if change.prepend:
            pieces[0].text = prompt.paragraphs(change.prepend, pieces[0].text)
        if change.append:
            pieces[-1].text = prompt.paragraphs(pieces[-1].text, change.append)
