"""`init` and `check`."""

import json
from importlib.resources import files
from pathlib import Path

import click

from splitvane.analysis import wording
from splitvane.cli.options import config_option, json_option, print_json
from splitvane.config.keys import missing_judge_keys, missing_keys
from splitvane.config.loading import load, validate
from splitvane.config.root import Config
from splitvane.errors import UserError
from splitvane.plan import Change, Experiment, Template

_DEFAULT_UPSTREAM = "https://api.openai.com"


@click.command()
@click.option("--upstream", default=_DEFAULT_UPSTREAM, show_default=True, help="The model API or agent to relay to.")
@config_option
def init(upstream: str, config_path: Path) -> None:
    """Write a starting config. An existing file is left alone."""
    validate(Config, {"upstream": upstream}, Path("--upstream"))
    text = (files("splitvane.cli") / "starter.toml").read_text()
    try:
        config_path.parent.mkdir(parents=True, exist_ok=True)
        with config_path.open("x", encoding="utf-8") as file:
            file.write(text.replace(f'"{_DEFAULT_UPSTREAM}"', json.dumps(upstream, ensure_ascii=False), 1))
    except FileExistsError:
        raise UserError(
            f"{config_path} exists, and was left as it is. Edit it, or name another file with -c."
        ) from None
    except OSError as error:
        raise UserError(f"{config_path} cannot be written: {error.strerror}. Name another file with -c.") from None
    option = "" if config_path == Path("splitvane.toml") else f" -c {config_path}"
    click.echo(f"Wrote {config_path}. It relays to {upstream}: change `upstream` for another provider or your agent.")
    click.echo(f"Put your own change in its candidate arm, then run `splitvane serve{option}`.")


@click.command()
@config_option
@json_option
def check(config_path: Path, as_json: bool) -> None:
    """Validate a config and the files that it names, and say what it would serve."""
    try:
        config = load(config_path)
        _check_cases(config)
    except UserError as error:
        if as_json:
            print_json({"ok": False, "errors": str(error).splitlines()})
        raise
    experiments = {planned.name: _arms(planned) for planned in config.planned().experiments}
    warnings = missing_keys(config) + missing_judge_keys(config)
    if as_json:
        print_json({"ok": True, "experiments": experiments, "scorers": list(config.scorers), "warnings": warnings})
        return
    click.echo(f"{config_path} is valid. Requests to {config.listen} go to {config.upstream}.")
    for name, arms in experiments.items():
        table = config.experiments[name]
        click.echo(f"\n{name}: {wording.share(table.traffic)} of users, decided on {table.goal}")
        for arm in table.arms:
            click.echo(f"  {arm:{max(map(len, arms))}}  {arms[arm]}")
    if config.scorers:
        click.echo(
            "\nScorers: " + ", ".join(f"{name} ({wording.share(each.sample)})" for name, each in config.scorers.items())
        )
    for warning in warnings:
        click.echo(f"\nBefore you serve: {warning}")


def _check_cases(config: Config) -> None:
    # A missing case set is no fault: `cases` and the dashboard make one.
    if config.probes and config.probes.cases.exists():
        from splitvane.probes.runner import Prober

        Prober(config, config.probes)


def _arms(planned: Experiment) -> dict[str, str]:
    total = sum(arm.weight for arm in planned.arms)
    return {
        arm.name: f"{arm.weight / total:.0%}, {'control, ' * (arm.name == planned.control)}{_effect(arm.change)}"
        for arm in planned.arms
    }


def _template_effect(template: Template | None) -> str:
    old, new = (template.old[1::2], template.new[1::2]) if template else ((), ())
    dropped = ", ".join(name for name in dict.fromkeys(old) if name not in new)
    filled = ", ".join(dict.fromkeys(new)) or "nothing"
    return f"fills the new template with {filled}" + (f" and LEAVES OUT {dropped}" if dropped else "")


def _effect(change: Change) -> str:
    effects = {
        "replaces the prompt": change.prompt,
        _template_effect(change.template): change.template,
        f"swaps {wording.count(len(change.swaps), 'passage')}": change.swap,
        f"changes the tool {', '.join(change.tools)}": change.tools,
        "is applied by your app": change.in_app,
        "prepends to the prompt": change.prepend,
        "appends to the prompt": change.append,
        f"uses {change.model}": change.model,
        f"sets {', '.join(change.body)}": change.body,
        f"sends {', '.join(change.headers)}": change.headers,
        f"goes to {change.upstream and change.upstream.url}": change.upstream,
    }
    return ", ".join(effect for effect, present in effects.items() if present) or "relays the request as it came"
