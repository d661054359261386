"""Writes docs/reference/config.md from the config's models: python -m docs.config_reference"""

import inspect
import json
from pathlib import Path
from typing import Literal, get_args, get_origin

from splitvane.config.loading import tables_in
from splitvane.config.root import Config
from splitvane.config.rubrics import Rubric

PAGE = Path(__file__).parent / "reference" / "config.md"
INTRO = """<!-- Generated from the models by `make reference`. -->
# Config reference

`splitvane.toml` is UTF-8 TOML. Paths are relative to it, and unknown keys are errors. `splitvane check` validates it.
Edits apply [while serving](../how-to/run-an-experiment.md#editing-the-config).

Secrets come from the environment, never from the file: `SPLITVANE_API_KEY` for callers, `SPLITVANE_ADMIN_TOKEN` for the
admin port, and any variable that a `*_env` key names. See [security](security.md).
"""


def prose(text):
    return " ".join(inspect.cleandoc(text or "").split()).replace("|", "\\|")


def default(field):
    if field.is_required():
        return "required"
    value = field.get_default(call_default_factory=True)
    return "" if value in (None, (), {}) else f"`{json.dumps(value, default=str)}`"


def meaning(field):
    options = get_args(field.annotation) if get_origin(field.annotation) is Literal else ()
    listed = f" One of {', '.join(f'`{option}`' for option in options)}." if len(options) > 1 else ""
    return prose(field.description) + listed


def sections(model, path, title):
    inner, lines = [], []
    for key, field in model.model_fields.items():
        tables = [table for table in tables_in(field.annotation) if table is not Rubric]
        if field.description or not tables:
            lines.append(f"| `{key}` | {default(field)} | {meaning(field)} |")
        name = f"{path}.{key}".lstrip(".") + (".NAME" if get_origin(field.annotation) is dict else "")
        for table in tables:
            kind = f', kind = "{table.model_fields["kind"].default}"' if len(tables) > 1 else ""
            heading = f"[[{name}]]" if get_origin(field.annotation) is tuple else f"[{name}]"
            inner += sections(table, name, f"`{heading}`{kind}")
    about = f"{prose(model.__doc__)}\n\n" if path else ""
    table = "\n".join(["| Key | Default | Meaning |", "| --- | --- | --- |", *lines])
    return [f"## {title}\n\n{about}{table}\n", *inner]


def render():
    return "\n".join([INTRO, *sections(Config, "", "The top of the file")])


if __name__ == "__main__":
    PAGE.write_text(render())
