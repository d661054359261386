"""Finds experiments that could change the same part of one request."""

from collections.abc import Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from itertools import combinations, product
from typing import Any

from splitvane.plan import Change, Experiment, Match, Template


def _patterns_meet(first: str, second: str) -> bool:
    """Whether some text could fit both patterns. Where both have wildcards, only their fixed ends tell them apart."""
    ends = [pattern.replace("?", "*").replace("[", "*").replace("]", "*").split("*") for pattern in (first, second)]
    if len(ends[0]) == 1 or len(ends[1]) == 1:
        return fnmatchcase(first, second) or fnmatchcase(second, first)
    short_head, long_head = sorted((ends[0][0], ends[1][0]), key=len)
    short_tail, long_tail = sorted((ends[0][-1], ends[1][-1]), key=len)
    return long_head.startswith(short_head) and long_tail.endswith(short_tail)


def _lists_meet(first: Sequence[str], second: Sequence[str]) -> bool:
    return not first or not second or any(_patterns_meet(*pair) for pair in product(first, second))


def _could_both_match(first: Match, second: Match) -> bool:
    return (
        _lists_meet(first.paths, second.paths)
        and _lists_meet(first.models, second.models)
        and _lists_meet(first.segments, second.segments)
        and all(_patterns_meet(pattern, second.headers.get(name, "*")) for name, pattern in first.headers.items())
    )


def _shared_fields(first: Mapping[str, Any], second: Mapping[str, Any]) -> Iterator[str]:
    for key in sorted(first.keys() & second.keys()):
        if isinstance(first[key], dict) and isinstance(second[key], dict):
            yield from (f"{key}.{inner}" for inner in _shared_fields(first[key], second[key]))
        else:
            yield key


def _nested(first: str, second: str) -> bool:
    return first in second or second in first


def _rewritten_by(template: Template, other: Change) -> bool:
    if other.template:
        return other.template.old[::2] == template.old[::2]
    return any(passage in fixed for passage in other.swaps for fixed in template.old[::2])


def _clashes(first: Change, second: Change, same_prompt: bool) -> Iterator[str]:
    for one, other in ((first, second), (second, first)):
        if same_prompt and one.prompt and other.edits_prompt:
            yield "the system prompt"
        if one.template and _rewritten_by(one.template, other):
            yield "the same template"
    if any(_nested(*pair) for pair in product(first.swaps, second.swaps)):
        yield "the same passage of the prompt"
    if same_prompt and first.model and second.model:
        yield "the model"
    if same_prompt and first.upstream and second.upstream:
        yield "the upstream"
    if same_prompt:
        yield from (f"the tool {name}" for name in sorted(first.tools.keys() & second.tools.keys()))
        yield from (f"the body field {key}" for key in _shared_fields(first.body, second.body))
        yield from (f"the header {key}" for key in _shared_fields(first.headers, second.headers))


def overwritten(first: Experiment, second: Experiment, told_apart: bool = False) -> str | None:
    """What one experiment would overwrite of the other's changes, on a request that matches both."""
    for one, other in product(first.arms, second.arms):
        for clash in _clashes(one.change, other.change, not told_apart):
            return clash
    return None


def find_conflict(experiments: Sequence[Experiment], passages: Mapping[str, str | None]) -> tuple[str, str, str] | None:
    """Two experiments' names, and what both change.

    Different `prompt_contains` passages are taken to mean different prompts. Should one prompt hold both after all,
    the proxy serves only the first of the two experiments.
    """
    for first, second in combinations(experiments, 2):
        if _could_both_match(first.match, second.match):
            one, other = passages[first.name], passages[second.name]
            if clash := overwritten(first, second, told_apart=bool(one and other and not _nested(one, other))):
                return first.name, second.name, clash
    return None
