"""In Chromium: each page says what is true now, shows harm where somebody decides, and works as one would expect."""

import json
import re

import pytest
from playwright.async_api import expect

from splitvane.clock import DAY, HOUR
from splitvane.transcript import Transcript
from tests.support.browser import IN_BROWSER, PHONE, confirm, overflow
from tests.support.history import NO_EXPERIMENT
from tests.support.hub import TWO_ARMS
from tests.support.votes import add_shadows, add_votes, conversation

pytestmark = IN_BROWSER

PAGE = "/experiments/tone"
COMMAND_OR_KEY = re.compile(r"`|splitvane |\w_\w|\w=\w")


def tone(settings):
    return f"{TWO_ARMS}[experiments.tone]\n{settings}\n"


def verdict(tab):
    return tab.get_by_role("region", name="Verdict")


async def expect_headline(tab, text):
    await expect(tab.locator(".headline")).to_contain_text(text)
    await expect(tab.locator(".verdict p:not(.small)").filter(has_text=COMMAND_OR_KEY)).to_have_count(0)


async def add_segment(hub, segment, users, **rates):
    records = []
    for arm, share in rates.items():
        for number in range(users):
            said = conversation(f"{arm} on {segment}") if number >= users - 2 else None
            exchange = hub.exchange(f"{arm}-{segment}-{number}", arm, segment=segment, transcript=said)
            records += [exchange, hub.feedback("thumbs", float(number < share * users), id=exchange.id)]
    await hub.add(*records)
    return await hub.look()


async def test_the_headline_follows_each_control_at_once(dashboard):
    async with dashboard() as (hub, tab):
        await add_votes(hub, current=0.4, candidate=0.8)
        await tab.goto(PAGE)
        await expect_headline(tab, "the run is 7 days short of its 7-day minimum")
        await confirm(tab, "Pause")
        await expect_headline(tab, "Paused: everyone gets current")
        await expect(verdict(tab)).to_contain_text("No verdict yet: candidate beats current")
        await confirm(tab, "Resume")
        await expect_headline(tab, "Keep running")
        await expect(tab.locator("main")).not_to_contain_text("Paused")


async def test_a_closed_run_says_what_was_proven_and_never_changes(dashboard):
    async with dashboard() as (hub, tab):
        await add_votes(hub, current=0.4, candidate=0.8)
        await tab.goto(PAGE)
        await confirm(tab, "Promote candidate")
        await expect_headline(tab, "Promoted: everyone gets candidate")
        await expect(verdict(tab)).to_contain_text(re.compile("candidate beats current.*7 days short"))
        closed = await verdict(tab).inner_text()

        hub.clock.time += 9 * DAY
        await hub.reconfigure(tone("min_days = 0"))
        await hub.look()
        await tab.reload()
        assert await verdict(tab).inner_text() == closed


async def test_the_overview_leads_to_the_record_of_an_experiment_that_left_the_config(dashboard):
    async with dashboard(tone("min_days = 0")) as (hub, tab):
        await add_votes(hub, 1000, current=0.4, candidate=0.8)
        await hub.hub.control.act("tone", "promote", "test", arm="candidate", reason="It reads better.")
        await hub.hub.control.act("tone", "resume", "test")
        await hub.look()
        await hub.reconfigure(NO_EXPERIMENT)
        await tab.goto("/")
        finished = tab.get_by_role("region", name="Finished experiments")
        await expect(finished).to_contain_text("Ship: candidate beats current")

        await finished.get_by_role("link", name="tone").click()
        await expect_headline(tab, "Archived: candidate was promoted")
        await expect(tab.locator("[aria-current=step]")).to_have_text("Archived")
        await expect(tab.locator(".diff")).to_contain_text("Be brief.")
        await expect(tab.locator("main")).to_contain_text("It reads better.")
        await expect(tab.get_by_role("button")).to_have_count(0)
        await verdict(tab).get_by_role("link", name="80.0%").click()
        await expect(tab.locator("#count")).to_contain_text("Include 1,000 more")


async def test_a_faulty_config_is_shown_where_a_new_run_is_started(dashboard):
    async with dashboard() as (hub, tab):
        await hub.hub.control.act("tone", "rollback", "test")
        hub.hub.control.set_problem("experiments.tone has no key `mdee`.")
        await hub.look()
        await tab.goto(PAGE)
        await expect(tab.locator("main > .callout")).to_contain_text("has no key mdee.")
        await tab.get_by_role("button", name="Start a new run").click()
        await expect(tab.get_by_role("dialog")).to_contain_text("has no key mdee.")


async def test_a_small_edit_to_a_long_chinese_prompt_is_marked_and_the_rest_folded(dashboard):
    filler = "请礼貌地回答顾客的问题。" * 375
    arms = {"current": f"{filler}退款上限为五百元。{filler}", "candidate": f"{filler}退款上限为五千元。{filler}"}
    text = "".join(f"experiments.tone.arms.{arm}.prompt = {json.dumps(prompt)}\n" for arm, prompt in arms.items())
    async with dashboard(f'{NO_EXPERIMENT}experiments.tone.match = "all"\n{text}') as (_, tab):
        await tab.goto(PAGE)
        await expect(tab.locator(".diff del")).to_have_text("百")
        await expect(tab.locator(".diff ins")).to_have_text("千")
        assert len(await tab.locator(".diff").inner_text()) < 1200


async def test_a_saved_report_has_a_true_diff_or_none_and_nothing_of_other_experiments(dashboard):
    live = "You work for a shop.\nRefund up to 500 dollars, says Ada's memory.\nBe kind."
    edited = json.dumps(live.replace("500 dollars, says Ada's memory", "900 dollars"))
    text = tone('match = "all"').replace('append = "Be brief."', f"prompt = {edited}") + (
        '[experiments.other]\nmatch = { model = "unused" }\narms = { current = {}, cheap = { model = "small" } }\n'
    )
    async with dashboard(text) as (hub, tab):
        report = await add_votes(hub, 20, current=0.5, candidate=0.5)
        assert [notice.experiment for notice in report.notices] == ["other"]
        await tab.goto("/report.html?experiment=tone")
        await expect(tab.locator(".diff")).to_contain_text("900 dollars")
        await expect(tab.locator(".diff .good, .diff .bad")).to_have_count(0)
        await expect(tab.locator("main")).not_to_contain_text("other matched")

        # This user is not enrolled, as nobody is during a shadow.
        await hub.add(hub.exchange("ada", "current", runs={}, transcript=conversation(prompt=live)))
        await tab.reload()
        await expect(tab.locator(".diff ins")).to_have_text("900")
        await expect(tab.locator(".diff .line.good")).to_have_count(1)
        assert "Ada" not in await tab.content()
        await tab.goto(PAGE)
        await expect(tab.locator(".diff del")).to_have_text(["500", ", says Ada's memory"])


async def test_a_shadow_that_lost_leads_to_its_pairs_in_every_stage_and_is_what_the_experiment_taught(dashboard):
    async with dashboard(tone("traffic = 0.0\nshadow = 1.0\n[scorers.signals]")) as (hub, tab):
        await hub.look()
        await add_shadows(
            hub, "tone", "candidate", conversation("It is 71% full."), [""] * 23 + ["It is 71% full."] * 3
        )
        await tab.goto(PAGE)
        await expect_headline(tab, "In shadow")
        await verdict(tab).get_by_role("link", name="Read the pairs").click()
        pairs = tab.get_by_role("region", name=re.compile(r"Pair \d"))
        await expect(pairs.first).to_contain_text(re.compile("Loss.*71% full.*The reply was empty", re.DOTALL))

        await tab.get_by_role("link", name="Rate pairs blind").click()
        await tab.get_by_label("Your name").fill("rater-1")
        await tab.keyboard.press("Enter")
        await expect(tab.locator(".side-by-side")).not_to_contain_text(re.compile("current|candidate"))
        await tab.keyboard.press("3")
        await expect(tab.locator("main")).to_contain_text("1 pair rated")

        await tab.goto(PAGE)
        await confirm(tab, "Roll back")
        await expect_headline(tab, "Rolled back")
        await hub.reconfigure(NO_EXPERIMENT)
        await tab.goto("/")
        await expect(tab.locator("main")).to_contain_text("no users were compared. In shadow, candidate is worse")
        await tab.goto(PAGE)
        await expect_headline(tab, "Archived")
        await tab.get_by_role("link", name="23", exact=True).click()
        await expect(pairs).to_have_count(20)
        await tab.get_by_role("link", name="Next page").click()
        await expect(pairs).to_have_text([re.compile("Loss")] * 3)
        await tab.get_by_role("link", name="Ties (3)").click()
        await expect(pairs).to_have_text([re.compile("Tie")] * 3)
        await expect(tab.get_by_role("link", name="Rate pairs blind")).to_have_count(0)


@pytest.mark.parametrize(
    ("settings", "users", "said"),
    [
        ('segments = ["billing"]\nauto_rollback = false', 200, "candidate is worse in the segment billing"),
        ("min_days = 0", 200, "candidate is worse in the segment billing"),
        ("min_days = 0", 25, "candidate may be worse in the segment billing"),
    ],
)
async def test_a_segment_that_fell_shows_at_the_top_and_in_the_dialog_and_leads_to_its_answers(
    dashboard, settings, users, said
):
    async with dashboard(tone(settings)) as (hub, tab):
        await add_segment(hub, "search", 800, current=0.5, candidate=0.8)
        await add_segment(hub, "billing", users, current=0.64, candidate=0.27)
        await tab.goto("/")
        await expect(tab.get_by_role("region", name="tone")).to_contain_text(said)
        await tab.goto(PAGE)
        await tab.get_by_role("button", name="Promote candidate").click()
        await expect(tab.get_by_role("dialog")).to_contain_text(said)
        await tab.keyboard.press("Escape")

        await verdict(tab).get_by_role("link", name="Read these conversations").click()
        await expect(tab.locator("main")).to_contain_text("candidate on billing")
        await expect(tab.locator("main")).not_to_contain_text(re.compile("current on|on search"))

        await hub.hub.control.act("tone", "promote", "test", arm="candidate")
        await tab.goto("/")
        await expect(tab.get_by_role("region", name="Finished experiments")).to_contain_text(said)


async def test_no_page_is_all_clear_while_users_get_a_harmful_arm(dashboard):
    async with dashboard(tone("auto_rollback = false")) as (hub, tab):
        await add_votes(hub, current=0.9, candidate=0.4)
        await tab.goto("/")
        await expect(tab.locator("main")).not_to_contain_text("No alerts")

        await tab.goto(PAGE)
        await confirm(tab, "Promote candidate")
        await expect_headline(tab, "everyone gets candidate, which is proven to do harm")
        hub.clock.time += DAY
        await hub.look()
        for path in ("/", "/health"):
            await tab.goto(path)
            await expect(tab.locator("main")).to_contain_text("An arm does harm")
            await expect(tab.locator("main")).not_to_contain_text("No alerts")


async def test_each_run_shows_the_time_and_the_badge_of_its_audit_trail(dashboard):
    async with dashboard() as (hub, tab):
        first = (await add_votes(hub, current=0.5, candidate=0.5)).experiments["tone"].run
        await hub.hub.control.act("tone", "rollback", "test")
        hub.clock.time += 3 * DAY
        await hub.hub.control.act("tone", "promote", "test", arm="candidate")
        hub.clock.time += HOUR
        await tab.goto(f"{PAGE}?run={first}")
        await expect(tab.locator("main > header")).to_contain_text("Promoted 18 Jan 2027, 08:00")

        await confirm(tab, "Start a new run")
        await expect(tab.get_by_role("heading", level=1)).to_contain_text("Running")
        await tab.goto(f"{PAGE}?run={first}")
        await expect(tab.get_by_role("heading", level=1)).to_contain_text("Promoted candidate")
        await expect(tab.locator("main > header")).to_contain_text("Promoted 18 Jan 2027, 08:00")


async def test_a_first_request_that_fails_shows_its_error_and_its_arm_and_keeps_the_command(dashboard):
    async with dashboard() as (hub, tab):
        key = "sk-proj-" + "Zx81kQ7vB2" * 4
        said = Transcript(error=f"Incorrect API key provided: {key}. See <a href=/keys>`keys`</a>." + "!" * 5000)
        await hub.add(hub.exchange("ada", "candidate", result="upstream_error", status=401, transcript=said))
        await hub.look()
        await tab.goto("/")
        main = tab.locator("main")
        await expect(main).to_contain_text("failed with status 401. The provider refused the key.")
        await expect(main).to_contain_text("It got the candidate arm of tone.")
        await expect(main).to_contain_text("X-Splitvane-User: ada")
        await expect(main).not_to_contain_text("Traffic is arriving")
        error = await main.locator("blockquote").inner_text()
        assert re.match(r"Incorrect API key provided: .* See <a href=/keys>`keys`</a>", error)
        assert key not in error
        assert len(error) < 1100
        await tab.get_by_role("link", name="See the request").click()
        await expect(main.locator("blockquote")).to_have_text(error)

        await hub.add(hub.exchange("ada", "candidate"))
        await hub.look()
        await tab.goto("/")
        await expect(main).to_contain_text("Traffic is arriving")


async def test_a_ramp_shows_while_paused_and_at_nobody_and_a_cancelled_dialog_forgets(dashboard):
    async with dashboard() as (hub, tab):

        async def ramp(percent):
            await tab.get_by_role("button", name="Ramp").click()
            await expect(tab.get_by_role("dialog").get_by_label("Reason")).to_have_value("")
            await tab.get_by_label("Percent of users").fill(percent)
            await tab.keyboard.press("Enter")

        await add_votes(hub, 50, current=0.5, candidate=0.5)
        await tab.goto(PAGE)
        await tab.get_by_role("button", name="Ramp").click()
        await tab.get_by_role("dialog").get_by_label("Reason").fill("Second thoughts.")
        await tab.keyboard.press("Escape")
        await ramp("0")
        await expect_headline(tab, "On hold: the share of users is 0%")
        await expect(tab.get_by_role("progressbar")).to_have_count(0)
        await confirm(tab, "Pause")
        await expect_headline(tab, "Paused")
        await ramp("25")
        await expect(tab.get_by_role("heading", level=1)).to_contain_text("Paused, to resume on 25% of users")


async def test_the_keyboard_alone_confirms_a_control_and_keeps_its_place_on_a_phone(dashboard):
    arm = "a_very_long_name_that_somebody_gave_to_the_second_arm_"
    async with dashboard(TWO_ARMS.replace("candidate", arm), viewport=PHONE) as (hub, tab):
        await add_votes(hub, current=0.5, **{arm: 0.7})
        await tab.goto(PAGE)
        assert await overflow(tab) == 0
        await tab.get_by_role("button", name="Promote").focus()
        await tab.keyboard.press("Enter")
        assert await tab.get_by_role("dialog").evaluate("box => box.scrollWidth - box.clientWidth") == 0
        for key in ("Tab", "Enter"):
            await tab.keyboard.press(key)

        await expect(tab.locator(".headline")).to_contain_text("Promoted")
        await expect(tab.get_by_role("heading", level=1)).to_be_focused()
        assert await overflow(tab) == 0
