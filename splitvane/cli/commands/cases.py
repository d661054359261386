"""`splitvane cases`: build a case set from production."""

from pathlib import Path

import click
import msgspec

from splitvane.analysis.wording import count
from splitvane.cli.connection import ask
from splitvane.cli.options import config_option, json_option, print_json
from splitvane.probes.cases import Case, append


@click.command()
@config_option
@click.option(
    "--from",
    "sources",
    type=click.Choice(["down", "failed", "flagged", "sample"]),
    multiple=True,
    default=["down", "failed", "flagged"],
    help="Thumbs-down, failed tasks, flagged answers (by default all three), or a sample stratified by segment.",
)
@click.option("--limit", type=int, default=80, show_default=True, help="The most cases to make.")
@click.option("--days", type=float, help="Look only this far back.")
@click.option("--seed", type=int, default=0, help="Picks the sample.")
@click.option(
    "-o", "--output", type=click.Path(path_type=Path, dir_okay=False), help="Add the cases that this file lacks to it."
)
@json_option
def cases(
    config_path: Path,
    sources: tuple[str, ...],
    limit: int,
    days: float | None,
    seed: int,
    output: Path | None,
    as_json: bool,
) -> None:
    """Turn production exchanges into probe cases, with secrets and personal data masked.

    They are printed as JSON Lines, unless --output names a file.
    """
    body = {"sources": sources, "limit": limit, "days": days, "seed": seed}
    drafts = ask(config_path, "/api/cases/drafts", body=body, reads=True)
    made = [Case.model_validate(record) for record in drafts["cases"]]
    new = append(output, made) if output and made else made
    if as_json:
        print_json(drafts | ({"added": len(new)} if output else {}))
        return
    if not output:
        for record in drafts["cases"]:
            click.echo(msgspec.json.encode(record))
    passed_over = {
        "already in the file": len(made) - len(new),
        "with the same input as another": drafts["repeated"],
        "whose transcript lacks something that the model read": drafts["incomplete"],
    }
    lines = [f"Added {count(len(new), 'case')} to {output}." if output else f"Made {count(len(new), 'case')}."]
    lines += [f"Passed over {number:,} {why}." for why, number in passed_over.items() if number]
    if not made:
        lines.append("No stored conversation fits. Try `--from sample`, and check that [transcripts] keeps some.")
    if bare := sum(case.expects_nothing for case in new):
        lines.append(f"{count(bare, 'case')} do not say what a good answer needs. Add key_points there.")
    if new:
        lines.append("Read them before you share them: masking works by pattern, and misses names and addresses.")
    click.echo("\n".join(lines), err=True)
