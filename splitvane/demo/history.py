"""The weeks before the experiment, written straight into the store: steady traffic, and then a silent incident."""

import secrets
from random import Random

from splitvane.demo import model
from splitvane.demo.users import MODEL, Reaction, react
from splitvane.demo.world import PROMPT, Task
from splitvane.proxy.ids import mint
from splitvane.records import Batch, Exchange, Observation
from splitvane.transcript import Message, ToolCall, Transcript, pack

DAY = 86_400
STEADY_DAYS = 15
INCIDENT_DAYS = 3
TASKS_A_DAY = 1500
USERS = 3000


def incident_start(now: float) -> float:
    """When the knowledge-base sync stopped. It has not been restarted."""
    return now - INCIDENT_DAYS * DAY


def _transcript(task: Task, answer: str, *, synced: bool) -> Transcript:
    asked = (call["function"] for call in model.lookups(task.topic, task.service)["tool_calls"])
    calls = (
        ToolCall(call["name"], call["arguments"], call["name"], task.run_tool(call["name"], synced=synced))
        for call in asked
    )
    return Transcript(answer, (Message("user", task.question), Message("assistant", tool_calls=tuple(calls))), PROMPT)


def _feedback(exchange: Exchange, reaction: Reaction) -> list[Observation]:
    given = {"task_success": (reaction.solved, None), "thumbs": (reaction.vote, reaction.comment)}
    at = exchange.started_at + 20
    return [
        Observation(secrets.token_hex(16), metric, "id", exchange.id, float(value), at, at, comment=comment)
        for metric, (value, comment) in given.items()
        if value is not None
    ]


def simulate(secret: bytes, seed: int, now: float) -> Batch:
    """Each task's last exchange, under the current prompt, and what its user said. Only down-votes keep their text."""
    rng, batch = Random(seed), Batch()
    count = (STEADY_DAYS + INCIDENT_DAYS) * TASKS_A_DAY
    for remaining in range(count, 0, -1):
        started_at = now - remaining * DAY / TASKS_A_DAY
        task, synced = Task.draw(rng), started_at < incident_start(now)
        answer = model.answer(
            task.topic, task.service, task.reading, task.runbook_fix(synced=synced), rng, grounded=False
        )
        reaction = react(task, answer, rng)
        exchange = Exchange(
            mint(secret, started_at),
            started_at,
            user_id=f"simulated-past-{rng.randrange(USERS)}",
            segment=task.topic,
            model=MODEL,
            status=200,
            answer_chars=len(answer),
            final=True,
            transcript=pack(_transcript(task, answer, synced=synced)) if reaction.vote is False else None,
        )
        batch.exchanges.append(exchange)
        batch.observations += _feedback(exchange, reaction)
    return batch
