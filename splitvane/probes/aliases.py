"""The other ways in which people write a case's keys and its expected calls, brought to the usual one."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from splitvane.config.base import SettingError
from splitvane.scorers.turns import parsed


def _letters(key: str) -> str:
    return re.sub(r"[\s_-]", "", key.casefold())


def _usual(spellings: Mapping[str, str]) -> dict[str, str]:
    return {_letters(other): key for key, others in spellings.items() for other in (key, *others.split())}


_CASE_KEYS = _usual(
    {
        "input": "messages question",
        "key_points": "expected_key_points",
        "expected_tools": "expected_tool expect_tools expected_tool_calls expected_calls",
        "expected_arguments": "expected_args expected_tool_arguments expected_tool_args arguments",
        "expected_refusal": "expect_refusal expects_refusal should_refuse refusal refuse",
    }
)
_CALL_KEYS = _usual({"name": "tool tool_name", "arguments": "args parameters params input"})
_OF_A_RECORDED_CALL = ("id", "call_id", "type")


def _renamed(given: Iterable[tuple[str, Any]], usual: Mapping[str, str]) -> dict[str, Any]:
    """A null counts as left out. A key that is not known stays, for the model to refuse."""
    found: dict[str, Any] = {}
    for key, value in given:
        if value is not None:
            if (name := usual.get(_letters(key), key)) in found:
                raise SettingError(name, f'is given twice, the second time as "{key}". Keep one.')
            found[name] = value
    return found


def _decoded(arguments: object) -> object:
    return parsed(arguments) if isinstance(arguments, str) else arguments


def _call(given: Any) -> Any:
    if not isinstance(given, dict):
        return {"name": given}
    call = _renamed((given["function"] if isinstance(given.get("function"), dict) else given).items(), _CALL_KEYS)
    kept = {key: value for key, value in call.items() if key not in _OF_A_RECORDED_CALL}
    return kept | {"arguments": _decoded(call.get("arguments") or {})}


def _by_name(given: object) -> bool:
    """Whether it is `{"tool": {arguments}}`, where a single call's name would be text."""
    if not (given and isinstance(given, dict)):
        return False
    return given.keys().isdisjoint(("function", "arguments")) and all(isinstance(own, dict) for own in given.values())


def _calls(tools: Any, arguments: Any) -> list[Any]:
    """Arguments that stand apart are listed in the tools' order, keyed by their names, or those of the only tool."""
    calls = []
    for tool in tools if isinstance(tools, list | tuple) else [tools]:
        calls += [{"name": name, "arguments": own} for name, own in tool.items()] if _by_name(tool) else [_call(tool)]
    if not arguments:
        return calls
    names = [str(call.get("name")) for call in calls]
    if _by_name(arguments) and arguments.keys() <= set(names):
        arguments = [arguments.get(name) for name in names]
    elif not isinstance(arguments, list):
        arguments = [arguments]
    if len(arguments) != len(calls) or any(call.get("arguments") for call in calls):
        raise SettingError(
            "expected_arguments",
            'does not say which tool they are for. Write "expected_tools": [{"name": "...", "arguments": {...}}].',
        )
    return [call | {"arguments": _decoded(own or {})} for call, own in zip(calls, arguments, strict=True)]


def respelt(record: Mapping[str, Any], keys: Iterable[str]) -> dict[str, Any]:
    """The case under its usual `keys`, whatever their letter case and spacing, with `expected` flattened."""
    given: list[tuple[str, Any]] = []
    for key, value in record.items():
        if _letters(key) in ("expected", "expect") and isinstance(value, dict):
            given += ((f"expected_{inner}", item) for inner, item in value.items())
        else:
            given.append((key, value))
    case = _renamed(given, {_letters(key): key for key in keys} | _CASE_KEYS)
    calls = _calls(case.get("expected_tools") or [], _decoded(case.pop("expected_arguments", None)))
    return case | {"expected_tools": calls}
