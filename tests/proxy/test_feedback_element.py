"""The feedback element, in a real browser, on a page of another origin, with no key."""

from aiohttp import web
from playwright.async_api import expect

from splitvane.proxy import ids
from tests.support.browser import browser_tab
from tests.support.needs import eventually
from tests.support.serving import TONE, serving
from tests.support.upstream import mock_upstream, serve

KEY = {"X-Splitvane-Key": "a-long-enough-key-for-the-test"}


async def test_a_user_answers_votes_and_comments_by_keyboard_and_only_picked_tasks_ask(tmp_path):
    picked = {}

    async def page(_request):
        elements = "".join(
            f'<splitvane-feedback exchange="{picked[asks]}"></splitvane-feedback>' for asks in (True, False)
        )
        script = f'<link rel="icon" href="data:,"><script src="{served.listen}/splitvane/feedback.js"></script>'
        return web.Response(text=f"<!doctype html>{script}{elements}", content_type="text/html")

    async with mock_upstream() as upstream, serve(page) as site:
        text = f'{TONE}[feedback]\ncors_origins = ["{site}"]\nask_share = 0.5\n'
        async with serving(tmp_path, upstream.url, text, env={"SPLITVANE_API_KEY": KEY["X-Splitvane-Key"]}) as served:
            for task in map(str, range(12)):
                replies = [await served.chat("ada", headers=KEY | {"X-Splitvane-Task": task}) for _ in range(2)]
                first, second = (reply.headers["X-Splitvane-Id"] for reply in replies)
                assert ids.asks(first) == ids.asks(second)
                picked[ids.asks(first)] = second

            async with browser_tab("http://127.0.0.1") as tab:
                await tab.goto(site)
                await expect(tab.get_by_role("group", name="Did this solve it?")).to_have_count(1)
                for key in ("Tab", "Enter", "Tab", "Tab", "Space", "Tab", "Space"):
                    await tab.keyboard.press(key)
                await expect(tab.get_by_role("button", pressed=True)).to_have_text(["Yes", "Not helpful"])
                await tab.keyboard.press("Tab")
                await tab.keyboard.type("<b>太长</b>")
                await tab.keyboard.press("Tab")
                await tab.keyboard.press("Enter")
                await expect(tab.get_by_role("textbox")).to_have_value("")
                await expect(tab.get_by_role("status").first).to_have_text("Thank you.")

            async def stored():
                given = (await served.api(f"/api/exchanges/{picked[True]}") or {}).get("feedback", [])
                return len(given) == 4 and [(each["metric"], each["value"], each["comment"]) for each in given]

            assert await eventually(stored) == [
                ("asked_solved", 1, None),
                ("thumbs", 1, None),
                ("thumbs", 0, None),
                ("thumbs", None, "<b>太长</b>"),
            ]
            unasked = {"id": picked[False], "metric": "asked_solved", "value": True}
            assert (await served.feedback(unasked))[0] == 401
