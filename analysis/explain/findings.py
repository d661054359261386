"""What `explain` is given and what it returns. Levels are in the metric's own units."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, Self

import msgspec

from splitvane.analysis.metrics import Interval

GroupKind = Literal[
    "prompt",
    "model",
    "release",
    "tool_list",
    "segment",
    "topic",
    "tool_failed",
    "tool_empty",
    "tool_result",
    "tool_called",
    "reply",
    "steps",
    "length",
    "scorer",
    "comment",
    "judge_issue",
]
QuestionKind = Literal["failures", "experiment", "change"]
Claim = Literal["worse", "harmed", "larger_effect", "behaviour", "changed", "concentrated"]


@dataclass(frozen=True, slots=True)
class ExplainedTask:
    """One task with a value of the metric. What is absent is unknown, and keeps the task out of those groups' tests."""

    exchange_id: str
    user: int
    value: float
    treated: bool = False
    """In the challenger, or since the onset."""
    labels: Mapping[tuple[GroupKind, str], Collection[str]] = field(default_factory=dict)
    """By kind and subject: the tools that failed under `("tool_failed", "")`, a scorer's findings under its name."""
    numbers: Mapping[GroupKind, float] = field(default_factory=dict)
    texts: Mapping[tuple[GroupKind, str], str] = field(default_factory=dict)
    """The question, a comment, a judge's issues, and each tool's results under its name."""

    @property
    def has_text(self) -> bool:
        return ("topic", "") in self.texts

    def without(self, traits: Collection[tuple[str | None, str]]) -> Self:
        labels = {key: each for key, each in self.labels.items() if key not in traits}
        return replace(
            self, labels=labels, numbers={key: n for key, n in self.numbers.items() if (key, "") not in traits}
        )


class GroupFinding(msgspec.Struct, frozen=True, kw_only=True):
    """A group of tasks that stands out."""

    title: str
    summary: str
    """One sentence that needs none of the other fields."""
    details: str
    """Its size, interval and share, in words."""
    kind: GroupKind
    claim: Claim
    """`worse`: the metric is worse in the group. `harmed` and `larger_effect`: the arm's effect there. `behaviour` and
    `changed`: the group is more or less common in the arm, or since the onset. `concentrated`: the fall is there."""
    size: int
    """The group's tasks, among those examined."""
    users: int
    rate: float
    other_rate: float
    """For `worse`, the metric in the group and outside it. For `behaviour` and `changed`, the group's share of tasks in
    the arm and in control, or since the onset and before. Otherwise the metric in the group on those two sides."""
    interval: Interval
    """95%, of `rate` less `other_rate`. The group was picked for standing out, so the difference tends to be high."""
    share: float | None
    """How much of the whole gap it accounts for, from 0 to 1. For `worse`, its share of all bad outcomes."""
    examples: tuple[str, ...]
    """The exchange ids of typical tasks."""
    exchanges: tuple[str, ...] = ()
    """Of all its tasks, typical ones first."""
    also: tuple[str, ...] = ()
    """The titles of other groups that hold much the same tasks."""
    diff: tuple[str, ...] = ()
    """For a prompt, the sentences that it gained and lost, after `+ ` and `- `."""
    arm: str | None = None


class Explanation(msgspec.Struct, frozen=True, kw_only=True):
    question: QuestionKind
    metric: str
    summary: str
    """What was compared, and with what result overall."""
    tasks: int
    """How many were examined: the latest that have a value."""
    with_text: int
    """How many of those still have a transcript."""
    findings: tuple[GroupFinding, ...] = ()
    """The most important first."""

    @classmethod
    def of(cls, question: QuestionKind, metric: str, summary: str, tasks: Sequence[ExplainedTask]) -> Self:
        with_text = sum(task.has_text for task in tasks)
        return cls(question=question, metric=metric, summary=summary, tasks=len(tasks), with_text=with_text)

    def note(self) -> str:
        """What a reader should know beside the findings."""
        kept = f"only {self.with_text:,} of them" if self.with_text else "none of them"
        notes = {
            "Nothing stands out.": not self.findings,
            f"The conversation was kept for {kept}, so patterns in topics and tools may be missed.": (
                self.with_text < self.tasks / 2
            ),
            "A group shows what goes together, and does not prove a cause.": bool(self.findings),
        }
        return " ".join(note for note, applies in notes.items() if applies)
