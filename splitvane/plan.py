"""The plan: all that a worker needs in order to serve. It names keys by their variables and holds none of them."""

from typing import Any

import msgspec


class Upstream(msgspec.Struct, frozen=True):
    url: str
    api_key_env: str | None = None


class Change(msgspec.Struct, frozen=True, omit_defaults=True):
    """What an arm does to a request. The empty change relays it as it came."""

    prompt: str | None = None
    prepend: str | None = None
    append: str | None = None
    swap: tuple[str, str] | None = None
    model: str | None = None
    body: dict[str, Any] = {}
    headers: dict[str, str] = {}
    upstream: Upstream | None = None


class Arm(msgspec.Struct, frozen=True):
    name: str
    weight: float = 1.0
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

    def arm(self, name: str) -> Arm:
        return next(arm for arm in self.arms if arm.name == name)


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
