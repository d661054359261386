"""The weeks before the experiment, written straight into the store: steady traffic, and then a silent incident."""

import secrets
from contextlib import closing
from dataclasses import replace
from random import Random
from typing import NamedTuple

from splitvane.clock import DAY
from splitvane.config.root import Config
from splitvane.demo import model
from splitvane.demo.users import MODEL, Reaction, react
from splitvane.demo.world import PROMPT, TOOLS, DemoTask
from splitvane.probes import daily
from splitvane.probes.runner import Prober
from splitvane.proxy.ids import mint
from splitvane.records import Batch, Exchange, Observation
from splitvane.scorers.runner import ScorerRunner
from splitvane.store.database import Store
from splitvane.store.ingest import store_batch
from splitvane.transcript import Message, Tool, ToolCall, Transcript, pack

STEADY_DAYS = 15
INCIDENT_DAYS = 3
TRANSCRIPT_DAYS = 5
TASKS_A_DAY = 1500
USERS = 3000
PROBED_DAYS = 10


class Past(NamedTuple):
    exchanges: int
    observations: int
    until: float


def incident_start(now: float) -> float:
    """When the knowledge-base sync stopped. It has not been restarted."""
    return now - INCIDENT_DAYS * DAY


def _transcript(task: DemoTask, answer: str, *, synced: bool) -> Transcript:
    asked = (call["function"] for call in model.lookups(task.topic, task.service)["tool_calls"])
    calls = (
        ToolCall(call["name"], call["arguments"], call["name"], task.run_tool(call["name"], synced=synced))
        for call in asked
    )
    messages = (Message("user", task.question), Message("assistant", tool_calls=tuple(calls)))
    return Transcript(answer, messages, PROMPT, tools=tuple(Tool(**tool["function"]) for tool in TOOLS))


def _feedback(exchange: Exchange, reaction: Reaction) -> list[Observation]:
    given = {"task_success": (reaction.solved, None), "thumbs": (reaction.vote, reaction.comment)}
    at = exchange.started_at + 20
    return [
        Observation(secrets.token_hex(16), metric, "id", exchange.id, float(value), at, at, comment=comment)
        for metric, (value, comment) in given.items()
        if value is not None
    ]


def _traffic(secret: bytes, seed: int, now: float) -> Batch:
    """Each task's last exchange, under the current prompt, and what its user said. The last days keep their text."""
    rng, batch = Random(seed), Batch()
    count = (STEADY_DAYS + INCIDENT_DAYS) * TASKS_A_DAY
    for remaining in range(count, 0, -1):
        started_at = now - remaining * DAY / TASKS_A_DAY
        task, synced = DemoTask.draw(rng), started_at < incident_start(now)
        answer = model.answer(
            task.topic, task.service, task.reading, task.runbook_fix(synced=synced), rng, grounded=False
        )
        reaction, has_text = react(task, answer, rng), started_at >= now - TRANSCRIPT_DAYS * DAY
        exchange = Exchange(
            mint(secret, started_at),
            started_at,
            user_id=f"simulated-past-{rng.randrange(USERS)}",
            segment=task.topic,
            model=MODEL,
            status=200,
            answer_chars=len(answer),
            final=True,
            transcript=pack(_transcript(task, answer, synced=synced)) if has_text else None,
        )
        batch.exchanges.append(exchange)
        batch.observations += _feedback(exchange, reaction)
    return batch


async def _add_probes(store: Store, config: Config, now: float) -> None:
    """The current prompt's past daily probes: one real run of many repeats, dealt out over the days."""
    if config.probes is None:
        return
    repeats, experiment = config.probes.repeats, config.planned().experiments[0]
    prober = Prober(config, config.probes.model_copy(update={"repeats": repeats * PROBED_DAYS}))
    async with ScorerRunner(config.scorers) as runner:
        arms = await prober.run([experiment.arm(experiment.control)], prober.cases, runner)
    for day in range(PROBED_DAYS):
        runs = [replace(run, attempts=run.attempts[day::PROBED_DAYS]) for run in arms[experiment.control]]
        await store.write(daily.record, experiment.name, {experiment.control: runs}, now - (PROBED_DAYS - day) * DAY)


async def write(config: Config, seed: int, now: float) -> Past:
    """Fill a new store."""
    with closing(Store(config.data)) as store:
        batch = _traffic(store.secret, seed, now)
        await store.write(store_batch, batch, lambda _: None)
        await _add_probes(store, config, now)
    return Past(len(batch.exchanges), len(batch.observations), now)
