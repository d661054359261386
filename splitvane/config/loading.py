"""Reads a config file, and words its faults: the file, the key, the cause and what to do."""

import re
import tomllib
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar, get_args, get_origin

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from splitvane.config.base import SettingError
from splitvane.config.experiments import ExperimentConfig
from splitvane.config.root import Config
from splitvane.errors import UserError, choices

MAX_BYTES = 4 * 2**20
_Model = TypeVar("_Model", bound=BaseModel)


def load(path: Path, files: list[Path] | None = None) -> Config:
    """The config in `path`. The files that it names are added to `files`, even when it is faulty."""
    return validate(Config, read_toml(path), path, files)


def read_toml(path: Path) -> dict[str, Any]:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise UserError(f"{path}: it is larger than 4 MB. Move long prompts to files of their own.")
        text = path.read_text(encoding="utf-8-sig")
        return tomllib.loads(text)
    except FileNotFoundError:
        raise UserError(f"{path}: there is no such file. Run `splitvane init`, or name one with -c.") from None
    except OSError as error:
        raise UserError(f"{path}: it cannot be read: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise UserError(f"{path}: it is not UTF-8 text. Save it as UTF-8.") from None
    except ValueError as error:
        # The key that it quotes may be a pinned user's id.
        fault = re.sub(r"(?<='pin'), '.*'|(?<=inline table key) '.*'", "", str(error))
        raise UserError(f"{path}: it is not valid TOML: {fault}. {_advice(text, fault)}") from None
    except RecursionError:
        raise UserError(f"{path}: its tables are nested too deeply. Flatten them.") from None


def _advice(text: str, fault: str) -> str:
    """Text pasted from a page brings curly quotes and no-break spaces, which look right in an editor."""
    if place := re.search(r"line (\d+), column (\d+)", fault):
        line, column = map(int, place.groups())
        if not (char := text.split("\n")[line - 1][column - 1 : column]).isascii():
            return f"A {unicodedata.name(char, 'stray character').lower()} stands there. Type it again as plain text."
    return 'Each key stands once, as key = "text".'


def validate(model: type[_Model], tables: dict[str, Any], path: Path, files: list[Path] | None = None) -> _Model:
    """Check tables that were read from `path`."""
    try:
        return model.model_validate(
            tables, context={"folder": path.absolute().parent, "files": [] if files is None else files}
        )
    except ValidationError as error:
        # A misspelt key comes first, as it is often why another is missing.
        faults = sorted(error.errors(), key=lambda fault: fault["type"] != "extra_forbidden")
        raise UserError("\n".join(f"{path}: {describe(model, fault)}" for fault in faults[:10])) from None


def tables_in(annotation: Any) -> Iterator[type[BaseModel]]:
    """The models that a field's type mentions."""
    if get_origin(annotation) is None and isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for inner in get_args(annotation):
        yield from tables_in(inner)


def _locate(model: type[BaseModel], location: Sequence[int | str]) -> tuple[str, set[str]]:
    """A fault's key as the file spells it, and the keys that are valid beside it."""
    parts: list[str] = []
    models, valid, named = [model], set[str](), False
    for step in map(str, location):
        tagged = [
            each
            for each in models
            if "kind" in each.model_fields and step in get_args(each.model_fields["kind"].annotation)
        ]
        if named:
            named = False
        elif step == "[key]":
            continue
        elif tagged and len(models) > 1:
            models = tagged
            continue
        else:
            valid = {key for each in models for key in each.model_fields}
            types = [each.model_fields[step].annotation for each in models if step in each.model_fields]
            named = any(get_origin(annotation) in (dict, tuple, list) for annotation in types)
            models = [found for annotation in types for found in tables_in(annotation)]
        parts.append(step)
    return ".".join(parts), valid


def describe(model: type[BaseModel], fault: ErrorDetails) -> str:
    key, valid = _locate(model, fault["loc"])
    context, given = fault.get("ctx", {}), fault["input"]
    cause = context.get("error")
    # A fault is sent to webhooks, so it names no pinned user and shows no header's value.
    whole_key = f"{key}.{cause.key}" if isinstance(cause, SettingError) else key
    if pins := re.match(r"(experiments\.(?:(?!\.arms\.).)+?\.pin)\.", whole_key):
        return f'{pins[1]} has an entry that names none of the arms. Write each as "USER" = "ARM", both in quotes.'
    if re.search(r"\.headers?\.", key) and fault["type"] == "string_type":
        return f"{key} must be text, in quotes."
    if isinstance(cause, SettingError):
        return f"{key}.{cause.key} {cause}".removeprefix(".")
    if cause:
        return f"{key} {cause}"
    match fault["type"]:
        case "extra_forbidden":
            name = str(fault["loc"][-1])
            if name not in valid and name in model.model_fields:
                return f"{key} is not a known key. `{name}` belongs at the top of the file, above the first table."
            if fault["loc"][2:3] == ("arms",) and name not in valid and name in ExperimentConfig.model_fields:
                return f"{key} is not a key of an arm. Put it under [experiments.{fault['loc'][1]}], above the arms."
            return f"{key} is not a known key. {choices(name, valid)}"
        case "missing":
            return f"{key} is required. Add it."
        case "literal_error":
            return f'{key} is "{given}". {choices(str(given), str(context["expected"]).split(chr(39))[1::2])}'
        case "model_type" | "dict_type":
            return f"{key} must be a table of keys and values."
        case "path_type":
            return f"{key} must be a path, in quotes."
        case "invalid-json-value":
            return f"{key} has no form in JSON. Put it in quotes."
        case "tuple_type" | "list_type":
            return f"{key} must be a list, in square brackets."
    shown = "" if isinstance(given, dict | list) else f" is {given!r:.60}, but it"
    return key + shown + " " + fault["msg"].removeprefix("Input ").removeprefix("String ") + "."
