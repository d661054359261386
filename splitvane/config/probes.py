"""The `[probes]` table."""

import json
from typing import Any, Self

from pydantic import Field, JsonValue, PrivateAttr, ValidationError, field_validator, model_validator

from splitvane.config.base import ConfigTable, InputFile, LocalPath, Positive, SettingError, Share, Variable, read_text
from splitvane.config.experiments import ArmConfig

MAX_REPEATS = 100


class ProbesConfig(ConfigTable):
    """A fixed set of cases, run against each arm by `splitvane probe` and daily by the hub."""

    cases: LocalPath = Field("cases.jsonl", validate_default=True)
    """The case set, as JSON Lines. The dashboard adds to it."""
    api: str | None = None
    """What the upstream speaks: `chat`, `responses`, `messages`, `gemini`, `converse`, or the name of an `[agents]`
    table. The default is a case's own, or else `chat`, or the agent where there is just one."""
    path: str | None = None
    """The request path, where it is not that API's usual one. It may have a query, and `{model}` for the model."""
    model: str | None = None
    """The model to ask for, where a case names none or comes from production."""
    prompt: str | None = None
    """The system prompt that your agent sends, where a case has none or comes from production. Each arm changes it
    as it would live."""
    prompt_file: InputFile | None = None
    """`prompt`, from a file."""
    tools_file: InputFile | None = None
    """A JSON list of the tools that your agent offers, in Chat's form or the API's own, where a case has none or
    comes from production."""
    body: dict[str, JsonValue] = {}
    """Other fields that your agent sends, such as `{ temperature = 0.2 }`."""
    headers: dict[str, str] = {}
    """Other headers that your agent sends."""
    api_key_env: Variable | None = None
    """The variable that holds the key to send, where the upstream takes each caller's own."""
    judge: str | bool = True
    """The judge scorer that checks key points. `true` is the first one, if any; `false` matches them as text."""
    sample: int = Field(80, ge=0)
    """How many cases to run, drawn across categories and difficulties. 0 runs them all."""
    seed: int = 0
    """Picks the sample. The same seed picks the same cases."""
    repeats: int = Field(3, ge=1, le=MAX_REPEATS)
    """Attempts at each case, in each arm."""
    min_pass_rate: Share = 0.0
    """`splitvane probe` exits with 1 when an arm passes less often."""
    concurrency: int = Field(4, ge=1, le=256)
    """Calls at once."""
    timeout_seconds: Positive = 120
    """The longest wait for one reply."""
    daily: bool = True
    """Whether the hub runs the cases once a day."""

    _prompt: str | None = PrivateAttr()
    _tools: list[dict[str, Any]] = PrivateAttr()

    @property
    def system_prompt(self) -> str | None:
        return self._prompt

    @property
    def tools(self) -> list[dict[str, Any]]:
        return self._tools

    @field_validator("path")
    @classmethod
    def _check_path(cls, path: str | None) -> str | None:
        if path is not None and not path.startswith("/"):
            raise ValueError('must start with a slash, such as "/v1/chat/completions".')
        return path

    @model_validator(mode="after")
    def _check_headers(self) -> Self:
        try:
            ArmConfig(headers=self.headers)
        except ValidationError as error:
            raise error.errors()[0]["ctx"]["error"] from None
        return self

    @model_validator(mode="after")
    def _read_files(self) -> Self:
        if self.prompt is not None and self.prompt_file:
            raise SettingError("prompt_file", "is set beside `prompt`. Keep one of them.")
        self._prompt = read_text(self.prompt_file, "prompt_file") if self.prompt_file else self.prompt
        try:
            self._tools = json.loads(read_text(self.tools_file, "tools_file")) if self.tools_file else []
        except json.JSONDecodeError as error:
            raise SettingError("tools_file", f"names {self.tools_file}, which is not JSON: {error}.") from None
        if not isinstance(self._tools, list) or not all(isinstance(tool, dict) for tool in self._tools):
            raise SettingError("tools_file", "must hold a list of tools, as in the `tools` of a request.")
        return self
