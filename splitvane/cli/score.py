"""`splitvane score`: run a scorer on a file of answers."""

import asyncio
import logging
import sys
from collections import Counter, deque
from collections.abc import AsyncIterator, Iterator
from pathlib import Path

import click
import msgspec
from pydantic import ValidationError
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from splitvane import logs
from splitvane.analysis import wording
from splitvane.cli.escapes import printable
from splitvane.cli.options import config_option, json_option
from splitvane.config.loading import describe, load
from splitvane.errors import UserError
from splitvane.hub.prices import Prices
from splitvane.hub.submissions import Answer, Scored, scored
from splitvane.scorers import registry
from splitvane.scorers.bench import Bench
from splitvane.scorers.contract import MAX_ATTEMPTS, Unscored, backoff_seconds
from splitvane.tables.files import json_lines

AT_ONCE = 64


def _answers(path: Path) -> Iterator[Answer]:
    """An answer with no id is known by its line."""
    for line, record in json_lines(path):
        try:
            yield Answer.model_validate({"id": line} | record)
        except ValidationError as error:
            raise UserError(f"{path}, line {line}: {describe(Answer, error.errors()[0])}") from None


async def _score(bench: Bench, scorer: str, answer: Answer) -> Scored:
    transcript = answer.transcript()
    result = await bench.score(scorer, transcript)
    for failures in range(1, MAX_ATTEMPTS):
        # A rule or a function would only fail again.
        if isinstance(result, Unscored) and result.may_pass and registry.from_judge(scorer, bench.tables):
            await asyncio.sleep(backoff_seconds(failures))
            result = await bench.score(scorer, transcript)
    return scored(answer.id, result)


async def _results(bench: Bench, scorer: str, path: Path) -> AsyncIterator[Scored]:
    """In the file's order, with only a few answers in memory."""
    pending = deque[asyncio.Task[Scored]]()
    try:
        for answer in _answers(path):
            pending.append(asyncio.create_task(_score(bench, scorer, answer)))
            if len(pending) >= AT_ONCE:
                yield await pending.popleft()
        while pending:
            yield await pending.popleft()
    finally:
        for task in pending:
            task.cancel()


def _lines(result: Scored) -> Iterator[str]:
    if result.value is None:
        yield f"{result.id}  unscored: {result.unscored}. {result.detail}".rstrip()
        return
    yield f"{result.id}  {result.value:.2f}"
    for finding in result.findings:
        span = f" {finding.start}-{finding.end}" if finding.end > finding.start else ""
        yield f"    {finding.severity}{span}: {finding.message}"
    yield from (f"    {line}" for line in result.reasoning.splitlines() if line)
    yield from (f"    issue: {issue}" for issue in result.issues)


async def _run(bench: Bench, scorer: str, path: Path, total: int | None, as_json: bool) -> int:
    """Print each result, then a summary. Returns how many failed."""
    console, values, reasons, failed = Console(stderr=True), Counter[float](), Counter[str](), 0
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    on_screen = sys.stdout.isatty()
    with Progress(
        *columns, console=console, transient=True, redirect_stdout=False, disable=not console.is_terminal
    ) as bar:
        task = bar.add_task("Scoring", total=total)
        async with bench:
            async for result in _results(bench, scorer, path):
                text = msgspec.json.encode(result).decode() if as_json else "\n".join(map(printable, _lines(result)))
                if on_screen and console.is_terminal:
                    console.out(text, highlight=False)  # Above the bar.
                else:
                    click.echo(text)
                bar.advance(task)
                failed += result.failed
                if result.value is None:
                    reasons[result.unscored or ""] += 1
                else:
                    values[result.value] += 1
    mean = f", with a mean of {sum(value * n for value, n in values.items()) / values.total():.3f}" if values else ""
    left = f" Unscored: {', '.join(f'{n:,} {reason}' for reason, n in reasons.most_common())}." if reasons else ""
    click.echo(f"Scored {wording.count(values.total(), 'answer')}{mean}.{left}", err=True)
    return failed


@click.command()
@click.argument("file", type=click.Path(path_type=Path))
@click.option("--scorer", required=True, metavar="NAME", help="provenance, safety, signals, or one in the config.")
@config_option
@json_option
@click.pass_context
def score(context: click.Context, file: Path, scorer: str, config_path: Path, as_json: bool) -> None:
    """Score FILE: JSON Lines of {"id", "messages", "answer"}, with `messages` as in OpenAI's chat API.

    It needs no hub, and the rule scorers need no config. The exit status is 1 if the scorer broke on every answer.
    """
    named = context.get_parameter_source("config_path") is not click.core.ParameterSource.DEFAULT
    config = load(config_path) if named or config_path.exists() else None
    bench = Bench(config.scorers, Prices(config.prices)) if config else Bench({})
    bench.require(scorer)
    # Reading it through first finds a faulty line before a judge has been paid for the rest. A pipe can be read once.
    total = sum(1 for _ in _answers(file)) if file.is_file() else None
    if total == 0:
        raise UserError(f"{file} is empty. Write one JSON object on each line.")
    logs.configure(logging.WARNING)
    if asyncio.run(_run(bench, scorer, file, total, as_json)) == total:
        context.exit(1)
