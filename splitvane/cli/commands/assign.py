"""`splitvane assign`."""

from pathlib import Path

import click
import msgspec

from splitvane.cli.connection import NoHubError, fetch
from splitvane.cli.options import config_option, json_option, print_json
from splitvane.config.loading import load
from splitvane.errors import UserError
from splitvane.plan import Change, Experiment, Plan
from splitvane.protocols.identity import user_named
from splitvane.proxy import assignment
from splitvane.proxy.assignment import Reason

QUOTE_CHARS = 60


class Assignment(msgspec.Struct):
    arm: str
    reason: Reason
    compared: bool
    """Whether this user's exchanges enter the results."""
    why: str
    changes: list[str]
    applies_to: list[str]
    """The conditions that a request must meet. With none, every model request does."""


@click.command()
@click.argument("user")
@config_option
@json_option
def assign(user: str, config_path: Path, as_json: bool) -> None:
    """Say which arm USER gets in each experiment, and why. Nothing is sent or recorded."""
    name = user_named(user)
    if name is None:
        raise UserError("USER is empty or a placeholder. Give the id that requests carry, as in X-Splitvane-User.")
    found = {experiment.name: _explain(experiment, name) for experiment in _plan(config_path).experiments}
    if as_json:
        print_json({"user": name, "experiments": found})
        return
    if not found:
        click.echo("There are no experiments, so every request is relayed as it came.")
    for experiment, result in found.items():
        click.echo(f"{experiment}: {click.style(result.arm, bold=True)}")
        click.echo(f"  Why      {result.why}")
        click.echo(f"  Changes  {'; '.join(result.changes) or 'nothing'}")
        click.echo(f"  Where    {'; '.join(result.applies_to) or 'every model request'}")


def _plan(config_path: Path) -> Plan:
    """The plan in force, with any pause, ramp or rollback. Before the first `serve` there is only the config."""
    try:
        return msgspec.json.decode(fetch(config_path, "/api/plan"), type=Plan)
    except NoHubError:
        config = load(config_path)
    from splitvane.store.database import FILE_NAME

    if not (config.data / FILE_NAME).exists():
        return config.planned()
    return msgspec.json.decode(fetch(config_path, "/api/plan", reads=True), type=Plan)


def _explain(experiment: Experiment, user: str) -> Assignment:
    arm, reason = assignment.assign(experiment, user)
    share = arm.weight / sum(each.weight for each in experiment.arms)
    traffic = _percent(experiment.traffic)
    why = {
        "held": "The experiment is paused, rolled back or promoted. Everyone gets this arm, outside the results.",
        "pinned": "This user is pinned to it, and stays out of the results.",
        "not_enrolled": f"This user is not among the {traffic} who are enrolled, so gets control, outside the results. "
        f"A ramp past {_percent(assignment.enrolment(experiment, user))} would put them in "
        f"{assignment.hashed_arm(experiment, user).name}.",
        "enrolled": f"This user is among the {traffic} enrolled, and hashes into this arm's {_percent(share)}.",
    }[reason]
    return Assignment(arm.name, reason, reason == "enrolled", why, _changes(arm.change), _conditions(experiment))


def _percent(share: float) -> str:
    return f"{share * 100:.4g}%"


def _quoted(text: str) -> str:
    """As JSON, which keeps line breaks and terminal escapes from acting."""
    return msgspec.json.encode(text if len(text) <= QUOTE_CHARS else f"{text[:QUOTE_CHARS]}…").decode()


def _changes(change: Change) -> list[str]:
    texts = {"replaces the prompt with": change.prompt, "prepends": change.prepend, "appends": change.append}
    said = [f"{verb} {_quoted(text)}" for verb, text in (texts | {"sets the model to": change.model}).items() if text]
    said += [f"swaps {_quoted(old)} for {_quoted(new)}" for old, new in change.swaps.items()]
    said += ["fills the new template"] * bool(change.template) + ["what your app applies"] * change.in_app
    said += [f"changes the tool {_quoted(name)}" for name in change.tools]
    said += [f"sets the field {_quoted(name)}" for name in change.body]
    said += [f"sets the header {name}" for name in change.headers]
    return [*said, f"goes to {change.upstream.url}"] if change.upstream else said


def _conditions(experiment: Experiment) -> list[str]:
    match = experiment.match
    options = {"the path": match.paths, "the model": match.models, "the segment": match.segments}
    options |= {f"the header {name}": (pattern,) for name, pattern in match.headers.items()}
    said = [f"{what} is {' or '.join(map(_quoted, values))}" for what, values in options.items() if values]
    said += ["the system prompt fits the old template"] * bool(experiment.templates)
    said += [f"the request offers the tool {_quoted(name)}" for name in match.tools]
    return said + [f"the system prompt holds {_quoted(passage)}" for passage in match.passages]
