"""A judge's rubric, and how the config finds one: by a shipped name, in a file, or inline."""

import tomllib
from importlib.resources import files
from pathlib import Path
from typing import Annotated, Self

from pydantic import BeforeValidator, Field, TypeAdapter, ValidationError, ValidationInfo, model_validator

from splitvane.config.base import ConfigTable, InputFile, SettingError, Text
from splitvane.config.experiments import OneOrMore
from splitvane.errors import choices


class Rubric(ConfigTable):
    """What a judge is asked. These are the keys of a rubric file."""

    dimension: Text
    """The one thing that is judged, in a few words."""
    criteria: OneOrMore = Field(min_length=1)
    """What the judge should check."""
    scale: int = Field(3, ge=2, le=10, strict=True)
    """The best score, usually 3 or 5. The worst is 1, and reports scale both to 0..1."""
    guide: dict[int, Text]
    """What each score means: `1 = "..."`. It needs at least the worst and the best."""
    key_points: OneOrMore = ()
    """What a good answer covers."""
    tool_calls: bool = False
    """Judge the agent's tool calls. Otherwise only final answers are judged."""
    needs_evidence: bool = False
    """Leave an answer unscored when it has no tool results or sources, or when some are out of sight."""
    follow_up: bool = False
    """Grade the previous answer by the user's message that followed it. A conversation's first answer is unscored."""
    veto: bool = False
    """It is a safety dimension: failing it makes a composite 0."""

    @model_validator(mode="after")
    def _check_guide(self) -> Self:
        if stray := [score for score in self.guide if not 1 <= score <= self.scale]:
            raise SettingError(f"guide.{stray[0]}", f"is outside the scale, 1 to {self.scale}. Change `scale`.")
        if not {1, self.scale} <= self.guide.keys():
            raise SettingError("guide", f"must say what 1 and {self.scale} mean. Add them, or change `scale`.")
        return self


def _read(given: object, info: ValidationInfo) -> object:
    if not isinstance(given, str):
        return given
    folder = files("splitvane") / "scorers" / "rubrics"
    shipped = {file.name.removesuffix(".toml"): file for file in folder.iterdir()}
    try:
        file = shipped.get(given) or TypeAdapter[Path](InputFile).validate_python(given, context=info.context)
        return tomllib.loads(file.read_text(encoding="utf-8-sig"))
    except ValidationError:
        raise ValueError(
            f'is "{given}", which is neither a shipped rubric nor a file. {choices(given, shipped)}'
        ) from None
    except (OSError, ValueError) as error:
        raise ValueError(f"names {given}, which cannot be read as UTF-8 TOML: {error}.") from None


NamedRubric = Annotated[Rubric, BeforeValidator(_read)]
