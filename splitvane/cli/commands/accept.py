"""`splitvane accept`."""

from pathlib import Path

import click

from splitvane.analysis import wording
from splitvane.cli.connection import ask
from splitvane.cli.options import config_option, json_option, print_json


@click.command()
@click.argument("metrics", nargs=-1, metavar="[METRIC]...")
@config_option
@json_option
def accept(metrics: tuple[str, ...], config_path: Path, as_json: bool) -> None:
    """Take today's level as the new normal, for these metrics or for all.

    Their degradation alerts resolve, and their baselines are learned again from the latest data. A scorer's name covers
    its parts, and `probes` is the daily probe.
    """
    done = ask(config_path, "/api/accept", body={"metrics": metrics})
    if as_json:
        print_json(done)
        return
    resolved = f" That resolved {wording.count(done['resolved'], 'alert')}." if done["resolved"] else ""
    click.echo(f"Today's level is the new normal for {wording.listing(done['accepted'])}.{resolved}")
