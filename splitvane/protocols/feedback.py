"""Feedback and evidence as callers write them."""

import json
import re
from datetime import UTC, datetime
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, WithJsonSchema, model_validator

from splitvane.config.base import SettingError
from splitvane.protocols.identity import user_named
from splitvane.protocols.values import identifier, mask_surrogates
from splitvane.records import MAX_MAGNITUDE, TargetKind
from splitvane.words import YES_NO

MAX_COMMENT_CHARS = 10_000

TARGETS: tuple[TargetKind, ...] = ("id", "response_id", "trace_id", "task", "user")
_HALF_CHARACTER = re.compile(r"[\ud800-\udfff]")
_NUMBER = re.compile(r"[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)(e[+-]?[0-9]+)?")


def _whole_characters(given: object) -> object:
    """JavaScript that shortens a text can cut an emoji in two, and the half cannot be stored."""
    return _HALF_CHARACTER.sub("\ufffd", given) if isinstance(given, str) else given


def _name(given: object) -> str:
    if isinstance(given, str) and _HALF_CHARACTER.search(given):
        # The form that it took when a request's body named it.
        given = json.loads(mask_surrogates(json.dumps(given).encode()))
    if isinstance(given, bool) or not isinstance(given, str | int) or not (name := identifier(given)):
        raise ValueError("must be text that is not empty, or a whole number.")
    return name


def _value(given: object) -> bool | float:
    if isinstance(given, str):
        word = given.strip().lower()
        given = float(word) if _NUMBER.fullmatch(word) else YES_NO.get(word)
    if not isinstance(given, int | float):
        raise ValueError('must be a number, true or false, "up" or "down", or null to withdraw a value.')
    if not abs(given) <= MAX_MAGNITUDE:
        raise ValueError(f"must be a finite number, no further from zero than {MAX_MAGNITUDE:g}.")
    return given if isinstance(given, bool) else float(given)


def _time(given: object) -> float:
    if isinstance(given, str):
        text = given.strip()
        try:
            if re.fullmatch(r"[0-9]{9,}(\.[0-9]+)?", text):
                given = float(text)
            else:
                moment = datetime.fromisoformat(text.upper())
                given = moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
        except ValueError:
            given = None
    if isinstance(given, bool) or not isinstance(given, int | float) or not 0 <= given <= MAX_MAGNITUDE:
        raise ValueError('must be a time in ISO 8601, like "2027-01-02T15:04:05Z", or in seconds since the epoch.')
    return float(given)


def _trace_id(given: str) -> str:
    if not re.fullmatch("[0-9a-f]{32}", trace_id := given.lower().replace("-", "").removeprefix("0x")):
        raise ValueError("must be a trace's 32 hexadecimal digits, as in the second part of `traceparent`.")
    return trace_id


def _short(comment: str) -> str:
    if len(comment) > MAX_COMMENT_CHARS:
        raise ValueError(f"is longer than {MAX_COMMENT_CHARS:,} characters. Shorten it.")
    return comment.strip()


def _as_text(given: object) -> object:
    return _whole_characters(given if isinstance(given, str) else json.dumps(given, ensure_ascii=False))


PostedText = Annotated[str, BeforeValidator(_whole_characters)]
PostedName = Annotated[str, BeforeValidator(_name), WithJsonSchema({"type": ["string", "integer"]})]
PostedValue = Annotated[Any, BeforeValidator(_value), WithJsonSchema({"type": ["number", "boolean", "string"]})]
Time = Annotated[float, BeforeValidator(_time), WithJsonSchema({"type": ["string", "number"]})]
AnyAsText = Annotated[str, BeforeValidator(_as_text), WithJsonSchema({})]


class _Posted(BaseModel):
    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True)


class FeedbackBody(_Posted):
    """One piece of feedback, about one target."""

    id: PostedName | None = None
    """The exchange, by its `X-Splitvane-Id`."""
    response_id: PostedName | None = None
    """The exchange, by the provider's id of the reply."""
    trace_id: Annotated[PostedName, AfterValidator(_trace_id)] | None = None
    """The last exchange of a trace, by the trace id in its `traceparent`."""
    task: PostedName | None = None
    """The task, by its `X-Splitvane-Task`."""
    user: Annotated[PostedName, AfterValidator(lambda name: user_named(name) or name)] | None = None
    """The user or, beside `task`, whose task it is."""
    metric: PostedText = "thumbs"
    """`thumbs`, `task_success` or a declared metric. Only a bare comment may leave it out."""
    value: PostedValue | None = None
    """A number, true or false, or "up" or "down". Null withdraws the value."""
    comment: Annotated[PostedText, AfterValidator(_short)] | None = None
    """With no `value`, it leaves an earlier value standing."""
    at: Time | None = None
    """When it happened, in ISO 8601 or seconds since the epoch. The default is now, and the latest wins."""

    @property
    def targets(self) -> list[TargetKind]:
        return [kind for kind in TARGETS if getattr(self, kind) is not None]

    @property
    def has_value(self) -> bool:
        return "value" in self.model_fields_set

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not (targets := self.targets):
            raise SettingError("id", "is missing. Name the target by one of id, response_id, trace_id, task or user.")
        if len(targets) > 1 and targets != ["task", "user"]:
            raise SettingError(
                targets[1], f"and {targets[0]} both name a target. Send one; only task may go with user."
            )
        if not self.has_value and not self.comment:
            raise SettingError("value", "is missing. Send a value, a comment, or null to withdraw a value.")
        if self.has_value and "metric" not in self.model_fields_set:
            raise SettingError("metric", 'is missing. Say what the value is of, such as "thumbs".')
        return self


class _Evidence(_Posted):
    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, given: object) -> object:
        """Many serialisers write null for a field that was never set, and Go does for an empty list."""
        return {key: value for key, value in given.items() if value is not None} if isinstance(given, dict) else given


class ToolCallBody(_Evidence):
    name: PostedText
    arguments: AnyAsText | None = None
    """Text, or any JSON."""
    result: AnyAsText | None = None
    """Text, or any JSON."""
    id: PostedText = ""
    failed: bool = False
    """The tool reported an error."""


class SourceBody(_Evidence):
    """Retrieved text or recalled memory. Plain text is short for `{"text": ...}`."""

    text: PostedText
    id: PostedName = ""


def _source(given: object) -> object:
    return {"text": given} if isinstance(given, str) else given


class EvidenceBody(_Evidence):
    """What an agent ran and recalled inside one exchange."""

    id: PostedName
    """The `X-Splitvane-Id` that the agent received."""
    tool_calls: list[ToolCallBody] = []
    sources: list[Annotated[SourceBody, BeforeValidator(_source, json_schema_input_type=str | SourceBody)]] = []
