"""The judge as a scorer: it puts a rubric to each of its models, and takes their mean."""

import asyncio
from collections.abc import Callable
from statistics import fmean

from splitvane.config.rubrics import Rubric
from splitvane.config.scorers import JudgeConfig
from splitvane.records import Exchange
from splitvane.scorers.contract import Score, ScoreResult, Unscored
from splitvane.scorers.judge import prompt
from splitvane.scorers.judge.budget import JudgeBudget
from splitvane.scorers.judge.client import JudgeClient
from splitvane.scorers.judge.grades import read_grade
from splitvane.scorers.masking import Masker
from splitvane.transcript import Transcript


class Judge:
    def __init__(self, table: JudgeConfig, price: Callable[[Exchange], float | None]) -> None:
        self._table = table
        self._servers = [JudgeClient(table, member, price) for member in table.polled]

    async def __call__(self, transcript: Transcript, rubric: Rubric, budget: JudgeBudget) -> ScoreResult:
        if self._table.mask:
            transcript = await asyncio.to_thread(Masker().transcript, transcript)
        record = await asyncio.to_thread(prompt.record, transcript, rubric, self._table.max_context_chars)
        messages = [{"role": "system", "content": prompt.instructions(rubric)}, {"role": "user", "content": record}]
        shape = prompt.response_format(rubric)
        grades: list[Score] = []
        for reply in await asyncio.gather(*(server.complete(messages, shape, budget) for server in self._servers)):
            grade = read_grade(reply, record, rubric.scale) if isinstance(reply, str) else reply
            if isinstance(grade, Unscored):
                # The mean of the rest would move whenever the strictest or the kindest model is down.
                return grade
            grades.append(grade)
        return grades[0] if len(grades) == 1 else self._pooled(grades)

    def _pooled(self, grades: list[Score]) -> Score:
        voices = zip(self._table.polled, grades, strict=True)
        return Score(
            fmean(grade.value for grade in grades),
            reasoning="\n\n".join(f"{member.model} ({grade.value:.2f}): {grade.reasoning}" for member, grade in voices),
            issues=tuple(dict.fromkeys(note for grade in grades for note in grade.issues)),
            strengths=tuple(dict.fromkeys(note for grade in grades for note in grade.strengths)),
            suggestions=tuple(dict.fromkeys(note for grade in grades for note in grade.suggestions)),
        )

    async def close(self) -> None:
        for server in self._servers:
            await server.close()
