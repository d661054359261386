"""`splitvane size`: how many users and days a test needs."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import click
import msgspec

from splitvane.analysis.abtest import sizing
from splitvane.cli.connection import NoHubError, ask, fetch
from splitvane.cli.options import ALPHA, NUMBER, POSITIVE, SHARE, config_option, json_option, print_json


def _split(_context: click.Context, _option: click.Parameter, text: str | None) -> list[float] | None:
    return None if text is None else [POSITIVE(part) for part in text.replace(",", "/").split("/")]


@click.command()
@click.argument("experiment", required=False)
@click.option(
    "--mde", type=POSITIVE, help="The smallest difference worth finding.  [default: the experiment's, or 0.03]"
)
@click.option("--metric", help="The stored metric to size.  [default: the experiment's goal]")
@click.option(
    "--rate", "--baseline", "--mean", "baseline", type=NUMBER, help="State today's rate, or its mean with --sd."
)
@click.option("--sd", type=POSITIVE, help="The standard deviation of one value. --mde is then relative to the mean.")
@click.option("--per-user", type=click.IntRange(1, 100_000), help="Answers or tasks of a user.  [default: 1]")
@click.option("--coverage", "--vote-rate", type=SHARE, help="The share of them that get a value.  [default: 1]")
@click.option("--users-per-day", type=POSITIVE, help="New users enrolled each day.")
@click.option("--split", "weights", callback=_split, metavar="90/10", help="The arms' weights, control's first.")
@click.option("--alpha", type=ALPHA, help="The chance of a false result.  [default: the experiment's, or 0.05]")
@config_option
@json_option
def size(config_path: Path, as_json: bool, **options: Any) -> None:
    """Say how many users and days a test needs: from EXPERIMENT's stored traffic, or from a stated --rate."""
    given = {name: value for name, value in options.items() if value is not None}
    if "baseline" in given:
        if given.keys() & {"experiment", "metric"}:
            raise click.UsageError("Give either --rate, or an experiment or --metric to measure it from.")
        answer = sizing.size(**given)
    else:
        if given.keys() & {"sd", "per_user", "coverage"}:
            raise click.UsageError("--sd, --per-user and --coverage describe a stated --rate. Give that too.")
        with suppress(NoHubError):
            fetch(config_path, "/api/report", query={"fresh": 1})
        answer = msgspec.convert(ask(config_path, "/api/size", body=given, reads=True), sizing.Size)
    if as_json:
        print_json(answer)
    else:
        click.echo(answer.summary + ("" if answer.days else " Add --users-per-day to learn how many days that takes."))
