"""An arm's `template` table: reads the old and new prompt templates, and refuses those that cannot be filled safely."""

import re
from itertools import pairwise
from string import Formatter
from typing import Literal, Self

from pydantic import PrivateAttr, model_validator

from splitvane.config.base import ConfigTable, InputFile, SettingError, Text
from splitvane.errors import choices
from splitvane.plan import Template

Syntax = Literal["{name}", "{{ name }}", "${name}"]

_NAME = r"[^\W\d][\w.]*(?:\[[\w'\"]+\][\w.]*)*"
_VARIABLE: dict[Syntax, re.Pattern[str]] = {
    "{name}": re.compile(rf"\{{({_NAME}(?:![rsa])?(?::[<>^+,.\d]+[a-z%]?)?)\}}"),
    "{{ name }}": re.compile(rf"\{{\{{\s*({_NAME})\s*\}}\}}"),
    "${name}": re.compile(rf"\$\{{\s*({_NAME})\s*\}}"),
}
_BLOCK = re.compile(r"\{%.*?%\}|\{#.*?#\}|\{\{\s*[#/^>!][^{}]*\}\}", re.DOTALL)
_EXPRESSION: dict[Syntax, re.Pattern[str]] = {
    "{name}": re.compile(r"(?<!\{)\{[^\W\d][\w.]*(?:\([^{}\n]*| if [^{}\n]* else [^{}\n]*)\}"),
    "{{ name }}": re.compile(r"\{\{[^{}]*\}\}"),
    "${name}": re.compile(r"\$\{[^{}]*\}"),
}


class TemplateConfig(ConfigTable):
    """The template that your app fills today, and the one to test. The proxy finds each variable's value in the system
    prompt, and fills the new template with it. A request that does not fit the old template is in no arm."""

    old: Text | None = None
    """The app's template, with variables written as `{name}`, `{{ name }}` or `${name}`."""
    old_file: InputFile | None = None
    """`old`, from a file."""
    new: Text | None = None
    """The template to test. It may use any of the old one's variables."""
    new_file: InputFile | None = None
    """`new`, from a file."""
    syntax: Syntax | None = None
    """How variables are written, where the templates leave it in doubt."""
    short: tuple[str, ...] = ()
    """Variables, such as a date or a name, whose value never holds the text that follows it in the old template."""

    _template: Template = PrivateAttr()

    @property
    def template(self) -> Template:
        return self._template

    @model_validator(mode="after")
    def _build(self) -> Self:
        old_text, new_text = (self._required(key) for key in ("old", "new"))
        syntax = self.syntax or _syntax_of(old_text, self._key("old"))
        # In "costs ${price}" the dollar sign is text if it was so in the old template.
        inherits = self.syntax or (syntax == "{name}" and "${" in old_text)
        old = _parse(old_text, syntax, self._key("old"))
        new = _parse(new_text, syntax if inherits else _syntax_of(new_text, self._key("new"), syntax), self._key("new"))
        for key, names in {self._key("new"): new[1::2], "short": self.short}.items():
            for name in names:
                if name not in old[1::2]:
                    known = choices(name, old[1::2]) if len(old) > 1 else "It has no variables."
                    raise SettingError(key, f'uses the variable "{name}", which the old template lacks. {known}')
        _check_separable(old, new, self.short, self._key("old"))
        settled = tuple(place for place in range(2, len(old) - 1, 2) if _is_settled(old, place, new, self.short))
        self._template = Template(old, new, settled)
        return self

    def _key(self, key: str) -> str:
        return key if getattr(self, key) else f"{key}_file"

    def _required(self, key: str) -> str:
        if (text := self.text_of(key)) is None:
            raise SettingError(key, f"is missing. Give the template in `{key}`, or name its file in `{key}_file`.")
        return text


def placeholder_in(text: str) -> str | None:
    """The first thing in a text that looks like a variable or a template's logic."""
    found = (pattern.search(text) for pattern in (*_VARIABLE.values(), _BLOCK))
    return min(((each.start(), each[0]) for each in found if each), default=(0, None))[1]


def _syntax_of(text: str, key: str, known: Syntax | None = None) -> Syntax:
    """Each syntax can hold the others as plain text, so the one that is least likely to be an accident is taken."""
    doubled = _VARIABLE["{{ name }}"].search(text)
    rest = _VARIABLE["${name}"].sub("", _VARIABLE["{{ name }}"].sub("", text))
    single = _VARIABLE["{name}"].search(rest)
    if doubled and single and _is_format_string(text) and not re.search(r"\{\{\s+\w", text):
        if known:
            return known
        raise SettingError(
            key,
            f"is ambiguous: it holds both {single[0]} and {doubled[0]}, and either may be plain text. "
            'Say which is the variable with syntax = "{name}" or syntax = "{{ name }}".',
        )
    if doubled or (not single and re.search(r"\{\{\s*\w[\w.]*\s*[|(]", text)):
        return "{{ name }}"
    return "{name}" if single else "${name}" if "${" in text else known or "{name}"


def _is_format_string(text: str) -> bool:
    """Whether Python's `str.format` could fill it, in which case doubled braces stand for single ones."""
    try:
        names = [name for _, name, _, _ in Formatter().parse(text) if name is not None]
    except ValueError:
        return False
    return all(re.fullmatch(_NAME, name) for name in names)


def _parse(text: str, syntax: Syntax, key: str) -> tuple[str, ...]:
    """Fixed texts and variables' names in turn, starting and ending with a text."""
    logic = _BLOCK.search(text) or next(
        (found for found in _EXPRESSION[syntax].finditer(text) if not _VARIABLE[syntax].fullmatch(found[0])), None
    )
    if logic:
        line = text.count("\n", 0, logic.start()) + 1
        raise SettingError(
            key,
            f"has logic on line {line} ({logic[0][:40]}), which the proxy cannot run. Write a plain variable in place "
            "of all that it produces, or let your app apply this arm itself, with `in_app = true`.",
        )
    if syntax != "{name}" or not _is_format_string(text):
        return tuple(_VARIABLE[syntax].split(text))
    parts = [""]
    for fixed, name, spec, conversion in Formatter().parse(text):
        parts[-1] += fixed
        if name is not None:
            parts += [name + (f"!{conversion}" if conversion else "") + (f":{spec}" if spec else ""), ""]
    return tuple(parts)


def _check_separable(old: tuple[str, ...], new: tuple[str, ...], short: tuple[str, ...], key: str) -> None:
    if not "".join(old[::2]).strip():
        raise SettingError(key, "is ambiguous: it has no fixed text, so every prompt would fit it. Give all of it.")
    for place, (first, second) in zip(range(2, len(old), 2), pairwise(old[1::2]), strict=False):
        between = old[place]
        if not between or not (between.strip(" \t") or _is_settled(old, place, new, short)):
            raise SettingError(
                key,
                f'is ambiguous: nothing shows where "{first}" ends and "{second}" begins. '
                "Write the two as one variable, in both templates.",
            )


def _is_settled(old: tuple[str, ...], place: int, new: tuple[str, ...], short: tuple[str, ...]) -> bool:
    """Whether the first occurrence of a fixed text will do, even if the values beside it hold that text too."""
    before, between, after = old[place - 1 : place + 2]
    if before in short or before in old[1 : place - 1 : 2]:
        return True
    # Where the new template only ever has the two together, any split between them fills it alike.
    together = sum(new[start : start + 3] == (before, between, after) for start in range(1, len(new), 2))
    return new[1::2].count(before) == together == new[1::2].count(after)
