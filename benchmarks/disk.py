"""Measures the disk that long conversations take in the store, over their own size."""

import asyncio
import json
import random
import tempfile
from pathlib import Path
from pydoc_data.topics import topics

import click
from aiohttp import web

from tests.support.serving import Served, serving
from tests.support.upstream import completion, serve

CALLS = 200
ENGLISH = " ".join(" ".join(topics.values()).split()).split(". ")
"""The sentences of Python's manual, which compress as real text does."""


def prose(chance: random.Random, chars: int) -> str:
    return ". ".join(chance.choices(ENGLISH, k=chars // 20))[:chars]


async def converse(served: Served, user: str, turn_bytes: int) -> int:
    """Make every call of one chat, and give the size of its last request."""
    chance, messages = random.Random(user), [{"role": "system", "content": prose(random.Random(0), 2000)}]
    for _ in range(CALLS):
        messages.append({"role": "user", "content": prose(chance, turn_bytes // 2)})
        body, headers = {"model": "m", "messages": messages}, {"X-Splitvane-User": user}
        async with served.http.post(f"{served.listen}/v1/chat/completions", json=body, headers=headers) as response:
            messages.append((await response.json())["choices"][0]["message"])
    return len(json.dumps(messages))


async def measure(folder: Path, conversations: int, turn_bytes: int) -> None:
    chance = random.Random(1)

    async def answer(request: web.BaseRequest) -> web.Response:
        await request.content.read()
        return web.json_response(completion(prose(chance, turn_bytes // 2)))

    async def stopped_bytes() -> int:
        await served.drained()
        await served.api("/api/exchanges?q=the")  # The searchable copies count too.
        await served.stop()
        return sum(path.stat().st_size for path in served.data.glob("store.duckdb*"))

    async with serve(answer) as upstream, serving(folder, upstream) as served:
        await served.chat("first")
        before = await stopped_bytes()
        await served.start()
        own = sum(await asyncio.gather(*(converse(served, f"user-{n}", turn_bytes) for n in range(conversations))))
        grown = await stopped_bytes() - before
    click.echo(f"| {conversations} | {own / conversations / 1000:,.0f} KB | {grown / own:.2f}x |")


async def main() -> None:
    click.echo(f"| Conversations of {CALLS} calls | Each one's size | Disk, over their size |\n| --- | --- | --- |")
    for conversations in (1, 10):
        for turn_bytes in (800, 6000):
            with tempfile.TemporaryDirectory() as folder:
                await measure(Path(folder), conversations, turn_bytes)


if __name__ == "__main__":
    asyncio.run(main())
