"""Options and output that the commands share."""

from pathlib import Path

import click
import msgspec

config_option = click.option(
    "-c",
    "--config",
    "config_path",
    type=click.Path(path_type=Path),
    default="splitvane.toml",
    show_default=True,
    metavar="FILE",
    help="The config file.",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def print_json(content: object) -> None:
    click.echo(msgspec.json.format(msgspec.json.encode(content)))
