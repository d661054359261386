"""Whether a request is one that an experiment applies to."""

import fnmatch
import re
from collections.abc import Iterable

from multidict import CIMultiDictProxy

from splitvane.config.conflicts import overwritten
from splitvane.plan import Experiment
from splitvane.protocols.request import Request
from splitvane.protocols.values import identifier


def _any_of(patterns: Iterable[str]) -> re.Pattern[str] | None:
    either = "|".join(map(fnmatch.translate, patterns))
    return re.compile(either) if either else None


def _fits(pattern: re.Pattern[str] | None, value: str | None) -> bool:
    return pattern is None or (value is not None and pattern.match(value) is not None)


class Matcher:
    """An experiment's `match`, compiled. `earlier` are the experiments before it in the plan."""

    def __init__(self, experiment: Experiment, earlier: Iterable[Experiment]) -> None:
        self.experiment, match = experiment, experiment.match
        self.yields_to = frozenset(each.name for each in earlier if overwritten(each, experiment))
        """The earlier experiments whose changes this one would overwrite."""
        self._paths = _any_of(match.paths)
        self._models = _any_of(match.models)
        self._segments = match.segments
        self._headers = [(name, _any_of([pattern])) for name, pattern in match.headers.items()]
        self._passages = match.passages
        self._tools = match.tools
        self._needs_prompt = any(arm.change.edits_prompt for arm in experiment.compared)
        self.templates = experiment.templates
        held = experiment.arm(experiment.held or experiment.control)
        self.promoted = held.change if experiment.held and held.version else None

    def is_addressed(self, request: Request, headers: CIMultiDictProxy[str], segment: str | None) -> bool:
        if self._paths and not _fits(self._paths, request.path):
            return False
        if self._models and not _fits(self._models, request.model):
            return False
        if self._segments and segment not in self._segments:
            return False
        for name, pattern in self._headers:
            if not any(_fits(pattern, identifier(value) or "") for value in headers.getall(name, ())):
                return False
        return True

    def holds(self, request: Request) -> bool:
        """Whether the body has all that the arms change, `templates` aside."""
        if self._tools and not request.declares(self._tools):
            return False
        if self._passages:
            return all(map(request.prompt_holds, self._passages))
        return not self._needs_prompt or request.has_prompt_place()
