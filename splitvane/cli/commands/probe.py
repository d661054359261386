"""`splitvane probe`: run a case set against each arm."""

import asyncio
import logging
import sys
from pathlib import Path

import click
from msgspec.structs import replace
from pydantic import ValidationError

from splitvane import logs
from splitvane.cli.options import config_option, json_option, print_json
from splitvane.cli.render import probes
from splitvane.cli.render.printing import as_markdown, for_terminal, markdown_option
from splitvane.cli.render.progress import progress_steps
from splitvane.config.loading import describe, load
from splitvane.config.probes import MAX_REPEATS, ProbesConfig
from splitvane.config.root import Config
from splitvane.errors import UserError, require_experiment
from splitvane.plan import Experiment
from splitvane.probes.cases import case_file
from splitvane.probes.runner import AS_IT_IS, Prober

_FILE = click.Path(path_type=Path, exists=True, dir_okay=False)


@click.command()
@click.argument("cases", type=click.Path(path_type=Path), required=False)
@config_option
@click.option("--experiment", metavar="NAME", help="Probe only this experiment.")
@click.option("--category", multiple=True, help="Run only the cases of this category.")
@click.option("--tag", multiple=True, help="Run only the cases with this tag.")
@click.option("--sample", type=click.IntRange(0), help="How many cases to run; 0 is all.  [default: 80]")
@click.option("--seed", type=int, help="Picks the sample.")
@click.option("--repeats", type=click.IntRange(1, MAX_REPEATS), help="Attempts at each case.  [default: 3]")
@click.option("--min-pass-rate", type=click.FloatRange(0, 1), help="Exit with 1 when an arm passes less often.")
@click.option("--model", help="The model to ask for, in place of each case's own.")
@click.option("--prompt-file", type=_FILE, help="The system prompt to test, in place of each case's own.")
@click.option("--tools-file", type=_FILE, help="The tools to offer, as JSON, in place of each case's own.")
@click.option("--api", metavar="NAME", help="chat, responses, messages, gemini, converse, or an agent in the config.")
@click.option("--api-key-env", metavar="NAME", help="The variable that holds the key to send.")
@markdown_option
@json_option
def probe(
    config_path: Path,
    experiment: str | None,
    category: tuple[str, ...],
    tag: tuple[str, ...],
    markdown: bool,
    as_json: bool,
    **overrides: object,
) -> None:
    """Run CASES, or the config's case set, against each arm's upstream. It needs no running splitvane.

    The exit status is 0 when all is well; 1 when a challenger is worse than control, or an arm passes nothing or is
    below the floor; and 2 when the probe could not run, or some of its calls failed.
    """
    config = load(config_path)
    settings = probe_settings(config, **overrides)
    if not (config.probes or overrides["cases"] or settings.cases.exists()):
        raise UserError(
            f'Name a case set: `splitvane probe cases.jsonl`, or cases = "..." under [probes] in {config_path}.'
        )
    logs.configure(logging.ERROR)
    forced = [option.removesuffix("_file") for option in ("prompt_file", "model", "tools_file") if overrides[option]]
    prober = Prober(config, settings, categories=category, tags=tag, forced=forced)
    with progress_steps("Probing") as progress:
        report = asyncio.run(prober.report(_experiments(config, experiment), progress))
    if as_json:
        print_json(report)
    else:
        click.echo((as_markdown if markdown else for_terminal)(probes.blocks(report)))
    sys.exit(report.exit_status)


def probe_settings(config: Config, **options: object) -> ProbesConfig:
    """The `[probes]` table, under the options that were given."""
    given = {"cases": case_file(config)} | {key: value for key, value in options.items() if value is not None}
    table = config.probes.model_dump(exclude={"prompt"} if "prompt_file" in given else None) if config.probes else {}
    try:
        return ProbesConfig.model_validate(table | given)
    except ValidationError as error:
        raise UserError(describe(ProbesConfig, error.errors()[0])) from None


def _experiments(config: Config, name: str | None) -> list[Experiment]:
    require_experiment(name, config.experiments)
    return [
        replace(planned, arms=tuple(sorted(planned.arms, key=lambda arm: arm.name != planned.control)))
        for planned in config.planned().experiments
        if name in (None, planned.name)
    ] or [AS_IT_IS]
