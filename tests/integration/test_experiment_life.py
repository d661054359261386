"""One experiment from the first request to the archive, over weeks of an injected clock.

The proxy, the store, the command line and the browser are real. The model, the judge and the users are not.
"""

import json
import random
import re
import time
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from types import SimpleNamespace

import pytest
import pytest_asyncio
from playwright.async_api import expect

from splitvane.clock import DAY, HOUR
from splitvane.hub.retention import expiry_clock
from splitvane.proxy import relay, shadow
from tests.support.browser import IN_BROWSER, confirm, tab_in
from tests.support.commands import splitvane
from tests.support.hub import Clock, local_hub
from tests.support.judge import mock_judge, record
from tests.support.needs import eventually
from tests.support.proxy import local_proxy, question
from tests.support.upstream import mock_upstream

pytestmark = IN_BROWSER

ADDED, SHORT, LONG = "Answer in one line.", "It ships on Monday.", "Thank you for asking. There are many ways to ship."
PAGE = "/experiments/brevity"


def experiment(settings=""):
    return f"""
[experiments.brevity]
{settings}
guardrails = {{ errors = 0.1, gave_up_waiting = 0.1 }}
arms = {{ current = {{}}, short = {{ append = "{ADDED}" }} }}
"""


def prefers_short(body):
    text = record(body)["reply"]["text"]
    if "Which of two replies" not in body["messages"][0]["content"]:
        return 3 if SHORT in text else 1
    first, second = (SHORT in reply["text"] for reply in json.loads(text).values())
    return 2 + second - first


@pytest.fixture
def clock(monkeypatch):
    """The time of the hub and of the proxy."""
    clock = Clock()
    for module in (relay, shadow):
        monkeypatch.setattr(module, "time", SimpleNamespace(**vars(time) | {"time": clock}))
    monkeypatch.setattr(expiry_clock, "time", SimpleNamespace(monotonic=clock))
    return clock


@dataclass
class Shop:
    """An app with users, behind the proxy. Its hub and the tab on it are replaced at each restart."""

    folder: object
    clock: Clock
    proxy: object
    browser: object
    settings: str
    hub: object = None
    tab: object = None
    chance: random.Random = field(default_factory=lambda: random.Random(0))

    @asynccontextmanager
    async def hub_running(self, tables):
        async with (
            local_hub(self.folder, self.settings + tables, self.clock) as self.hub,
            tab_in(self.browser, self.hub.client.make_url("/")) as self.tab,
        ):
            self.settings = f'admin = "127.0.0.1:{self.hub.client.port}"\n{re.sub("^admin.*", "", self.settings)}'
            await self.edit(tables)
            yield

    async def edit(self, tables):
        await self.hub.reconfigure(self.settings + tables)

    async def day(self, users, *, calls_each=1):
        """These users each ask once, and most vote. It gives the answer that each got."""
        self.proxy.server.use(self.hub.hub.control.plan)
        answers, votes, records = {}, [], self.proxy.records.exchanges
        for number, user in enumerate(users, 1):
            self.clock.time += DAY / len(users)
            reply = await self.proxy.post(question(), headers={"X-Splitvane-User": f"user-{user}"})
            answers[user] = (await reply.json())["choices"][0]["message"]["content"]
            if self.chance.random() < 0.8:
                is_up = self.chance.random() < (0.85 if answers[user] == SHORT else 0.45)
                votes.append(self.hub.feedback("thumbs", float(is_up), id=reply.headers["X-Splitvane-Id"]))
            await eventually(lambda due=number * calls_each: len(records) >= due)
        await self.hub.add(*records.values(), *votes)
        records.clear()
        while not await self.hub.service.pairing.score():
            pass
        await self.hub.service.retention.expire()
        await self.hub.look()
        return answers

    async def shows(self, stage, *passages):
        await self.tab.goto(PAGE)
        await expect(self.tab.locator("[aria-current=step]")).to_have_text(stage)
        for passage in passages:
            await expect(self.tab.get_by_role("region", name="Verdict")).to_contain_text(passage)

    async def record(self):
        (archived,) = await (await self.hub.client.get("/api/archive")).json()
        return archived["runs"]


@pytest_asyncio.fixture(loop_scope="session")
async def shop(tmp_path, clock, browser):
    (tmp_path / "proxy").mkdir()
    async with (
        mock_upstream() as upstream,
        mock_judge(prefers_short) as judge,
        local_proxy(tmp_path / "proxy", upstream.url, "") as proxy,
    ):
        upstream.answer = lambda seen: SHORT if ADDED in seen.prompt else LONG
        settings = f'upstream = "{upstream.url}"\n{judge.table(more="calls_per_minute = 1e6")}'
        yield Shop(tmp_path, clock, proxy, browser, settings)


async def test_an_experiment_goes_from_replay_through_shadow_and_a_week_live_to_the_archive(shop):
    async with shop.hub_running(""):
        await shop.tab.goto("/")
        await expect(shop.tab.locator("main")).to_contain_text("Waiting for the first request")
        await shop.day(range(30))

        await shop.edit(experiment("traffic = 0.0"))
        await shop.shows("Replay", "no user gets short yet", "Try short on past requests")
        await splitvane(shop.folder, "replay", "brevity")
        await shop.hub.look()
        await shop.shows("Replay", "short is ahead of current", "Ramp up")
        await shop.tab.get_by_role("link", name="Read the pairs").click()
        await expect(shop.tab.locator(".side-by-side").first.locator(".text")).to_have_text([LONG, SHORT])

        await shop.edit(experiment("traffic = 0.0\nshadow = 1.0"))
        assert set((await shop.day(range(30), calls_each=2)).values()) == {LONG}
        await shop.shows("Shadow", "short is ahead of current", "Ramp up")

        await shop.edit(tables := experiment())
        first_day = await shop.day(range(100, 160))
        await shop.day(range(160, 260))
        await shop.shows("Live", "Keep running", "Let it run")
        await confirm(shop.tab, "Pause")
        await expect(shop.tab.locator(".headline")).to_contain_text("Paused")

    async with shop.hub_running(tables):
        assert set((await shop.day(range(100, 120))).values()) == {LONG}
        await shop.shows("Live", "Paused", "Resume to go on")
        await confirm(shop.tab, "Resume")
        await expect(shop.tab.locator(".headline")).to_contain_text("Keep running")
        assert await shop.day(range(100, 160)) == first_day

        for start in (300, 400):
            await shop.day(range(start, start + 100))
        await shop.shows("Live", "short beats current", "short of its 7-day minimum")
        for start in (500, 600):
            await shop.day(range(start, start + 30))
        await shop.shows("Live", "Ship: short beats current", "Promote short")
        await confirm(shop.tab, "Promote short")
        await expect(shop.tab.locator(".headline")).to_contain_text("Promoted: everyone gets short")
        assert set((await shop.day(range(100, 120))).values()) == {SHORT}
        decided = shop.hub.hub.report.experiments["brevity"]
        assert sum(arm.users for arm in decided.arms.values()) == 420

        await shop.edit("")
        archived = await shop.record()
        assert archived[0]["result"]["reason"] == decided.reason
        shop.clock.time += 60 * DAY + HOUR
        await shop.day(range(5))

    async with shop.hub_running(""):
        assert await shop.record() == archived
        await shop.shows("Archived", "short was promoted", decided.reason)
        await expect(shop.tab.locator(".stages .passed")).to_contain_text(["Replay", "Shadow", "Live", "Decided"])
        await expect(shop.tab.locator(".diff")).to_contain_text(ADDED)
        await shop.tab.get_by_role("region", name="Replay of short").get_by_role("link", name="Read the pairs").click()
        await expect(shop.tab.get_by_role("region", name="Pair 1", exact=True)).to_contain_text("has expired")
        await shop.tab.goto("/")
        await expect(shop.tab.get_by_role("region", name="Finished experiments")).to_contain_text(decided.reason)
        printed = json.loads(await splitvane(shop.folder, "report", "brevity", "--json"))
        assert printed["experiments"]["brevity"]["reason"] == decided.reason
