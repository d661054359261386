"""The `[metrics.NAME]` tables, and the metrics that need no declaration."""

from typing import Literal, Self

from pydantic import Field, model_validator

from splitvane.analysis.metrics import FEEDBACK
from splitvane.config.base import ConfigTable, Number, SettingError


class MetricConfig(ConfigTable):
    """Something that feedback may report. `thumbs`, `task_success` and `asked_solved` need no declaration."""

    per: Literal["exchange", "task", "user"] = "task"
    """What one value describes. With no task named, a final answer and the steps that led to it are one task."""
    better: Literal["higher", "lower"] = "higher"
    """Which way is good."""
    range: tuple[Number, Number] | None = None
    """The lowest and highest value; others are refused. Without it, values that all lie in 0..1 are a rate."""
    missing: Number | None = None
    """The value of a target that got none, for outcomes reported only when they happen. By default it is left out."""
    window_hours: float = Field(24, ge=0, le=100_000)
    """With `missing`, only targets this old count, so that each has had time to report."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.range and self.range[0] >= self.range[1]:
            raise SettingError("range", "must be [lowest, highest], such as [1, 5].")
        if self.range and self.missing is not None and not self.range[0] <= self.missing <= self.range[1]:
            raise SettingError("missing", f"is {self.missing:g}, which is outside the metric's range.")
        if self.missing is None and "window_hours" in self.model_fields_set:
            raise SettingError("window_hours", "has no effect without `missing`. Add `missing = 0`, or remove it.")
        return self


BUILT_IN = {name: MetricConfig(per=metric.per, range=metric.bounds) for name, metric in FEEDBACK.items()}
