"""Checking a tool call's arguments against the tool's JSON Schema.

The schema comes from a request, so it is not trusted: no `$ref` is fetched, patterns run on a linear-time engine,
and the work is bounded. A schema that cannot be used says nothing against the call.
"""

import json
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import msgspec
from jsonschema import Draft202012Validator, ValidationError
from jsonschema.exceptions import UnknownType
from jsonschema.validators import extend
from pydantic_core import SchemaError, SchemaValidator, core_schema
from referencing import Registry
from referencing.exceptions import Unresolvable

from splitvane.transcript import ToolCall, Transcript

MAX_CPU_SECONDS = 0.25
"""For one call, where real schemas take a millisecond. A few nested `$ref`s can ask for exponential work."""

_Keyword = Callable[[Any, Any, Any, Any], Iterator[ValidationError]]


def malformed(calls: Iterable[ToolCall], transcript: Transcript) -> Iterator[str]:
    """What is wrong with each call that names no tool on offer, or breaks its tool's schema."""
    schemas = {tool.name: tool.parameters for tool in transcript.served_tools}
    for call in calls:
        if call.name not in schemas:
            # A call that has its result may be one that the agent or the model's server ran by itself.
            if call.result is None:
                yield f"`{call.name}` is not among the tools on offer."
        # Arguments that were too large to keep were not written badly.
        elif (schema := schemas[call.name]) and call.arguments is not None and not transcript.cut:
            fault = _fault(call.arguments, schema)
            if fault:
                yield f"`{call.name}` was called with arguments that break its schema: {fault}."


def _fault(arguments: str, schema: dict[str, Any]) -> str | None:
    """How `arguments` break `schema`, without quoting their values, or None if they do not."""
    try:
        instance = msgspec.json.decode(arguments.strip() or "{}")
    except (ValueError, RecursionError):
        return "they are not JSON"
    try:
        validator = _bounded_validator()(_in_one_dialect(schema), registry=Registry())
        error: ValidationError | None = next(validator.iter_errors(instance), None)
    except (
        Unresolvable,
        UnknownType,
        RecursionError,
        TimeoutError,
        TypeError,
        AttributeError,
        ValueError,
        ArithmeticError,
    ):
        return None
    if error is None:
        return None
    # The library's other messages quote the value, which may be a secret.
    return f"at {error.json_path}, " + (
        error.message if error.validator == "required" else f"`{error.validator}` is not met"
    )


def _in_one_dialect(schema: Any) -> Any:
    """Without `$schema`, on which the library would switch to a validator that has none of our bounds."""
    if isinstance(schema, dict):
        return {key: _in_one_dialect(value) for key, value in schema.items() if key != "$schema"}
    return [_in_one_dialect(item) for item in schema] if isinstance(schema, list) else schema


def _bounded_validator() -> Any:
    deadline = time.thread_time() + MAX_CPU_SECONDS

    def bounded(keyword: _Keyword) -> _Keyword:
        def apply(validator: Any, value: Any, instance: Any, schema: Any) -> Iterator[ValidationError]:
            if time.thread_time() > deadline:
                raise TimeoutError
            return keyword(validator, value, instance, schema)

        return apply

    keywords: dict[str, Any] = {
        **Draft202012Validator.VALIDATORS,
        "pattern": _pattern,
        "uniqueItems": _unique_items,
        "additionalProperties": _additional_properties,
        # These match names with Python's backtracking engine.
        "patternProperties": _unchecked,
        "unevaluatedProperties": _unchecked,
    }
    return extend(Draft202012Validator, {name: bounded(keyword) for name, keyword in keywords.items()})  # type: ignore[no-untyped-call]


def _unchecked(*_: Any) -> Iterator[ValidationError]:
    return iter(())


def _additional_properties(validator: Any, allowed: Any, instance: Any, schema: Any) -> Iterator[ValidationError]:
    if "patternProperties" not in schema:
        yield from Draft202012Validator.VALIDATORS["additionalProperties"](validator, allowed, instance, schema)


def _pattern(_validator: Any, pattern: str, instance: Any, _schema: Any) -> Iterator[ValidationError]:
    try:
        matcher = SchemaValidator(core_schema.str_schema(pattern=pattern, regex_engine="rust-regex"))
    except SchemaError:  # Look-around and back-references have no linear-time match.
        return
    if isinstance(instance, str) and not matcher.isinstance_python(instance):
        yield ValidationError("does not match")


def _unique_items(_validator: Any, unique: bool, instance: Any, _schema: Any) -> Iterator[ValidationError]:
    """The library compares every pair of objects."""
    if unique and isinstance(instance, list) and len({json.dumps(i, sort_keys=True) for i in instance}) < len(instance):
        yield ValidationError("has repeated items")
