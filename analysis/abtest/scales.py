"""Fixes an inferred range for the rest of a run, as the range decides what a margin and `mde` mean."""

from collections.abc import Iterable, Mapping

from msgspec.structs import replace

from splitvane.analysis.abtest.design import ArmData, Design, RunMemory
from splitvane.analysis.metrics import Interval, Metric


def fix_scales(
    design: Design, arms: Mapping[str, ArmData], memory: RunMemory
) -> tuple[Design, dict[str, Interval | None], list[str]]:
    """The design as it was first tested, the ranges to remember, and a warning for each that values have outgrown.

    Until a metric can be tested its range stays open: revenue is 0 for everyone before the first sale.
    """
    control = arms[design.control]
    testable = (
        design.metrics[name]
        for name in design.inferred
        if any(arms[arm].against(control, design.metrics[name]).ready for arm in design.challengers)
    )
    found = {metric.name: metric.bounds for metric in (*testable, *_proven(memory))} | memory.scales
    scales = {name: found[name] for name in design.inferred if name in found}
    warnings = [
        f"{name} has been tested as a rate in this run, but now has values outside 0 to 1. They count, and its "
        f"margins keep their meaning. Declare its range under [metrics.{name}] to test it afresh."
        for name, bounds in scales.items()
        if bounds and not design.metrics[name].bounds
    ]
    fixed = {name: design.metrics[name].with_bounds(bounds) for name, bounds in scales.items()}
    return replace(design, metrics=design.metrics | fixed), scales, warnings


def _proven(memory: RunMemory) -> Iterable[Metric]:
    """The metrics of which an earlier look established something."""
    for arm in memory.arms.values():
        if arm.goal and (arm.crossing or arm.closed):
            yield arm.goal
        yield from (guardrail.metric for guardrail in arm.guardrails)
