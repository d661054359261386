"""`export`, `forget` and `backup`."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import IO

import click

from splitvane.analysis.wording import count
from splitvane.cli.connection import ask, download
from splitvane.cli.options import config_option, json_option, print_json
from splitvane.errors import UserError

_FORMATS = {".parquet": "parquet", ".jsonl": "jsonl", ".ndjson": "jsonl", ".csv": "csv"}

_file_argument = click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
_force_option = click.option("--force", is_flag=True, help="Replace FILE if it exists.")


@contextmanager
def _new_file(path: Path, force: bool) -> Iterator[IO[bytes]]:
    """A file, private to its owner, that takes its name only once it is whole."""
    if path.exists() and not force:
        raise UserError(f"{path} exists, and was left as it is. Name another file, or add --force.")
    try:
        with NamedTemporaryFile(dir=path.parent, prefix=f".{path.name}.", delete=False) as file:
            try:
                yield file
                file.flush()
                os.fsync(file.fileno())
                Path(file.name).replace(path)
            finally:
                Path(file.name).unlink(missing_ok=True)
    except OSError as error:
        raise UserError(f"{path} cannot be written: {error.strerror}. Name another place.") from None


@click.command()
@_file_argument
@click.option(
    "--what",
    type=click.Choice(["exchanges", "feedback", "scores", "transcripts"]),
    default="exchanges",
    show_default=True,
    help="Which records.",
)
@click.option("--format", "form", type=click.Choice(["parquet", "jsonl", "csv"]), help="By default, from FILE's name.")
@click.option("--experiment", help="Only what this experiment compares, with run and arm columns.")
@click.option(
    "--since", type=datetime.fromisoformat, metavar="TIME", help="Only from then on: ISO 8601, UTC by default."
)
@_force_option
@config_option
@json_option
def export(
    file: Path,
    what: str,
    form: str | None,
    experiment: str | None,
    since: datetime | None,
    force: bool,
    config_path: Path,
    as_json: bool,
) -> None:
    """Write records to FILE as Parquet, JSON Lines or CSV."""
    form = form or _FORMATS.get(file.suffix.lower())
    if form is None:
        raise UserError(
            f"{file}: its name does not tell the format. End it in .parquet, .jsonl or .csv, or add --format."
        )
    body = {"subject": what, "format": form, "experiment": experiment, "since": since}
    with _new_file(file, force) as output:
        rows = int(download(config_path, "/api/export", output, body=body)["X-Splitvane-Rows"])
    if as_json:
        print_json({"file": str(file), "rows": rows})
    else:
        click.echo(f"Wrote {count(rows, 'row')} of {what} to {file}.")


@click.command()
@click.argument("user")
@config_option
@json_option
def forget(user: str, config_path: Path, as_json: bool) -> None:
    """Erase USER: their exchanges, transcripts, feedback, scores and labels. This cannot be undone."""
    answer = ask(config_path, "/api/forget", body={"user": user})
    erased = answer["erased"]
    if as_json:
        print_json(answer)
    elif any(erased.values()):
        exchanges, feedback = count(erased["exchanges"], "exchange"), count(erased["observations"], "piece")
        click.echo(f"Erased {exchanges}, {feedback} of feedback, and their text and scores.")
        if erased["cases"]:
            click.echo(f"Took {count(erased['cases'], 'case')} out of the case set.")
        if answer["bytes_removed_by"]:
            click.echo("They are in no result. Their bytes leave the file within an hour, while the hub runs.")
        click.echo("Earlier backups and exports, and other case files, still hold them.")
    else:
        click.echo(
            "Nothing is stored for that user id, to the letter. Any of their records still on the way will be dropped."
        )


@click.command()
@_file_argument
@_force_option
@config_option
@json_option
def backup(file: Path, force: bool, config_path: Path, as_json: bool) -> None:
    """Copy the store to FILE, even while serving. To restore, stop the hub and put FILE back as store.duckdb."""
    with _new_file(file, force) as output:
        download(config_path, "/api/backup", output, body={})
    if as_json:
        print_json({"file": str(file), "bytes": file.stat().st_size})
    else:
        click.echo(f"Wrote {file} ({file.stat().st_size / 2**20:,.1f} MB).")
