"""`splitvane report`: which arm is winning, and what to do."""

from pathlib import Path

import click
import msgspec

from splitvane.analysis.abtest.results import ExperimentResult
from splitvane.analysis.report import Report
from splitvane.cli.connection import ask, fetch
from splitvane.cli.options import config_option, json_option
from splitvane.cli.render.printing import markdown_option, print_report, segments_option
from splitvane.errors import UserError, require_experiment


@click.command()
@click.argument("experiment", required=False)
@click.option(
    "--html", type=click.Path(path_type=Path), metavar="FILE", help="Save it as one page that needs no server."
)
@segments_option
@markdown_option
@config_option
@json_option
def report(
    experiment: str | None, html: Path | None, by_segment: bool, markdown: bool, config_path: Path, as_json: bool
) -> None:
    """Show how each arm is doing, and what to do: for EXPERIMENT, or for all of them."""
    if html and (as_json or markdown):
        raise click.UsageError("Choose one of --html, --json and --markdown.")
    if html:
        _save_page(config_path, experiment, html)
        return
    latest = _latest(config_path)
    if experiment is not None:
        known = latest.experiments if experiment in latest.experiments else latest.experiments | _archived(config_path)
        require_experiment(experiment, known)
        latest = msgspec.structs.replace(latest, experiments={experiment: known[experiment]})
    print_report(latest, as_json=as_json, markdown=markdown, by_segment=by_segment, live=True)


def _latest(config_path: Path) -> Report:
    return msgspec.json.decode(fetch(config_path, "/api/report", query={"fresh": 1}, reads=True), type=Report)


def _archived(config_path: Path) -> dict[str, ExperimentResult]:
    """The last result of each experiment that has left the config."""
    found = ask(config_path, "/api/archive", reads=True)
    return {each["name"]: msgspec.convert(each["runs"][0]["result"], ExperimentResult) for each in found}


def _save_page(config_path: Path, experiment: str | None, html: Path) -> None:
    page = fetch(config_path, "/report.html", query={"experiment": experiment}, reads=True)
    try:
        html.write_bytes(page)
    except OSError as error:
        raise UserError(f"{html} cannot be written: {error.strerror}. Give --html another path.") from None
    click.echo(f"Saved the report as {html}.")
