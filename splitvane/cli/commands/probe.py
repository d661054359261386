"""`splitvane probe`: run a case set against each arm."""

import asyncio
import logging
import sys
from collections.abc import Sequence
from pathlib import Path

import click
from msgspec.structs import replace
from pydantic import ValidationError

from splitvane import logs
from splitvane.analysis.probes.results import ExperimentProbe, ProbeReport, assess, conclude
from splitvane.cli.options import config_option, json_option, print_json
from splitvane.cli.render import probes
from splitvane.cli.render.printing import as_markdown, for_terminal, markdown_option
from splitvane.cli.render.progress import progress_bar
from splitvane.config.loading import describe, load
from splitvane.config.probes import MAX_REPEATS, ProbesConfig
from splitvane.config.root import Config
from splitvane.errors import UserError, require_experiment
from splitvane.plan import Experiment
from splitvane.pricing import Prices
from splitvane.probes.runner import AS_IT_IS, Prober
from splitvane.scorers.runner import ScorerRunner

ALPHA = 0.05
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
@click.option("--model", help="The model to ask for, where a case names none.")
@click.option("--prompt-file", type=_FILE, help="The system prompt that your agent sends, where a case has none.")
@click.option("--tools-file", type=_FILE, help="The tools that your agent offers, as JSON, where a case has none.")
@click.option("--api", metavar="NAME", help="chat, responses, messages, or an agent in the config.")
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

    The exit status is 0 when all is well, 1 when a challenger is worse than control or an arm is below the floor, and 2
    when the probe could not run, or some of its calls failed.
    """
    config = load(config_path)
    settings = _settings(config, config_path, {key: value for key, value in overrides.items() if value is not None})
    logs.configure(logging.ERROR)
    prober = Prober(config, settings, categories=category, tags=tag)
    report = asyncio.run(_run(config, settings, prober, _experiments(config, experiment)))
    if as_json:
        print_json(report)
    else:
        click.echo((as_markdown if markdown else for_terminal)(probes.blocks(report)))
    sys.exit(report.exit_status)


def _settings(config: Config, config_path: Path, given: dict[str, object]) -> ProbesConfig:
    """The `[probes]` table, under the options that were given."""
    if config.probes is None and "cases" not in given:
        raise UserError(
            f'Name a case set: `splitvane probe cases.jsonl`, or cases = "..." under [probes] in {config_path}.'
        )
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


async def _run(
    config: Config, settings: ProbesConfig, prober: Prober, experiments: Sequence[Experiment]
) -> ProbeReport:
    selections = [(experiment, prober.select(experiment)) for experiment in experiments]
    calls = settings.repeats * sum(len(experiment.arms) * len(chosen.cases) for experiment, chosen in selections)
    results = {}
    with progress_bar() as progress:
        bar = progress.add_task("Probing", total=calls)
        async with ScorerRunner(config.scorers, Prices(config.prices), retry=True) as runner:
            for experiment, chosen in selections:
                runs = await prober.run(
                    experiment.arms, chosen.cases, runner, lambda: progress.advance(bar), experiment=experiment.name
                )
                results[experiment.name] = ExperimentProbe(
                    control=experiment.control,
                    cases=len(chosen.cases),
                    unmatched=len(prober.cases) - chosen.eligible,
                    without_expectations=sum(case.expects_nothing for case in chosen.cases),
                    without_prompt=chosen.without_prompt,
                    arms=assess(runs, experiment.control, settings.min_pass_rate, ALPHA / len(experiments)),
                )
    status, reason = conclude(results, settings.min_pass_rate)
    return ProbeReport(
        exit_status=status,
        reason=reason,
        cases=len(prober.cases),
        repeats=settings.repeats,
        seed=settings.seed,
        key_points_checked_by=f"judge:{prober.judge}" if prober.judge else "text",
        experiments=results,
    )
