"""Runs cases against arms. A reply's tool calls are compared with what was expected, and never executed."""

import asyncio
import hashlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from splitvane.analysis.probes.results import CaseRun, Checked, Unknown
from splitvane.config.experiments import digest
from splitvane.config.probes import ProbesConfig
from splitvane.config.root import Config
from splitvane.errors import UserError, choices
from splitvane.http_client import client_session
from splitvane.plan import Arm, Experiment
from splitvane.probes import cases as case_sets
from splitvane.probes.calls import Caller
from splitvane.probes.cases import Case
from splitvane.probes.checks import Checker
from splitvane.probes.requests import Dialect
from splitvane.protocols.agent import AgentApi
from splitvane.protocols.chat import transcript_of
from splitvane.protocols.request import Request
from splitvane.scorers import registry
from splitvane.scorers.runner import ScorerRunner

AS_IT_IS = Experiment(name="", run="", salt="", arms=(Arm(""),), control="")
"""What is probed where there is no experiment."""


@dataclass(frozen=True)
class ProbeSelection:
    cases: Sequence[Case]
    eligible: int
    """The cases whose prompt the experiment matches, from which `cases` were sampled."""
    without_prompt: int
    """Those of `cases` that lack the agent's own prompt, though an arm would keep it and another change it."""


def _judge(config: Config, wanted: str | bool) -> str | None:
    judges = [name for name, table in config.scorers.items() if table.kind == "judge"]
    if isinstance(wanted, bool):
        return judges[0] if wanted and judges else None
    if wanted not in judges:
        raise UserError(f'probes.judge is "{wanted}", which is not a judge in [scorers]. {choices(wanted, judges)}')
    return wanted


class Prober:
    """Faults in the settings or the case set are raised here, before any call is paid for."""

    def __init__(
        self, config: Config, settings: ProbesConfig, *, categories: Sequence[str] = (), tags: Sequence[str] = ()
    ) -> None:
        self._config, self._settings = config, settings
        self._dialect = Dialect.of(config, settings)
        self._scorers = registry.DEFAULTS | config.scorers
        self.judge = _judge(config, settings.judge)
        self.cases = case_sets.choose(settings.cases, categories, tags)
        for case in self.cases:
            for name in set(case.scorers) - set(self._scorers):
                raise UserError(f'Case "{case.id}" names the unknown scorer "{name}". {choices(name, self._scorers)}')
            self._dialect.request(case)

    def select(self, experiment: Experiment) -> ProbeSelection:
        """Where no case has a prompt that matches, the passages to match stand in for a prompt that is not given."""
        passages = experiment.match.passages
        bare = {case.id: case for case in self.cases if self._dialect.prompt(case) is None}
        stand_ins = (case.model_copy(update={"prompt": "\n\n".join(passages)}) for case in bare.values())
        eligible = self._matching(self.cases, passages) or self._matching(stand_ins, passages)
        if not eligible:
            raise UserError(
                f'{experiment.name} applies only to prompts that contain "{passages[0]}", and no case has one. '
                'Set probes.prompt_file to the prompt that your agent sends, or give the cases a "prompt".'
            )
        cases = case_sets.sample(eligible, self._settings.sample, self._settings.seed)
        changes = [arm.change for arm in experiment.arms]
        edited = any(change.prompt or change.prepend or change.append or change.swap for change in changes)
        needed = edited and not all(change.prompt for change in changes)
        return ProbeSelection(cases, len(eligible), sum(case.id in bare for case in cases) if needed else 0)

    def _matching(self, cases: Iterable[Case], passages: Sequence[str]) -> list[Case]:
        return [case for case in cases if not passages or all(map(self._request(case).prompt_holds, passages))]

    def _request(self, case: Case) -> Request:
        return Request(self._dialect.api, self._dialect.request(case))

    def _key(self, case: Case, arm: Arm, url: str) -> str:
        """A hash of all on our side that decides whether the case passes."""
        graders = [*case.scorers, *([self.judge] if self.judge and case.key_points else [])]
        asked = [hashlib.sha256(self._dialect.request(case)).hexdigest(), url, self._settings.headers, arm.version]
        expected = case.model_dump(include={"id", "key_points", "expected_tools", "expected_refusal"})
        return digest([asked, expected, [registry.version(name, self._scorers) for name in graders]])

    async def run(
        self,
        arms: Sequence[Arm],
        cases: Sequence[Case],
        runner: ScorerRunner,
        advance: Callable[[], None] = lambda: None,
        *,
        experiment: str = "",
    ) -> dict[str, list[CaseRun]]:
        """Each arm's attempts. Arms take turns, so that a slow spell of the upstream falls on all alike."""
        checker = Checker(runner, self.judge, own_tools=isinstance(self._dialect.api, AgentApi))
        upstream = self._config.planned().upstream
        attempts = defaultdict[tuple[str, str], list[Checked | Unknown]](list)

        async def work(queue: Iterator[tuple[Case, Arm]]) -> None:
            for case, arm in queue:
                answer = await callers[arm.name].ask(self._request(case).apply([arm.change]))
                attempt = answer if isinstance(answer, Unknown) else await checker.check(case, answer)
                attempts[arm.name, case.id].append(attempt)
                advance()

        async with client_session(self._config.http, self._settings.timeout_seconds) as session:
            callers = {arm.name: Caller(session, self._dialect, upstream, experiment, arm) for arm in arms}
            queue = ((case, arm) for _ in range(self._settings.repeats) for case in cases for arm in arms)
            async with asyncio.TaskGroup() as group:
                for _ in range(self._settings.concurrency):
                    group.create_task(work(queue))
        return {
            arm.name: [
                CaseRun(
                    id=case.id,
                    key=self._key(case, arm, callers[arm.name].url),
                    category=case.category,
                    question=transcript_of(case.messages, "").question,
                    attempts=tuple(attempts[arm.name, case.id]),
                )
                for case in cases
            ]
            for arm in arms
        }
