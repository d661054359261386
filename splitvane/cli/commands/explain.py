"""`splitvane explain`: what the failures share, why an arm differs, or what changed."""

import textwrap
from collections.abc import Iterator
from pathlib import Path

import click
import msgspec

from splitvane.analysis import wording
from splitvane.analysis.explain.findings import Explanation
from splitvane.cli.connection import fetch
from splitvane.cli.options import config_option, json_option, print_json
from splitvane.cli.render.escapes import printable

_EXAMPLES_SHOWN = 2


@click.command()
@click.argument("experiment", required=False)
@click.option("--metric", metavar="NAME", help="What to explain.  [default: the goal, or the alert's metric]")
@click.option("--arm", metavar="ARM", help="Only this challenger.")
@click.option(
    "--alert",
    is_flag=False,
    flag_value="latest",
    metavar="[ID]",
    help="Say what changed at a degradation alert: the latest, or the one with this id.",
)
@config_option
@json_option
def explain(
    experiment: str | None, metric: str | None, arm: str | None, alert: str | None, config_path: Path, as_json: bool
) -> None:
    """Find the groups of tasks that stand out.

    With EXPERIMENT, it says where a challenger's effect is larger or reversed, and how it behaves differently. With
    --alert, it says what changed. Otherwise it says what the metric's bad values share, over all traffic.
    """
    query = {"experiment": experiment, "metric": metric, "arm": arm, "alert": alert}
    found = msgspec.json.decode(fetch(config_path, "/api/explain", query=query, reads=True), type=Explanation)
    if as_json:
        print_json(found)
        return
    for indent, text in _paragraphs(found):
        click.echo(textwrap.fill(printable(text), 100, initial_indent=indent, subsequent_indent=" " * len(indent)))


def _paragraphs(found: Explanation) -> Iterator[tuple[str, str]]:
    yield "", found.summary
    if note := found.note():
        yield "", note
    for number, finding in enumerate(found.findings, 1):
        yield "", ""
        yield f"{number}. ", finding.summary
        yield "   ", finding.details
        yield from (("   ", line) for line in finding.diff)
        if finding.also:
            yield "   ", f"Much the same tasks: {'; '.join(finding.also)}."
        yield "   ", f"Examples: {wording.listing(finding.examples[:_EXAMPLES_SHOWN])}"
