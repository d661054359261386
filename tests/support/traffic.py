"""Steady chat traffic with votes, which remembers all that a test of faults must account for."""

import asyncio
import itertools
import re
from collections import Counter, defaultdict
from contextlib import asynccontextmanager

import aiohttp
import psutil


class Traffic:
    """Each caller chats on one replica and votes on the next, as behind a balancer that knows which are `serving`."""

    def __init__(self, replicas, users=200):
        self.serving = list(replicas)
        self.arms = defaultdict(set)
        self.answered = 0
        self.failures = Counter()
        """Chat requests that failed, by cause."""
        self.acknowledged = set()
        self.refused = set()
        self.unanswered = set()
        """Votes whose connection broke, so that they may or may not have been recorded."""
        self._users, self._numbers = users, itertools.count()
        self._turns = set()

    async def turn(self):
        number = next(self._numbers)
        user = f"user-{number % self._users}"
        chat_on, vote_on = (self.serving[(number // 3 + step) % len(self.serving)] for step in (0, 1))
        try:
            reply = await chat_on.chat(user, f"Question {number}", stream=bool(number % 2))
        except aiohttp.ClientError as error:
            self.failures[type(error).__name__] += 1
            return
        if reply.status != 200:
            self.failures[reply.status] += 1
            return
        self.answered += 1
        self.arms[user].add(reply.headers.get("X-Splitvane-Arm"))
        exchange_id = reply.headers["X-Splitvane-Id"]
        try:
            status, _ = await vote_on.feedback({"id": exchange_id, "metric": "thumbs", "value": bool(number % 5)})
        except aiohttp.ClientError:
            self.unanswered.add(exchange_id)
            return
        assert status in (202, 503), status
        (self.acknowledged if status == 202 else self.refused).add(exchange_id)

    @asynccontextmanager
    async def flowing(self, per_second, callers=4):
        stopped = asyncio.Event()

        async def call():
            while not stopped.is_set():
                self._turns.add(turn := asyncio.create_task(self.turn()))
                await turn
                self._turns.discard(turn)
                await asyncio.sleep(callers / per_second)

        async with asyncio.TaskGroup() as group:
            for _ in range(callers):
                group.create_task(call())
            yield self
            stopped.set()

    async def withdraw(self, replica):
        """Send a replica nothing new, and let what it has been sent end."""
        self.serving.remove(replica)
        await asyncio.gather(*self._turns)


def processes(*served):
    parents = [psutil.Process(each.process.pid) for each in served]
    return [process for parent in parents for process in (parent, *parent.children(recursive=True))]


def resident_megabytes(*served):
    return sum(process.memory_info().rss for process in processes(*served)) / 2**20


def total(metrics, series):
    """The sum of the samples in a page of metrics whose name and labels match a pattern."""
    return sum(float(value) for value in re.findall(rf"^{series}(?:\S*}})? (\S+)$", metrics, re.MULTILINE))
