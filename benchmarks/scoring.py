"""Times each scorer and the queue, at the usual size and at ten times that.

python -m benchmarks.scoring

CPU time includes the scorers' own processes. The judge's server answers at once, and runs in this process.
"""

import asyncio
import json
import logging
import random
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import psutil

from splitvane import logs
from splitvane.scorers.runner import ScorerRunner
from splitvane.transcript import Message, ToolCall, Transcript
from tests.support.hub import TWO_ARMS, local_hub
from tests.support.judge import mock_judge

CALLS = 40
OTHERS = """
[scorers.mine]
kind = "custom"
function = "checks.py:short"
[scorers.total]
kind = "composite"
weights = { quality = 2, provenance = 1, safety = 1 }
"""


def transcript(context_bytes, seed, first_host=0):
    chance = random.Random(seed)
    hosts = [
        {"host": f"web-{first_host + n}", "cpu": chance.randrange(100), "free_gib": round(chance.uniform(1, 900), 1)}
        for n in range(context_bytes // 52)
    ]
    lines = (
        f"{host['host']} is at {host['cpu']}% CPU, with {host['free_gib']} GiB free."
        for host in chance.sample(hosts, 5)
    )
    looked = Message("assistant", tool_calls=(ToolCall("hosts", "{}", "c1", json.dumps(hosts)),))
    return Transcript(" ".join(lines), (Message("user", "How are the hosts?"), looked), "You are an operations agent.")


def cpu_seconds():
    return time.process_time() + sum(sum(child.cpu_times()[:2]) for child in psutil.Process().children())


@contextmanager
def timed(name, count):
    wall, cpu = time.perf_counter(), cpu_seconds()
    yield
    wall, cpu = time.perf_counter() - wall, cpu_seconds() - cpu
    print(f"{name:<48}{wall / count * 1000:>9.2f}{cpu / count * 1000:>9.2f}")


async def time_scorers(tables):
    async with ScorerRunner(tables) as runner:
        for name in runner.tables:
            await runner.score(name, transcript(1000, 0))
            for kilobytes in (10, 100):
                transcripts = [transcript(kilobytes * 1000, seed) for seed in range(CALLS)]
                with timed(f"{runner.tables[name].kind}, an answer on {kilobytes} KB", CALLS):
                    results = [await runner.score(name, each) for each in transcripts]
                assert all(hasattr(result, "value") for result in results), results


async def time_growing_conversation():
    """Each turn adds a tool result of 2 KB. The last five answers of each conversation, at about 100 KB, are timed."""
    late = []
    async with ScorerRunner({}) as runner:
        for conversation in range(8):
            messages = ()
            for turn in range(50):
                latest = transcript(2000, 50 * conversation + turn, first_host=40 * turn)
                whole = Transcript(latest.answer, (*messages, *latest.messages), latest.prompt)
                messages = (*whole.messages, Message("assistant", latest.answer))
                if turn < 45:
                    await runner.score("provenance", whole)
                else:
                    late.append(whole)
        with timed("provenance, an answer after growing to 100 KB", len(late)):
            results = [await runner.score("provenance", each) for each in late]
    assert all(hasattr(result, "value") for result in results), results


async def time_queue(folder, count):
    """With a function that does next to nothing, so that what is left is the queue's own cost."""
    config = f'{TWO_ARMS}[scorers.mine]\nkind = "custom"\nfunction = "../checks.py:short"\nsample = 1.0\n'
    folder.mkdir()
    async with local_hub(folder, config) as hub:
        scoring, said = hub.service.scoring, transcript(2000, 0)
        await scoring.drain()
        exchanges = [hub.exchange(f"user-{n}", "current", transcript=said) for n in range(count)]
        with timed(f"queue, an exchange of {count:,}: store and score", count):
            for first in range(0, count, 1000):
                await hub.add(*exchanges[first : first + 1000])
            await scoring.drain()
        with timed(f"queue, an idle poll after {count:,}", 100):
            for _ in range(100):
                await scoring.drain()
        assert (await scoring.status())["mine"].scored == count
        await scoring.close()


async def main(folder):
    (folder / "checks.py").write_text("def short(transcript):\n    return len(transcript.answer) < 500\n")
    print(f"{'':<48}{'wall ms':>9}{'CPU ms':>9}")
    async with mock_judge() as judge:
        config = f"{TWO_ARMS}{judge.table(more='calls_per_minute = 1e9')}[scorers.provenance]\n[scorers.safety]{OTHERS}"
        async with local_hub(folder, config) as hub:
            await time_scorers(hub.hub.config.scorers)
    await time_growing_conversation()
    for count in (2000, 20_000):
        await time_queue(folder / str(count), count)


if __name__ == "__main__":
    logs.configure(logging.WARNING)
    with tempfile.TemporaryDirectory() as scratch:
        asyncio.run(main(Path(scratch)))
