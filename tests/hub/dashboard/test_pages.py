import html
import re

import pytest

from tests.support.history import NO_EXPERIMENT, History
from tests.support.hub import TWO_ARMS, local_hub
from tests.support.judge import mock_judge, verdict
from tests.support.votes import add_votes, conversation

PAGES = ("/", "/health", "/answers", "/labelling", "/report.html")
SCORED = TWO_ARMS + "[scorers.provenance]\nsample = 1.0\n"


async def source(hub, path, status=200):
    response = await hub.client.get(path)
    assert (response.status, response.content_type) == (status, "text/html")
    return await response.text()


async def text(hub, path, status=200):
    """What a reader sees in the page's main part."""
    main = re.search(r"<main>(.*)</main>", await source(hub, path, status), re.DOTALL)[1]
    return " ".join(html.unescape(re.sub(r"<[^>]*>", "", main)).split())


async def test_every_page_of_a_bare_install_says_what_comes_next_and_allows_no_inline_script(tmp_path):
    async with local_hub(tmp_path, 'upstream = "http://127.0.0.1:9"') as hub:
        hints = (
            "curl -i http://127.0.0.1:8080/v1/",
            "Nothing to watch",
            "No conversations",
            "No judge",
            "No experiment",
        )
        for path, hint in zip(PAGES, hints, strict=True):
            assert hint in await text(hub, path)
            policy = (await hub.client.get(path)).headers["Content-Security-Policy"]
            assert "default-src 'none'" in policy
            assert "unsafe" not in policy


async def test_the_overview_gives_the_reports_sentence_its_progress_and_its_date(tmp_path):
    async with local_hub(tmp_path) as hub:
        await add_votes(hub, current=0.8, candidate=0.8)
        hub.clock.time += 86_400
        result = (await add_votes(hub, current=0.8, candidate=0.82)).experiments["tone"]
        shown = await text(hub, "/")
    assert result.reason in shown
    assert f"{int(result.progress * 100)}% of the data needed" in shown
    assert f"{result.expected_at:%-d %B %Y}" in shown


async def test_the_overview_points_out_mistakes_and_asks_for_a_first_vote(tmp_path):
    async with local_hub(tmp_path) as hub:
        await hub.add(hub.exchange(None, "current"), hub.feedback("thumbs", 1, task="no-such-task"))
        report, shown = await hub.look(), await text(hub, "/")
    assert {notice.name for notice in report.notices} == {"no_user", "unmatched_feedback"}
    assert all(notice.message.replace("`", "") in shown for notice in report.notices)
    assert "/splitvane/feedback" in shown


async def test_a_report_that_has_stopped_being_renewed_says_so(tmp_path):
    async with local_hub(tmp_path) as hub:
        assert "stopped renewing" not in await text(hub, "/health")
        hub.clock.time += 3 * 3600
        assert "3 hours old" in await text(hub, "/health")
        assert "No alerts" not in await text(hub, "/health")


async def test_an_invalid_experiment_calls_no_arm_better(tmp_path):
    async with local_hub(tmp_path) as hub:
        await add_votes(hub, 600, current=0.5)
        assert (await add_votes(hub, 200, candidate=0.9)).experiments["tone"].verdict == "invalid"
        page = await source(hub, "/experiments/tone")
    assert "Not as planned" in page
    assert "</svg>better</span>" not in page


async def test_an_earlier_run_keeps_its_own_result_and_prompt_and_has_no_controls(tmp_path):
    async with local_hub(tmp_path) as hub:
        await add_votes(hub, 300, current=0.5, candidate=0.9)
        hub.clock.time += 8 * 86400
        earlier = (await add_votes(hub, 300, current=0.5, candidate=0.9)).experiments["tone"]
        assert earlier.verdict == "ship"
        hub.clock.time += 60
        await hub.reconfigure(TWO_ARMS.replace("Be brief.", "Be thorough."))
        current, past = await text(hub, "/experiments/tone"), await text(hub, f"/experiments/tone?run={earlier.run}")
    assert earlier.reason in current.partition("Earlier runs")[2]
    assert earlier.reason in past.partition("Other runs")[0]
    assert ("Be thorough." in current, "Roll back" in current) == (True, True)
    assert ("Be brief." in past, "Be thorough." in past, "Roll back" in past) == (True, False, False)


async def test_an_earlier_run_with_no_verdict_does_not_say_to_keep_running(tmp_path):
    async with local_hub(tmp_path) as hub:
        earlier = (await hub.look()).experiments["tone"]
        hub.clock.time += 60
        await hub.reconfigure(TWO_ARMS.replace("Be brief.", "Be thorough."))
        current, past = await text(hub, "/experiments/tone"), await text(hub, f"/experiments/tone?run={earlier.run}")
    assert earlier.reason.startswith("Keep running")
    for part in (current.partition("Earlier runs")[2], past.partition("Other runs")[0]):
        assert "Closed before a verdict" in part
        assert "Keep running" not in part


async def test_a_closed_runs_verdict_is_given_as_past_wherever_it_is_listed(tmp_path):
    async with local_hub(tmp_path, TWO_ARMS + "[experiments.tone]\nmin_days = 0\n") as hub:
        await add_votes(hub, 1000, current=0.4, candidate=0.8)
        await hub.hub.control.act("tone", "promote", "test", arm="candidate")
        assert "tone Promoted candidate Run" in await text(hub, "/experiments/tone")
        await hub.hub.control.act("tone", "rollback", "test")
        assert "The run's verdict was Ship:" in await text(hub, "/")
        hub.clock.time += 60
        await hub.hub.control.act("tone", "resume", "test")
        assert "The run's verdict was Ship:" in (await text(hub, "/experiments/tone")).partition("Earlier runs")[2]


@pytest.mark.parametrize("action", ["pause", "rollback"])
@pytest.mark.parametrize(("share", "said"), [(0.25, "enrols 25% of users"), (0.0, "gets current until you ramp up")])
async def test_the_dialog_that_resumes_or_starts_a_run_gives_the_share_that_a_ramp_left(tmp_path, action, share, said):
    async with local_hub(tmp_path) as hub:
        await add_votes(hub, 50, current=0.5, candidate=0.5)
        await hub.hub.control.act("tone", "ramp", "test", share=share)
        await hub.hub.control.act("tone", action, "test")
        assert said in await text(hub, "/experiments/tone")
        await hub.hub.control.act("tone", "resume", "test")
        assert (await hub.look()).experiments["tone"].traffic == share


async def test_a_paused_run_gives_the_share_that_an_edit_to_the_config_will_bring(tmp_path):
    async with local_hub(tmp_path) as hub:
        await add_votes(hub, 50, current=0.5, candidate=0.5)
        await hub.hub.control.act("tone", "ramp", "test", share=0.25)
        await hub.hub.control.act("tone", "pause", "test")
        await hub.reconfigure(TWO_ARMS + "[experiments.tone]\ntraffic = 0.1\n")
        for path in ("/", "/experiments/tone", "/report.html"):
            assert "Paused, to resume on 10% of users" in await text(hub, path)
        assert "enrols 10% of users" in await text(hub, "/experiments/tone")
        await hub.hub.control.act("tone", "resume", "test")
        assert "Running on 10% of users" in await text(hub, "/")


async def test_health_says_that_a_metric_rose_where_lower_is_better_and_writes_all_times_alike(tmp_path):
    settings = '[metrics.sent_back]\nbetter = "lower"\n[monitor]\nfloors = { sent_back = 0.3 }\n'
    async with local_hub(tmp_path, NO_EXPERIMENT + settings) as hub:
        history = History(hub)
        await history.live(4, sent_back=0.1)
        await history.live(1, sent_back=0.6)
        await hub.look()
        shown = await text(hub, "/health")
    assert "Risen In unchanged traffic · lower is better" in shown
    assert "Above its ceiling" in shown
    assert re.search(r"Since 19 Jan 2027, \d\d:\d\d, sent_back rose", shown)


async def test_an_unsupported_number_is_marked_where_it_stands(tmp_path):
    async with local_hub(tmp_path, SCORED) as hub:
        await hub.look()
        await hub.add(
            exchange := hub.exchange("ada", transcript=conversation("😀 <磁盘> was 71% full, and is 93% full."))
        )
        await hub.service.scoring.drain()
        marks = re.findall(
            r'<mark class="(\w+)[^>]*title[^>]*>(.*?)</mark>', await source(hub, f"/answers/{exchange.id}")
        )
    assert [(kind == "supported", marked) for kind, marked in marks] == [(True, "71%"), (False, "93%")]


async def test_following_the_older_link_keeps_the_filter_and_lists_each_answer_once(tmp_path):
    async with local_hub(tmp_path) as hub:
        segments = ["a&b=c d", "other"] * 30
        exchanges = [hub.exchange("ada", transcript=conversation(), segment=segment) for segment in segments]
        await hub.add(*exchanges)
        listed, link = [], [None, "/answers?arm=&segment=a%26b%3Dc+d"]
        while link:
            page = await source(hub, html.unescape(link[1]))
            listed += re.findall(r'href="/answers/(\w+)"', page)
            link = re.search(r'rel="next" href="([^"]+)"', page)
    assert listed == [exchange.id for exchange in exchanges[::2]][::-1]


async def test_the_saved_report_holds_nothing_that_a_user_or_the_agent_said(tmp_path):
    async with local_hub(tmp_path, SCORED) as hub:
        await hub.look()
        private = conversation("private-answer 93%", "private-question", prompt="private-memory")
        exchange = hub.exchange("private-user", "current", transcript=private, task="private-task")
        await hub.add(exchange, hub.feedback("thumbs", 0, id=exchange.id, comment="private-comment"))
        await hub.service.scoring.drain()
        await add_votes(hub, current=0.6, candidate=0.8)
        assert "private-memory" in await source(hub, "/experiments/tone")
        for path in ("/report.html", "/report.html?experiment=tone"):
            saved = await source(hub, path)
            assert "Be brief." in saved
            assert "private" not in saved
            assert exchange.id not in saved
        assert 'Did you mean "tone"' in (await (await hub.client.get("/report.html?experiment=ton")).json())["error"]


async def test_an_answer_to_label_comes_without_its_arm_prompt_vote_or_judges_view(tmp_path):
    async with (
        mock_judge(lambda body: verdict(1, reasoning="The judge's view.")) as judge,
        local_hub(tmp_path, TWO_ARMS + judge.table()) as hub,
    ):
        await hub.look()
        exchange = hub.exchange("ada", "candidate", transcript=conversation(prompt="Be brief."))
        await hub.add(exchange, hub.feedback("thumbs", 0, id=exchange.id))
        await hub.service.scoring.drain()
        page = html.unescape(await source(hub, "/labelling?rater=rater-1"))
    assert "The disk is 71% full." in page
    assert [hint for hint in ("candidate", "Be brief.", "judge's view", "Thumbs") if hint in page] == []


@pytest.mark.parametrize(
    ("path", "status", "message"),
    [
        ("/experiments/ton", 404, 'Did you mean "tone"?'),
        ("/experiments/tone?run=none", 404, "no results for that run"),
        ("/answers/none", 404, "No stored exchange"),
        ("/answers?vote=sideways", 400, "vote"),
        ("/answers?below=nan", 400, "below"),
        ("/labelling?scorer=none", 404, "no judge"),
    ],
)
async def test_a_wrong_address_gets_a_page_that_says_why(tmp_path, path, status, message):
    async with local_hub(tmp_path) as hub:
        assert message in await text(hub, path, status)
