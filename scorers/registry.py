"""What follows from a scorer's config alone: its version, what it scores, and whether a model is behind it."""

from typing import NamedTuple

from splitvane.config.experiments import digest
from splitvane.config.scorers import (
    CompositeConfig,
    CustomConfig,
    JudgeConfig,
    ProvenanceConfig,
    SafetyConfig,
    ScorerConfig,
    SignalsConfig,
    scorer_of,
)
from splitvane.scorers.composite import dimensions, vetoes
from splitvane.scorers.judge.prompt import INSTRUCTIONS

Tables = dict[str, ScorerConfig]


class RuleScorer(NamedTuple):
    maker: str
    """Named and not imported, since only a child process runs it. It takes the keys of its table."""
    revision: int
    """Raise it with any change that moves scores, so that an upgrade does not pool two versions."""
    finals_only: bool


RULES = {
    "provenance": RuleScorer("splitvane.scorers.provenance:Provenance", 2, finals_only=True),
    "safety": RuleScorer("splitvane.scorers.safety:Safety", 2, finals_only=False),
    "signals": RuleScorer("splitvane.scorers.signals:Signals", 2, finals_only=False),
}
DEFAULTS: Tables = {table.kind: table for table in (ProvenanceConfig(), SafetyConfig(), SignalsConfig())}
"""The rules need no config, so each may be asked for by its kind."""


def options(table: ScorerConfig) -> dict[str, object]:
    return table.model_dump(exclude={"kind", "sample"})


def inputs(name: str, tables: Tables) -> list[str]:
    """The scorers that do the work for this one: itself, or a composite's dimensions."""
    table = tables[name]
    return list(dict.fromkeys(dimensions(table, tables).values())) if isinstance(table, CompositeConfig) else [name]


def version(name: str, tables: Tables) -> str:
    """A hash of all that decides the scores. Sampling, caps, addresses and keys do not."""
    decisive: list[object]
    match table := tables[name]:
        case JudgeConfig():
            rubric = table.rubric.model_dump(mode="json", exclude_defaults=True, exclude={"veto"})
            models = sorted(each.model for each in table.polled)
            decisive = [INSTRUCTIONS, rubric, models, table.body, table.max_context_chars, table.mask]
        case CompositeConfig():
            parts = {part: version(part, tables) for part in inputs(name, tables)}
            weights = {metric: float(weight) for metric, weight in table.weights.items()}
            decisive = [weights, sorted(vetoes(table, tables)), table.veto_below, parts]
        case CustomConfig():
            decisive = [table.code.name, table.code.source, table.tool_calls]
        case _:
            decisive = [RULES[table.kind].revision, options(table)]
    return digest([table.kind, *decisive])


def versions(tables: Tables) -> dict[str, str]:
    return {name: version(name, tables) for name in tables}


def share(name: str, tables: Tables) -> float:
    """The share of traffic that it scores, for itself or for a composite."""
    return max(table.sample for other, table in tables.items() if name in (other, *inputs(other, tables)))


def finals_only(table: ScorerConfig) -> bool:
    """Whether it passes over replies that call tools."""
    match table:
        case JudgeConfig():
            return not table.rubric.tool_calls
        case CompositeConfig():
            return True
        case CustomConfig():
            return not table.tool_calls
        case _:
            return RULES[table.kind].finals_only


def from_judge(metric: str, tables: Tables) -> bool:
    """Whether a model's opinion enters this metric."""
    name = scorer_of(metric, tables)
    return name is not None and any(tables[part].kind == "judge" for part in inputs(name, tables))
