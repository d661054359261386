"""Statistics, with no I/O. In a notebook, use `compare` and `size`.

Arms are compared in steps. `estimates` sums up each metric per user. `goal` and `gates` test a challenger against the
`boundaries`, `cautions` looks for what could mislead, and `verdict` rules. `comparison.decide` takes one such look at a
`design`, and returns the `results`, whose `figures` every interface writes by `wording`. `rows` and `replay` bring a
table to the same decision, and `sizing` says how many users it needs.

`degradation` watches live metrics, and its findings are `alerts`. `probe_results` sums up a run of the case set,
`probe_detector` finds a fall in the daily runs, and `probes` is their status. `calibration` weighs a judge against
people's labels by `agreement`. `report` joins what every interface shows.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from splitvane.analysis.abtest.rows import compare
    from splitvane.analysis.abtest.sizing import size

__all__ = ["compare", "size"]
_HOMES = {"compare": "abtest.rows", "size": "abtest.sizing"}


def __getattr__(name: str) -> Any:
    # On demand, so that a command that only prints a report need not load numpy.
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
