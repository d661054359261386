import html
import json
import re

import pytest
from playwright.async_api import expect

from splitvane.demo.install import EXPERIMENT
from splitvane.transcript import Message, Source, ToolCall, Transcript
from tests.support.browser import PHONE, browser_tab, confirm, overflow, rate
from tests.support.demo import running_demo
from tests.support.hub import TWO_ARMS, local_hub
from tests.support.judge import mock_judge, verdict
from tests.support.votes import add_votes, conversation


@pytest.fixture
def demo(tmp_path):
    with running_demo(tmp_path) as running:
        yield running


async def test_a_walk_through_the_demo(demo, tmp_path):
    async with browser_tab(demo["dashboard"]) as tab:
        await tab.goto("/")
        await expect(tab.get_by_role("region", name=EXPERIMENT)).to_contain_text("Ship: candidate beats current")
        await expect(tab.locator("main")).to_contain_text("Quality has dropped")

        await tab.get_by_role("link", name="See it over time").first.click()
        await expect(tab.get_by_role("img", name="task success by day").first).to_contain_text("Incident")
        await expect(tab.get_by_role("img", name="daily probe").first).to_be_visible()
        await expect(tab.get_by_role("heading", name="failed at least one attempt").first).to_be_visible()
        failing = await tab.locator("details[id^=probe] p").first.text_content()
        saved = html.unescape(await (await tab.request.get("/report.html")).text())
        assert ("Daily probes" in saved, failing in saved) == (True, False)
        await confirm(tab, "Accept as normal")
        await expect(tab.get_by_role("listitem").filter(has_text="Quality has dropped")).to_contain_text("accepted")

        await tab.get_by_role("link", name="Answers", exact=True).click()
        await tab.get_by_label("Finding").select_option("any")
        await tab.get_by_role("button", name="Filter").click()
        await tab.wait_for_url(re.compile("finding=any"))
        await tab.locator(".answers a").first.click()
        marked = await tab.locator("#answer mark:not(.supported)").first.inner_text()
        await expect(tab.get_by_role("region", name="Findings")).to_contain_text(marked)
        await expect(tab.get_by_role("region", name="Conversation")).to_contain_text("get_metrics")
        cases = (tmp_path / "cases.jsonl").read_text().count("\n")
        await tab.get_by_role("button", name="Make it a probe case").click()
        await expect(tab.get_by_role("status")).to_contain_text("in the case set")
        assert (tmp_path / "cases.jsonl").read_text().count("\n") == cases + 1

        await tab.get_by_role("link", name="Labelling").click()
        await tab.get_by_label("Your name").fill("rater-1")
        await tab.keyboard.press("Enter")
        for done, key in enumerate("312"):
            await expect(tab.locator("main")).to_contain_text(f"{done} in this sitting")
            await rate(tab, key)
        await expect(tab.locator("main")).to_contain_text("3 in this sitting")
        assert (await (await tab.request.get("/api/calibration")).json())["items"] == 3

        await tab.goto(f"/experiments/{EXPERIMENT}")
        await expect(tab.get_by_role("img", name="over time")).to_be_visible()
        await confirm(tab, "Roll back")
        await expect(tab.get_by_role("region", name="Verdict")).to_contain_text("everyone gets current")
        assert (await (await tab.request.get("/api/plan")).json())["experiments"][0]["held"] == "current"

        await tab.set_viewport_size(PHONE)
        for path in ("/", f"/experiments/{EXPERIMENT}", "/health", "/answers", "/labelling?rater=rater-1"):
            await tab.goto(path)
            assert await overflow(tab) == 0, path
            heights = await tab.locator(".badge:visible").evaluate_all("all => all.map(each => each.offsetHeight)")
            assert all(height < 50 for height in heights), path


def markup(place):
    return (
        f"""</textarea></title></pre>"'><b class=intruder>{place}</b><script>document.title='x'</script>{{{{7*7}}}}"""
    )


async def test_markup_in_anyones_text_shows_as_text(tmp_path):
    reasoning = verdict(1, reasoning=markup("reasoning"), issues=[markup("issue")])
    async with mock_judge(lambda body: reasoning) as judge:
        config = TWO_ARMS.replace('"Be brief."', json.dumps(markup("arm"))) + judge.table()
        async with local_hub(tmp_path, config) as hub, browser_tab(hub.client.make_url("/"), viewport=PHONE) as tab:
            await hub.look()
            call = ToolCall(markup("tool"), markup("arguments"), "1", markup("result"))
            turns = (Message("user", markup("question")), Message("assistant", tool_calls=(call,)))
            transcript = Transcript(markup("answer"), turns, markup("prompt"), sources=(Source(markup("source")),))
            fields = {"transcript": transcript, "segment": markup("segment"), "task": markup("task")}
            exchanges = [hub.exchange(markup("user") + arm, arm, **fields) for arm in ("current", "candidate")]
            await hub.add(*exchanges, hub.feedback("thumbs", 0, id=exchanges[0].id, comment=markup("comment")))
            await hub.hub.control.act("tone", "ramp", markup("actor"), share=0.5, reason=markup("reason"))
            await hub.service.scoring.drain()
            await hub.look()

            spoken = "question answer tool arguments result source"
            shown = {
                "/experiments/tone": "arm prompt segment actor reason",
                "/report.html": "arm segment actor reason",
                "/health": "actor reason",
                "/answers": "question answer segment",
                f"/answers/{exchanges[0].id}": f"{spoken} prompt user task segment comment reasoning issue",
                f"/labelling?rater={markup('R')[:60]}": spoken,
            }
            for path, places in shown.items():
                await tab.goto(path)
                text = await tab.locator("main").text_content()
                assert [place for place in places.split() if markup(place) not in text] == [], path
                assert await tab.locator(".intruder, main script").count() == 0
                assert await overflow(tab) == 0, path


async def test_each_control_asks_first_and_enters_the_audit_trail(tmp_path):
    async with local_hub(tmp_path) as hub, browser_tab(hub.client.make_url("/"), expected=["409"]) as tab:
        run, heading = lambda: hub.hub.control.runs["tone"], tab.get_by_role("heading", level=1)
        await tab.goto("/experiments/tone")
        await tab.get_by_role("button", name="Roll back").click()
        await tab.keyboard.press("Enter")
        await expect(tab.get_by_role("dialog")).to_have_count(0)
        assert run().state == "running"

        await tab.get_by_role("button", name="Ramp").click()
        await tab.get_by_label("Percent of users").fill("25")
        await tab.get_by_role("dialog").get_by_label("Reason").fill("A careful start.")
        await tab.keyboard.press("Enter")
        await expect(heading).to_contain_text("25% of users")
        await expect(tab.get_by_role("listitem").filter(has_text="A careful start.")).to_contain_text("dashboard")
        assert run().planned.traffic == 0.25

        for label, state in (("Pause", "Paused"), ("Resume", "Running"), ("Promote candidate", "Promoted")):
            await confirm(tab, label)
            await expect(heading).to_contain_text(state)
        assert run().planned.held == "candidate"

        # The button belongs to the run that the reader saw.
        await hub.hub.control.act("tone", "resume", "test")
        await confirm(tab, "Roll back")
        await expect(tab.get_by_role("dialog")).to_contain_text("has started a new run since")
        assert run().state == "running"


async def test_a_dialog_that_stays_open_through_an_automatic_rollback_is_refused(tmp_path):
    async with local_hub(tmp_path) as hub, browser_tab(hub.client.make_url("/"), expected=["409"]) as tab:
        await tab.goto("/experiments/tone")
        await tab.get_by_role("button", name="Promote candidate").click()
        await hub.hub.control.act("tone", "rollback", "splitvane")
        await tab.get_by_role("dialog").get_by_role("button", name="Promote candidate").click()

        await expect(tab.get_by_role("dialog")).to_contain_text("is now rolled back")
        assert hub.hub.control.runs["tone"].planned.held == "current"


async def test_a_rater_can_mend_a_slip_and_is_told_to_rest_after_sixty(tmp_path):
    async with (
        mock_judge() as judge,
        local_hub(tmp_path, TWO_ARMS + judge.table()) as hub,
        browser_tab(hub.client.make_url("/")) as tab,
    ):
        await hub.look()
        exchanges = [hub.exchange(f"u{n}", "candidate", transcript=conversation(f"Answer {n}.")) for n in range(62)]
        await hub.add(*exchanges)
        await hub.service.scoring.drain()
        await tab.goto("/labelling?rater=rater-1")
        first, main = await tab.locator("#answer").inner_text(), tab.locator("main")
        await tab.keyboard.press("1")
        await expect(main).to_contain_text("1 in this sitting")
        await tab.keyboard.press("b")
        await expect(tab.locator("#answer")).to_have_text(first)
        await rate(tab, "3")
        await expect(tab.locator("#answer")).not_to_have_text(first)
        assert (await (await hub.client.get("/api/calibration")).json())["judge"]["agreement"] == 1

        seen = {first, await tab.locator("#answer").inner_text()}
        others = [exchange.id for n, exchange in enumerate(exchanges) if f"Answer {n}." not in seen][:58]
        await hub.client.post(
            "/api/labels", json={"labels": [{"id": i, "rater": "rater-1", "score": 3} for i in others]}
        )
        await rate(tab, "2")
        await expect(main).to_contain_text("Time for a break")
        await tab.keyboard.press("c")
        await expect(main).to_contain_text("0 in this sitting, 60 in all")


async def test_an_open_page_follows_the_traffic_and_says_when_the_hub_is_gone(tmp_path):
    async with local_hub(tmp_path) as hub, browser_tab(hub.client.make_url("/"), expected=["ERR_CONNECTION"]) as tab:
        await tab.clock.install()
        await tab.goto("/")
        await expect(tab.locator("main")).to_contain_text("Waiting for the first request")
        await tab.get_by_role("button", name="Copy").click()
        await add_votes(hub, current=0.9, candidate=0.5)
        await tab.clock.run_for(10_000)
        await expect(tab.get_by_role("region", name="tone")).to_contain_text("Roll back: candidate is worse")
        await hub.client.server.close()
        await tab.clock.run_for(10_000)
        await expect(tab.get_by_role("alert")).to_be_visible()


async def test_the_token_is_the_browsers_password(tmp_path, monkeypatch):
    monkeypatch.setenv("SPLITVANE_ADMIN_TOKEN", token := "a-token-long-enough-for-a-test")
    credentials = {"username": "anyone", "password": token}
    async with local_hub(tmp_path) as hub, browser_tab(hub.client.make_url("/"), http_credentials=credentials) as tab:
        assert (await hub.client.get("/")).status == 401
        await tab.goto("/experiments/tone")
        await confirm(tab, "Pause")
        await expect(tab.get_by_role("heading", level=1)).to_contain_text("Paused")


@pytest.mark.parametrize(("scheme", "background"), [("light", "rgb(246, 246, 243)"), ("dark", "rgb(18, 20, 24)")])
async def test_the_saved_report_is_styled_from_its_one_file(tmp_path, scheme, background):
    async with local_hub(tmp_path) as hub:
        report = await add_votes(hub, current=0.6, candidate=0.8)
        (saved := tmp_path / "report.html").write_bytes(await (await hub.client.get("/report.html")).read())
    async with browser_tab(saved.as_uri(), color_scheme=scheme) as tab:
        await tab.goto(saved.as_uri())
        await expect(tab.locator("main")).to_contain_text(report.experiments["tone"].reason)
        await expect(tab.locator("body")).to_have_css("background-color", background)
        assert await tab.locator("a, script, button").count() == 0
