"""`splitvane backtest`."""

from pathlib import Path
from typing import Literal

import click
import numpy as np

from splitvane.analysis import wording
from splitvane.analysis.degradation import backtest as replaying
from splitvane.analysis.degradation.backtest import Backtest
from splitvane.analysis.degradation.detector import LEAST_WEIGHT
from splitvane.analysis.degradation.monitor import SeriesObservations
from splitvane.analysis.degradation.series import Series
from splitvane.analysis.metrics import Interval, built_in_column
from splitvane.arrays import Integers
from splitvane.cli.options import dates_option, json_option, print_json, read_range
from splitvane.cli.render.escapes import printable
from splitvane.clock import DAY
from splitvane.errors import UserError
from splitvane.tables.table import Table, read_table
from splitvane.tables.times import DateOrder

MOST_GROUPS = 50


@click.command()
@click.argument("file", type=click.Path(path_type=Path))
@click.option("--user", required=True, metavar="COL", help="The column that names the user.")
@click.option("--time", required=True, metavar="COL", help="The column with the time of the exchange.")
@click.option("--reported", metavar="COL", help="The column that says when the value arrived, if that was later.")
@click.option("--metric", required=True, metavar="COL", help="The column to monitor.")
@click.option("--arm", metavar="COL", help="The column of the served version. Each is monitored on its own.")
@click.option("--segment", metavar="COL", help="The column of the segment. Each is also monitored on its own.")
@click.option(
    "--better",
    type=click.Choice(["higher", "lower"]),
    help="Which way is good.  [default: higher, but lower for errors, latency_seconds and the like]",
)
@click.option("--range", "bounds", type=read_range, metavar="LOW..HIGH", help="The lowest and highest possible value.")
@dates_option
@json_option
def backtest(
    file: Path,
    user: str,
    time: str,
    reported: str | None,
    metric: str,
    arm: str | None,
    segment: str | None,
    better: Literal["higher", "lower"] | None,
    bounds: Interval | None,
    dates: DateOrder | None,
    as_json: bool,
) -> None:
    """Show the degradation alerts that a history would have raised.

    FILE is CSV, TSV, JSON Lines or Parquet, with a row for each observation, in any order.
    """
    table = read_table(file, [user, time, metric, *filter(None, (reported, arm, segment))])
    times, values = table.times(time, dates), table.values(metric)
    valued = ~np.isnan(values)
    if not valued.any():
        raise UserError(f"{file}: {metric} has no values. Choose another column with --metric.")
    if len(undated := np.flatnonzero(valued & np.isnan(times))):
        raise UserError(f"{table.where(undated[0])}: {time} is empty. Give the row a time, or remove it.")
    arrivals = table.times(reported, dates) if reported else times
    if len(undated := np.flatnonzero(valued & np.isnan(arrivals))):
        raise UserError(f"{table.where(undated[0])}: {reported} is empty, but {metric} is not. Fill in or clear both.")
    # A date with no time of day is the start of that day, and so may be up to a day before its exchange.
    if len(early := np.flatnonzero(valued & (arrivals <= times - DAY))):
        raise UserError(f"{table.where(early[0])}: {reported} is before {time}. Check that they are not swapped.")
    if bounds and not -np.inf < bounds[0] < bounds[1] < np.inf:
        raise UserError("--range takes the lowest value and then the highest, such as --range 1..5.")
    if bounds and len(beyond := np.flatnonzero((values < bounds[0]) | (values > bounds[1]))):
        raise UserError(f"{table.where(beyond[0])}: {metric} is {values[beyond[0]]:g}, which is outside --range.")

    segments, strata = _groups(table, segment)
    arms, served = _groups(table, arm)
    users = _numbered(table.ids(user))[1]
    # A row with no user stands alone, as an anonymous request does.
    units = np.where(users > 0, users, -1 - np.arange(len(users)))
    rows, served = Series(times, units, values, strata, np.maximum(times, arrivals))[valued], served[valued]
    order, present = replaying.in_order(rows, served), np.unique(served)
    history = SeriesObservations(rows[order], served[order, None] == present)
    versions = [["", *arms][number] for number in present]
    better = better or ("lower" if built_in_column(metric) else "higher")
    result = replaying.backtest(metric, history, versions, segments, better, bounds)
    if as_json:
        print_json(result)
    else:
        _show(result, skipped=len(table) - result.observations)


def _numbered(labels: list[str]) -> tuple[list[str], Integers]:
    """The distinct labels, and each row's place among them from 1. A gap is 0."""
    names = sorted(set(labels) - {""})
    numbers = {name: number for number, name in enumerate(["", *names])}
    return names, np.fromiter(map(numbers.__getitem__, labels), np.int64, len(labels))


def _groups(table: Table, column: str | None) -> tuple[list[str], Integers]:
    names, numbers = _numbered(table.names(column)) if column else ([], np.zeros(len(table), np.int64))
    if len(names) > MOST_GROUPS:
        raise UserError(
            f"{table.path}: {column} has {len(names):,} different values, and at most {MOST_GROUPS} can be monitored. "
            "Choose another column."
        )
    return names, numbers


def _show(result: Backtest, skipped: int) -> None:
    def say(text: str) -> None:
        click.echo(printable(text))

    for alert in result.alerts:
        ending = f"resolved {wording.moment(alert.resolved_at)}" if alert.resolved_at else "still firing at the end"
        say(f"Fired {wording.moment(alert.fired_at)}, {ending}.")
        say(f"  {alert.summary}")
    gaps = f" Left out: {wording.count(skipped, 'row')} with no value." if skipped else ""
    observations = wording.count(result.observations, "observation")
    if all(status.state == "waiting" for status in result.series):
        say(
            f"There is too little history to judge: {observations}. Monitoring begins after about {LEAST_WEIGHT} from "
            f"different users, or on different days.{gaps}"
        )
    else:
        say(f"{wording.count(len(result.alerts), 'alert') if result.alerts else 'No alerts'} in {observations}.{gaps}")
