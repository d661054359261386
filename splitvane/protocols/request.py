"""A caller's request: what it says, and what arms make of it."""

from collections.abc import Mapping, Sequence
from typing import Any
from urllib.parse import quote, unquote

import msgspec
from msgspec.structs import replace

from splitvane.plan import Change, Template, ToolChange
from splitvane.protocols import prompt, templates
from splitvane.protocols.api import Api
from splitvane.protocols.body import fields, lookup, merge, opened
from splitvane.protocols.identity import user_named
from splitvane.protocols.prompt import PromptPiece
from splitvane.protocols.values import UNREADABLE, Json, decode, identifier, mask_surrogates, unmask_surrogates

_encode = msgspec.json.Encoder().encode
_HOLDERS = (list, dict)


class Request:
    """A body is decoded as it is used, so any method may raise `values.UNREADABLE`."""

    __slots__ = (
        "_data",
        "_fits",
        "_leading",
        "_masked",
        "_texts",
        "_whole",
        "api",
        "body",
        "counts_tokens",
        "path",
        "target",
    )

    def __init__(self, api: Api, data: bytes, target: str = "") -> None:
        self.api, self._data = api, data
        self.target = target
        """The path and query. `apply` changes it where the path names the model."""
        self._masked = False
        self._leading: list[PromptPiece] | None = None
        self._texts: list[str] | None = None
        self._fits: dict[Template, templates.Fit | templates.Misfit] = {}
        try:
            self._whole = fields(data)
        except UNREADABLE:
            self._masked = True
            self._whole = fields(mask_surrogates(data.removeprefix(b"\xef\xbb\xbf")))
        self.path = path = target.partition("?")[0]
        self.counts_tokens = api.counts_tokens(path)
        """It asks how many tokens the request in `body` has, and for no answer."""
        self.body = api.counted(self._whole, path) if self.counts_tokens else self._whole
        if not (api.accepts(self.body) and api.expects(self.body, path)):
            raise ValueError(f"not a {api.name} request")

    @property
    def model(self) -> str | None:
        """The model that the caller asked for. Azure's clients name a deployment in the path, and that one answers."""
        in_path = self.api.model_span(self.target)
        return identifier(unquote(self.target[in_path]) if in_path else opened(self.body, "model"))

    def user_at(self, path: Sequence[str]) -> str | None:
        """The user who is named at a path of keys."""
        found: Any = lookup(self.body, path)
        return user_named(msgspec.json.decode(found) if type(found) is msgspec.Raw else found)

    def has_prompt_place(self) -> bool:
        """Whether an arm could change the prompt. One that cannot be read raises here, and so for every arm alike."""
        self._leading_pieces()
        return self.api.takes_prompt(self.body)

    def prompt_holds(self, passage: str) -> bool:
        # The leading pieces are looked at first, as finding the others means opening every message.
        for piece in self._leading_pieces():
            if passage in piece.text:
                return True
        if self._texts is None:
            self._texts = [piece.text for piece in self.api.prompt(self.body, leading=False)]
        return any(passage in text for text in self._texts)

    def declares(self, tools: Sequence[str]) -> bool:
        missing = set(tools)
        for declaration in self.api.declarations(self.body):
            missing.discard(declaration.name)
            if not missing:
                break
        return not missing

    def misfit(self, template: Template) -> templates.Misfit | None:
        """Why the prompt is not the old template filled in, if it is not."""
        if (found := self._fits.get(template)) is None:
            found = self._fits[template] = templates.fit_old(template, self._leading_pieces())
        return found if isinstance(found, templates.Misfit) else None

    def unmade(self, change: Change) -> Change:
        """A change without the parts that the caller has made itself."""
        if change.template and self._has_new(change.template):
            change = replace(change, template=None)
        added = {"prompt": change.prompt, "prepend": change.prepend, "append": change.append}
        made = {key: None for key, text in added.items() if text and self.prompt_holds(text.strip())}
        if change.prompt and prompt.joined(self._leading_pieces()).strip() != change.prompt.strip():
            made = {}
        swap = [text for pair in change.swaps.items() if not self._has_swapped(*pair) for text in pair]
        model = None if change.model == self.model else change.model
        offered = {tool.name: tool for tool in self.api.tools(decode(self.tools()))} if change.tools else {}
        tools = {
            name: new
            for name, new in change.tools.items()
            if (old := offered.get(name))
            and not (new.description in (None, old.description) and new.parameters in (None, old.parameters))
        }
        return replace(change, swap=tuple(swap) or None, model=model, tools=tools, **made)

    def _has_new(self, template: Template) -> bool:
        new = templates.fit(template.new, self._leading_pieces(), tuple(range(len(template.new))))
        # A prompt may fit both, where one template only adds text beside a variable. The longer is then the truer.
        longer = len("".join(template.new[::2])) > len("".join(template.old[::2]))
        return isinstance(new, templates.Fit) and (longer or self.misfit(template) is not None)

    def _has_swapped(self, old: str, new: str) -> bool:
        return bool(new) and self.prompt_holds(new) and (old in new or not self.prompt_holds(old))

    def items(self) -> list[bytes | msgspec.Raw]:
        """The JSON of each item of the conversation, for `Api.read_item`. On a new request, none has been parsed."""
        is_as_sent = not self._masked
        return [i if is_as_sent and type(i) is msgspec.Raw else self._json(i) for i in self.api.items(self.body)]

    def tools(self) -> bytes:
        """A JSON object with just the fields that declare tools, for `Api.tools`."""
        return self._json({key: self.body[key] for key in self.api.tool_fields if key in self.body})

    def copy(self) -> "Request":
        """A request that changes to this one leave alone. Make it before anything inside a field has been opened."""
        twin = Request.__new__(Request)
        twin.api, twin._data, twin._masked = self.api, self._data, self._masked
        twin.body = {key: value.copy() if type(value) in _HOLDERS else value for key, value in self.body.items()}
        return twin

    def with_items(self, items: list[Any]) -> bytes:
        """The body without its tools, and with these items for its conversation."""
        rest = {key: value for key, value in self.body.items() if key not in self.api.tool_fields}
        return self._json(rest | {self.api.history_field: items})

    def apply(self, changes: Sequence[Change]) -> bytes:
        """The body with these changes made. Where they leave it alone, it is the very bytes that came."""
        changed = change_prompt(self.api, self.body, changes, self._leading, self._fits)
        self._leading, self._texts, self._fits = None, None, {}
        for change in changes:
            if change.tools:
                changed |= self._change_tools(change.tools)
            if change.body and not self.counts_tokens:  # That call refuses settings such as a temperature.
                merge(self.body, change.body)
                changed = True
            if change.model:
                changed |= self._set_model(change.model)
        return self.encode() if changed else self._data

    def encode(self) -> bytes:
        return self._json(self._whole)

    def _json(self, value: Any) -> bytes:
        data = _encode(value)
        return unmask_surrogates(data) if self._masked else data

    def _change_tools(self, changes: Mapping[str, ToolChange]) -> bool:
        changed = False
        for declaration in self.api.declarations(self.body):
            if change := changes.get(declaration.name):
                changed = True
                if change.description is not None:
                    declaration.fields["description"] = change.description
                if change.parameters is not None:
                    self.api.set_schema(declaration, change.parameters)
        return changed

    def _set_model(self, model: str) -> bool:
        """Say whether the body changed."""
        if in_path := self.api.model_span(self.target):
            asked = self.target[in_path]
            self.target = self.target[: in_path.start] + quote(model, safe="@") + self.target[in_path.stop :]
            if "model" not in self.body:
                return False
            if opened(self.body, "model") == f"models/{asked}":
                model = f"models/{model}"
        self.body["model"] = model
        return True

    def _leading_pieces(self) -> list[PromptPiece]:
        if self._leading is None:
            self._leading = self.api.prompt(self.body, leading=True)
        return self._leading


def is_model_call(api: Api, data: bytes, target: str) -> bool:
    """For a request that could not be read: whether it asked this API for an answer all the same."""
    try:
        body = fields(data)
    except UNREADABLE:
        body = {}
    path = target.partition("?")[0]
    return api.expects(body, path) and not api.counts_tokens(path)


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


def change_prompt(
    api: Api,
    body: Json,
    changes: Sequence[Change],
    leading: list[PromptPiece] | None = None,
    fits: Mapping[Template, templates.Fit | templates.Misfit] | None = None,
) -> bool:
    """Make the changes to the system prompt, and say whether there were any. `leading` and `fits` spare searches."""
    if not changes or api.inherits_prompt(body) or not api.takes_prompt(body):
        return False
    changed = False
    # Templates and swaps go first, so that they act on the caller's words and never on what another arm added.
    for change in changes:
        if template := change.template:
            found = fits.get(template) if fits and not changed else None
            found = found or templates.fit_old(template, api.prompt(body, leading=True))
            if isinstance(found, templates.Fit):
                templates.rewrite(template, found)
                changed = True
    for change in changes:
        if change.swap:
            prompt.swap(api.prompt(body, leading=False), change.swaps)
            changed = True
    for change in changes:
        if change.prompt or change.prepend or change.append:
            _write_prompt(api, body, change, api.prompt(body, leading=True) if changed or not leading else leading)
            changed = True
    if changed:
        api.tidy_prompt(body)
    return changed


def _write_prompt(api: Api, body: Json, change: Change, pieces: list[PromptPiece]) -> None:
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
