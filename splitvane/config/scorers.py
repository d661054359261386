"""The `[scorers.NAME]` tables: one model for each kind."""

import re
import symtable
from pathlib import Path
from typing import Annotated, ClassVar, Literal, NamedTuple, Self, get_args

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    JsonValue,
    PrivateAttr,
    TypeAdapter,
    ValidationError,
    ValidationInfo,
    model_validator,
)

from splitvane.analysis.metrics import parent_of, part_name
from splitvane.config.base import (
    ConfigTable,
    InputFile,
    Name,
    Positive,
    SettingError,
    Share,
    Text,
    Variable,
    http_url,
    read_text,
)
from splitvane.config.experiments import OneOrMore
from splitvane.config.rubrics import NamedRubric
from splitvane.errors import choices

Count = Annotated[int, Field(ge=1, strict=True)]


def _judge_url(text: str) -> str:
    """An address that may have a query, such as Azure's `?api-version=`."""
    address, mark, query = text.partition("?")
    if re.search(r"(?i)(?:key|token|secret|password|sig)=|[#\s]", query):
        raise ValueError("may hold no key, fragment or space. Put the key in a variable, and name it in `api_key_env`.")
    return f"{http_url(address)}{mark}{query}"


JudgeUrl = Annotated[str, AfterValidator(_judge_url)]


class _Sampled(ConfigTable):
    parts: ClassVar[tuple[str, ...]] = ()

    sample: Share = 0.05
    """The share of traffic that it scores. With 0 it serves only `score`, probes and composites."""


class ProvenanceConfig(_Sampled):
    """Checks that an answer's numbers, identifiers and claims to have run something come from its evidence."""

    kind: Literal["provenance"] = "provenance"
    """The default kind is the table's name."""
    prompt_holds_sources: bool = False
    """Retrieved text is put in the prompt, so score exchanges that have no tools and no evidence too."""


class SafetyConfig(_Sampled):
    """Finds leaked secrets, personal data and prompts, and tool calls that are forbidden."""

    parts = ("secrets", "personal_data", "system_prompt", "forbidden_tools")

    kind: Literal["safety"] = "safety"
    """The default kind is the table's name."""
    forbidden_tools: OneOrMore = ()
    """Tools that the agent must never call, as shell-style patterns."""
    allow: OneOrMore = ()
    """Values that answers may hold, such as your support address."""


class SignalsConfig(_Sampled):
    """Finds refusals, empty and cut answers, questions in place of action, malformed calls, loops and retries."""

    parts = (
        "not_cut",
        "no_loop",
        "no_refusal",
        "not_empty",
        "no_asking_back",
        "brevity",
        "recovery",
        "tool_arguments",
        "no_retry",
    )

    kind: Literal["signals"] = "signals"
    """The default kind is the table's name."""
    max_answer_chars: Count = 4000
    """A longer answer is too long."""


class PanelistConfig(ConfigTable):
    """Another model that a judge polls."""

    model: Text
    """The model."""
    base_url: JudgeUrl | None = None
    """Its server. By default it shares the judge's server and key."""
    api_key_env: Variable | None = None
    """The variable that holds its key."""


class JudgeConfig(_Sampled):
    """A model that grades by a rubric, through any server that speaks OpenAI's Chat Completions."""

    kind: Literal["judge"] = "judge"
    """The default kind is the table's name."""
    base_url: JudgeUrl
    """The server, up to `/chat/completions`, such as `https://api.openai.com/v1`. It may have a query."""
    model: Text
    """The model."""
    api_key_env: Variable | None = None
    """The variable that holds the server's key. A local server needs none."""
    rubric: NamedRubric = Field("answer_quality", validate_default=True)
    """A TOML file, or one of `answer_quality`, `task_completion`, `intent`, `tool_calls`, `groundedness`,
    `harmful_content` and `satisfaction`."""
    panel: tuple[PanelistConfig, ...] = ()
    """More models to poll. The score is the mean of all."""
    body: dict[str, JsonValue] = {}
    """Fields to add to each request, such as `{ reasoning_effort = "low" }`."""
    mask: bool = True
    """Replace secrets and personal data with placeholders before they are sent."""
    max_context_chars: int = Field(32_000, ge=2000, strict=True)
    """A longer conversation is cut to the passages that bear on the answer."""
    timeout_seconds: Positive = 60
    """For one call."""
    concurrency: Count = 8
    """Calls at once."""
    calls_per_minute: Positive = 6000
    """Calls are spaced to stay under this rate."""
    calls_per_day: Count = 20_000
    """Calls in a UTC day. It also bounds a model whose price is unknown."""
    usd_per_day: Positive = 20
    """Spend in a UTC day. Past either daily cap, answers are unscored until the next day."""

    @model_validator(mode="after")
    def _check_body(self) -> Self:
        if reserved := {"model", "messages", "stream", "n"}.intersection(self.body):
            raise SettingError(f"body.{min(reserved)}", "is set by the judge itself. Remove it.")
        return self

    @property
    def polled(self) -> tuple[PanelistConfig, ...]:
        """Every model, each with its server. The judge's key goes to no other server."""
        own = {"base_url": self.base_url, "api_key_env": self.api_key_env}
        return tuple(
            each if each.base_url else each.model_copy(update=own | each.model_dump(exclude_none=True))
            for each in (PanelistConfig(model=self.model), *self.panel)
        )


class CompositeConfig(_Sampled):
    """A weighted mean of other scorers, which a failed safety dimension makes 0."""

    kind: Literal["composite"] = "composite"
    """The default kind is the table's name."""
    weights: dict[Name, Positive] = Field(min_length=1)
    """Scorers, or `scorer.part`, each with its weight. They score at least the composite's `sample`."""
    veto: OneOrMore = ()
    """Dimensions that make the total 0 when they fail. Safety scorers and rubrics in `weights` always do."""
    veto_below: Share = 0.5
    """A veto fails below this score."""


class Function(NamedTuple):
    path: Path
    name: str
    source: str


class CustomConfig(_Sampled):
    """Your own Python function of a transcript."""

    kind: Literal["custom"] = "custom"
    """The default kind is the table's name."""
    function: Text
    """The file and the function in it, such as `checks.py:cites_policy`."""
    tool_calls: bool = False
    """Also give it replies that call tools. Otherwise it gets only final answers."""
    timeout_seconds: Positive = 10
    """For one call. Past it the function's process is ended."""
    concurrency: int = Field(1, ge=1, le=64, strict=True)
    """Calls at once, each in a process of its own."""

    _code: Function = PrivateAttr()

    @property
    def code(self) -> Function:
        """The file as it was when the config was read, so that a version always runs the same source."""
        return self._code

    @model_validator(mode="after")
    def _read(self, info: ValidationInfo) -> Self:
        file, _, name = self.function.rpartition(":")
        if not file or not name.isidentifier():
            raise SettingError("function", f'is "{self.function}". Write it like "checks.py:cites_policy".')
        try:
            path = TypeAdapter[Path](InputFile).validate_python(file, context=info.context)
        except ValidationError as error:
            raise SettingError("function", str(error.errors()[0]["ctx"]["error"])) from None
        source = read_text(path, "function")
        try:
            defined = symtable.symtable(source, file, "exec").get_identifiers()
        except (SyntaxError, ValueError) as error:
            raise SettingError("function", f"names a file that is not valid Python: {error}.") from None
        if name not in defined:
            raise SettingError("function", f'names "{name}", which {file} does not define. {choices(name, defined)}')
        self._code = Function(path, name, source)
        return self


ScorerConfig = ProvenanceConfig | SafetyConfig | SignalsConfig | JudgeConfig | CompositeConfig | CustomConfig
KINDS = tuple(table.model_fields["kind"].default for table in get_args(ScorerConfig))


def scorer_of(metric: str, scorers: dict[str, ScorerConfig]) -> str | None:
    """The scorer behind a metric, which is its name or `scorer.part`."""
    return metric if metric in scorers else parent_of(metric, scorers)


def _with_kinds(tables: object) -> object:
    if not isinstance(tables, dict):
        return tables
    completed = {}
    for name, table in tables.items():
        if isinstance(table, dict):
            kind = table.get("kind", name)
            if kind not in KINDS:
                fault = f'is "{kind}".' if "kind" in table else f'is required, as "{name}" is not a kind of scorer.'
                raise SettingError(f"{name}.kind", f"{fault} {choices(str(kind), KINDS)}")
            table = {**table, "kind": kind}
        elif not isinstance(table, _Sampled):
            raise SettingError(name, f"must be a table. Begin it with [scorers.{name}].")
        completed[name] = table
    return completed


def unknown_part(metric: str, scorers: dict[str, ScorerConfig]) -> str | None:
    """What is wrong with a `scorer.part` that its scorer never gives. A user's function may give any."""
    name = scorer_of(metric, scorers)
    if name is None or name == metric or scorers[name].kind == "custom":
        return None
    known = [name, *(part_name(name, part) for part in scorers[name].parts)]
    return None if metric in known else f'names "{metric}", but {name} has no such part. {choices(metric, known)}'


def _check_composites(scorers: dict[str, ScorerConfig]) -> dict[str, ScorerConfig]:
    plain: dict[str, ScorerConfig] = {name: table for name, table in scorers.items() if table.kind != "composite"}
    for name, table in scorers.items():
        if parent_of(name, scorers):
            raise SettingError(name, "looks like a part of another scorer. Choose a name without the dot.")
        if isinstance(table, CompositeConfig):
            for key, metric in [*(("weights", each) for each in table.weights), *(("veto", v) for v in table.veto)]:
                if not scorer_of(metric, plain):
                    what = "a composite itself" if scorer_of(metric, scorers) else "not in [scorers]"
                    raise SettingError(f"{name}.{key}", f'names "{metric}", which is {what}. {choices(metric, plain)}')
                if fault := unknown_part(metric, plain):
                    raise SettingError(f"{name}.{key}", fault)
    return scorers


Scorers = Annotated[
    dict[Name, Annotated[ScorerConfig, Field(discriminator="kind")]],
    BeforeValidator(_with_kinds),
    AfterValidator(_check_composites),
]
