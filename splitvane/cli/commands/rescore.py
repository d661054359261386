"""`splitvane rescore`: apply a scorer's current version to stored transcripts."""

import sys
from pathlib import Path
from typing import Any

import click

from splitvane.analysis import wording
from splitvane.cli.connection import ask
from splitvane.cli.options import config_option, json_option, print_json


def _describe(cost: dict[str, Any]) -> str:
    line = f"{cost['scorer']}, version {cost['version']}: {wording.count(cost['exchanges'], 'exchange')} to score"
    if not cost["judge_calls"]:
        return f"{line}, at no cost."
    price = "at a price that is not known" if cost["usd"] is None else f"for about ${wording.number(cost['usd'])}"
    pace = f" Its daily caps spread them over at least {cost['days']:,} days." if cost["days"] > 1 else ""
    return f"{line}, in {wording.count(cost['judge_calls'], 'call')} to the judge, {price}.{pace}"


@click.command()
@click.argument("scorer")
@click.option("--days", type=click.FloatRange(min=0, min_open=True), help="How far back. [default: all that is stored]")
@click.option("--yes", "-y", is_flag=True, help="Start without asking.")
@config_option
@json_option
def rescore(scorer: str, days: float | None, yes: bool, config_path: Path, as_json: bool) -> None:
    """Apply SCORER, as it now stands, to the stored transcripts that it has no result for, or failed on.

    The cost is shown first. The work then runs in the hub, behind live traffic.
    """
    asked = {"scorer": scorer, "days": days}
    result = ask(config_path, "/api/rescore", body=asked, reads=True)
    if not as_json:
        click.echo("\n".join(map(_describe, result["costs"])))
    has_work = any(cost["exchanges"] for cost in result["costs"])
    if has_work and (yes or (not as_json and sys.stdin.isatty() and click.confirm("Go ahead?"))):
        result = ask(config_path, "/api/rescore", body=asked | {"confirm": True})
    if as_json:
        print_json(result)
    elif result["queued"]:
        click.echo("Queued, behind live traffic. `splitvane report` shows how many are waiting.")
    else:
        click.echo("Nothing was started. Add --yes to start." if has_work else "There is nothing to do.")
