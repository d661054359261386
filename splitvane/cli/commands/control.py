"""`pause`, `resume`, `ramp`, `rollback` and `promote`."""

from collections.abc import Callable
from pathlib import Path
from typing import Any
from urllib.parse import quote

import click

from splitvane.analysis import wording
from splitvane.cli.connection import ask
from splitvane.cli.options import config_option, json_option, print_json


def _control_command(function: Callable[..., None]) -> click.Command:
    reason = click.option("--reason", default="", help="A note for the audit trail.")
    state = click.option(
        "--if-state",
        "state",
        type=click.Choice(["running", "paused", "rolled_back", "promoted"]),
        help="Refuse unless the experiment is still in this state.",
    )
    revision = click.option(
        "--if-revision",
        "revision",
        type=int,
        help="Refuse if the experiment has changed since this `revision` in `report --json`.",
    )
    return click.command()(click.argument("experiment")(reason(state(revision(config_option(json_option(function)))))))


def _act(action: str, experiment: str, config_path: Path, as_json: bool, **body: object) -> None:
    now = ask(config_path, f"/api/experiments/{quote(experiment, safe='')}/{action}", body=body)
    if as_json:
        print_json(now)
        return
    share = f"{wording.share(now['traffic'])} of users"
    if now["serving"]:
        click.echo(f"{experiment} is {now['state'].replace('_', ' ')}: everyone gets {now['serving']}.")
        click.echo(f"`splitvane resume {experiment}` splits traffic again, with {share}.")
    else:
        click.echo(f"{experiment} is running, with {share} enrolled.")
    if workers := now["workers"]:
        click.echo(f"Confirmed by {wording.count(len(workers), 'worker')}: {', '.join(workers)}.")
    else:
        click.echo("No worker is running. Each one gets this when it starts.")
    if now["new_run"]:
        click.echo("This is a new run, so its results start from nothing.")
    if now["problem"]:
        click.echo(f"The hub has not applied the config as it now stands.\n{now['problem']}", err=True)


def _share(_context: click.Context, _parameter: click.Parameter, text: str) -> float:
    try:
        share = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    except ValueError:
        share = -1
    if not 0 <= share <= 1:
        raise click.BadParameter(f'"{text}" is not a share. Write it like 0.25 or 25%.')
    return share


@_control_command
def pause(**given: Any) -> None:
    """Serve control to everyone until `resume`. The run stays open."""
    _act("pause", **given)


@_control_command
def resume(**given: Any) -> None:
    """Split traffic again. After a rollback, a promotion or an edit of the arms, this starts a new run."""
    _act("resume", **given)


@_control_command
@click.argument("share", callback=_share)
def ramp(**given: Any) -> None:
    """Enrol SHARE of users, such as 0.25 or 25%. Nobody moves between arms."""
    _act("ramp", **given)


@_control_command
def rollback(**given: Any) -> None:
    """Close the run and serve control to everyone."""
    _act("rollback", **given)


@_control_command
@click.argument("arm")
def promote(**given: Any) -> None:
    """Close the run and serve ARM, as it is now, to everyone."""
    _act("promote", **given)
