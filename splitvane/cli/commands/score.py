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

from splitvane import logs
from splitvane.analysis import wording
from splitvane.cli.options import config_option, json_option
from splitvane.cli.render.escapes import printable
from splitvane.cli.render.progress import progress_bar
from splitvane.config.loading import describe, load
from splitvane.errors import UserError
from splitvane.hub.scoring.submissions import ScoredSubmission, Submission, scored
from splitvane.pricing import Prices
from splitvane.scorers.contract import Unscored
from splitvane.scorers.runner import ScorerRunner
from splitvane.tables.files import decode_line, open_text

AT_ONCE = 64
BAD_LINE = "bad_line"


def _answer(path: Path, number: int, line: str) -> Submission | ScoredSubmission:
    """An answer with no id is known by its line. A line that holds no answer has its result already."""
    known: str | int = number
    try:
        record = decode_line(path, number, line)
        known = record["id"] if isinstance(record.get("id"), str | int) else number
        return Submission.model_validate({"id": number} | record)
    except UserError as error:
        fault = str(error)
    except ValidationError as error:
        fault = f"{path}, line {number}: {describe(Submission, error.errors()[0])}"
    return scored(known, Unscored(BAD_LINE, failed=True, detail=fault))


def _answers(path: Path) -> Iterator[Submission | ScoredSubmission]:
    with open_text(path) as file:
        yield from (_answer(path, number, line) for number, line in enumerate(file, 1) if line.strip())


def _count(path: Path) -> int:
    """The lines to score. A file with no answer at all is of another kind, and one message says so."""
    answers = _answers(path)
    first = next(answers, None)
    if first is None:
        raise UserError(f"{path} is empty. Write one JSON object on each line.")
    readable = Counter(isinstance(answer, Submission) for answer in answers)
    if isinstance(first, ScoredSubmission) and not readable[True]:
        raise UserError(first.detail)
    return 1 + readable.total()


async def _score(runner: ScorerRunner, scorer: str, answer: Submission | ScoredSubmission) -> ScoredSubmission:
    return (
        scored(answer.id, await runner.score(scorer, answer.transcript())) if isinstance(answer, Submission) else answer
    )


async def _results(runner: ScorerRunner, scorer: str, path: Path) -> AsyncIterator[ScoredSubmission]:
    """In the file's order, with only a few answers in memory."""
    pending = deque[asyncio.Task[ScoredSubmission]]()
    try:
        for answer in _answers(path):
            pending.append(asyncio.create_task(_score(runner, scorer, answer)))
            if len(pending) >= AT_ONCE:
                yield await pending.popleft()
        while pending:
            yield await pending.popleft()
    finally:
        for task in pending:
            task.cancel()


def _lines(result: ScoredSubmission) -> Iterator[str]:
    if result.value is None:
        yield f"{result.id}  unscored: {result.unscored}. {result.detail}".rstrip()
        return
    yield f"{result.id}  {result.value:.2f}"
    for finding in result.findings:
        span = f" {finding.start}-{finding.end}" if finding.end > finding.start else ""
        yield f"    {finding.severity}{span}: {finding.message}"
    yield from (f"    {line}" for line in result.reasoning.splitlines() if line)
    yield from (f"    issue: {issue}" for issue in result.issues)


async def _run(runner: ScorerRunner, scorer: str, path: Path, total: int | None, as_json: bool) -> int:
    """Print each result, then a summary. Returns the exit status."""
    values, reasons, failed = Counter[float](), Counter[str](), 0
    first_fault = ""
    on_screen = sys.stdout.isatty()
    with progress_bar() as bar:
        task = bar.add_task("Scoring", total=total)
        async with runner:
            async for result in _results(runner, scorer, path):
                text = msgspec.json.encode(result).decode() if as_json else "\n".join(map(printable, _lines(result)))
                if on_screen and bar.console.is_terminal:
                    bar.console.out(text, highlight=False)  # Above the bar.
                else:
                    click.echo(text)
                bar.advance(task)
                failed += result.failed
                if result.unscored == BAD_LINE:
                    first_fault = first_fault or result.detail
                if result.value is None:
                    reasons[result.unscored or ""] += 1
                else:
                    values[result.value] += 1
    mean = f", with a mean of {sum(value * n for value, n in values.items()) / values.total():.3f}" if values else ""
    left = f" Unscored: {', '.join(f'{n:,} {reason}' for reason, n in reasons.most_common())}." if reasons else ""
    click.echo(f"Scored {wording.count(values.total(), 'answer')}{mean}.{left}", err=True)
    if first_fault:
        click.echo(printable(first_fault), err=True)
        return 2
    return int(failed == values.total() + reasons.total())


@click.command()
@click.argument("file", type=click.Path(path_type=Path))
@click.option("--scorer", required=True, metavar="NAME", help="provenance, safety, signals, or one in the config.")
@config_option
@json_option
@click.pass_context
def score(context: click.Context, file: Path, scorer: str, config_path: Path, as_json: bool) -> None:
    """Score FILE: JSON Lines of {"id", "messages", "answer"}, with `messages` as in OpenAI's chat API.

    It needs no hub, and the rule scorers need no config. The exit status is 1 if the scorer broke on every answer,
    and 2 if a line could not be read. The other lines are still scored.
    """
    named = context.get_parameter_source("config_path") is not click.core.ParameterSource.DEFAULT
    config = load(config_path) if named or config_path.exists() else None
    runner = ScorerRunner(config.scorers, Prices(config.prices), retry=True) if config else ScorerRunner({})
    runner.require(scorer)
    # A pipe can be read only once, so its length stays unknown.
    total = _count(file) if file.is_file() else None
    logs.configure(logging.WARNING)
    context.exit(asyncio.run(_run(runner, scorer, file, total, as_json)))
