"""axe-core on every page in Chromium: empty, filled and failing, on a light desktop and a dark phone.

Set SPLITVANE_TEST_SCREENSHOTS to a folder, to get a picture of each.
"""

import json
import os
import re
from pathlib import Path

import pytest

from splitvane.clock import DAY
from splitvane.transcript import Source
from tests.support.browser import DESKTOP, IN_BROWSER, PHONE, overflow, tab_in
from tests.support.history import NO_EXPERIMENT, History
from tests.support.hub import local_hub
from tests.support.judge import mock_judge, record
from tests.support.votes import add_shadows, conversation

pytestmark = [IN_BROWSER, pytest.mark.timeout(600)]

AXE = Path(__file__).with_name("node_modules") / "axe-core" / "axe.min.js"
SCREENS = {"desktop": (DESKTOP, "light"), "phone": (PHONE, "dark")}
EVERYWHERE = ("/", "/health", "/explain", "/answers", "/labelling", "/report.html")
NAME = "refund_policy_rewrite_for_the_spring_campaign_in_asia"
ARM = "a_friendlier_prompt_with_the_refund_limit_spelled_out_"
SEGMENT = "退款与售后服务（华东地区企业客户）"
QUESTION, ANSWER = "我的订单什么时候退款？金额是多少？", "您的订单将在三个工作日内退款，金额为 5000 元。"
ARMS = f"""
[experiments.{NAME}]
match.model = "support"
auto_rollback = false
guardrails = {{ task_success = 0.05 }}
arms.current.prompt = "你是客服助手。退款上限为五百元。"
arms.{ARM} = {{ prompt = "你是客服助手。退款上限为五千元。", model = "a-larger-model" }}
[experiments.unseen]
match.model = "sales"
traffic = 0.0
shadow = 1.0
arms = {{ current = {{}}, short = {{ append = "Be brief." }} }}
"""
RETIRED = '[experiments.greeting]\nmin_days = 0\narms = { current = {}, warm = { append = "Say hello." } }\n'
VIOLATIONS = """async () => (await axe.run({ resultTypes: ["violations"] })).violations.flatMap(
    (rule) => rule.nodes.map((node) => `${rule.id}: ${node.html.slice(0, 120)}`))"""
NOT_PLAIN = re.compile(r".*(?:`|\w=\w|\bNone\b|\bnan\b|\b[Oo]nly 0\b).*")


async def check(browser, hub, state, paths):
    """axe-core finds nothing on these pages or in their dialogs, none scrolls sideways, and their words are plain."""
    if not AXE.exists():
        pytest.skip("axe-core is not installed")
    found = []
    for screen, (viewport, scheme) in SCREENS.items():
        site = hub.client.make_url("/")
        async with tab_in(browser, site, viewport=viewport, color_scheme=scheme, expected=["404"]) as tab:
            await tab.add_init_script(path=AXE)
            for path in paths:
                assert (await tab.goto(path)).status == (404 if "missing" in path else 200), path
                if folder := os.environ.get("SPLITVANE_TEST_SCREENSHOTS"):
                    name = re.sub(r"\W+", "-", f"{state} {screen} {path}")[:110]
                    await tab.screenshot(path=Path(folder, f"{name}.png"), full_page=True)
                await tab.evaluate("() => document.querySelectorAll('details').forEach((each) => each.open = true)")
                faults = await tab.evaluate(VIOLATIONS)
                faults += ["it scrolls sideways"] * bool(await overflow(tab))
                faults += NOT_PLAIN.findall(await tab.locator("main").inner_text())
                for button in await tab.locator("[data-opens^=promote], [data-opens^=accept]").all():
                    await button.press("Enter")
                    faults += await tab.evaluate(VIOLATIONS)
                    await tab.keyboard.press("Escape")
                found += [f"{screen} {path}: {fault}" for fault in faults]
    assert not found, "\n".join(found)


def judged(body):
    return (
        2
        if "Which of two replies" in body["messages"][0]["content"]
        else 1 + 2 * ("工作日" in json.dumps(record(body), ensure_ascii=False))
    )


async def fill(hub, scorers):
    """An archived experiment, one with a harmed segment, a shadow, and a fall in quality. Gives an answer's id."""
    history, said = History(hub), conversation(ANSWER, QUESTION, sources=(Source("退款上限为 500 元。"),))
    for arm, level in (("current", 0.6), ("warm", 0.8)):
        await history.live(0.2, 1000, [arm], thumbs=level)
    await hub.look()
    await hub.hub.control.act("greeting", "promote", "test", arm="warm", reason="用户更喜欢。")
    await hub.reconfigure(hub.config_path.read_text().replace(RETIRED, ARMS))
    for day in range(9):
        for segment, better in (("search", 0.8), (SEGMENT, 0.3)):
            for arm, level in (("current", 0.6), (ARM, better)):
                success = 0.9 if day < 7 else 0.4
                await history.live(
                    0.25, 400 if segment == "search" else 120, [arm], segment, thumbs=level, task_success=success
                )
        if day % 4 == 0:
            await hub.look()
    await hub.reconfigure(hub.config_path.read_text() + scorers)
    await hub.look()
    served = await add_shadows(hub, "unseen", "short", said, ["不知道。"] * 12, "顾客", segment=SEGMENT, task="退款")
    await hub.add(*(hub.feedback("thumbs", 0, id=each.id, comment="金额不对。") for each in served))
    await hub.service.scoring.drain()
    await hub.look()
    return served[0].id


async def test_the_pages_of_a_new_install(browser, tmp_path):
    async with local_hub(tmp_path, NO_EXPERIMENT + ARMS) as hub:
        await check(browser, hub, "empty", [*EVERYWHERE, f"/experiments/{NAME}", "/experiments/missing"])


async def test_the_pages_with_chinese_text_long_names_and_alerts(browser, tmp_path):
    async with mock_judge(judged) as judge:
        scorers = f"[scorers.provenance]\nsample = 1.0\n{judge.table(more='calls_per_minute = 1e6')}"
        async with local_hub(tmp_path, NO_EXPERIMENT + RETIRED) as hub:
            answer = await fill(hub, scorers)
            paths = [
                *EVERYWHERE,
                *(f"/experiments/{name}" for name in (NAME, "unseen", "unseen/pairs", "greeting")),
                f"/explain?experiment={NAME}",
                f"/answers/{answer}",
                "/user?id=顾客-1",
                "/labelling?rater=rater-1",
                "/labelling?experiment=unseen&rater=rater-1",
            ]
            await check(browser, hub, "filled", paths)


async def test_the_pages_when_requests_fail_the_config_is_faulty_and_passes_have_stopped(browser, tmp_path):
    async with local_hub(tmp_path, NO_EXPERIMENT + ARMS) as hub:
        said = conversation("", QUESTION, error=f"The model {ARM} does not exist.")
        failed = [hub.exchange(f"u{n}", ARM, result="upstream_error", status=404, transcript=said) for n in range(4)]
        await hub.add(*failed)
        hub.hub.control.set_problem(f"splitvane.toml: experiments.{NAME}.mdee is unknown. Did you mean `mde`?")
        await hub.look()
        hub.clock.time += DAY
        paths = ["/", "/health", f"/experiments/{NAME}", f"/answers/{failed[0].id}"]
        await check(browser, hub, "failing", paths)
