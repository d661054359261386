"""In Chromium: alerts, health, answers and labelling lead to what can be read, and say only what is true."""

import re
from importlib.resources import files
from random import Random

import pytest
from playwright.async_api import expect

from splitvane.clock import DAY, HOUR
from splitvane.transcript import Message, Transcript, pack
from tests.support.browser import DESKTOP, IN_BROWSER, confirm, rate
from tests.support.commands import splitvane
from tests.support.history import NO_EXPERIMENT, History
from tests.support.hub import TWO_ARMS
from tests.support.judge import mock_judge, record
from tests.support.upstream import mock_upstream
from tests.support.votes import conversation

pytestmark = IN_BROWSER

CUT_MENUS = """() => [...document.querySelectorAll("select")].filter((menu) => {
    const width = menu.offsetWidth;
    menu.style.width = "max-content";
    return menu.offsetWidth > width;
}).map((menu) => menu.name)"""


async def test_an_alerts_examples_can_be_read_and_come_from_what_fell_though_outcomes_came_in_one_list(dashboard):
    async with dashboard(NO_EXPERIMENT) as (hub, tab):
        history = History(hub)
        # One conversation in 13 is sampled. Search fails often, and always has.
        for days, daily, billing, is_late in ((8, 200, 0.95, False), (1, 700, 0.3, True)):
            exchanges, outcomes = [], []
            for number, exchange in enumerate(history.exchanges(days, daily)):
                exchange.segment, level = ("billing", billing) if number % 2 else ("search", 0.7)
                exchange.task, value = exchange.id, history.value(exchange.segment, level)
                if number % 13 == 0:
                    exchange.transcript = pack(conversation(f"{exchange.segment} {'worked' if value else 'failed'}"))
                exchanges.append(exchange)
                outcomes.append(hub.feedback("task_success", value, task=exchange.task))
            for outcome in outcomes if is_late else ():
                outcome.observed_at = outcome.accepted_at = hub.clock()
            await hub.add(*exchanges, *outcomes)
        await hub.look()
        await tab.goto("/")
        examples = await tab.get_by_role("link", name=re.compile(r"Answer \d")).evaluate_all("all => all.map(String)")
        assert len(examples) == 5
        for address in examples:
            assert "billing failed" in await (await tab.request.get(address)).text()

        await tab.get_by_role("link", name="all bad answers").click()
        bad = tab.get_by_role("region", name="Bad answers")
        await bad.locator("summary").click()
        await bad.get_by_role("link", name="List them all").click()
        await expect(bad.get_by_role("listitem").nth(10)).to_be_visible()
        assert set(await bad.locator("li .quiet").all_inner_texts()) == {"billing failed"}


async def test_a_case_made_on_the_starter_config_is_run_by_probe_with_the_points_that_were_typed(dashboard, tmp_path):
    starter = (files("splitvane.cli") / "starter.toml").read_text()
    async with mock_upstream() as upstream:
        async with dashboard(starter.replace("https://api.openai.com", upstream.url, 1)) as (hub, tab):
            said = Transcript("我不知道。", (Message("user", "退款要几天？"),))
            exchange = hub.exchange("ada", "candidate", transcript=said, model="support")
            await hub.add(exchange, hub.feedback("thumbs", 0, id=exchange.id))
            await tab.goto(f"/answers/{exchange.id}")
            await tab.get_by_label("What must the right answer say").fill("三个工作日\n\n 原路退回 ")
            await tab.get_by_role("button", name="Make it a probe case").click()
            await expect(tab.get_by_role("status")).to_have_text("It is in the case set. Run it with splitvane probe.")

        upstream.answer = lambda seen: "三个工作日。" if seen.prompt else "三个工作日内原路退回。"
        await splitvane(tmp_path, "probe", status=1)
        assert {seen.json["messages"][-1]["content"] for seen in upstream.seen} == {"退款要几天？"}


async def test_accepting_a_fall_of_today_keeps_its_last_24_hours_and_its_chart(dashboard):
    async with dashboard(NO_EXPERIMENT) as (hub, tab):
        history = History(hub)
        await history.live(8, 480, task_success=0.9)
        await history.live(2 * HOUR / DAY, 480, task_success=0.1)
        await hub.look()
        await tab.goto("/health")
        fallen = re.compile(r": 1\d\.\d% of")
        level, chart = tab.locator("dd .behind"), tab.get_by_role("img", name="task success by day")
        before, days = await level.inner_text(), await chart.locator(".note").all_text_contents()
        assert float(before.rstrip("%")) == pytest.approx(90 - 80 * 2 / 24, abs=1)
        assert fallen.search(days[-1])

        await expect(tab.locator("dialog")).to_contain_text("the baseline of task success is")
        await confirm(tab, "Accept as normal")
        await expect(tab.locator("main")).to_contain_text("No alerts")
        await expect(level).to_have_text(before)
        await expect(chart).to_contain_text("Incident")
        *earlier, today = await chart.locator(".note").all_text_contents()
        assert earlier == days[:-1]
        assert fallen.search(today)
        assert earlier[0].endswith("that day")
        assert today.endswith("in 117 minutes")
        await tab.get_by_role("link", name="all bad answers").click()
        await expect(tab.get_by_role("region", name="Bad answers")).to_be_visible()


async def test_a_rater_gives_one_label_a_press_can_mend_it_and_is_told_to_rest_after_sixty(dashboard):
    chance = Random(0)
    # Their lengths are alike, and the judge happens to follow what little difference there is.
    answers = [f"Answer {number:02}{'!' * (number % 2)}, as long as any other." for number in range(62)]
    async with (
        mock_judge(lambda body: 3 if "!" in record(body)["reply"]["text"] else 1) as judge,
        dashboard(TWO_ARMS + judge.table(more="calls_per_minute = 1e6")) as (hub, tab),
    ):
        await hub.look()
        exchanges = {text: hub.exchange(text, "candidate", transcript=conversation(text)) for text in answers}
        for text, exchange in exchanges.items():
            exchange.answer_chars = len(text)
        await hub.add(*exchanges.values())
        await hub.service.scoring.drain()
        await tab.goto("/labelling?rater=rater-1")
        answer, main = tab.locator("#answer"), tab.locator("main")
        first = await answer.inner_text()
        # With the clock stopped, the presses come as set here, however slowly the next answer loads.
        await tab.clock.install(time=0)
        await tab.clock.pause_at(60_000)
        await tab.keyboard.press("1")
        await expect(main).to_contain_text("1 in this sitting")
        for key in "121":
            await tab.clock.run_for(200)
            await tab.keyboard.press(key)
        await tab.keyboard.press("b")
        await expect(answer).to_have_text(first)
        await expect(tab.get_by_role("button", pressed=True)).to_have_attribute("aria-keyshortcuts", "1")
        assert "1 in this sitting, 1 in all" in await main.inner_text()
        assert "1 rater labelled 1 answer" in await main.inner_text()
        await tab.clock.resume()
        await rate(tab, "3" if "!" in first else "1")
        await expect(answer).not_to_have_text(first)
        await expect(main).to_contain_text("1 in this sitting, 1 in all")
        await expect(main).to_contain_text("agrees with them on 100.0% of 1 answer")

        seen = (first, await answer.inner_text())
        others = [exchange.id for text, exchange in exchanges.items() if text not in seen][:58]
        labels = [{"id": each, "rater": "rater-1", "score": chance.randint(1, 3)} for each in others]
        await hub.client.post("/api/labels", json={"labels": labels})
        await rate(tab, "2")
        await expect(main).to_contain_text("Time for a break")
        await expect(tab.get_by_role("region", name="Calibration")).to_contain_text("of 60 answers")
        await expect(tab.get_by_role("region", name="Calibration")).not_to_contain_text("twice the length")
        await tab.keyboard.press("c")
        await expect(main).to_contain_text("0 in this sitting, 60 in all")


async def test_a_withdrawn_vote_reads_as_one_no_menu_cuts_its_value_and_an_address_may_be_tracked(dashboard):
    arm, segment = "a_friendlier_prompt_with_the_refund_limit_spelled_out", "退款与售后服务（华东地区企业客户）"
    async with dashboard(TWO_ARMS.replace("candidate", arm), viewport=DESKTOP) as (hub, tab):
        exchange = hub.exchange("ada", arm, transcript=conversation(), segment=segment)
        await hub.add(exchange, hub.feedback("thumbs", 0, id=exchange.id))
        hub.clock.time += 60
        await hub.add(hub.feedback("thumbs", None, id=exchange.id))
        await tab.goto(f"/answers/{exchange.id}")
        await expect(tab.locator("main")).to_contain_text("Vote withdrawn")

        for path in (f"/answers?arm=tone={arm}&segment={segment}&metric=first_token_seconds", "/explain"):
            await tab.goto(path)
            assert await tab.evaluate(CUT_MENUS) == []
        for path in ("/", "/experiments/tone", "/health", "/explain", "/answers", "/labelling", "/report.html"):
            assert (await tab.request.get(f"{path}?utm_source=chat&fbclid=1")).status == 200, path
