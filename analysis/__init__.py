"""Statistics, with no I/O. In a notebook, use `compare` and `size`.

`abtest` compares arms and gives the verdict, and `degradation` finds drops over time. `probes` does both for answers
that no user sees. `calibration` weighs a judge against people's labels, and `explain` finds the tasks that stand out.
`metrics` defines each metric, `report` joins what every interface shows, and `wording` writes its figures.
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
