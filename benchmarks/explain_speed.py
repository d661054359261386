"""The time and memory of an explanation on a large store: `python -m benchmarks.explain_speed FOLDER`.

The first run fills the store of `benchmarks.large_store`, and ends it with 8,000 airline conversations, in which a tool
begins to fail. Run it again to measure, in a process that has not done the filling.
"""

import argparse
import asyncio
import time
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from benchmarks import large_store
from benchmarks.explain import INCIDENTS, airline, banking
from splitvane.config.loading import load
from splitvane.hub.explaining.service import Question
from splitvane.hub.service import open_service
from splitvane.records import Batch, Exchange, Observation
from splitvane.store.ingest import store_batch
from splitvane.transcript import Message, pack

CONVERSATIONS, AT_ONCE = 8000, 500
(FAILING_TOOL,) = (each for each in INCIDENTS if each.kind == "tool_failed")


async def add_conversations(path: Path) -> None:
    rng, start = np.random.default_rng(0), time.time()
    async with open_service(load(path)) as service:
        plan, batch = service.hub.control.plan, Batch()
        for number in range(CONVERSATIONS):
            conversation, at = airline()[rng.integers(len(airline()))], start + number / 1000
            broken = number > 0.7 * CONVERSATIONS and rng.random() < 0.5 and FAILING_TOOL.plant(conversation, rng)
            transcript = (broken or conversation).transcript
            # Every question differs, which is the most work for the topics.
            messages = (
                Message("user", f"{banking()[number][0]} {transcript.messages[0].text}"),
                *transcript.messages[1:],
            )
            key, packed = f"{int(at * 1000):011x}{number:021x}", pack(replace(transcript, messages=messages))
            fields = {"user_id": f"new-{number}", "final": True, "transcript": packed}
            batch.exchanges.append(Exchange(key, at, **fields, **large_store.assignment(plan, number)))
            success = float(not broken and rng.random() < 0.84)
            batch.observations.append(Observation(key, "task_success", "id", key, success, at, at))
            if len(batch.exchanges) == AT_ONCE:
                await service.hub.store.write(store_batch, batch, lambda _: None)
                batch = Batch()


async def measure(path: Path) -> None:
    async with open_service(load(path)) as service:
        with large_store.timed("a pass, which explains nothing"):
            await service.look()
            report = await service.monitor.review(service.hub.report, fresh=True)
        for question in (Question("task_success"), Question("task_success", "e0"), Question(alert="latest")):
            with large_store.timed(str(question)):
                found = await service.explainer.explain(question, report)
            print(f"    {found.with_text:,} transcripts: {found.findings[0].title if found.findings else found.note()}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--exchanges", type=int, default=1_000_000)
    parser.set_defaults(sample=0.05, run_days=large_store.DAYS)
    options = parser.parse_args()
    path = options.folder / "splitvane.toml"
    if path.exists():
        asyncio.run(measure(path))
        return
    options.folder.mkdir(parents=True, exist_ok=True)
    path.write_text(large_store.config_text(1))
    asyncio.run(large_store.build(path, options))
    asyncio.run(add_conversations(path))


if __name__ == "__main__":
    main()
