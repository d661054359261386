"""In Chromium: text stays text, controls ask first, and a page follows the hub."""

import json

from playwright.async_api import expect

from splitvane.transcript import Message, Source, ToolCall, Transcript
from tests.support.browser import IN_BROWSER, PHONE, confirm, overflow, tab_in
from tests.support.hub import TWO_ARMS, local_hub
from tests.support.judge import mock_judge, verdict
from tests.support.votes import add_votes

pytestmark = IN_BROWSER


def markup(place):
    return (
        f"""</textarea></title></pre>"'><b class=intruder>{place}</b><script>document.title='x'</script>{{{{7*7}}}}"""
    )


async def test_markup_in_anyones_text_shows_as_text(dashboard):
    reasoning = verdict(1, reasoning=markup("reasoning"), issues=[markup("issue")])
    async with mock_judge(lambda body: reasoning) as judge:
        config = TWO_ARMS.replace('"Be brief."', json.dumps(markup("arm"))) + judge.table()
        async with dashboard(config, viewport=PHONE) as (hub, tab):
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


async def test_each_control_asks_first_and_enters_the_audit_trail(dashboard):
    async with dashboard(expected=["409"]) as (hub, tab):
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
        await tab.keyboard.press("Escape")
        await expect(tab.get_by_role("button", name="Roll back")).to_be_focused()
        await tab.keyboard.press("Enter")
        await expect(tab.get_by_role("dialog")).not_to_contain_text("has started a new run since")


async def test_a_dialog_that_stays_open_through_an_automatic_rollback_is_refused(dashboard):
    async with dashboard(expected=["409"]) as (hub, tab):
        await tab.goto("/experiments/tone")
        await tab.get_by_role("button", name="Promote candidate").click()
        await hub.hub.control.act("tone", "rollback", "splitvane")
        await tab.get_by_role("dialog").get_by_role("button", name="Promote candidate").click()

        await expect(tab.get_by_role("dialog")).to_contain_text("is now rolled back")
        assert hub.hub.control.runs["tone"].planned.held == "current"


async def test_an_open_page_follows_the_traffic_and_says_when_the_hub_is_gone(dashboard):
    async with dashboard(expected=["ERR_CONNECTION"]) as (hub, tab):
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


async def test_the_token_is_the_browsers_password(dashboard, monkeypatch):
    monkeypatch.setenv("SPLITVANE_ADMIN_TOKEN", token := "a-token-long-enough-for-a-test")
    credentials = {"username": "anyone", "password": token}
    async with dashboard(http_credentials=credentials) as (hub, tab):
        assert (await hub.client.get("/")).status == 401
        await tab.goto("/experiments/tone")
        await confirm(tab, "Pause")
        await expect(tab.get_by_role("heading", level=1)).to_contain_text("Paused")


async def test_the_saved_report_is_styled_from_its_one_file(browser, tmp_path):
    async with local_hub(tmp_path) as hub:
        report = await add_votes(hub, current=0.6, candidate=0.8)
        (saved := tmp_path / "report.html").write_bytes(await (await hub.client.get("/report.html")).read())
    async with tab_in(browser, saved.as_uri()) as tab:
        await tab.goto(saved.as_uri())
        await expect(tab.locator("main")).to_contain_text(report.experiments["tone"].reason)
        assert await tab.locator("a, script, button").count() == 0
        for scheme, background in (("light", "rgb(246, 246, 243)"), ("dark", "rgb(18, 20, 24)")):
            await tab.emulate_media(color_scheme=scheme)
            await expect(tab.locator("body")).to_have_css("background-color", background)
