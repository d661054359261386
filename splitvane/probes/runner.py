"""Runs cases against arms. A reply's tool calls are compared with what was expected, and never executed."""

import asyncio
import hashlib
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass

from splitvane.analysis.probes.results import CaseRun, Checked, ExperimentProbe, ProbeReport, Unknown, assess, conclude
from splitvane.config.experiments import digest
from splitvane.config.probes import ProbesConfig
from splitvane.config.root import Config
from splitvane.errors import UserError, choices
from splitvane.http_client import client_session
from splitvane.plan import Arm, Experiment, Upstream
from splitvane.pricing import Prices
from splitvane.probes import cases as case_sets
from splitvane.probes.calls import Caller
from splitvane.probes.cases import PRODUCTION, Case
from splitvane.probes.checks import Checker
from splitvane.probes.requests import RequestWriter
from splitvane.protocols.agent import AgentApi
from splitvane.protocols.chat import transcript_of
from splitvane.protocols.outbound import url_for
from splitvane.protocols.templates import example_prompt
from splitvane.scorers import registry
from splitvane.scorers.runner import ScorerRunner

AS_IT_IS = Experiment(name="", run="", salt="", arms=(Arm(""),), control="")
"""What is probed where there is no experiment."""
ALPHA = 0.05

Progress = Callable[[int], Callable[[], None]]
"""Takes the number of steps, and gives the function to call after each."""


@dataclass(frozen=True)
class ProbeSelection:
    cases: Sequence[Case]
    eligible: int
    """The cases whose prompt the experiment matches, from which `cases` were sampled."""
    without_prompt: int
    """Those of `cases` that lack the agent's own prompt, though an arm would keep it and another change it."""


def chosen_judge(config: Config, wanted: str | bool) -> str | None:
    judges = [name for name, table in config.scorers.items() if table.kind == "judge"]
    if isinstance(wanted, bool):
        return judges[0] if wanted and judges else None
    if wanted not in judges:
        raise UserError(f'probes.judge is "{wanted}", which is not a judge in [scorers]. {choices(wanted, judges)}')
    return wanted


class Prober:
    """Faults in the settings or the case set are raised here, before any call is paid for."""

    def __init__(
        self,
        config: Config,
        settings: ProbesConfig,
        *,
        categories: Sequence[str] = (),
        tags: Sequence[str] = (),
        forced: Collection[str] = (),
    ) -> None:
        """`forced` names the settings, of prompt, model and tools, that take the place of every case's own.

        All three do in a case from production, whose own are a record of the past.
        """
        self._config, self._settings = config, settings
        self._writer = RequestWriter(config, settings)
        self._scorers = registry.DEFAULTS | config.scorers
        self.judge = chosen_judge(config, settings.judge)
        values = {"prompt": settings.system_prompt, "model": settings.model, "tools": settings.tools_file}
        given = [key for key, value in values.items() if value is not None]
        written = case_sets.choose(settings.cases, categories, tags)
        self.cases = [case.without(given if PRODUCTION in case.tags else forced) for case in written]
        self.overridden = sum(case != own for case, own in zip(self.cases, written, strict=True))
        for case in self.cases:
            for name in set(case.scorers) - set(self._scorers):
                raise UserError(f'Case "{case.id}" names the unknown scorer "{name}". {choices(name, self._scorers)}')
            self._writer.request(case)

    def select(self, experiment: Experiment) -> ProbeSelection:
        """Where no case has a prompt that matches, the passages to match stand in for a prompt that is not given."""
        passages = experiment.match.passages
        bare = {case.id: case for case in self.cases if self._writer.prompt(case) is None}
        stand_in = example_prompt(experiment.templates, passages)
        eligible = [case for case in self.cases if self._writer.fits(case, experiment)] or [
            filled
            for case in bare.values()
            if self._writer.fits(filled := case.model_copy(update={"prompt": stand_in}), experiment)
        ]
        if not eligible:
            if tools := experiment.match.tools:
                raise UserError(f"No case has the prompt and the tools ({', '.join(tools)}) of {experiment.name}.")
            wanted = f'contain "{passages[0]}"' if passages else "fit its template"
            raise UserError(
                f"{experiment.name} applies only to prompts that {wanted}, and no case has one. "
                'Set probes.prompt_file to the prompt that your agent sends, or give the cases a "prompt".'
            )
        cases = case_sets.sample(eligible, self._settings.sample, self._settings.seed)
        changes = [arm.change for arm in experiment.arms]
        needed = any(change.edits_prompt for change in changes) and not all(change.prompt for change in changes)
        return ProbeSelection(cases, len(eligible), sum(case.id in bare for case in cases) if needed else 0)

    def _key(self, case: Case, arm: Arm, upstream: Upstream) -> str:
        """A hash of all on our side that decides whether the case passes."""
        graders = [*case.scorers, *([self.judge] if self.judge and (case.key_points or case.rejected_answer) else [])]
        request = self._writer.request(case)
        url = url_for(upstream, request.target)
        asked = [hashlib.sha256(request.apply([])).hexdigest(), url, self._settings.headers, arm.version]
        expected = case.model_dump(include={"id", "key_points", "expected_tools", "expected_refusal"})
        expected |= case.model_dump(include={"rejected_answer"}, exclude_defaults=True)
        return digest([asked, expected, [registry.version(name, self._scorers) for name in graders]])

    async def report(self, experiments: Sequence[Experiment], progress: Progress) -> ProbeReport:
        """Run every arm of these experiments, each of which lists its control first."""
        config, settings = self._config, self._settings
        selections = [(experiment, self.select(experiment)) for experiment in experiments]
        calls = settings.repeats * sum(len(experiment.arms) * len(chosen.cases) for experiment, chosen in selections)
        results = {}
        async with ScorerRunner(config.scorers, Prices(config.prices), retry=True) as runner:
            advance = progress(calls)
            for experiment, chosen in selections:
                runs = await self.run(experiment.arms, chosen.cases, runner, advance, experiment=experiment.name)
                weak = [case for case in chosen.cases if case.expects_nothing]
                results[experiment.name] = ExperimentProbe(
                    control=experiment.control,
                    cases=len(chosen.cases),
                    unmatched=len(self.cases) - chosen.eligible,
                    without_expectations=sum(not case.rejected_answer for case in weak),
                    without_prompt=chosen.without_prompt,
                    only_rejected_answer=0 if self.judge else sum(bool(case.rejected_answer) for case in weak),
                    arms=assess(runs, experiment.control, settings.min_pass_rate, ALPHA / len(experiments)),
                )
        status, reason = conclude(results, settings.min_pass_rate)
        return ProbeReport(
            exit_status=status,
            reason=reason,
            cases=len(self.cases),
            repeats=settings.repeats,
            seed=settings.seed,
            key_points_checked_by=f"judge:{self.judge}" if self.judge else "text",
            experiments=results,
            overridden=self.overridden,
        )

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
        checker = Checker(
            runner, self.judge, own_tools=all(isinstance(self._writer.api(case), AgentApi) for case in cases)
        )
        upstream = self._config.planned().upstream
        attempts = defaultdict[tuple[str, str], list[Checked | Unknown]](list)

        async def work(queue: Iterator[tuple[Case, Arm]]) -> None:
            for case, arm in queue:
                answer = await callers[arm.name].ask(case)
                attempt = answer if isinstance(answer, Unknown) else await checker.check(case, answer)
                attempts[arm.name, case.id].append(attempt)
                advance()

        async with client_session(self._config.http, self._settings.timeout_seconds) as session:
            callers = {arm.name: Caller(session, self._writer, upstream, experiment, arm) for arm in arms}
            queue = ((case, arm) for _ in range(self._settings.repeats) for case in cases for arm in arms)
            async with asyncio.TaskGroup() as group:
                for _ in range(self._settings.concurrency):
                    group.create_task(work(queue))
        return {
            arm.name: [
                CaseRun(
                    id=case.id,
                    key=self._key(case, arm, callers[arm.name].upstream),
                    category=case.category,
                    question=transcript_of(case.messages, "").question,
                    attempts=tuple(attempts[arm.name, case.id]),
                )
                for case in cases
            ]
            for arm in arms
        }
