"""The `splitvane` command: its list of commands, and how errors end it."""

from importlib import import_module
from typing import Any

import click

from splitvane.errors import UserError, choices

# Each command's file in this package, and its line in --help. Loading them all would take over a second.
SECTIONS = {
    "Start": {
        "demo": ("demo", "See it work on a simulated agent."),
        "init": ("setup", "Write a starting config."),
        "check": ("setup", "Validate a config."),
        "serve": ("serve", "Run the proxy and the hub."),
        "restart": ("serve", "Restart or upgrade it, refusing no connection."),
    },
    "Decide": {
        "replay": ("replay", "Compare the arms on stored requests."),
        "report": ("report", "Show which arm is winning, and what to do."),
        "explain": ("explain", "Say why: what failures share, or where an arm wins."),
        "assign": ("assign", "Say what a user gets, and why."),
        "size": ("size", "Say how many users and days a test needs."),
        "analyze": ("analyze", "Report on a table of your own."),
    },
    "Act": {
        "pause": ("control", "Serve control to everyone for now."),
        "resume": ("control", "Split traffic again."),
        "ramp": ("control", "Change the share of users enrolled."),
        "rollback": ("control", "Close the run and serve control."),
        "promote": ("control", "Close the run and serve one arm."),
    },
    "Score": {
        "score": ("score", "Score a file of answers."),
        "rescore": ("rescore", "Apply a changed scorer to stored transcripts."),
        "calibrate": ("calibrate", "Compare a judge with people."),
    },
    "Watch": {
        "probe": ("probe", "Run a case set against each arm."),
        "cases": ("cases", "Build a case set from production."),
        "backtest": ("backtest", "Show the alerts that a history would have raised."),
        "accept": ("accept", "Take today's level as the new normal."),
    },
    "Data": {
        "export": ("data", "Write records as Parquet, JSON Lines or CSV."),
        "forget": ("data", "Erase a user."),
        "backup": ("data", "Copy the store, even while serving."),
    },
}
COMMANDS = {name: entry for section in SECTIONS.values() for name, entry in section.items()}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command:
        if cmd_name not in COMMANDS:
            raise click.UsageError(f'There is no command "{cmd_name}". {choices(cmd_name, COMMANDS)}', ctx)
        command: click.Command = getattr(import_module(f"splitvane.cli.commands.{COMMANDS[cmd_name][0]}"), cmd_name)
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, section in SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl([(name.ljust(9), summary) for name, (_, summary) in section.items()])

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except UserError as error:
            click.echo(str(error), err=True)
            ctx.exit(2)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="splitvane")
def main() -> None:
    """Split an LLM agent's traffic between prompts, learn which wins, and catch silent drops in quality."""
