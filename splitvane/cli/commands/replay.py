"""`splitvane replay`: compare the arms on stored traffic."""

import asyncio
import logging
import sys
from collections.abc import Iterator
from pathlib import Path

import click
import msgspec

from splitvane import logs
from splitvane.analysis.wording import count, listing
from splitvane.cli.commands.probe import probe_settings
from splitvane.cli.connection import NoHubError, ask
from splitvane.cli.options import POSITIVE, config_option, json_option, print_json
from splitvane.cli.render.escapes import printable
from splitvane.cli.render.layout import Line, ReportBlock, pair_blocks
from splitvane.cli.render.printing import as_markdown, for_terminal, markdown_option
from splitvane.cli.render.progress import progress_steps
from splitvane.config.loading import load
from splitvane.errors import UserError, require_experiment
from splitvane.probes.replay import Replay, ReplayCost, ReplayedPair, ReplayReport
from splitvane.probes.samples import MAX_REQUESTS, ReplayRequest, ReplaySample

SHOWN_PROBLEMS = 3


@click.command()
@click.argument("experiment")
@config_option
@click.option(
    "--sample", type=click.IntRange(1, MAX_REQUESTS), default=200, show_default=True, help="Requests to send."
)
@click.option("--days", type=POSITIVE, help="Look only this far back.")
@click.option("--seed", type=int, help="Picks the sample.")
@click.option("--concurrency", type=click.IntRange(1, 256), help="Calls at once.  [default: 4]")
@click.option("--api-key-env", metavar="NAME", help="The variable that holds the key to send.")
@click.option("--max-usd", type=POSITIVE, help="Send nothing if the estimated cost is higher, or unknown.")
@click.option("--dry-run", is_flag=True, help="Show the cost, and send nothing.")
@click.option("--fresh", is_flag=True, help="Start again, instead of resuming the last run.")
@click.option("-y", "--yes", is_flag=True, help="Do not ask before sending. Only a terminal is ever asked.")
@markdown_option
@json_option
def replay(
    experiment: str,
    config_path: Path,
    sample: int,
    days: float | None,
    max_usd: float | None,
    dry_run: bool,
    fresh: bool,
    yes: bool,
    markdown: bool,
    as_json: bool,
    **overrides: object,
) -> None:
    """Answer stored requests with each arm of EXPERIMENT, and compare the answers pair by pair. No user sees them.

    The exit status is 1 when a challenger is worse than control, 2 when too little could be compared, and otherwise 0.
    """
    config = load(config_path)
    require_experiment(experiment, config.experiments)
    logs.configure(logging.ERROR)
    settings = probe_settings(config, **overrides)
    job = Replay(config, settings, config.experiments[experiment].planned(experiment), fresh=fresh and not dry_run)
    body = {"experiment": job.experiment, "size": sample, "days": days, "seed": settings.seed, "first": list(job.done)}
    requests = _usable(
        job, msgspec.convert(ask(config_path, "/api/replay/sample", body=body, reads=True), ReplaySample)
    )
    cost = job.cost(requests)
    _say(_cost_text(cost))
    if dry_run:
        return print_json({"cost": cost}) if as_json else None
    if max_usd is not None and (cost.unpriced or cost.usd > max_usd):
        raise UserError(
            f"That may be over --max-usd {max_usd:g}, so nothing was sent. Lower --sample, or add [prices]."
        )
    if cost.calls and not yes and sys.stdin.isatty():
        click.confirm("Go on?", default=True, abort=True, err=True)
    report, published = _run(job, requests, cost, config_path)
    if as_json:
        print_json(report)
    else:
        click.echo((as_markdown if markdown else for_terminal)(_blocks(report)))
    if published:
        _say(f"Read the pairs side by side at {config.admin_address.url}/experiments/{experiment}/pairs?source=replay")
    sys.exit(report.exit_status)


def _say(text: str) -> None:
    click.echo(printable(text), err=True)


def _usable(job: Replay, sample: ReplaySample) -> list[ReplayRequest]:
    requests = list(filter(job.can_repeat, sample.requests))
    passed_over = {
        f"that {job.experiment.name} does not match": sample.unmatched,
        "whose transcript lacks something that the model read": sample.incomplete,
        "that could act if sent again, as an agent can unless it is `repeatable`": len(sample.requests) - len(requests),
    }
    for why, number in passed_over.items():
        if number:
            _say(f"Passed over {count(number, 'request')} {why}.")
    for arm in job.experiment.compared:
        if arm.change.in_app and arm.name != job.experiment.control:
            _say(f"Left out {arm.name}, whose change is made in the app.")
    if not requests:
        raise UserError("No stored request can be replayed. Send traffic first, and check that [transcripts] keeps it.")
    return requests


def _cost_text(cost: ReplayCost) -> str:
    resumed = f" An earlier run answered {cost.resumed:,}; --fresh starts again." if cost.resumed else ""
    judged = f" and up to {count(cost.judge_calls, 'judge call')}" if cost.judge_calls else ""
    price = f"The cost is about ${cost.usd:,.{2 if cost.usd >= 0.1 else 4}f}"
    if cost.unpriced:
        lacking = f"no price or token count is known for {listing(cost.unpriced)}"
        price = f"{price} and more, as {lacking}" if cost.usd else f"The cost is unknown, as {lacking}"
    calls = f"That takes {count(cost.calls, 'call')}{judged}."
    return f"Replaying {count(cost.requests, 'request')}.{resumed} {calls} {price}."


def _run(job: Replay, requests: list[ReplayRequest], cost: ReplayCost, config_path: Path) -> tuple[ReplayReport, bool]:
    """The report, and whether a hub has taken the pairs."""
    refusals: list[UserError] = []

    async def publish(pairs: list[ReplayedPair]) -> None:
        try:
            if pairs and not refusals:
                await asyncio.to_thread(ask, config_path, "/api/replay/pairs", body={"pairs": pairs})
        except UserError as error:
            refusals.append(error)

    try:
        with progress_steps("Replaying") as progress:
            report = asyncio.run(job.run(requests, progress(cost.requests - cost.resumed), publish))
    except KeyboardInterrupt:
        raise UserError("Stopped. Run the same command again to resume.") from None
    if refusals and not isinstance(refusals[0], NoHubError):
        _say(f"The dashboard will lack these pairs. {refusals[0]}")
    return report, not refusals


def _blocks(report: ReplayReport) -> Iterator[ReportBlock]:
    yield Line(report.experiment, "heading")
    for arm, result in report.arms.items():
        yield from pair_blocks("replay", report.control, arm, result)
    for problem, calls in list(report.problems.items())[:SHOWN_PROBLEMS]:
        yield Line(f"{count(calls, 'time')}, {problem}", "warning")
    yield Line(report.reason, "invalid" if report.exit_status else "ship")
