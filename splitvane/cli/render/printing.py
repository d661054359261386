"""Prints a report for a terminal, as Markdown or as JSON. Users' text stays text in each."""

import re
import sys
from collections.abc import Iterable, Iterator
from itertools import groupby

import click

from splitvane.analysis import wording
from splitvane.analysis.report import Report
from splitvane.cli.options import print_json
from splitvane.cli.render.escapes import printable
from splitvane.cli.render.layout import Grid, GridRow, Line, ReportBlock, blocks

markdown_option = click.option("--markdown", is_flag=True, help="Print Markdown, for a pull request or a chat.")
segments_option = click.option(
    "--by-segment", is_flag=True, help="Show every metric in each segment, not just the goal."
)

_STYLES = {
    "heading": "bold underline",
    "warning": "yellow",
    "detail": "dim",
    "better": "green",
    "worse": "red",
    "ship": "bold green",
    "roll_back": "bold red",
    "invalid": "bold red",
    "keep_running": "bold",
    "no_difference": "bold",
}
_MARKS = {"item": "- ", "warning": "! "}
_NO_CHANGE = ("", wording.relative(None), wording.relative(0.0))
_PIPE_WIDTH = 200


def print_report(report: Report, *, as_json: bool, markdown: bool, by_segment: bool, live: bool) -> None:
    if as_json and markdown:
        raise click.UsageError("Choose one of --json and --markdown.")
    if as_json:
        print_json(report)
    else:
        form = as_markdown if markdown else for_terminal
        click.echo(form(blocks(report, by_segment=by_segment, live=live)))


def _paragraphs(content: Iterable[ReportBlock]) -> list[list[ReportBlock]]:
    """Neighbouring items and warnings make one list. Anything else stands alone."""
    runs = groupby(content, lambda block: isinstance(block, Line) and block.kind in _MARKS)
    return [part for listed, run in runs for part in ([list(run)] if listed else [[block] for block in run])]


def _filled(row: GridRow, grid: Grid) -> list[str]:
    return [*row.cells, *[""] * (len(grid.header) - len(row.cells))]


def for_terminal(content: Iterable[ReportBlock]) -> str:
    from rich import box
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    console = Console(width=None if sys.stdout.isatty() else _PIPE_WIDTH)

    def table(grid: Grid, narrow: bool) -> Table:
        def texts(row: GridRow) -> Iterator[Text]:
            title, *levels, absolute, relative, mark = map(printable, _filled(row, grid))
            stacked = absolute if relative in _NO_CHANGE else f"{absolute}\n{relative}"
            changes = [stacked] if narrow else [absolute, relative]
            return map(Text, ["  " * (row.tone == "detail") + title, *levels, *changes, mark])

        columns = (
            Column(title, justify="right" if index else "left", overflow="fold")
            for index, title in enumerate(texts(GridRow(grid.header)))
        )
        drawn = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1 - narrow, 0, 1))
        for row in grid.rows:
            drawn.add_row(*texts(row), style=_STYLES.get(row.tone))
        return drawn

    def item(line: Line) -> Table:
        """Wrapped clear of its mark."""
        drawn = Table.grid(Column(), Column(overflow="fold"))
        drawn.add_row(_MARKS[line.kind], Text(printable(line.text)), style=_STYLES.get(line.kind))
        return drawn

    def draw(block: ReportBlock) -> str:
        with console.capture() as capture:
            if isinstance(block, Line) and block.kind in _MARKS and console.is_terminal:
                console.print(item(block))
            elif isinstance(block, Line):
                line = Text(_MARKS.get(block.kind, "") + printable(block.text), _STYLES.get(block.kind, ""))
                console.print(line, soft_wrap=not console.is_terminal)
            else:
                # Where the table is too wide, each relative difference goes under its absolute one.
                width = console.measure(table(block, False), options=console.options.update_width(10_000)).maximum
                console.print(table(block, width > console.width))
        return "\n".join(line.rstrip() for line in capture.get().splitlines())

    return "\n\n".join("\n".join(map(draw, paragraph)) for paragraph in _paragraphs(content))


def _escaped(text: str) -> str:
    """An underscore inside a word is no emphasis. The empty comment stops a mention or a bare link from being made."""
    text = re.sub(r"[\\`*\[\]<>|~&#$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", printable(text))
    return re.sub(r"@|:(?=//)|www(?=\.)", r"\g<0><!-- -->", text)


def as_markdown(content: Iterable[ReportBlock]) -> str:
    def row(cells: Iterable[str], indent: str = "") -> str:
        return f"| {indent}{' | '.join(map(_escaped, cells))} |"

    def write(block: ReportBlock) -> str:
        if isinstance(block, Grid):
            rule = "| --- |" + " ---: |" * (len(block.header) - 1)
            rows = (row(_filled(each, block), "↳ " if each.tone == "detail" else "") for each in block.rows)
            return "\n".join([row(block.header), rule, *rows])
        forms = {"heading": "## {}", "plain": "{}", "item": "- {}", "warning": "- **Warning:** {}"}
        return forms.get(block.kind, "**{}**").format(_escaped(block.text))

    return "\n\n".join("\n".join(map(write, paragraph)) for paragraph in _paragraphs(content))
