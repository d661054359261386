"""What `analyze` must know to read one of splitvane's own exports as the live report reads the store."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from splitvane.analysis.metrics import Metric, built_in_column
from splitvane.errors import UserError
from splitvane.tables.table import Table

_OF_EXCHANGES = ("task", "final", "result", "finish_reason")
_OF_VALUES = ("exchange_id", "metric", "value")
EXPORT_COLUMNS = (*_OF_EXCHANGES, *_OF_VALUES, "standing")


def holds_exchanges(table: Table) -> bool:
    """Whether its rows are the calls of tasks."""
    return all(name in table for name in _OF_EXCHANGES)


def holds_values(table: Table) -> bool:
    """Whether it is an export of feedback or scores, where each row names its metric."""
    return all(name in table for name in _OF_VALUES)


def values_of(table: Table, column: str) -> NDArray[np.float64]:
    values, metric = table.values(column), built_in_column(column)
    if metric and metric.summed_over_calls and holds_exchanges(table):
        # A call that failed and reported no usage is not one whose cost is unknown.
        return np.where(np.array(table.labels("result")) == "ok", values, np.nan_to_num(values))
    return values


def counted_rows(table: Table) -> Iterable[int]:
    """All but the feedback that a later word replaced."""
    if holds_values(table) and "standing" in table:
        return map(int, np.flatnonzero(table.values("standing") == 1))
    return range(len(table))


def only_metric(table: Table, rows: Iterable[int]) -> str:
    """The metric whose values these rows hold."""
    column = table.labels("metric")
    first, *others = sorted({column[row] for row in rows})
    if others:
        raise UserError(
            f"It holds values of {first} and of {others[0]}. Add --experiment metric to compare each apart."
        )
    return first


def declared_metrics(path: Path | None, names: Iterable[str]) -> tuple[dict[str, Metric], list[str]]:
    """How a config defines the feedback metrics and scores of these names, and a note if the usual one is faulty."""
    usual = Path("splitvane.toml")
    if path is None and not usual.exists():
        return {}, []
    # On demand, as most tables are analysed with no config.
    from splitvane.config.loading import load
    from splitvane.config.scorers import scorer_of
    from splitvane.hub.reporting.summaries import metric_of

    try:
        config = load(path or usual)
    except UserError:
        if path:
            raise
        return {}, [f"{usual} is faulty, so its metrics' directions and ranges were not used. Run `splitvane check`."]
    declared = (name for name in names if name in config.metrics or scorer_of(name, config.scorers))
    return {name: metric_of(config, name) for name in declared}, []
