"""The `[experiments.NAME]` tables, and the part of the plan that each becomes."""

import hashlib
import re
from itertools import permutations
from typing import Annotated, Any, Self

import msgspec
from pydantic import (
    AfterValidator,
    AliasChoices,
    BeforeValidator,
    Field,
    JsonValue,
    PrivateAttr,
    field_validator,
    model_validator,
)

from splitvane.config.base import (
    ConfigTable,
    HttpUrl,
    InputFile,
    Name,
    Number,
    Positive,
    SettingError,
    Share,
    Text,
    Variable,
)
from splitvane.config.templates import TemplateConfig, placeholder_in
from splitvane.errors import choices
from splitvane.plan import Arm, Change, Experiment, Match, ShadowLimits, ToolChange, Upstream


def _listed(given: object) -> object:
    return [given] if isinstance(given, str | dict) else given


OneOrMore = Annotated[tuple[Text, ...], BeforeValidator(_listed)]

DEFAULT_GUARDRAILS = {"errors": 0.02, "gave_up_waiting": 0.02}
# An arm that set these would break the caller, or hold a secret in the file.
_RESERVED_FIELDS = {"messages", "input", "system", "instructions", "systemInstruction", "stream", "model"}
_RESERVED_HEADERS = {"host", "content-length", "content-encoding", "transfer-encoding", "connection", "upgrade"}
_KEY_HEADERS = {"authorization", "x-api-key", "api-key", "x-goog-api-key", "cookie"}


def digest(content: object) -> str:
    # Changing this line moves users between arms in every running experiment.
    return hashlib.sha256(msgspec.json.encode(content, order="sorted")).hexdigest()[:12]


def _version(change: Change) -> str:
    """A final newline that an editor adds or removes makes no new version, and so costs no run."""
    texts = {key: text.rstrip("\n") for key in ("prompt", "prepend", "append") if (text := getattr(change, key))}
    if template := change.template:
        old, new = ((*parts[:-1], parts[-1].rstrip("\n")) for parts in (template.old, template.new))
        texts["template"] = msgspec.structs.replace(template, old=old, new=new)
    return "" if change == Change() else digest(msgspec.structs.replace(change, **texts))


class MatchConfig(ConfigTable):
    """Which requests an experiment applies to. Every condition must hold; a list means any one of its items."""

    prompt_contains: Text | None = None
    """A passage of the system prompt."""
    path: OneOrMore = ()
    """The request path, as a shell-style pattern."""
    model: OneOrMore = ()
    """The model that the caller asked for, as a shell-style pattern."""
    segment: OneOrMore = ()
    """The value of `X-Splitvane-Segment`."""
    header: dict[Text, str] = {}
    """Request headers, each with a shell-style pattern for its value."""


class SwapConfig(ConfigTable):
    """One passage of the system prompt, and what takes its place. A request that lacks it is in no arm."""

    old: Text
    """The passage, to the letter."""
    new: str
    """Its replacement."""


class ToolConfig(ConfigTable):
    """What changes in one tool. A request that does not offer the tool is in no arm."""

    description: Text | None = None
    """Replaces its description."""
    parameters: dict[str, JsonValue] | None = Field(None, validation_alias=AliasChoices("parameters", "schema"))
    """Replaces the JSON Schema of its arguments, which your app must still be able to run. `schema` means the same."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.description is None and self.parameters is None:
            raise SettingError("description", "is missing. Give the tool a new `description`, `parameters`, or both.")
        if self.parameters is not None:
            # Importing it is slow, and few configs need it.
            from jsonschema import Draft202012Validator, SchemaError

            try:
                Draft202012Validator.check_schema(self.parameters)
            except SchemaError as error:
                raise SettingError("parameters", f"is no JSON Schema: at {error.json_path}, {error.message}.") from None
            if self.parameters.get("type") != "object":
                raise SettingError("parameters", 'needs type = "object", with the arguments under `properties`.')
        return self


class ArmConfig(ConfigTable):
    """One version. An empty arm relays the request as it came."""

    weight: Annotated[Number, Field(ge=0, strict=True)] = 1
    """Its share of users, relative to the other arms. With 0, only the users in `pin` get it."""
    prompt: Text | None = None
    """Replaces the system prompt. The experiment then needs a `match`."""
    prompt_file: InputFile | None = None
    """`prompt`, from a file."""
    literal: bool = False
    """Send `prompt` as it stands, though it holds something that looks like a variable, such as `{docs}`."""
    template: TemplateConfig | None = None
    """Rewrites a prompt that the app fills for each request: `{ old_file = "v1.md", new_file = "v2.md" }`."""
    prepend: Text | None = None
    """Goes before the system prompt."""
    prepend_file: InputFile | None = None
    """`prepend`, from a file."""
    append: Text | None = None
    """Goes after the system prompt."""
    append_file: InputFile | None = None
    """`append`, from a file."""
    swap: Annotated[tuple[SwapConfig, ...], BeforeValidator(_listed)] = ()
    """Replaces a passage, `{ old = "...", new = "..." }`, or each in a list of them."""
    tools: dict[Text, ToolConfig] = {}
    """Changes tools by name: `tools.refund = { description = "..." }`."""
    model: Text | None = None
    """Replaces the model."""
    body: dict[str, JsonValue] = {}
    """Fields to set in the request, such as `{ temperature = 0.2 }`. Tables are merged into the caller's."""
    headers: dict[str, str] = {}
    """Headers to set on the request."""
    upstream: HttpUrl | None = None
    """Another upstream for this arm."""
    api_key_env: Variable | None = None
    """The variable that holds the key of this arm's `upstream`. The caller's key is then withheld."""
    in_app: bool = False
    """Your app makes this arm's change itself, after it asks for the user's arm."""

    _change: Change = PrivateAttr()

    @property
    def change(self) -> Change:
        return self._change

    @model_validator(mode="after")
    def _build(self) -> Self:
        if self.api_key_env and not self.upstream:
            raise SettingError("api_key_env", "needs the arm's own `upstream` beside it.")
        if reserved := _RESERVED_FIELDS.intersection(self.body):
            raise SettingError(
                f"body.{min(reserved)}", "cannot be set here. Use the arm's `model` or prompt keys, or remove it."
            )
        for name, value in self.headers.items():
            if name.lower() in _KEY_HEADERS:
                raise SettingError(f"headers.{name}", "would put a secret in the file. Use `api_key_env`.")
            if name.lower() in _RESERVED_HEADERS or name.lower().startswith("x-splitvane-"):
                raise SettingError(f"headers.{name}", "is set by the proxy. Remove it.")
            if not re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name, re.ASCII) or not value.isprintable():
                raise SettingError(f"headers.{name}", "is not a valid header. Use a plain name and one line of text.")
        self._change = Change(
            prompt=self.text_of("prompt"),
            prepend=self.text_of("prepend"),
            append=self.text_of("append"),
            swap=tuple(text for swap in self.swap for text in (swap.old, swap.new)) or None,
            model=self.model,
            body=self.body,
            headers={name.lower(): value for name, value in self.headers.items()},
            upstream=Upstream(self.upstream, self.api_key_env) if self.upstream else None,
            template=self.template.template if self.template else None,
            in_app=self.in_app,
            tools={name: ToolChange(tool.description, tool.parameters) for name, tool in self.tools.items()},
        )
        self._check_prompt(self._change.prompt)
        return self

    def _check_prompt(self, prompt: str | None) -> None:
        ways = [key for key, given in {"prompt": prompt, "template": self.template, "swap": self.swap}.items() if given]
        if len(ways) > 1:
            raise SettingError(ways[1], f"has nothing to act on, as `{ways[0]}` replaces the prompt. Keep one of them.")
        if prompt and not self.literal and (placeholder := placeholder_in(prompt)):
            raise SettingError(
                "prompt" if self.prompt else "prompt_file",
                f"holds {placeholder[:40]}, which the model would get unfilled. If your app fills a template, use "
                'template = { old_file = "...", new_file = "..." }. If the text is meant as it is, set literal = true.',
            )
        for one, other in permutations([swap.old for swap in self.swap], 2):
            if one in other:
                raise SettingError("swap", f'has the passage "{one[:40]}" within another. Join the two into one swap.')


class ExperimentConfig(ConfigTable):
    """A comparison of two or more arms."""

    arms: dict[Name, ArmConfig]
    """The versions to compare."""
    match: MatchConfig | None = None
    """Which requests take part, or `"all"`, which is the default. Required where an arm replaces the whole prompt."""
    control: str | None = None
    """The arm that the others are compared with, and that is served when in doubt. The default is the first."""
    traffic: Share = 1.0
    """The share of users enrolled. The rest get control."""
    shadow: Share = 0.0
    """The share of the requests that control answers which are also sent, unseen, to each challenger."""
    shadow_usd_per_day: Positive = 10
    """Shadow calls stop for the rest of the UTC day once they have cost this much."""
    shadow_calls_per_day: int = Field(10_000, ge=1)
    """They also stop at this many, which bounds a model with no known price."""
    shadow_concurrency: int = Field(16, ge=1, le=1024)
    """Shadow calls at once, in each worker. A request that finds them all taken is not shadowed."""
    goal: str = "thumbs"
    """The metric that decides."""
    mde: Positive = 0.03
    """The smallest difference worth finding: in the goal's units, or relative to control where it has no range."""
    min_days: float = Field(7, ge=0, le=3650)
    """No `ship` comes sooner. Harm acts at once."""
    guardrails: dict[str, Positive] = {}
    """Metrics that must not suffer, each with the loss that is tolerated, measured as `mde` is. `errors = 0.02` and
    `gave_up_waiting = 0.02` are there unless you give another margin."""
    harm_only: OneOrMore = ()
    """Guardrails that block only on proven harm, so that a win does not wait for them to clear. One with no margin in
    `guardrails` has 0.05 of its range."""
    segments: Annotated[OneOrMore, AfterValidator(lambda names: tuple(dict.fromkeys(names)))] = ()
    """Segments in which the goal must not suffer. They must not depend on the prompt."""
    segment_margin: Positive = 0.03
    """The loss that is tolerated in each of `segments`, measured as `mde` is."""
    alpha: float = Field(0.05, ge=1e-6, le=0.2)
    """The chance of calling a difference between identical arms."""
    rho: Share = 0.2
    """How alike one user's observations are taken to be. 0 weighs every observation alike, and 1 every user."""
    pin: dict[str, str] = {}
    """Test users, each with the arm that they get. They stay out of the results."""
    auto_rollback: bool = True
    """Roll back by itself when a challenger is proven to do harm."""
    auto_promote: bool = False
    """Promote by itself on a `ship` verdict."""

    @field_validator("match", mode="before")
    @classmethod
    def _all(cls, given: Any) -> Any:
        if isinstance(given, str) and given != "all":
            raise ValueError(f'is "{given}". Write "all", or a table such as {{ prompt_contains = "{given}" }}.')
        return {} if given == "all" else given

    @model_validator(mode="after")
    def _check(self) -> Self:
        if len(self.arms) < 2:
            raise SettingError("arms", "needs at least two arms. Add an empty one for the prompt that you have today.")
        named = {"control": self.control_name} | {f"pin.{user}": arm for user, arm in self.pin.items()}
        for key, name in named.items():
            if name not in self.arms:
                raise SettingError(key, f'is "{name}", which is not one of the arms. {choices(name, self.arms)}')
        if not self.arms[self.control_name].weight:
            raise SettingError(f"arms.{self.control_name}.weight", "is 0, but this is the control. Give it a weight.")
        if self.shadow and not self.planned("").mirrored:
            raise SettingError(
                "shadow", "needs a challenger that the proxy makes, and that has a weight. Add one, or remove `shadow`."
            )
        if self.match is None and any(arm.change.prompt for arm in self.arms.values()):
            raise SettingError(
                "match",
                "is required, because an arm replaces the whole prompt and an agent's other calls have prompts of "
                'their own. Add match = { prompt_contains = "a passage of your prompt" }, or match = "all".',
            )
        return self

    @property
    def control_name(self) -> str:
        return next(iter(self.arms)) if self.control is None else self.control

    @property
    def margins(self) -> dict[str, float]:
        """Every guardrail, the default ones included."""
        return {metric: loss for metric, loss in (DEFAULT_GUARDRAILS | self.guardrails).items() if metric != self.goal}

    def planned(self, name: str, run: str = "") -> Experiment:
        """This experiment as workers see it, before any operator's override."""
        arms = tuple(
            Arm(arm_name, float(arm.weight), arm.change, _version(arm.change))
            for arm_name, arm in sorted(self.arms.items())
        )
        match = self.match or MatchConfig()
        # An arm for testers alone neither narrows the experiment nor moves any user.
        compared = [arm for arm in arms if arm.weight]
        passages = {passage for arm in compared for passage in arm.change.swaps} | {match.prompt_contains or ""}
        limits = ShadowLimits(self.shadow, self.shadow_concurrency, self.shadow_calls_per_day, self.shadow_usd_per_day)
        return Experiment(
            name=name,
            run=run,
            salt=f"{name}:{digest([(arm.name, arm.weight, arm.version) for arm in compared])}",
            arms=arms,
            control=self.control_name,
            match=Match(
                paths=match.path,
                models=match.model,
                segments=match.segment,
                headers={header.lower(): pattern for header, pattern in match.header.items()},
                passages=tuple(sorted(passages - {""})),
                tools=tuple(sorted({name for arm in compared for name in arm.change.tools})),
            ),
            traffic=self.traffic,
            pins=self.pin,
            shadow=limits if self.shadow else None,
        )
