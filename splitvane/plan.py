"""The plan: all that a worker needs in order to serve. It names keys by their variables and holds none of them."""

import hashlib
from typing import Any, Literal

import msgspec

PairSource = Literal["shadow", "replay"]


class Upstream(msgspec.Struct, frozen=True):
    url: str
    api_key_env: str | None = None


class Template(msgspec.Struct, frozen=True):
    """The app's template and an arm's. Each is fixed texts and variables' names in turn, with a text at each end."""

    old: tuple[str, ...]
    new: tuple[str, ...]
    settled: tuple[int, ...] = ()
    """The places in `old` of the fixed texts whose first occurrence is the right one, even where there are more."""


class ToolChange(msgspec.Struct, frozen=True, omit_defaults=True):
    description: str | None = None
    parameters: dict[str, Any] | None = None
    """A JSON Schema."""


class Change(msgspec.Struct, frozen=True, omit_defaults=True):
    """What an arm does to a request. The empty change relays it as it came."""

    prompt: str | None = None
    prepend: str | None = None
    append: str | None = None
    swap: tuple[str, ...] | None = None
    """Each passage, followed by its replacement."""
    model: str | None = None
    body: dict[str, Any] = {}
    headers: dict[str, str] = {}
    upstream: Upstream | None = None
    template: Template | None = None
    in_app: bool = False
    """The app asks for the user's arm, and makes a change of its own."""
    tools: dict[str, ToolChange] = {}

    @property
    def swaps(self) -> dict[str, str]:
        return dict(zip(self.swap[::2], self.swap[1::2], strict=True)) if self.swap else {}

    @property
    def edits_prompt(self) -> bool:
        return bool(self.prompt or self.prepend or self.append or self.swap or self.template)


class Arm(msgspec.Struct, frozen=True):
    name: str
    weight: float = 1.0
    """With 0, only pinned users get it, and it is no part of the comparison."""
    change: Change = Change()
    version: str = ""
    """A hash of the change, and empty for the empty change."""


class Match(msgspec.Struct, frozen=True, omit_defaults=True):
    """Which requests are eligible. Every condition must hold, and an empty one always does."""

    paths: tuple[str, ...] = ()
    """Any one of these shell-style patterns, without the query."""
    models: tuple[str, ...] = ()
    """Any one of these shell-style patterns."""
    segments: tuple[str, ...] = ()
    headers: dict[str, str] = {}
    """Lower-case names, with a shell-style pattern for each value."""
    passages: tuple[str, ...] = ()
    """All of these are in the caller's system prompt. Includes every passage that an arm swaps."""
    tools: tuple[str, ...] = ()
    """The request declares all of these, which are the tools that an arm changes."""


class ShadowLimits(msgspec.Struct, frozen=True):
    share: float
    concurrency: int
    calls_per_day: int
    usd_per_day: float

    def is_spent(self, calls: int, usd: float) -> bool:
        return calls >= self.calls_per_day or usd >= self.usd_per_day


class Experiment(msgspec.Struct, frozen=True):
    name: str
    run: str
    salt: str
    arms: tuple[Arm, ...]
    control: str
    match: Match = Match()
    traffic: float = 1.0
    pins: dict[str, str] = {}
    """Test users and their arms."""
    held: str | None = None
    """After a pause, rollback or promotion: the arm that every eligible request gets, outside any comparison."""
    shadow: ShadowLimits | None = None

    def arm(self, name: str) -> Arm:
        return next(arm for arm in self.arms if arm.name == name)

    @property
    def compared(self) -> list[Arm]:
        return [arm for arm in self.arms if arm.weight]

    @property
    def mirrored(self) -> list[Arm]:
        """The challengers that replay and shadow can answer as. A change that the app makes is out of their reach."""
        return [arm for arm in self.compared if arm.name != self.control and not arm.change.in_app]

    def comparison(self, source: PairSource, arm: Arm) -> str:
        """The name of a challenger's pairs with control. An edit to either arm starts them afresh."""
        return f"{source}:{self.name}:{arm.name}:{arm.version}:{self.arm(self.control).version}"

    @property
    def templates(self) -> list[Template]:
        """A request must fit them all, whatever its arm, so that every arm gets the same kind of traffic."""
        return [arm.change.template for arm in self.compared if arm.change.template]


class Agent(msgspec.Struct, frozen=True):
    """Where an HTTP agent keeps things in its JSON."""

    path: str
    answer: str
    question: str
    user: str | None = None
    task: str | None = None
    prompt: str | None = None
    tool_calls: str | None = None
    sources: str | None = None
    error: str | None = None
    done: str | None = None
    input_tokens: str | None = None
    output_tokens: str | None = None
    repeatable: bool = False


class Plan(msgspec.Struct, frozen=True):
    store: str
    revision: int
    secret: bytes
    """Signs exchange ids."""
    upstream: Upstream
    user_from: tuple[str, ...]
    experiments: tuple[Experiment, ...] = ()
    agents: tuple[Agent, ...] = ()
    metrics: dict[str, tuple[float, float] | None] = {}
    """The metrics that feedback may name, each with its range where it has one."""
    transcript_share: float = 1.0
    ask_share: float = 0.0
    hub_state: str = ""
    """The hub's record of runs and actions, as JSON. Workers ignore it, and a hub that has lost its store reads it."""
    capped_shadows: dict[str, int] = {}
    """The experiments whose shadows have reached a daily cap on all workers together, each with that UTC day."""
    parts_epoch: str = ""
    """Changes whenever the store may lack messages that workers have sent. With any new plan they send all again."""

    @property
    def version(self) -> str:
        """Tells plans apart, even those of one revision from a store that was restored or replaced."""
        return f"{self.revision}-{hashlib.sha256((self.store + self.hub_state).encode()).hexdigest()[:8]}"
