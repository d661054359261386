"""Options of the commands that read a user's table."""

from typing import get_args

import click

from splitvane.tables.times import DateOrder

dates_option = click.option(
    "--dates",
    type=click.Choice(get_args(DateOrder)),
    help="How to read a date such as 01/02/2027, where the file does not show it.",
)
