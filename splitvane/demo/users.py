"""The simulated users, and the simulated agent that they talk to. Both reach the model through the proxy."""

from dataclasses import dataclass
from random import Random
from typing import Any

import aiohttp

from splitvane.client import Value, observation, served
from splitvane.demo.model import VAGUE_ANSWER, DemoMessage
from splitvane.demo.world import PROMPT, TOOLS, TROUBLES, DemoTask

MODEL = "simulated-model"


@dataclass(frozen=True)
class Reaction:
    solved: bool
    vote: bool | None = None
    comment: str | None = None


def react(task: DemoTask, answer: str, rng: Random) -> Reaction:
    """What a user makes of an answer. They never know which prompt wrote it."""
    complaint = _complaint(task, answer)
    if rng.random() > (0.5 if complaint else 0.25):
        return Reaction(not complaint)
    if complaint:
        return Reaction(solved=False, vote=False, comment=complaint if rng.random() < 0.7 else None)
    return Reaction(solved=True, vote=True, comment="That fixed it, thanks." if rng.random() < 0.1 else None)


def _complaint(task: DemoTask, answer: str) -> str | None:
    trouble = TROUBLES[task.topic]
    if answer == VAGUE_ANSWER:
        return "That tells me nothing."
    if trouble.diagnosis.format(service=task.service, reading=task.reading) not in answer:
        return f"Where did that number come from? My graph says {task.reading}."
    if trouble.outdated_fix.format(service=task.service) in answer:
        return f"That command is out of date. We moved {task.service} days ago."
    if task.fix not in answer:
        return "You say that you ran it, but nothing has changed."
    return None


def tool_results(task: DemoTask, turn: DemoMessage, *, synced: bool) -> list[DemoMessage]:
    return [
        {"role": "tool", "tool_call_id": call["id"], "content": task.run_tool(call["function"]["name"], synced=synced)}
        for call in turn.get("tool_calls", ())
    ]


class Crowd:
    """`session` is addressed to the proxy."""

    def __init__(self, session: aiohttp.ClientSession, seed: int) -> None:
        self._session, self._seed = session, seed
        self.requests = self.observations = 0

    async def visit(self, user: str) -> None:
        """One user brings a task or a few, and says how each went."""
        rng, feedback = Random(f"{self._seed}/{user}"), list[dict[str, Any]]()
        for number in range(rng.choice((1, 1, 2, 3))):
            task, name = DemoTask.draw(rng), f"task-{number + 1}"
            headers = {"X-Splitvane-User": user, "X-Splitvane-Task": name, "X-Splitvane-Segment": task.topic}
            answer, exchange_id = await self._ask_agent(task, headers, rng.getrandbits(32))
            reaction = react(task, answer, rng)
            feedback.append(observation("task_success", reaction.solved, task=name, user=user))
            if reaction.vote is not None:
                vote: Value = "up" if reaction.vote else "down"
                feedback.append(observation("thumbs", vote, id=exchange_id, comment=reaction.comment))
        async with self._session.post("/splitvane/feedback", json=feedback) as response:
            await response.read()
        self.observations += len(feedback)

    async def _ask_agent(self, task: DemoTask, headers: dict[str, str], seed: int) -> tuple[str, str]:
        """The agent's loop. It returns the answer, and the id of the exchange that gave it."""
        messages = [{"role": "system", "content": PROMPT}, {"role": "user", "content": task.question}]
        while True:
            body = {"model": MODEL, "messages": messages, "tools": TOOLS, "seed": seed}
            async with self._session.post("/v1/chat/completions", json=body, headers=headers) as response:
                turn = (await response.json())["choices"][0]["message"]
            self.requests += 1
            if "tool_calls" not in turn:
                return turn["content"], served(response).id
            messages += [turn, *tool_results(task, turn, synced=False)]
