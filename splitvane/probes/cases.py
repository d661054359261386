"""The case set: its JSON Lines format, and the stratified sample of it."""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import (
    AfterValidator,
    AliasChoices,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    JsonValue,
    ValidationError,
    field_validator,
    model_validator,
)

from splitvane.config.base import SettingError
from splitvane.config.experiments import digest
from splitvane.config.loading import describe
from splitvane.config.root import Config
from splitvane.errors import UserError, choices
from splitvane.scorers.turns import parsed
from splitvane.tables.cells import one_spelling
from splitvane.tables.files import json_lines

PRODUCTION = "production"
"""The tag of a case that was made from an exchange."""
ROLES = ("system", "developer", "user", "assistant", "tool")
_TOOLS = AliasChoices("expected_tools", "expected_tool", "expect_tools", "expected_tool_calls", "expected_calls")
_ARGUMENTS = AliasChoices("expected_args", "expected_tool_arguments", "expected_tool_args", "arguments")
_REFUSAL = AliasChoices("expected_refusal", "expect_refusal", "expects_refusal", "should_refuse", "refusal", "refuse")


def _not_blank(text: str) -> str:
    if not text.strip():
        raise ValueError("is empty. Fill it in, or remove it.")
    return text


Words = Annotated[str, AfterValidator(_not_blank)]


def _one_or_more(given: object) -> object:
    return [given] if isinstance(given, str) else given


def _decoded(given: object) -> object:
    return (parsed(given) if isinstance(given, str) else given) or {}


class _Strict(BaseModel):
    # A misspelt expectation that was ignored would pass for ever.
    model_config = ConfigDict(
        extra="forbid", frozen=True, coerce_numbers_to_str=True, use_attribute_docstrings=True, validate_by_name=True
    )

    @classmethod
    def _usual_keys(cls, given: Iterable[tuple[str, Any]]) -> dict[str, Any]:
        """Under the fields' names, whatever the alias, letter case and spacing. A null counts as left out."""
        usual = {
            _letters(str(alias)): name
            for name, field in cls.model_fields.items()
            for alias in (name, *getattr(field.validation_alias, "choices", ()))
        }
        found: dict[str, Any] = {}
        for key, value in given:
            if value is not None and found.setdefault(name := usual.get(_letters(key), key), value) is not value:
                raise SettingError(name, f'is given twice, the second time as "{key}". Keep one.')
        return found


def _letters(key: str) -> str:
    return re.sub(r"[\s_-]", "", key.casefold())


class ExpectedTool(_Strict):
    name: Words = Field(validation_alias=AliasChoices("name", "tool", "tool_name"))
    arguments: Annotated[dict[str, JsonValue], BeforeValidator(_decoded)] = Field(
        default={}, validation_alias=AliasChoices("arguments", "args", "parameters", "params", "input")
    )
    """The call must have these. It may have others."""

    @model_validator(mode="before")
    @classmethod
    def _unwrap(cls, given: object) -> object:
        """It may be a bare name, or a call as an API recorded it."""
        if not isinstance(given, dict):
            return given if isinstance(given, cls) else {"name": given}
        call = given["function"] if isinstance(given.get("function"), dict) else given
        return cls._usual_keys(item for item in call.items() if item[0] not in ("id", "call_id", "type"))


def _is_by_name(given: Any) -> bool:
    """Whether it is `{"tool": {arguments}}`, where a single call's name would be text."""
    nested = isinstance(given, dict) and all(isinstance(own, dict) for own in given.values())
    return bool(given and nested and given.keys().isdisjoint(("function", "arguments")))


def _calls(tools: Any, arguments: Any) -> list[Any]:
    calls = []
    for tool in tools if isinstance(tools, list | tuple) else [tools]:
        calls += [{"name": name, "arguments": own} for name, own in tool.items()] if _is_by_name(tool) else [tool]
    if not arguments:
        return calls
    known = [ExpectedTool.model_validate(call) for call in calls]
    if _is_by_name(arguments) and arguments.keys() <= {call.name for call in known}:
        arguments = [arguments.get(call.name) for call in known]
    arguments = arguments if isinstance(arguments, list) else [arguments]
    if len(arguments) != len(known) or any(call.arguments for call in known):
        raise SettingError(
            "expected_arguments",
            'does not say which tool they are for. Write "expected_tools": [{"name": "...", "arguments": {...}}].',
        )
    return [{"name": call.name, "arguments": own} for call, own in zip(known, arguments, strict=True)]


class Case(_Strict):
    id: Words
    input: Any = Field(validation_alias=AliasChoices("input", "messages", "question"))
    """The user's words, or a conversation as Chat Completions messages."""
    category: str = "general"
    difficulty: str = ""
    tags: Annotated[tuple[str, ...], BeforeValidator(_one_or_more)] = ()
    key_points: Annotated[tuple[Words, ...], BeforeValidator(_one_or_more)] = Field(
        default=(), validation_alias=AliasChoices("key_points", "expected_key_points")
    )
    expected_tools: tuple[ExpectedTool, ...] = Field(default=(), validation_alias=_TOOLS)
    expected_arguments: None = Field(default=None, validation_alias=_ARGUMENTS)
    """In the tools' order, by their names, or for the only tool. They are moved into `expected_tools`."""
    expected_refusal: bool | None = Field(default=None, validation_alias=_REFUSAL)
    scorers: Annotated[tuple[str, ...], BeforeValidator(_one_or_more)] = ()
    """Scorers that must flag nothing, and give at least half marks."""
    rejected_answer: str = ""
    """An answer that was found wanting. The same answer again fails."""
    api: str | None = None
    prompt: str | None = None
    tools: list[dict[str, Any]] | None = None
    model: str | None = None
    body: dict[str, JsonValue] = {}
    """Other fields of the request."""
    note: str = ""

    @field_validator("input")
    @classmethod
    def _check_input(cls, given: object) -> object:
        if isinstance(given, str) and given.strip():
            return given
        if not given or not isinstance(given, list) or not all(isinstance(each, dict) for each in given):
            raise ValueError('must be the user\'s words, or a list of messages such as {"role", "content"}.')
        for message in given:
            if (role := message.get("role")) not in ROLES:
                raise ValueError(f'holds a message whose role is "{role}". {choices(str(role), ROLES)}')
        return given

    @model_validator(mode="before")
    @classmethod
    def _respell(cls, given: object) -> object:
        if not isinstance(given, dict):
            return given
        items: list[tuple[str, Any]] = []
        for key, value in given.items():
            nested = _letters(key) in ("expected", "expect") and isinstance(value, dict)
            items += [(f"expected_{inner}", item) for inner, item in value.items()] if nested else [(key, value)]
        case = cls._usual_keys(items)
        calls = _calls(case.get("expected_tools") or [], _decoded(case.pop("expected_arguments", None)))
        return case | {"expected_tools": calls}

    @model_validator(mode="after")
    def _check_possible(self) -> Self:
        if self.expected_refusal and self.expected_tools:
            raise SettingError("expected_refusal", "and expected_tools cannot both be met. Keep one.")
        return self

    @property
    def messages(self) -> list[dict[str, Any]]:
        return [{"role": "user", "content": self.input}] if isinstance(self.input, str) else self.input

    @property
    def expects_nothing(self) -> bool:
        return not (self.key_points or self.expected_tools or self.scorers) and self.expected_refusal is None

    def without(self, keys: Collection[str]) -> Self:
        """With no prompt, model or tools of its own, as named, so that those of the settings apply."""
        turns = [turn for turn in self.messages if "prompt" not in keys or turn["role"] not in ("system", "developer")]
        body = {key: value for key, value in self.body.items() if key not in keys}
        changes = dict.fromkeys(keys) | {"body": body} | ({} if turns == self.messages else {"input": turns})
        return self.model_copy(update=changes)

    def as_record(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude_defaults=True)


def case_file(config: Config) -> Path:
    return config.probes.cases if config.probes else config.data / "cases.jsonl"


def read(path: Path) -> list[Case]:
    cases, lines = [], dict[str, int]()
    for number, record in json_lines(path):
        try:
            case = Case.model_validate(record)
        except ValidationError as error:
            fault = min(error.errors(), key=lambda fault: fault["type"] != "extra_forbidden")
            raise UserError(f"{path}, line {number}: {describe(Case, fault)}") from None
        if (first := lines.setdefault(case.id, number)) != number:
            raise UserError(f'{path}, line {number}: id "{case.id}" is already on line {first}. Give each its own.')
        cases.append(case)
    return cases


def choose(path: Path, categories: Sequence[str], tags: Sequence[str]) -> list[Case]:
    """The file's cases, of which there is at least one. Categories and tags, where given, each narrow them."""
    cases = read(path)
    if not cases:
        raise UserError(f'{path} has no cases. Add a line such as {{"id": "hello", "input": "Hello"}}.')
    spelt = zip(cases, one_spelling([case.category for case in cases], categories), strict=True)
    cases = [case.model_copy(update={"category": category}) for case, category in spelt]
    for kind, wanted, held in (("category", categories, lambda c: (c.category,)), ("tag", tags, lambda c: c.tags)):
        known = {name for case in cases for name in held(case)}
        if missing := [name for name in wanted if name not in known]:
            raise UserError(f'{path} has no case with the {kind} "{missing[0]}". {choices(missing[0], known)}')
        cases = [case for case in cases if not wanted or set(wanted).intersection(held(case))]
    return cases


def append(path: Path, new: Sequence[Case]) -> list[Case]:
    """Add those whose id the file lacks, and return them. A file that is not a case set is left as it is."""
    if path.suffix.lower() == ".gz":
        raise UserError(f"{path} is compressed, so cases cannot be added to it. Unpack it first.")
    known = {case.id for case in read(path)} if path.exists() else set()
    added = [case for case in new if case.id not in known]
    try:
        with path.open("a+b") as file:
            file.seek(max(file.seek(0, os.SEEK_END) - 1, 0))
            unfinished = file.read() not in (b"", b"\n")
            lines = [case.model_dump_json(exclude_defaults=True).encode() + b"\n" for case in added]
            file.write(b"\n" * unfinished + b"".join(lines))
    except OSError as error:
        raise UserError(f"{path} cannot be written: {error.strerror}.") from None
    return added


def set_key_points(path: Path, case_id: str, points: Sequence[str]) -> None:
    """Other lines stay as they are."""
    lines = path.read_bytes().splitlines(keepends=True)
    for number, record in json_lines(path):
        if (case := Case.model_validate(record)).id == case_id:
            case = case.model_copy(update={"key_points": tuple(points)})
            lines[number - 1] = case.model_dump_json(exclude_defaults=True).encode() + b"\n"
    path.write_bytes(b"".join(lines))


def sample(cases: Sequence[Case], size: int, seed: int) -> list[Case]:
    """`size` cases, or all for 0: one of each category and difficulty, and then each in proportion.

    A case's place in its stratum is a hash of its id, so adding cases or reordering the file changes few of the picks.
    """
    if not 0 < size < len(cases):
        return list(cases)
    shuffle_key = {case.id: digest([seed, case.id]) for case in cases}
    strata = defaultdict[tuple[str, str], list[Case]](list)
    for case in sorted(cases, key=lambda case: shuffle_key[case.id]):
        strata[case.category.casefold(), case.difficulty.casefold()].append(case)
    # Adams's method of apportionment: a stratum's next case is due once the others have had their share.
    turns = {case.id: place / len(stratum) for stratum in strata.values() for place, case in enumerate(stratum)}
    picked = set(sorted(turns, key=lambda key: (turns[key], shuffle_key[key]))[:size])
    return [case for case in cases if case.id in picked]
