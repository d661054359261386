"""Whether an experiment applies to a request. It is judged on what the caller sent, and so alike for every arm."""

import fnmatch
import re
from collections.abc import Iterable

from multidict import CIMultiDictProxy

from splitvane.plan import Experiment
from splitvane.protocols.request import Request, changes_prompt
from splitvane.protocols.values import identifier


def _any_of(patterns: Iterable[str]) -> re.Pattern[str] | None:
    either = "|".join(map(fnmatch.translate, patterns))
    return re.compile(either) if either else None


def _fits(pattern: re.Pattern[str] | None, value: str | None) -> bool:
    return pattern is None or (value is not None and pattern.match(value) is not None)


class Target:
    """An experiment's `match`, compiled."""

    def __init__(self, experiment: Experiment) -> None:
        match = experiment.match
        self._paths = _any_of(match.paths)
        self._models = _any_of(match.models)
        self._segments = match.segments
        self._headers = [(name, _any_of([pattern])) for name, pattern in match.headers.items()]
        self._passages = match.passages
        self._needs_prompt = any(changes_prompt(arm.change) for arm in experiment.arms)

    def holds(self, request: Request, path: str, headers: CIMultiDictProxy[str], segment: str | None) -> bool:
        if self._paths and not _fits(self._paths, path):
            return False
        if self._models and not _fits(self._models, request.model):
            return False
        if self._segments and segment not in self._segments:
            return False
        for name, pattern in self._headers:
            if not any(_fits(pattern, identifier(value) or "") for value in headers.getall(name, ())):
                return False
        if self._passages:
            return all(map(request.prompt_holds, self._passages))
        return not self._needs_prompt or request.has_prompt_place()
